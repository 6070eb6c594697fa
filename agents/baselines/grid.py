"""Batch-size controllers: none, two rules, and online feedback optimization (arXiv:2602.05116).

`rule` and OFO follow OpenG2G. Each keeps a continuous log2 batch size for each model, which small
steps accumulate in, and commands the nearest rung.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackgym.agents.policy import Baseline, Benchmark, CompiledPolicy, Policy
from rackgym.envs.grid.task import GridTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.core.rollout import roll_out
from rackgym.sim.grid.dynamics import KEEP, decide, measure_sensitivities
from rackgym.sim.grid.state import Shared, Site, State, site_at
from rackgym.sim.physics.profiles import (
    HIGHEST_LOG2,
    LADDER,
    LOWEST_LOG2,
    NUM_RUNGS,
    logistic_slope,
    nearest_rung,
)
from rackgym.sim.physics.serving import phase_share


class RuleSettings(Options):
    """The settings of `rule`."""

    gain: float = Field(10.0, ge=0, le=1e15)
    """Doublings of the batch size for each pu outside the band."""
    deadband_pu: float = Field(1e-4, ge=0)
    """Smaller violations are left alone."""


class OFOSettings(Options):
    """The settings of `ofo`. The defaults are those of OpenG2G's IEEE 13 example."""

    step_size: float = Field(0.1, ge=0, le=1e15)
    """The step of each model's log2 batch size: rho_x in the paper."""
    throughput_weight: float = Field(1e-3, ge=0, le=1e15)
    """The weight of throughput: w_T."""
    switching_weight: float = Field(1.0, ge=0, le=1e15)
    """The weight of the previous step's change: w_S."""
    voltage_gain: float = Field(1e6, ge=0, le=1e15)
    """The weight of the voltage term: k_v."""
    voltage_step: float = Field(1.0, ge=0, le=1e15)
    """The step of the voltage multipliers: rho_v."""
    latency_step: float = Field(1.0, ge=0, le=1e15)
    """The step of the latency multipliers: rho_l."""
    probe_kw: float = Field(100.0, ge=0.1, le=1e6)
    """The extra load with which the voltages' sensitivity to power is measured."""
    refresh_s: float = Field(3600.0, gt=0)
    """Seconds between those measurements."""


class TunedOFOSettings(OFOSettings):
    """The best gains that `benchmarks/tune_settings.py ofo` finds on training hours."""

    step_size: float = Field(5.9, ge=0, le=1e15)
    throughput_weight: float = Field(2e-4, ge=0, le=1e15)
    switching_weight: float = Field(0.014, ge=0, le=1e15)
    voltage_gain: float = Field(2.3e6, ge=0, le=1e15)
    voltage_step: float = Field(0.55, ge=0, le=1e15)
    latency_step: float = Field(820.0, ge=0, le=1e15)


NO_CONTROL, RULE, OFO = range(3)
_GAINS = record_type(
    kind=np.int64,
    **dict.fromkeys([*RuleSettings.model_fields, *OFOSettings.model_fields], np.float64),
)
_TARGET = record_type(log2_batch=np.float64, last_change=np.float64, latency_price=np.float64)


class Memory(NamedTuple):
    """A controller's own state. The first axis is the slot."""

    targets: Array  # [model]
    voltage_prices: Array  # [monitored node, under or over]
    sensitivities: Array  # [monitored node, phase]
    next_probe_s: Array
    last_decision_s: Array


class _Controller(NamedTuple):
    shared: Shared
    gains: Array  # one record
    memory: Memory


@kernel
def _run(
    shared: Shared,
    state: State,
    gains: Array,
    memory: Memory,
    slots: Array,
    horizon: int,
    rungs: Array,
) -> None:
    roll_out(_choose, _take, state, _Controller(shared, gains, memory), slots, horizon, rungs)


@subkernel
def _choose(state: State, slot: int, controller: _Controller, rungs: Array) -> None:
    shared, gains, memory = controller.shared, controller.gains[0], controller.memory
    site, targets = site_at(state, slot), memory.targets[slot]
    now_s = site.head["time_s"]
    if now_s == 0 or now_s < memory.last_decision_s[slot]:  # It may take over in mid-episode.
        _forget(shared, site, memory, slot)
    memory.last_decision_s[slot] = now_s
    if gains["kind"] == RULE:
        _follow_rule(shared, site, gains, targets)
    elif gains["kind"] == OFO:
        _descend(shared, state, slot, gains, memory)
    for index, target in enumerate(targets):
        rungs[index] = nearest_rung(target["log2_batch"])


@subkernel
def _take(state: State, slot: int, controller: _Controller, rungs: Array) -> None:
    if controller.gains[0]["kind"] == NO_CONTROL:
        rungs[:] = KEEP
    decide(controller.shared, state, slot, rungs)


@subkernel
def _forget(shared: Shared, site: Site, memory: Memory, slot: int) -> None:
    for index, target in enumerate(memory.targets[slot]):
        point = shared.points[index, site.services[index]["point"]]
        target["log2_batch"] = min(point["log2_batch"], HIGHEST_LOG2)
        target["last_change"] = target["latency_price"] = 0.0
    for row in range(len(shared.monitored)):
        memory.voltage_prices[slot, row, 0] = memory.voltage_prices[slot, row, 1] = 0.0
    memory.next_probe_s[slot] = 0.0


@subkernel
def _move(target: Record, change: float) -> None:
    moved = min(max(target["log2_batch"] + change, LOWEST_LOG2), HIGHEST_LOG2)
    target["last_change"], target["log2_batch"] = moved - target["log2_batch"], moved


