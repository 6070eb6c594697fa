"""Price, carbon intensity, weather, limit and demand: repeating step functions of the clock."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, timezone, tzinfo
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.series import TIME_COLUMNS, read_steps
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.tables import Table, parse_table, possible_headers

FLAT_USD_PER_KWH = 0.094
FLAT_T_PER_MWH = 852.3 / 2204.6

_OTHER_COLUMNS = ("date", "hour", "dry_bulb_c", "humidity_pct")
_MOST_UNROLLED_STEPS = 20_000_000


@dataclass(frozen=True)
class LocalTime:
    """A site's time zone, beside a log's clock that keeps one offset from UTC."""

    zone: tzinfo
    clock: timezone
    first_s: int
    last_s: int
    """Episodes lie between these, on the log's clock."""

    @property
    def differs(self) -> bool:
        """Whether the two ever part."""
        days_s = np.arange(self.first_s, self.last_s, DAY_S)
        return bool((self.on_clock_s(days_s) != days_s).any())

    def on_clock_s(self, local_s: Array) -> Array:
        """A time that comes twice is its first, and one that is skipped is the next there is."""
        local = pd.DatetimeIndex(local_s.astype("datetime64[s]")).tz_localize(
            self.zone, ambiguous=np.ones(len(local_s), bool), nonexistent="shift_forward"
        )
        return np.asarray(local.tz_convert(self.clock).tz_localize(None).as_unit("s").asi8)

    def midnight_s(self, clock_s: int) -> int:
        """The last local midnight, by the offset that holds at `clock_s`."""
        local = pd.Timestamp(clock_s, unit="s").tz_localize(self.clock).tz_convert(self.zone)
        return clock_s - int(local.tz_localize(None).timestamp()) % DAY_S


