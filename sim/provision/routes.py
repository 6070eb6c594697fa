"""The env's moves that lead to a given allocation, so that a plan can be replayed.

The route shrinks every stage to one narrow replica until each stands in a pool where the target
has room for it, then gives each a width of the target, then adds replicas.
"""

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.provision.dynamics import (
    ADD_ONE,
    ADD_SEVERAL,
    REGROUP,
    REMOVE_ONE,
    STOP,
    is_gridlocked,
    move_number,
    several,
)
from rackgym.sim.provision.state import Plan


def next_move(plan: Plan, target: Array) -> int:
    """A legal move towards the valid allocation `target`, given by cell; STOP once there."""
    held, wanted = _gpus(plan, plan.replicas), _gpus(plan, target)
    if (held > wanted).any():
        return _shrink(plan) or _change_pool(plan, held, wanted)
    cells, replicas = plan.cells, plan.replicas
    for cell in np.flatnonzero(replicas > target).tolist():
        if _has_company(plan, cell):
            return move_number(cell, REMOVE_ONE)
        beside = cells["narrowest"] == cells[cell]["narrowest"]
        return move_number(int(np.argmax(beside & (target > 0))), REGROUP)
    for cell in np.flatnonzero(replicas < target).tolist():
        can_leap = replicas[cell] > 0 and cells[cell]["is_narrowest"]
        leaps = can_leap and replicas[cell] + several(replicas[cell]) <= target[cell]
        return move_number(cell, ADD_SEVERAL if leaps else ADD_ONE)
    return STOP


def _gpus(plan: Plan, replicas: Array) -> Array:
    """[stage, pool]: the GPUs that an allocation takes."""
    firsts = _narrowest(plan)
    return np.add.reduceat(replicas * plan.cells["devices"], firsts.ravel()).reshape(firsts.shape)


def _narrowest(plan: Plan) -> Array:
    """[stage, pool]: the narrowest cell."""
    return np.flatnonzero(plan.cells["is_narrowest"]).reshape(len(plan.stages), -1)


def _has_company(plan: Plan, cell: int) -> bool:
    """Whether the cell's stage has more than one replica."""
    return bool(plan.stages[plan.cells[cell]["stage"]]["gpus"] > plan.cells[cell]["devices"])


def _shrink(plan: Plan) -> int | None:
    for cell in np.flatnonzero(plan.replicas).tolist():
        record = plan.cells[cell]
        if _has_company(plan, cell):
            return move_number(cell, REMOVE_ONE)
        if not record["is_narrowest"]:
            return move_number(int(record["narrowest"]), REGROUP)
    return None


def _change_pool(plan: Plan, held: Array, wanted: Array) -> int:
    """Every stage has one narrowest replica, and some stand in a pool that the target avoids."""
    narrowest, pools = _narrowest(plan), held.argmax(axis=1)
    misplaced = np.asarray((held > wanted).any(axis=1))
    if is_gridlocked(plan.head):  # A bubble sort, by trades between neighbours.
        first = int(np.argmax(misplaced))
        pool = int(wanted[first].argmax())
        holder = first + int(np.argmax(pools[first:] == pool))
        return move_number(int(narrowest[holder - 1, pool]), REGROUP)
    free = plan.pools["budget"] - plan.pools["used"]
    can_go = (plan.cells["devices"][narrowest] <= free) & (held == 0) & misplaced[:, None]
    is_in_the_way = wanted[misplaced].sum(axis=0)[pools] > 0
    for options in (can_go & (wanted > 0), can_go & is_in_the_way[:, None]):
        if options.any():
            return move_number(int(narrowest[options][0]), REGROUP)
    raise UserError("the budget is too tight for single moves to reach this allocation")
