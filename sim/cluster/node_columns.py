"""A copy of the nodes' most scanned fields, by column, so that many are tested at once."""

import numpy as np

from rackgym.sim.cluster.state import WHOLE, Cluster
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.bits import MOST_BITS, at_least
from rackgym.sim.core.kernel import subkernel

EMPTY_GPU = 8 * WHOLE
"""A node with so much free counts as empty. As an integer, a block's `emptiness` stays exact."""


@subkernel
def clear_columns(columns: Array) -> None:
    """Make every entry stand for no node, as those past the last must."""
    for block in columns:
        block["emptiness"] = 0
        for lane in range(MOST_BITS):
            block["cpu_free"][lane], block["gpu_free"][lane] = -1, 0
            block["total_start_s"][lane] = -np.inf


@subkernel
def copy_to_columns(cluster: Cluster, index: int, node: Record) -> None:
    """After any change to the node."""
    block, lane = cluster.columns[np.uint32(index // MOST_BITS)], index % MOST_BITS
    block["cpu_free"][lane], block["memory_free"][lane] = node["cpu_free"], node["memory_free"]
    block["gpu_room"][lane] = max(node["largest_share"], WHOLE * node["idle_devices"])
    block["emptiness"] += _emptiness(node["gpu_free"]) - _emptiness(block["gpu_free"][lane])
    block["gpu_free"][lane], block["num_parts"][lane] = node["gpu_free"], node["num_parts"]
    may_drain = (node["devices"] == cluster.head["most_devices"]) & (node["gpu_free"] > 0)
    block["total_start_s"][lane] = node["total_start_s"] if may_drain else -np.inf


@subkernel
def _emptiness(gpu_free: int) -> int:
    free = min(int(np.int64(gpu_free)), EMPTY_GPU)
    return (free * free) * (free * free)


@subkernel
def with_room(block: Record, shape: Record) -> int:
    """A bit for each of the block's nodes that the job `fits`, if its GPU model will do."""
    return (
        at_least(block["cpu_free"], shape["cpu"])
        & at_least(block["memory_free"], shape["memory"])
        & at_least(block["gpu_room"], max(shape["share"], WHOLE * shape["whole_devices"]))
    )
