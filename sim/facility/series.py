"""The times of a user's table of prices, carbon intensities or weather."""

import math
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, HOUR_S, MINUTE_S, format_duration
from rackgym.sim.core.logs import stray_times
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.tables import Table

TIME_COLUMNS = ("time", "timestamp", "datetime", "date", "time_s", "hour")
_TIME_OF_DAY = r"\d{1,2}:\d\d.*"
_CLOCK = r"(?i)^(\d{1,2}):([0-5]\d)(?::([0-5]\d))? ?([ap]m)?$"
_INTERVAL = r"(?:^|[ T])(\d\d?:\d\d) ?- ?(\d\d?):\d\d$"
_FIRST_DATE_S = 10**8  # Smaller numbers count from an episode's first midnight, not from 1970.
_END_TOLERANCE_S = 900  # Daily readings are not taken at exactly the same time.
_HOLE_IN_GAPS = 10
_MONTHS, _LEAP_CYCLE_YEARS = 12, 4


class Steps(NamedTuple):
    """A series in time order, with one value for each time."""

    zero_s: int
    offsets_s: Array
    values: Array
    days: int
    period: str
    """After how long the file's values repeat, in words."""
    is_dated: bool
    is_zoned: bool
    notes: tuple[str, ...]


def read_steps(table: Table, time: str, values: Array, zone: tzinfo | None) -> Steps:
    """On the clock of the jobs' `zone`, or as written if that is not known."""
    written_s, offsets_s = _written_s(table, time)
    times_s, zone_notes = _on_clock_s(written_s, offsets_s, zone)
    rows = pd.DataFrame({"time_s": np.round(times_s).astype(np.int64), "value": values})
    is_copy = rows.duplicated()
    differs = rows.duplicated("time_s") & ~is_copy
    # The clocks going back repeat a few times. A table of several zones or days repeats most.
    if differs.sum() > max(1, (~is_copy).sum() / 4):
        table.refuse(differs, time, "comes again with another value; keep one row for each time")
    rows = rows[~is_copy].drop_duplicates("time_s", keep="last").sort_values("time_s")
    zero_s = int(rows["time_s"].min())
    offsets_s = np.asarray(rows["time_s"] - zero_s)
    values, is_dated = np.asarray(rows["value"]), zero_s >= _FIRST_DATE_S
    cases = {
        "Dropped {} rows: they repeat an earlier row.": is_copy,
        "{} times come again with another value, and the later one holds.": differs,
    }
    notes = (*table.notes, *zone_notes, *count_notes(cases))
    for dates_s in (written_s[rows.index], zero_s + offsets_s):
        months = dates_s.astype("datetime64[s]").astype("datetime64[M]")
        if is_dated and len(months) > 1 and (_seconds(months) == dates_s).all():
            steps = _by_calendar(months, zero_s + offsets_s, values)
            return steps._replace(is_zoned=bool(zone_notes), notes=(*notes, *steps.notes))
    days, gaps_s = _days(offsets_s), np.diff(offsets_s, prepend=0)
    kept = offsets_s < days * DAY_S
    cases = {
        "Its last row only closes the period, so that value is not used.": ~kept,
        f"{{}} values hold through a gap, of up to {format_duration(gaps_s.max())}.": gaps_s
        > max(DAY_S, _HOLE_IN_GAPS * np.median(gaps_s)),
    }
    notes, period = (*notes, *count_notes(cases)), f"{days:,} d"
    return Steps(
        zero_s, offsets_s[kept], values[kept], days, period, is_dated, bool(zone_notes), notes
    )


def _seconds(months: Array) -> Array:
    return months.astype("datetime64[s]").astype(np.int64)


def _by_calendar(months: Array, times_s: Array, values: Array) -> Steps:
    """Rows for firsts of months repeat after whole years, laid out until the leap days do too."""
    places = (months - months[0]).astype(np.int64)
    years = int(places[-1]) // _MONTHS + 1
    rows = places.searchsorted(np.arange(years * _MONTHS), side="right") - 1
    # Past the last row's own stretch, the year before is the better guess if there is one.
    end = 2 * places[-1] - places[-2] if years > 1 else len(rows)
    rows[end:] = rows[end - _MONTHS : -_MONTHS]
    rows = np.resize(rows, math.lcm(years, _LEAP_CYCLE_YEARS) * _MONTHS)
    edges_s = _seconds(months[0] + np.arange(len(rows) + 1))
    starts_s = edges_s[:-1] + (times_s - _seconds(months))[rows]  # As far as a zone moved each.
    is_new = np.diff(rows, prepend=-1) != 0
    last = months[0] + min(end, years * _MONTHS) - 1
    rest = ", and the rest of that year is as the one before" * bool(end < years * _MONTHS)
    return Steps(
        int(times_s[0]),
        starts_s[is_new] - times_s[0],
        values[rows[is_new]],
        int(edges_s[-1] - edges_s[0]) // DAY_S,
        "year" if years == 1 else f"{years} years",
        is_dated=True,
        is_zoned=False,
        notes=(f"Its rows follow the calendar's months. The last holds through {last}{rest}.",),
    )


