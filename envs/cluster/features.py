"""What a policy sees of a cluster: a row for each node that fits the job, and one for holding it.

"Squashed at m" means x / (x + m), which maps any size to [0, 1) and m to one half.
"""

from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import squash
from rackgym.envs.task import feature_record
from rackgym.sim import simd
from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE, best_fit_node
from rackgym.sim.cluster.dynamics import can_hold, fragmented_gpus
from rackgym.sim.cluster.fragmentation import placement_gain
from rackgym.sim.cluster.nodes import device_by_rule, is_sharing
from rackgym.sim.cluster.state import WHOLE, Cluster, State, Typical, cluster_at
from rackgym.sim.cluster.waiting import is_large, offer
from rackgym.sim.cluster.workload import ClusterWorkload
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel

NODE_FEATURES = {
    "free_cpu": "Free cores / 128",
    "free_gpu": "Free GPUs / 8",
    "free_memory": "Free share of the node's memory",
    "idle_devices": "Wholly free GPUs / 8",
    "devices": "The node's GPUs / 8",
    "is_empty": "1 if none of the node's GPUs is in use",
    "fragmented": "The node's fragmentation F, in GPUs / 8. F is the free GPU that a typical job "
    "could not use, averaged over the typical jobs. That is all of it if the job needs no GPU or "
    "does not fit, and otherwise what lies on GPUs with less free than the job needs of one",
    "rank": "Place in the tie-breaking order, over the number of nodes",
    "fragmentation_gain": "How far the job would lower F (see `fragmented`), in GPUs",
    "fgd_merit": "FGD's score before rounding: 2 tanh(`fragmentation_gain` / 2)",
    "opens_device": "1 if a job that needs part of a GPU would take an idle one",
    "share_left": "What a job that needs part of a GPU would leave of it; 0 for other jobs",
    "imbalance": "Free share of the node's cores minus that of its GPUs, once the job is placed",
    "cpu_per_gpu": "c / (c + 12 g + 0.001), for the c cores and g GPUs that the job would leave "
    "free",
    "stranded_gpu": "max(g - c / 8, 0) / 8, for the c cores and g GPUs that the job would leave "
    "free",
}
QUEUE_NODE_FEATURES = {
    "jobs": "Running jobs / 8",
    "oldest_age": "Age of the node's oldest job, squashed at 4 hours",
    "mean_age": "Mean age of the jobs, squashed at 2 hours",
    "lead": "How many fewer free GPUs it has than the node with the most, squashed at 1",
    "spoils": "How far a small job would spoil a nearly empty node for large ones: min(free GPUs "
    "/ 8, 1) to the fourth power. It is 0 for a job of 4 GPUs or more, and on the row that holds",
    "spoils_for_waiting": "`spoils` times `large_waiting`",
    "is_hold": "1 for the last row, which holds the job back. Unless they say otherwise, its "
    "other features are those of the node that BestFit would take",
    "hold_backlog": "`is_hold` times `queue_length`",
    "drain": "How soon the node might empty: 1 minus its jobs' summed ages, each plus 10 minutes, "
    "squashed at 2 hours. Old jobs tend to run on",
    "delays_drain": "`drain` times the square of the node's GPUs over the largest node's; 0 if the "
    "job needs all of the node's GPUs, and on the row that holds",
    "delays_waiting": "`delays_drain` times `large_waiting`",
    "delays_soonest": "`delays_waiting` on the node of `soonest_drain`; else 0",
}
ESTIMATE_NODE_FEATURES = {
    "time_to_empty": "Estimated time until the node's last job ends, squashed at 2 hours",
    "outlasts": "Estimated time by which this job would outlast the node's others, squashed at 1 "
    "hour",
}
CONTEXT_FEATURES = {
    "job_cpu": "The job's cores / 32",
    "job_gpu": "The job's GPUs, squashed at 1",
    "job_is_cpu_only": "1 if the job needs no GPU",
    "job_is_sharing": "1 if the job needs part of a GPU",
    "job_is_large": "1 if the job needs 4 GPUs or more",
    "scarcity": "1 / the number of nodes that fit the job",
    "gpu_allocation": "Allocated share of the cluster's GPUs",
    "cpu_allocation": "Allocated share of the cluster's cores",
    "fragmented_share": "10 x the cluster's F (see `fragmented`) over its GPUs",
}
QUEUE_CONTEXT_FEATURES = {
    "job_wait": "How long the job has waited, squashed at 10 minutes",
    "job_holds": "How often the job has been held, over `max_holds`",
    "queue_length": "Other waiting jobs per 64 nodes, squashed at 16",
    "large_waiting": "Other waiting jobs of 4 GPUs or more per 64 nodes, squashed at 2",
    "gpu_waiting": "Waiting GPU demand over the cluster's GPUs, squashed at 0.1",
    "nearly_empty_nodes": "Sum of (free GPUs / 8) to the fourth per 64 nodes, squashed at 2",
    "most_free_gpu": "Free GPUs / 8 of the node with the most",
    "emptiest_jobs": "`jobs` of the node with the most free GPUs",
    "emptiest_age": "`oldest_age` of the node with the most free GPUs",
    "soonest_drain": "The highest `drain` among the largest nodes that have any GPU free",
    "num_nodes": "Nodes, squashed at 64",
    "largest_node": "GPUs / 8 of the largest node",
    "evenness": "The nodes' mean GPUs over the largest node's",
    "multi_gpu_jobs": "Share of the training range's jobs that need over a GPU, squashed at 0.03",
    "whole_node_jobs": "Share of the training range's jobs that need all of the largest node's "
    "GPUs, squashed at 0.02",
}
ESTIMATE_CONTEXT_FEATURES = {"job_estimate": "The job's estimated run time, squashed at 1 hour"}
FILL_CONTEXT_FEATURES = {
    "arrived_demand": "GPUs asked for so far, over the cluster's GPUs",
    "cpu_pressure": "(`cpu_allocation` + 0.04) / (`gpu_allocation` + 0.05), at most 2",
}

