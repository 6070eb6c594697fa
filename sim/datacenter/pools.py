"""Training pools. Each is a slot of the cluster simulator under BestFit.

A pool's clock counts work, and runs at the pool's speed. So a power cap moves no departure on
that clock, while jobs arrive by the wall clock.
"""

import math
from collections.abc import Sequence

import numpy as np

from rackgym.sim.cluster.best_fit import best_fit_node
from rackgym.sim.cluster.dynamics import next_events_s, take_event
from rackgym.sim.cluster.inventory import NodeSize, uniform_nodes
from rackgym.sim.cluster.limits import MAX_JOBS
from rackgym.sim.cluster.mix import MixWorkload
from rackgym.sim.cluster.state import JOB, POOLED, SHAPE, WHOLE, Cluster, State, cluster_at
from rackgym.sim.cluster.synthetic import embedded_trace
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import ClusterWorkload, Draw, Estimates, Future
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.logs import is_split
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.datacenter.scenario import Pool
from rackgym.sim.physics.serving import GPUS_PER_SERVER

WARM_UP_S = DAY_S
"""A pool's wall clock shows this when the episode begins. No job runs longer."""


def job_mix(pool: Pool, trace: Trace | None, first_job: int | None) -> MixWorkload:
    """A pool's Poisson arrivals: a trace's GPU jobs, or the embedded mix's multi-GPU ones."""
    if trace is None:
        trace, first_job = embedded_trace(), None
        trace = Trace("the embedded multi-GPU mix", trace.jobs.query("devices > 1"), is_log=False)
    trace = trace.without(trace.column("devices") == 0, "they use no GPU")
    if not len(trace):
        raise UserError(f"{trace.name} has no GPU job")
    size = NodeSize(GPUS_PER_SERVER, pool.cores_per_node, pool.memory_gib_per_node)
    nodes = uniform_nodes(pool.nodes, size)
    try:
        return MixWorkload(trace, nodes, Estimates(), first_job=first_job, load=pool.load)
    except UserError as error:  # Any advice in it names the options of cluster-v0.
        raise UserError(f"pool {pool.name}: {str(error).partition('; lower')[0]}") from None


class PoolsWorkload(ClusterWorkload):
    """The pools' mixes laid end to end, so that one cluster simulator can hold them all."""

    def __init__(self, mixes: Sequence[MixWorkload], duration_s: int) -> None:
        self.mixes, self.models = mixes, ("",)
        self.num_nodes = max((mix.num_nodes for mix in mixes), default=0)
        self._nodes = [_padded(mix.inventory.nodes, self.num_nodes) for mix in mixes]
        self.shapes = np.concatenate([np.zeros(0, SHAPE), *(mix.shapes for mix in mixes)])
        self.pool = np.concatenate([np.zeros(0, POOLED), *(mix.pool for mix in mixes)])
        self.typical_counts = [np.zeros(len(self.shapes), int)]  # BestFit needs no typical jobs.
        self._first_rows = np.cumsum([0, *(len(mix.pool) for mix in mixes)])
        first_shapes = np.cumsum([0, *(len(mix.shapes) for mix in mixes)])
        offsets = np.repeat(first_shapes[:-1], np.diff(self._first_rows))
        self.pool["shape"] += offsets * (self.pool["shape"] != NONE)
        gap_s = min((gap_s for mix in mixes for gap_s in mix.mean_gaps_s.values()), default=np.inf)
        expected = (WARM_UP_S + duration_s) / gap_s
        self._most_jobs = math.ceil(expected + 8 * math.sqrt(expected) + 32)
        if self._most_jobs > MAX_JOBS:
            raise UserError(f"a pool would meet over {MAX_JOBS:,} jobs; lower days or site_scale")

    def draw(self, episode: Episode, index: int = 0) -> Draw:
        """Of one pool."""
        mix = self._placed(self.mixes[index].mix(episode.split, episode, 0), index, episode)
        return Draw(self._nodes[index], np.zeros(0, JOB), range(0), self._most_jobs, mix=mix)

    def future(self, past: Record, episode: Episode) -> Future:
        index = int(self._first_rows.searchsorted(past["mix"]["first_pooled"], "right")) - 1
        future = self.mixes[index].future(past, episode)
        return future._replace(mix=self._placed(future.mix, index, episode))

    def describe(self) -> list[str]:
        lines = [line for mix in self.mixes for line in (*_describe_split(mix), *mix.notes())]
        return list(dict.fromkeys(lines))

    def job_keys(self, split: Split) -> Array:
        keys = [mix.job_keys(split) for mix in self.mixes]
        return np.unique(np.concatenate([np.zeros(0, np.uint64), *keys]))

    def _placed(self, mix: Array, index: int, episode: Episode) -> Array:
        mix["key"] = episode.key(f"jobs of pool {index}")
        mix["first_pooled"] += self._first_rows[index]
        return mix


