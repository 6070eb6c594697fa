"""What a step's ops cost. It is drawn before any schedule is chosen, so all of them share it."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode, Key, normal
from rackgym.sim.core.workload import Workload
from rackgym.sim.pipeline.named import SCHEDULERS, Scheduler, describe_parts
from rackgym.sim.pipeline.ops import (
    GB,
    GF,
    LLM,
    MAX_DURATION,
    PART_NAMES,
    PART_OF,
    TIMED_KINDS,
    VB,
    VF,
    B,
    F,
    Shape,
    chain,
)
from rackgym.sim.pipeline.schedule import Schedule

MAX_WEIGHT = 1e6
LIGHTEST_DRAW, HEAVIEST_DRAW = 0.1, 4.0


class DurationSpec(Options):
    """An op lasts a normal draw, or `min_value` if that is more, times its microbatch's weight."""

    mean: float = Field(ge=0, le=MAX_DURATION)
    variance: float = Field(0.0, ge=0, le=MAX_DURATION**2)
    min_value: float = Field(0.0, ge=0, le=MAX_DURATION)


@dataclass(frozen=True)
class Costs:
    """The model of time and memory."""

    specs: Mapping[str, DurationSpec]
    """One for each of `TIMED_KINDS`."""
    latency: float = 0.0
    """Added to each dependency that crosses ranks."""
    weight_grad_share: float = 0.5
    """The share of a split B that is its W."""
    encoder_memory: float = 0.5
    """What an encoder op of weight 1 holds; 1 is a microbatch through one rank's LLM layers."""
    generator_memory: float = 0.5

    def table(self) -> Array:
        """[kind]: mean, standard deviation and least value."""
        specs = [self.specs[name] for name in TIMED_KINDS]
        return np.array([(each.mean, math.sqrt(each.variance), each.min_value) for each in specs])

    def sizes(self, ranks_per_stage: float) -> Array:
        """[part]: what a forward op of weight 1 holds."""
        return np.array([ranks_per_stage, self.encoder_memory, self.generator_memory])


@dataclass(frozen=True, eq=False)
class Work:
    """One step's durations, with the LLM in equal slices that any schedule can cut into stages."""

    costs: Costs
    weights: Array
    """[microbatch, part]; 0 for a part that the model lacks."""
    times: Array
    """[microbatch, link], with one slice as a stage."""
    num_ranks: int
    """One memory unit is a microbatch through 1 / `num_ranks` of the LLM."""
    _cuts: dict[int, Array] = field(default_factory=dict, init=False)

    @classmethod
    def drawn(
        cls, costs: Costs, weights: Array, key: Key, num_slices: int, num_ranks: int
    ) -> "Work":
        """One draw for each slice's F and B, and for each other op."""
        times = np.zeros((len(weights), 2 * num_slices + 4))
        draw_times(key, costs.table(), weights, num_slices, times)
        return cls(costs, weights, times, num_ranks)

    @property
    def num_slices(self) -> int:
        """Slices of the LLM."""
        return int(self.times.shape[1] - 4) // 2

    def cut(self, num_stages: int) -> Array:
        """[microbatch, link] for an LLM in equal stages, each costing its slices pro rata."""
        slices = self.num_slices
        if num_stages == slices:
            return self.times
        if num_stages not in self._cuts:
            parts = np.split(self.times, np.cumsum([1, slices, 2, slices]), axis=1)
            parts[1], parts[3] = (_pro_rata(part, num_stages) for part in parts[1::2])
            self._cuts[num_stages] = np.concatenate(parts, axis=1)
        return self._cuts[num_stages]

    def sizes(self, num_stages: int) -> Array:
        """[microbatch, part]: the memory that a forward op holds."""
        return np.asarray(self.weights * self.costs.sizes(self.num_ranks / num_stages))

    def reordered(self, order: Array) -> "Work":
        """With microbatch `order[i]` in place i."""
        return replace(self, weights=self.weights[order], times=self.times[order])

    def without_noise(self, num_draws: int) -> "Work":
        """What could be expected from the weights alone, if the LLM took `num_draws` draws."""
        means = link_means(self.costs, self.num_slices, num_draws)
        return replace(self, times=self.weights[:, PART_OF[chain(self.num_slices)[0]]] * means)


