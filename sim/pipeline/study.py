"""Simulate a schedule, compare two, or repeat either over many draws."""

import secrets
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline.named import describe_parts, scheduler_named
from rackgym.sim.pipeline.ops import GF, MAX_DURATION, PART_NAMES, VF, Shape
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.timeline import Timeline, run
from rackgym.sim.pipeline.workload import MAX_WEIGHT, Costs, DurationSpec, Work

MAX_TRIALS = 100_000
DEFAULT_SPECS = {
    "F": {"mean": 1.0, "variance": 0.0, "min_value": 0.0},
    "B": {"mean": 2.0, "variance": 0.0, "min_value": 0.0},
    "VF": {"mean": 0.8, "variance": 0.01, "min_value": 0.0},
    "VB": {"mean": 0.9, "variance": 0.01, "min_value": 0.0},
    "GF": {"mean": 0.6, "variance": 0.01, "min_value": 0.0},
    "GB": {"mean": 0.7, "variance": 0.01, "min_value": 0.0},
}
"""Those of the BigMac simulator."""

_Weights = list[Annotated[float, Field(ge=0, le=MAX_WEIGHT)]]


class Setup(Shape):
    """The sizes and costs of a step."""

    seed: int | None = Field(7, ge=0)
    """None draws anew each time."""
    duration_specs: dict[str, DurationSpec] = Field({}, validate_default=True)
    """By kind of op. Whatever is left out comes from `DEFAULT_SPECS`."""
    weights: dict[Literal["llm", "encoder", "generator"], _Weights] = {}
    """For a part, each microbatch's factor on time and memory. Default: 1."""
    latency: float = Field(0.0, ge=0, le=MAX_DURATION)
    """Added to each dependency that crosses ranks."""
    weight_grad_share: float = Field(0.5, ge=0, le=1)
    """The share of a split B that is its W."""

    @field_validator("duration_specs", mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for kind in given.keys() - DEFAULT_SPECS.keys():
            raise unknown("op type", str(kind), DEFAULT_SPECS)
        return DEFAULT_SPECS | {
            kind: DEFAULT_SPECS[kind] | spec if isinstance(spec, dict) else spec
            for kind, spec in given.items()
        }

    @model_validator(mode="after")
    def _weighs_every_microbatch(self) -> Self:
        for part, weights in self.weights.items():
            if len(weights) != self.num_microbatches:
                raise ValueError(
                    f"{len(weights)} {part} weights for {self.num_microbatches} microbatches"
                )
        return self


@dataclass(frozen=True)
class Comparison:
    """Two schedules on the same work."""

    a: Timeline
    b: Timeline

    @property
    def makespan_delta(self) -> float:
        """How much later b ends."""
        return self.b.makespan - self.a.makespan

    @property
    def speedup_a_over_b(self) -> float | None:
        """The makespan of b over that of a; None if a takes no time."""
        return self.b.makespan / self.a.makespan if self.a.makespan else None


def simulate(schedule: str | Schedule, setup: Setup) -> Timeline:
    """One step. F and B are per op, and DistTrain's extra ranks come on top of `pp_size`.

    So makespans of different schedules are not comparable here; use `compare`.
    """
    if isinstance(schedule, str):
        schedule = scheduler_named(schedule).schedule(setup)
    return run(schedule, _work(setup, schedule, schedule.num_stages, schedule.num_llm_ranks))


def compare(
    a: str | Schedule,
    b: str | Schedule,
    setup: Setup,
    *,
    include_encoder: bool = False,
    include_generator: bool = False,
) -> Comparison:
    """Two schedules on `pp_size` devices in all. F and B are for 1 / `pp_size` of the LLM.

    The work is drawn before either is looked at, so swapping them only swaps the results.
    """
    first, second = (_on_budget(each, setup, include_encoder, include_generator) for each in (a, b))
    work = _work(setup, first, setup.pp_size, setup.pp_size)
    return Comparison(run(first, work), run(second, work))


def monte_carlo(schedule: str | Schedule, setup: Setup, trials: int) -> dict[str, float]:
    """A summary of `simulate`'s makespan over `trials` draws; trial k has the seed plus k."""
    return summarise(
        np.array([simulate(schedule, each).makespan for each in _seeded(setup, trials)])
    )


def monte_carlo_comparison(
    a: str | Schedule, b: str | Schedule, setup: Setup, trials: int, **parts: bool
) -> dict[str, dict[str, float]]:
    """Like `monte_carlo` for `compare`: both makespans, and their paired difference."""
    pairs = (compare(a, b, each, **parts) for each in _seeded(setup, trials))
    first, second = np.array([(pair.a.makespan, pair.b.makespan) for pair in pairs]).T
    samples = {"makespan_a": first, "makespan_b": second, "makespan_delta": second - first}
    return {name: summarise(values) for name, values in samples.items()}


def summarise(values: Array) -> dict[str, float]:
    """Count, mean, population standard deviation, extremes and percentiles."""
    figures = {"mean": values.mean(), "std": values.std(), "min": values.min(), "max": values.max()}
    figures |= {f"p{level}": np.percentile(values, level) for level in (50, 90, 95, 99)}
    return {"count": len(values)} | {name: float(value) for name, value in figures.items()}


def _seeded(setup: Setup, trials: int) -> list[Setup]:
    if not 1 <= trials <= MAX_TRIALS:
        raise UserError(f"trials must be from 1 to {MAX_TRIALS:,}, not {trials}")
    first = _seed(setup)
    return [setup.model_copy(update={"seed": first + trial}) for trial in range(trials)]


def _seed(setup: Setup) -> int:
    return secrets.randbits(63) if setup.seed is None else setup.seed


def _on_budget(schedule: str | Schedule, setup: Setup, *wanted_parts: bool) -> Schedule:
    if isinstance(schedule, str):
        schedule = scheduler_named(schedule).schedule(setup, is_budget=True)
    parts = schedule.has(VF), schedule.has(GF)
    if parts != wanted_parts:
        raise UserError(
            f"{schedule.name} is for a model with {describe_parts(*parts)}, but include_encoder "
            f"and include_generator say {describe_parts(*wanted_parts)}"
        )
    sizes = schedule.num_ranks, schedule.num_microbatches
    if sizes != (setup.pp_size, setup.num_microbatches):
        raise UserError(f"{schedule.name} takes pp_size {sizes[0]} and num_microbatches {sizes[1]}")
    return schedule


def _work(setup: Setup, schedule: Schedule, num_slices: int, num_ranks: int) -> Work:
    count = schedule.num_microbatches
    if setup.weights and count != setup.num_microbatches:
        raise UserError(f"{schedule.name} has {count} microbatches, not {setup.num_microbatches}")
    weights = np.ones((count, len(PART_NAMES)))
    for part, given in setup.weights.items():
        weights[:, PART_NAMES.index(part)] = given
    weights *= True, schedule.has(VF), schedule.has(GF)
    costs = Costs(setup.duration_specs, setup.latency, setup.weight_grad_share)
    key = Episode("evaluate", _seed(setup), 0).key("work")
    return Work.drawn(costs, weights, key, num_slices, num_ranks)
