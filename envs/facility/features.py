"""The observation. Candidates are the oldest jobs that can start now; the last one is to wait."""

import math

from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import feature_record
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.queue import Survey, survey, waiting
from rackgym.sim.facility.reservations import (
    can_start,
    can_wait,
    could_delay,
    fits,
    limit_s,
    reserve,
)
from rackgym.sim.facility.signals import FLAT_T_PER_MWH, FLAT_USD_PER_KWH
from rackgym.sim.facility.state import CARBON, PRICE, WEATHER, Facility, State, facility_at

BLOCKED_LOOKED_AT = 8
"""A candidate's harm is summed over this many of the oldest and of the newest blocked jobs."""
_LARGEST_RATIO = 10.0
_RECENT_JOBS = 16
_PREMIUM_H, _USUAL_PREMIUM = 8.0, 100.0

CANDIDATE_FEATURES = {
    "is_wait": "1 for the last candidate, whose other features are 0",
    "nodes": "The job's share of the machine",
    "log_nodes": "log10 of the job's share of the machine",
    "log_estimate": "log10 of its time limit in hours",
    "area": "ln(1 + its share of the machine times its time limit in hours)",
    "age": "Its wait over the age limit, at most 2",
    "expansion": "log10(1 + its wait over its time limit)",
    "free_after": "Share of the nodes that it would leave free",
    "power": "Its power, as a share of what jobs may draw together",
    "saving": "Its peak power over the machine's, times the hours of its time limit before the "
    "price changes, times the price's fall then over 0.094 $/kWh",
    "harm": "ln(1 + the hours by which it could delay blocked jobs, going by the time limits). A "
    "job is blocked if it cannot start now, and the hours are summed over the 8 oldest and 8 "
    "newest of those",
    "harm_to_short": "`harm`, with each delay over the root of that job's time limit in hours",
    "harm_to_shorter": "`harm`, to only those jobs whose time limit is below its own",
    "harm_to_old": "`harm`, with each delay times that job's `age`",
    "log_size": "log10 of the larger of `nodes` and `power`",
    "crowding": "ln(1 + the sum, over the hours of its time limit, of the share that it takes of "
    "what the time limits leave free then). The share is of the nodes or of the power under a "
    "cap, whichever is larger",
    "shuts_out": "The share of the last 16 jobs submitted that fit now, and would not beside it",
    "premium": "The cost weight, times its peak power over the machine's, times up to 8 hours of "
    "its time limit, times the price's excess over its mean, over 0.094 $/kWh; squashed at 100",
}
CONTEXT_FEATURES = {
    "free_nodes": "Share of the nodes that are free",
    "free_power": "Share of what jobs may draw that is free",
    "free_in_1h": "Share of the nodes that the time limits free within an hour",
    "free_in_4h": "Share of the nodes that the time limits free within four hours",
    "queued": "ln(1 + queued jobs)",
    "blocked": "ln(1 + queued jobs that cannot start)",
    "queued_work": "ln(1 + machine-hours in the queue, by the time limits)",
    "oldest_age": "The oldest job's wait over the age limit, at most 2",
    "blocked_short": "ln(1 + the sum over blocked jobs of 1 / time limit in hours)",
    "price": "Price over 0.094 $/kWh",
    "price_holds": "Days until the price changes, at most 1",
    "carbon": "Carbon intensity over 0.3866 t/MWh",
    "wet_bulb": "Wet-bulb temperature over 25 °C",
    "clock_sin": "Sine of the time of day",
    "clock_cos": "Cosine of the time of day",
    "progress": "Share of the episode's jobs that have arrived",
    "power_room": "What jobs may draw together, as a share of what they could without a cap",
    "arrival_rate": "ln(1 + n / (1 + h)), for the last n jobs submitted, 16 at most, and the h "
    "hours since the first of them",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)


@kernel
def observe(
    state: State, cost_weight: float, slots: Array, candidates: Array, context: Array, mask: Array
) -> None:
    """Fill the zeroed arrays, and note in the state which jobs were offered."""
    all_rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    offered = state.offered
    for row, slot in enumerate(slots):
        facility, rows = facility_at(state, slot), all_rows[row]
        found = survey(facility, offered[slot])
        _describe_queue(facility, found, contexts[row])
        _describe_machine(facility, contexts[row])
        for index in range(found.num_listed):
            job = facility.jobs[offered[slot, index]]
            _describe_job(facility.head, facility.readings[PRICE], job, rows[index])
            rows[index]["premium"] = _premium(facility, job, cost_weight)
            _describe_room_left(facility, job, rows[index])
            mask[row, index] = 1
        if found.num_listed and found.num_blocked:
            _add_harms(facility, offered[slot, : found.num_listed], rows)
        rows[-1]["is_wait"] = 1
        mask[row, -1] = can_wait(facility.head) or facility.head["finished"]