class Past(NamedTuple):
    """What a scheduler has seen of a step's work."""

    weights: Array
    ended: Array  # [microbatch, link]: durations; NaN until the op ends
    running: list[tuple[int, int, float]]  # microbatch, link and age


@dataclass(frozen=True, eq=False)
class PipelineWorkload(Workload[Work]):
    """The model and its microbatches. F and B are for one rank's share of the LLM."""

    shape: Shape
    costs: Costs
    has_encoder: bool
    has_generator: bool
    spreads: tuple[float, ...]
    """By part, the sigma of the microbatches' log-normal weights."""
    measured: Array | None = None
    """[row, part] weights to draw from instead."""
    notes: Sequence[str] = ()
    """What the readers of the user's files dropped or assumed."""
    reorders: bool = True
    cap: float | None = None
    """Default: the peak of `cap_setter` on each episode's microbatches, in the given order."""
    imported: Schedule | None = None
    """A user's schedule for this shape."""

    def __post_init__(self) -> None:
        if self.cap is not None and self.cap < self.largest_claim:
            raise UserError(
                f"memory_cap must be at least {self.largest_claim:g}, "
                "which the heaviest possible microbatch needs alone"
            )

    def draw(self, episode: Episode) -> Work:
        shape, key = self.shape, episode.key("work")
        weights = np.zeros((shape.num_microbatches, len(PART_NAMES)))
        if self.measured is None:
            draw_weights(key, np.array(self.spreads), weights)
        else:
            weights[:] = episode.generator("rows").choice(self.measured, len(weights))
        return self._timed(weights * self.has_part, key)

    def future(self, past: Past, episode: Episode) -> Array:
        """[microbatch, link] durations, of which those that `past` shows are kept."""
        times = self._timed(past.weights, episode.key("work")).times
        kinds, chunks = chain(times.shape[1] // 2 - 2)[0], self.shape.vpp_size
        sharing = np.where(PART_OF[kinds] == LLM, chunks, 1)
        # Neighbouring stages divide one draw, so the first of them to end shows them all.
        llm_ops_before = np.cumsum(PART_OF[kinds] == LLM) - 1
        first = np.arange(len(kinds)) - llm_ops_before % sharing
        generator = episode.generator("running")
        for microbatch, link, age in past.running:
            mean, deviation, least = self._table[kinds[link]]
            scale = past.weights[microbatch, PART_OF[kinds[link]]] / sharing[link]
            if deviation > 0 and age > 0 and age >= scale * least:
                draw = _normal_above((age / scale - mean) / deviation, generator)
                times[microbatch, first == link] = scale * (mean + deviation * draw)
        seen = past.ended[:, first]
        return np.where(np.isnan(seen), times, seen)

    @property
    def has_noise(self) -> bool:
        """Whether any op of this model has a duration that its weight does not give away."""
        return bool(self._table[self.has_part[PART_OF[: len(TIMED_KINDS)]], 1].any())

    def _timed(self, weights: Array, key: Key) -> Work:
        num_ranks = self.shape.pp_size
        times = np.zeros((len(weights), 2 * num_ranks * self.shape.vpp_size + 4))
        draw_times(key, self._table, weights, num_ranks, times)
        return Work(self.costs, weights, times, num_ranks)

    def describe(self) -> list[str]:
        shape, present = self.shape, self.has_part
        kinds = [name for kind, name in enumerate(TIMED_KINDS) if present[PART_OF[kind]]]
        times = ", ".join(f"{kind} {self.costs.specs[kind].mean:g}" for kind in kinds)
        if self.measured is None:
            spreads = zip(PART_NAMES, self.spreads, present, strict=True)
            varied = [f"{part} sigma {spread:g}" for part, spread, has in spreads if has and spread]
            weights = f"log-normal ({', '.join(varied)})" if varied else "all 1"
        else:
            weights = f"drawn from {len(self.measured):,} measured rows"
        cap = self.cap or f"the peak of {self.cap_setter.name} in the given order"
        return [
            f"{shape.num_microbatches} microbatches through {shape.pp_size} ranks x "
            f"{shape.vpp_size} LLM chunk{'s' * (shape.vpp_size > 1)}, "
            f"with {describe_parts(self.has_encoder, self.has_generator)}.",
            f"Mean times are {times}; weights are {weights}.",
            f"The memory cap is {cap}. Microbatches may {'' if self.reorders else 'not '}"
            "be reordered.",
            *self.notes,
        ]

    @cached_property
    def _table(self) -> Array:
        return self.costs.table()

    @cached_property
    def has_part(self) -> Array:
        """[part]."""
        return np.array([True, self.has_encoder, self.has_generator])

    @property
    def cap_setter(self) -> Scheduler:
        """The usual schedule for such a model."""
        if self.has_generator:
            return SCHEDULERS["UnifiedBigMacVPP"]
        names = ("BigMac", "BigMacVPP") if self.has_encoder else ("Schedule1F1B", "VPP1F1BSchedule")
        return SCHEDULERS[names[self.shape.vpp_size > 1]]

    @property
    def largest_claim(self) -> float:
        """The most that one microbatch alone can need on a rank."""
        drawn = np.where(np.array([self.spreads]) > 0, HEAVIEST_DRAW, 1.0)
        weights = drawn if self.measured is None else self.measured
        return float((weights * self.has_part @ self.costs.sizes(1)).max())


def link_means(costs: Costs, num_stages: int, num_draws: int) -> Array:
    """[link]: an op's time without noise at weight 1, if F and B are for 1 / `num_draws`."""
    kinds, table = chain(num_stages)[0], costs.table()
    means = np.maximum(table[:, 0], table[:, 2])[kinds]
    return np.where(np.isin(kinds, (F, B)), means * num_draws / num_stages, means)


def _normal_above(least: float, generator: np.random.Generator) -> float:
    tail = math.erfc(least / math.sqrt(2)) / 2
    return -NormalDist().inv_cdf(max(tail * generator.random(), sys.float_info.min))


def _pro_rata(slices: Array, num_stages: int) -> Array:
    count = slices.shape[1]
    edges = np.arange(num_stages + 1) * count
    whole, share = edges // num_stages, edges % num_stages / num_stages
    padded = np.pad(slices, ((0, 0), (0, 1)))
    before = padded.cumsum(axis=1) - padded
    return np.asarray(np.maximum(np.diff(before[:, whole] + share * padded[:, whole]), 0))


@kernel
def draw_times(key: Key, table: Array, weights: Array, num_draws: int, times: Array) -> None:
    """Fill [microbatch, link]. Where stages outnumber draws, neighbours divide one draw."""
    num_stages = (times.shape[1] - 4) // 2
    sharing, last = num_stages // num_draws, times.shape[1] - 1
    for microbatch in range(len(times)):
        row, weight = times[microbatch], weights[microbatch]
        first = microbatch * (2 * num_draws + 4)
        row[0] = _draw(key, first, table, weight, VF)
        row[last] = _draw(key, first + 1, table, weight, VB)
        row[num_stages + 1] = _draw(key, first + 2, table, weight, GF)
        row[num_stages + 2] = _draw(key, first + 3, table, weight, GB)
        for stage in range(num_stages):
            counter = first + 4 + 2 * (stage // sharing)
            row[1 + stage] = _draw(key, counter, table, weight, F) / sharing
            row[last - 1 - stage] = _draw(key, counter + 1, table, weight, B) / sharing


@subkernel
def _draw(key: Key, counter: int, table: Array, weight: Array, kind: int) -> float:
    noise = table[kind, 1] * normal(key, counter) if table[kind, 1] > 0 else 0.0
    return float(weight[PART_OF[kind]] * max(table[kind, 0] + noise, table[kind, 2]))


@kernel
def draw_weights(key: Key, spreads: Array, weights: Array) -> None:
    """Fill [microbatch, part] with log-normal weights of mean 1, in tenths and clipped."""
    for microbatch in range(len(weights)):
        for part, spread in enumerate(spreads):
            weight = 1.0
            if spread > 0:
                # Counting down keeps these draws apart from those of the durations.
                draw = normal(key, -2 - (3 * microbatch + part))
                weight = math.floor(10 * math.exp(spread * draw - spread**2 / 2) + 0.5) / 10
            weights[microbatch, part] = min(max(weight, LIGHTEST_DRAW), HEAVIEST_DRAW)
