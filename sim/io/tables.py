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
from rackgym.sim.core.durations import HOUR_S, MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.notes import count_notes, undecodable
from rackgym.sim.io.rows import split_rows

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
REPEATED_HEADERS = "Skipped {} repeats of the header."
MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)", "\\n", "none", "unknown", "-")
_THOUSANDS_OR_DECIMAL = r"[+-]?[1-9]\d{0,2},\d{3}"
_SPREADSHEET_ERROR = r"#(?:[A-Z/0]+[!?]|N/A)"
_NUMBER_IN_GROUPS = r"\d{1,3}(?:\D\d{3})+(?:[.,]\d+)?"
_TOTAL = r"(?:grand )?totals?:? *"
_GROUPED_BY_POINTS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
# A whole column of times within one of these ranges is more likely something else than seconds.
_NOT_SECONDS = {
    (36_526, 55_000): "could be a spreadsheet's day number; write dates, or seconds from 0",
    (20_000_101, 20_500_000): "could be a date or seconds; write YYYY-MM-DD, or seconds from 0",
    (1e11, np.inf): "is too large for seconds; write dates or seconds",
}
_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}"
_HAS_A_YEAR = r"\d{4}|\d[/.-]\w+[/.-]\d\d|\d,? [A-Za-z]+,? \d\d(?: |$)|[a-z] \d+, \d\d(?: |$)"
_ZONED = (
    r"(?i)(?P<clock>:\d\d(?:[.,]\d+)?(?: ?[ap]m)?|\dT\d\d(?:\d\d){0,2}(?:[.,]\d+)?) ?"
    r"(?P<zone>z|utc|gmt|(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?)(?: \([a-z ]+\))?(?P<year> \d{4})?$"
)
_OFFSET = re.compile(r"([+-])(\d\d??):?(\d\d)?$")
_WESTMOST_S, _EASTMOST_S = -12 * HOUR_S, 14 * HOUR_S
_LONGEST_DATE = 64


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
    notes: tuple[str, ...] = ()
    """What happened to the file's lines on the way here."""
    row_noun: str = "line"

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

    def instants_s(
        self, column: str, *, optional: bool = False, advice: str = "write YYYY-MM-DD HH:MM:SS"
    ) -> Array:
        """A column of seconds, or of dates as seconds since 1970 (UTC if they name no zone)."""
        absent = self._absent(column, optional)
        if self._holds_seconds(column):
            return self._seconds(column, optional)
        cells = self.cells[column].mask(absent)
        has_digits = cells.str.contains(r"\d", na=False) & (cells.str.len() <= _LONGEST_DATE)
        self.refuse(~has_digits & ~absent, column, "is no date")
        has_year = cells.str.contains(_HAS_A_YEAR, na=True)
        self.refuse(~has_year, column, f"has no year; {advice}")
        offsets_s = self.utc_offsets_s(column)
        if np.nan_to_num(offsets_s).any():
            self.refuse(np.isnan(offsets_s) & ~absent, column, "names no time zone, as others do")
        is_nowhere = (offsets_s < _WESTMOST_S) | (offsets_s > _EASTMOST_S)
        self.refuse(is_nowhere, column, "ends in no time zone; of an interval, write the start")
        # Zones are applied here, as pandas takes UTC+1 to be behind UTC.
        is_zoned = ~np.isnan(offsets_s)
        cells[is_zoned] = cells[is_zoned].str.replace(_ZONED, r"\1\3", regex=True)
        times_s = self._as_written_s(column, cells, format="ISO8601")
        if (spelled := np.isnan(times_s) & ~absent).any():
            day_first = self._day_comes_first(column)
            times_s[spelled] = self._as_written_s(
                column, cells[spelled], format="mixed", dayfirst=day_first
            )
        self.refuse(np.isnan(times_s) & ~absent, column, "is no date")
        return np.asarray(times_s - np.nan_to_num(offsets_s))

    def utc_offsets_s(self, column: str) -> Array:
        """How far each instant's clock is ahead of UTC; NaN where it names no zone."""
        cells, offsets_s = self.cells[column], np.full(len(self), np.nan)
        if self._holds_seconds(column):
            return np.where(self._absent(column, optional=True), np.nan, 0.0)
        is_zoned = np.asarray(cells.str.contains(r"(?i)(?::|\dT\d).*[zcgt+-]"), bool)
        zones = cells[is_zoned].str[-_LONGEST_DATE:].str.extract(_ZONED)["zone"].fillna("")
        offsets_s[is_zoned] = zones.map({zone: _offset_s(zone) for zone in zones.unique()})
        return offsets_s

    def first_utc_offset_s(self, column: str) -> int | None:
        """That of the earliest instant, or None if the column names no zone."""
        offsets_s = self.utc_offsets_s(column)
        if np.isnan(offsets_s).all():
            return None
        zoned = self.where(~np.isnan(offsets_s))
        return int(offsets_s[~np.isnan(offsets_s)][zoned.instants_s(column).argmin()])

    def refuse(self, bad: Array | pd.Series, column: str, problem: str) -> None:
        """Raise an error for the first row where `bad` is true, if there is one."""
        rows = np.flatnonzero(bad)
        if rows.size:
            line, cell = self.cells.index[rows[0]], self.cells[column].iloc[rows[0]]
            raise self._error(line, cell, column, problem)

    def _as_written_s(self, column: str, cells: pd.Series, **spelling: str | bool) -> Array:
        """Some of the column's dates, less their zones. One that still has a zone is refused."""
        times_s = _since_1970_s(cells, **spelling)
        if times_s is not None:
            return times_s
        while len(cells) > 1:
            half = len(cells) // 2
            is_early = _since_1970_s(cells.iloc[:half], **spelling) is None
            cells = cells.iloc[:half] if is_early else cells.iloc[half:]
        problem = "has its time zone in an unknown form; write YYYY-MM-DD HH:MM:SS+HH:MM"
        raise self._error(cells.index[0], self.cells[column][cells.index[0]], column, problem)

    def _error(self, line: int, cell: str, column: str, problem: str) -> UserError:
        return UserError(f"{self.path}, {self.row_noun} {line}: {column} {cell[:40]!r} {problem}")

    def _holds_seconds(self, column: str) -> bool:
        first = self.cells[column][~self._absent(column, optional=True)].head(1)
        is_number = pd.to_numeric(first.str.replace(",", "."), errors="coerce").notna()
        return bool((is_number | first.str.fullmatch(_NUMBER_IN_GROUPS)).all())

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
        return np.asarray(self.cells[column].str.lower().isin(MISSING))

    def _day_comes_first(self, column: str) -> bool:
        parts = self.cells[column].str.extract(_DAY_OR_MONTH_FIRST)
        first, second = pd.to_numeric(parts[0]), pd.to_numeric(parts[2])
        day_first, month_first = bool((first > 12).any()), bool((second > 12).any())
        if day_first == month_first:
            unclear = first.notna() & (first != second)
            self.refuse(unclear, column, "could be day or month first; write YYYY-MM-DD")
        return day_first


