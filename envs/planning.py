"""What an env offers `rackgym plan` and `--grid`. Each part is optional.

The parts are in a module `planning` beside the task's own, or else static members of the task:

- `FINDABLE` maps an option to a function from the user's `EnvSetup` to its `Search`.
- `same_demand(reference, changes)` gives the further options that keep the demand of the
  `reference` setup under `changes`, where it would otherwise follow them.
- `job_times(task, slot)` gives arrays `wait_s` and `jct_s` of a finished episode's counted jobs.
"""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array

TIME_EDGES_S = np.geomspace(1, 1e9, 9 * 24 + 1)
"""Jobs' times are counted up to each of these, which lie 10 % apart."""


@dataclass(frozen=True)
class Search:
    """The values of an option among which a plan chooses."""

    goal: str
    """Such as `fewest nodes`."""
    values: Sequence[Any]
    """The best first. The last should run every job that any of them can."""
    beside: Callable[[EnvSetup], Mapping[str, float]] | None = None
    """Figures to show with a value, such as its GPUs, from the setup that has it."""
    cost: str | None = None
    """Where values have no order: the metric whose lowest mean picks the answer."""
    neighbours: Callable[[Any], Sequence[Any]] | None = None
    """With a `cost`: further values to try around a good one."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Options that the question needs, where the user gave none."""
    episodes: int | None = None
    """The default number, if not the env's own."""
    guards: Sequence[str] = ()
    """Metrics of which a target must name one, since the others can be met by shedding work."""


def steps(first: float, last: float, step: float) -> list[float]:
    """From `first` up or down to `last`, free of rounding errors."""
    count = math.floor(abs(last - first) / step + 1e-9) + 1
    return [round(first + math.copysign(step, last - first) * each, 10) for each in range(count)]


def ladder(low: float, high: float, digits: int) -> list[float]:
    """All numbers of so many significant digits from `low`, up to the first that reaches `high`."""
    rungs = [
        float(f"{leading}e{exponent - digits + 1}")
        for exponent in range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 2)
        for leading in range(10 ** (digits - 1), 10**digits)
    ]
    return rungs[np.searchsorted(rungs, low) : np.searchsorted(rungs, high) + 1]


def findable(task_type: type[Task]) -> dict[str, Callable[[EnvSetup], Search]]:
    """The options that a plan can find. Envs that share a module each get those that they have."""
    declared = _part(task_type, "FINDABLE") or {}
    return {
        name: declared[name] for name in task_type.options_type.model_fields if name in declared
    }


def same_demand(reference: EnvSetup, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The further options that keep `reference`'s jobs and arrivals under `changes`."""
    function = _part(reference.task_type, "same_demand")
    return function(reference, changes) if function else {}


def job_counts(task: Task, slot: int) -> dict[str, Array]:
    """How many of an episode's jobs have each time up to each of `TIME_EDGES_S`, or beyond."""
    function = _part(type(task), "job_times")
    return {
        name: np.bincount(TIME_EDGES_S.searchsorted(times_s), minlength=len(TIME_EDGES_S) + 1)
        for name, times_s in (function(task, slot) if function else {}).items()
    }


@cache
def _part(task_type: type[Task], name: str) -> Any:
    package = task_type.__module__.rpartition(".")[0]
    if not hasattr(task_type, name) and package and find_spec(f"{package}.planning"):
        return getattr(importlib.import_module(f"{package}.planning"), name, None)
    return getattr(task_type, name, None)
