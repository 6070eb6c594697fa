"""What a policy sees of a cluster: one row per node, then one for holding the job."""

import numpy as np

from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE, best_fit_node
from rackgym.sim.cluster.dynamics import can_hold, fragmented_gpus, is_large, offer
from rackgym.sim.cluster.fragmentation import fgd_merit, placement_gain
from rackgym.sim.cluster.nodes import can_take, device_by_rule, is_sharing
from rackgym.sim.cluster.state import WHOLE, Cluster, State, Typical, cluster_at
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel

NODE_FEATURES = {
    "free_cpu": "Free cores / 128",
    "free_gpu": "Free GPUs / 8",
    "free_memory": "Free share of the node's memory",
    "idle_devices": "Wholly free GPUs / 8",
    "devices": "The node's GPUs / 8",
    "is_empty": "No GPU is in use",
    "fragmented": "The node's F, in GPUs / 8",
    "rank": "Place in the tie-breaking order, from 0 to 1",
    "fits": "The job fits here. If not, the next seven features are 0",
    "fragmentation_gain": "How far the job would lower F, in GPUs",
    "fgd_merit": "FGD's score before rounding, from -2 to 2",
    "opens_device": "A sharing job would take an idle GPU",
    "share_left": "What a sharing job would leave of its GPU",
    "imbalance": "Free share of CPU minus free share of GPU, afterwards",
    "cpu_per_gpu": "Free cores per free GPU afterwards (squashed at 12)",
    "stranded_gpu": "Free GPUs / 8 that would be left with under 8 cores each",
}
QUEUE_NODE_FEATURES = {
    "jobs": "Running jobs / 8",
    "oldest_age": "Age of the oldest job (squashed at 4 hours)",
    "mean_age": "Mean age of its jobs (squashed at 2 hours)",
    "newest_age": "Age of the newest job (squashed at 20 minutes)",
    "lead": "Free GPUs behind the node with the most (squashed at 1)",
    "is_hold": "This row holds the job. Its other features are those of BestFit's node",
}
ESTIMATE_NODE_FEATURES = {
    "time_to_empty": "Estimated time until its last job ends (squashed at 2 hours)",
    "outlasts": "Estimated time by which this job would outlast them (squashed at 1 hour)",
}
CONTEXT_FEATURES = {
    "job_cpu": "The job's cores / 32",
    "job_gpu": "The job's GPUs (squashed at 1)",
    "job_is_cpu_only": "It needs no GPU",
    "job_is_sharing": "It needs part of a GPU",
    "job_is_large": "It needs 4 GPUs or more",
    "gpu_allocation": "Allocated share of the cluster's GPUs",
    "cpu_allocation": "Allocated share of its cores",
    "fragmented_share": "10 x the cluster's F over its GPUs",
    "scarcity": "1 / the number of nodes that fit the job",
}
QUEUE_CONTEXT_FEATURES = {
    "job_wait": "How long it has waited (squashed at 10 minutes)",
    "job_holds": "Share of its holds that are used up",
    "queue_length": "Other waiting jobs per 64 nodes (squashed at 8)",
    "large_waiting": "Other waiting large jobs per 64 nodes (squashed at 1)",
    "gpu_waiting": "Waiting GPU demand over the cluster's GPUs (squashed at 0.1)",
    "most_free_gpu": "Free GPUs / 8 of the node with the most",
}
ESTIMATE_CONTEXT_FEATURES = {"job_estimate": "Its estimated run time (squashed at 1 hour)"}
FILL_CONTEXT_FEATURES = {"arrived_demand": "GPUs asked for so far, over the cluster's GPUs"}

_EFFECTS = list(NODE_FEATURES).index("fits")
_AGES = len(NODE_FEATURES)
_IS_HOLD = _AGES + len(QUEUE_NODE_FEATURES) - 1
_ESTIMATES = _IS_HOLD + 1
_MORE_CONTEXT = len(CONTEXT_FEATURES)
_JOB_ESTIMATE = _MORE_CONTEXT + len(QUEUE_CONTEXT_FEATURES)
_HOUR_S = 3600.0
_MAX_SIZE = 50.0


@kernel
def observe(state: State, slots: Array, candidates: Array, context: Array, mask: Array) -> None:
    """Fill the observation. The arrays' widths say which groups of features are wanted."""
    for row, slot in enumerate(slots):
        cluster = cluster_at(state, slot)
        if cluster.head["finished"]:
            _observe_end(cluster, candidates[row], context[row], mask[row])
        else:
            _observe_offer(cluster, candidates[row], context[row], mask[row])


@subkernel
def _observe_offer(cluster: Cluster, candidates: Array, context: Array, mask: Array) -> None:
    head, nodes, typical = cluster.head, cluster.nodes, cluster.typical
    job, shape = offer(cluster)
    most_free = _observe_cluster(cluster, candidates, context)
    fitting = 0
    for index, node in enumerate(nodes):
        if can_take(node, shape, job):
            mask[index] = 1
            fitting += 1
            _effects(head, typical, node, shape, candidates[index, _EFFECTS:])
    _job_context(shape, fitting, context)
    if len(mask) == len(nodes):
        return

    _queue_context(cluster, most_free, context[_MORE_CONTEXT:])
    if len(context) > _JOB_ESTIMATE:
        estimate_s = cluster.jobs[job]["estimate_s"]
        context[_JOB_ESTIMATE] = squash(estimate_s, _HOUR_S)
        for index, node in enumerate(nodes):
            _estimates(node, head["now_s"], estimate_s, candidates[index, _ESTIMATES:])
    if can_hold(cluster):
        rival = best_fit_node(nodes, shape, job)
        for feature in range(candidates.shape[1]):
            candidates[-1, feature] = candidates[rival, feature]
        mask[-1] = candidates[-1, _IS_HOLD] = 1


