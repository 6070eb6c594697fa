"""The plans that a learner chooses among, and what it sees of them.

Losses are shares of the installed GPUs and powers are shares of the connection, so no feature
grows with the site.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.datacenter.plans import (
    PAUSE_ENTRY_LOSS,
    Menu,
    best_plan,
    fill_menu,
    merit_plan,
    next_limit_kw,
    plan_kw,
    present_plan,
    queue_pressure,
    set_prices,
    voltage_budget_kw,
)
from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.datacenter.dynamics import unsteered_kw
from rackgym.sim.datacenter.scenario import START_H
from rackgym.sim.datacenter.state import PAUSE, Shared, Site, State, site_at

JOB_PRICES = np.array([0.7, 1.0, 1.5, 2.5])
MARGINS_PCT = np.array([0.25, 0.5, 1.0, 2.0])
NUM_PLANS = 1 + len(JOB_PRICES) * len(MARGINS_PCT)

CANDIDATE_FEATURES = {
    "token_loss": "30 x the token weight x inference GPUs whose tokens it loses, over the site's "
    "GPUs; less the mean of the legal plans",
    "job_loss": "30 x the delay weight x training GPUs that it delays, over the site's GPUs; less "
    "the mean of the legal plans",
    "queued_job_loss": "`job_loss`, with each pool's part times its waiting GPUs over its size, "
    "squashed at 0.05",
    "busy_job_loss": "`job_loss`, with each pool's part times 5 x (its allocation - 0.8)",
    "limit_margin": "Predicted power below the next limit; squashed at 1 % of the connection",
    "voltage_margin": "Predicted power below the voltage budget, less that budget's last fall and "
    "0.5 % of the connection; squashed at 1 % of the connection",
    "near_limit": "max(1 - 2 h, 0), where h is the smaller of `limit_margin` and `voltage_margin` "
    "before squashing, in % of the connection",
    "over_limit": "max(-h, 0), with the h of `near_limit`",
    "loads_changed": "The share of the loads whose operating point it changes",
    "pauses": "The share of the loads that it pauses",
    "resumes": "The share of the loads that it takes out of a pause",
    "is_current": "1 for the plan in force",
    "limit_risk": "The expected cost of passing the next limit: ln(1 + 30 x the excess weight x s "
    "ln(1 + exp(-h / s))), with h and s in shares of the connection. h is the predicted power "
    "below that limit, where the power that no operating point changes is a running mean that "
    "keeps 0.75 of itself each tick. s is 0.6 x `power_noise` before squashing, and at least "
    "0.0001",
    "voltage_risk": "`limit_risk` for the last voltage budget, with `voltage_price` before "
    "squashing as the weight, and `volatility` before squashing added to the noise in quadrature",
    "switching_cost": "30 x the switching weight x the loads whose operating point it changes",
}
CONTEXT_FEATURES = {
    "binding": "The voltage budget less the next limit, squashed at 5 % of the connection",
    "trend": "The voltage budget's last change, squashed at 1 % of the connection",
    "volatility": "A running mean of the size of the voltage budget's changes, squashed at 0.5 % "
    "of the connection",
    "shortfall": "Predicted power with every load at its best point, less the smaller of the "
    "limit and the voltage budget; squashed at 10 % of the connection",
    "event_announced": "How far the limit is announced to fall, squashed at 10 % of the connection",
    "event_left": "Time until the announced cut is lifted; squashed at 2 h",
    "queue": "The pools' mean queue pressure: waiting GPUs over size, squashed at 0.05",
    "allocation": "The share of the pools' GPUs that jobs hold",
    "clock_sin": "Sine of the time of day",
    "clock_cos": "Cosine of the time of day",
    "power_noise": "The mean size of the power's change, over about the last 60 ticks in which no "
    "point changed; squashed at 0.5 % of the connection",
    "voltage_price": "The violation weight, times the connection, times the fall in pu for each kW "
    "of the nodes within 0.003 pu of the lowest, summed; squashed at 300",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)
_LOSS_SCALE, _QUEUE_GAIN = 30.0, 2.0
_USUAL_ALLOCATION, _ALLOCATION_SCALE = 0.8, 5.0
_VOLTAGE_RESERVE_PCT = 0.5
_NUM_LOSSES = 4  # They are the first features.
_SOFTNESS, _LEAST_SOFTNESS = 0.6, 1e-4
_NEAR_LOWEST_PU, _USUAL_VOLTAGE_PRICE = 0.003, 300.0


class Weights(NamedTuple):
    """The reward's, named as the options are."""

    token_weight: float
    delay_weight: float
    violation_weight: float
    excess_weight: float
    switching_weight: float


