"""Moves running jobs from lightly used nodes onto busy ones, where that lowers fragmentation.

DRR has such a step with these settings, but only its abstract was available: the rule is ours.
"""

import numpy as np

from rackgym.sim.cluster.fragmentation import placement_gain
from rackgym.sim.cluster.nodes import attach, detach, device_bits, fits, is_sharing
from rackgym.sim.cluster.state import WHOLE, Cluster
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel


@subkernel
def reschedule(cluster: Cluster) -> None:
    """One round: offer the jobs of the `re_num` least allocated nodes to the busy nodes."""
    for node in cluster.nodes:
        is_busy = _allocation(node) >= cluster.head["util_threshold"]
        node["is_target"] = node["devices"] > 0 and is_busy
        node["is_source"] = False
    for _ in range(cluster.head["re_num"]):
        source = _next_source(cluster.nodes)
        if source == NONE:
            return
        cluster.nodes[source]["is_source"] = True
        _drain(cluster, cluster.nodes[source])


@subkernel
def _allocation(node: Record) -> float:
    return float(1.0 - node["gpu_free"] / (WHOLE * node["devices"]) if node["devices"] else 0.0)


@subkernel
def _next_source(nodes: Array) -> int:
    best, least = NONE, np.inf
    for index, node in enumerate(nodes):
        if not (node["is_target"] or node["is_source"]) and 0.0 < _allocation(node) < least:
            best, least = index, _allocation(node)
    return best


@subkernel
def _drain(cluster: Cluster, source: Record) -> None:
    """Try each job once: the largest GPU request first, and the oldest among equals."""
    tried = 2**62
    for _ in range(source["num_parts"]):
        chosen, chosen_order = NONE, -(2**62)
        index = source["first_part"]
        while index != NONE:
            part = cluster.parts[index]
            order = (np.int64(cluster.shapes[part["shape"]]["gpu"]) << 32) - part["job"]
            if chosen_order < order < tried:
                chosen, chosen_order = index, order
            index = part["next"]
        tried = chosen_order
        if cluster.shapes[cluster.parts[chosen]["shape"]]["num_nodes"] == 1:
            _move_if_better(cluster, source, chosen)


@subkernel
def _move_if_better(cluster: Cluster, source: Record, part_index: int) -> None:
    head, part = cluster.head, cluster.parts[part_index]
    shape = cluster.shapes[part["shape"]]
    target, device, target_gain = _best_target(cluster, shape)
    if target == NONE:
        return
    before = source["fragments"]
    detach(cluster, part_index)
    if target_gain > (source["fragments"] - before) / cluster.typical.total:
        part["node"] = target
        part["device_bits"] = device_bits(cluster.nodes[target], shape, device)
        part["end_s"] += head["pause_s"]
        part["expected_end_s"] += head["pause_s"]
        cluster.jobs[part["job"]]["wait_s"] += head["pause_s"]
        head["wait_s"] += head["pause_s"]
        head["migrations"] += 1
    attach(cluster, part_index)


@subkernel
def _best_target(cluster: Cluster, shape: Record) -> tuple[int, int, float]:
    best_node, best_device, best_gain = NONE, NONE, -np.inf
    for index, node in enumerate(cluster.nodes):
        if node["is_target"] and fits(node, shape):
            for device in range(node["devices"] if is_sharing(shape) else 1):
                if not is_sharing(shape) or node["share_free"][device] >= shape["share"]:
                    gain = placement_gain(cluster.typical, node, shape, device)
                    if gain > best_gain:
                        best_node, best_device, best_gain = index, device, gain
    return best_node, best_device, best_gain
