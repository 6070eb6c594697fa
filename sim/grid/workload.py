"""Drawing one episode's events from a scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.workload import Workload
from rackgym.sim.grid.scenario import Neighbour, Ramp, Scenario, Span, Training
from rackgym.sim.grid.shapes import load_shape, pv_shape
from rackgym.sim.io.notes import counted
from rackgym.sim.physics.feeder import Feeder
from rackgym.sim.physics.power_flow import Attachment, Network, PowerFlow

DATACENTER_POWER_FACTOR, LOAD_POWER_FACTOR = 0.95, 0.96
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


class Past(NamedTuple):
    """What an operator has seen of the events. A time that has not come is infinite."""

    now_s: int
    training: Period
    training_gpus: float
    ramps: list[tuple[Period, float]]
    """For each model: its ramp, and the share of its replicas that it has now."""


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

    def future(self, past: Past, episode: Episode) -> Past:
        """`past` with the rest filled in, from ranges narrowed to what it allows and unscreened."""
        scenario, generator = self.scenario, episode.generator("events")
        ramps = [model.ramp or scenario.ramp for model in scenario.models]
        needs_gap_s = [
            ramp.duration_s[0]
            for ramp, (seen, _) in zip(ramps, past.ramps, strict=True)
            if ramp and ramp.start_s is None and seen == NEVER
        ]
        for _ in range(MAX_DRAWS):  # A ramp that has not begun rules out a gap that is over.
            training, gpus = _rest_of_training(scenario, past, generator)
            gap = _widest_gap(training, scenario.duration_s / HOUR_S)
            if gap.end_s - past.now_s >= max(needs_gap_s, default=-np.inf):
                break
        gap, common = Period(max(gap.start_s, past.now_s), gap.end_s), generator.random(3)
        rest = [
            _rest_of_ramp(ramp, *seen, gap, past.now_s, generator.random(3) if own.ramp else common)
            for ramp, seen, own in zip(ramps, past.ramps, scenario.models, strict=True)
        ]
        return Past(past.now_s, training, gpus, rest)

    @property
    def is_certain(self) -> bool:
        """Whether there is no noise, and the training job and every ramp are fixed."""
        scenario = self.scenario
        events = scenario.training, *(model.ramp or scenario.ramp for model in scenario.models)
        return not scenario.noise and all(map(_is_fixed, filter(None, events)))

    @property
    def monitored(self) -> Array:
        """The feeder's meters that count."""
        return self.feeder.monitored(self.scenario.unmonitored, self.scenario.customer_buses)

    def network(self, *further: Attachment) -> Network:
        """With the datacenter attached, then each PV plant and load, then the `further` ones."""
        scenario = self.scenario
        attachments = [
            Attachment(scenario.datacenter_bus, DATACENTER_POWER_FACTOR),
            *(Attachment(each.bus, 1.0, each.min_pu) for each in scenario.pv),
            *(Attachment(each.bus, LOAD_POWER_FACTOR, each.min_pu) for each in scenario.loads),
            *further,
        ]
        _, tap_settings = scenario.tap_schedule()
        return PowerFlow(self.feeder, attachments, tap_settings, scenario.source_pu).network

    def describe(self) -> list[str]:
        scenario, feeder = self.scenario, self.feeder
        gpus = sum(each.replicas * each.measurements.gpus_per_replica for each in scenario.models)
        lines = [
            f"{self.title}: {self.duration_s:,} s of {len(scenario.models)} "
            f"model{'s' * (len(scenario.models) > 1)} on {gpus:,} GPUs, at bus "
            f"{scenario.datacenter_bus} of {feeder.name}.",
            *self.describe_feeder(),
        ]
        if scenario.screen:
            lines.append(
                f"Episodes that sag by {SCREEN_PU_S:g} pu·s even at batch 8 are drawn again."
            )
        return lines

    def describe_feeder(self) -> list[str]:
        """Sentences on its band, its taps and its reader's notes."""
        scenario, feeder = self.scenario, self.feeder
        taps = [
            f"{name} {round(tap):+d}"
            for name, tap in {**feeder.taps, **scenario.taps}.items()
            if round(tap) or name in scenario.taps
        ]
        lines = [
            f"{len(self.monitored):,} of {len(feeder.meters):,} nodes should stay from "
            f"{scenario.band_pu[0]:g} to {scenario.band_pu[1]:g} pu. The source is at "
            f"{scenario.source_pu or feeder.source_pu:g} pu; taps: {', '.join(taps) or 'all 0'}.",
        ]
        if feeder.three_phases(scenario.datacenter_bus)[0].is_line_to_line:
            lines.append("The datacenter is connected in delta.")
        customers = scenario.customer_buses | feeder.loaded_buses
        if unheard := [bus for bus in scenario.unmonitored or () if bus in customers]:
            buses = counted("bus", unheard, "buses")
            lines.append(f"The scenario leaves the customers of {buses} unmonitored.")
        return [*lines, *feeder.notes]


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


