"""The family of scheduling rules: an order, a kind of backfill, and two reasons to hold a job."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.queue import EXCLUDED, FIRST, lowest_ranked, survey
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
            decide(state, slot, _pick(state, slot, rule, int(NEVER)), next_tick_s(head))


@kernel
def choose_by_rule(state: State, slots: Array, rule: Rule, listed: Array, choices: Array) -> None:
    """Each slot's choice among the candidates. `listed` is working space with a place for each."""
    wait = len(listed) - 1
    for row, slot in enumerate(slots):
        count = survey(facility_at(state, slot), listed).num_listed
        end = listed[wait] if count > wait else NEVER
        number = _pick(state, slot, rule, int(end)) if count else NONE
        choices[row] = wait if number == NONE else np.searchsorted(listed[:count], number)


@kernel
def _pick(state: State, slot: int, rule: Rule, end: int) -> int:
    """The job to start among those before number `end`, or NONE."""
    facility = facility_at(state, slot)
    order, reservation = rule.order, Reservation(NEVER, 0, 0)
    if rule.backfill != GREEDY:
        first = lowest_ranked(facility, _rank_in_order, rule, end)
        if first == NONE or can_start(facility.head, facility.jobs[first]):
            return first
        if rule.backfill == NO_BACKFILL:
            return NONE
        job = facility.jobs[first]
        reservation = reserve(facility, job["nodes"], job["peak_w"])
        order = SJF if rule.backfill == SJBF else order
    return lowest_ranked(facility, _rank_as_backfill, (rule, order, reservation), end)


@subkernel
def _rank_in_order(facility: Facility, least: Record, most: Record, rule: Rule) -> float:
    if _is_held(facility, least, most, rule):
        return EXCLUDED
    return _key(facility.head, least, most, rule.order)


@subkernel
def _rank_as_backfill(
    facility: Facility, least: Record, most: Record, data: tuple[Rule, int, Reservation]
) -> float:
    head, (rule, order, reservation) = facility.head, data
    if not can_start(head, least) or could_delay(head, least, reservation):
        return EXCLUDED
    return EXCLUDED if _is_held(facility, least, most, rule) else _key(head, least, most, order)


@subkernel
def _key(head: Record, least: Record, most: Record, order: int) -> float:
    """Smaller goes first, and ties go to the older job. For the extremes, see `queue.Rank`."""
    nodes, estimate_s = float(least["nodes"]), float(least["estimate_s"])
    if order == SJF:
        return estimate_s
    if order == LJF:
        return -float(most["nodes"])
    if order == PRIORITY:
        return -float(most["priority"])
    if order == SAF:
        return estimate_s * nodes
    if order == WFP3:
        expansion = float(head["now_s"] - least["submit_s"]) / estimate_s
        return -(expansion**3) * float(most["nodes"])
    if order == F1:
        return nodes * math.log10(estimate_s) + 870 * math.log10(max(least["submit_s"], 0.1))
    return FIRST


@subkernel
def _is_held(facility: Facility, least: Record, most: Record, rule: Rule) -> bool:
    head, price = facility.head, facility.readings[PRICE]
    if (rule.defer_above == np.inf and rule.headroom == 0) or not can_wait(head):
        return False
    is_big = least["peak_w"] * least["estimate_s"] > rule.defer_above * head["full_w"] * HOUR_S
    if is_big and price["value"] > price["mean"] + _ROUNDING:
        return True
    is_long = least["estimate_s"] > LONG_JOB_S and head["num_running"] > 0
    crowds = head["free_nodes"] - least["nodes"] < rule.headroom * head["num_nodes"]
    return bool(is_long and crowds and most["nodes"] <= head["free_nodes"])
