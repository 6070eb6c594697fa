"""Finding nodes for a gang, and the bookkeeping of one node."""

from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE
from rackgym.sim.cluster.nodes import device_bits, fits, is_sharing, tightest_device
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel


@subkernel
def has_room(nodes: Array, shape: Record) -> bool:
    """Whether the whole gang could start now."""
    missing = shape["num_nodes"]
    for node in nodes:
        missing -= fits(node, shape)
        if missing == 0:
            return True
    return False


@subkernel
def best_fit(nodes: Array, shape: Record, chosen: Array) -> int:
    """Fill `chosen` with the fitting nodes that have the least free GPU, and say how many.

    Ties go to the lowest index.
    """
    count = 0
    for index, node in enumerate(nodes):
        if fits(node, shape):
            place = count
            while place > 0 and node["gpu_free"] < nodes[chosen[place - 1]]["gpu_free"]:
                if place < len(chosen):
                    chosen[place] = chosen[place - 1]
                place -= 1
            if place < len(chosen):
                chosen[place] = index
                count = min(count + 1, len(chosen))
    return count


@subkernel
def fewest_racks(nodes: Array, shape: Record, nodes_per_rack: int, chosen: Array) -> None:
    """For a gang that fits: the tightest rack that holds the rest of it, or else the roomiest."""
    count = 0
    while count < len(chosen):
        best, best_room, missing = 0, 0, len(chosen) - count
        for first in range(0, len(nodes), nodes_per_rack):
            room = 0
            for node in nodes[first : first + nodes_per_rack]:
                room += fits(node, shape)
            for taken in chosen[:count]:
                room *= not first <= taken < first + nodes_per_rack
            if missing <= room < best_room or best_room < min(room, missing):
                best, best_room = first, room
        rest = chosen[count:]
        for place in range(best_fit(nodes[best : best + nodes_per_rack], shape, rest)):
            rest[place] += best
            count += 1


@subkernel
def count_racks(chosen: Array, nodes_per_rack: int) -> int:
    """Over how many racks these nodes lie."""
    count = 0
    for place, node in enumerate(chosen):
        is_new = True
        for earlier in chosen[:place]:
            is_new &= earlier // nodes_per_rack != node // nodes_per_rack
        count += is_new
    return count


@subkernel
def devices_for(node: Record, shape: Record) -> int:
    """As bits: the lowest idle devices, or the tightest one for a job that shares."""
    return device_bits(
        node, shape, tightest_device(node, shape["share"]) if is_sharing(shape) else NONE
    )


@subkernel
def take(node: Record, shape: Record, bits: int) -> None:
    """Give one part of a job its resources."""
    _account(node, shape, bits, -1)


@subkernel
def release(node: Record, shape: Record, bits: int) -> None:
    """Undo `take`."""
    _account(node, shape, bits, 1)


@subkernel
def _account(node: Record, shape: Record, bits: int, sign: int) -> None:
    node["cpu_free"] += sign * shape["cpu"]
    node["memory_free"] += sign * shape["memory"]
    node["gpu_free"] += sign * shape["gpu"]
    node["num_parts"] -= sign
    change, idle_devices, largest_share = sign * shape["share"], 0, 0
    for device in range(min(node["devices"], MAX_GPUS_PER_NODE)):
        free = node["share_free"][device] + change * (bits >> device & 1)
        node["share_free"][device] = free
        idle_devices += free == WHOLE
        largest_share = max(largest_share, free)
    node["idle_devices"], node["largest_share"] = idle_devices, largest_share
