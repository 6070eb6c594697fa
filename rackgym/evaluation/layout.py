"""Tables as text, and how they are cut and wrapped to fit a terminal, a page or a paper."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

NAME_CHARACTERS = 26
_PAGE_COLUMNS = 6
"""Beside the first. That many fit the width of A4."""
_PAPER_CHARACTERS = 84
"""Of LaTeX's scriptsize, in the 345 pt of an article's text."""
_PAPER_NAME_CHARACTERS, _PAPER_HEADING_CHARACTERS = 32, 10


class Cell(NamedTuple):
    """Text, and the verdict that it carries, if any."""

    text: str
    verdict: str = ""

    @property
    def is_name(self) -> bool:
        """Whether it is words, which may break anywhere, and not a figure."""
        return not re.match(r"[-+x\d][-+e\d\s.,±%\[\]]*$", self.text)

    @property
    def mark(self) -> str:
        """The verdict that must stand beside a figure, since colour alone does not reach all."""
        return self.verdict if self.verdict in ("better", "worse") and not self.is_name else ""

    @property
    def marked(self) -> str:
        """The text with its mark. That comes first, so that the figures of a column line up."""
        return f"({self.mark}) {self.text}" if self.mark else self.text


class Grid(NamedTuple):
    """A table, ready for any format."""

    title: str
    headings: list[str]
    rows: list[list[Cell]]

    def columns(self, kept: Sequence[int]) -> "Grid":
        """The same with these columns only."""
        rows = [[row[index] for index in kept] for row in self.rows]
        return Grid(self.title, [self.headings[index] for index in kept], rows)


def pieces(text: str) -> list[str]:
    """The text, cut wherever a line may end. A number stays whole, and a unit with its name."""
    return re.split(r"(?<= )|(?<=\w[-_/=+])(?=\S{4})|(?<=,)(?=[^\d ])", text)


def wrapped(text: str, width: int = NAME_CHARACTERS) -> str:
    """The text in lines of at most `width`, as far as its words allow."""
    lines = [""]
    for piece in pieces(text):
        for part in re.findall(f".{{1,{max(width, NAME_CHARACTERS)}}}", piece):
            if lines[-1] and len(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.rstrip() for line in lines)


def for_a_terminal(grid: Grid, width: int) -> list[Grid]:
    """Parts that are no wider than `width`, each with the first column. Cells show their marks."""
    rows = [[Cell(cell.marked, cell.verdict) for cell in row] for row in grid.rows]
    return _fitting(grid._replace(rows=rows), width - 2)


def for_a_page(grid: Grid) -> list[Grid]:
    """Parts of about equal size, each with the first column."""
    count = len(grid.headings) - 1
    parts = max(math.ceil(count / _PAGE_COLUMNS), 1)
    starts = [1 + math.ceil(part * count / parts) for part in range(parts + 1)]
    return [grid.columns([0, *range(*starts[part : part + 2])]) for part in range(parts)]


def for_a_paper(grid: Grid) -> list[Grid]:
    """Parts that fit the text, each with the first column. Long names take several lines."""
    rows = [
        [Cell(wrapped(cell.text, _PAPER_NAME_CHARACTERS), cell.verdict) for cell in row]
        for row in grid.rows
    ]
    headings = [
        wrapped(name, max(_PAPER_HEADING_CHARACTERS, *(_width(row[at].text) for row in rows)))
        for at, name in enumerate(grid.headings)
    ]
    return _fitting(Grid(grid.title, headings, rows), _PAPER_CHARACTERS)


def _fitting(grid: Grid, width: int) -> list[Grid]:
    widths = [
        2 + max(_width(name), *(_width(row[index].text) for row in grid.rows))
        for index, name in enumerate(grid.headings)
    ]
    parts = [[0]]
    for index in range(1, len(widths)):
        if len(parts[-1]) > 1 and sum(widths[i] for i in (*parts[-1], index)) > width:
            parts.append([0])
        parts[-1].append(index)
    return [grid.columns(part) for part in parts]


def _width(text: str) -> int:
    return max(map(len, text.split("\n")))
