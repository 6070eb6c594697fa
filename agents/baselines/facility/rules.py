"""The family of scheduling rules: an order, a kind of backfill, and two reasons to hold a job."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from rackgym.agents.policy import Policy
from rackgym.envs.facility.task import FacilityTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.reservations import can_start, can_wait, could_delay, reserve
from rackgym.sim.facility.state import NEVER, PRICE, Facility, Reservation, State, facility_at

Order = Literal["fcfs", "sjf", "ljf", "priority", "saf", "wfp3", "f1"]
Backfill = Literal["none", "easy", "sjbf", "greedy"]
FCFS, SJF, LJF, PRIORITY, SAF, WFP3, F1 = range(len(get_args(Order)))
NO_BACKFILL, EASY, SJBF, GREEDY = range(len(get_args(Backfill)))

LONG_JOB_S = 4 * HOUR_S
_ROUNDING = 1e-9


class Holds(Options):
    """Reasons to leave a job in the queue although it could start."""

    defer: float | None = Field(None, ge=0)
    """While the price is above its mean, hold jobs that could use over this many peak-hours."""
    headroom: float = Field(0.0, ge=0, le=1)
    """Hold jobs of over 4 h that would leave less than this share of a busy machine free."""


class Settings(Holds):
    """What `sjf(backfill=easy)` and the like may set."""

    backfill: Backfill = "none"


class Rule(NamedTuple):
    """One member of the family, as kernels take it."""

    order: int
    backfill: int
    defer_above: float
    headroom: float

    @classmethod
    def of(cls, order: Order, backfill: Backfill, holds: Holds) -> "Rule":
        """From names and settings."""
        indices = get_args(Order).index(order), get_args(Backfill).index(backfill)
        return cls(*indices, np.inf if holds.defer is None else holds.defer, holds.headroom)

    def spelled(self) -> str:
        """How a user would name it as a policy."""
        settings = [f"backfill={get_args(Backfill)[self.backfill]}"]
        settings += [f"defer={self.defer_above:g}"] * math.isfinite(self.defer_above)
        settings += [f"headroom={self.headroom:g}"] * (self.headroom > 0)
        return f"{get_args(Order)[self.order]}({','.join(settings)})"


class Scheduler(Policy):
    """Follows a rule. Through the env's candidates it sees no job beyond the last of them."""

    task: FacilityTask

    def __init__(self, task: FacilityTask, rule: Rule) -> None:
        super().__init__(task)
        self.rule = rule

    def choose(self, slots: Array, observation: Observation) -> Array:
        choices = np.zeros(len(slots), np.int64)
        task = self.task
        _choose(task.simulator.state, slots, self.rule, task.options.queue_window, choices)
        return choices

    def play(self, slots: Array) -> None:
        _play(self.task.simulator.state, slots, self.rule)


@kernel
def _play(state: State, slots: Array, rule: Rule) -> None:
    for slot in slots:
        head = state.heads[slot]
        while not head["finished"]:
            decide(state, slot, _pick(state, slot, rule, head["num_waiting"]), next_tick_s(head))


@kernel
def _choose(state: State, slots: Array, rule: Rule, window: int, choices: Array) -> None:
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
