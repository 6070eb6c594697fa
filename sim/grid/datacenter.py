"""The datacenter's power on each phase and its models' latency, in one tick."""

import math

import numpy as np

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import normal, uniform
from rackgym.sim.grid.state import Shared, Site
from rackgym.sim.physics.serving import (
    draw_power_w,
    latency_draw,
    phase_share,
    power_draw,
    serve,
    servers_for,
)

# OpenG2G's synthetic training trace, in watts per GPU. It is scaled so that its peak is 400 W.
_COMPUTE_W, _COMMUNICATE_W, _TRAINING_SD_W = 225.0, 175.0, 50 / math.sqrt(3)
_COMPUTE_S, _COMMUNICATE_S, _STAGE_SPREAD_S = 35.0, 10.0, 5.0
_WARM_UP_S, _WARM_UP_FROM_W = 18.0, 50.0
_TRAINING_SCALE = 400 / 334.45


@subkernel
def serve_models(shared: Shared, site: Site) -> None:
    """Scale each model to its replicas, and serve a second of tokens."""
    head, has_noise, count = site.head, shared.settings[0]["noise"], len(site.services)
    head["tokens_per_s"] = 0.0
    for index, service in enumerate(site.services):
        model, point = shared.models[index], shared.points[index, service["point"]]
        servers = servers_for(model, wanted_replicas(service, head["time_s"]))
        draw = latency_draw(head["noise_key"], head["time_s"], count, index) if has_noise else 0.0
        head["tokens_per_s"] += serve(model, point, service, servers, draw)
        head["served_model_s"] += service["replicas"] > 0
        head["late_model_s"] += service["latency_s"] > model["deadline_s"]
    head["tokens"] += head["tokens_per_s"]


@subkernel
def draw_power(shared: Shared, site: Site, phases_kw: Array, fitted_kw: Array) -> None:
    """Write each phase's power, and what a controller would expect of its inference servers."""
    head, settings, count = site.head, shared.settings[0], len(site.services)
    training_w = head["training_gpus"] * _training_w_per_gpu(settings, head)
    for phase in range(3):
        draw = (
            power_draw(head["noise_key"], head["time_s"], count, phase)
            if settings["noise"]
            else 0.0
        )
        watts, fitted_w = draw_power_w(shared.points, site.services, phase, draw), 0.0
        for index, service in enumerate(site.services):
            point = shared.points[index, service["point"]]
            fitted_w += phase_share(service, phase) * service["replicas"] * point["fitted_power_w"]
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
