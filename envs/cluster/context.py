"""The features that all candidates share: the job on offer, the queue, the cluster as a whole."""

from typing import Any, NamedTuple

import numpy as np

from rackgym.envs.cluster import feature_names as names
from rackgym.envs.scaling import squash
from rackgym.envs.task import feature_record
from rackgym.sim import simd
from rackgym.sim.cluster.best_fit import GPU_SCALE
from rackgym.sim.cluster.dynamics import fragmented_gpus
from rackgym.sim.cluster.node_columns import EMPTY_GPU
from rackgym.sim.cluster.nodes import is_sharing
from rackgym.sim.cluster.state import WHOLE, Cluster
from rackgym.sim.cluster.waiting import is_large, offer
from rackgym.sim.cluster.workload import ClusterWorkload
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.bits import MOST_BITS, at_least, largest, lowest
from rackgym.sim.core.kernel import subkernel

HOUR_S = 3600.0
MAX_SIZE = 50.0
_DRAIN_S, _NEW_JOB_AGE_S = 2 * HOUR_S, HOUR_S / 6
_PLACES = np.arange(simd.WIDTH, dtype=float)

# Each group is a record of its own, since an env shows only some of them.
_COMMON, _FILL = feature_record(names.CONTEXT_FEATURES), feature_record(names.FILL_CONTEXT_FEATURES)
_QUEUE = feature_record(names.QUEUE_CONTEXT_FEATURES)
_ESTIMATE = feature_record(names.ESTIMATE_CONTEXT_FEATURES)
_COMMON_END = len(names.CONTEXT_FEATURES)
_QUEUE_END = _COMMON_END + len(names.QUEUE_CONTEXT_FEATURES)


class Known(NamedTuple):
    """The features of the workload, which no step changes."""

    multi_gpu_jobs: float
    whole_node_jobs: float

    @classmethod
    def of(cls, workload: ClusterWorkload) -> "Known":
        """From its nodes, and the jobs that training may see."""
        shapes, counts = workload.shapes, workload.counts(workload.ranges["train"])
        shares = counts / max(counts.sum(), 1)
        most = int(workload.inventory.nodes["devices"].max())
        multi = shares @ (shapes["gpu"] * shapes["num_nodes"] > WHOLE)
        whole = shares @ (shapes["gpu"] == most * WHOLE)
        return cls(float(squash(multi, 0.03)), float(squash(whole, 0.02)))


class Survey(NamedTuple):
    """What the nodes' features need of the whole cluster."""

    queue_length: float
    large_waiting: float
    most_free: int
    most_devices: int
    soonest: int  # the node of `soonest_drain`, or NONE


@subkernel
def describe_job_and_use(cluster: Cluster, context: Array) -> None:
    """The features that both envs have."""
    head, (_, shape), out = cluster.head, offer(cluster), context[:_COMMON_END].view(_COMMON)[0]
    gpu = max(head["gpu"], 1)
    out["job_cpu"] = min(shape["cpu"] / 32_000, MAX_SIZE)
    out["job_gpu"] = squash(shape["gpu"], 1.0 * WHOLE)
    out["job_is_cpu_only"] = shape["gpu"] == 0
    out["job_is_sharing"] = is_sharing(shape)
    out["job_is_large"] = is_large(shape)
    out["scarcity"] = 1.0 / max(head["num_takers"], 1)
    out["gpu_allocation"] = 1.0 - head["gpu_free"] / gpu
    out["cpu_allocation"] = 1.0 - head["cpu_free"] / head["cpu"]
    out["fragmented_share"] = 10.0 * WHOLE * fragmented_gpus(cluster) / gpu


@subkernel
def describe_filling(head: Record, context: Array) -> None:
    """Those of cluster-fill-v0, after the common ones."""
    common, out = context[:_COMMON_END].view(_COMMON)[0], context[_COMMON_END:].view(_FILL)[0]
    out["arrived_demand"] = min(head["arrived_gpu"] / max(head["gpu"], 1), MAX_SIZE)
    pressure = (common["cpu_allocation"] + 0.04) / (common["gpu_allocation"] + 0.05)
    out["cpu_pressure"] = min(pressure, 2.0)


@subkernel
def describe_queue(cluster: Cluster, known: Known, context: Array) -> Survey:
    """Those of cluster-v0."""
    (job, shape), out = offer(cluster), context[_COMMON_END:_QUEUE_END].view(_QUEUE)[0]
    queue_length, large_waiting = backlog(cluster, shape)
    out["queue_length"], out["large_waiting"] = queue_length, large_waiting
    _waiting(cluster.head, cluster.jobs[job], out)
    _sizes(cluster, known, out)
    most_free = _emptiest(cluster, out)
    soonest = _nearest_to_empty(cluster, out)
    if len(context) > _QUEUE_END:
        told = context[_QUEUE_END:].view(_ESTIMATE)[0]
        told["job_estimate"] = squash(cluster.jobs[job]["estimate_s"], HOUR_S)
    return Survey(queue_length, large_waiting, most_free, cluster.head["most_devices"], soonest)