@dataclass(frozen=True)
class Signal:
    """Each value holds from its time to the next. After `period_s` the whole repeats."""

    label: str
    times_s: Array
    """Ascending from 0."""
    values: Array
    period_s: int = DAY_S
    zero_s: int = 0
    """When it begins: on the wall clock if `is_dated`, else after an episode's first midnight."""
    is_dated: bool = True
    is_zoned: bool = False
    """Whether its file's times name a time zone."""
    notes: tuple[str, ...] = ()
    """What its file's reader dropped or assumed."""
    local: LocalTime | None = None
    """Whose midnight it counts from, if not the wall clock's."""

    @property
    def mean(self) -> float:
        """Over one period."""
        return float(np.diff(self.times_s, append=self.period_s) @ self.values / self.period_s)

    def zero_for(self, begin_s: int) -> int:
        """When it begins on the wall clock, for an episode that begins at `begin_s`."""
        if self.is_dated:
            return self.zero_s
        midnight_s = self.local.midnight_s(begin_s) if self.local else begin_s - begin_s % DAY_S
        return midnight_s + self.zero_s

    def at(self, clock_s: Array, begin_s: int) -> Array:
        """Its values at wall-clock times of that episode."""
        offsets_s = (clock_s - self.zero_for(begin_s)) % self.period_s
        return np.asarray(self.values[np.searchsorted(self.times_s, offsets_s, side="right") - 1])

    def following(self, local: LocalTime, name: str) -> "Signal":
        """A series in local time, on the log's clock. `name` is its file's."""
        if not self.is_dated and self.period_s > DAY_S:
            # Each episode starts it anew, so no one layout serves them all.
            note = f"{name}: It follows summer time in {local.zone} only as of an episode's start."
            return replace(self, local=local, notes=(*self.notes, note))
        first, last = ((s - self.zero_s) // self.period_s for s in (local.first_s, local.last_s))
        count = last - first + 1
        if count * len(self.values) > _MOST_UNROLLED_STEPS:
            raise UserError(f"{name} has too many rows to follow summer time over the whole log")
        zeros_s = self.zero_s + np.arange(first, last + 1) * self.period_s
        times_s = local.on_clock_s(np.add.outer(zeros_s, self.times_s).ravel())
        zero_s, period_s = int(times_s[0]), count * self.period_s
        # Steps in the skipped hour all land on its end, where the last of them holds.
        kept = (np.diff(times_s, append=np.inf) > 0) & (times_s < zero_s + period_s)
        note = f"{name}: Its times are taken as local to {local.zone}, and follow summer time."
        return replace(
            self,
            times_s=times_s[kept] - zero_s,
            values=np.tile(self.values, count)[kept],
            period_s=period_s,
            zero_s=zero_s,
            is_dated=True,
            notes=(*self.notes, note),
        )


@dataclass(frozen=True)
class Kind:
    """How a signal is given."""

    name: str
    unit: str
    low: float
    high: float
    default: Callable[[], Signal] | None
    columns: Mapping[str, float]
    """Accepted column names, with the factor to `unit`."""

    def load(
        self,
        source: float | Path | None,
        zone: tzinfo | None = None,
        local: LocalTime | None = None,
    ) -> Signal:
        """The embedded series, a constant, or a table on the clock of the jobs' `zone`."""
        if source is None:
            assert self.default is not None
            return self.default()
        if isinstance(source, Path):
            signal = self._read(source, zone)
            if local and local.differs and not signal.is_zoned and len(signal.values) > 1:
                return signal.following(local, source.name)
            return signal
        if not self.low <= source <= self.high:
            raise UserError(f"{self.name} must be from {self.low:g} to {self.high:g} {self.unit}")
        return Signal(f"{source:g} {self.unit}", np.zeros(1, np.int64), np.array([source]))

    def is_in(self, text: str) -> bool:
        """Whether `text` has a header with its values."""
        names = {*self.columns, *["dry_bulb_c"] * (self is WEATHER)}
        return any(names.intersection(header.names) for header in possible_headers(text))

    def _read(self, path: Path, zone: tzinfo | None) -> Signal:
        text = read_free_text(path)
        headers = [names for _, _, names in possible_headers(text) if len(names) > 1]
        time = next((name for names in headers for name in TIME_COLUMNS if name in names), "time")
        table = parse_table(path, text, [time], [*self.columns, *_OTHER_COLUMNS])
        steps = read_steps(table, time, self._values(table), zone)
        begin = np.datetime64(steps.zero_s, "s") if steps.is_dated else "each episode's first day"
        return Signal(
            f"{path.name}, from {begin} and repeating every {steps.period}",
            steps.offsets_s,
            steps.values,
            steps.days * DAY_S,
            steps.zero_s,
            steps.is_dated,
            steps.is_zoned,
            tuple(f"{path.name}: {note}" for note in steps.notes),
        )

    def _values(self, table: Table) -> Array:
        for column, factor in self.columns.items():
            if column in table:
                return factor * table.numbers(
                    column, low=self.low / factor, high=self.high / factor
                )
        if self is WEATHER and "dry_bulb_c" in table and "humidity_pct" in table:
            dry_bulb_c = table.numbers("dry_bulb_c", low=-60, high=60)
            values = wet_bulb_c(dry_bulb_c, table.numbers("humidity_pct", low=0, high=100))
            table.refuse(values > self.high, "dry_bulb_c", "is too hot for that humidity; give °C")
            return values
        pair = ", or both dry_bulb_c and humidity_pct" * (self is WEATHER)
        raise UserError(f"{table.path} needs a column {' or '.join(self.columns)}{pair}")


def refuse_mixed_zones(sources: Iterable[tuple[Kind, float | Path | None]]) -> None:
    """Where the site has no zone, each table follows its own, so those must agree."""
    tables = [(kind, source) for kind, source in sources if isinstance(source, Path)]
    clocks = ((kind.load(path), kind.load(path, UTC)) for kind, path in tables if len(tables) > 1)
    if len({own.zero_s - in_utc.zero_s for own, in_utc in clocks if own.is_zoned}) > 1:
        raise UserError("the tables begin in different time zones; give time_zone, the site's")


def wet_bulb_c(dry_bulb_c: Array, humidity_pct: Array) -> Array:
    """Stull's formula (Journal of Applied Meteorology and Climatology, 2011)."""
    return np.asarray(
        dry_bulb_c * np.arctan(0.151977 * np.sqrt(humidity_pct + 8.313659))
        + np.arctan(dry_bulb_c + humidity_pct)
        - np.arctan(humidity_pct - 1.676331)
        + 0.00391838 * humidity_pct**1.5 * np.arctan(0.023101 * humidity_pct)
        - 4.686035
    )


def _tariff() -> Signal:
    prices = FLAT_USD_PER_KWH * np.array([1.5, 0.5])
    return Signal("a day and night tariff", np.array([0, 12 * HOUR_S]), prices, zero_s=9 * HOUR_S)


def _daily_intensity() -> Signal:
    hours = np.arange(24)
    swing = 0.25 * np.cos(2 * np.pi * (hours + 0.5 - 19) / 24)
    return Signal("a daily cycle", hours * HOUR_S, FLAT_T_PER_MWH * (1 + swing))


@cache
def _seasons() -> Signal:
    """Four years, after which the calendar repeats."""
    hours = np.arange("1970", "1974", dtype="datetime64[h]")
    in_year = (hours - hours.astype("datetime64[Y]")).astype(float) + 0.5
    yearly = 10 * np.cos(2 * np.pi * (in_year / 24 - 20) / 365)
    daily = 2 * np.cos(2 * np.pi * (in_year - 5) / 24)
    times_s = np.arange(len(hours)) * HOUR_S
    return Signal("a seasonal cycle", times_s, 12 - yearly - daily, len(hours) * HOUR_S)


PRICE = Kind("price", "$/kWh", -20, 20, _tariff, {"usd_per_kwh": 1, "usd_per_mwh": 1e-3})
CARBON = Kind("carbon", "t/MWh", 0, 5, _daily_intensity, {"t_per_mwh": 1, "g_per_kwh": 1e-3})
WEATHER = Kind("weather", "°C wet-bulb", -60, 50, _seasons, {"wet_bulb_c": 1, "oa_wetbulb_temp": 1})
LIMIT = Kind("limit", "kW", 0, 1e7, None, {"limit_kw": 1, "limit_mw": 1e3})
DEMAND = Kind("demand", "of the replicas", 0, 1, None, {"demand_share": 1, "demand_pct": 0.01})
KINDS = (PRICE, CARBON, WEATHER, LIMIT, DEMAND)
