"""Putting a problem into a slot. Episodes are short, so that is a kernel too."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.provision.model import keep_if_best, list_groups, refresh
from rackgym.sim.provision.state import State, copy_items, plan_at
from rackgym.sim.provision.visits import forget_visits, note_visit


class Blank(NamedTuple):
    """A layout's records, before a problem's budget and objective."""

    heads: Array  # one record
    stages: Array
    pools: Array
    cells: Array


@kernel
def begin(
    state: State,
    slot: int,
    blank: Blank,
    counts: Array,
    replicas: Array,
    objective: int,
    terms: int,
    max_moves: int,
) -> None:
    """At the allocation `replicas`. A `max_moves` of 0 stands for enough."""
    state.heads[slot] = blank.heads[0]
    plan = plan_at(state, slot)
    head = plan.head
    copy_items(blank.stages, plan.stages)
    copy_items(blank.pools, plan.pools)
    copy_items(blank.cells, plan.cells)
    copy_items(replicas, plan.replicas)
    for pool, count in enumerate(counts):
        plan.pools[pool]["budget"] = count
        head["budget"] += count
    head["objective"], head["terms"], head["best_score"] = objective, terms, np.inf
    forget_visits(plan)
    list_groups(plan)
    refresh(plan)
    keep_if_best(plan)
    note_visit(plan)
    head["start_score"] = head["score"]
    head["max_moves"] = max_moves or enough_moves(len(plan.stages), head["budget"], head["gpus"])


@subkernel
def enough_moves(num_stages: int, budget: int, start_gpus: int) -> int:
    """More than `routes.next_move` needs to reach any allocation from the start."""
    trades = num_stages * num_stages // 2 if budget == num_stages else 0
    return start_gpus + 4 * num_stages + budget + trades
