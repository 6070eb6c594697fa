"""What inference servers draw and deliver in one tick.

A *service* is one model in one episode: a record with at least the fields of `SERVICE_FIELDS`.
Each random number is addressed by its tick and purpose, so no action can shift the noise.
"""

import math
from collections.abc import Sequence

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import Key, normal
from rackgym.sim.physics.profiles import OperatingPoint, Profile

GPUS_PER_SERVER = 8
_LARGEST_DRAW = 9.0  # From 53 random bits, `normal` makes at most 8.6.

MODEL = record_type(
    gpus_per_replica=np.int64,
    deadline_s=np.float64,
    power_fit=(np.float64, 4),
    latency_fit=(np.float64, 4),
    throughput_fit=(np.float64, 4),
)
POINT = record_type(log2_batch=np.float64, **dict.fromkeys(OperatingPoint._fields, np.float64))
SERVICE_FIELDS = {
    "point": np.int64,  # in the table of points
    "servers": np.int64,
    "replicas": np.int64,  # as many as fit on those servers
    "latency_s": np.float64,  # NaN without replicas
}


def tabulate(profiles: Sequence[Profile], batches: Sequence[int]) -> tuple[Array, Array]:
    """A MODEL record for each profile, and [model, batch size] POINT records."""
    models = [(each.gpus_per_replica, each.deadline_ms / 1000, *each.fits) for each in profiles]
    points = [[(math.log2(batch), *each.at(batch)) for batch in batches] for each in profiles]
    return np.array(models, MODEL), np.array(points, POINT)


@subkernel
def servers_for(model: Record, replicas: int) -> int:
    """The fewest that hold so many replicas."""
    return int((replicas * model["gpus_per_replica"] + GPUS_PER_SERVER - 1) // GPUS_PER_SERVER)


@subkernel
def replicas_on(model: Record, servers: int) -> int:
    """As many as fit."""
    return int(servers * GPUS_PER_SERVER // model["gpus_per_replica"])


@subkernel
def servers_on(service: Record, phase: int) -> int:
    """Each model deals its servers to phases A, B, C, A and so on."""
    return int((service["servers"] + 2 - phase) // 3)


@subkernel
def phase_share(service: Record, phase: int) -> float:
    """The share of a model's power that is on a phase."""
    return float(servers_on(service, phase) / max(service["servers"], 1))


@subkernel
def serve(model: Record, point: Record, service: Record, servers: int, draw: float) -> float:
    """Run a model on `servers`, with a normal `draw` for its latency. Return its tokens/s."""
    service["servers"], service["replicas"] = servers, replicas_on(model, servers)
    service["latency_s"] = np.nan
    if service["replicas"] > 0:
        scatter_s = draw * point["latency_sd_s"] / math.sqrt(service["replicas"])
        service["latency_s"] = max(point["latency_s"] + scatter_s, 0.0)
    return float(service["replicas"] * point["tokens_per_s"])


@subkernel
def can_cross_deadline(model: Record, point: Record, replicas: int) -> bool:
    """Whether any draw could put the latency of at least so many replicas on its other side."""
    gap_s, reach_s = model["deadline_s"] - point["latency_s"], _LARGEST_DRAW * point["latency_sd_s"]
    return bool(replicas * gap_s * gap_s <= reach_s * reach_s)


@subkernel
def draw_power_w(points: Array, services: Array, phase: int, draw: float) -> float:
    """What the serving GPUs on a phase draw, given a normal `draw`."""
    watts, variance = 0.0, 0.0
    for index, service in enumerate(services):
        point, servers = points[index, service["point"]], servers_on(service, phase)
        watts += servers * GPUS_PER_SERVER * point["gpu_power_w"]
        variance += servers * (GPUS_PER_SERVER * point["gpu_power_sd_w"]) ** 2
    return max(watts + math.sqrt(variance) * draw, 0.0)


@subkernel
def power_draw(key: Key, tick: int, num_models: int, phase: int) -> float:
    """The normal draw for `draw_power_w`."""
    return normal(key, tick * (3 + num_models) + phase)


@subkernel
def latency_draw(key: Key, tick: int, num_models: int, model: int) -> float:
    """The normal draw for `serve`."""
    return normal(key, tick * (3 + num_models) + 3 + model)
