"""One node at a time: what fits on it, which devices a job takes, and its bookkeeping."""

import numpy as np

from rackgym.sim.cluster.fragmentation import distinct_devices, fgd_score, fragments, placement_gain
from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE
from rackgym.sim.cluster.node_columns import copy_to_columns
from rackgym.sim.cluster.state import (
    FGD_DEVICE,
    RANDOM_DEVICE,
    WHOLE,
    Cluster,
    Typical,
)
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.bits import lowest
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import uniform

_UNFIT = (WHOLE + 1) * MAX_GPUS_PER_NODE


@subkernel
def fits(node: Record, shape: Record) -> bool:
    """Whether the job could start here now. It has no branches, as they would mispredict."""
    return bool(
        (node["cpu_free"] >= shape["cpu"])
        & (node["memory_free"] >= shape["memory"])
        & (node["largest_share"] >= shape["share"])
        & (node["idle_devices"] >= shape["whole_devices"])
        & has_model(node, shape)
    )


@subkernel
def has_model(node: Record, shape: Record) -> bool:
    """Whether the job will take the node's kind of GPU."""
    return bool(shape["models"] >> node["model"] & 1 == 1)


@subkernel
def is_sharing(shape: Record) -> bool:
    """Whether the job asks for part of one device."""
    return bool(0 < shape["share"] < WHOLE)


@subkernel
def tightest_device(node: Record, share: int) -> int:
    """The device with the least free that holds `share`; the lowest index on ties."""
    least = _UNFIT
    for device in range(node["devices"]):  # Without branches: too little room wraps around.
        left = int((np.int64(node["share_free"][device]) - share) & 0xFFFF)
        least = min(least, left * MAX_GPUS_PER_NODE + device)
    return int(least % MAX_GPUS_PER_NODE) if least < _UNFIT else NONE


@subkernel
def fgd_device(typical: Typical, node: Record, shape: Record) -> int:
    """The lowest device that reaches the node's best FGD score."""
    devices = distinct_devices(node, shape["share"])
    if devices & (devices - 1) == 0:
        return lowest(devices) if devices else NONE
    best_gain = placement_gain(typical, node, shape, NONE)
    while devices:
        gain = placement_gain(typical, node, shape, lowest(devices))
        if gain == best_gain or fgd_score(gain) == fgd_score(best_gain):
            return lowest(devices)
        devices &= devices - 1
    return NONE


@subkernel
def random_device(node: Record, share: int, draw: float) -> int:
    """Any device that holds `share`, given a uniform `draw`."""
    count = 0
    for device in range(node["devices"]):
        count += node["share_free"][device] >= share
    to_skip = int(draw * count)
    for device in range(node["devices"]):
        to_skip -= node["share_free"][device] >= share
        if to_skip < 0:
            return device
    return NONE


@subkernel
def device_by_rule(head: Record, typical: Typical, node: Record, shape: Record) -> int:
    """The device that the env's rule gives a sharing job; NONE for other jobs."""
    if not is_sharing(shape):
        return NONE
    if head["device_rule"] == FGD_DEVICE:
        return fgd_device(typical, node, shape)
    if head["device_rule"] == RANDOM_DEVICE:
        return random_device(node, shape["share"], uniform(head["key"], 2 * head["decisions"]))
    return tightest_device(node, shape["share"])


@subkernel
def device_bits(node: Record, shape: Record, device: int) -> int:
    """The devices that a job takes: `device` if it shares, else the lowest idle ones."""
    if is_sharing(shape):
        return 1 << device
    bits, wanted = 0, shape["whole_devices"]
    for index in range(node["devices"]):
        if wanted > 0 and node["share_free"][index] == WHOLE:
            bits |= 1 << index
            wanted -= 1
    return bits


@subkernel
def attach(cluster: Cluster, part_index: int) -> None:
    """Give a part its resources on the node that it names."""
    part = cluster.parts[part_index]
    node = cluster.nodes[part["node"]]
    if node["first_part"] == NONE:
        node["oldest_start_s"], node["total_start_s"], node["expected_end_s"] = np.inf, 0.0, -np.inf
    else:
        cluster.parts[node["first_part"]]["previous"] = part_index
    part["previous"], part["next"], node["first_part"] = NONE, node["first_part"], part_index
    node["total_start_s"] += part["start_s"]
    _widen_span(node, part)
    _account(cluster, node, part, np.int64(-1))


@subkernel
def detach(cluster: Cluster, part_index: int) -> None:
    """Return a part's resources to its node."""
    part = cluster.parts[part_index]
    node = cluster.nodes[part["node"]]
    if part["previous"] == NONE:
        node["first_part"] = part["next"]
    else:
        cluster.parts[part["previous"]]["next"] = part["next"]
    if part["next"] != NONE:
        cluster.parts[part["next"]]["previous"] = part["previous"]
    node["total_start_s"] -= part["start_s"]
    was_due_last = cluster.head["now_s"] < part["expected_end_s"] == node["expected_end_s"]
    if was_due_last or part["start_s"] == node["oldest_start_s"]:
        _measure_span(cluster.parts, node)
    _account(cluster, node, part, np.int64(1))


@subkernel
def _account(cluster: Cluster, node: Record, part: Record, sign: np.int64) -> None:
    head, shape = cluster.head, cluster.shapes[part["shape"]]
    node["cpu_free"] += sign * shape["cpu"]
    head["cpu_free"] += sign * shape["cpu"]
    node["gpu_free"] += sign * shape["gpu"]
    head["gpu_free"] += sign * shape["gpu"]
    node["memory_free"] += sign * shape["memory"]
    node["num_parts"] -= sign
    idle_devices, largest_share = 0, 0
    for device in range(node["devices"]):
        node["share_free"][device] += sign * shape["share"] * (part["device_bits"] >> device & 1)
        idle_devices += node["share_free"][device] == WHOLE
        largest_share = max(largest_share, node["share_free"][device])
    node["idle_devices"], node["largest_share"] = idle_devices, largest_share
    measure_fragments(head, cluster.typical, node)
    copy_to_columns(cluster, part["node"], node)


@subkernel
def measure_fragments(head: Record, typical: Typical, node: Record) -> None:
    """Bring the node's F, and the cluster's, up to date."""
    now = fragments(typical, node)
    head["fragments"] += now - node["fragments"]
    node["fragments"] = now


@subkernel
def _measure_span(parts: Array, node: Record) -> None:
    node["oldest_start_s"], node["expected_end_s"] = np.inf, -np.inf
    index = node["first_part"]
    while index != NONE:
        _widen_span(node, parts[index])
        index = parts[index]["next"]


@subkernel
def _widen_span(node: Record, part: Record) -> None:
    node["oldest_start_s"] = min(node["oldest_start_s"], part["start_s"])
    node["expected_end_s"] = max(node["expected_end_s"], part["expected_end_s"])
