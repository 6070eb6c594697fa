"""The simulator's records.

A *pool* is the budget's GPUs of one type. A *cell* is one way to run a replica: a stage, a pool
and a width. An allocation is a count of replicas for each cell, and a *group* is a cell in use.
"""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.core.references import by_reference
from rackgym.sim.provision.workflow import MAX_PARTS

POOL = record_type(
    gpu=np.int64,  # its type, among the workload's
    budget=np.int64,
    used=np.int64,
    server_size=np.int64,
    price=np.float64,  # Every price is in dollars per hour.
)
TRAITS = {  # Of a cell, as a learner sees them.
    "width": np.float32,  # 1 - 1 / devices
    "efficiency": np.float32,  # work per GPU-second, over the stage's best width's in the pool
    "speed": np.float32,  # that best width's, over the stage's best in any pool
    "thrift": np.float32,  # work per dollar, over the stage's best
}
CELL = record_type(  # In order of stage, then pool, then width.
    stage=np.int32,
    pool=np.int32,
    devices=np.int32,
    narrowest=np.int32,  # the narrowest cell of its stage in its pool
    is_narrowest=np.bool_,
    **TRAITS,
    advantage=np.float32,  # log of how much more the pool speeds up this stage than the workflow
    key=np.uint64,  # An allocation's fingerprint is the sum of its replicas' keys.
    first_s=np.float64,  # to make the first chunk
    rate=np.float64,  # 1 / first_s, in proportion to which replicas share the work
    price=np.float64,  # This and the powers are of one whole replica.
    idle_w=np.float64,
    power_w=np.float64,
    first_power_w=np.float64,
    latency_s=(np.float64, MAX_PARTS),  # of one unit
    first_latency_s=(np.float64, MAX_PARTS),
)
GROUP = record_type(cell=np.int32, pool=np.int32, replicas=np.int32, gpus=np.int32)
STAGE = record_type(
    first_cell=np.int64,
    end_cell=np.int64,
    max_replicas=np.int64,
    priority=np.int64,
    num_parts=np.int64,
    units=(np.float64, MAX_PARTS),
    # Under the present allocation.
    num_groups=np.int64,
    num_prospects=np.int64,  # NONE until they are listed
    gpus=np.int64,
    time_s=np.float64,
    first_s=np.float64,
    work_j=np.float64,  # above what its GPUs would draw if idle
    idle_w=np.float64,
    price=np.float64,
    fingerprint=np.uint64,
)
PROSPECT = record_type(  # A move: see prospects.py.
    cell=np.uint16,  # Unsigned indices spare Numba its check for negative ones.
    pool=np.int16,
    kind=np.int16,
    stage=np.uint8,
    is_probe=np.bool_,  # What one more GPU would gain is worth knowing even where there is none.
    is_new_group=np.bool_,
    is_recut=np.bool_,
    **TRAITS,
    needed=np.int32,  # spare GPUs of that pool, without which it is illegal
    # The rest holds while the pool's spare GPUs are in this range.
    least_spare=np.int32,
    most_spare=np.int32,
    added_gpus=np.int32,
    time_s=np.float64,
    first_s=np.float64,
    work_j=np.float64,
    idle_w=np.float64,
    price=np.float64,
    fingerprint=np.uint64,  # These two are changes.
    advantage=np.float64,
)
HEAD = record_type(  # An episode's scalars.
    workflow=np.int64,  # among the workload's
    objective=np.int64,  # among `OBJECTIVES`
    terms=np.int64,  # of the score: see objectives.py
    num_stages=np.int64,
    num_pools=np.int64,
    num_cells=np.int64,
    playback_s=np.float64,
    budget=np.int64,
    max_moves=np.int64,
    # Sums over the stages.
    gpus=np.int64,
    time_s=np.float64,
    first_s=np.float64,
    work_j=np.float64,
    idle_w=np.float64,
    price=np.float64,
    billed_price=np.float64,
    fingerprint=np.uint64,
    score=np.float64,
    # Progress.
    start_score=np.float64,
    best_score=np.float64,
    moves=np.int64,
    best_move=np.int64,
    num_logged=np.int64,
    is_planned=np.bool_,  # A policy ended the episode with a whole allocation.
    finished=np.bool_,
)


@by_reference
class State(NamedTuple):
    """A batch of plans. Every array has the slot as its first axis, and is padded."""

    heads: Array
    stages: Array
    pools: Array
    cells: Array
    replicas: Array
    best_replicas: Array
    groups: Array
    draft: Array
    prospects: Array
    added_gpus: Array
    visited: Array
    visited_marks: Array
    log: Array  # the env's moves so far


class Plan(NamedTuple):
    """One slot of a `State`."""

    head: Record
    stages: Array
    pools: Array
    cells: Array
    replicas: Array  # by cell
    best_replicas: Array
    groups: Array  # A stage's groups stand from its first cell's index on, oldest first.
    draft: Array  # the groups that one stage would have after a move
    prospects: Array
    added_gpus: Array  # [prospect, pool]
    visited: Array  # a hash table of fingerprints
    visited_marks: Array  # see visits.py


@inlined
def plan_at(state: State, slot: int) -> Plan:
    """A view of one slot, without padding."""
    head = state.heads[slot]
    return Plan(
        head,
        state.stages[slot][: head["num_stages"]],
        state.pools[slot][: head["num_pools"]],
        state.cells[slot][: head["num_cells"]],
        state.replicas[slot][: head["num_cells"]],
        state.best_replicas[slot][: head["num_cells"]],
        state.groups[slot],
        state.draft[slot],
        state.prospects[slot],
        state.added_gpus[slot],
        state.visited[slot],
        state.visited_marks[slot],
    )


@subkernel
def prefetch_totals(state: State, slot: int) -> None:
    """Ask for the slot's few records that say where the rest is."""
    prefetch(state.heads[slot : slot + 1])
    prefetch(state.stages[slot])
    prefetch(state.pools[slot])


@subkernel
def span_of(stage: Record) -> slice:
    """Where a stage's groups stand in `Plan.groups`."""
    return slice(stage["first_cell"], stage["first_cell"] + stage["num_groups"])


@subkernel
def gpus_in(groups: Array, pool: int) -> int:
    """The GPUs that `groups` take from one pool."""
    total = 0
    for index in range(len(groups)):
        if groups[index]["pool"] == pool:
            total += groups[index]["gpus"]
    return total


@subkernel
def set_group(group: Record, cells: Array, cell: int, replicas: int) -> None:
    """Fill in a group. One with no replicas counts as absent."""
    group["cell"], group["pool"] = cell, cells[cell]["pool"]
    group["replicas"], group["gpus"] = replicas, replicas * cells[cell]["devices"]


@subkernel
def copy_items(source: Array, target: Array) -> int:
    """Copy all of `source` to the front of `target`, and return how many items that was."""
    for index in range(len(source)):
        target[index] = source[index]
    return len(source)
