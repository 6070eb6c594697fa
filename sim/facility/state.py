"""The simulator's records. Times are whole seconds from the workload's origin."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined, subkernel
from rackgym.sim.core.references import by_reference

NEVER = 2**52
"""A time that no episode reaches, and a power that no machine draws."""
SLOWDOWN_FLOOR_S = 10
PRICE, CARBON, WEATHER = range(3)

JOB = record_type(
    submit_s=np.int64,
    run_s=np.int64,  # hidden from policies
    estimate_s=np.int64,  # its time limit, so never below run_s
    start_s=np.int64,  # NONE until it starts
    recorded_start_s=np.int64,  # NONE if the log has none
    priority=np.float64,
    peak_w=np.int64,  # what the cap charges: its highest sample, rounded up
    added_w=np.float64,  # above idle, at its present sample
    first_sample=np.int64,
    num_samples=np.int32,
    nodes=np.int32,
    row=np.int32,  # in the log
    shelf=np.int32,  # its box: see queue.py
)
_SIZES = dict.fromkeys(("nodes", "estimate_s", "peak_w"), np.int64)
BOX = record_type(  # Some waiting jobs. The fields of their extremes have the names of a job's.
    least=record_type(**_SIZES, submit_s=np.int64, recorded_start_s=np.int64),
    most=record_type(**_SIZES, priority=np.float64),
    oldest=np.int64,  # NEVER if there is none
    count=np.int64,
    shortness=np.float64,  # the sum of 1 / time limit in hours
)
STEP = record_type(time_s=np.int64, value=np.float64)
READING = record_type(  # Where an episode stands in one signal.
    first_step=np.int64,
    end_step=np.int64,
    period_s=np.int64,
    zero_s=np.int64,
    mean=np.float64,
    value=np.float64,
    next_step=np.int64,  # counted from `first_step`
    next_value=np.float64,
    until_s=np.int64,
)
HEAD = record_type(  # An episode's scalars.
    # The machine and its rules.
    num_nodes=np.int64,
    idle_w=np.float64,
    full_w=np.float64,  # IT power at full use
    pumps_w=np.float64,
    room_w=np.int64,  # from idle power up to the cap
    age_limit_s=np.int64,
    reserves=np.bool_,
    sample_period_s=np.int64,
    # Progress.
    origin_s=np.int64,  # on the wall clock
    begin_s=np.int64,
    now_s=np.int64,
    stop_s=np.int64,
    finished=np.bool_,
    num_jobs=np.int64,
    num_carried=np.int64,  # the first jobs, which were running when the episode began
    first_counted=np.int64,
    end_counted=np.int64,
    window_end_s=np.int64,  # NEVER unless the episode is a window of a log that goes on
    next_job=np.int64,
    queue_start=np.int64,
    num_waiting=np.int64,
    queued_node_s=np.float64,  # by the time limits
    num_shelves=np.int64,  # 0 until the queue has grown long
    counted_waiting=np.int64,
    counted_running=np.int64,
    counted_w=np.float64,  # the counted jobs' part of `added_w`
    num_running=np.int64,
    free_nodes=np.int64,
    free_w=np.int64,
    added_w=np.float64,
    slowdown_per_s=np.float64,  # how fast the queue's slowdowns grow
    # The reservation of the oldest job, once it is past the age limit.
    overdue=np.int64,
    shadow_s=np.int64,
    spare_nodes=np.int64,
    spare_w=np.int64,
    # Totals. A window is charged for its counted jobs, and for idle power while they arrive.
    slowdown=np.float64,
    wait_s=np.float64,
    busy_node_s=np.float64,
    machine_kwh=np.float64,  # all IT energy, charged or not
    it_kwh=np.float64,
    plant_kwh=np.float64,
    it_usd=np.float64,
    plant_usd=np.float64,
    it_co2_t=np.float64,
    plant_co2_t=np.float64,
    lowest_w=np.float64,
    highest_w=np.float64,
    overtakes=np.int64,
    late_starts=np.int64,
    unrunnable_jobs=np.int64,
    has_fmu_totals=np.bool_,
)


@by_reference
class State(NamedTuple):
    """A batch of facilities. The arrays before `steps` have the slot as their first axis."""

    heads: Array
    readings: Array
    jobs: Array
    queue: Array
    shelves: Array
    boxes: Array
    by_size: Array  # working space, to sort the jobs in
    running: Array
    events: Array
    offered: Array  # the job number of each candidate, as last observed
    steps: Array  # of all three signals
    samples_w: Array  # what one node adds, for each sample of the log


class Facility(NamedTuple):
    """One slot of a `State`."""

    head: Record
    readings: Array  # by PRICE, CARBON and WEATHER
    jobs: Array  # in order of submission
    queue: Array  # These three are read through queue.py.
    shelves: Array
    boxes: Array
    running: Array  # job numbers, by the end of their time limit
    events: Array  # a heap: each running job's next power sample, or its end
    steps: Array
    samples_w: Array


class Reservation(NamedTuple):
    """When a job can start at the latest, and what will be left beside it then."""

    shadow_s: int
    spare_nodes: int
    spare_w: int


@subkernel
def is_counted(head: Record, number: int) -> bool:
    """Whether the job belongs to the episode's reward and metrics."""
    return bool(head["first_counted"] <= number < head["end_counted"])


@subkernel
def has_arrivals(head: Record) -> bool:
    """Uncounted jobs keep coming only while a counted one waits."""
    is_open = head["next_job"] < head["end_counted"] or head["counted_waiting"] > 0
    return bool(is_open and head["next_job"] < head["num_jobs"])


@inlined
def facility_at(state: State, slot: int) -> Facility:
    """A view of one slot."""
    return Facility(
        state.heads[slot],
        state.readings[slot],
        state.jobs[slot],
        state.queue[slot],
        state.shelves[slot],
        state.boxes[slot],
        state.running[slot],
        state.events[slot],
        state.steps,
        state.samples_w,
    )
