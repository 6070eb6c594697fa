"""Simulated annealing over whole allocations: the reference for how low a score can go."""

import math

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import Key, uniform
from rackgym.sim.provision.model import keep_if_best, list_groups, present, refresh, score
from rackgym.sim.provision.state import Plan, State, copy_items, plan_at

_HOTTEST, _COLDEST = 0.1, 0.0003
"""Temperatures, in log score."""
_DRAWS_PER_MOVE = 1024


@kernel
def anneal(state: State, slot: int, key: Key, num_moves: int, kept: Array) -> None:
    """Cool once from the present allocation. The answer is left in `best_replicas`."""
    plan = plan_at(state, slot)
    head = plan.head
    copy_items(plan.replicas, kept)
    kept_used, kept_billed = _log_scores(head)
    for move in range(num_moves):
        first_draw, progress = move * _DRAWS_PER_MOVE, move / num_moves
        if _propose(plan, key, first_draw + 1):
            list_groups(plan)
            refresh(plan)
            keep_if_best(plan)
            used, billed = _log_scores(head)
            # Billing by the server walls off each mix of types, so it is phased in.
            rise = progress * (billed - kept_billed) + (1 - progress) * (used - kept_used)
            temperature = _HOTTEST * (_COLDEST / _HOTTEST) ** progress
            if rise < -temperature * math.log(1 - uniform(key, first_draw)):
                kept_used, kept_billed = used, billed
                copy_items(plan.replicas, kept)
                continue
        copy_items(kept[: len(plan.replicas)], plan.replicas)


@subkernel
def _log_scores(head: Record) -> tuple[float, float]:
    """With the cost of the GPUs in use, and with the billed cost."""
    return math.log(score(head["terms"], present(head), head["price"])), math.log(head["score"])


@subkernel
def _propose(plan: Plan, key: Key, draw: int) -> bool:
    """Change one or two stages, then evict replicas to fit. False if the result is not valid."""
    for edit in range(1 + (uniform(key, draw) < 0.4)):
        _edit(plan, key, draw + 1 + 5 * edit)
    draw += 11
    for pool in range(len(plan.pools)):
        excess = -plan.pools[pool]["budget"]
        for cell in range(len(plan.cells)):
            if plan.replicas[cell] > 0 and plan.cells[cell]["pool"] == pool:
                excess += plan.replicas[cell] * plan.cells[cell]["devices"]
        for _ in range(32):
            if excess <= 0:
                break
            stage = plan.stages[int(uniform(key, draw) * len(plan.stages))]
            cell, count = _some_group(plan, stage, uniform(key, draw + 1))
            draw += 2
            if plan.cells[cell]["pool"] == pool and count > 1:
                devices = plan.cells[cell]["devices"]
                evicted = min(plan.replicas[cell], count - 1, (excess // devices + 1) // 2 or 1)
                plan.replicas[cell] -= evicted
                excess -= evicted * devices
        if excess > 0:
            return False
    return True


@subkernel
def _edit(plan: Plan, key: Key, draw: int) -> None:
    """Add, remove or recut some of a stage's replicas. It keeps at least one."""
    stage = plan.stages[int(uniform(key, draw) * len(plan.stages))]
    old, count = _some_group(plan, stage, uniform(key, draw + 1))
    new = stage["first_cell"] + int(
        uniform(key, draw + 2) * (stage["end_cell"] - stage["first_cell"])
    )
    kind, size = uniform(key, draw + 3), uniform(key, draw + 4)
    replicas, cells = plan.replicas, plan.cells
    some = 1 + int(size**4 * replicas[old])
    if stage["max_replicas"] == 1:
        replicas[old], replicas[new] = 0, 1
    elif kind < 0.25:
        replicas[old] += some
    elif kind < 0.45:
        replicas[old] -= min(some, count - 1)
    elif kind < 0.55:
        replicas[new] += 1
    else:
        if kind < 0.8:  # Most good replicas are narrow.
            new = cells[new]["narrowest"]
        moved = replicas[old] if size > 0.75 else some
        replicas[old] -= moved
        replicas[new] += max(1, moved * cells[old]["devices"] // cells[new]["devices"])


@subkernel
def _some_group(plan: Plan, stage: Record, draw: float) -> tuple[int, int]:
    """One of the cells that a stage uses, and the stage's number of replicas."""
    num_groups, count = 0, 0
    for cell in range(stage["first_cell"], stage["end_cell"]):
        num_groups += plan.replicas[cell] > 0
        count += plan.replicas[cell]
    to_skip, cell = int(draw * num_groups), stage["first_cell"] - 1
    while to_skip >= 0:
        cell += 1
        to_skip -= plan.replicas[cell] > 0
    return cell, count