# Each group is a record of its own, since an env shows only some of them.
_NODE, _QUEUE_NODE, _ESTIMATE_NODE = map(
    feature_record, (NODE_FEATURES, QUEUE_NODE_FEATURES, ESTIMATE_NODE_FEATURES)
)
_CONTEXT, _QUEUE_CONTEXT, _ESTIMATE_CONTEXT, _FILL_CONTEXT = map(
    feature_record,
    (CONTEXT_FEATURES, QUEUE_CONTEXT_FEATURES, ESTIMATE_CONTEXT_FEATURES, FILL_CONTEXT_FEATURES),
)
_NODE_END, _QUEUE_NODE_END = len(NODE_FEATURES), len(NODE_FEATURES | QUEUE_NODE_FEATURES)
_CONTEXT_END = len(CONTEXT_FEATURES)
_QUEUE_CONTEXT_END = len(CONTEXT_FEATURES | QUEUE_CONTEXT_FEATURES)
_HOUR_S = 3600.0
_DRAIN_S, _NEW_JOB_AGE_S = 2 * _HOUR_S, _HOUR_S / 6
_MAX_SIZE = 50.0
_TERMS, _DOUBLINGS = 8, 8  # Exact to 15 digits for gains of up to 16 GPUs.


class Known(NamedTuple):
    """What `observe` needs beside the state, and which no step changes."""

    gains: Array  # scratch
    most_devices: int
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
        scratch = np.zeros(workload.num_nodes + simd.WIDTH)
        return cls(scratch, most, float(squash(multi, 0.03)), float(squash(whole, 0.02)))


@kernel
def observe(
    state: State, known: Known, slots: Array, candidates: Array, context: Array, mask: Array
) -> None:
    """Fill the observation. The arrays' shapes say which groups of features are wanted."""
    for row, slot in enumerate(slots):
        cluster = cluster_at(state, slot)
        _common_context(cluster, context[row, :_CONTEXT_END].view(_CONTEXT)[0])
        _describe_takers(cluster, known.gains, candidates[row], mask[row])
        if mask.shape[1] > len(cluster.nodes):
            _describe_queue(cluster, known, candidates[row], context[row], mask[row])
        else:
            _describe_filling(cluster, candidates[row], context[row])


