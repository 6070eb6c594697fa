"""A binary heap of timed events, in an array that the caller owns and whose size it tracks."""

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel

EVENT = record_type(time=np.float64, item=np.int64)


@subkernel
def next_time(heap: Array, size: int) -> float:
    """When the earliest event is due; infinity if there is none."""
    return float(heap[0]["time"]) if size > 0 else np.inf


@subkernel
def push(heap: Array, size: int, time: float, item: int) -> int:
    """Add an event and return the new size."""
    hole = size
    while hole > 0 and not _precedes(heap[(hole - 1) // 2], time, item):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole]["time"], heap[hole]["item"] = time, item
    return size + 1


@subkernel
def pop(heap: Array, size: int) -> tuple[int, int]:
    """Remove the earliest event (lowest item on ties); return its item and the new size."""
    earliest = heap[0]["item"]
    size -= 1
    time, item = heap[size]["time"], heap[size]["item"]
    hole, child = 0, 1
    while child < size:
        if child + 1 < size and _precedes(
            heap[child + 1], heap[child]["time"], heap[child]["item"]
        ):
            child += 1
        if not _precedes(heap[child], time, item):
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole]["time"], heap[hole]["item"] = time, item
    return earliest, size


@subkernel
def _precedes(event: Record, time: float, item: int) -> bool:
    return bool(event["time"] < time or (event["time"] == time and event["item"] < item))
