"""facility-v0: start one of the queued jobs, or wait."""

from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.envs.facility import features, metrics
from rackgym.envs.facility.options import FacilityOptions, OutputOptions
from rackgym.envs.facility.view import FacilityView, checked_job
from rackgym.envs.facility.workloads import facility_workload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import HOUR_S, format_duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import power, signals
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.simulator import FacilitySimulator
from rackgym.sim.facility.state import Facility, facility_at
from rackgym.sim.facility.timeline import Timeline
from rackgym.sim.facility.trace import Log
from rackgym.sim.facility.workload import FacilityWorkload


class FacilityTask(CompiledTask):
    """facility-v0: schedule a supercomputer's jobs for wait, power, cost and cooling.

    Candidates are the oldest jobs that can start; the last candidate waits.
    """

    options: FacilityOptions
    workload: FacilityWorkload
    simulator: FacilitySimulator
    options_type = FacilityOptions
    make_workload = staticmethod(facility_workload)
    report_module = "rackgym.envs.facility.report"
    method_options = ("reserve_overdue",)
    trade_off = ("max_wait_s", "mean_bsld")
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = metrics.METRICS

    def set_up(self, num_slots: int) -> None:
        options, workload = self.options, self.workload
        self.system, _, self.signals, self.plant = workload.site
        self.simulator = FacilitySimulator(
            workload,
            num_slots,
            age_limit_s=options.age_limit,
            reserves=options.reserve_overdue,
            queue_window=options.queue_window,
        )
        self.choice_shape = (options.queue_window + 1,)
        peak_kw = power.peak_w(self.system) / 1000
        self._per_usd = options.cost_weight / (peak_kw * signals.FLAT_USD_PER_KWH)
        self._per_t = options.carbon_weight / (peak_kw / 1000 * signals.FLAT_T_PER_MWH)
        self._last_timeline: tuple[object, Timeline] | None = None

    def facility(self, slot: int) -> Facility:
        """One slot of the simulator's state."""
        return facility_at(self.simulator.state, slot)

    def step_kernels(self) -> StepKernels:
        """An FMU is no part of a step: it runs once the episode has ended."""
        state = self.simulator.state
        return StepKernels(
            partial(features.observe, state, self.options.cost_weight),
            partial(features.take_candidates, state),
        )

    @property
    def is_thread_safe(self) -> bool:
        """An FMU is the user's code, and loading one changes the working folder."""
        return super().is_thread_safe and self.options.fmu is None

    def returns(self) -> Array:
        self._charge_fmu()
        heads, options = self.simulator.state.heads, self.options
        charges = (
            options.slowdown_weight * heads["slowdown"]
            + options.wait_weight / HOUR_S * heads["wait_s"]
            + self._per_usd * (heads["it_usd"] + heads["plant_usd"])
            + self._per_t * (heads["it_co2_t"] + heads["plant_co2_t"])
        )
        return np.asarray(-charges / np.maximum(heads["end_counted"] - heads["first_counted"], 1))

    def elapsed(self) -> Array:
        """Simulated hours."""
        heads = self.simulator.state.heads
        return np.asarray((heads["now_s"] - heads["begin_s"]) / HOUR_S)

    def measure(self, slot: int) -> dict[str, float]:
        self._charge_fmu()
        return metrics.measure(self.facility(slot))

    def to_pool(self, slot: int) -> dict[str, Array]:
        return metrics.to_pool(self.facility(slot))

    def describe(self) -> list[str]:
        system, options = self.system, self.options
        cap = f", capped at {options.power_cap_mw:g} MW" if options.power_cap_mw else ""
        price, carbon, weather = (signal.label for signal in self.signals)
        plant = options.fmu.name if options.fmu else "the built-in approximation"
        lines = [
            f"System {system.name}: {system.num_nodes:,} nodes, {power.idle_w(system) / 1e6:.5g} "
            f"MW idle and {power.peak_w(system) / 1e6:.5g} MW at peak{cap}.",
            *self.workload.describe(),
            f"Price: {price}. Carbon: {carbon}. Weather: {weather}. Cooling: {plant}.",
            *(note for signal in self.signals for note in signal.notes),
        ]
        if options.duration and not options.drain:
            lines.append(
                f"The clock stops after {format_duration(options.duration)}, so policies may "
                "finish different amounts of work; compare them with drain."
            )
        return lines

    def view(self, slot: int) -> FacilityView:
        return FacilityView(self.simulator, slot)

    def act(self, slot: int, action: Any) -> None:
        facility = self.facility(slot)
        number = checked_job(facility, action)
        decide(self.simulator.state, int(slot), number, next_tick_s(facility.head))
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        window = self.options.queue_window
        if checked_job(self.facility(slot), action) == NONE:
            return window
        candidate = int(self.view(slot).queue.can_start[:action].sum())
        if candidate >= window:
            raise UserError(f"position {action} is not among the candidates; raise queue_window")
        return candidate

    def describe_action(self, slot: int, action: Array) -> str:
        view = self.view(slot)
        moment = f"at {format_duration(view.time_s)}, {view.free_nodes:,} nodes free"
        if action == self.options.queue_window:
            return f"{moment}: wait with {len(view.queue):,} queued"
        job = self.facility(slot).jobs[self.simulator.state.offered[slot, action]]
        limit = format_duration(int(job["estimate_s"]))
        return f"{moment}: start {job['nodes']:,} nodes for up to {limit}"

    def timeline(self, slot: int, outputs: OutputOptions | None = None) -> Timeline:
        """The episode so far in detail: `series`, `jobs` and `cdu_w`."""
        outputs = outputs or OutputOptions()
        step_s = outputs.series_step
        if self.options.fmu:  # A user's model may not be stable at the long steps that ours takes.
            step_s = step_s or self.workload.sample_period_s
        facility = self.facility(slot)
        progress = facility.head[["now_s", "num_waiting", "wait_s", "machine_kwh"]].item()
        identity = (slot, self.episodes[slot], progress, step_s, outputs.key)
        if self._last_timeline is None or self._last_timeline[0] != identity:
            log, use_meters = self.log(slot, outputs), self.workload.use_meters
            timeline = Timeline(
                facility, log, self.signals, self.plant, step_s=step_s, use_meters=use_meters
            )
            self._last_timeline = identity, timeline
        return self._last_timeline[1]

    def log(self, slot: int, outputs: OutputOptions) -> Log:
        """The episode's log, with its names hashed if the `outputs` ask for that."""
        if self.is_fork(slot) and self.options.trace is None and self.workload.hides_future:
            raise UserError("a fork of generated jobs has metrics, but no log; use a snapshot")
        log = self.workload.log(self.episodes[slot])
        return log.anonymized(outputs.key) if outputs.key else log

    def _charge_fmu(self) -> None:
        """Once an episode has ended, the FMU's power takes the place of the built-in plant's."""
        if self.options.fmu is None:
            return
        heads = self.simulator.state.heads
        for slot in np.flatnonzero(heads["finished"] & (heads["num_jobs"] > 0)):
            head = heads[slot]
            if not head["has_fmu_totals"]:
                timeline = self.timeline(int(slot))
                series = timeline.series
                kwh = series["plant_kw"] * timeline.charged_shares() * timeline.lengths_s / HOUR_S
                head["plant_kwh"], head["plant_usd"] = kwh.sum(), kwh @ series["usd_per_kwh"]
                head["plant_co2_t"], head["has_fmu_totals"] = kwh @ series["t_per_mwh"] / 1000, True