@subkernel
def _describe_takers(cluster: Cluster, gains: Array, candidates: Array, mask: Array) -> None:
    head, typical, (_, shape) = cluster.head, cluster.typical, offer(cluster)
    takers = cluster.takers[: head["num_takers"]]
    mask[0] = len(takers) == 0
    for place, index in enumerate(takers):
        node, out = cluster.nodes[index], candidates[index, :_NODE_END].view(_NODE)[0]
        gains[place], mask[index] = _place_on_device(head, typical, node, shape, out), 1
    for place, index in enumerate(takers):  # Short loops let the processor overlap their turns.
        node, out = cluster.nodes[index], candidates[index, :_NODE_END].view(_NODE)[0]
        _effects(node, shape, gains[place], out)
        _resources(typical, node, index / len(cluster.nodes), out)
    for first in range(0, len(takers), simd.WIDTH):
        simd.store(gains, first, _centred_merits(simd.load(gains, first)))
    for place, index in enumerate(takers):
        candidates[index, :_NODE_END].view(_NODE)[0]["fgd_merit"] = gains[place]


@subkernel
def _describe_queue(
    cluster: Cluster, known: Known, candidates: Array, context: Array, mask: Array
) -> None:
    head, nodes, (job, shape) = cluster.head, cluster.nodes, offer(cluster)
    takers, estimate_s = cluster.takers[: head["num_takers"]], cluster.jobs[job]["estimate_s"]
    queue = context[_CONTEXT_END:_QUEUE_CONTEXT_END].view(_QUEUE_CONTEXT)[0]
    queue_length, large_waiting = backlog(cluster, shape)
    queue["queue_length"], queue["large_waiting"] = queue_length, large_waiting
    _waiting_context(cluster, job, queue)
    most_free = _room_context(nodes, head["now_s"], queue)
    soonest = _drain_context(cluster, known, queue)
    for index in takers:
        out = candidates[index, _NODE_END:_QUEUE_NODE_END].view(_QUEUE_NODE)[0]
        _ages(nodes[index], head["now_s"], most_free, out)
        out["spoils"] = 0.0 if is_large(shape) else nearly_empty_share(nodes[index])
        out["spoils_for_waiting"] = out["spoils"] * large_waiting
        _delays(nodes[index], head["now_s"], shape, known, out)
        out["delays_waiting"] = out["delays_drain"] * large_waiting
        out["delays_soonest"] = out["delays_waiting"] * (index == soonest)
    if len(context) > _QUEUE_CONTEXT_END:
        told = context[_QUEUE_CONTEXT_END:].view(_ESTIMATE_CONTEXT)[0]
        told["job_estimate"] = squash(estimate_s, _HOUR_S)
        for index in takers:
            timing = candidates[index, _QUEUE_NODE_END:].view(_ESTIMATE_NODE)[0]
            _estimates(nodes[index], head["now_s"], estimate_s, timing)
    if not head["finished"] and can_hold(cluster):
        mask[-1] = 1
        _hold(candidates[best_fit_node(cluster)], queue_length, candidates[-1])


@subkernel
def _describe_filling(cluster: Cluster, candidates: Array, context: Array) -> None:
    common, out = context[:_CONTEXT_END].view(_CONTEXT)[0], context[_CONTEXT_END:]
    _fill_context(cluster.head, common, out.view(_FILL_CONTEXT)[0])
    for index, node in enumerate(cluster.nodes):  # A critic needs to see every node.
        row = candidates[index].view(_NODE)[0]
        _resources(cluster.typical, node, index / len(cluster.nodes), row)


@subkernel
def _centred_merits(gains: simd.Floats) -> simd.Floats:
    """4 x `fgd_merit` - 2, by a series: the library's `exp` takes one number at a time."""
    small, series = gains / (WHOLE * 2**_DOUBLINGS), simd.spread(1.0)
    for term in range(_TERMS, 1, -1):
        series = 1.0 + series * small * (1 / term)
    exp_less_one = series * small
    for _ in range(_DOUBLINGS):
        exp_less_one = exp_less_one * (exp_less_one + 2.0)
    return 2.0 * exp_less_one / (exp_less_one + 2.0)