def _padded(nodes: Array, count: int) -> Array:
    """With nodes that have nothing."""
    return np.concatenate([nodes, uniform_nodes(count - len(nodes), NodeSize(0, 0, 0)).nodes])


def _describe_split(mix: MixWorkload) -> list[str]:
    if not mix.trace.is_log:
        return []
    if not is_split(mix.ranges):
        return [f"Training and evaluation both draw from the same jobs of {mix.trace.name}."]
    counts = ", ".join(f"{split} on {len(rows):,}" for split, rows in mix.ranges.items())
    how = "at random" if mix.trace.is_split_at_random else "in time order"
    return [f"The jobs of {mix.trace.name} are split {how}: {counts}."]


@kernel
def run_pool(
    clusters: State, index: int, from_s: float, to_s: float, speed: float
) -> tuple[float, float, float]:
    """Run between two wall-clock times. Return the GPU-seconds busy and waiting, and new GPUs."""
    cluster = cluster_at(clusters, index)
    head, now_s = cluster.head, from_s
    busy_gpu_s, waiting_gpu_s, arrived_gpus = 0.0, 0.0, 0.0
    while now_s < to_s:
        departure_s, arrival_s = next_events_s(cluster)
        leaves_s = now_s + (departure_s - head["now_s"]) / speed if speed > 0 else np.inf
        until_s = min(leaves_s, arrival_s, to_s)
        busy_gpu_s += (until_s - now_s) * busy_gpus(head)
        waiting_gpu_s += (until_s - now_s) * waiting_gpus(head)
        work_s = min(head["now_s"] + speed * (until_s - now_s), departure_s)
        arrives = until_s == arrival_s and until_s < leaves_s
        if arrives:
            arrived_gpus += _next_gpus(cluster)
        take_event(cluster, best_fit_node, departure_s if until_s == leaves_s else work_s, arrives)
        now_s = until_s
    return busy_gpu_s, waiting_gpu_s, arrived_gpus


@subkernel
def busy_gpus(head: Record) -> float:
    """Those that a pool's running jobs hold."""
    return float((head["gpu"] - head["gpu_free"]) / WHOLE)


@subkernel
def waiting_gpus(head: Record) -> float:
    """Those that a pool's waiting jobs ask for."""
    return float(head["gpu_waiting"] / WHOLE)


@subkernel
def _next_gpus(cluster: Cluster) -> float:
    index = cluster.jobs[cluster.head["next_job"]]["shape"]
    if index == NONE:
        return 0.0
    return float(cluster.shapes[index]["gpu"] * cluster.shapes[index]["num_nodes"] / WHOLE)


def unhindered_gpus(cluster: Cluster, edges_s: Array) -> Array:
    """The mean GPUs busy between wall-clock times, had no job waited or been slowed."""
    jobs = cluster.jobs[: cluster.head["next_job"]]
    jobs = jobs[jobs["shape"] != NONE]
    gpus = (cluster.shapes["gpu"] / WHOLE * cluster.shapes["num_nodes"])[jobs["shape"]]
    times_s = np.r_[0, jobs["arrival_s"], jobs["arrival_s"] + jobs["duration_s"]]
    order = np.argsort(times_s, kind="stable")
    busy = np.r_[0, gpus, -gpus][order].cumsum()
    gpu_s = np.r_[0, (busy[:-1] * np.diff(times_s[order])).cumsum()]
    return np.asarray(np.diff(np.interp(edges_s, times_s[order], gpu_s)) / np.diff(edges_s))
