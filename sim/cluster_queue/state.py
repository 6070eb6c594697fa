"""The simulator's records. Nodes and shapes are the cluster's, so `gpu` is in milli-GPUs."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.state import SHAPE
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined, subkernel
from rackgym.sim.core.prefetch import prefetch

BIN_EDGES_S = np.array([0.0, *2.0 ** np.arange(4, 23)])
"""Durations and progress are binned by these. The last bin also takes all that is longer."""
NUM_BINS = len(BIN_EDGES_S) - 1
NUM_CLASSES = 4
"""Jobs of up to 1 GPU, of 2 to 7, of 8, and of more."""
WAITING, RUNNING, ENDED = range(3)

KIND = record_type(  # All that decides where a job can run and whom it may pre-empt.
    shape=SHAPE,
    gpu=np.int64,  # over all its nodes
    size=np.float64,  # the same in GPUs, but never 0
    weight=np.float64,  # of its wait
    key_scale=np.float64,  # size ** 0.75 / weight
    size_class=np.int32,
    priority=np.int32,
    group=np.int32,
)
ARRIVAL = record_type(
    submit_s=np.float64,
    duration_s=np.float64,
    kind=np.int32,
    user=np.int32,
    row=np.int64,  # in its log
    group=np.int32,  # These two are the log's; its kind has them only where they matter.
    priority=np.int32,
)
JOB = record_type(  # A job that has arrived.
    submit_s=np.float64,
    duration_s=np.float64,
    progress_s=np.float64,  # when it last started or stopped
    debt_s=np.float64,  # restart time that it had yet to spend then
    since_s=np.float64,  # when that was
    slowdown=np.float64,
    next_bin_s=np.float64,  # when it will reach its next bin
    protected_until_s=np.float64,
    wait_weight=np.float64,  # 0 if it is not counted
    wait_rate=np.float64,  # what it now adds to the head's
    rank_s=np.float64,  # as last appraised
    value=np.float64,
    kind=np.int32,
    user=np.int32,
    profile=np.int32,
    first_part=np.int32,
    next=np.int32,  # in its cohort
    preemptions=np.int32,
    bin=np.int32,
    status=np.int32,
)
PART = record_type(node=np.int32, device_bits=np.int32)  # Where a job last ran, node by node.
COHORT = record_type(  # Waiting jobs of one kind, user and bin. Only an oracle tells them apart.
    key=np.float64,
    leader=np.int64,  # the job that the key is for
    oldest=np.int64,
    newest=np.int64,
    count=np.int32,
    kind=np.int32,
    profile=np.int32,
    bin=np.int32,
)
USER = record_type(waiting=np.int32, running=np.int32, profiles=(np.int32, NUM_CLASSES))
PROFILE = record_type(  # What ended jobs say about one user's jobs of one size class.
    log_estimate=np.float64,
    last_duration_s=np.float64,
    history=np.float64,  # the histogram's total
    least_progress_s=np.float64,  # among those that run, as last observed
    size_class=np.int64,
    histogram=(np.float64, NUM_BINS),
    ranks_s=(np.float64, NUM_BINS),  # 0 until someone asks
)
GROUP = record_type(quota=np.float64, gpu=np.int64)
OFFER = record_type(  # A candidate, as last observed.
    job=np.int64,
    first_item=np.int64,  # in `plan_items`: its nodes, then its victims
    num_victims=np.int64,
)
STINT = record_type(  # One run of a job on one node, for pictures.
    job=np.int32,
    node=np.int32,
    device_bits=np.int32,
    is_cut_short=np.bool_,
    start_s=np.float64,
    end_s=np.float64,
)
RULES = record_type(
    preemption=np.bool_,
    restart_s=np.float64,
    min_run_s=np.float64,
    cross_rack_slowdown=np.float64,
    nodes_per_rack=np.int64,
    mean_uptime_s=np.float64,  # of one node; infinite without failures
    repair_s=np.float64,
    checkpoint_s=np.float64,
)
HEAD = record_type(  # An episode's scalars.
    rules=RULES,
    key=np.uint64,
    log=np.int64,  # which of the workload's logs it is from
    num_nodes=np.int64,
    gpu=np.int64,
    gpu_free=np.int64,
    gpu_down=np.int64,
    nodes_down=np.int64,
    # Progress.
    now_s=np.float64,
    finished=np.bool_,
    first_counted=np.int64,
    end_counted=np.int64,
    counted_left=np.int64,  # that have not ended
    num_arrivals=np.int64,
    next_job=np.int64,
    num_waiting=np.int64,
    gpu_waiting=np.int64,
    num_running=np.int64,
    num_cohorts=np.int64,
    num_events=np.int64,
    num_profiles=np.int64,
    num_parts=np.int64,
    num_plan_items=np.int64,
    num_stints=np.int64,
    most_parts=np.int64,  # of all the episode's jobs
    idle_decisions=np.int64,  # that risked a stall, since a job last arrived or ended
    # Totals of the counted jobs, or over the time in which they arrive.
    wait_rate=np.float64,
    wait_s=np.float64,
    arriving_s=np.float64,
    allocated_gpu_s=np.float64,
    unrunnable_jobs=np.int64,
)


class State(NamedTuple):
    """A batch of clusters. All but `kinds` have the slot as their first axis."""

    heads: Array
    nodes: Array
    arrivals: Array
    jobs: Array
    parts: Array
    running: Array
    cohorts: Array
    events: Array
    users: Array
    profiles: Array
    groups: Array
    offers: Array
    plan_items: Array
    stints: Array
    kinds: Array


class Cluster(NamedTuple):
    """One slot of a `State`."""

    head: Record
    nodes: Array
    arrivals: Array  # in order; a job's index is its place here
    jobs: Array
    parts: Array
    running: Array  # job indices, ascending
    cohorts: Array
    events: Array  # a heap
    users: Array
    profiles: Array  # those of the size classes come first
    groups: Array
    stints: Array
    kinds: Array


@inlined
def cluster_at(state: State, slot: int) -> Cluster:
    """A view of one slot."""
    head = state.heads[slot]
    return Cluster(
        head,
        state.nodes[slot, : head["num_nodes"]],
        state.arrivals[slot],
        state.jobs[slot],
        state.parts[slot],
        state.running[slot],
        state.cohorts[slot],
        state.events[slot],
        state.users[slot],
        state.profiles[slot],
        state.groups[slot],
        state.stints[slot],
        state.kinds,
    )


@subkernel
def prefetch_slot(state: State, slot: int) -> None:
    """Its nodes and running jobs."""
    head, jobs = state.heads[slot], state.jobs[slot]
    prefetch(state.nodes[slot, : head["num_nodes"]])
    prefetch(state.cohorts[slot, : head["num_cohorts"]])
    for index in state.running[slot, : head["num_running"]]:
        prefetch(jobs[index : index + 1])


@subkernel
def prefetch_details(state: State, slot: int) -> None:
    """What planning reads besides. Finding it needs what `prefetch_slot` has loaded."""
    head, jobs, profiles = state.heads[slot], state.jobs[slot], state.profiles[slot]
    for index in state.running[slot, : head["num_running"]]:
        job = jobs[index]
        prefetch(state.parts[slot, job["first_part"] : job["first_part"] + 1])
        _prefetch_profile(profiles[job["profile"]], job["bin"])
    for cohort in state.cohorts[slot, : head["num_cohorts"]]:
        prefetch(jobs[cohort["oldest"] : cohort["oldest"] + 1])
        _prefetch_profile(profiles[cohort["profile"]], cohort["bin"])


@subkernel
def _prefetch_profile(profile: Record, reached: int) -> None:
    prefetch(profile["histogram"][:1])  # The scalars lie just before it.
    prefetch(profile["ranks_s"][reached : reached + 1])
