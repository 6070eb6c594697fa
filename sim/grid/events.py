"""A scenario's ramps and its training job, as an episode's records hold them.

A `head` has the fields of `EVENT_FIELDS`, and each model's `service` those of `RAMP_FIELDS`.
"""

import math

import numpy as np

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import Episode, Key, normal, uniform
from rackgym.sim.grid.scenario import Scenario
from rackgym.sim.grid.workload import Events, GridWorkload, Past, Period

EVENT_FIELDS = {
    "time_s": np.int64,  # of the last tick
    "noise_key": np.uint64,
    "training_key": np.uint64,
    "training_gpus": np.float64,
    "training_start_s": np.float64,
    "training_end_s": np.float64,
    "training_stages": np.int64,  # begun so far; the odd ones compute
    "stage_start_s": np.float64,  # since the job began, as is the next
    "stage_end_s": np.float64,
}
RAMP_FIELDS = dict.fromkeys(
    ("initial_replicas", "final_replicas", "ramp_start_s", "ramp_end_s"), np.float64
)

# OpenG2G's synthetic training trace, in watts per GPU. It is scaled so that its peak is 400 W.
_COMPUTE_W, _COMMUNICATE_W, _TRAINING_SD_W = 225.0, 175.0, 50 / math.sqrt(3)
_COMPUTE_S, _COMMUNICATE_S, _STAGE_SPREAD_S = 35.0, 10.0, 5.0
_WARM_UP_S, _WARM_UP_FROM_W = 18.0, 50.0
_TRAINING_SCALE = 400 / 334.45


def noise_keys(episode: Episode) -> tuple[Key, Key]:
    """Of the servers, and of the training job."""
    return episode.key("noise"), episode.key("training")


def begin_events(
    head: Record, services: Array, scenario: Scenario, events: Events, keys: tuple[Key, Key]
) -> None:
    """Write a draw and its `noise_keys` into zeroed records."""
    head["noise_key"], head["training_key"] = keys
    head["training_start_s"], head["training_end_s"] = events.training
    head["training_gpus"] = events.training_gpus
    for service, model, (ramp, share) in zip(services, scenario.models, events.ramps, strict=True):
        service["initial_replicas"] = model.replicas
        service["final_replicas"] = round(share * model.replicas)
        service["ramp_start_s"], service["ramp_end_s"] = ramp


def redraw_events(head: Record, services: Array, workload: GridWorkload, episode: Episode) -> None:
    """Replace the noise, and what has not yet shown of the events."""
    now_s, models = int(head["time_s"]), workload.scenario.models
    training = _seen(head["training_start_s"], head["training_end_s"], now_s)
    ramps = [
        (
            _seen(each["ramp_start_s"], each["ramp_end_s"], now_s),
            wanted_replicas(each, now_s) / model.replicas,
        )
        for each, model in zip(services, models, strict=True)
    ]
    gpus = head["training_gpus"] if training.start_s <= now_s else 0.0
    future = workload.future(Past(now_s, training, gpus, ramps), episode)
    head["noise_key"], head["training_key"] = noise_keys(episode)
    head["training_start_s"], head["training_end_s"] = future.training
    head["training_gpus"] = future.training_gpus
    if workload.scenario.noise and head["training_stages"]:
        _redraw_stage(head, episode.generator("stage"))
    for service, model, (ramp, share) in zip(services, models, future.ramps, strict=True):
        _bend_ramp(service, now_s, ramp, round(share * model.replicas))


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
def training_w_per_gpu(settings: Record, head: Record) -> float:
    """What the training job draws in this tick."""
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


def _redraw_stage(head: Record, generator: np.random.Generator) -> None:
    """Draw the end of the training job's present stage anew, given that it has not come."""
    soonest_s = head["stage_start_s"] + _shortest_stage_s(head)
    age_s = min(head["time_s"], head["training_end_s"]) - head["training_start_s"]
    latest_s = soonest_s + _STAGE_SPREAD_S
    head["stage_end_s"] = generator.uniform(min(max(soonest_s, age_s), latest_s), latest_s)


@subkernel
def _shortest_stage_s(head: Record) -> float:
    return _COMPUTE_S if head["training_stages"] % 2 else _COMMUNICATE_S


def _seen(start_s: float, end_s: float, now_s: int) -> Period:
    return Period(start_s if start_s <= now_s else np.inf, end_s if end_s <= now_s else np.inf)


def _bend_ramp(service: Record, now_s: int, ramp: Period, final_replicas: int) -> None:
    """Give a ramp another end. One that is under way goes there from the present replicas."""
    is_fixed = (service["ramp_end_s"], service["final_replicas"]) == (ramp.end_s, final_replicas)
    if ramp.start_s < now_s < ramp.end_s and not is_fixed:
        done = (now_s - ramp.start_s) / (ramp.end_s - ramp.start_s)
        present = wanted_replicas(service, now_s)
        service["initial_replicas"] = (present - done * final_replicas) / (1 - done)
    service["ramp_start_s"], service["ramp_end_s"] = ramp
    service["final_replicas"] = final_replicas
