"""Cutting the text of a table into cells."""

import csv
import io
import re
import warnings
from pathlib import Path

import pandas as pd

from rackgym.sim.core.errors import UserError

# Short rows are filled up, which must not make a small file large.
_MOST_CELLS_A_CHARACTER, _SPARE_CELLS = 10, 1_000_000
_OPEN_QUOTE = "a quote opens a cell and does not close it; remove it, or quote the whole cell"


def split_rows(path: Path, text: str, header_line: int, separator: str, width: int) -> pd.DataFrame:
    """The rows below the header by line number, with columns numbered from 0."""
    below = "".join(text.split("\n", header_line)[header_line:]).replace("\0", "")
    # One spare column lets rows end in a separator; the blank first row fixes the width.
    padded = separator * width + "\n" + below.removesuffix("\n") + "\n"
    if width * padded.count("\n") > _MOST_CELLS_A_CHARACTER * len(text) + _SPARE_CELLS:
        raise UserError(f"{path}: most rows lack nearly all of the header's {width:,} columns")
    is_quoted = '"' in below and not _quotes_are_text(below, separator, width)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            rows = pd.read_csv(
                io.BytesIO(padded.encode()),
                sep=separator,
                header=None,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if is_quoted:
            _first_lines(path, padded, header_line, separator)
        found = re.search(r"fields in line (\d+)", str(error))
        if not found:
            raise UserError(f"{path}: {str(error).strip()}") from None
        overlong = [header_line + int(found[1]) - 1]
    else:
        rows.index += header_line
        if len(rows) < padded.count("\n"):
            rows.index = _first_lines(path, padded, header_line, separator)
        overlong = list(rows.index[(rows[width].str.strip() != "") & ~rows[0].str.startswith("#")])
    if overlong:
        raise UserError(f"{path}, line {overlong[0]}: more cells than the header has columns")
    return rows


def _quotes_are_text(text: str, separator: str, width: int) -> bool:
    """A writer that never quotes leaves lone quotes, and every line a whole row."""
    lines = [line for line in text.split("\n") if line.strip()]
    return any(line.count('"') % 2 for line in lines) and all(
        line.count(separator) == width - 1 for line in lines
    )


def _first_lines(path: Path, text: str, first_line: int, separator: str) -> list[int]:
    """Where each row begins. Only a well-formed quote may take in a line break."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines = [first_line]
    try:
        for _ in reader:
            lines.append(first_line + reader.line_num)
    except csv.Error:
        raise UserError(f"{path}, line {lines[-1]}: {_OPEN_QUOTE}") from None
    return lines[:-1]
