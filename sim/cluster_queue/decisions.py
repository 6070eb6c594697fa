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
from rackgym.sim.cluster_queue.placement import has_room, take
from rackgym.sim.cluster_queue.plans import Planner, has_move, release_job
from rackgym.sim.cluster_queue.state import RUNNING, Cluster, State, cluster_at, prefetch_slot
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

    A victim that a priority or a quota may shield stops only for a starter that may pre-empt it
    and needs its room, or in its own turn among the starters. `victims` is overwritten.
    """
    jobs, num_shielded = cluster.jobs, 0
    for index in victims:
        if cluster.kinds[jobs[index]["kind"]]["priority"] > 0 or len(cluster.groups) > 1:
            victims[num_shielded] = index
            num_shielded += 1
        else:
            preempt(cluster, index, np.bool_(False))
    for index in starters:
        if jobs[index]["status"] == RUNNING:
            preempt(cluster, index, np.bool_(False))
        if num_shielded > 0:
            _make_way_among(cluster, index, victims[:num_shielded])
        start_if_it_fits(cluster, index, spare)


@kernel
def _make_way_among(cluster: Cluster, starter: int, victims: Array) -> None:
    """Free the nodes of all that it may pre-empt, then give back to each in turn what it can
    spare, and pre-empt the rest. Meanwhile their indices are inverted."""
    jobs, kinds, nodes = cluster.jobs, cluster.kinds, cluster.nodes
    kind = kinds[jobs[starter]["kind"]]
    for place, index in enumerate(victims):
        victim = kinds[jobs[index]["kind"]]
        if jobs[index]["status"] == RUNNING and may_preempt(cluster.groups, kind, victim):
            release_job(nodes, cluster.parts, jobs[index], victim["shape"])
            victims[place] = ~index
    can_start = has_room(nodes, kind["shape"])
    for place in range(len(victims)):
        if victims[place] < 0:
            index = victims[place] = ~victims[place]
            shape = kinds[jobs[index]["kind"]]["shape"]
            for part in cluster.parts[jobs[index]["first_part"] :][: shape["num_nodes"]]:
                take(nodes[part["node"]], shape, part["device_bits"])
            if can_start and not has_room(nodes, kind["shape"]):
                preempt(cluster, index, np.bool_(False))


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
