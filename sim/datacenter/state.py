"""The simulator's records. A *load* is a model or a pool, and the models come first."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined
from rackgym.sim.grid.events import EVENT_FIELDS, RAMP_FIELDS
from rackgym.sim.physics.power_flow import Network
from rackgym.sim.physics.profiles import NUM_RUNGS
from rackgym.sim.physics.serving import SERVICE_FIELDS

KEPT_SHARES = np.array([*[1.0] * NUM_RUNGS, 0.85, 0.7, 0.55, 0.4, 0.25])
"""Of a model's servers, by point. The first points are the ladder, and the rest park servers."""
PAUSE = 0
"""A pool's first point. The others are its caps, from the lowest up."""

SETTINGS = record_type(
    tick_s=np.int64,
    noise=np.bool_,
    gpus=np.float64,  # installed
    connection_kw=np.float64,
    floor_kw=np.float64,  # IT power with every GPU idle
    idle_w=np.float64,
    rated_kw=np.float64,
    has_cooling=np.bool_,
    restart_s=np.float64,
    demand_noise=np.float64,
    demand_memory=np.float64,  # its correlation from tick to tick
    training_w_per_gpu=np.float64,  # of the scenario's fixed training job, as in grid-v0
    low_pu=np.float64,
    high_pu=np.float64,
)
FLEET = record_type(gpus=np.float64, num_points=np.int64, best=np.int64)  # One load.
CAP = record_type(cap_w=np.float64, power_w=np.float64, speed=np.float64)
HEAD = record_type(
    **EVENT_FIELDS,
    tick=np.int64,  # the last one
    finished=np.bool_,
    diverged=np.bool_,
    demand_noise=np.float64,
    budget_change_kw=np.float64,  # of the voltage budget, in the last tick
    budget_swing_kw=np.float64,  # a running mean of that change's size
    power_swing_kw=np.float64,  # the same of the power, over ticks in which no point changed
    steady_ticks=np.int64,  # how many those were
    usual_unsteered_kw=np.float64,  # a running mean of the power that no point changes
    # Over the episode so far.
    tokens=np.float64,
    arrived_gpus=np.float64,
    violation_pu_s=np.float64,
    excess_kwh=np.float64,
    breach_s=np.float64,
    point_changes=np.int64,
    energy_kwh=np.float64,
    cooling_kwh=np.float64,
    cost_usd=np.float64,
    co2_t=np.float64,
)
READING = record_type(  # The site's meters in one tick.
    power_kw=np.float64,  # the sum of the next four
    inference_kw=np.float64,  # of the GPUs that serve
    training_kw=np.float64,  # of those that jobs hold
    base_kw=np.float64,  # of hosts, idle GPUs and all else but cooling
    cooling_kw=np.float64,
    steered_kw=np.float64,  # what the loads' points add to the idle site, without noise
    limit_kw=np.float64,
    voltage_budget_kw=np.float64,  # the power at which a voltage would leave the band
    min_voltage_pu=np.float64,
    max_voltage_pu=np.float64,
    under_pu=np.float64,  # summed over the nodes, as is the next
    over_pu=np.float64,
    tokens_per_s=np.float64,
)
LOAD = record_type(
    point=np.int64,
    gpus=np.float64,  # that a model wanted in the last tick, or that a pool's jobs hold now
    waiting_gpus=np.float64,
    lost_gpus=np.float64,  # whose tokens were lost, or whose jobs were delayed, in the last tick
    restart_left_s=np.float64,
    wanted_gpu_s=np.float64,  # of a model, so far
    lost_gpu_s=np.float64,
)
SERVICE = record_type(**SERVICE_FIELDS, **RAMP_FIELDS, wanted_servers=np.int64)


class Shared(NamedTuple):
    """What all episodes share."""

    settings: Array  # one record
    fleets: Array
    models: Array
    points: Array  # [model, point]
    caps: Array  # [pool, point]
    shapes: Array  # [tick, neighbour]
    tap_settings: Array  # [tick]
    monitored: Array  # empty without a feeder
    network: Network
    probe_u: Array  # Scratch space for measuring sensitivities.
    probe_v: Array


class State(NamedTuple):
    """Every episode's arrays but its pools'. The first axis is the slot."""

    heads: Array
    readings: Array
    loads: Array
    services: Array
    days: Array
    conditions: Array  # [tick]
    peaks_kw: Array
    serving_kw: Array  # the inference GPUs' power on each phase
    attached_kw: Array  # phases A, B and C of the site, of each neighbour, and of the surge
    u: Array  # where the next solve starts
    voltages: Array
    drops_pu_per_kw: Array  # how each monitored voltage falls with the site's power
    plans: Array  # [candidate, load]: sets of points, for a decision to choose among
    reading_log: Array  # The logs have a row for each tick, or no rows.
    load_log: Array


class Site(NamedTuple):
    """One slot."""

    head: Record
    reading: Record
    loads: Array
    services: Array
    conditions: Array
    peaks_kw: Array
    serving_kw: Array
    attached_kw: Array
    u: Array
    voltages: Array
    drops_pu_per_kw: Array
    reading_log: Array
    load_log: Array


@inlined
def site_at(state: State, slot: int) -> Site:
    """A view of one slot."""
    return Site(
        state.heads[slot],
        state.readings[slot],
        state.loads[slot],
        state.services[slot],
        state.conditions[slot],
        state.peaks_kw[slot],
        state.serving_kw[slot],
        state.attached_kw[slot],
        state.u[slot],
        state.voltages[slot],
        state.drops_pu_per_kw[slot],
        state.reading_log[slot],
        state.load_log[slot],
    )
