"""Which stretch of a log an episode plays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.logs import is_split, split_rows
from rackgym.sim.core.streams import Episode, Split

USUAL_WINDOWS = 20
FEWEST_JOBS = 20
"""In a window of the default size."""
MOST_UNCOUNTED_JOBS = 30_000
"""The cap on the arrivals before a window, and on those after it unless it is longer itself."""


class Window(NamedTuple):
    """The rows of a log that an episode plays, in order."""

    lead_in: range  # The policy takes over from the fixed baseline here.
    counted: range
    later: range  # They arrive only while a counted job waits.


class Windows:
    """The windows of a log, given its ascending submission times.

    Training draws a window anywhere in its range. Validation and evaluation play theirs side by
    side, and begin again after the last. There the policy has also run the windows before, since
    what it does to the machine shows only over the lifetimes of jobs.
    """

    def __init__(self, submit_s: Array, num_jobs: int | None, first_job: int | None) -> None:
        self._days = (submit_s - submit_s[0]) / DAY_S
        self.ranges = split_rows(len(submit_s), first_job, num_jobs)
        self.is_split = is_split(self.ranges)
        self._is_default_size = num_jobs is None
        evaluated = len(self.ranges["evaluate"])
        default = max(evaluated // USUAL_WINDOWS, FEWEST_JOBS) if self.is_split else evaluated
        self.num_jobs = num_jobs or default
        self._training_jobs = num_jobs or max(min(evaluated, MOST_UNCOUNTED_JOBS), default)

    def edges(self, split: Split) -> Array:
        """The first row of each of the split's disjoint windows, and the end of the last."""
        rows = self.ranges[split]
        count = max(len(rows) // self.num_jobs, 1)
        covered = len(rows) if self._is_default_size else min(count * self.num_jobs, len(rows))
        return rows.start + np.arange(count + 1) * covered // count

    def draw(self, episode: Episode) -> Window:
        """The episode's jobs."""
        rows = self.ranges[episode.split]
        if episode.split == "train":
            spare = max(len(rows) - self._training_jobs, 0)
            counted = rows[episode.generator("window").integers(spare + 1) :][: self._training_jobs]
            takeover = counted.start
        else:
            edges = self.edges(episode.split)
            counted = range(*edges[episode.number % (len(edges) - 1) :][:2])
            longest = min(USUAL_WINDOWS * (self.num_jobs + 1), MOST_UNCOUNTED_JOBS)
            takeover = max(rows.start, counted.start - longest)
        # What follows a training or validation range may be evaluated, so it must not arrive.
        end = len(self._days) if episode.split == "evaluate" else rows.stop
        later = range(counted.stop, end)[: max(MOST_UNCOUNTED_JOBS, len(counted))]
        return Window(range(takeover, counted.start), counted, later)

    def describe(self, load: Callable[[range], str]) -> list[str]:
        """Sentences that state the ranges, each with its `load`."""
        evaluated = self.ranges["evaluate"]

        def span(rows: range) -> str:
            first_day, last_day = self._days[[rows[0], rows[-1]]]
            days = f"days {first_day:.1f} to {last_day:.1f}"
            return f"jobs {rows[0]:,} to {rows[-1]:,} ({days}, {load(rows)})"

        if not self.is_split:
            return [f"Training and evaluation both use {span(evaluated)}."]
        spans = "; ".join(f"{split} on {span(rows)}" for split, rows in self.ranges.items())
        edges = self.edges("evaluate")
        count, size = len(edges) - 1, np.diff(edges).min()
        return [
            f"Split in time order: {spans}.",
            f"Evaluation has {count:,} disjoint window{'s' * (count > 1)} of "
            f"{'about ' * self._is_default_size}{size:,} jobs; first_job=0 plays the whole log.",
        ]


def span_s(submit_s: Array, rows: range) -> float:
    """The time over which `rows` arrive: up to the next job's arrival, if there is one."""
    return float(submit_s[min(rows.stop, len(submit_s) - 1)] - submit_s[rows.start])