@kernel
def take_candidates(state: State, slots: Array, actions: Array) -> None:
    """One decision in each unfinished slot, as last observed."""
    offered = state.offered
    for row, slot in enumerate(slots):
        head = state.heads[slot]
        if not head["finished"]:
            number = offered[slot, actions[row]] if actions[row] < offered.shape[1] else NONE
            decide(state, slot, int(number), next_tick_s(head))


@subkernel
def _describe_queue(facility: Facility, found: Survey, context: Record) -> None:
    head = facility.head
    context["queued"] = math.log(1 + head["num_waiting"])
    context["queued_work"] = math.log(1 + head["queued_node_s"] / (head["num_nodes"] * HOUR_S))
    context["blocked"] = math.log(1 + found.num_blocked)
    context["blocked_short"] = math.log(1 + found.shortness)
    recent = facility.jobs[_recent(head)]
    if len(recent):
        hours = 1 + max(head["now_s"] - recent[0]["submit_s"], 0) / HOUR_S
        context["arrival_rate"] = math.log(1 + len(recent) / hours)
    if head["num_waiting"]:
        context["oldest_age"] = _age(head, facility.jobs[facility.queue[waiting(facility.head)][0]])


@subkernel
def _describe_machine(facility: Facility, context: Record) -> None:
    head, readings = facility.head, facility.readings
    in_1h = in_4h = head["free_nodes"]
    for number in facility.running[: head["num_running"]]:
        job = facility.jobs[number]
        if limit_s(job) > head["now_s"] + 4 * HOUR_S:
            break
        in_4h += job["nodes"]
        in_1h += job["nodes"] * (limit_s(job) <= head["now_s"] + HOUR_S)
    context["free_nodes"] = head["free_nodes"] / head["num_nodes"]
    context["free_in_1h"], context["free_in_4h"] = (
        in_1h / head["num_nodes"],
        in_4h / head["num_nodes"],
    )
    context["free_power"] = 1 - _power_share(head, head["room_w"] - head["free_w"])
    context["power_room"] = min(head["room_w"] / max(head["full_w"] - head["idle_w"], 1.0), 1.0)
    context["price"] = clip(readings[PRICE]["value"] / FLAT_USD_PER_KWH, _LARGEST_RATIO)
    context["price_holds"] = min((readings[PRICE]["until_s"] - head["now_s"]) / DAY_S, 1.0)
    context["carbon"] = readings[CARBON]["value"] / FLAT_T_PER_MWH
    context["wet_bulb"] = readings[WEATHER]["value"] / 25
    angle = 2 * math.pi * ((head["origin_s"] + head["now_s"]) % DAY_S) / DAY_S
    context["clock_sin"], context["clock_cos"] = math.sin(angle), math.cos(angle)
    context["progress"] = min(head["next_job"] / max(head["end_counted"], 1), 1.0)


@subkernel
def _describe_job(head: Record, price: Record, job: Record, row: Record) -> None:
    share, hours = job["nodes"] / head["num_nodes"], job["estimate_s"] / HOUR_S
    row["nodes"], row["log_nodes"], row["log_estimate"] = share, _log10(share), _log10(hours)
    row["area"], row["age"] = math.log(1 + share * hours), _age(head, job)
    row["expansion"] = _log10(1 + (head["now_s"] - job["submit_s"]) / job["estimate_s"])
    row["free_after"] = (head["free_nodes"] - job["nodes"]) / head["num_nodes"]
    row["power"] = _power_share(head, job["peak_w"])
    row["log_size"] = _log10(row["power"]) if row["power"] > share else row["log_nodes"]
    at_this_price_h = min(hours, (price["until_s"] - head["now_s"]) / HOUR_S)
    fall = (price["value"] - price["next_value"]) / FLAT_USD_PER_KWH
    row["saving"] = clip(job["peak_w"] / head["full_w"] * at_this_price_h * fall, _LARGEST_RATIO)


@subkernel
def _premium(facility: Facility, job: Record, cost_weight: float) -> float:
    price, hours = facility.readings[PRICE], min(job["estimate_s"] / HOUR_S, _PREMIUM_H)
    excess = (price["value"] - price["mean"]) / FLAT_USD_PER_KWH
    peak_h = job["peak_w"] / facility.head["full_w"] * hours
    return squash(cost_weight * peak_h * excess, _USUAL_PREMIUM)


