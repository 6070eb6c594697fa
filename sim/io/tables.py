"""The one reader for users' tables: it finds the header, and its errors name the line."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_text

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
_MISSING = ("", "na", "n/a", "nan", "null", "none", "unknown")
_THOUSANDS_OR_DECIMAL = r"[+-]?[1-9]\d{0,2},\d{3}"
_TOTAL = r"(?:grand )?totals?:? *"
_GROUPED_BY_POINTS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
# A whole column of times within one of these ranges is more likely something else than seconds.
_NOT_SECONDS = {
    (36_526, 55_000): "could be a spreadsheet's day number; write dates, or seconds from 0",
    (20_000_101, 20_500_000): "could be a date or seconds; write YYYY-MM-DD, or seconds from 0",
    (1e11, np.inf): "is too large for seconds; write dates or seconds",
}
_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}"


class Header(NamedTuple):
    """The line above a table's rows."""

    line: int
    separator: str
    names: list[str]


@dataclass(frozen=True)
class Table:
    """Cells as stripped text, under lower-case column names and indexed by line number."""

    path: Path
    cells: pd.DataFrame
    separator: str = ","

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def where(self, keep: Array) -> "Table":
        """Only the rows where `keep` is true."""
        return replace(self, cells=self.cells[keep])

    def text(self, column: str) -> Array:
        """A column as an array of strings."""
        return np.asarray(self.cells[column], dtype=object)

    def numbers(
        self, column: str, *, low: float = -np.inf, high: float = np.inf, optional: bool = False
    ) -> Array:
        """A column of finite floats within [low, high]. If `optional`, an empty cell is NaN."""
        cells = self.cells[column]
        if self.separator == ";":  # Where lists use semicolons, a point may mark thousands.
            self._refuse_grouping_points(column)
        if cells.str.contains(",", regex=False).any():
            unclear = cells.str.fullmatch(_THOUSANDS_OR_DECIMAL)
            self.refuse(unclear, column, "has a comma that could mark thousands or decimals")
            cells = cells.str.replace(",", ".", regex=False)
        values = np.asarray(pd.to_numeric(cells, errors="coerce"), dtype=float)
        self.refuse(~np.isfinite(values) & ~self._absent(column, optional), column, "is no number")
        self.refuse(values < low, column, "is negative" if low == 0 else f"is below {low:g}")
        self.refuse(values > high, column, f"is above the limit of {high:g}")
        return values

    def integers(self, column: str, *, low: float = -np.inf, high: float = 2**31 - 1) -> Array:
        """A column of whole numbers within [low, high]."""
        self._refuse_grouping_points(column)
        values = self.numbers(column, low=low, high=high)
        self.refuse(values != np.round(values), column, "is not a whole number")
        return values.astype(np.int64)

    def instants_s(self, column: str, *, optional: bool = False) -> Array:
        """A column of seconds, or of dates as seconds since 1970 (UTC if they name no zone)."""
        absent = self._absent(column, optional)
        cells = self.cells[column].mask(absent)
        if (
            pd.to_numeric(cells.dropna().head(1).str.replace(",", "."), errors="coerce")
            .notna()
            .all()
        ):
            return self._seconds(column, optional)
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        if (dates.isna() & ~absent).any():
            day_first = self._day_comes_first(column)
            spelled = pd.to_datetime(
                cells, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            )
            dates = dates.fillna(spelled)
        self.refuse(dates.isna() & ~absent, column, "is no date")
        return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=float)

    def refuse(self, bad: Array | pd.Series, column: str, problem: str) -> None:
        """Raise an error for the first row where `bad` is true, if there is one."""
        rows = np.flatnonzero(bad)
        if rows.size:
            line, cell = self.cells.index[rows[0]], self.cells[column].iloc[rows[0]]
            raise UserError(f"{self.path}, line {line}: {column} {cell[:40]!r} {problem}")

    def _seconds(self, column: str, optional: bool) -> Array:
        values = self.numbers(column, optional=optional)
        known = ~np.isnan(values)
        for (low, high), problem in _NOT_SECONDS.items():
            if ((low <= values[known]) & (values[known] < high)).all():
                self.refuse(known, column, problem)
        return values

    def _refuse_grouping_points(self, column: str) -> None:
        """Unless another cell shows that the column's points are decimal points."""
        cells = self.cells[column]
        pointed = cells.str.contains(".", regex=False)
        is_grouped = pointed.any() and cells[pointed].str.fullmatch(_GROUPED_BY_POINTS).all()
        if is_grouped and not cells.str.fullmatch(r"\d{4,}").any():
            self.refuse(pointed, column, "has a point that could mark thousands or decimals")

    def _absent(self, column: str, optional: bool) -> Array:
        if not optional:
            return np.zeros(len(self), dtype=bool)
        return np.asarray(self.cells[column].str.lower().isin(_MISSING))

    def _day_comes_first(self, column: str) -> bool:
        parts = self.cells[column].str.extract(_DAY_OR_MONTH_FIRST)
        first, second = pd.to_numeric(parts[0]), pd.to_numeric(parts[2])
        day_first, month_first = bool((first > 12).any()), bool((second > 12).any())
        if day_first == month_first:
            unclear = first.notna() & (first != second)
            self.refuse(unclear, column, "could be day or month first; write YYYY-MM-DD")
        return day_first