@subkernel
def backlog(cluster: Cluster, shape: Record) -> tuple[float, float]:
    """The features `queue_length` and `large_waiting`."""
    head, size = cluster.head, len(cluster.nodes) / 64
    is_offer = not head["finished"]
    others, large = head["num_waiting"] - is_offer, head["large_waiting"]
    return squash(others, 16.0 * size), squash(large - (is_offer and is_large(shape)), 2.0 * size)


@subkernel
def fourth_power(share: Any) -> Any:
    """Of one number, or of eight."""
    return (share * share) * (share * share)


@subkernel
def nearly_empty_shares(gpu_free: simd.Floats) -> simd.Floats:
    """Near 1 only where a large job could soon fit."""
    return fourth_power(simd.lesser(gpu_free * (1 / GPU_SCALE), 1.0))


@subkernel
def summed_ages_s(num_parts: simd.Floats, total_start_s: simd.Floats, now_s: float) -> simd.Floats:
    """Of each node's jobs, as `drain` counts them."""
    return simd.greater(num_parts * (now_s + _NEW_JOB_AGE_S) - total_start_s, 0.0)


@subkernel
def drain(ages_s: Any) -> Any:
    """The feature, from `summed_ages_s`."""
    return _DRAIN_S / (_DRAIN_S + ages_s)


@subkernel
def _waiting(head: Record, job: Record, out: Record) -> None:
    if not head["finished"]:
        out["job_wait"] = squash(head["now_s"] - job["arrival_s"], HOUR_S / 6)
        out["job_holds"] = job["holds"] / max(head["max_holds"], 1)
    out["gpu_waiting"] = squash(head["gpu_waiting"], 0.1 * head["gpu"])


@subkernel
def _sizes(cluster: Cluster, known: Known, out: Record) -> None:
    count, most_devices = len(cluster.nodes), cluster.head["most_devices"]
    out["num_nodes"], out["largest_node"] = squash(count, 64.0), most_devices * (1 / 8)
    out["evenness"] = cluster.head["gpu"] / (WHOLE * count * most_devices)
    out["multi_gpu_jobs"], out["whole_node_jobs"] = known.multi_gpu_jobs, known.whole_node_jobs


@subkernel
def _emptiest(cluster: Cluster, out: Record) -> int:
    """Describes the first node with the most free GPU, and returns that amount."""
    emptiest, most_free = 0, -1
    for number, block in enumerate(cluster.columns):
        most = largest(block["gpu_free"])
        if most > most_free:
            emptiest = number * MOST_BITS + lowest(at_least(block["gpu_free"], most))
            most_free = most
    node = cluster.nodes[emptiest]
    age_s = cluster.head["now_s"] - node["oldest_start_s"] if node["num_parts"] > 0 else 0.0
    out["most_free_gpu"] = most_free * (1 / GPU_SCALE)
    out["emptiest_jobs"] = min(node["num_parts"] * (1 / 8), MAX_SIZE)
    out["emptiest_age"] = squash(age_s, 4 * HOUR_S)
    return most_free


@subkernel
def _nearest_to_empty(cluster: Cluster, out: Record) -> int:
    """How near a whole node is to coming free; returns the node of `soonest_drain`, or NONE."""
    emptiness, least_s, soonest = 0.0, simd.spread(np.inf), simd.spread(0.0)
    places, now_s = simd.load(_PLACES, 0), cluster.head["now_s"]
    for block in cluster.columns:
        emptiness += block["emptiness"]
        for first in range(0, MOST_BITS, simd.WIDTH):
            parts = simd.load(block["num_parts"], first)
            ages_s = summed_ages_s(parts, simd.load(block["total_start_s"], first), now_s)
            soonest = simd.if_less(ages_s, least_s, places, soonest)
            least_s, places = simd.lesser(ages_s, least_s), places + simd.WIDTH
    best_s = simd.least(least_s)
    out["nearly_empty_nodes"] = squash(emptiness / EMPTY_GPU**4, 2.0 * len(cluster.nodes) / 64)
    out["soonest_drain"] = drain(best_s)
    first_best = simd.least(simd.if_less(best_s, least_s, np.inf, soonest))
    return int(first_best) if best_s < np.inf else NONE
