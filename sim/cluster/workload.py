"""What all the cluster's workloads share: the nodes, and the log's jobs as those can run them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.cluster.fragmentation import tabulate
from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.state import JOB, MIX, PLACEMENT, POOLED, WHOLE
from rackgym.sim.cluster.synthetic import KINDS, durations_s, kinds_of
from rackgym.sim.cluster.trace import Trace, to_shapes, typical_counts
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.workload import Workload
from rackgym.sim.io.notes import counted

_QUANTILES = (np.arange(2000) + 0.5) / 2000


class Draw(NamedTuple):
    """One episode's supply and demand."""

    nodes: Array  # empty NODE records, in tie-breaking order
    jobs: Array  # JOB records, in order of arrival; `mix` draws any further ones
    counted: range
    end_job: int
    takeover_job: int = 0  # those of `jobs` before it run or wait already; drawn ones are a warm-up
    running: Array = np.zeros(0, PLACEMENT)
    mix: Array = np.zeros((), MIX)
    typical: int = 0  # an index into the workload's `typical_counts`


class Future(NamedTuple):
    """What follows in a fork: either given `jobs` that never leave, or drawn ones."""

    jobs: Array = np.zeros(0, JOB)
    mix: Array = np.zeros((), MIX)
    run_times_s: Array | None = None  # [kind, quantile], for the jobs that have come already


def new_jobs(shape: Array, arrival_s: Array, duration_s: Array | float, row: Array | int) -> Array:
    """JOB records that have not started."""
    jobs = np.zeros(len(shape), JOB)
    jobs["shape"], jobs["arrival_s"], jobs["duration_s"] = shape, arrival_s, duration_s
    jobs["wait_s"], jobs["node"], jobs["row"] = np.nan, NONE, row
    return jobs


class Fitted(NamedTuple):
    """A trace's jobs as some nodes can run them."""

    trace: Trace
    requests: pd.DataFrame  # the distinct ones that can run
    shapes: Array  # the same as SHAPE records
    shape: Array  # by job; NONE if not even the empty cluster could run it
    notes: list[str]  # on those


def fit_to_nodes(trace: Trace, inventory: Inventory) -> Fitted:
    """Spread large jobs over nodes, and find those that can never run."""
    largest = np.sort(inventory.nodes, order=("devices", "cpu", "memory"))[-1]
    trace = trace.spread_over(
        largest["cpu"], largest["memory"], largest["devices"], len(inventory.nodes)
    )
    shapes = to_shapes(trace.requests, inventory.models)
    hosts = _count_hosts(shapes, inventory)
    can_run = hosts >= shapes["num_nodes"]
    notes = _describe_unrunnable(trace, inventory, shapes, hosts)
    if not shapes["devices"][can_run].any():
        raise UserError(" ".join([f"{trace.name} has no GPU job that fits any node.", *notes]))
    requests = trace.requests[can_run].reset_index(drop=True)
    shape = np.where(can_run, can_run.cumsum() - 1, NONE)[trace.shape_index]
    return Fitted(trace, requests, shapes[can_run], shape, notes)


class ClusterWorkload(Workload[Draw]):
    """A job that not even the empty cluster could run keeps its place, with no shape."""

    ranges: dict[Split, range]
    """Each split's positions in `trace` and `pool`."""
    typical_counts: Sequence[Array]
    """Each set of typical jobs, by shape."""

    def __init__(self, trace: Trace, inventory: Inventory) -> None:
        """`trace` is in split order."""
        self.trace, self.requests, self.shapes, shape, self._never = fit_to_nodes(trace, inventory)
        self.inventory, self.models = inventory, inventory.models
        self.num_nodes = len(inventory.nodes)
        self.pool = np.zeros(len(trace), POOLED)
        self.pool["shape"] = shape
        self.pool["duration_s"], self.pool["row"] = trace.column("duration_s"), trace.column("row")

    @cached_property
    def typical_tables(self) -> tuple[Array, Array, Array]:
        """What a `State` needs to measure F."""
        totals = np.array([counts.sum() for counts in self.typical_counts], np.int64)
        return *tabulate(self.shapes, self.typical_counts, len(self.models)), totals

    def job_keys(self, split: Split) -> Array:
        rows = self.ranges[split] if self.trace.is_log else range(0)
        return self.trace.job_keys()[rows.start : rows.stop]

    def counts(self, rows: range) -> Array:
        """How many of these jobs have each shape."""
        shapes = self.pool["shape"][rows.start : rows.stop]
        return np.bincount(shapes[shapes != NONE], minlength=len(self.shapes))

    def notes(self) -> list[str]:
        """Sentences on what became of the log's rows."""
        return [*self.inventory.notes, *self.trace.notes, *self._never]


@dataclass(frozen=True)
class Estimates:
    """What the scheduler is told about run times."""

    from_trace: bool = False
    error: float | None = None
    """Otherwise the true time, times a log-normal error of this sigma; None for no estimates."""