@subkernel
def _observe_end(cluster: Cluster, candidates: Array, context: Array, mask: Array) -> None:
    """With no job on offer, the cluster's state still tells a critic what would follow."""
    most_free = _observe_cluster(cluster, candidates, context)
    mask[0] = 1
    if len(mask) > len(cluster.nodes):
        _backlog(cluster, 0, 0, most_free, context[_MORE_CONTEXT + 2 :])


@subkernel
def _observe_cluster(cluster: Cluster, candidates: Array, context: Array) -> int:
    """Write what does not depend on the job; return the most GPU that any node has free."""
    head, nodes = cluster.head, cluster.nodes
    has_time = len(candidates) > len(nodes)
    most_free = 0
    for node in nodes:
        most_free = max(most_free, node["gpu_free"])
    per_fragment, per_rank = 1.0 / (cluster.typical.total * GPU_SCALE), 1.0 / len(nodes)
    for index, node in enumerate(nodes):
        _resources(node, node["fragments"] * per_fragment, index * per_rank, candidates[index])
        if has_time:
            _ages(node, head["now_s"], most_free, candidates[index, _AGES:])
    gpus = max(head["gpu"], 1) / WHOLE
    context[5] = 1.0 - head["gpu_free"] / WHOLE / gpus
    context[6] = 1.0 - head["cpu_free"] / head["cpu"]
    context[7] = 10.0 * fragmented_gpus(cluster) / gpus
    if not has_time:
        context[_MORE_CONTEXT] = min(head["arrived_gpu"] / WHOLE / gpus, _MAX_SIZE)
    return most_free


@subkernel
def squash(value: float, midpoint: float) -> np.float32:
    """Map [0, infinity) to [0, 1), with `midpoint` at one half."""
    return np.float32(value) / np.float32(value + midpoint)


@subkernel
def _resources(node: Record, fragmented: float, rank: float, out: Array) -> None:
    out[0] = min(node["cpu_free"] * (1 / CPU_SCALE), _MAX_SIZE)
    out[1] = node["gpu_free"] * (1 / GPU_SCALE)
    out[2] = np.float32(node["memory_free"]) / np.float32(max(node["memory"], 1))
    out[3] = node["idle_devices"] * (1 / 8)
    out[4] = node["devices"] * (1 / 8)
    out[5] = node["idle_devices"] == node["devices"]
    out[6] = fragmented
    out[7] = rank


@subkernel
def _effects(head: Record, typical: Typical, node: Record, shape: Record, out: Array) -> None:
    device = device_by_rule(head, typical, node, shape)
    gain = placement_gain(typical, node, shape, device)
    cpu_left, gpu_left = node["cpu_free"] - shape["cpu"], node["gpu_free"] - shape["gpu"]
    out[0] = 1.0
    out[1] = gain * (1 / WHOLE)
    out[2] = 4.0 * fgd_merit(gain) - 2.0
    if device != NONE:
        out[3] = node["share_free"][device] == WHOLE
        out[4] = (node["share_free"][device] - shape["share"]) * (1 / WHOLE)
    out[5] = cpu_left / node["cpu"] - gpu_left / max(WHOLE * node["devices"], 1)
    out[6] = squash(cpu_left, 12.0 * gpu_left + 1.0)
    out[7] = max(gpu_left - cpu_left / 8, 0.0) * (1 / GPU_SCALE)


@subkernel
def _ages(node: Record, now_s: float, most_free: int, out: Array) -> None:
    if node["num_parts"] > 0:
        out[0] = min(node["num_parts"] * (1 / 8), _MAX_SIZE)
        out[1] = squash(now_s - node["oldest_start_s"], 4 * _HOUR_S)
        out[2] = squash(now_s - node["mean_start_s"], 2 * _HOUR_S)
        out[3] = squash(now_s - node["newest_start_s"], _HOUR_S / 3)
    out[4] = squash(most_free - node["gpu_free"], 1.0 * WHOLE)


@subkernel
def _estimates(node: Record, now_s: float, estimate_s: float, out: Array) -> None:
    remaining_s = max(node["expected_end_s"] - now_s, 0.0) if node["num_parts"] > 0 else 0.0
    out[0] = squash(remaining_s, 2 * _HOUR_S)
    out[1] = squash(max(estimate_s - remaining_s, 0.0), _HOUR_S)


@subkernel
def _job_context(shape: Record, fitting: int, out: Array) -> None:
    out[0] = min(shape["cpu"] / 32_000, _MAX_SIZE)
    out[1] = squash(shape["gpu"], 1.0 * WHOLE)
    out[2] = shape["gpu"] == 0
    out[3] = is_sharing(shape)
    out[4] = is_large(shape)
    out[8] = 1.0 / fitting


@subkernel
def _queue_context(cluster: Cluster, most_free: int, out: Array) -> None:
    head = cluster.head
    job, shape = offer(cluster)
    out[0] = squash(head["now_s"] - cluster.jobs[job]["arrival_s"], _HOUR_S / 6)
    out[1] = cluster.queue[head["cursor"]]["holds"] / max(head["max_holds"], 1)
    _backlog(cluster, 1, int(is_large(shape)), most_free, out[2:])


@subkernel
def _backlog(cluster: Cluster, offered: int, large: int, most_free: int, out: Array) -> None:
    head, size = cluster.head, len(cluster.nodes) / 64
    out[0] = squash(head["num_waiting"] - offered, 8.0 * size)
    out[1] = squash(head["large_waiting"] - large, size)
    out[2] = squash(head["gpu_waiting"], 0.1 * head["gpu"])
    out[3] = most_free * (1 / GPU_SCALE)
