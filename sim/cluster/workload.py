"""Episodes with arrivals and departures: a re-timed job mix, or a window of a recorded log."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.simulator import Draw
from rackgym.sim.cluster.state import JOB, WHOLE
from rackgym.sim.cluster.synthetic import durations_s, kinds_of
from rackgym.sim.cluster.trace import Trace, to_shapes, typical_counts
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.windows import Windows

MAX_WARM_UP_JOBS = 2_000_000


def new_jobs(shape: Array, arrival_s: Array, duration_s: Array | float) -> Array:
    """JOB records that have not started."""
    jobs = np.zeros(len(shape), JOB)
    jobs["shape"], jobs["arrival_s"], jobs["duration_s"] = shape, arrival_s, duration_s
    jobs["wait_s"], jobs["node"] = np.nan, NONE
    return jobs


def drop_unplaceable(trace: Trace, inventory: Inventory) -> Trace:
    """The trace without the jobs that even an empty cluster could not run."""
    sizes = inventory.nodes[["cpu", "memory", "devices", "model"]]
    largest = np.sort(sizes, order=("devices", "cpu", "memory"))[-1]
    trace = trace.spread_over(largest["cpu"], largest["memory"], largest["devices"])
    shapes = to_shapes(trace.requests, inventory.models)
    hosts = np.zeros(len(shapes), int)
    for node, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        fits = shapes["models"] >> node["model"] & 1 == 1
        for resource in ("cpu", "memory", "devices"):
            fits &= shapes[resource] <= node[resource]
        hosts += count * fits
    reason = "they are larger than the cluster" if trace.can_span else "they fit no node"
    kept = trace.without((hosts < shapes["num_nodes"])[trace.shape_index], reason)
    if not kept.column("devices").any():
        raise UserError(f"{trace.name} has no GPU job that fits any node")
    return kept


@dataclass(frozen=True)
class Estimates:
    """What the scheduler is told about run times."""

    from_trace: bool = False
    error: float | None = None
    """Otherwise the true time, times a log-normal error of this sigma; None for no estimates."""


class TimedWorkload(ABC):
    """What the two timings share: the nodes, the jobs that fit them, and their run times."""

    def __init__(self, trace: Trace, inventory: Inventory, estimates: Estimates) -> None:
        self.trace = trace = drop_unplaceable(trace, inventory)
        self.inventory, self.estimates = inventory, estimates
        self.models: Sequence[str] = inventory.models
        self.num_nodes = len(inventory.nodes)
        self.shapes = to_shapes(trace.requests, inventory.models)
        self.typical_counts: Sequence[Array] = [typical_counts(trace.requests, trace.counts)]
        self.max_duration_s = np.inf
        self._kinds = kinds_of(self.shapes)[trace.shape_index]
        self._recorded_s = trace.column("duration_s")
        if estimates.from_trace and np.isnan(trace.column("estimate_s")).all():
            raise UserError(f"{trace.name} has no run-time estimates")

    @abstractmethod
    def arrivals(self, episode: Episode) -> tuple[Array, Array, int]:
        """The episode's trace rows, their arrival times, and how many are the warm-up."""

    @abstractmethod
    def describe_timing(self) -> list[str]:
        """How jobs are timed, and the load that results."""

    def describe(self) -> list[str]:
        """Sentences about the nodes, the jobs and the load."""
        opening = f"{self.inventory.describe()}; jobs from {self.trace.name}."
        return [opening, *self.describe_timing(), *self.trace.notes]

    def draw(self, episode: Episode) -> Draw:
        rows, arrival_s, warm_up_jobs = self.arrivals(episode)
        duration_s = self._durations_s(rows, episode.generator("durations").random(len(rows)))
        jobs = new_jobs(self.trace.shape_index[rows], arrival_s, duration_s)
        if self.estimates.from_trace:
            known_s = self.trace.column("estimate_s")
            jobs["estimate_s"] = np.nan_to_num(known_s[rows], nan=np.nanmedian(known_s))
        elif self.estimates.error is not None:
            errors = episode.generator("estimates").lognormal(0, self.estimates.error, len(rows))
            jobs["estimate_s"] = duration_s * errors
        nodes = self.inventory.nodes[episode.generator("nodes").permutation(self.num_nodes)]
        return Draw(nodes, jobs, warm_up_jobs)

    def offered_load(self, mean_gap_s: float, *, capped: bool = True) -> tuple[float, float]:
        """Demand over capacity, for GPUs and for CPUs, if jobs arrive `mean_gap_s` apart."""
        cap_s = self.max_duration_s if capped else np.inf
        quantiles = (np.arange(2000) + 0.5) / 2000
        drawn_s = [
            np.minimum(durations_s(np.array(kind), quantiles), cap_s).mean()
            for kind in range(self._kinds.max() + 1)
        ]
        mean_s = np.where(
            np.isnan(self._recorded_s),
            np.take(drawn_s, self._kinds),
            np.minimum(self._recorded_s, cap_s),
        )
        shapes, nodes = self.shapes[self.trace.shape_index], self.inventory.nodes
        node_s = mean_s * shapes["num_nodes"] / mean_gap_s
        gpu_load = (node_s * shapes["gpu"]).mean() / (WHOLE * nodes["devices"].sum())
        return float(gpu_load), float((node_s * shapes["cpu"]).mean() / nodes["cpu"].sum())

    def _describe_load(self, mean_gap_s: float) -> str:
        gpu, cpu = self.offered_load(mean_gap_s)
        warning = " The queue can only grow; set load to change that." if max(gpu, cpu) >= 1 else ""
        return f"Offered load: {100 * gpu:.1f} % of GPUs and {100 * cpu:.1f} % of CPUs.{warning}"

    def _describe_drawn(self) -> str:
        missing = int(np.isnan(self._recorded_s).sum())
        if missing == len(self.trace):
            return "drawn from the embedded distributions"
        return f"as recorded ({missing:,} missing ones drawn)" if missing else "as recorded"

    def _durations_s(self, rows: Array, quantiles: Array) -> Array:
        duration_s = self._recorded_s[rows]
        missing = np.isnan(duration_s)
        duration_s[missing] = durations_s(self._kinds[rows[missing]], quantiles[missing])
        return np.asarray(np.minimum(duration_s, self.max_duration_s))


