"""The simulator's records. CPU is in milli-cores, memory in MiB and GPU in milli-GPUs."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.bits import MOST_BITS
from rackgym.sim.core.kernel import inlined, subkernel
from rackgym.sim.core.references import by_reference

WHOLE = 1000
"""One device, in milli-GPUs."""
LARGE_JOB_GPUS = 4
ANY_MODEL = -1
SERIES_POINTS = 400

# Which device a sharing job takes when the policy names only a node.
TIGHTEST, FGD_DEVICE, RANDOM_DEVICE = range(3)
DEVICE_RULES = {"tightest": TIGHTEST, "fgd": FGD_DEVICE, "random": RANDOM_DEVICE}

SHAPE = record_type(  # What a job asks of each of its nodes.
    cpu=np.int32,
    memory=np.int32,
    devices=np.int32,
    share=np.int32,  # of each device
    gpu=np.int32,  # devices x share
    whole_devices=np.int32,  # 0 for a sharing job
    num_nodes=np.int32,
    models=np.int64,  # bit m is set if GPU model m will do
)
NODE = record_type(
    cpu_free=np.int32,
    memory_free=np.int32,
    gpu_free=np.int32,
    idle_devices=np.int16,
    largest_share=np.int16,  # the most that is free on any one device
    model=np.int16,
    devices=np.int16,
    claimed_by=np.int32,  # the last multi-node job to take this node
    share_free=(np.int16, MAX_GPUS_PER_NODE),
    fragments=np.int64,  # F, times the number of typical jobs so that it stays exact
    cpu=np.int32,
    memory=np.int32,
    row=np.int32,  # in the node list; nodes are shuffled, and ties go to the earlier one
    first_part=np.int32,
    num_parts=np.int32,
    is_target=np.bool_,  # in the current rescheduling round
    is_source=np.bool_,
    oldest_start_s=np.float64,
    total_start_s=np.float64,
    expected_end_s=np.float64,  # of its last job, by the estimates; a past time may be any
)
NODE_COLUMNS = record_type(  # Of a block of nodes: see node_columns.py.
    cpu_free=(np.int32, MOST_BITS),
    memory_free=(np.int32, MOST_BITS),
    gpu_room=(np.int16, MOST_BITS),  # the most that one job could get
    gpu_free=(np.int16, MOST_BITS),
    num_parts=(np.int32, MOST_BITS),
    total_start_s=(np.float64, MOST_BITS),  # -inf, unless of the largest size and not full
    emptiness=np.int64,  # the sum of their free milli-GPUs, up to 8 GPUs, to the fourth
)
JOB = record_type(
    arrival_s=np.float64,
    duration_s=np.float32,
    estimate_s=np.float32,
    wait_s=np.float32,  # NaN until it starts
    shape=np.int32,  # NONE if not even the empty cluster could run it
    node=np.int32,  # its first node
    row=np.int32,  # in the log
    behind=np.int32,  # while it waits: the next job in its line
    holds=np.int32,
)
POOLED = record_type(  # A job of the log, as a mix draws it.
    duration_s=np.float32,  # NaN where the log has none
    estimate_s=np.float32,
    gap_s=np.float32,  # since the job before it
    shape=np.int32,
    row=np.int32,
)
MIX = record_type(  # How an episode draws the jobs that were not given to it.
    key=np.uint64,
    first_pooled=np.int64,
    num_pooled=np.int64,
    mean_gap_s=np.float64,  # NaN to take the pool in its order and rhythm, from a random place
    max_duration_s=np.float64,
    estimate_error=np.float64,  # NaN to take the pool's estimates
    clock_s=np.float64,  # when the last drawn job arrives
)
PLACEMENT = record_type(  # Where and when a job took one node.
    job=np.int32,
    node=np.int32,
    device_bits=np.int32,
    arrivals=np.int32,  # how many jobs had arrived by then
    start_s=np.float64,
)
LINE = record_type(  # The waiting jobs of one shape, linked oldest first.
    shape=np.int32,
    first=np.int32,
    last=np.int32,
    next=np.int32,  # the next that this pass may offer
    ahead=np.int32,  # the job before that one
    lacked_room=np.bool_,  # when last tried, so only nodes freed since then need a look
)
PART = record_type(  # What one running job holds on one node.
    job=np.int32,
    shape=np.int32,
    node=np.int32,
    device_bits=np.int32,
    next=np.int32,  # on the same node, or in the list of unused parts
    previous=np.int32,
    moved_after=np.int32,  # while the rescheduler tries moves: the part that it moved before
    home_bits=np.int32,  # and this one's earlier `device_bits`
    start_s=np.float64,
    end_s=np.float64,
    expected_end_s=np.float64,
)
SAMPLE = record_type(
    time_s=np.float64,
    arrived_gpus=np.float64,
    allocated_gpus=np.float64,
    fragmented_gpus=np.float64,
    waiting_jobs=np.int64,
)
HEAD = record_type(  # An episode's scalars.
    # Rules.
    rejects=np.bool_,
    device_rule=np.int64,
    max_holds=np.int64,
    key=np.uint64,
    typical=np.int64,  # which table of typical jobs defines F
    mix=MIX,
    re_time_s=np.float64,
    re_num=np.int64,
    util_threshold=np.float64,
    pause_s=np.float64,
    # Capacity and its use.
    cpu=np.int64,
    gpu=np.int64,
    most_devices=np.int64,  # on one node
    cpu_free=np.int64,
    gpu_free=np.int64,
    fragments=np.int64,
    # Progress.
    now_s=np.float64,
    takeover_s=np.float64,
    next_round_s=np.float64,
    takeover_job=np.int64,  # the policy decides from its arrival on
    first_job=np.int64,  # the first that counts
    end_counted=np.int64,
    end_job=np.int64,  # where arrivals stop at the latest
    num_drawn=np.int64,
    next_job=np.int64,
    finished=np.bool_,
    decisions=np.int64,
    num_running=np.int64,
    unused_part=np.int64,
    parts_used=np.int64,  # the rest of the array is untouched
    most_parts=np.int64,
    num_waiting=np.int64,
    counted_waiting=np.int64,
    large_waiting=np.int64,
    gpu_waiting=np.int64,
    num_lines=np.int64,
    offered_line=np.int64,
    offered_job=np.int64,
    offered_shape=np.int64,
    num_takers=np.int64,
    tightest=np.int64,  # BestFit's choice among them, or NONE until someone asks
    nodes_taken=np.int64,  # by the job on offer, so far
    freed_node=np.int64,  # the only node freed since the last pass, if there is just one
    # Totals of the counted jobs, or over the time in which they arrive.
    start_s=np.float64,
    arriving_s=np.float64,
    start_fragments=np.int64,
    wait_s=np.float64,
    allocated_gpu_s=np.float64,
    fragmented_gpu_s=np.float64,
    arrived_gpu=np.int64,
    rejected_gpu=np.int64,
    rejected_jobs=np.int64,
    unrunnable_jobs=np.int64,
    late_starts=np.int64,
    migrations=np.int64,
    num_samples=np.int64,
)


class Typical(NamedTuple):
    """The typical jobs that define fragmentation, tabulated so that F needs no loop over them."""

    cpu_steps: Array  # their distinct CPU requests: see fragmentation.tabulate
    fitting: Array  # [model, CPU steps that fit, column]: see fragmentation.tabulate
    total: int


@by_reference
class State(NamedTuple):
    """A batch of clusters. The arrays before `shapes` have the slot as their first axis."""

    heads: Array
    nodes: Array
    columns: Array
    jobs: Array
    lines: Array
    takers: Array
    parts: Array
    departures: Array
    series: Array
    shapes: Array
    pool: Array
    cpu_steps: Array
    fitting: Array  # one table for each set of typical jobs
    typical_counts: Array


class Cluster(NamedTuple):
    """One slot of a `State`."""

    head: Record
    nodes: Array
    columns: Array
    jobs: Array  # in order of arrival
    lines: Array  # of the shapes that have waiting jobs
    takers: Array  # the nodes that can take the job on offer, ascending
    parts: Array
    departures: Array  # a heap of parts
    series: Array
    shapes: Array
    pool: Array
    typical: Typical


@subkernel
def is_counted(head: Record, job: int) -> bool:
    """Whether the job's wait belongs to the episode's reward and metrics."""
    return bool(head["first_job"] <= job < head["end_counted"])


@inlined
def cluster_at(state: State, slot: int) -> Cluster:
    """A view of one slot."""
    head = state.heads[slot]
    table = head["typical"]
    return Cluster(
        head,
        state.nodes[slot],
        state.columns[slot],
        state.jobs[slot],
        state.lines[slot],
        state.takers[slot],
        state.parts[slot],
        state.departures[slot],
        state.series[slot],
        state.shapes,
        state.pool,
        Typical(state.cpu_steps, state.fitting[table], state.typical_counts[table]),
    )
