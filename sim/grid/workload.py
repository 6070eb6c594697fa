"""Drawing one episode's events from a scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.workload import Workload
from rackgym.sim.grid.feeder import Feeder
from rackgym.sim.grid.scenario import Neighbour, Ramp, Scenario
from rackgym.sim.grid.shapes import load_shape, pv_shape

SCREEN_PU_S = 1.0
MAX_DRAWS = 100
# Where a ramp without a start may lie in an hour; other durations stretch these.
_RAMP_EARLIEST_S, _RAMP_LATEST_S, _RAMP_BEFORE_TRAINING_S = 500, 3000, 800


class Period(NamedTuple):
    """A stretch of time, with both its ends."""

    start_s: float
    end_s: float


NEVER = Period(np.inf, np.inf)


class Events(NamedTuple):
    """What happens in an episode, noise aside."""

    training: Period
    training_gpus: float
    ramps: list[tuple[Period, float]]
    """For each model: when its replicas change, and to what share."""
    initial_batches: list[int]
    peaks_kw: list[float]
    """For each PV plant and then each load."""


@dataclass(frozen=True, eq=False)
class GridWorkload(Workload[Iterator[Events]]):
    """One scenario on one feeder."""

    feeder: Feeder
    scenario: Scenario
    duration_s: int
    """It cuts the scenario short or runs on past it, and moves none of its events."""
    title: str

    def draw(self, episode: Episode) -> Iterator[Events]:
        """Draws to try in turn: the episode is the first that passes the scenario's screen."""
        generator = episode.generator("events")
        return (draw_events(self.scenario, generator) for _ in range(MAX_DRAWS))

    def describe(self) -> list[str]:
        scenario, feeder = self.scenario, self.feeder
        gpus = sum(each.replicas * each.measurements.gpus_per_replica for each in scenario.models)
        taps = [
            f"{name} {round(tap):+d}"
            for name, tap in {**feeder.taps, **scenario.taps}.items()
            if round(tap) or name in scenario.taps
        ]
        monitored = feeder.monitored(scenario.unmonitored)
        lines = [
            f"{self.title}: {self.duration_s:,} s of {len(scenario.models)} "
            f"model{'s' * (len(scenario.models) > 1)} on {gpus:,} GPUs, at bus "
            f"{scenario.datacenter_bus} of {feeder.name}.",
            f"{len(monitored):,} of {len(feeder.nodes):,} nodes should stay from "
            f"{scenario.band_pu[0]:g} to {scenario.band_pu[1]:g} pu. The source is at "
            f"{scenario.source_pu or feeder.source_pu:g} pu; taps: {', '.join(taps) or 'all 0'}.",
        ]
        if scenario.screen:
            lines.append(
                f"Episodes that sag by {SCREEN_PU_S:g} pu·s even at batch 8 are drawn again."
            )
        return lines


def draw_events(scenario: Scenario, generator: np.random.Generator) -> Events:
    """One draw of every range in the scenario."""
    training, gpus = NEVER, 0.0
    if job := scenario.training:
        length_s, gpus = generator.uniform(*job.duration_s), round(generator.uniform(*job.gpus))
        start_s = generator.uniform(*(job.start_s or (0, max(scenario.duration_s - length_s, 0))))
        training = Period(start_s, start_s + length_s)
    gap = _widest_gap(training, scenario.duration_s / HOUR_S)
    shared = _draw_ramp(scenario.ramp, gap, generator)
    models = scenario.models
    return Events(
        training,
        gpus,
        [_draw_ramp(model.ramp, gap, generator) if model.ramp else shared for model in models],
        [model.initial_batch[generator.integers(len(model.initial_batch))] for model in models],
        [generator.uniform(*each.peak_kw_per_phase) for each in (*scenario.pv, *scenario.loads)],
    )


def neighbour_shapes(scenario: Scenario, duration_s: int) -> Array:
    """[tick, neighbour]: what each PV plant and load draws, as a share of its peak."""
    times_s = np.arange(duration_s)

    def shape(neighbour: Neighbour, is_pv: bool) -> Array:
        if isinstance(neighbour.shape, int):
            return (pv_shape if is_pv else load_shape)(neighbour.shape, times_s)
        given_at_s = np.linspace(0, scenario.duration_s, len(neighbour.shape))
        return np.asarray(np.interp(times_s, given_at_s, neighbour.shape))

    rows = [-shape(each, True) for each in scenario.pv]
    rows += [shape(each, False) for each in scenario.loads]
    return np.reshape(rows, (len(rows), duration_s)).T.copy()


def _widest_gap(training: Period, hours: float) -> Period:
    whole = Period(hours * _RAMP_EARLIEST_S, hours * _RAMP_LATEST_S)
    if training == NEVER:
        return whole
    before = Period(whole.start_s, training.start_s - hours * _RAMP_BEFORE_TRAINING_S)
    widest = max(before, Period(training.end_s, whole.end_s), key=_length_s)
    return widest if _length_s(widest) > 0 else whole


def _draw_ramp(
    ramp: Ramp | None, gap: Period, generator: np.random.Generator
) -> tuple[Period, float]:
    if ramp is None or (ramp.start_s is None and _length_s(gap) < ramp.duration_s[0]):
        return NEVER, 1.0
    length_s = generator.uniform(*ramp.duration_s)
    if ramp.start_s is None:
        length_s = min(length_s, _length_s(gap))
        start_s = gap.start_s + generator.random() * (_length_s(gap) - length_s)
    else:
        start_s = generator.uniform(*ramp.start_s)
    return Period(start_s, start_s + length_s), generator.uniform(*ramp.to_share)


def _length_s(period: Period) -> float:
    return period.end_s - period.start_s