def neighbour_shapes(scenario: Scenario, times_s: Array) -> Array:
    """[tick, neighbour]: what each PV plant and load draws, as a share of its peak."""

    def shape(neighbour: Neighbour, is_pv: bool) -> Array:
        if isinstance(neighbour.shape, int):
            return (pv_shape if is_pv else load_shape)(neighbour.shape, times_s)
        given_at_s = np.linspace(0, scenario.duration_s, len(neighbour.shape))
        return np.asarray(np.interp(times_s, given_at_s, neighbour.shape))

    rows = [-shape(each, True) for each in scenario.pv]
    rows += [shape(each, False) for each in scenario.loads]
    return np.reshape(rows, (len(rows), len(times_s))).T.copy()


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


def _rest_of_training(
    scenario: Scenario, past: Past, generator: np.random.Generator
) -> tuple[Period, float]:
    job, (start_s, end_s), gpus = scenario.training, past.training, past.training_gpus
    if job is None or end_s < np.inf:
        return past.training, gpus
    length, start, size = generator.random(3)
    room_s = np.inf if job.start_s else scenario.duration_s - min(start_s, past.now_s)
    length_s = within(job.duration_s, length, past.now_s - start_s, room_s)
    if start_s == np.inf:
        start_s = within(
            job.start_s or (0, max(scenario.duration_s - length_s, 0)), start, past.now_s
        )
        gpus = round(within(job.gpus, size))
    return Period(start_s, start_s + length_s), gpus


def _rest_of_ramp(
    ramp: Ramp | None, seen: Period, share: float, gap: Period, now_s: int, draws: Array
) -> tuple[Period, float]:
    if ramp is None or seen.end_s < np.inf:
        return seen, share
    (length, start, size), start_s = draws, seen.start_s
    length_s = within(ramp.duration_s, length, now_s - start_s)
    if seen == NEVER and ramp.start_s:
        start_s = within(ramp.start_s, start, now_s)
    elif seen == NEVER:
        if _length_s(gap) < ramp.duration_s[0]:
            return NEVER, 1.0
        length_s = min(length_s, _length_s(gap))
        start_s = gap.start_s + start * (_length_s(gap) - length_s)
    onwards = (share, np.inf) if share > 1 else (0.0, share if share < 1 else np.inf)
    return Period(start_s, start_s + length_s), within(ramp.to_share, size, *onwards)


def within(span: Span, draw: float, least: float = 0.0, most: float = np.inf) -> float:
    """A uniform `draw` from as much of `span` as lies between `least` and `most`."""
    low = min(max(span[0], least), span[1])
    return float(low + draw * (max(min(span[1], most), low) - low))


def _is_fixed(event: Ramp | Training) -> bool:
    size = event.to_share if isinstance(event, Ramp) else event.gpus
    return all(span and span[0] == span[1] for span in (event.start_s, event.duration_s, size))


def _length_s(period: Period) -> float:
    return period.end_s - period.start_s
