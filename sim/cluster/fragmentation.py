"""FGD's measure F: the free GPU of a node that a typical job could not use, in expectation."""

import math
from collections.abc import Sequence

import numpy as np

from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE
from rackgym.sim.cluster.state import WHOLE, Typical
from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.bits import at_least, lowest
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import subkernel

_IDLE_COLUMN = WHOLE + 1
_MAX_TABLE_ROWS, _MAX_ROWS_IN_ALL = 50_000, 250_000  # A row has 4 kB.
_STEPS_AT_ONCE = 16
_STEPS = record_type(too_little=(np.int32, _STEPS_AT_ONCE))  # The most CPU short of each step.


def tabulate(shapes: Array, counts: Sequence[Array], num_models: int) -> tuple[Array, Array]:
    """`cpu_steps` in blocks, and a `fitting` table for each mix of typical `counts` by shape.

    Column g counts the one-device jobs that could use a device with g free. Column
    `_IDLE_COLUMN` + n counts the multi-GPU jobs that could use n idle devices.
    """
    steps = cpu_steps(shapes, counts, num_models, len(counts))
    columns = _IDLE_COLUMN + MAX_GPUS_PER_NODE + 1
    fitting = np.zeros((len(counts), num_models, len(steps) + 1, columns), np.int32)
    accepts = shapes["models"][:, None] >> np.arange(num_models) & 1
    step = np.searchsorted(steps, shapes["cpu"]) + 1
    column = np.where(shapes["devices"] > 1, _IDLE_COLUMN + shapes["devices"], shapes["share"])
    for table, mix in zip(fitting, counts, strict=True):
        shape, model = np.nonzero(accepts * ((shapes["devices"] > 0) & (mix > 0))[:, None])
        np.add.at(table, (model, step[shape], column[shape]), mix[shape])
        table[...] = table.cumsum(axis=1)
        for block in (table[..., :_IDLE_COLUMN], table[..., _IDLE_COLUMN:]):
            block[...] = block.cumsum(axis=-1)
    blocks = np.zeros(len(steps) // _STEPS_AT_ONCE + 1, _STEPS)
    blocks["too_little"] = np.iinfo(np.int32).max
    blocks["too_little"].flat[: len(steps)] = steps - 1
    return blocks, fitting


def cpu_steps(shapes: Array, counts: Sequence[Array], num_models: int, num_mixes: int) -> Array:
    """The typical GPU jobs' different CPU requests, if tables of so many mixes stay small."""
    steps = np.unique(shapes["cpu"][(shapes["devices"] > 0) & np.any(counts, axis=0)])
    limit = min(_MAX_TABLE_ROWS, _MAX_ROWS_IN_ALL // num_mixes) // num_models
    if len(steps) > limit:
        cure = "round them" + " or lower mix_variations" * (limit < _MAX_TABLE_ROWS // num_models)
        raise UserError(
            f"the trace has {len(steps):,} different CPU requests, over {limit:,}; {cure}"
        )
    return steps


@subkernel
def fragments(typical: Typical, node: Record) -> int:
    """A node's F, times `typical.total`."""
    fitting = typical.fitting[node["model"], _steps_within(typical, node["cpu_free"])]
    usable = _usable_alone(fitting, node) + _usable_together(fitting, node["idle_devices"])
    return int(node["gpu_free"] * typical.total - usable)


@subkernel
def placement_gain(typical: Typical, node: Record, shape: Record, device: int) -> float:
    """How far the job would lower the node's F, in milli-GPUs.

    A sharing job goes on `device`, or on the one with the highest gain if that is NONE.
    """
    return float(fragments_saved(typical, node, shape, device) / typical.total)


@subkernel
def fragments_saved(typical: Typical, node: Record, shape: Record, device: int) -> int:
    """`placement_gain`, times `typical.total`."""
    steps = _steps_within(typical, node["cpu_free"] - shape["cpu"])
    fitting = typical.fitting[np.uint16(node["model"]), np.uint32(steps)]  # Unsigned is quicker.
    usable = _usable_alone(fitting, node)
    if shape["gpu"] == shape["whole_devices"] * WHOLE:
        usable -= shape["gpu"] * np.int64(fitting[WHOLE])
        usable += _usable_together(fitting, node["idle_devices"] - shape["whole_devices"])
    elif device != NONE:
        usable += _change_on_device(fitting, node, node["share_free"][device], shape["share"])
    else:
        usable += _best_change(fitting, node, shape["share"])
    after = (node["gpu_free"] - shape["gpu"]) * typical.total - usable
    return int(node["fragments"] - after)


@subkernel
def distinct_devices(node: Record, share: int) -> int:
    """A bit for each device that holds a `share` above 0. The first idle one stands for all."""
    idle = at_least(node["share_free"], WHOLE)
    return at_least(node["share_free"], share) & ~(idle & (idle - 1))


@subkernel
def fgd_merit(gain: float) -> float:
    """FGD's score before rounding, from 0 to 1."""
    return 1.0 / (1.0 + math.exp(-gain / WHOLE))


@subkernel
def fgd_score(gain: float) -> int:
    """FGD's score. Rounding makes ties common, and they are what packs the cluster."""
    return int(100.0 * fgd_merit(gain))


@subkernel
def _steps_within(typical: Typical, cpu: int) -> int:
    blocks, low, count = typical.cpu_steps, 0, len(typical.cpu_steps)
    while count > 1:  # The same turns for any `cpu`, so that the processor can guess them.
        half = count >> 1
        low = low + half if blocks[np.uint64(low + half - 1)]["too_little"][-1] < cpu else low
        count -= half
    return low * _STEPS_AT_ONCE + lowest(at_least(blocks[np.uint64(low)]["too_little"], cpu))


@subkernel
def _usable_alone(fitting: Array, node: Record) -> int:
    usable = _usable_of_eight(fitting, node, np.int64(0))
    return usable + _usable_of_eight(fitting, node, np.int64(8)) if node["devices"] > 8 else usable


@subkernel
def _usable_of_eight(fitting: Array, node: Record, first: np.int64) -> int:
    usable = 0
    for offset in range(8):  # A fixed count unrolls; absent devices have 0 free.
        free = np.uint16(node["share_free"][first + offset])
        usable += int(np.int64(free) * fitting[free])
    return usable


@subkernel
def _usable_together(fitting: Array, idle_devices: int) -> int:
    return int(WHOLE * idle_devices * fitting[np.uint64(_IDLE_COLUMN + idle_devices)])


@subkernel
def _change_on_device(fitting: Array, node: Record, free: int, share: int) -> int:
    """What replaces the device's term in `_usable_alone`, with the multi-GPU term added."""
    left = free - share
    idle_devices = node["idle_devices"] - (free == WHOLE)
    change = left * fitting[np.uint16(left)] - np.int64(free) * fitting[np.uint16(free)]
    return int(change + _usable_together(fitting, idle_devices))


@subkernel
def _best_change(fitting: Array, node: Record, share: int) -> int:
    best, devices = -(2**62), distinct_devices(node, share)
    while devices:
        free = node["share_free"][lowest(devices)]
        best = max(best, _change_on_device(fitting, node, free, share))
        devices &= devices - 1
    return best