def _since_1970_s(cells: pd.Series, **spelling: str | bool) -> Array | None:
    """None if pandas finds a time zone in any of them."""
    try:
        # Of mixed zones pandas 2 warns, and pandas 3 raises.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            dates = pd.to_datetime(cells, errors="coerce", **spelling)
    except ValueError:
        return None
    if not pd.api.types.is_datetime64_dtype(dates):
        return None
    return np.asarray((dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _offset_s(zone: str) -> float:
    if not (match := _OFFSET.search(zone)):
        return 0.0 if zone else np.nan
    sign, hours, minutes = match.groups("0")
    return float(f"{sign}1") * (int(hours) * HOUR_S + int(minutes) * MINUTE_S)


def column_name(heading: str) -> str:
    """A heading as code spells it: `Num GPU` is `num_gpu`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def parse_table(
    path: Path,
    text: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    ids: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Table:
    """The named columns. The header is the first line that has all the `required` ones."""
    header = find_header(path, text, required)
    return parse_rows(path, text, header, (*required, *optional), ids, labels)


def parse_rows(
    path: Path,
    text: str,
    header: Header,
    columns: Sequence[str],
    ids: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Table:
    """Those of the `columns` that the `header` has. A file without one is given a made-up one.

    `ids` are columns that name a row. With one of them, rows that are equal count once.
    `labels` hold other names, which like those may begin with #.
    """
    header_line, separator, names = header
    refuse_twin_columns(path, header, columns)
    wanted = {index: name for index, name in enumerate(names) if name in columns}
    rows = split_rows(path, text, header_line, separator, len(names))
    cells = pd.DataFrame({name: rows[index].str.strip() for index, name in wanted.items()})
    has_cells, is_comment = (cells != "").any(axis=1), rows[0].str.startswith("#")
    is_comment[is_comment] = ~rows[0][is_comment].str.fullmatch(_SPREADSHEET_ERROR)
    commented = cells[is_comment]
    is_figure = pd.Series(False, rows.index)
    for name in commented:
        is_figure[commented.index[commented[name].str.fullmatch(r"[\d.,]+")]] = True
    # With figures in their columns, it is no remark: its first cell is a name, or it is put aside.
    is_named_so = is_figure & (0 not in wanted or names[0] in (*ids, *labels))
    is_header = _repeats_header(cells)
    is_data = has_cells & (~is_comment | is_named_so) & ~is_header
    is_total = rows[0][is_data].tail(1).str.fullmatch(_TOTAL, case=False)
    is_total &= bool(is_total.any()) and _ends_in_sums(cells[is_data])
    is_data[is_total.index[is_total]] = False
    is_copy = _copies(rows, [names.index(name) for name in ids if name in names]) & is_data
    notes = {
        REPEATED_HEADERS: is_header,
        "Skipped {} row of totals.": is_total,
        "{} lines go on with a quoted cell of the line before.": (
            text.count("\n", 0, len(text) - 1) + 1 - header_line - (len(rows) - 1)
        ),
        "Skipped {} rows that are commented out.": is_figure & ~is_named_so,
        "{} rows begin with #, which is taken as part of a name.": is_named_so,
        "Dropped {} rows: they repeat an earlier row, id and all.": is_copy,
    }
    table = Table(
        path, cells[is_data & ~is_copy], separator, (*undecodable(text), *count_notes(notes))
    )
    if not len(table):
        raise UserError(f"{path} has no rows below its header")
    return table


def refuse_twin_columns(path: Path, header: Header, columns: Sequence[str]) -> None:
    """Stop if the header has one of the `columns` twice."""
    for name in columns:
        if header.names.count(name) > 1:
            raise UserError(f"{path}, line {header.line}: there are two columns named {name}")


def _ends_in_sums(cells: pd.DataFrame) -> bool:
    """A job may be named "total", but its row is as full as the others and adds nothing up."""
    is_empty = cells == ""
    figures = cells.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), "coerce"))
    sums, last = figures.iloc[:-1].sum(), figures.iloc[-1]
    adds_up = np.isclose(last, sums, rtol=1e-3)[last.notna()]
    has_gaps = (is_empty.iloc[-1] & ~is_empty.iloc[:-1].any()).any()
    return len(cells) > 1 and bool(has_gaps or 2 * adds_up.sum() > len(adds_up) or not len(adds_up))


def _repeats_header(cells: pd.DataFrame) -> pd.Series:
    """Files that were laid end to end each bring their header."""
    like = cells
    for name in reversed(cells.columns):
        like = like[like[name].str.contains(re.escape(name[:1]), case=False)]
        like = like[like[name].str.lstrip("\ufeff").map(column_name) == name]
    return pd.Series(cells.index.isin(like.index), cells.index)


def _copies(rows: pd.DataFrame, id_columns: Sequence[int]) -> pd.Series:
    if not id_columns:
        return pd.Series(False, rows.index)
    ids = rows[id_columns[0]]
    alike = rows[ids.duplicated(keep=False) & (ids != "")]
    return alike.duplicated().reindex(rows.index, fill_value=False)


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
