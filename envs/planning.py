"""What an env offers `rackgym plan` and `--grid`. Each part is optional.

The parts are in a module `planning` beside the task's own, or else static members of the task:

- `FINDABLE` maps an option to a function from the user's `EnvSetup` to its `Search`.
- `SIZES` names the options that the demand may follow, as a load follows the number of nodes.
  `same_demand(reference, sizes)` then gives the further options that keep the `reference` setup's
  jobs and arrivals at other `sizes`, or None if none can.
- `unrunnable_jobs(setup, episodes)` counts their jobs that can never run, without playing them.
  `same_jobs(setup, stricter)` gives any options that leave those of `stricter` out of `setup` too.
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
from rackgym.sim.core.streams import Episode

TIME_EDGES_S = np.geomspace(1, 1e9, 9 * 24 + 1)
"""Jobs' times are counted up to each of these, which lie 10 % apart."""


@dataclass(frozen=True)
class Search:
    """The values of an option among which a plan chooses."""

    goal: str
    """Such as `fewest nodes`."""
    values: Sequence[Any]
    """The best first."""
    beside: Callable[[EnvSetup], Mapping[str, float]] | None = None
    """Figures to show with a value, such as its GPUs. Between equal costs, the lowest win."""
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
    roomiest: Sequence[Any] = ()
    """Only jobs that none of these values can run may be dropped. By default, the last value."""
    decides_fit: bool = True
    """False if the option changes how many jobs are dropped only by changing how many come."""
    note: str = ""
    """A sentence on why the values begin or end where they do."""


def steps(first: float, last: float, step: float) -> list[float]:
    """From `first` up or down to `last`, free of rounding errors."""
    count = math.floor(abs(last - first) / step + 1e-9) + 1
    return [round(first + math.copysign(step, last - first) * each, 10) for each in range(count)]


def node_counts(least: int, most: int) -> list[int]:
    """Every whole number up to 1,000 and then those of three significant digits, and both ends."""
    between = (count for count in range(least + 1, most) if len(str(count).rstrip("0")) <= 3)
    return sorted({least, *between, most})


def findable(task_type: type[Task]) -> dict[str, Callable[[EnvSetup], Search]]:
    """The options that a plan can find. Envs that share a module each get those that they have."""
    declared = _part(task_type, "FINDABLE") or {}
    return {
        name: declared[name] for name in task_type.options_type.model_fields if name in declared
    }


def sizes_among(task_type: type[Task], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `changes` that the demand may follow."""
    return {name: changes[name] for name in _part(task_type, "SIZES") or () if name in changes}


def same_demand(reference: EnvSetup, changes: Mapping[str, Any]) -> dict[str, Any] | None:
    """The further options that keep `reference`'s jobs and arrivals under `changes`, if any can."""
    sizes = sizes_among(reference.task_type, changes)
    return _part(reference.task_type, "same_demand")(reference, sizes) if sizes else {}


def unrunnable_jobs(setup: EnvSetup, episodes: Sequence[Episode]) -> int:
    """Jobs that can never run. They are in no figure, so dropping them makes waits look short."""
    function = _part(setup.task_type, "unrunnable_jobs")
    return int(function(setup, episodes)) if function else 0


def same_jobs(setup: EnvSetup, stricter: EnvSetup) -> dict[str, Any]:
    """The options, if there are any, under which `setup` drops the jobs that `stricter` does."""
    function = _part(setup.task_type, "same_jobs")
    return function(setup, stricter) if function else {}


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
