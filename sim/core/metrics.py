"""How a domain declares what it measures."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    """One figure per episode. Its value is NaN in an episode where it is undefined."""

    name: str
    meaning: str
    better: Literal["lower", "higher"] | None = None
    geometric: bool = False
    """Values are positive and span orders of magnitude, so they are averaged as logarithms."""
    flags: str | None = None
    """A mark, such as "over the cap", for policies where this metric is ever above zero.

    A marked policy stays in the table, but is never the baseline that others are compared with.
    """

    @property
    def sign(self) -> int:
        """Multiply by this, and higher is better."""
        return -1 if self.better == "lower" else 1


RETURN = Metric("return", "Sum of the episode's rewards", "higher")
ILLEGAL_ACTIONS = Metric("illegal_actions", "Masked actions that were replaced", "lower")
LATE_STARTS = Metric("late_starts", "Jobs that started only once arrivals had stopped")
UNRUNNABLE_JOBS = Metric("unrunnable_jobs", "Jobs that not even the empty machine could run")
