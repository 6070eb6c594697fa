"""datacenter-v0: each tick, choose a plan that gives every model and pool an operating point."""

from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.envs.datacenter import features
from rackgym.envs.datacenter.options import DatacenterOptions
from rackgym.envs.datacenter.plans import new_menu
from rackgym.envs.datacenter.view import SiteView, checked_plan, describe_points
from rackgym.envs.datacenter.workloads import site_workload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import HOUR_S, MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import RETURN, UNRUNNABLE_JOBS, Metric
from rackgym.sim.datacenter.dynamics import take_plans
from rackgym.sim.datacenter.simulator import SiteSimulator
from rackgym.sim.datacenter.workload import SiteWorkload


class DatacenterTask(CompiledTask):
    """datacenter-v0: keep a site's training and inference within what its connection allows.

    Candidate 0 keeps the present plan. The others are merit plans for a grid of job prices and
    margins, and one that repeats an earlier candidate is masked.
    """

    options: DatacenterOptions
    workload: SiteWorkload
    simulator: SiteSimulator
    report_module = "rackgym.envs.datacenter.report"
    options_type = DatacenterOptions
    make_workload = staticmethod(site_workload)
    ends_by_truncation = True
    trade_off = ("breach_time_pct", "service_pct")
    choice_shape = (features.NUM_PLANS,)
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = (
        RETURN,
        Metric("service_pct", "Wanted GPU time that was neither lost nor delayed", "higher"),
        Metric("breach_time_pct", "Time over the limit, or under the voltage band", "lower"),
        Metric("tokens_pct", "Wanted tokens served in time, weighted by their GPUs", "higher"),
        Metric("worst_model_pct", "Tokens served in time by the model that lost most", "higher"),
        Metric("mean_delay_s", "What waits and caps add to a job, weighted by its GPUs", "lower"),
        Metric("excess_kwh", "Energy drawn over the limit", "lower"),
        Metric("violation_pu_s", "Voltage outside the band, summed over nodes and time", "lower"),
        Metric("tokens_per_s", "Tokens served in time", "higher"),
        Metric("point_changes", "Times that a load changed its operating point", "lower"),
        Metric("backlog_gpus", "GPUs that waiting jobs ask for at the end", "lower"),
        UNRUNNABLE_JOBS,
        Metric("energy_mwh", "IT and cooling energy"),
        Metric("pue", "IT and cooling energy over IT energy"),
        Metric("cost_usd", "Cost of the IT and cooling energy"),
        Metric("co2_t", "Emissions of the IT and cooling energy"),
    )

    def set_up(self, num_slots: int) -> None:
        self.simulator = SiteSimulator(
            self.workload,
            num_slots,
            parking=self.options.parking,
            cooling=self.options.cooling,
            num_plans=features.NUM_PLANS,
            record=self.record,
        )
        self._menu = new_menu(self.simulator.shared)

    def step_kernels(self) -> StepKernels:
        shared, state, options = self.simulator.shared, self.simulator.state, self.options
        weights = features.Weights._make(
            getattr(options, name) for name in features.Weights._fields
        )
        return StepKernels(
            partial(features.observe, shared, state, self._menu, weights),
            partial(take_plans, shared, state, self.simulator.pools.state),
        )

    def check_steps(self, slots: Array) -> None:
        for slot in slots[self.simulator.state.heads["diverged"][slots]]:
            self.simulator.require_convergence(slot)

    def returns(self) -> Array:
        state, options, scenario = self.simulator.state, self.options, self.workload.scenario
        heads, lost_gpu_s, models = state.heads, state.loads["lost_gpu_s"], len(scenario.models)
        work_gpu_s = options.token_weight * lost_gpu_s[:, :models].sum(axis=1)
        work_gpu_s += options.delay_weight * lost_gpu_s[:, models:].sum(axis=1)
        site_s = (
            work_gpu_s / self.workload.num_gpus
            + options.violation_weight * heads["violation_pu_s"]
            + options.excess_weight * HOUR_S / scenario.connection_kw * heads["excess_kwh"]
        )
        return np.asarray(-site_s / MINUTE_S - options.switching_weight * heads["point_changes"])

    def measure(self, slot: int) -> dict[str, float]:
        self.simulator.require_convergence(slot)
        state, workload = self.simulator.state, self.workload
        head, count = state.heads[slot], len(workload.scenario.models)
        models, pools = state.loads[slot, :count], state.loads[slot, count:]
        elapsed_s = head["time_s"] + workload.calendar.tick_s
        wanted_gpu_s = models["wanted_gpu_s"].sum()
        asked_gpu_s = wanted_gpu_s + elapsed_s * workload.offered_gpus
        served_pct = [_served_pct(x["lost_gpu_s"], x["wanted_gpu_s"]) for x in models]
        return {
            "service_pct": _served_pct(state.loads[slot]["lost_gpu_s"].sum(), asked_gpu_s),
            "breach_time_pct": 100 * head["breach_s"] / elapsed_s,
            "tokens_pct": _served_pct(models["lost_gpu_s"].sum(), wanted_gpu_s),
            "worst_model_pct": np.fmin.reduce([np.nan, *served_pct]),
            "mean_delay_s": _ratio(pools["lost_gpu_s"].sum(), head["arrived_gpus"]),
            "excess_kwh": head["excess_kwh"],
            "violation_pu_s": head["violation_pu_s"],
            "tokens_per_s": head["tokens"] / elapsed_s,
            "point_changes": head["point_changes"],
            "backlog_gpus": pools["waiting_gpus"].sum(),
            "unrunnable_jobs": self._unrunnable_jobs(slot),
            "energy_mwh": head["energy_kwh"] / 1000,
            "pue": _ratio(head["energy_kwh"], head["energy_kwh"] - head["cooling_kwh"]),
            "cost_usd": head["cost_usd"],
            "co2_t": head["co2_t"],
        }

    def _unrunnable_jobs(self, slot: int) -> int:
        pools = self.simulator.pools.state
        return sum(
            int((pools.jobs["shape"][index, : pools.heads["next_job"][index]] == NONE).sum())
            for index in self.simulator.pools_of(slot)
        )

    def view(self, slot: int) -> SiteView:
        return SiteView(self.simulator, slot)

    def act(self, slot: int, action: Any) -> None:
        self.simulator.decide(slot, checked_plan(self.simulator, slot, action))
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        plan = checked_plan(self.simulator, slot, action)
        is_it = (self.simulator.state.plans[slot] == plan).all(axis=1)
        for candidate in np.flatnonzero(is_it & self.action_mask[slot]):
            return int(candidate)
        raise UserError(f"no candidate is the plan {plan.tolist()}")

    def describe_action(self, slot: int, action: Array) -> str:
        view = self.view(slot)
        points = describe_points(view, self.simulator.state.plans[slot, action])
        return f"at hour {view.hour:.2f}, {view.power_kw:,.0f} of {view.limit_kw:,.0f} kW: {points}"


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


def _served_pct(lost: float, asked: float) -> float:
    return 100 * (1 - _ratio(lost, asked))
