"""The moves of StreamWise's allocators, and a search for the best of them.

Moves are tried kind by kind, then by stage, GPU type, group age, width and replica count. Ties
go to the earlier one.
"""

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import uniform
from rackgym.sim.provision.bounds import least_load
from rackgym.sim.provision.model import (
    Outcome,
    combine,
    commit,
    keep_if_best,
    present,
    preview,
    refresh,
    score,
    with_load,
)
from rackgym.sim.provision.objectives import COST, TIME, TTFF
from rackgym.sim.provision.state import (
    Plan,
    State,
    copy_items,
    gpus_in,
    plan_at,
    set_group,
    span_of,
)

BY_SCORE, BY_GAIN_PER_GPU, BY_PRIORITY, BY_CHANCE = range(4)
GO_ON, GIVE_UP, SWITCH_TO_TIME = range(3)
_GROW, _ADD, _REMOVE, _MERGE = range(4)
_FEW_COUNTS = 3
_TOLERANCE = 1e-12
"""Values this close, relatively, are equal."""

SEARCH = record_type(
    ranking=np.int64,
    terms=np.int64,
    look_ahead=np.int64,  # the most replicas that a move adds to a group
    removes=np.bool_,
    merges=np.bool_,
    key=np.uint64,
    num_scored=np.int64,
    # The best move so far. Its groups are kept in a separate array.
    stage=np.int64,
    size=np.int64,
    rank=np.float64,
    tie_break=np.float64,
)


@subkernel
def _is_below(value: float, other: float) -> bool:
    """Whether `value` is less than `other` by more than rounding noise."""
    return value + _TOLERANCE * abs(value) < other


@kernel
def climb(
    state: State, slot: int, search: Record, chosen: Array, stages: Array, limit: int, stall: int
) -> None:
    """Make the best move of any of the `stages`, while a GPU is free and up to move `limit`.

    `stall` says what to do about a move that ranks no better than the one before.
    """
    plan, last = plan_at(state, slot), np.inf
    head = plan.head
    while head["gpus"] < head["budget"] and head["moves"] < limit:
        search["stage"], search["rank"] = NONE, np.inf
        for kind in (_GROW, _ADD, _REMOVE, _MERGE):
            for stage in stages:
                for pool in range(len(plan.pools)):
                    if kind in (_GROW, _ADD):
                        _try_growing(plan, search, chosen, stage, pool, kind == _ADD)
                    elif kind == _REMOVE and search["removes"]:
                        _try_removing(plan, search, chosen, stage, pool)
                    elif kind == _MERGE and search["merges"]:
                        _try_merging(plan, search, chosen, stage, pool)
        has_stalled, last = not _is_below(search["rank"], last), search["rank"]
        if search["stage"] == NONE or (has_stalled and stall == GIVE_UP):
            return
        if has_stalled and stall == SWITCH_TO_TIME:
            search["terms"] = TIME
        commit(plan, plan.stages[search["stage"]], chosen[: search["size"]])
        head["moves"] += 1
        refresh(plan)
        keep_if_best(plan)


@subkernel
def _try_growing(
    plan: Plan, search: Record, chosen: Array, index: int, pool: int, is_new: bool
) -> None:
    """Give a group more GPUs, as devices or replicas. With `is_new`, add an instance instead."""
    stage, cells = plan.stages[index], plan.cells
    groups, free = plan.groups[span_of(stage)], _free(plan, pool)
    if free == 0 or (is_new and stage["max_replicas"] == 1):
        return
    for place in range(len(groups) if is_new else 0, len(groups) + is_new):
        gpus, most = 0, search["look_ahead"]
        if not is_new:
            if groups[place]["pool"] != pool:
                continue
            gpus = groups[place]["gpus"]
            most = min(stage["max_replicas"], groups[place]["replicas"] + most)
        for cell in range(stage["first_cell"], stage["end_cell"]):
            if cells[cell]["pool"] != pool:
                continue
            devices = cells[cell]["devices"]
            counts = gpus // devices + 1, min(most, (gpus + free) // devices)
            _try_counts(plan, search, chosen, index, place, cell, *counts)


@subkernel
def _try_counts(
    plan: Plan,
    search: Record,
    chosen: Array,
    index: int,
    place: int,
    cell: int,
    first: int,
    last: int,
) -> None:
    """The group at `place` becomes `first` to `last` replicas of `cell`.

    A wider cell has about as many such counts as the group has replicas. By gain per GPU nearly
    all are hopeless, so that search skips stretches of them, which double and halve in length.
    """
    stage, length = plan.stages[index], last - first + 1
    while first <= last:
        end = min(first + length, last + 1)
        if search["ranking"] != BY_GAIN_PER_GPU or end - first <= _FEW_COUNTS:
            for replicas in range(first, end):
                _consider(plan, search, chosen, index, _draft(plan, stage, place, cell, replicas))
        else:
            size = combine(plan.cells, plan.draft[: _draft(plan, stage, place, cell, end - 1)])
            load = least_load(stage, plan.cells, plan.draft[:size], cell, end - 1 - first)
            if _could_gain_most(plan.head, search, with_load(plan.head, stage, load)):
                length = (end - first) // 2
                continue
        first, length = end, 2 * length


