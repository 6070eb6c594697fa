"""Moves running jobs from lightly used nodes onto busy ones, where that lowers fragmentation.

DRR has such a step with these settings, but only its abstract was available: the rule is ours.
"""

import numpy as np

from rackgym.sim.cluster.fragmentation import placement_gain
from rackgym.sim.cluster.nodes import attach, detach, device_bits, fits, is_sharing
from rackgym.sim.cluster.state import WHOLE, Cluster, is_counted
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel

_ABOVE_ANY_ORDER = 2**62


@subkernel
def reschedule(cluster: Cluster) -> int:
    """Offer the jobs of the `re_num` least allocated nodes to the busy nodes; count the moves."""
    moves = 0
    for node in cluster.nodes:
        is_busy = _allocation(node) >= cluster.head["util_threshold"]
        node["is_target"] = node["devices"] > 0 and is_busy
        node["is_source"] = False
    for _ in range(cluster.head["re_num"]):
        source = _next_source(cluster.nodes)
        if source == NONE:
            break
        cluster.nodes[source]["is_source"] = True
        moves += _move_singly(cluster, source)
        moves += _move_all_or_none(cluster, source)
    return moves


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
def _move_singly(cluster: Cluster, source: int) -> int:
    """Try each job once, and keep each move that lowers F."""
    moves, tried = 0, _ABOVE_ANY_ORDER
    for _ in range(cluster.nodes[source]["num_parts"]):
        part_index, tried = _next_in_order(cluster, source, tried)
        before = cluster.head["fragments"]
        if _move(cluster, part_index, np.int32(NONE)):
            moves += _settle(cluster, source, part_index, cluster.head["fragments"] < before)
    return moves


@subkernel
def _move_all_or_none(cluster: Cluster, source: int) -> int:
    """Empty the node if that lowers F. The gain often comes only with the last job."""
    before, last = cluster.head["fragments"], np.int32(NONE)
    while cluster.nodes[source]["num_parts"] > 0:
        part_index, _ = _next_in_order(cluster, source, _ABOVE_ANY_ORDER)
        if not _move(cluster, part_index, last):
            break
        last = np.int32(part_index)
    is_empty = cluster.nodes[source]["num_parts"] == 0
    return _settle(cluster, source, int(last), is_empty and cluster.head["fragments"] < before)


@subkernel
def _next_in_order(cluster: Cluster, source: int, below: int) -> tuple[int, int]:
    """A part and its place in the order: the largest GPU request first, the oldest among equals."""
    chosen, chosen_order = NONE, -_ABOVE_ANY_ORDER
    index = cluster.nodes[source]["first_part"]
    while index != NONE:
        part = cluster.parts[index]
        order = (np.int64(cluster.shapes[part["shape"]]["gpu"]) << 32) - part["job"]
        if chosen_order < order < below:
            chosen, chosen_order = index, order
        index = part["next"]
    return chosen, chosen_order


@subkernel
def _move(cluster: Cluster, part_index: int, moved_before: np.int32) -> bool:
    """Put a job on its best target for now, if it has one. `_settle` must follow."""
    part = cluster.parts[part_index]
    shape = cluster.shapes[part["shape"]]
    target, device = _best_target(cluster, shape)
    if target == NONE or shape["num_nodes"] > 1:
        return False
    detach(cluster, part_index)
    part["moved_after"], part["home_bits"] = moved_before, part["device_bits"]
    part["node"], part["device_bits"] = target, device_bits(cluster.nodes[target], shape, device)
    attach(cluster, part_index)
    return True


@subkernel
def _settle(cluster: Cluster, source: int, last: int, keeps: bool) -> int:
    """Keep or undo the moves that ended with the part `last`, and return how many were kept."""
    head, moves = cluster.head, 0
    while last != NONE:
        part = cluster.parts[last]
        detach(cluster, last)
        if keeps:
            _pause(head, cluster.jobs[part["job"]], part)
            moves += 1
        else:
            part["node"], part["device_bits"] = source, part["home_bits"]
        attach(cluster, last)
        last = part["moved_after"]
    return moves


@subkernel
def _pause(head: Record, job: Record, part: Record) -> None:
    part["end_s"] += head["pause_s"]
    part["expected_end_s"] += head["pause_s"]
    job["wait_s"] += head["pause_s"]
    if is_counted(head, part["job"]):
        head["wait_s"] += head["pause_s"]
        head["migrations"] += 1


@subkernel
def _best_target(cluster: Cluster, shape: Record) -> tuple[int, int]:
    best_node, best_device, best_gain = NONE, NONE, -np.inf
    for index, node in enumerate(cluster.nodes):
        if node["is_target"] and fits(node, shape):
            for device in range(node["devices"] if is_sharing(shape) else 1):
                if not is_sharing(shape) or node["share_free"][device] >= shape["share"]:
                    gain = placement_gain(cluster.typical, node, shape, device)
                    if gain > best_gain:
                        best_node, best_device, best_gain = index, device, gain
    return best_node, best_device
