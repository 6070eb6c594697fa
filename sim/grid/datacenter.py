"""The datacenter's power on each phase and its models' latency, in one tick.

Each random number is addressed by its tick and purpose, so no action can shift the noise.
"""

import math

import numpy as np

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import normal, uniform
from rackgym.sim.grid.state import GPUS_PER_SERVER, Shared, Site

# OpenG2G's synthetic training trace, in watts per GPU. It is scaled so that its peak is 400 W.
_COMPUTE_W, _COMMUNICATE_W, _TRAINING_SD_W = 225.0, 175.0, 50 / math.sqrt(3)
_COMPUTE_S, _COMMUNICATE_S, _STAGE_SPREAD_S = 35.0, 10.0, 5.0
_WARM_UP_S, _WARM_UP_FROM_W = 18.0, 50.0
_TRAINING_SCALE = 400 / 334.45


@subkernel
def servers_on(service: Record, phase: int) -> int:
    """Each model deals its servers to phases A, B, C, A and so on."""
    return int((service["servers"] + 2 - phase) // 3)


@subkernel
def phase_share(service: Record, phase: int) -> float:
    """The share of a model's power that is on a phase."""
    return float(servers_on(service, phase) / max(service["servers"], 1))


@subkernel
def serve(shared: Shared, site: Site) -> None:
    """Scale each model to its replicas, and serve a second of tokens."""
    head, has_noise = site.head, shared.settings[0]["noise"]
    head["tokens_per_s"] = 0.0
    for index, service in enumerate(site.services):
        model, point = shared.models[index], shared.points[index, service["point"]]
        gpus = wanted_replicas(service, head["time_s"]) * model["gpus_per_replica"]
        service["servers"] = (gpus + GPUS_PER_SERVER - 1) // GPUS_PER_SERVER
        service["replicas"] = service["servers"] * GPUS_PER_SERVER // model["gpus_per_replica"]
        service["latency_s"] = np.nan
        if service["replicas"] > 0:
            draw = _noise(site, 3 + index) if has_noise else 0.0
            scatter_s = draw * point["latency_sd_s"] / math.sqrt(service["replicas"])
            service["latency_s"] = max(point["latency_s"] + scatter_s, 0.0)
            head["served_model_s"] += 1
            head["late_model_s"] += service["latency_s"] > model["deadline_s"]
            head["tokens_per_s"] += service["replicas"] * point["tokens_per_s"]
    head["tokens"] += head["tokens_per_s"]


@subkernel
def draw_power(shared: Shared, site: Site, phases_kw: Array, fitted_kw: Array) -> None:
    """Write each phase's power, and what a controller would expect of its inference servers."""
    settings = shared.settings[0]
    training_w = site.head["training_gpus"] * _training_w_per_gpu(settings, site.head)
    for phase in range(3):
        watts, variance, fitted_w = 0.0, 0.0, 0.0
        for index, service in enumerate(site.services):
            point, servers = shared.points[index, service["point"]], servers_on(service, phase)
            watts += servers * GPUS_PER_SERVER * point["gpu_power_w"]
            variance += servers * (GPUS_PER_SERVER * point["gpu_power_sd_w"]) ** 2
            fitted_w += phase_share(service, phase) * service["replicas"] * point["fitted_power_w"]
        if settings["noise"]:
            watts = max(watts + math.sqrt(variance) * _noise(site, phase), 0.0)
        phases_kw[phase] = settings["base_kw"] + (watts + training_w / 3) / 1000
        fitted_kw[phase] = fitted_w / 1000


def redraw_stage(head: Record, generator: np.random.Generator) -> None:
    """Draw the end of the training job's present stage anew, given that it has not come."""
    soonest_s = head["stage_start_s"] + _shortest_stage_s(head)
    age_s = min(head["time_s"], head["training_end_s"]) - head["training_start_s"]
    latest_s = soonest_s + _STAGE_SPREAD_S
    head["stage_end_s"] = generator.uniform(min(max(soonest_s, age_s), latest_s), latest_s)


@subkernel
def _shortest_stage_s(head: Record) -> float:
    return _COMPUTE_S if head["training_stages"] % 2 else _COMMUNICATE_S


@subkernel
def _noise(site: Site, purpose: int) -> float:
    """Purposes 0 to 2 are the phases' power, and the rest are the models' latency."""
    head = site.head
    return normal(head["noise_key"], head["time_s"] * (3 + len(site.services)) + purpose)


@subkernel
def wanted_replicas(service: Record, time_s: int) -> int:
    """Where a model's ramp stands."""
    start_s, end_s = service["ramp_start_s"], service["ramp_end_s"]
    if time_s >= end_s:
        return int(service["final_replicas"])
    if time_s <= start_s:
        return int(service["initial_replicas"])
    change = service["final_replicas"] - service["initial_replicas"]
    return int(
        np.rint(service["initial_replicas"] + (time_s - start_s) / (end_s - start_s) * change)
    )


@subkernel
def _training_w_per_gpu(settings: Record, head: Record) -> float:
    if not head["training_start_s"] <= head["time_s"] <= head["training_end_s"]:
        return 0.0
    if settings["training_w_per_gpu"] > 0:
        return float(settings["training_w_per_gpu"])
    key, age_s = head["training_key"], head["time_s"] - head["training_start_s"]
    while head["stage_end_s"] <= age_s:
        head["training_stages"] += 1
        # Stage lengths take the negative counters, which the ticks' draws leave free.
        spread = uniform(key, -1 - head["training_stages"]) if settings["noise"] else 0.5
        head["stage_start_s"] = head["stage_end_s"]
        head["stage_end_s"] += _shortest_stage_s(head) + _STAGE_SPREAD_S * spread
    watts = _COMPUTE_W if head["training_stages"] % 2 else _COMMUNICATE_W
    if settings["noise"]:
        watts += _TRAINING_SD_W * normal(key, head["time_s"])
    if age_s < _WARM_UP_S:
        watts = min(watts, _WARM_UP_FROM_W + (_COMPUTE_W - _WARM_UP_FROM_W) * age_s / _WARM_UP_S)
    return _TRAINING_SCALE * max(watts, 0.0)
