"""The nodes' features, eight nodes at a time, as fields of a `LANES` record."""

from typing import NamedTuple

import numpy as np

from rackgym.envs.cluster import feature_names as names
from rackgym.envs.cluster.context import (
    HOUR_S,
    MAX_SIZE,
    Survey,
    drain,
    nearly_empty_shares,
    summed_ages_s,
)
from rackgym.envs.scaling import squash
from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.waiting import is_large
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.simd import WIDTH, Floats, gather, greater, if_less, lesser, load, spread, take

_ALL = names.NODE_FEATURES | names.QUEUE_NODE_FEATURES | names.ESTIMATE_NODE_FEATURES
LANES = record_type(**dict.fromkeys(_ALL, (np.float32, WIDTH)))
# Lambert's fraction for tanh(x) / x, in powers of x squared. With the doublings, it is exact to 15
# digits for gains of up to 16 GPUs.
_ABOVE = (1.0, 990.0, 135_135.0, 4_729_725.0, 34_459_425.0)
_BELOW = (45.0, 13_860.0, 945_945.0, 16_216_200.0, 34_459_425.0)
_DOUBLINGS = 3


class Eight(NamedTuple):
    """Fields of `NODE`, with a lane for each node."""

    place: Floats
    cpu_free: Floats
    gpu_free: Floats
    memory_free: Floats
    idle_devices: Floats
    cpu: Floats
    memory: Floats
    devices: Floats
    fragments: Floats
    num_parts: Floats
    oldest_start_s: Floats
    total_start_s: Floats


@subkernel
def eight_of(nodes: Array, indices: Array) -> Eight:
    """The first that are listed. A short list repeats its last."""
    return Eight(
        gather(indices),
        take(nodes["cpu_free"], indices),
        take(nodes["gpu_free"], indices),
        take(nodes["memory_free"], indices),
        take(nodes["idle_devices"], indices),
        take(nodes["cpu"], indices),
        take(nodes["memory"], indices),
        take(nodes["devices"], indices),
        take(nodes["fragments"], indices),
        take(nodes["num_parts"], indices),
        take(nodes["oldest_start_s"], indices),
        take(nodes["total_start_s"], indices),
    )


@subkernel
def resources(nodes: Eight, num_nodes: int, num_typical: int, out: Record) -> None:
    """The first eight features, which hold whatever the job."""
    out["free_cpu"] = lesser(nodes.cpu_free * (1 / CPU_SCALE), MAX_SIZE)
    out["free_gpu"] = nodes.gpu_free * (1 / GPU_SCALE)
    out["free_memory"] = nodes.memory_free / greater(nodes.memory, 1.0)
    out["idle_devices"] = nodes.idle_devices * (1 / 8)
    out["devices"] = nodes.devices * (1 / 8)
    out["is_empty"] = if_less(nodes.idle_devices, nodes.devices, 0.0, 1.0)
    out["fragmented"] = nodes.fragments / (num_typical * GPU_SCALE)
    out["rank"] = nodes.place / num_nodes


@subkernel
def effects(nodes: Eight, shape: Record, gains: Floats, device_free: Floats, out: Record) -> None:
    """Of placing the job. `device_free` is that of a sharing job's device, and otherwise 0."""
    cpu_left, gpu_left = nodes.cpu_free - shape["cpu"], nodes.gpu_free - shape["gpu"]
    out["fragmentation_gain"] = gains * (1 / WHOLE)
    out["fgd_merit"] = _centred_merits(gains)
    out["opens_device"] = if_less(device_free, WHOLE, 0.0, 1.0)
    out["share_left"] = greater(device_free - shape["share"], 0.0) * (1 / WHOLE)
    out["imbalance"] = cpu_left / nodes.cpu - gpu_left / greater(WHOLE * nodes.devices, 1.0)
    out["cpu_per_gpu"] = squash(cpu_left, 12.0 * gpu_left + 1.0)
    out["stranded_gpu"] = greater(gpu_left - cpu_left * (1 / 8), 0.0) * (1 / GPU_SCALE)


@subkernel
def ages(nodes: Eight, now_s: float, out: Record) -> None:
    """Of the running jobs."""
    oldest_s, mean_s = now_s - nodes.oldest_start_s, now_s - nodes.total_start_s / nodes.num_parts
    out["jobs"] = lesser(nodes.num_parts * (1 / 8), MAX_SIZE)
    out["oldest_age"] = squash(if_less(0.0, nodes.num_parts, oldest_s, 0.0), 4 * HOUR_S)
    out["mean_age"] = squash(if_less(0.0, nodes.num_parts, mean_s, 0.0), 2 * HOUR_S)


@subkernel
def spoiling(nodes: Eight, shape: Record, survey: Survey, out: Record) -> None:
    """How near each node is to having room for a large job."""
    out["lead"] = squash(survey.most_free - nodes.gpu_free, 1.0 * WHOLE)
    out["spoils"] = nearly_empty_shares(nodes.gpu_free) * (0.0 if is_large(shape) else 1.0)
    out["spoils_for_waiting"] = load(out["spoils"], 0) * survey.large_waiting


@subkernel
def delays(nodes: Eight, now_s: float, shape: Record, survey: Survey, out: Record) -> None:
    """How far the job would put off each node's emptying."""
    size = nodes.devices * (1 / survey.most_devices)
    out["drain"] = drain(summed_ages_s(nodes.num_parts, nodes.total_start_s, now_s))
    delay = load(out["drain"], 0) * size * size
    out["delays_drain"] = if_less(shape["gpu"], nodes.devices * WHOLE, delay, 0.0)
    out["delays_waiting"] = load(out["delays_drain"], 0) * survey.large_waiting
    waiting = load(out["delays_waiting"], 0)
    out["delays_soonest"] = if_less(abs(nodes.place - survey.soonest), 1.0, waiting, 0.0)


@subkernel
def estimates(nodes: Eight, left_s: Floats, estimate_s: float, out: Record) -> None:
    """`left_s` is the time to each node's `expected_end_s`."""
    remaining_s = if_less(0.0, nodes.num_parts, greater(left_s, 0.0), 0.0)
    out["time_to_empty"] = squash(remaining_s, 2 * HOUR_S)
    out["outlasts"] = squash(greater(estimate_s - remaining_s, 0.0), HOUR_S)


@subkernel
def _centred_merits(gains: Floats) -> Floats:
    """2 tanh(gain / 2 GPUs). The library's `tanh` takes one number at a time."""
    small = gains * (1 / (2 * WHOLE * 2**_DOUBLINGS))
    above, below = small * _polynomial(_ABOVE, small * small), _polynomial(_BELOW, small * small)
    for _ in range(_DOUBLINGS):
        above, below = (above + above) * below, above * above + below * below
    return (above + above) / below


@subkernel
def _polynomial(factors: tuple[float, ...], x: Floats) -> Floats:
    value = spread(factors[0])
    for factor in factors[1:]:
        value = value * x + factor
    return value
