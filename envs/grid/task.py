"""grid-v0: each step, choose one of seven batch sizes for each model."""

from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.envs.grid import features
from rackgym.envs.grid.gains import Reward
from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.view import GridView, checked_rungs
from rackgym.envs.grid.workloads import grid_workload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import RETURN, Metric
from rackgym.sim.grid.dynamics import KEEP, take_decisions
from rackgym.sim.grid.scenario import Scenario
from rackgym.sim.grid.simulator import GridSimulator
from rackgym.sim.grid.workload import GridWorkload
from rackgym.sim.physics.profiles import LADDER, NUM_RUNGS


class GridTask(CompiledTask):
    """grid-v0: choose each model's batch size, and keep the feeder's voltages in band.

    Candidate k of model m is batch size `LADDER[k]`. No candidate is ever masked.
    """

    options: GridOptions
    workload: GridWorkload
    simulator: GridSimulator
    report_module = "rackgym.envs.grid.report"
    options_type = GridOptions
    make_workload = staticmethod(grid_workload)
    method_options = ("control_period_s",)
    ends_by_truncation = True
    trade_off = ("violation_pu_s", "tokens_per_s")
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = (
        RETURN,
        Metric("tokens_per_s", "Tokens served, by the fitted throughput", "higher"),
        Metric("violation_pu_s", "Voltage outside the band, summed over nodes and time", "lower"),
        Metric("violation_time_s", "Time with any node outside the band", "lower"),
        Metric("slo_miss_pct", "Share of model-seconds over the latency deadline", "lower"),
        Metric("batch_changes", "Times that a model's batch size changed", "lower"),
        Metric("min_voltage_pu", "Lowest voltage of any monitored node"),
        Metric("max_voltage_pu", "Highest voltage of any monitored node"),
    )

    def __init__(
        self,
        options: GridOptions,
        num_slots: int = 1,
        *,
        record: bool = False,
        workload: GridWorkload | None = None,
        scenario: Scenario | None = None,
    ) -> None:
        """A `scenario` built in Python takes the place of the one that is named."""
        self.workload = workload or grid_workload(options, scenario)
        self.simulator = GridSimulator(
            self.workload, num_slots, control_period_s=options.control_period_s, record=record
        )
        scenario = self.workload.scenario
        self.choice_shape = (len(scenario.models), NUM_RUNGS)
        largest = self.simulator.shared.points["tokens_per_s"][:, NUM_RUNGS - 1]
        self.full_tokens_per_s = float(largest @ [model.replicas for model in scenario.models])
        """What the initial replicas serve at batch 512."""
        weights = options.token_weight, options.violation_weight, options.slo_weight
        self._reward = Reward(self.full_tokens_per_s, *weights)
        self._workspace = features.new_workspace(self.simulator.shared, self._reward)
        super().__init__(options, num_slots, record=record)

    def step_kernels(self) -> StepKernels:
        shared, state = self.simulator.shared, self.simulator.state
        return StepKernels(
            partial(features.observe, shared, state, self._workspace),
            partial(take_decisions, shared, state),
            writes_all=True,
        )

    def check_steps(self, slots: Array) -> None:
        self.simulator.require_convergence(slots)

    def returns(self) -> Array:
        heads, options = self.simulator.state.heads, self.options
        return np.asarray(
            options.token_weight / self.full_tokens_per_s * heads["tokens"]
            - options.violation_weight * (heads["under_pu_s"] + heads["over_pu_s"])
            - options.slo_weight * heads["late_model_s"]
            - options.switching_weight * heads["rungs_moved"]
        )

    def measure(self, slot: int) -> dict[str, float]:
        self.simulator.require_convergence(self.all_slots[slot : slot + 1])
        head = self.simulator.state.heads[slot]
        return {
            "tokens_per_s": head["tokens"] / (head["time_s"] + 1),
            "violation_pu_s": head["under_pu_s"] + head["over_pu_s"],
            "violation_time_s": head["violation_time_s"],
            "slo_miss_pct": 100 * head["late_model_s"] / max(head["served_model_s"], 1),
            "batch_changes": head["batch_changes"],
            "min_voltage_pu": head["lowest_pu"],
            "max_voltage_pu": head["highest_pu"],
        }

    def view(self, slot: int) -> GridView:
        return GridView(self.simulator, slot)

    def act(self, slot: int, action: Any) -> None:
        rungs = checked_rungs(self.simulator, slot, action)
        self.simulator.decide(self.all_slots[slot : slot + 1], rungs[None])
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> Array:
        rungs = checked_rungs(self.simulator, slot, action)
        if (rungs == KEEP).any():
            raise UserError("no candidate keeps a batch size that is not on the ladder")
        return rungs

    def describe_action(self, slot: int, action: Array) -> str:
        head = self.simulator.state.heads[slot]
        batches = ", ".join(str(LADDER[rung]) for rung in action)
        voltages = f"{head['min_pu']:.4f} to {head['max_pu']:.4f} pu"
        return f"at {head['time_s']} s, {voltages}: batch sizes {batches}"