class MixWorkload(TimedWorkload):
    """Jobs drawn from the trace with replacement, arriving as a Poisson process."""

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        estimates: Estimates,
        *,
        num_jobs: int,
        mean_gap_s: float,
        max_duration_s: float,
        load: float | None = None,
    ) -> None:
        super().__init__(trace, inventory, estimates)
        self.num_jobs, self.max_duration_s = num_jobs, max_duration_s
        self.mean_gap_s = mean_gap_s if load is None else self.offered_load(1.0)[0] / load
        if self.mean_gap_s * MAX_WARM_UP_JOBS < DAY_S:
            raise UserError(f"a day's warm-up would pass the limit of {MAX_WARM_UP_JOBS:,} jobs")
        self.warm_up_jobs = round(DAY_S / self.mean_gap_s)

    def arrivals(self, episode: Episode) -> tuple[Array, Array, int]:
        count = self.warm_up_jobs + self.num_jobs
        rows = episode.generator("jobs").integers(len(self.trace), size=count)
        gaps_s = episode.generator("gaps").exponential(self.mean_gap_s, count)
        return rows, np.cumsum(gaps_s), self.warm_up_jobs

    def describe_timing(self) -> list[str]:
        return [
            f"Timing: a job mix. {self.num_jobs:,} Poisson arrivals, {self.mean_gap_s:.4g} s "
            f"apart on average; durations {self._describe_drawn()}, capped at "
            f"{self.max_duration_s:,.0f} s.",
            self._describe_load(self.mean_gap_s),
        ]


class RecordedWorkload(TimedWorkload):
    """Windows of a log in its own order and rhythm, each warmed by the day before it."""

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        estimates: Estimates,
        *,
        num_jobs: int,
        first_job: int | None = None,
        load: float | None = None,
    ) -> None:
        untimed = np.isnan(trace.column("submit_s"))
        if untimed.all():
            raise UserError(f"{trace.name} has no submission times, so timing cannot be 'recorded'")
        trace = trace.without(untimed, "they have no submission time")
        in_order = replace(trace, jobs=trace.jobs.sort_values("submit_s", kind="stable"))
        super().__init__(in_order, inventory, estimates)
        recorded_s = self.trace.column("submit_s") - self.trace.column("submit_s")[0]
        if not recorded_s[-1]:
            raise UserError(f"all jobs of {trace.name} have the same submission time")
        recorded_gap_s = recorded_s[-1] / len(self.trace)
        self.stretch = 1.0 if load is None else self.offered_load(recorded_gap_s)[0] / load
        self.mean_gap_s = recorded_gap_s * self.stretch
        self.arrival_s = recorded_s * self.stretch
        self.windows = Windows(recorded_s, num_jobs, first_job)

    def arrivals(self, episode: Episode) -> tuple[Array, Array, int]:
        window = self.windows.draw(episode)
        warm_from = int(np.searchsorted(self.arrival_s, self.arrival_s[window.start] - DAY_S))
        rows = np.arange(warm_from, window.stop)
        return rows, self.arrival_s[rows], window.start - warm_from

    def describe_timing(self) -> list[str]:
        scaled = "" if self.stretch == 1 else f", with gaps times {self.stretch:.4g}"
        return [
            f"Timing: as recorded{scaled}; durations {self._describe_drawn()}.",
            self._describe_load(self.mean_gap_s),
            *self.windows.describe(),
        ]
