"""The env's moves: two ways to stop, then four for each cell."""

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.provision.model import (
    add_up,
    combine,
    commit,
    evaluate,
    keep_if_best,
    list_groups,
    refresh,
)
from rackgym.sim.provision.state import (
    Plan,
    State,
    copy_items,
    gpus_in,
    plan_at,
    prefetch_totals,
    set_group,
    span_of,
)
from rackgym.sim.provision.visits import note_visit

STOP, STOP_AT_BEST, NUM_STOPS = range(3)
ADD_ONE, ADD_SEVERAL, REMOVE_ONE, REGROUP, NUM_KINDS = range(5)
RECUT = ADD_SEVERAL
"""Only the narrowest width adds several replicas. At the others, that place holds a recut."""
UNLIMITED = 2**30
"""More GPUs than any pool has."""


@subkernel
def move_number(cell: int, kind: int) -> int:
    """A move's index among the env's candidates."""
    return NUM_STOPS + NUM_KINDS * cell + kind


@subkernel
def several(replicas: int) -> int:
    """How many replicas ADD_SEVERAL gives a group, so that a large one grows in few moves."""
    return max(4, replicas // 4)


@subkernel
def spare_needed(plan: Plan, stage: Record, cell: int, kind: int, held: int) -> int:
    """How many spare GPUs of the cell's pool make a move legal, if the stage has `held` there."""
    devices, replicas = int(plan.cells[cell]["devices"]), plan.replicas[cell]
    if kind == REGROUP:
        return UNLIMITED if replicas > 0 and stage["num_groups"] == 1 else devices - held
    if stage["max_replicas"] == 1:
        return UNLIMITED
    if kind == RECUT and not plan.cells[cell]["is_narrowest"]:
        is_new = replicas != 1
        for group in plan.groups[span_of(stage)]:
            is_new |= group["cell"] != cell and not plan.cells[group["cell"]]["is_narrowest"]
        return devices - held if held > 0 and is_new else UNLIMITED
    added = _added_replicas(kind, replicas) * devices
    is_possible = (replicas > 0 or kind == ADD_ONE) and stage["gpus"] + added > 0
    return added if is_possible else UNLIMITED


@subkernel
def _added_replicas(kind: int, replicas: int) -> int:
    return 1 if kind == ADD_ONE else several(replicas) if kind == ADD_SEVERAL else -1


@subkernel
def draft_move(plan: Plan, cell: int, kind: int, spare: int) -> int:
    """Write the stage's groups after a legal move into the draft, and count them.

    `spare` is how many more GPUs the cell's pool can give.
    """
    stage, replicas = plan.stages[plan.cells[cell]["stage"]], plan.replicas[cell]
    if kind == REGROUP:
        return _regroup(plan, stage, cell, spare)
    if kind == RECUT and not plan.cells[cell]["is_narrowest"]:
        return _recut(plan, stage, cell)
    count, place = copy_items(plan.groups[span_of(stage)], plan.draft), 0
    while place < count and plan.draft[place]["cell"] != cell:
        place += 1
    set_group(plan.draft[place], plan.cells, cell, replicas + _added_replicas(kind, replicas))
    return max(count, place + 1)


@subkernel
def _regroup(plan: Plan, stage: Record, cell: int, spare: int) -> int:
    """The whole stage becomes replicas of `cell`, on as many GPUs as it had, if they fit."""
    devices = plan.cells[cell]["devices"]
    room = spare + gpus_in(plan.groups[span_of(stage)], plan.cells[cell]["pool"])
    replicas = 1 if stage["max_replicas"] == 1 else max(1, min(stage["gpus"], room) // devices)
    set_group(plan.draft[0], plan.cells, cell, replicas)
    return 1


@subkernel
def _recut(plan: Plan, stage: Record, cell: int) -> int:
    """One replica of `cell` is cut from the stage's GPUs, and all the rest become narrow.

    That suits TTFF: the wide replica makes the first chunk, and narrow ones waste the least.
    """
    cells, groups = plan.cells, plan.groups[span_of(stage)]
    missing = cells[cell]["devices"]
    set_group(plan.draft[0], cells, cell, 1)
    for index in range(len(groups)):
        narrow, gpus = cells[groups[index]["cell"]]["narrowest"], groups[index]["gpus"]
        if groups[index]["pool"] == cells[cell]["pool"]:
            gpus, missing = max(0, gpus - missing), max(0, missing - gpus)
        set_group(plan.draft[index + 1], cells, narrow, gpus // cells[narrow]["devices"])
    return combine(cells, plan.draft[: len(groups) + 1])


@subkernel
def is_gridlocked(head: Record) -> bool:
    """With one GPU for each stage, none can move alone. Regrouping then trades places."""
    return bool(head["budget"] == head["num_stages"])


@subkernel
def trading_cell(plan: Plan, cell: int) -> int:
    """Where the next stage goes if it gives its GPU to `cell`'s stage; NONE if it cannot."""
    cells, index = plan.cells, plan.cells[cell]["stage"]
    if index + 1 == len(plan.stages) or cells[cell]["devices"] > 1 or plan.replicas[cell] > 0:
        return NONE
    own, following = plan.groups[plan.stages[index]["first_cell"]], plan.stages[index + 1]
    if plan.groups[following["first_cell"]]["pool"] == cells[cell]["pool"]:
        for other in range(following["first_cell"], following["end_cell"]):
            if cells[other]["pool"] == own["pool"] and cells[other]["devices"] == 1:
                return other
    return NONE


@subkernel
def trade(plan: Plan, cell: int) -> None:
    """Exchange the GPUs of `cell`'s stage and the next. Call `refresh` next."""
    for target in (cell, trading_cell(plan, cell)):
        set_group(plan.draft[0], plan.cells, target, 1)
        commit(plan, plan.stages[plan.cells[target]["stage"]], plan.draft[:1])


@subkernel
def _change(plan: Plan, move: int) -> None:
    cell, kind = divmod(move - NUM_STOPS, NUM_KINDS)
    if is_gridlocked(plan.head):
        trade(plan, cell)
        refresh(plan)
    else:
        pool = plan.pools[plan.cells[cell]["pool"]]
        count = draft_move(plan, cell, kind, pool["budget"] - pool["used"])
        stage = plan.stages[plan.cells[cell]["stage"]]
        commit(plan, stage, plan.draft[:count])
        evaluate(plan, stage)
        add_up(plan)
    plan.head["moves"] += 1
    keep_if_best(plan)
    note_visit(plan)


@subkernel
def _prefetch_move(state: State, slot: int, move: int) -> None:
    cell = max(move - NUM_STOPS, 0) // NUM_KINDS
    prefetch_totals(state, slot)
    prefetch(state.cells[slot][cell : cell + 1])
    prefetch(state.replicas[slot])
    prefetch(state.groups[slot])
    prefetch(state.visited_marks[slot])


@kernel
def take_moves(state: State, slots: Array, moves: Array) -> None:
    """One legal move in each unfinished slot. The move limit acts like STOP_AT_BEST."""
    for row, slot in enumerate(slots):
        if row + 1 < len(slots):
            _prefetch_move(state, slots[row + 1], moves[row + 1])
        plan = plan_at(state, slot)
        head = plan.head
        if head["finished"]:
            continue
        state.log[slot, head["num_logged"]] = moves[row]
        head["num_logged"] += 1
        if moves[row] >= NUM_STOPS:
            _change(plan, moves[row])
        head["finished"] = moves[row] < NUM_STOPS or head["moves"] == head["max_moves"]
        if head["finished"] and moves[row] != STOP:
            copy_items(plan.best_replicas, plan.replicas)
            list_groups(plan)
            refresh(plan)


@kernel
def load_replicas(state: State, slot: int) -> None:
    """Evaluate the allocation that was just written into the slot's `replicas`."""
    plan = plan_at(state, slot)
    list_groups(plan)
    refresh(plan)
    keep_if_best(plan)
