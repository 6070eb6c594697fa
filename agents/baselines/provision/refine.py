"""The annealing of `+search`. A move is balanced against the budget, and costs what it changes."""

import math
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import Key, uniform
from rackgym.sim.provision.model import Outcome, billed_gpus, score, stage_load
from rackgym.sim.provision.state import Plan, State, plan_at, set_group, span_of

_TOTALS = ("time_s", "first_s", "work_j", "idle_w", "price")
_CHANGE = record_type(  # A stage that the move touches.
    stage=np.int64, num_groups_before=np.int64, **dict.fromkeys(_TOTALS, np.float64)
)
_MOVE = record_type(key=np.uint64, draws=np.int64, num_changes=np.int64)
_MOVES_PER_LEVEL = 64
_LEAST_GAIN = 1e-10
"""A relative fall in score that is more than the rounding of running totals."""


class Scratch(NamedTuple):
    """What undoes a move."""

    moves: Array  # one record
    changes: Array
    groups: Array
    used: Array  # [pool]


def new_scratch(state: State) -> Scratch:
    """For any slot of `state`."""
    changes, used = np.zeros(state.stages.shape[1], _CHANGE), np.zeros(state.pools.shape[1], int)
    return Scratch(np.zeros(1, _MOVE), changes, np.zeros_like(state.groups[0]), used)


@kernel
def refine(
    state: State,
    slot: int,
    scratch: Scratch,
    key: Key,
    num_moves: int,
    hottest: float,
    coldest: float,
) -> None:
    """Cool once from the present allocation. Only `best_replicas` is left valid: load it next."""
    plan, move = plan_at(state, slot), scratch.moves[0]
    head, temperature, billing = plan.head, hottest, 0.0
    move["key"], move["draws"] = key, 0
    kept_used, kept_billed = _scores(plan, scratch.changes[:0])
    for number in range(num_moves):
        if number % _MOVES_PER_LEVEL == 0:
            temperature = hottest * (coldest / hottest) ** (number / num_moves)
            # Billing by the server walls off each mix of types, so a hot round phases it in.
            billing = max(number / num_moves, 1 - hottest / 0.02)
        move["num_changes"] = 0
        for index, pool in enumerate(plan.pools):
            scratch.used[index] = pool["used"]
        is_kept = False
        if _propose(plan, scratch):
            changes = scratch.changes[: move["num_changes"]]
            used, billed = _scores(plan, changes)
            if billed < head["best_score"] * (1 - _LEAST_GAIN):
                _keep_as_best(plan, billed)
            rise = billing * billed / kept_billed + (1 - billing) * used / kept_used - 1
            is_kept = rise <= 0 or (
                rise < 8 * temperature and _draw(move) < math.exp(-rise / temperature)
            )
            if is_kept:
                kept_used, kept_billed = used, billed
                _accept(plan, changes)
        if not is_kept:
            _undo(plan, scratch)


@subkernel
def _draw(move: Record) -> float:
    move["draws"] += 1
    return uniform(move["key"], move["draws"])


@subkernel
def _propose(plan: Plan, scratch: Scratch) -> bool:
    """Edit a stage or two, and have others give or take the difference. False if that fails."""
    move = scratch.moves[0]
    index = int(_draw(move) * len(plan.stages))
    for edit in range(1 + (_draw(move) < 0.15)):
        _edit(plan, scratch, int(_draw(move) * len(plan.stages)) if edit else index)
    keeps_totals = _draw(move) < 0.5
    for number, pool in enumerate(plan.pools):
        limit = scratch.used[number] if keeps_totals else pool["budget"]
        for _ in range(12):
            if pool["used"] <= limit:
                break
            _evict(plan, scratch, number, pool["used"] - limit)
    if _draw(move) < 0.7:
        for number, pool in enumerate(plan.pools):
            if pool["used"] < scratch.used[number]:
                _hand_out(plan, scratch, number, index)
    is_valid = bool(move["num_changes"] > 0)
    for pool in plan.pools:
        is_valid &= pool["used"] <= pool["budget"]
    return is_valid


