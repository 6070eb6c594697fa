"""The family of scheduling rules: an order, a kind of backfill, and two reasons to hold a job."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.reservations import can_start, can_wait, could_delay, reserve
from rackgym.sim.facility.state import NEVER, PRICE, Facility, Reservation, State, facility_at

Order = Literal["fcfs", "sjf", "ljf", "priority", "saf", "wfp3", "f1"]
Backfill = Literal["none", "easy", "sjbf", "greedy"]
FCFS, SJF, LJF, PRIORITY, SAF, WFP3, F1 = range(len(get_args(Order)))
NO_BACKFILL, EASY, SJBF, GREEDY = range(len(get_args(Backfill)))

LONG_JOB_S = 4 * HOUR_S
_ROUNDING = 1e-9


class Rule(NamedTuple):
    """One member of the family, as kernels take it."""

    order: int
    backfill: int
    defer_above: float = np.inf
    headroom: float = 0.0


@kernel
def play_rule(state: State, slots: Array, rule: Rule) -> None:
    """Run the slots to their end."""
    for slot in slots:
        head = state.heads[slot]
        while not head["finished"]:
            decide(state, slot, _pick(state, slot, rule, head["num_waiting"]), next_tick_s(head))


@kernel
def choose_by_rule(state: State, slots: Array, rule: Rule, window: int, choices: Array) -> None:
    """Each slot's choice among the first `window` jobs that can start; `window` is to wait."""
    for row, slot in enumerate(slots):
        facility = facility_at(state, slot)
        depth = offered = 0
        for number in facility.queue[: facility.head["num_waiting"]]:
            offered += can_start(facility, number)
            depth += offered <= window
        position = NONE if facility.head["finished"] else _pick(state, slot, rule, int(depth))
        choices[row] = window if position == NONE else 0
        for number in facility.queue[: max(position, 0)]:
            choices[row] += can_start(facility, number)


@kernel
def _pick(state: State, slot: int, rule: Rule, depth: int) -> int:
    """The position of the job to start among the first `depth` of the queue, or NONE."""
    facility = facility_at(state, slot)
    queue, order = facility.queue[:depth], rule.order
    reservation = Reservation(NEVER, 0, 0)
    if rule.backfill != GREEDY:
        first = _first_in_order(facility, queue, rule)
        if first == NONE or can_start(facility, queue[first]):
            return first
        if rule.backfill == NO_BACKFILL:
            return NONE
        job = facility.jobs[queue[first]]
        reservation = reserve(facility, job["nodes"], job["peak_w"])
        order = SJF if rule.backfill == SJBF else order
    best, best_key = NONE, np.inf
    for position, number in enumerate(queue):
        job = facility.jobs[number]
        if not can_start(facility, number) or could_delay(facility.head, job, reservation):
            continue
        key = _key(facility.head, job, order)
        if key < best_key and not _is_held(facility, job, rule):
            best, best_key = position, key
    return best


@subkernel
def _first_in_order(facility: Facility, queue: Array, rule: Rule) -> int:
    best, best_key = NONE, np.inf
    for position, number in enumerate(queue):
        key = _key(facility.head, facility.jobs[number], rule.order)
        if key < best_key and not _is_held(facility, facility.jobs[number], rule):
            best, best_key = position, key
            if rule.order == FCFS:
                break
    return best


@subkernel
def _key(head: Record, job: Record, order: int) -> float:
    """Smaller goes first, and ties go to the older job."""
    nodes, estimate_s = float(job["nodes"]), float(job["estimate_s"])
    if order == SJF:
        return estimate_s
    if order == LJF:
        return -nodes
    if order == PRIORITY:
        return -float(job["priority"])
    if order == SAF:
        return estimate_s * nodes
    if order == WFP3:
        return -((float(head["now_s"] - job["submit_s"]) / estimate_s) ** 3) * nodes
    if order == F1:
        return nodes * math.log10(estimate_s) + 870 * math.log10(max(job["submit_s"], 0.1))
    return float(job["submit_s"])


@subkernel
def _is_held(facility: Facility, job: Record, rule: Rule) -> bool:
    head, price = facility.head, facility.readings[PRICE]
    if not can_wait(head):
        return False
    is_dear = price["value"] > price["mean"] + _ROUNDING
    if is_dear and job["peak_w"] * job["estimate_s"] > rule.defer_above * head["full_w"] * HOUR_S:
        return True
    is_long = job["estimate_s"] > LONG_JOB_S and head["num_running"] > 0
    left = head["free_nodes"] - job["nodes"]
    return bool(is_long and 0 <= left < rule.headroom * head["num_nodes"])