@kernel
def observe(
    shared: Shared,
    state: State,
    menu: Menu,
    weights: Weights,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Make each slot's plans, and write the features of the distinct ones."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    pct_kw = shared.settings[0]["connection_kw"] / 100
    token_weight, delay_weight = weights.token_weight, weights.delay_weight
    for row, slot in enumerate(slots):
        site, plans = site_at(state, slot), state.plans[slot]
        fill_menu(shared, site, PAUSE_ENTRY_LOSS, menu)
        limit_kw = next_limit_kw(site) - unsteered_kw(site.reading)
        voltage_kw = voltage_budget_kw(site, 1.0) - unsteered_kw(site.reading)
        voltage_kw -= _VOLTAGE_RESERVE_PCT * pct_kw
        room_kw = min(limit_kw, voltage_kw)
        voltage_price = weights.violation_weight * _fall_pu(shared, site)
        for index in range(
            _make_plans(shared, site, menu, token_weight, delay_weight, room_kw, plans)
        ):
            if _is_new(plans, index, mask[row]):
                out, kw = rows[row, index], plan_kw(menu, plans[index])
                mask[row, index], out["is_current"] = 1, index == 0
                _describe_losses(shared, site, menu, plans[index], token_weight, delay_weight, out)
                _describe_margins((limit_kw - kw) / pct_kw, (voltage_kw - kw) / pct_kw, out)
                _describe_moves(site, plans[index], weights.switching_weight, out)
                _describe_risks(shared, site, kw, weights.excess_weight, voltage_price, out)
        _centre_losses(candidates[row], mask[row])
        _describe_site(shared, site, menu, room_kw, contexts[row])
        contexts[row]["voltage_price"] = squash(voltage_price, _USUAL_VOLTAGE_PRICE)


@subkernel
def _make_plans(
    shared: Shared,
    site: Site,
    menu: Menu,
    token_weight: float,
    delay_weight: float,
    room_kw: float,
    plans: Array,
) -> int:
    """Return how many. Where the best points fit every margin, all merit plans are that one."""
    pct_kw = shared.settings[0]["connection_kw"] / 100
    present_plan(site, plans[0])
    best_plan(menu, plans[1])
    if plan_kw(menu, plans[1]) <= room_kw - MARGINS_PCT[-1] * pct_kw:
        return 2
    for index, price in enumerate(JOB_PRICES):
        job = delay_weight * price
        set_prices(shared, site, token_weight, job, _QUEUE_GAIN * job, menu)
        for place, margin_pct in enumerate(MARGINS_PCT):
            plan = plans[1 + index * len(MARGINS_PCT) + place]
            merit_plan(menu, room_kw - margin_pct * pct_kw, plan)
    return NUM_PLANS


@subkernel
def _is_new(plans: Array, index: int, is_legal: Array) -> bool:
    for earlier in range(index):
        if is_legal[earlier]:
            is_same = True
            for load in range(plans.shape[1]):
                is_same &= plans[earlier, load] == plans[index, load]
            if is_same:
                return False
    return True


@subkernel
def _describe_losses(
    shared: Shared,
    site: Site,
    menu: Menu,
    plan: Array,
    token_weight: float,
    delay_weight: float,
    out: Record,
) -> None:
    for index, load in enumerate(site.loads):
        loss = _LOSS_SCALE * menu.lost_gpus[index, plan[index]] / shared.settings[0]["gpus"]
        if index < len(shared.models):
            out["token_loss"] += token_weight * loss
        else:
            fleet, loss = shared.fleets[index], delay_weight * loss
            busyness = _ALLOCATION_SCALE * (load["gpus"] / fleet["gpus"] - _USUAL_ALLOCATION)
            out["job_loss"] += loss
            out["queued_job_loss"] += loss * queue_pressure(fleet, load)
            out["busy_job_loss"] += loss * busyness


@subkernel
def _describe_margins(limit_pct: float, voltage_pct: float, out: Record) -> None:
    least_pct = min(limit_pct, voltage_pct)
    out["limit_margin"], out["voltage_margin"] = squash(limit_pct, 1.0), squash(voltage_pct, 1.0)
    out["near_limit"] = min(max(1 - 2 * least_pct, 0.0), FEATURE_LIMIT)
    out["over_limit"] = min(max(-least_pct, 0.0), FEATURE_LIMIT)


@subkernel
def _describe_risks(
    shared: Shared, site: Site, kw: float, excess_price: float, voltage_price: float, out: Record
) -> None:
    """What a plan of `kw` can expect to pay for breaches, given how noisy this site has been."""
    head, per_kw = site.head, 1 / shared.settings[0]["connection_kw"]
    power_kw, noise_kw = head["usual_unsteered_kw"] + kw, head["power_swing_kw"]
    out["limit_risk"] = _risk(
        excess_price, per_kw * (next_limit_kw(site) - power_kw), per_kw * noise_kw
    )
    margin_kw = site.reading["voltage_budget_kw"] - power_kw
    noise_kw = math.sqrt(noise_kw**2 + head["budget_swing_kw"] ** 2)
    out["voltage_risk"] = _risk(voltage_price, per_kw * margin_kw, per_kw * noise_kw)


@subkernel
def _risk(price: float, margin: float, noise: float) -> float:
    softness = max(_SOFTNESS * noise, _LEAST_SOFTNESS)
    if margin > 20 * softness:  # Most ticks: there is next to none, and logarithms are slow.
        return 0.0
    excess = max(-margin, 0.0) + softness * math.log(1 + math.exp(-abs(margin) / softness))
    return min(math.log(1 + _LOSS_SCALE * price * excess), FEATURE_LIMIT)


@subkernel
def _fall_pu(shared: Shared, site: Site) -> float:
    """Of the lowest voltages together, for as much more power as the connection's."""
    fall_pu_per_kw = 0.0
    for row, node in enumerate(shared.monitored):
        if site.voltages[node] < site.reading["min_voltage_pu"] + _NEAR_LOWEST_PU:
            fall_pu_per_kw += max(site.drops_pu_per_kw[row], 0.0)
    return float(fall_pu_per_kw * shared.settings[0]["connection_kw"])


@subkernel
def _describe_moves(site: Site, plan: Array, switching_weight: float, out: Record) -> None:
    for index, load in enumerate(site.loads):
        if plan[index] != load["point"]:
            is_pool, share = index >= len(site.services), 1 / len(plan)
            out["loads_changed"] += share
            out["switching_cost"] = min(
                out["switching_cost"] + _LOSS_SCALE * switching_weight, FEATURE_LIMIT
            )
            out["pauses"] += share * (is_pool and plan[index] == PAUSE)
            out["resumes"] += share * (is_pool and load["point"] == PAUSE)


@subkernel
def _centre_losses(candidates: Array, is_legal: Array) -> None:
    for column in range(_NUM_LOSSES):
        total, count = 0.0, 0
        for index, legal in enumerate(is_legal):
            total, count = total + candidates[index, column], count + legal
        for index, legal in enumerate(is_legal):
            if legal:
                candidates[index, column] = clip(
                    candidates[index, column] - total / count, FEATURE_LIMIT
                )


@subkernel
def _describe_site(shared: Shared, site: Site, menu: Menu, room_kw: float, out: Record) -> None:
    head, reading, now = site.head, site.reading, site.conditions[site.head["tick"]]
    pct_kw = shared.settings[0]["connection_kw"] / 100
    best_kw, pressure, busy_gpus, pool_gpus = 0.0, 0.0, 0.0, 0.0
    for index, fleet in enumerate(shared.fleets):
        best_kw += menu.kw[index, fleet["best"]]
        if index >= len(shared.models):
            pressure += queue_pressure(fleet, site.loads[index]) / len(shared.caps)
            busy_gpus, pool_gpus = busy_gpus + site.loads[index]["gpus"], pool_gpus + fleet["gpus"]
    out["binding"] = squash(reading["voltage_budget_kw"] - next_limit_kw(site), 5 * pct_kw)
    out["trend"] = squash(head["budget_change_kw"], pct_kw)
    out["volatility"] = squash(head["budget_swing_kw"], pct_kw / 2)
    out["power_noise"] = squash(head["power_swing_kw"], pct_kw / 2)
    out["shortfall"] = squash(best_kw - room_kw, 10 * pct_kw)
    out["event_announced"] = squash(now["limit_kw"] - now["announced_kw"], 10 * pct_kw)
    out["event_left"] = squash(now["event_left_s"], 2.0 * HOUR_S)
    out["queue"], out["allocation"] = pressure, busy_gpus / max(pool_gpus, 1.0)
    angle = 2 * math.pi * (START_H * HOUR_S + head["time_s"]) / DAY_S
    out["clock_sin"], out["clock_cos"] = math.sin(angle), math.cos(angle)
