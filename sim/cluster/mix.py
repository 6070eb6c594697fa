"""A job mix: jobs drawn from a log with replacement, arriving as a Poisson process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.state import JOB
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import Draw, Estimates, TimedWorkload, describe_load, with_times
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import is_split, split_rows
from rackgym.sim.core.streams import Episode, Split

DEFAULT_NUM_JOBS = 30_000
DEFAULT_GPU_LOAD, DEFAULT_CPU_LOAD = 0.83678, 0.90715
"""What the embedded mix offers 64 nodes when its jobs come 8 s apart."""
MAX_WARM_UP_JOBS = 2_000_000


class MixWorkload(TimedWorkload):
    """Each split draws from its own jobs. BestFit warms the cluster for a simulated day."""

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        estimates: Estimates,
        *,
        num_jobs: int | None = None,
        first_job: int | None = None,
        load: float | None = None,
        mean_gap_s: float | None = None,
        max_duration_s: float | None = None,
    ) -> None:
        trace = with_times(trace)
        ranges = trace.split()
        if first_job is not None:
            trace, ranges = trace.by_row(), split_rows(len(trace), first_job, num_jobs)
        super().__init__(trace, inventory, estimates, ranges)
        self.num_jobs, self.max_duration_s = num_jobs or DEFAULT_NUM_JOBS, max_duration_s or DAY_S
        self.mean_gaps_s = {split: mean_gap_s or self._gap_for_s(split, load) for split in ranges}
        if min(self.mean_gaps_s.values()) * MAX_WARM_UP_JOBS < DAY_S:
            raise UserError(
                f"the jobs of {trace.name} would come so fast that a day's warm-up would pass the "
                f"limit of {MAX_WARM_UP_JOBS:,} jobs; lower num_node or give interarrival_time"
            )

    def draw(self, episode: Episode) -> Draw:
        jobs_a_day = round(DAY_S / self.mean_gap_s(episode.split))
        counted = range(jobs_a_day, jobs_a_day + self.num_jobs)
        end_job = counted.stop + max(self.num_jobs, jobs_a_day)
        nodes = self.inventory.nodes.take(episode.generator("nodes").permutation(self.num_nodes))
        mix = self.mix(episode.split, episode, 0)
        return Draw(nodes, np.zeros(0, JOB), counted, end_job, counted.start, mix=mix)

    def mean_gap_s(self, split: Split) -> float:
        return self.mean_gaps_s[split]

    def describe(self) -> list[str]:
        lines = [
            f"{self.inventory.describe()}; jobs from {self.trace.name}.",
            f"Timing: a job mix. {self.num_jobs:,} Poisson arrivals; durations "
            f"{self.describe_durations('are drawn')}, capped at {self.max_duration_s:,.0f} s.",
        ]
        if is_split(self.ranges):
            how = "at random" if self.trace.is_split_at_random else "in time order"
            spans = (
                f"{split} on {self._span(split)} ({self._load(split)})" for split in self.ranges
            )
            lines.append(f"Split {how}: {'; '.join(spans)}.")
        elif self.trace.is_log:
            lines.append(f"Training and evaluation both use {self._span('evaluate')}.")
        return [*lines, f"Offered load: {self._load('evaluate')}.", *self.notes()]

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        return [{"first_job": None}]

    def _gap_for_s(self, split: Split, load: float | None) -> float:
        gpu, cpu = self.offered_load(self.ranges[split], 1.0, self.max_duration_s)
        if not gpu:
            raise UserError(f"{self.trace.name} has no GPU job that can run in {self._span(split)}")
        if load is not None:
            return gpu / load
        return float(f"{max(gpu / DEFAULT_GPU_LOAD, cpu / DEFAULT_CPU_LOAD):.4g}")

    def _span(self, split: Split) -> str:
        rows = self.ranges[split]
        if self.trace.is_split_at_random and is_split(self.ranges):
            return f"{len(rows):,} jobs"
        return f"jobs {rows[0]:,} to {rows[-1]:,}"

    def _load(self, split: Split) -> str:
        gap_s = self.mean_gaps_s[split]
        load = self.offered_load(self.ranges[split], gap_s, self.max_duration_s)
        return f"{describe_load(*load)}, with arrivals {gap_s:,.4g} s apart"
