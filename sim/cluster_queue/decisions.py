"""The ways in which a policy's decision is carried out."""

import numpy as np

from rackgym.sim.cluster_queue import cohorts
from rackgym.sim.cluster_queue.dynamics import (
    may_preempt,
    next_wake_s,
    preempt,
    start,
    start_if_it_fits,
    wait,
)
from rackgym.sim.cluster_queue.plans import Planner, has_move
from rackgym.sim.cluster_queue.state import WAITING, Cluster, State, cluster_at, prefetch_slot
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import inlined, kernel, subkernel
from rackgym.sim.core.prefetch import prefetch


@kernel
def take_offers(state: State, planner: Planner, slots: Array, actions: Array) -> None:
    """In each unfinished slot, take an observed candidate and run on until there is a move.

    The index after the last offer waits.
    """
    for row, slot in enumerate(slots):
        if row + 1 < len(slots):
            following = slots[row + 1]
            prefetch_slot(state, following)
            prefetch(state.events[following, : state.heads[following]["num_events"]])
            prefetch(state.plan_items[following, : state.heads[following]["num_plan_items"]])
        cluster = cluster_at(state, slot)
        head, waits = cluster.head, actions[row] == state.offers.shape[1]
        if not (head["finished"] or waits):
            offer = state.offers[slot, actions[row]]
            items = state.plan_items[slot, offer["first_item"] :]
            carry_out(cluster, offer["job"], items, offer["num_victims"])
        while not head["finished"] and (waits or not has_move(cluster, planner)):
            wait(cluster, next_wake_s(head, cluster.jobs, cluster.running))
            waits = False


@inlined
def carry_out(cluster: Cluster, index: int, items: Array, num_victims: int) -> None:
    """Start a job by the plan whose nodes and victims open `items`."""
    num_nodes = cluster.kinds[cluster.jobs[index]["kind"]]["shape"]["num_nodes"]
    for victim in items[num_nodes : num_nodes + num_victims]:
        preempt(cluster, victim, np.bool_(False))
    start(cluster, index, items[:num_nodes])


@kernel
def wait_for_news(cluster: Cluster) -> None:
    """Run to the next event or waking at which a job waits."""
    head, has_waited = cluster.head, False
    while not (head["finished"] or (has_waited and head["num_waiting"] > 0)):
        wait(cluster, next_wake_s(head, cluster.jobs, cluster.running))
        has_waited = True


@kernel
def reassign(cluster: Cluster, victims: Array, starters: Array, spare: Array) -> None:
    """Pre-empt the `victims`, protected or not. Then start those `starters` that fit, in order.

    Priorities and quotas save a victim from starters of which none may pre-empt it.
    """
    jobs, kinds = cluster.jobs, cluster.kinds
    for index in victims:
        is_allowed = len(starters) == 0
        for starter in starters:
            kind, victim = kinds[jobs[starter]["kind"]], kinds[jobs[index]["kind"]]
            if may_preempt(cluster.groups, kind, victim):
                is_allowed = True
                break
        if is_allowed:
            preempt(cluster, index, np.bool_(False))
    for index in starters:
        if jobs[index]["status"] == WAITING:
            start_if_it_fits(cluster, index, spare)


@subkernel
def start_in_order(cluster: Cluster, spare: Array, overtakes: bool) -> bool:
    """Start the leader of the cohort with the lowest key, or with overtaking, that of the first
    that fits. False if none starts."""
    head = cluster.head
    cohorts.sort_by_key(head, cluster.cohorts)
    for cohort in cluster.cohorts[: head["num_cohorts"]]:
        if start_if_it_fits(cluster, cohort["leader"], spare):
            return True
        if not overtakes:
            break
    return False


@kernel
def play_first_fit(cluster: Cluster, spare: Array, start_s: Array) -> None:
    """Play a whole log, oldest first with overtaking, and note when each job starts."""
    head = cluster.head
    while not head["finished"]:
        for cohort in cluster.cohorts[: head["num_cohorts"]]:
            cohort["key"], cohort["leader"] = 0.0, cohort["oldest"]
        if not start_in_order(cluster, spare, True):
            for index in cluster.running[: head["num_running"]]:
                start_s[index] = cluster.jobs[index]["since_s"]
            wait(cluster, np.inf)