@subkernel
def _draft(plan: Plan, stage: Record, place: int, cell: int, replicas: int) -> int:
    size = copy_items(plan.groups[span_of(stage)], plan.draft)
    set_group(plan.draft[place], plan.cells, cell, replicas)
    return max(size, place + 1)


@subkernel
def _could_gain_most(head: Record, search: Record, least: Outcome) -> bool:
    now = score(search["terms"], present(head), head["price"])
    change = score(search["terms"], least, least.price) - now
    return bool(change < 0 and change / (least.gpus - head["gpus"]) < search["rank"])


@subkernel
def _try_removing(plan: Plan, search: Record, chosen: Array, index: int, pool: int) -> None:
    """Take a replica away. A stage that may have only one moves to another type instead."""
    stage, cells = plan.stages[index], plan.cells
    groups = plan.groups[span_of(stage)]
    for place, group in enumerate(groups):
        if group["pool"] != pool:
            continue
        devices = cells[group["cell"]]["devices"]
        for cell in range(stage["first_cell"], stage["end_cell"]):
            if stage["max_replicas"] == 1:
                other = cells[cell]["pool"]
                fits = other != pool and cells[cell]["devices"] == devices <= _free(plan, other)
                replicas = 1
            else:
                fits = cell == group["cell"] and stage["gpus"] > devices
                replicas = group["replicas"] - 1
            if fits:
                size = copy_items(groups, plan.draft)
                set_group(plan.draft[place], cells, cell, replicas)
                _consider(plan, search, chosen, index, size)


@subkernel
def _try_merging(plan: Plan, search: Record, chosen: Array, index: int, pool: int) -> None:
    """Recut a stage's GPUs of one type: all as wide as can be, or one wide and the rest narrow."""
    stage, cells, draft = plan.stages[index], plan.cells, plan.draft
    groups = plan.groups[span_of(stage)]
    if stage["max_replicas"] == 1 or gpus_in(groups, pool) < 2:
        return
    for only_one_wide in (False, True):
        size, left = 0, gpus_in(groups, pool)
        for group in groups:
            if group["pool"] != pool:
                draft[size] = group
                size += 1
        kept = size
        for cell in range(stage["end_cell"] - 1, stage["first_cell"] - 1, -1):
            if cells[cell]["pool"] != pool or cells[cell]["devices"] > left:
                continue
            if only_one_wide and size == kept:
                set_group(draft[size], cells, cell, 1)
                size, left = size + 1, left - cells[cell]["devices"]
            if cells[cell]["is_narrowest"] or not only_one_wide:
                set_group(draft[size], cells, cell, left // cells[cell]["devices"])
                size, left = size + 1, left % cells[cell]["devices"]
        _consider(plan, search, chosen, index, size)


@subkernel
def _free(plan: Plan, pool: int) -> int:
    return int(plan.pools[pool]["budget"] - plan.pools[pool]["used"])


@kernel
def _consider(plan: Plan, search: Record, chosen: Array, index: int, size: int) -> None:
    """Rank the move in the draft, and keep it if it is the best so far."""
    head, stage, terms = plan.head, plan.stages[index], search["terms"]
    if search["ranking"] == BY_GAIN_PER_GPU:
        size = combine(plan.cells, plan.draft[:size])
    after = preview(head, stage, plan.cells, plan.draft[:size])
    rank, tie_break = score(terms, after, after.price), 0.0
    search["num_scored"] += 1
    if search["ranking"] == BY_GAIN_PER_GPU:
        now = score(terms, present(head), head["price"])
        if not _is_below(rank, now):
            return
        rank = (rank - now) / (after.gpus - head["gpus"])
    elif search["ranking"] == BY_PRIORITY:
        rank = float(stage["priority"])
    elif search["ranking"] == BY_CHANCE:
        rank = uniform(search["key"], search["num_scored"])
    elif terms == TIME | COST or terms == TTFF | COST:
        tie_break = after.time_s if terms & TIME else after.ttff_s
    if _is_below(rank, search["rank"]) or (
        not _is_below(search["rank"], rank) and _is_below(tie_break, search["tie_break"])
    ):
        search["stage"], search["rank"], search["tie_break"] = index, rank, tie_break
        search["size"] = copy_items(plan.draft[:size], chosen)
