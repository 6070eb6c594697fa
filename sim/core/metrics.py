"""How a domain declares what it measures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rackgym.sim.core.arrays import Array


@dataclass(frozen=True)
class Metric:
    """One figure per episode. Its value is NaN in an episode where it is undefined.

    >>> rackgym.Metric("mean_latency_s", "From arrival to completion", better="lower").sign
    -1
    """

    name: str
    meaning: str
    better: Literal["lower", "higher"] | None = None
    geometric: bool = False
    """Values are positive and span orders of magnitude, so they are averaged as logarithms."""
    flags: str | None = None
    """A mark, such as "over the cap", for policies where this metric is ever above zero.

    A marked policy stays in the table, but is never the baseline that others are compared with.
    """
    pool: Callable[[Array], Any] | None = None
    """Where the mean over a log's windows would mislead, as of a maximum: what makes the figure
    for all of them, from their values or from what `Task.to_pool` gives."""

    @property
    def sign(self) -> int:
        """Multiply by this, and higher is better."""
        return -1 if self.better == "lower" else 1


def percentile_99(values: Array) -> float:
    """NaN if there are none."""
    return float(np.quantile(values, 0.99)) if len(values) else np.nan


def weighted_mean(rows: Array) -> float:
    """Of rows (value, weight), where a value without weight may be NaN."""
    values, weights = rows[rows[:, 1] > 0].T
    return float(values @ weights / weights.sum()) if len(values) else np.nan


def largest(values: Array) -> float:
    """Of those that are not NaN, if there is one."""
    return float(np.fmax.reduce(values, initial=np.nan))


RETURN = Metric("return", "Sum of the episode's rewards", "higher")
ILLEGAL_ACTIONS = Metric("illegal_actions", "Masked actions that were replaced", "lower")
LATE_STARTS = Metric("late_starts", "Jobs that started only once arrivals had stopped")
UNRUNNABLE_JOBS = Metric("unrunnable_jobs", "Jobs that not even the empty machine could run")