@subkernel
def _describe_room_left(facility: Facility, job: Record, row: Record) -> None:
    """How much it would be in the way of jobs that have yet to come."""
    head, recent, shut_out = facility.head, facility.jobs[_recent(facility.head)], 0
    free_nodes, free_w = head["free_nodes"], head["free_w"]
    for other in recent:
        nodes, peak_w = other["nodes"] + job["nodes"], other["peak_w"] + job["peak_w"]
        shut_out += fits(head, other) & ((nodes > free_nodes) | (peak_w > free_w))
    row["shuts_out"] = shut_out / max(len(recent), 1)
    from_s, end_s, taken_s = head["now_s"], head["now_s"] + job["estimate_s"], 0.0
    for number in facility.running[: head["num_running"]]:
        other = facility.jobs[number]
        if limit_s(other) >= end_s:
            break
        taken_s += (limit_s(other) - from_s) * _share_taken(job, free_nodes, free_w)
        from_s, free_nodes, free_w = (
            limit_s(other),
            free_nodes + other["nodes"],
            free_w + other["peak_w"],
        )
    taken_s += (end_s - from_s) * _share_taken(job, free_nodes, free_w)
    row["crowding"] = math.log(1 + taken_s / HOUR_S)


@subkernel
def _share_taken(job: Record, free_nodes: int, free_w: int) -> float:
    return float(max(job["nodes"] / free_nodes, job["peak_w"] / max(free_w, 1)))


@subkernel
def _recent(head: Record) -> slice:
    """The jobs that were submitted last."""
    return slice(max(head["next_job"] - _RECENT_JOBS, head["num_carried"]), head["next_job"])


@subkernel
def _add_harms(facility: Facility, offered: Array, rows: Array) -> None:
    """How far each candidate could push back the jobs that cannot start, by the time limits."""
    queue = facility.queue[waiting(facility.head)]
    oldest, newest, looked_at = 0, len(queue) - 1, 0
    while oldest <= newest and looked_at < 2 * BLOCKED_LOOKED_AT:
        if looked_at < BLOCKED_LOOKED_AT:
            number, oldest = queue[oldest], oldest + 1
        else:
            number, newest = queue[newest], newest - 1
        if not can_start(facility.head, facility.jobs[number]):
            looked_at += 1
            _add_harm_to(facility, facility.jobs[number], offered, rows)
    for row in rows[: len(offered)]:
        if row["harm"] > 0:
            row["harm"] = math.log(1 + row["harm"])
            row["harm_to_short"] = math.log(1 + row["harm_to_short"])
            row["harm_to_shorter"] = math.log(1 + row["harm_to_shorter"])
            row["harm_to_old"] = math.log(1 + row["harm_to_old"])


@subkernel
def _add_harm_to(facility: Facility, blocked: Record, offered: Array, rows: Array) -> None:
    head = facility.head
    alone = reserve(facility, blocked["nodes"], blocked["peak_w"])
    for index, number in enumerate(offered):
        job = facility.jobs[number]
        if could_delay(head, job, alone):
            start_s = head["now_s"] + job["estimate_s"]
            nodes, peak_w = blocked["nodes"] + job["nodes"], blocked["peak_w"] + job["peak_w"]
            if nodes <= head["num_nodes"] and peak_w <= head["room_w"]:
                start_s = min(start_s, reserve(facility, nodes, peak_w).shadow_s)
            delay_h = (start_s - alone.shadow_s) / HOUR_S
            rows[index]["harm"] += delay_h
            rows[index]["harm_to_short"] += delay_h * math.sqrt(HOUR_S / blocked["estimate_s"])
            rows[index]["harm_to_shorter"] += delay_h * (blocked["estimate_s"] < job["estimate_s"])
            rows[index]["harm_to_old"] += delay_h * _age(head, blocked)


@subkernel
def _age(head: Record, job: Record) -> float:
    return float(min((head["now_s"] - job["submit_s"]) / head["age_limit_s"], 2.0))


@subkernel
def _power_share(head: Record, added_w: float) -> float:
    most_w = max(min(head["room_w"], head["full_w"] - head["idle_w"]), 1.0)
    return clip(added_w / most_w, _LARGEST_RATIO)


@subkernel
def _log10(value: float) -> float:
    return math.log(value) * (1 / math.log(10.0))  # The library's log10 is several times slower.
