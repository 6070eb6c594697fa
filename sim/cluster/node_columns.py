"""A copy of the nodes' most scanned fields, by column, so that many are tested at once."""

import numpy as np

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.bits import MOST_BITS, at_least
from rackgym.sim.core.kernel import subkernel


@subkernel
def clear_columns(columns: Array) -> None:
    """Make every entry stand for no node, as those past the last must."""
    for block in columns:
        for lane in range(MOST_BITS):
            block["cpu_free"][lane] = -1
            block["gpu_free"][lane] = block["devices"][lane] = 0


@subkernel
def copy_to_columns(columns: Array, index: int, node: Record) -> None:
    """After any change to the node."""
    block, lane = columns[np.uint32(index // MOST_BITS)], index % MOST_BITS
    block["cpu_free"][lane], block["memory_free"][lane] = node["cpu_free"], node["memory_free"]
    block["gpu_room"][lane] = max(node["largest_share"], WHOLE * node["idle_devices"])
    block["gpu_free"][lane], block["devices"][lane] = node["gpu_free"], node["devices"]
    block["num_parts"][lane] = node["num_parts"]
    block["total_start_s"][lane] = node["total_start_s"]


@subkernel
def with_room(block: Record, shape: Record) -> int:
    """A bit for each of the block's nodes that the job `fits`, if its GPU model will do."""
    return (
        at_least(block["cpu_free"], shape["cpu"])
        & at_least(block["memory_free"], shape["memory"])
        & at_least(block["gpu_room"], max(shape["share"], WHOLE * shape["whole_devices"]))
    )