@subkernel
def _resources(typical: Typical, node: Record, rank: float, out: Record) -> None:
    out["free_cpu"] = min(node["cpu_free"] * (1 / CPU_SCALE), _MAX_SIZE)
    out["free_gpu"] = node["gpu_free"] * (1 / GPU_SCALE)
    out["free_memory"] = np.float32(node["memory_free"]) / np.float32(max(node["memory"], 1))
    out["idle_devices"] = node["idle_devices"] * (1 / 8)
    out["devices"] = node["devices"] * (1 / 8)
    out["is_empty"] = node["idle_devices"] == node["devices"]
    out["fragmented"] = node["fragments"] / (typical.total * GPU_SCALE)
    out["rank"] = rank


@subkernel
def _place_on_device(
    head: Record, typical: Typical, node: Record, shape: Record, out: Record
) -> float:
    """Returns how far that would lower F."""
    device = device_by_rule(head, typical, node, shape)
    if device != NONE:
        out["opens_device"] = node["share_free"][device] == WHOLE
        out["share_left"] = (node["share_free"][device] - shape["share"]) * (1 / WHOLE)
    return placement_gain(typical, node, shape, device)


@subkernel
def _effects(node: Record, shape: Record, gain: float, out: Record) -> None:
    cpu_left, gpu_left = node["cpu_free"] - shape["cpu"], node["gpu_free"] - shape["gpu"]
    out["fragmentation_gain"] = gain * (1 / WHOLE)
    out["imbalance"] = cpu_left / node["cpu"] - gpu_left / max(WHOLE * node["devices"], 1)
    out["cpu_per_gpu"] = squash(cpu_left, 12.0 * gpu_left + 1.0)
    out["stranded_gpu"] = max(gpu_left - cpu_left / 8, 0.0) * (1 / GPU_SCALE)


@subkernel
def _ages(node: Record, now_s: float, most_free: int, out: Record) -> None:
    out["jobs"], out["oldest_age"] = _jobs(node), _oldest_age(node, now_s)
    mean_age_s = now_s - node["total_start_s"] / node["num_parts"]
    out["mean_age"] = squash(mean_age_s if node["num_parts"] > 0 else 0.0, 2 * _HOUR_S)
    out["lead"] = squash(most_free - node["gpu_free"], 1.0 * WHOLE)


@subkernel
def _delays(node: Record, now_s: float, shape: Record, known: Known, out: Record) -> None:
    size = node["devices"] * (1 / known.most_devices)
    out["drain"] = _DRAIN_S / (_DRAIN_S + _summed_ages_s(node, now_s))
    out["delays_drain"] = out["drain"] * size * size * (shape["gpu"] < node["devices"] * WHOLE)


@subkernel
def _summed_ages_s(node: Record, now_s: float) -> float:
    return float(max(node["num_parts"] * (now_s + _NEW_JOB_AGE_S) - node["total_start_s"], 0.0))


@subkernel
def _drain_context(cluster: Cluster, known: Known, out: Record) -> int:
    """Returns the node of `soonest_drain`, if there is one."""
    soonest, least_s, count = NONE, np.inf, len(cluster.nodes)
    for index, node in enumerate(cluster.nodes):
        counts = (node["devices"] == known.most_devices) & (node["gpu_free"] > 0)
        ages_s = _summed_ages_s(node, cluster.head["now_s"]) if counts else np.inf
        soonest, least_s = index if ages_s < least_s else soonest, min(ages_s, least_s)
    out["soonest_drain"] = _DRAIN_S / (_DRAIN_S + least_s)
    out["num_nodes"], out["largest_node"] = squash(count, 64.0), known.most_devices * (1 / 8)
    out["evenness"] = cluster.head["gpu"] / (WHOLE * count * known.most_devices)
    out["multi_gpu_jobs"], out["whole_node_jobs"] = known.multi_gpu_jobs, known.whole_node_jobs
    return soonest


@subkernel
def _estimates(node: Record, now_s: float, estimate_s: float, out: Record) -> None:
    remaining_s = max(node["expected_end_s"] - now_s, 0.0) if node["num_parts"] > 0 else 0.0
    out["time_to_empty"] = squash(remaining_s, 2 * _HOUR_S)
    out["outlasts"] = squash(max(estimate_s - remaining_s, 0.0), _HOUR_S)