class TimedWorkload(ClusterWorkload):
    """Jobs that arrive, run and leave. A fork draws them as training would."""

    max_duration_s = np.inf

    def __init__(
        self, trace: Trace, inventory: Inventory, estimates: Estimates, ranges: dict[Split, range]
    ) -> None:
        super().__init__(trace, inventory)
        self.estimates, self.ranges = estimates, ranges
        # What is typical must be known beforehand, so it cannot come from later jobs.
        known = range(ranges["train"].stop)
        if not self.counts(known).any():
            known = range(len(trace))
        self.typical_counts = [typical_counts(self.requests, self.counts(known))]
        if estimates.from_trace:
            estimates_s = trace.jobs["estimate_s"]
            if estimates_s.isna().all():
                raise UserError(f"{trace.name} has no run-time estimates")
            usual_s = estimates_s.dropna().iloc[: max(estimates_s.iloc[: known.stop].count(), 1)]
            self.pool["estimate_s"] = estimates_s.fillna(usual_s.median())

    def future(self, past: Record, episode: Episode) -> Future:
        return Future(mix=self.mix("train", episode, past["now_s"]), run_times_s=self._run_times_s)

    def mix(self, split: Split, episode: Episode, from_s: float) -> Array:
        """The MIX record by which kernels draw from the split's jobs."""
        rows, gap_s = self.ranges[split], self.mean_gap_s(split)
        error = np.nan if self.estimates.error is None else self.estimates.error
        drawing = episode.key("jobs"), rows.start, len(rows), gap_s, self.max_duration_s, error
        return np.array((*drawing, from_s), MIX)

    def mean_gap_s(self, split: Split) -> float:
        """Between Poisson arrivals; NaN where jobs keep their own gaps."""
        return np.nan

    @cached_property
    def _run_times_s(self) -> Array:
        jobs = self.pool[self.ranges["train"].start : self.ranges["train"].stop]
        jobs = jobs[(jobs["shape"] != NONE) & ~np.isnan(jobs["duration_s"])]
        kinds, table_s = kinds_of(self.shapes)[jobs["shape"]], _embedded_run_times_s()
        for kind in np.unique(kinds):
            table_s[kind] = np.quantile(
                jobs["duration_s"][kinds == kind], _QUANTILES, method="nearest"
            )
        return np.minimum(table_s, self.max_duration_s)

    def offered_load(
        self, rows: range, mean_gap_s: float, max_duration_s: float = np.inf
    ) -> tuple[float, float]:
        """Demand over capacity, for GPUs and for CPUs, if these jobs arrive so far apart."""
        jobs = self.pool[rows.start : rows.stop]
        jobs = jobs[jobs["shape"] != NONE]
        shapes, nodes = self.shapes[jobs["shape"]], self.inventory.nodes
        drawn_s = np.minimum(_embedded_run_times_s(), max_duration_s).mean(axis=1)
        run_s = np.minimum(jobs["duration_s"].astype(float), max_duration_s)
        run_s = np.where(np.isnan(run_s), np.take(drawn_s, kinds_of(shapes)), run_s)
        node_s = run_s * shapes["num_nodes"] / (len(rows) * mean_gap_s)
        gpu_load = node_s @ shapes["gpu"] / (WHOLE * nodes["devices"].sum())
        return float(gpu_load), float(node_s @ shapes["cpu"] / nodes["cpu"].sum())

    def describe_durations(self, stand_in: str) -> str:
        """Where run times come from."""
        missing = int(np.isnan(self.pool["duration_s"]).sum())
        if missing == len(self.trace):
            return "drawn from the embedded distributions"
        return f"as recorded ({missing:,} missing ones {stand_in})" if missing else "as recorded"


def describe_load(gpu: float, cpu: float) -> str:
    """Such as `83.7 % of GPUs and 90.7 % of CPUs`."""
    of_cpus = f" and {100 * cpu:,.1f} % of CPUs" if cpu else ""
    return f"{100 * gpu:,.1f} % of GPUs{of_cpus}{', an overload' * (max(gpu, cpu) >= 1)}"


def with_times(trace: Trace) -> Trace:
    """In split order, and without the jobs that lack a submission time if others have one."""
    untimed = np.isnan(trace.column("submit_s")) & trace.has_times
    return trace.without(untimed, "they have no submission time").in_split_order()


def _embedded_run_times_s() -> Array:
    kinds, quantiles = np.meshgrid(range(len(KINDS)), _QUANTILES, indexing="ij")
    return durations_s(kinds.ravel(), quantiles.ravel()).reshape(kinds.shape)


def _describe_unrunnable(
    trace: Trace, inventory: Inventory, shapes: Array, hosts: Array
) -> list[str]:
    lacks_model = shapes["models"] == 0
    lacks_memory = ~lacks_model & (shapes["memory"] > inventory.nodes["memory"].max())
    most_gib = shapes["memory"].max() / 1024
    models = counted("GPU model", trace.requests["models"][lacks_model].unique())
    reasons = {
        f"no node has their {models}": lacks_model,
        f"they ask for up to {most_gib:,.0f} GiB of memory on one node": lacks_memory,
        "they fit no node": (hosts == 0) & ~lacks_model & ~lacks_memory,
        "they are larger than the cluster": (hosts > 0) & (hosts < shapes["num_nodes"]),
    }
    counts = {why: trace.counts[applies].sum() for why, applies in reasons.items()}
    return [f"{n:,} of {len(trace):,} jobs can never run: {why}." for why, n in counts.items() if n]


def _count_hosts(shapes: Array, inventory: Inventory) -> Array:
    """For each shape, how many of the empty nodes it fits."""
    sizes = inventory.nodes[["cpu", "memory", "devices", "model"]]
    hosts = np.zeros(len(shapes), int)
    for node, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        fits = shapes["models"] >> node["model"] & 1 == 1
        for resource in ("cpu", "memory", "devices"):
            fits &= shapes[resource] <= node[resource]
        hosts += count * fits
    return hosts