def _days(offsets_s: Array) -> int:
    """The whole days after which it repeats, so that each value keeps its time of day."""
    gaps_s = np.diff(offsets_s)
    if gaps_s.size and np.median(gaps_s) >= DAY_S - _END_TOLERANCE_S:
        # Rows for days or months: the last holds as long as the one before it.
        days = math.ceil((offsets_s[-1] + gaps_s[-1] - _END_TOLERANCE_S) / DAY_S)
        return int(max(days, offsets_s[-1] // DAY_S + 1))
    return max(1, math.ceil(offsets_s[-1] / DAY_S))


def _written_s(table: Table, time: str) -> tuple[Array, Array]:
    """Each row's time as written, and its offset from UTC or NaN.

    A day may stand in one column, and its hour or time in another.
    """
    is_time_of_day = table.cells[time].str.fullmatch(_TIME_OF_DAY).all()
    _refuse_intervals(table, time, is_time_of_day)
    if time == "hour" or (is_time_of_day and "date" not in table):
        return _hours_s(table, time, most=1e6), np.full(len(table), np.nan)
    hour = "hour" if time == "date" and "hour" in table else None
    if is_time_of_day and table.cells[time].str.match(_CLOCK).all():
        time, hour = "date", time
    elif is_time_of_day:
        joined = table.cells.assign(date=table.cells["date"] + " " + table.cells[time])
        table, time = replace(table, cells=joined), "date"
    times_s, offsets_s = table.instants_s(time), table.utc_offsets_s(time)
    if hour and not ((times_s + np.nan_to_num(offsets_s)) % DAY_S).any():
        times_s = times_s + _hours_s(table, hour, most=24)
    table.refuse(np.abs(times_s) > 9e9, time, "is too large for a time in seconds")
    if times_s.min() < _FIRST_DATE_S:
        if time != "time_s" and _could_be_hours(times_s):
            problem = "could be hours or seconds; name the column hour or time_s"
            table.refuse(times_s == times_s.max(), time, problem)
        is_first = times_s == times_s.min()
        table.refuse(is_first & (times_s != 0), time, "is neither a date nor second 0")
        if times_s.max() < 10 * _FIRST_DATE_S:
            return times_s, np.full(len(table), np.nan)
    table.refuse(stray_times(times_s), time, "is over a year from the other times")
    return times_s + np.nan_to_num(offsets_s), offsets_s


def _on_clock_s(
    written_s: Array, offsets_s: Array, zone: tzinfo | None
) -> tuple[Array, tuple[str, ...]]:
    """Times on the jobs' clock, with a note if they name a zone."""
    if np.isnan(offsets_s).all():
        return written_s, ()
    if zone is not None:
        instants = pd.to_datetime(written_s - np.nan_to_num(offsets_s), unit="s", utc=True)
        since = instants.tz_convert(zone).tz_localize(None).to_numpy() - np.datetime64(0, "s")
        return since / np.timedelta64(1, "s"), (f"Its times are moved to the jobs' clock, {zone}.",)
    note = "The jobs name no time zone, and are taken to be in its own; if not, give time_zone."
    return written_s, (note,)


def _could_be_hours(times: Array) -> bool:
    """As seconds they would end within the hour, or within half a day and at odd moments."""
    is_odd = (times % (5 * MINUTE_S)).any()
    return bool(0 < times.max() < (DAY_S / 2 if is_odd else HOUR_S))


def _refuse_intervals(table: Table, time: str, is_time_of_day: bool) -> None:
    """07:00-08:00 is also a time west of UTC, but an offset stays put while the times move on."""
    parts = table.cells[time].str.extract(_INTERVAL)
    starts, ends = parts[0], parts[1].astype(float)
    is_unproven = is_time_of_day and starts.nunique() <= ends.nunique()
    if is_unproven or ends.max() - ends.min() > 1 or 1 < starts.nunique() == ends.nunique():
        problem = "could be an interval; write only its start, or seconds before an offset"
        table.refuse(starts.notna(), time, problem)


def _hours_s(table: Table, column: str, most: float) -> Array:
    """Hours such as 7 or 07:00, with or without a date beside them. Each marks a start."""
    if table.cells[column].str.contains(":").any():
        parts = table.cells[column].str.extract(_CLOCK)
        table.refuse(parts[0].isna(), column, "is no time of day such as 07:00")
        whole, minutes, seconds = parts[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
        is_pm = np.asarray(parts[3].fillna("").str.lower() == "pm")
        hours = np.where(parts[3].isna(), whole, whole % 12 + 12 * is_pm)
        hours += minutes / 60 + seconds / HOUR_S
    else:
        hours = table.numbers(column, low=0)
    last = hours.max()
    if hours.min() > 0 and (last == 24 or (hours.min() == 1 and last % 24 == 0)):
        table.refuse(hours == last, column, "could mark starts or ends; count from 0 to 23")
    table.refuse(hours > most, column, f"is above the limit of {most:g}")
    return np.asarray(hours * HOUR_S)