@subkernel
def _hold(tightest: Array, queue_length: float, row: Array) -> None:
    for column in range(len(row)):
        row[column] = tightest[column]
    out = row[_NODE_END:_QUEUE_NODE_END].view(_QUEUE_NODE)[0]
    out["spoils"] = out["spoils_for_waiting"] = 0.0
    out["delays_drain"] = out["delays_waiting"] = out["delays_soonest"] = 0.0
    out["is_hold"], out["hold_backlog"] = 1.0, queue_length


@subkernel
def _jobs(node: Record) -> float:
    return float(min(node["num_parts"] * (1 / 8), _MAX_SIZE))


@subkernel
def _oldest_age(node: Record, now_s: float) -> float:
    return squash(now_s - node["oldest_start_s"] if node["num_parts"] > 0 else 0.0, 4 * _HOUR_S)


@subkernel
def nearly_empty_share(node: Record) -> float:
    """Near 1 only where a large job could soon fit."""
    share = min(node["gpu_free"] * (1 / GPU_SCALE), 1.0)
    return float((share * share) * (share * share))


@subkernel
def _common_context(cluster: Cluster, out: Record) -> None:
    head, (_, shape) = cluster.head, offer(cluster)
    gpu = max(head["gpu"], 1)
    out["job_cpu"] = min(shape["cpu"] / 32_000, _MAX_SIZE)
    out["job_gpu"] = squash(shape["gpu"], 1.0 * WHOLE)
    out["job_is_cpu_only"] = shape["gpu"] == 0
    out["job_is_sharing"] = is_sharing(shape)
    out["job_is_large"] = is_large(shape)
    out["scarcity"] = 1.0 / max(head["num_takers"], 1)
    out["gpu_allocation"] = 1.0 - head["gpu_free"] / gpu
    out["cpu_allocation"] = 1.0 - head["cpu_free"] / head["cpu"]
    out["fragmented_share"] = 10.0 * WHOLE * fragmented_gpus(cluster) / gpu


@subkernel
def _fill_context(head: Record, common: Record, out: Record) -> None:
    out["arrived_demand"] = min(head["arrived_gpu"] / max(head["gpu"], 1), _MAX_SIZE)
    pressure = (common["cpu_allocation"] + 0.04) / (common["gpu_allocation"] + 0.05)
    out["cpu_pressure"] = min(pressure, 2.0)


@subkernel
def backlog(cluster: Cluster, shape: Record) -> tuple[float, float]:
    """The features `queue_length` and `large_waiting`."""
    head, size = cluster.head, len(cluster.nodes) / 64
    is_offer = not head["finished"]
    others, large = head["num_waiting"] - is_offer, head["large_waiting"]
    return squash(others, 16.0 * size), squash(large - (is_offer and is_large(shape)), 2.0 * size)


@subkernel
def _waiting_context(cluster: Cluster, job: int, out: Record) -> None:
    head = cluster.head
    if not head["finished"]:
        out["job_wait"] = squash(head["now_s"] - cluster.jobs[job]["arrival_s"], _HOUR_S / 6)
        out["job_holds"] = cluster.jobs[job]["holds"] / max(head["max_holds"], 1)
    out["gpu_waiting"] = squash(head["gpu_waiting"], 0.1 * head["gpu"])


@subkernel
def _room_context(nodes: Array, now_s: float, out: Record) -> int:
    """How near a whole node is to coming free; returns the most GPU that any has free."""
    emptiest, most_free, nearly_empty = 0, 0, 0.0
    for index, node in enumerate(nodes):
        nearly_empty += nearly_empty_share(node)
        emptiest = index if node["gpu_free"] > most_free else emptiest
        most_free = max(most_free, node["gpu_free"])
    out["nearly_empty_nodes"] = squash(nearly_empty, 2.0 * len(nodes) / 64)
    out["most_free_gpu"] = most_free * (1 / GPU_SCALE)
    out["emptiest_jobs"] = _jobs(nodes[emptiest])
    out["emptiest_age"] = _oldest_age(nodes[emptiest], now_s)
    return most_free