@subkernel
def _follow_rule(shared: Shared, site: Site, gains: Record, targets: Array) -> None:
    """Shrink every batch in a sag; in a swell, grow those that meet their deadline."""
    under = shared.settings[0]["low_pu"] - site.head["min_pu"]
    over = site.head["max_pu"] - shared.settings[0]["high_pu"]
    for index, target in enumerate(targets):
        is_late = site.services[index]["latency_s"] > shared.models[index]["deadline_s"]
        if under > gains["deadband_pu"]:
            _move(target, -gains["gain"] * under)
        elif over > gains["deadband_pu"] and not is_late:
            _move(target, gains["gain"] * over)


@subkernel
def _descend(shared: Shared, state: State, slot: int, gains: Record, memory: Memory) -> None:
    """One primal-dual step of OFO."""
    site, sensitivities = site_at(state, slot), memory.sensitivities[slot]
    if site.head["time_s"] >= memory.next_probe_s[slot]:
        measure_sensitivities(shared, state, slot, gains["probe_kw"], sensitivities)
        memory.next_probe_s[slot] = site.head["time_s"] + gains["refresh_s"]
    prices_per_kw = _price_phases(shared, site, gains, memory.voltage_prices[slot], sensitivities)
    for index, target in enumerate(memory.targets[slot]):
        model, service, size = shared.models[index], site.services[index], target["log2_batch"]
        if service["replicas"]:
            excess = gains["latency_step"] * (service["latency_s"] - model["deadline_s"])
            target["latency_price"] = max(target["latency_price"] + excess, 0.0)
        price_per_kw = 0.0
        for phase in range(3):
            price_per_kw += prices_per_kw[phase] * phase_share(service, phase)
        most_tokens = shared.points[index, NUM_RUNGS - 1]["tokens_per_s"]
        tokens = service["replicas"] * logistic_slope(model["throughput_fit"], size) / most_tokens
        power_kw = service["replicas"] * logistic_slope(model["power_fit"], size) / 1000
        gradient = (
            gains["voltage_gain"] * price_per_kw * power_kw
            - gains["throughput_weight"] * tokens
            + target["latency_price"] * logistic_slope(model["latency_fit"], size)
            + gains["switching_weight"] * target["last_change"]
        )
        _move(target, -gains["step_size"] * gradient)


@subkernel
def _price_phases(
    shared: Shared, site: Site, gains: Record, prices: Array, sensitivities: Array
) -> tuple[float, float, float]:
    """Update each node's two multipliers, and return what they charge for a kW on each phase."""
    settings, step = shared.settings[0], gains["voltage_step"]
    a, b, c = 0.0, 0.0, 0.0
    for row, node in enumerate(shared.monitored):
        voltage = site.voltages[node]
        prices[row, 0] = max(prices[row, 0] + step * (settings["low_pu"] - voltage), 0.0)
        prices[row, 1] = max(prices[row, 1] + step * (voltage - settings["high_pu"]), 0.0)
        price = prices[row, 1] - prices[row, 0]
        a += price * sensitivities[row, 0]
        b += price * sensitivities[row, 1]
        c += price * sensitivities[row, 2]
    return a, b, c


class Controller(CompiledPolicy):
    """One of the three. It takes one step for each decision, whatever the control period."""

    task: GridTask

    def __init__(self, task: GridTask, kind: int, settings: Options) -> None:
        super().__init__(task)
        self.kind = kind
        self._gains = np.zeros(1, _GAINS)
        for name, value in (*settings, ("kind", kind)):
            self._gains[name] = value
        state = task.simulator.state
        self.memory = Memory(
            np.zeros(state.services.shape, _TARGET),
            np.zeros((*state.sensitivities.shape[:2], 2)),
            np.zeros_like(state.sensitivities),
            np.zeros(len(state.heads)),
            np.full(len(state.heads), np.inf),
        )

    @property
    def has_candidate_route(self) -> bool:
        return self.kind != NO_CONTROL or self.task.simulator.batches == LADDER

    def choose(self, slots: Array, observation: Observation) -> Array:
        if not self.has_candidate_route:
            raise UserError("no candidate keeps a batch size that is not on the ladder")
        return super().choose(slots, observation)

    def kernel(self) -> partial[None]:
        simulator = self.task.simulator
        return partial(_run, simulator.shared, simulator.state, self._gains, self.memory)

    def roll_out(self, slots: Array, horizon: int) -> Array:
        rungs = super().roll_out(slots, horizon)
        self.task.simulator.require_convergence(slots)
        return rungs


def _baseline(name: str, kind: int, summary: str, settings: type[Options] = Options) -> Baseline:
    def build(task: GridTask, values: Options) -> Controller:
        return Controller(task, kind, values)

    return Baseline(name, summary, build, settings, {"control_period_s": 1})


def _predictive(task: GridTask, _: Options) -> Policy:
    from rackgym.agents.linear import (
        LinearRule,
    )  # At the top, all its imports would key the kernels.

    return LinearRule(task, {"own_gain": 0.75, "shared_gain": 0.25, "rungs_moved": -0.1})


BASELINES = (
    Baseline(
        "predictive",
        "Each model takes the size with the best predicted reward",
        _predictive,
        method={"control_period_s": 1},
    ),
    _baseline("ofo-tuned", OFO, "OFO with gains searched for the default reward", TunedOFOSettings),
    _baseline("ofo", OFO, "Online feedback optimization, with its published gains", OFOSettings),
    _baseline("rule", RULE, "Shrinks batches in a sag and grows them in a swell", RuleSettings),
    _baseline("none", NO_CONTROL, "Keeps the initial batch sizes"),
)
BENCHMARKS = (
    Benchmark("grid-v0", "ticks with ofo", "ofo", {}, lambda ofo: ofo.task.simulator.duration_s),
)
