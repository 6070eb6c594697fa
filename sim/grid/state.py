"""The simulator's records. A tick is one second, so a sum over ticks is an integral."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.grid.events import EVENT_FIELDS, RAMP_FIELDS
from rackgym.sim.physics.power_flow import Network
from rackgym.sim.physics.serving import SERVICE_FIELDS

RECENT_TICKS = 20

SETTINGS = record_type(
    duration_s=np.int64,
    control_period_s=np.int64,
    noise=np.bool_,
    base_kw=np.float64,  # on each phase
    training_w_per_gpu=np.float64,  # 0 for the alternating pattern
    low_pu=np.float64,
    high_pu=np.float64,
)
HEAD = record_type(
    **EVENT_FIELDS,
    finished=np.bool_,
    diverged=np.bool_,
    tap_setting=np.int64,
    min_pu=np.float64,  # over the monitored nodes, in the last tick
    max_pu=np.float64,
    lowest_node=np.int64,  # among the monitored ones
    highest_node=np.int64,
    violation_pu=np.float64,
    tokens_per_s=np.float64,
    # Over the episode so far.
    tokens=np.float64,
    under_pu_s=np.float64,
    over_pu_s=np.float64,
    violation_time_s=np.int64,
    lowest_pu=np.float64,
    highest_pu=np.float64,
    served_model_s=np.int64,
    late_model_s=np.int64,
    batch_changes=np.int64,
    rungs_moved=np.float64,
)
SERVICE = record_type(  # One model in one episode.
    **SERVICE_FIELDS,  # Its point is a rung, or past the ladder for an initial size not on it.
    **RAMP_FIELDS,
    phase_replicas=(np.float64, 3),  # by the share of its servers on each phase
)
LATENESS = record_type(served_s=np.float64, late_s=np.float64)  # One model at one batch size.
RECENT = record_type(min_pu=np.float64, fitted_kw=(np.float64, 3))
TICK_LOG = record_type(power_kw=(np.float64, 3), tokens_per_s=np.float64)
SERVICE_LOG = record_type(batch=np.int32, replicas=np.int32, latency_s=np.float64)


class Shared(NamedTuple):
    """What all episodes share."""

    settings: Array  # one record
    models: Array
    points: Array  # [model, point]
    shapes: Array  # [tick, neighbour]
    tap_times_s: Array
    monitored: Array
    network: Network
    probe_u: Array  # Scratch space for measuring sensitivities.
    probe_v: Array


class State(NamedTuple):
    """Every episode's arrays. The first axis is the slot."""

    heads: Array
    services: Array
    lateness: Array  # [model, point]
    peaks_kw: Array
    attached_kw: Array  # phases A, B and C of the datacenter, then of each neighbour
    u: Array  # where the next solve starts
    voltages: Array
    sensitivities: Array  # [monitored node, phase], in pu for each kW of the datacenter
    recent: Array  # tick t is at t % RECENT_TICKS
    tick_log: Array  # The logs have a row for each tick, or no rows.
    service_log: Array
    voltage_log: Array


class Site(NamedTuple):
    """The part of one slot that controllers read."""

    head: Record
    services: Array
    voltages: Array


@inlined
def site_at(state: State, slot: int) -> Site:
    """One slot."""
    return Site(state.heads[slot], state.services[slot], state.voltages[slot])


@subkernel
def prefetch_site(state: State, slot: int) -> None:
    """Ask for what both a tick and an observation read."""
    prefetch(state.heads[slot : slot + 1])
    prefetch(state.services[slot])
    prefetch(state.voltages[slot])
    prefetch(state.lateness[slot])