@subkernel
def _edit(plan: Plan, scratch: Scratch, index: int) -> None:
    """Add, remove or recut some of a stage's replicas. It keeps at least one."""
    head, move, stage, cells = plan.head, scratch.moves[0], plan.stages[index], plan.cells
    group = plan.groups[stage["first_cell"] + int(_draw(move) * stage["num_groups"])]
    old, replicas = int(group["cell"]), int(group["replicas"])
    new = stage["first_cell"] + int(_draw(move) * (stage["end_cell"] - stage["first_cell"]))
    kind, size = _draw(move), _draw(move)
    some = 1 + int(size**4 * replicas)
    removed, added = 0, 0
    if stage["max_replicas"] == 1:
        removed, added = 1, 1
    elif kind < 0.25:
        new, added = old, some
    elif kind < 0.45:
        removed = min(some, replicas - (stage["num_groups"] == 1))
    elif kind < 0.5:
        added = 1
    else:
        if kind < 0.75:  # Most good replicas are narrow.
            new = int(cells[new]["narrowest"])
        removed = (
            replicas if size > 0.75 else max(some, cells[new]["devices"] // cells[old]["devices"])
        )
        removed = min(removed, replicas)
        worth = cells[old]["devices"] / cells[new]["devices"]
        if _draw(move) < 0.5:  # As much speed, in place of as many GPUs.
            worth = cells[old]["rate"] / cells[new]["rate"]
        added = max(1, int(min(removed * worth + _draw(move), head["budget"])))
    _replace(plan, scratch, old, removed, new, added)


@subkernel
def _evict(plan: Plan, scratch: Scratch, pool: int, excess: int) -> None:
    """Some stage gives up GPUs of `pool`, and may take as many of another type that has them."""
    move, cells = scratch.moves[0], plan.cells
    stage = plan.stages[int(_draw(move) * len(plan.stages))]
    place = _place_in_pool(plan, stage, pool, _draw(move))
    if place == NONE:
        return
    cell, replicas = int(plan.groups[place]["cell"]), int(plan.groups[place]["replicas"])
    devices = cells[cell]["devices"]
    evicted = min(replicas, (excess + devices - 1) // devices)
    if _draw(move) < 0.3:
        evicted = (evicted + 1) // 2
    other, added = NONE, 0
    for number, each in enumerate(plan.pools):
        freed = min(scratch.used[number] - each["used"], evicted * devices)
        if number != pool and freed > 0:
            other = _cell_in_pool(plan, stage, number, min(devices, freed))
            added = 1 if stage["max_replicas"] == 1 else freed // cells[other]["devices"]
    if added == 0 and evicted == replicas and stage["num_groups"] == 1:
        evicted -= 1
    _replace(plan, scratch, cell, evicted, other, added)


@subkernel
def _hand_out(plan: Plan, scratch: Scratch, pool: int, giver: int) -> None:
    """Another stage that uses `pool` takes what the move has freed of it."""
    move = scratch.moves[0]
    for _ in range(4):
        index = int(_draw(move) * len(plan.stages))
        stage = plan.stages[index]
        place = _place_in_pool(plan, stage, pool, _draw(move))
        if place != NONE and index != giver and stage["max_replicas"] > 1:
            cell, freed = plan.groups[place]["cell"], scratch.used[pool] - plan.pools[pool]["used"]
            _add(plan, scratch, int(cell), freed // plan.cells[cell]["devices"])
            return


@subkernel
def _place_in_pool(plan: Plan, stage: Record, pool: int, draw: float) -> int:
    """Where one of the stage's groups of that type stands, or NONE."""
    count = stage["num_groups"]
    offset = int(draw * count)
    for _ in range(count):
        if plan.groups[stage["first_cell"] + offset]["pool"] == pool:
            return int(stage["first_cell"] + offset)
        offset = offset + 1 if offset + 1 < count else 0
    return NONE


@subkernel
def _cell_in_pool(plan: Plan, stage: Record, pool: int, devices: int) -> int:
    """The stage's widest cell of that type up to `devices`, or else its narrowest."""
    found = NONE
    for cell in range(stage["first_cell"], stage["end_cell"]):
        if plan.cells[cell]["pool"] == pool:
            if found != NONE and plan.cells[cell]["devices"] > devices:
                break
            found = cell
    return found


@subkernel
def _replace(plan: Plan, scratch: Scratch, old: int, removed: int, new: int, added: int) -> None:
    if old == new:
        removed, added = 0, added - removed
    for is_new in (False, True):  # One call, since each is compiled in.
        _add(plan, scratch, new if is_new else old, added if is_new else -removed)


@subkernel
def _add(plan: Plan, scratch: Scratch, cell: int, replicas: int) -> None:
    """Change a cell's replicas in the groups, and note how to undo that."""
    if replicas == 0:
        return
    move, index = scratch.moves[0], plan.cells[cell]["stage"]
    stage, groups, number = plan.stages[index], plan.groups, 0
    place, end = stage["first_cell"], stage["first_cell"] + stage["num_groups"]
    while number < move["num_changes"] and scratch.changes[number]["stage"] != index:
        number += 1
    if number == move["num_changes"]:
        change = scratch.changes[number]
        change["stage"], change["num_groups_before"] = index, stage["num_groups"]
        move["num_changes"] += 1
        for each in range(place, end):
            scratch.groups[each] = groups[each]
    while place < end and groups[place]["cell"] != cell:
        place += 1
    total = replicas + (groups[place]["replicas"] if place < end else 0)
    if total > 0:
        set_group(groups[place], plan.cells, cell, total)
        stage["num_groups"] += place == end
    else:
        groups[place] = groups[end - 1]
        stage["num_groups"] -= 1
    plan.pools[plan.cells[cell]["pool"]]["used"] += replicas * plan.cells[cell]["devices"]


@subkernel
def _scores(plan: Plan, changes: Array) -> tuple[float, float]:
    """After the changes, whose loads it fills in: with the cost of the GPUs in use, and billed."""
    head, billed_price = plan.head, 0.0
    time_s, first_s, price = head["time_s"], head["first_s"], head["price"]
    work_j, idle_w = head["work_j"], head["idle_w"]
    for change in changes:
        stage = plan.stages[change["stage"]]
        load = stage_load(stage, plan.cells, plan.groups[span_of(stage)])
        change["time_s"], change["first_s"], change["price"] = load.time_s, load.first_s, load.price
        change["work_j"], change["idle_w"] = load.work_j, load.idle_w
        time_s += load.time_s - stage["time_s"]
        first_s += load.first_s - stage["first_s"]
        work_j += load.work_j - stage["work_j"]
        idle_w += load.idle_w - stage["idle_w"]
        price += load.price - stage["price"]
    for pool in plan.pools:
        billed_price += pool["price"] * billed_gpus(pool, pool["used"])
    ttff_s = max(first_s, time_s - head["playback_s"])
    outcome = Outcome(time_s, first_s, ttff_s, work_j + idle_w * time_s, price, 0)
    return score(head["terms"], outcome, price), score(head["terms"], outcome, billed_price)


@subkernel
def _accept(plan: Plan, changes: Array) -> None:
    head = plan.head
    for change in changes:
        stage = plan.stages[change["stage"]]
        stage["time_s"], stage["first_s"] = change["time_s"], change["first_s"]
        stage["work_j"], stage["idle_w"] = change["work_j"], change["idle_w"]
        stage["price"] = change["price"]
    time_s, first_s, work_j, idle_w, price = 0.0, 0.0, 0.0, 0.0, 0.0
    for stage in plan.stages:
        time_s, first_s = time_s + stage["time_s"], first_s + stage["first_s"]
        work_j, idle_w = work_j + stage["work_j"], idle_w + stage["idle_w"]
        price += stage["price"]
    head["time_s"], head["first_s"], head["price"] = time_s, first_s, price
    head["work_j"], head["idle_w"] = work_j, idle_w


@subkernel
def _undo(plan: Plan, scratch: Scratch) -> None:
    for change in scratch.changes[: scratch.moves[0]["num_changes"]]:
        stage = plan.stages[change["stage"]]
        stage["num_groups"] = change["num_groups_before"]
        for place in range(stage["first_cell"], stage["first_cell"] + stage["num_groups"]):
            plan.groups[place] = scratch.groups[place]
    for index, pool in enumerate(plan.pools):
        pool["used"] = scratch.used[index]


@subkernel
def _keep_as_best(plan: Plan, billed: float) -> None:
    plan.head["best_score"] = billed
    for cell in range(len(plan.cells)):
        plan.best_replicas[cell] = 0
    for stage in plan.stages:
        for group in plan.groups[span_of(stage)]:
            plan.best_replicas[group["cell"]] = group["replicas"]
