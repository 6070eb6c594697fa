"""The rules. Each may give every load any point, so none picks among a learner's candidates."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackgym.agents.policy import Policy
from rackgym.envs.datacenter.plans import (
    PAUSE_ENTRY_LOSS,
    Menu,
    fill_menu,
    merit_plan,
    new_menu,
    next_limit_kw,
    plan_kw,
    present_plan,
    set_prices,
    voltage_budget_kw,
)
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.calls import Call, bind, run
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.datacenter.dynamics import unsteered_kw
from rackgym.sim.datacenter.state import KEPT_SHARES, PAUSE, Shared, Site, State, site_at
from rackgym.sim.physics.profiles import LOWEST_LOG2, NUM_RUNGS, logistic_slope, nearest_rung

_FIRST_CAPS_TO_PCT = 50


class MarginSettings(Options):
    """The settings of `priority`. Margins are in % of the connection."""

    limit_margin: float = Field(0.23, ge=0, le=100)
    """Power that is kept below the limit, in % of the connection."""
    voltage_margin: float = Field(1.5, ge=0, le=100)
    """Power that is kept below the voltage budget, in % of the connection."""
    trend_gain: float = Field(0.21, ge=0, le=100)
    """This many times the voltage budget's last fall is kept below it too."""


class MeritSettings(MarginSettings):
    """The settings of `merit`."""

    limit_margin: float = Field(0.44, ge=0, le=100)
    voltage_margin: float = Field(2.1, ge=0, le=100)
    trend_gain: float = Field(0.43, ge=0, le=100)
    job_price: float = Field(1.2, ge=0, le=1e6)
    """What a delayed GPU costs, relative to one whose tokens are lost. It multiplies the reward's
    weights."""
    queue_price: float = Field(2.0, ge=0, le=1e6)
    """Added to job_price for a pool with a long queue."""
    hysteresis: float = Field(0.48, ge=0, le=100)
    """A plan that fits stays, unless another saves this % of the GPUs for each load that it
    changes."""


class SeparateSettings(Options):
    """The settings of `separate`."""

    limit_margin: float = Field(0.13, ge=0, le=100)
    """Power that is kept below the limit, in % of the connection."""
    setpoint_pu: float = Field(1.4e-4, ge=0, le=1)
    """OFO steers the lowest voltage to this far above the band's bottom."""
    voltage_step: float = Field(2.3e6, ge=0, le=1e9)
    """How far OFO's price of a kW, in GPUs, moves in a tick for each pu from the setpoint."""
    step_size: float = Field(0.31, ge=0, le=1e9)
    """The step of each model's log2 batch size."""


_LADDER, _SEPARATE, _MERIT = range(3)
_GAINS = record_type(
    kind=np.int64,
    token_weight=np.float64,
    delay_weight=np.float64,
    **dict.fromkeys([*MeritSettings.model_fields, *SeparateSettings.model_fields], np.float64),
)


class _Controller(NamedTuple):
    gains: Array  # one record
    ladder: Array  # [step, load]: plans to try in turn
    menu: Menu
    present: Array  # This and the next are scratch space.
    log2_batches: Array


class Rule(Policy):
    """Any of the rules. It remembers nothing from before a call of `play`."""

    task: DatacenterTask

    def __init__(
        self, task: DatacenterTask, kind: int, settings: Options, ladder: Sequence[Array]
    ) -> None:
        super().__init__(task)
        shared, gains = task.simulator.shared, np.zeros(1, _GAINS)
        weights = task.options.model_dump(include={"token_weight", "delay_weight"})
        for name, value in (*settings, *weights.items(), ("kind", kind)):
            gains[name] = value
        present = np.zeros(len(shared.fleets), np.int64)
        steps, scratch = np.array(ladder, np.int64), np.zeros(len(shared.models))
        self._controller = _Controller(gains, steps, new_menu(shared), present, scratch)

    def play(self, slots: Array) -> None:
        simulator, first_plan = self.task.simulator, np.zeros(1, np.int64)
        advance = bind(self.task.step_kernels().advance, first_plan)
        _play(
            simulator.shared, simulator.state, self._controller, advance, np.array(slots, np.int64)
        )
        self.task.check_steps(slots)


def merit(task: DatacenterTask, settings: MeritSettings) -> Rule:
    """Follows the merit plan."""
    return Rule(task, _MERIT, settings, [_uniform_plan(task, 100, 100)])


def priority(task: DatacenterTask, settings: MarginSettings) -> Rule:
    """Takes the first of its plans that fits both limits."""
    caps_pct, kept_pct = _caps_pct(task), _kept_pct(task)
    first = [cap for cap in caps_pct if cap >= _FIRST_CAPS_TO_PCT]
    levels = [(cap, 100.0) for cap in first] + [(first[-1], kept) for kept in kept_pct[1:]]
    levels += [(cap, kept_pct[-1]) for cap in caps_pct[len(first) :]]
    plans = [_uniform_plan(task, *level) for level in levels]
    return Rule(task, _LADDER, settings, [*plans, _paused(task, plans[-1])])


def separate(task: DatacenterTask, settings: SeparateSettings) -> Rule:
    """Two controllers, each of which sees one limit and has one lever."""
    plans = [_uniform_plan(task, cap, 100) for cap in _caps_pct(task)]
    return Rule(task, _SEPARATE, settings, [*plans, _paused(task, plans[-1])])


