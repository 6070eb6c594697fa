"""What the world sets for each tick: the limit, demand, weather, prices and a neighbour's surge."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array, record_type
from rackgym.sim.core.durations import DAY_S, HOUR_S, MINUTE_S
from rackgym.sim.core.streams import Episode
from rackgym.sim.datacenter.scenario import START_H, SiteScenario
from rackgym.sim.facility.signals import Signal
from rackgym.sim.grid.scenario import Span
from rackgym.sim.grid.workload import within

NOTICE_S = HOUR_S
CURTAILMENT_RAMP_S, SAG_RAMP_S = 15 * MINUTE_S, 5 * MINUTE_S

CONDITIONS = record_type(
    limit_kw=np.float64,
    announced_kw=np.float64,  # the lowest limit that the operator has been told of
    event_left_s=np.float64,  # until that is lifted
    demand_share=np.float64,  # before its noise
    wet_bulb_c=np.float64,
    usd_per_kwh=np.float64,
    t_per_mwh=np.float64,
    sag_kw=np.float64,  # on each phase
)
_EVENT = record_type(start_s=np.float64, end_s=np.float64, size=np.float64)
DAY = record_type(curtailment=_EVENT, sag=_EVENT)


@dataclass(frozen=True, eq=False)
class Calendar:
    """The days that episodes are drawn from."""

    scenario: SiteScenario
    signals: Mapping[str, Signal]
    """By field of CONDITIONS. They take the place of what the scenario would draw."""
    duration_s: int
    tick_s: int

    @cached_property
    def times_s(self) -> Array:
        """When each tick begins."""
        return np.arange(0, self.duration_s, self.tick_s)

    @cached_property
    def hours(self) -> Array:
        """The same as a time of day."""
        return np.asarray((START_H + self.times_s / HOUR_S) % 24)

    @cached_property
    def event_days(self) -> list[int]:
        """Each has its own events. Earlier days come last, if theirs can reach into the episode."""
        cut, sag, last_s = self.scenario.curtailment, self.scenario.sag, 0.0
        if cut:
            last_s = _span_s(cut.start_h, 0)[1] + HOUR_S * cut.duration_h[1] + CURTAILMENT_RAMP_S
        if sag:
            last_s = max(last_s, _span_s(sag.start_h, 0)[1] + sag.duration_s[1] + SAG_RAMP_S)
        return [*range(-(-self.duration_s // DAY_S)), *range(-int(last_s // DAY_S), 0)]

    @property
    def leading(self) -> Signal | None:
        """Episodes begin on its days: the first series that spans several, dated if any is."""
        long = [each for each in self.signals.values() if each.period_s > DAY_S]
        return max(long, key=lambda each: each.is_dated, default=None)

    def begin(self, episode: Episode, days: Array, ticks: Array) -> None:
        """Draw an episode into its DAY and CONDITIONS records."""
        scenario, demand = self.scenario, self.scenario.demand
        swing = demand.swing * np.cos(2 * np.pi * (self.hours - demand.peak_h) / 24)
        ticks["demand_share"] = demand.mean + swing
        ticks["wet_bulb_c"] = episode.generator("weather").uniform(*scenario.wet_bulb_c)
        first_s, day = self._first_midnight_s_and_day(episode)
        start_s = first_s + day * DAY_S + START_H * HOUR_S
        for field, signal in self.signals.items():
            ticks[field] = signal.at(start_s + self.times_s, first_s)
        if "limit_kw" in self.signals:
            self._announce_series(ticks, start_s, first_s)
        self.redraw(episode, days, ticks, -np.inf)

    def redraw(self, episode: Episode, days: Array, ticks: Array, now_s: float) -> None:
        """Draw what has neither been announced nor shown by `now_s`. Series count as known."""
        cut, sag = self.scenario.curtailment, self.scenario.sag
        draws = episode.generator("grid events").random((len(days), 2, 3))
        for index, day, (for_cut, for_sag) in zip(self.event_days, days, draws, strict=True):
            if cut and day["curtailment"]["start_s"] - NOTICE_S > now_s:
                start_s = within(_span_s(cut.start_h, index), for_cut[0], now_s + NOTICE_S)
                end_s = start_s + HOUR_S * within(cut.duration_h, for_cut[1])
                day["curtailment"] = start_s, end_s, within(cut.depth, for_cut[2])
            if sag and day["sag"]["end_s"] >= now_s:
                start_s, _, size = day["sag"].item()
                if start_s >= now_s:
                    start_s = within(_span_s(sag.start_h, index), for_sag[0], now_s)
                    size = within(sag.kw_per_phase, for_sag[2])
                length_s = within(sag.duration_s, for_sag[1], now_s - start_s)
                day["sag"] = start_s, start_s + length_s, size
        if "limit_kw" not in self.signals:
            self._lay_out_curtailments(days["curtailment"] if cut else days[:0], ticks)
        if sag:
            self._lay_out_sags(days["sag"], ticks)

    def _first_midnight_s_and_day(self, episode: Episode) -> tuple[int, int]:
        """Episodes take every day once, in a shuffled order, before any comes again."""
        if self.leading is None:
            return 0, 0
        count = self.leading.period_s // DAY_S
        turn, place = divmod(episode.number, count)
        order = episode._replace(number=turn).generator("days").permutation(count)
        return self.leading.zero_s // DAY_S * DAY_S, int(order[place])

    def _announce_series(self, ticks: Array, start_s: int, first_s: int) -> None:
        """A series of limits is announced as a curtailment is."""
        connection_kw, ahead = self.scenario.connection_kw, -(-NOTICE_S // self.tick_s)
        times_s = np.arange(0, self.duration_s + DAY_S, self.tick_s)
        limit_kw = np.minimum(
            self.signals["limit_kw"].at(start_s + times_s, first_s), connection_kw
        )
        lowest_kw = pd.Series(limit_kw[::-1]).rolling(ahead + 1, 1).min().to_numpy()[::-1]
        lifted_s = np.append(times_s[lowest_kw >= limit_kw.max()], times_s[-1])
        ticks["limit_kw"], ticks["announced_kw"] = limit_kw[: len(ticks)], lowest_kw[: len(ticks)]
        ticks["event_left_s"] = lifted_s[lifted_s.searchsorted(self.times_s)] - self.times_s

    def _lay_out_curtailments(self, events: Array, ticks: Array) -> None:
        connection_kw, ramp_s = self.scenario.connection_kw, CURTAILMENT_RAMP_S
        ticks["limit_kw"], ticks["announced_kw"] = connection_kw, connection_kw
        ticks["event_left_s"] = 0
        for start_s, end_s, depth in events.tolist():
            told, times_s = self._between(ticks, start_s - NOTICE_S, end_s + ramp_s)
            cut = depth * _trapezium(times_s, start_s - ramp_s, end_s + ramp_s, ramp_s)
            told["limit_kw"] = np.minimum(told["limit_kw"], connection_kw * (1 - cut))
            told["announced_kw"] = np.minimum(told["announced_kw"], connection_kw * (1 - depth))
            told["event_left_s"] = np.maximum(told["event_left_s"], end_s + ramp_s - times_s)

    def _lay_out_sags(self, events: Array, ticks: Array) -> None:
        ticks["sag_kw"] = 0
        for start_s, end_s, kw in events.tolist():
            during, times_s = self._between(ticks, start_s, end_s + SAG_RAMP_S)
            during["sag_kw"] += kw * _trapezium(times_s, start_s, end_s + SAG_RAMP_S, SAG_RAMP_S)

    def _between(self, ticks: Array, from_s: float, to_s: float) -> tuple[Array, Array]:
        span = slice(*self.times_s.searchsorted([from_s, to_s]))
        return ticks[span], self.times_s[span]


def _span_s(clock_h: Span, day: int) -> Span:
    """Times of day on an episode's clock. A range that begins before 06:00 is next morning's."""
    shift_h = 24 * (day + (clock_h[0] < START_H)) - START_H
    return (clock_h[0] + shift_h) * HOUR_S, (clock_h[1] + shift_h) * HOUR_S


def _trapezium(times_s: Array, from_s: float, to_s: float, ramp_s: float) -> Array:
    return np.asarray(np.clip(np.minimum(times_s - from_s, to_s - times_s) / ramp_s, 0, 1))
