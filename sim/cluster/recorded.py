"""Windows of a log in its own order and rhythm, each starting as the whole log's play left it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rackgym.sim.cluster.inventory import Inventory, NodeSize, uniform_nodes
from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES
from rackgym.sim.cluster.simulator import ClusterSimulator, Rules
from rackgym.sim.cluster.state import PLACEMENT, WHOLE
from rackgym.sim.cluster.synthetic import durations_s, kinds_of
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import (
    Draw,
    Estimates,
    TimedWorkload,
    describe_load,
    new_jobs,
    with_times,
)
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.backlogs import independent_samples
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import peak_use
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.windows import Windows, span_s

_LARGEST_NODE = NodeSize(MAX_GPUS_PER_NODE, cores=1024, memory_gib=8192)


class WholePlay(NamedTuple):
    """What BestFit did with the whole log."""

    placements: Array
    start_s: Array  # by job; NaN if it never ran
    arrivals: Array  # by job: how many had arrived when it started; 0 if it never ran


class RecordedWorkload(TimedWorkload):
    """All windows share one order of the nodes, and the same stand-ins for missing durations."""

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        estimates: Estimates,
        *,
        num_jobs: int | None = None,
        first_job: int | None = None,
        load: float | None = None,
        rejects: bool = False,
        sizing: Mapping[str, int] | None = None,
    ) -> None:
        """`sizing` has the options that would give these nodes, if they were sized for the log."""
        self._sizing = dict(sizing or {})
        trace = _timed(trace)
        recorded_s = trace.column("submit_s") - trace.column("submit_s")[0]
        self.windows = Windows(recorded_s, num_jobs, first_job)
        super().__init__(trace, inventory, estimates, self.windows.ranges)
        self.varies = self.windows.is_split
        self._rejects, self._durations = rejects, self.describe_durations("are their kind's median")
        self.pool["duration_s"] = known_durations_s(trace)
        gpu_load, _ = self.offered_load(range(len(trace)), recorded_s[-1] / len(trace))
        if load and not gpu_load:
            raise UserError(f"no GPU job of {trace.name} runs for any time, so load cannot be set")
        self.stretch = 1.0 if load is None else gpu_load / load
        pool = self.pool
        self.jobs = new_jobs(
            pool["shape"], recorded_s * self.stretch, pool["duration_s"], pool["row"]
        )
        self.jobs["estimate_s"] = pool["estimate_s"]
        pool["gap_s"] = np.diff(self.jobs["arrival_s"], prepend=0)
        self.nodes = inventory.nodes[np.random.default_rng(0).permutation(self.num_nodes)]
        self._whole_play = None if first_job == 0 else self._play_whole_log()

    def draw(self, episode: Episode) -> Draw:
        lead_in, counted, later = self.windows.draw(episode)
        carried, running = self._unfinished_before(lead_in.start)
        jobs = np.concatenate([self.jobs[carried], self.jobs[lead_in.start : later.stop]])
        if self.estimates.error is not None:
            errors = episode.generator("estimates").lognormal(0, self.estimates.error, len(jobs))
            jobs["estimate_s"] = jobs["duration_s"] * errors
        first = len(carried) + len(lead_in)
        counted = range(first, first + len(counted))
        return Draw(self.nodes, jobs, counted, len(jobs), len(carried), running)

    def samples(self, split: Split) -> Array:
        if self._whole_play is None:
            return np.zeros(1, int)
        return independent_samples(
            self.windows.edges(split), self.jobs["arrival_s"], self._whole_play.start_s
        )

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        usual_windows = {"first_job": None, "num_jobs": None}
        return [usual_windows, usual_windows | {"timing": "mix"} | self._sizing]

    def describe(self) -> list[str]:
        scaled = "" if self.stretch == 1 else f", with the log's gaps times {self.stretch:.4g}"
        return [
            f"{self.inventory.describe()}; jobs from {self.trace.name}.",
            f"Timing: as recorded{scaled}; durations {self._durations}.",
            f"Offered load over the whole log: {self._load(range(len(self.jobs)))}.",
            *self.windows.describe(self._load),
            *self.notes(),
            *self._describe_idleness(),
        ]

    def _describe_idleness(self) -> list[str]:
        first, play = self.ranges["evaluate"].start, self._whole_play
        if play is None or (play.start_s[first:] > self.jobs["arrival_s"][first:]).any():
            return []
        return ["Under BestFit no evaluated job waits; to compare policies, use fewer nodes."]

    def _load(self, rows: range) -> str:
        mean_gap_s = span_s(self.jobs["arrival_s"], rows) / len(rows)
        return describe_load(*self.offered_load(rows, mean_gap_s)) if mean_gap_s else "all at once"

    def _play_whole_log(self) -> WholePlay:
        count = len(self.jobs)
        simulator = ClusterSimulator(self, Rules(rejects=self._rejects), 1)
        placements = simulator.record_best_fit(Draw(self.nodes, self.jobs, range(count), count))
        start_s, arrivals = np.full(count, np.nan), np.zeros(count, np.int32)
        start_s[placements["job"]] = placements["start_s"]
        arrivals[placements["job"]] = placements["arrivals"]
        return WholePlay(placements, start_s, arrivals)

    def _unfinished_before(self, first: int) -> tuple[Array, Array]:
        """The earlier jobs that run or wait as job `first` arrives, and where the running are."""
        if self._whole_play is None:
            return np.zeros(0, int), np.zeros(0, PLACEMENT)
        placements, start_s, arrivals = self._whole_play
        runs_on = start_s[:first] + self.jobs["duration_s"][:first] > self.jobs["arrival_s"][first]
        carried = np.flatnonzero(runs_on | (arrivals[:first] > first))
        placed = placements[: np.searchsorted(placements["arrivals"], first, "right")]
        running = placed[runs_on[placed["job"]]]
        running["job"] = np.searchsorted(carried, running["job"])
        return carried, running


def nodes_for_peak(trace: Trace, size: NodeSize, may_grow: bool) -> Inventory:
    """The fewest nodes with all that the log's jobs would hold at once if none of them waited.

    With `may_grow`, a node is made large enough for every job that cannot be divided.
    """
    trace = _timed(trace)
    if may_grow:
        parts = trace.jobs[["devices", "cpu", "memory"]] / [1, 1000, 1024]
        if trace.can_span:  # All but one GPU's part of it can go elsewhere.
            parts = parts[parts["devices"] > 0].div(parts["devices"], axis=0).dropna()
            parts = parts[(parts <= list(_LARGEST_NODE)).all(axis=1)]
        largest = parts.max().fillna(0).to_numpy()
        gpus, cores, memory_gib = np.maximum(size, np.ceil(largest)).astype(int).tolist()
        size = NodeSize(min(gpus, MAX_GPUS_PER_NODE), cores, memory_gib)
    start_s, run_s = trace.column("submit_s"), known_durations_s(trace)
    jobs = trace.spread_over(size.cores * 1000, size.memory_gib * 1024, size.gpus).jobs
    if trace.can_span:  # A job that no such node could hold must not size the cluster.
        fits = (jobs["cpu"] <= size.cores * 1000) & (jobs["memory"] <= size.memory_gib * 1024)
        jobs = jobs.assign(num_nodes=jobs["num_nodes"] * fits)
    per_node = (jobs["devices"] * jobs["share"] / WHOLE, jobs["cpu"] / 1000, jobs["memory"] / 1024)
    peaks = [peak_use(start_s, run_s, np.asarray(each * jobs["num_nodes"])) for each in per_node]
    count = max(math.ceil(np.round(np.divide(peaks, size).max(), 6)), jobs["num_nodes"].max(), 1)
    if count > MAX_NODES:
        raise UserError(f"the peak of {trace.name} needs over {MAX_NODES:,} nodes; give num_node")
    amounts = zip(peaks, ("GPUs", "cores", "GiB"), strict=True)
    held = ", ".join(f"{math.ceil(round(peak, 6)):,} {unit}" for peak, unit in amounts if peak)
    return uniform_nodes(
        int(count),
        size,
        f"sized, as num_node is not given, for the log's peak if no job waited ({held})",
    )


def _timed(trace: Trace) -> Trace:
    if not trace.has_times:
        raise UserError(f"{trace.name} has no different submission times, so none can be kept")
    return with_times(trace)


def known_durations_s(trace: Trace) -> Array:
    """A missing one is its kind's median in training, or is drawn once if there is none.

    Drawing them all would let a few invented long jobs decide a window.
    """
    recorded_s, kinds = trace.jobs["duration_s"], kinds_of(trace.jobs)
    known = trace.split()["train"].stop
    medians_s = recorded_s.iloc[:known].groupby(kinds[:known]).median().reindex(kinds).to_numpy()
    drawn_s = durations_s(kinds, np.random.default_rng(0).random(len(trace)))
    return np.where(
        recorded_s.notna(), recorded_s, np.where(np.isnan(medians_s), drawn_s, medians_s)
    )