def column_name(heading: str) -> str:
    """A heading as code spells it: `Num GPU` is `num_gpu`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the named columns. The header is the first line that has all the `required` ones."""
    return parse_table(path, read_text(path), required, optional)


def parse_table(
    path: Path, text: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Table:
    """Like `read_table`, for text that was already read from `path`."""
    return parse_rows(path, text, find_header(path, text, required), (*required, *optional))


def parse_rows(path: Path, text: str, header: Header, columns: Sequence[str]) -> Table:
    """Those of the `columns` that the `header` has. A file without one is given a made-up one."""
    header_line, separator, names = header
    wanted = {index: name for index, name in enumerate(names) if name in columns}
    for name in wanted.values():
        if names.count(name) > 1:
            raise UserError(f"{path}, line {header_line}: there are two columns named {name}")
    rows = _split_rows(path, text, header_line, separator, len(names))
    cells = pd.DataFrame({name: rows[index].str.strip() for index, name in wanted.items()})
    is_data = (cells != "").any(axis=1) & ~rows[0].str.startswith("#")
    if 0 not in wanted:
        is_data |= rows[0].str.fullmatch(r"#\d+")  # An id, not a comment.
    is_total = rows[0][is_data].tail(1).str.fullmatch(_TOTAL, case=False)
    table = Table(path, cells[is_data].drop(is_total.index[is_total]), separator)
    if not len(table):
        raise UserError(f"{path} has no rows below its header")
    return table


def find_header(path: Path, text: str, required: Sequence[str]) -> Header:
    """The first line that has all the `required` columns."""
    missing = list(required)
    for header in possible_headers(text):
        absent = [name for name in required if name not in header.names]
        if not absent:
            return header
        missing = min(missing, absent, key=len)
    raise UserError(f"{path} has no column {', '.join(missing)}")


def possible_headers(text: str) -> Iterable[Header]:
    """Each of the first lines, split at each separator."""
    opening = io.StringIO(text[: csv.field_size_limit()].replace("\0", ""))
    for line, content in enumerate(islice(opening, HEADER_SEARCH_LINES), start=1):
        for separator in sorted(SEPARATORS, key=content.count, reverse=True):
            headings = next(csv.reader([content], delimiter=separator, skipinitialspace=True), [])
            yield Header(line, separator, [column_name(heading) for heading in headings])


def _split_rows(
    path: Path, text: str, header_line: int, separator: str, width: int
) -> pd.DataFrame:
    """The lines below the header, with columns numbered from 0."""
    below = "".join(text.split("\n", header_line)[header_line:])
    # One spare column lets rows end in a separator; the blank first row fixes the width.
    padded = separator * width + "\n" + below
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
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        found = re.search(r"fields in line (\d+)", str(error))
        if not found:
            raise UserError(f"{path}: {str(error).strip()}") from None
        overlong = [header_line + int(found[1]) - 1]
    else:
        rows.index += header_line
        overlong = list(rows.index[(rows[width].str.strip() != "") & ~rows[0].str.startswith("#")])
    if overlong:
        raise UserError(f"{path}, line {overlong[0]}: more cells than the header has columns")
    return rows