def fixed(task: DatacenterTask, plan: Array) -> Rule:
    """One plan, always."""
    return Rule(task, _LADDER, Options(), [plan])


def _cap_shares_pct(task: DatacenterTask) -> list[Array]:
    shared = task.simulator.shared
    tops = zip(shared.caps["cap_w"], shared.fleets["best"][len(shared.models) :], strict=True)
    return [np.round(100 * caps_w[1 : best + 1] / caps_w[best], 6) for caps_w, best in tops]


def _caps_pct(task: DatacenterTask) -> list[float]:
    return sorted({100.0, *map(float, itertools.chain(*_cap_shares_pct(task)))}, reverse=True)


def _kept_pct(task: DatacenterTask) -> list[float]:
    parks = task.options.parking and task.workload.scenario.models
    return [100.0, *np.round(100 * KEPT_SHARES[NUM_RUNGS:] if parks else []).tolist()]


def _uniform_plan(task: DatacenterTask, cap_pct: float, kept_pct: float) -> Array:
    """Every pool under the same cap, and every model parked alike."""
    shared, levels = task.simulator.shared, _kept_pct(task)
    plan: Array = shared.fleets["best"].copy()
    if parked := min(sum(level > kept_pct for level in levels), len(levels) - 1):
        plan[: len(shared.models)] = NUM_RUNGS - 1 + parked
    plan[len(shared.models) :] = [max((each <= cap_pct).sum(), 1) for each in _cap_shares_pct(task)]
    return plan


def _paused(task: DatacenterTask, plan: Array) -> Array:
    return np.where(np.arange(len(plan)) < len(task.simulator.shared.models), plan, PAUSE)


@kernel
def _play(
    shared: Shared,
    state: State,
    controller: _Controller,
    advance: Call,
    slots: Array,
) -> None:
    """`advance` puts the first plan of a slot in force."""
    gains, pct_kw = controller.gains[0], shared.settings[0]["connection_kw"] / 100
    for row, slot in enumerate(slots):
        site, plan, price = site_at(state, slot), state.plans[slot, 0], 0.0
        for index, service in enumerate(site.services):
            controller.log2_batches[index] = shared.points[index, service["point"]]["log2_batch"]
        while not site.head["finished"]:
            fill_menu(shared, site, PAUSE_ENTRY_LOSS, controller.menu)
            budget_kw = next_limit_kw(site) - gains["limit_margin"] * pct_kw
            if gains["kind"] == _SEPARATE:
                price = _descend(shared, site, gains, price, controller, plan)
            else:
                voltage_kw = voltage_budget_kw(site, gains["trend_gain"])
                budget_kw = min(budget_kw, voltage_kw - gains["voltage_margin"] * pct_kw)
            room_kw = budget_kw - unsteered_kw(site.reading)
            if gains["kind"] == _MERIT:
                _follow_merit(shared, site, gains, room_kw, controller, plan)
            else:
                first_load = len(site.services) if gains["kind"] == _SEPARATE else 0
                _first_that_fits(controller, first_load, room_kw, plan)
            run(advance, slots[row : row + 1])


@subkernel
def _first_that_fits(controller: _Controller, first_load: int, room_kw: float, plan: Array) -> None:
    """Or else the last plan of the ladder. Loads before `first_load` have their points already."""
    for index in range(len(controller.ladder)):
        for load in range(first_load, len(plan)):
            plan[load] = controller.ladder[index, load]
        if plan_kw(controller.menu, plan) <= room_kw:
            return


@subkernel
def _follow_merit(
    shared: Shared, site: Site, gains: Record, room_kw: float, controller: _Controller, plan: Array
) -> None:
    menu, present, weight = controller.menu, controller.present, gains["delay_weight"]
    job, queued = weight * gains["job_price"], weight * gains["queue_price"]
    set_prices(shared, site, gains["token_weight"], job, queued, menu)
    merit_plan(menu, room_kw, plan)
    present_plan(site, present)
    saved, moved = 0.0, 0
    for load, point in enumerate(present):
        saved += menu.prices[load] * (
            menu.lost_gpus[load, point] - menu.lost_gpus[load, plan[load]]
        )
        moved += plan[load] != point
    is_worth_it = saved > moved * gains["hysteresis"] / 100 * shared.settings[0]["gpus"]
    if plan_kw(menu, present) <= room_kw and not is_worth_it:
        present_plan(site, plan)


@subkernel
def _descend(
    shared: Shared, site: Site, gains: Record, price: float, controller: _Controller, plan: Array
) -> float:
    """A primal-dual step of OFO, with one multiplier for the lowest voltage. Return that price."""
    if len(shared.monitored):
        under_pu = (
            shared.settings[0]["low_pu"] + gains["setpoint_pu"] - site.reading["min_voltage_pu"]
        )
        price = max(price + gains["voltage_step"] * under_pu, 0.0)
    for index, model in enumerate(shared.models):
        size, best = (
            controller.log2_batches[index],
            shared.points[index, shared.fleets[index]["best"]],
        )
        gpu_kw = logistic_slope(model["power_fit"], size) / (1000 * model["gpus_per_replica"])
        tokens = logistic_slope(model["throughput_fit"], size) / best["tokens_per_s"]
        size += gains["step_size"] * (tokens - price * gpu_kw)
        controller.log2_batches[index] = min(max(size, LOWEST_LOG2), best["log2_batch"])
        plan[index] = nearest_rung(controller.log2_batches[index])
    return price
