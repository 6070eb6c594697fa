"""facility-v0: start one of the queued jobs, or wait."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rackgym.envs.facility import features, reports
from rackgym.envs.facility.options import FacilityOptions, OutputOptions
from rackgym.envs.facility.view import FacilityView, checked_position, startable
from rackgym.envs.facility.workloads import make_workload
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import HOUR_S, format_duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power, signals
from rackgym.sim.facility.dynamics import decide, next_tick_s
from rackgym.sim.facility.simulator import FacilitySimulator
from rackgym.sim.facility.snapshot import save_snapshot
from rackgym.sim.facility.state import Facility, facility_at
from rackgym.sim.facility.timeline import Timeline
from rackgym.sim.facility.trace import Log
from rackgym.sim.facility.workload import FacilityWorkload

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SNAPSHOT_FILE = "snapshot.parquet"


class FacilityTask(Task):
    """facility-v0: schedule a supercomputer's jobs for wait, power, cost and cooling.

    Candidates are the oldest jobs that can start; the last candidate waits.
    """

    options: FacilityOptions
    workload: FacilityWorkload
    simulator: FacilitySimulator
    options_type = FacilityOptions
    output_options_type = OutputOptions
    method_options = ("reserve_overdue",)
    trade_off = ("max_wait_s", "mean_bsld")
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = reports.METRICS

    @classmethod
    def make_workload(cls, options: FacilityOptions) -> FacilityWorkload:
        return make_workload(options)

    def __init__(
        self,
        options: FacilityOptions,
        num_slots: int = 1,
        *,
        record: bool = False,
        workload: FacilityWorkload,
    ) -> None:
        self.workload = workload
        self.system, _, self.signals, self.plant = workload.site
        self.simulator = FacilitySimulator(
            workload, num_slots, age_limit_s=options.age_limit, reserves=options.reserve_overdue
        )
        self.choice_shape = (options.queue_window + 1,)
        self._offered = np.zeros((num_slots, options.queue_window), np.int64)
        peak_kw = power.peak_w(self.system) / 1000
        self._per_usd = options.cost_weight / (peak_kw * signals.FLAT_USD_PER_KWH)
        self._per_t = options.carbon_weight / (peak_kw / 1000 * signals.FLAT_T_PER_MWH)
        self._last_timeline: tuple[object, Timeline] | None = None
        super().__init__(options, num_slots, record=record)

    def facility(self, slot: int) -> Facility:
        """One slot of the simulator's state."""
        return facility_at(self.simulator.state, slot)

    def reset(self, slot: int, episode: Episode) -> None:
        self._last_timeline = None
        super().reset(slot, episode)

    def fill_observation(
        self, slots: Array, candidates: Array, context: Array, mask: Array
    ) -> None:
        features.observe(self.simulator.state, slots, self._offered, candidates, context, mask)

    def advance(self, slots: Array, actions: Array) -> None:
        features.take_candidates(self.simulator.state, slots, self._offered, actions)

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
        return reports.measure(self.facility(slot))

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
        ]
        if options.duration and not options.drain:
            lines.append(
                f"The clock stops after {format_duration(options.duration)}, so policies may "
                "finish different amounts of work; compare them with drain."
            )
        return lines

    def view(self, slot: int) -> FacilityView:
        return FacilityView(self.simulator.state, slot)

    def act(self, slot: int, action: Any) -> None:
        state = self.simulator.state
        position = checked_position(state, slot, action)
        decide(state, int(slot), position, next_tick_s(state.heads[slot]))
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        state, window = self.simulator.state, self.options.queue_window
        position = checked_position(state, slot, action)
        if position == NONE:
            return window
        candidate = int(startable(state, slot)[:position].sum())
        if candidate >= window:
            raise UserError(f"position {position} is not among the candidates; raise queue_window")
        return candidate

    def describe_action(self, slot: int, action: Array) -> str:
        view = self.view(slot)
        moment = f"at {format_duration(view.time_s)}, {view.free_nodes:,} nodes free"
        if action == self.options.queue_window:
            return f"{moment}: wait with {len(view.queue):,} queued"
        job = view.queue[self._offered[slot, action]]
        return f"{moment}: start {job.nodes:,} nodes for up to {format_duration(job.estimate_s)}"

    def timeline(self, slot: int, outputs: OutputOptions | None = None) -> Timeline:
        """The episode so far in detail: `series`, `jobs` and `cdu_w`."""
        outputs = outputs or OutputOptions()
        step_s = outputs.series_step
        if self.options.fmu:  # A user's model may not be stable at the long steps that ours takes.
            step_s = step_s or self.workload.sample_period_s
        facility = self.facility(slot)
        progress = int(facility.head["now_s"]), int(facility.head["num_waiting"])
        identity = (slot, progress, step_s, outputs.key)
        if self._last_timeline is None or self._last_timeline[0] != identity:
            log, use_meters = self._log(slot, outputs), self.workload.use_meters
            timeline = Timeline(
                facility, log, self.signals, self.plant, step_s=step_s, use_meters=use_meters
            )
            self._last_timeline = identity, timeline
        return self._last_timeline[1]

    def details(self, slot: int, outputs: OutputOptions) -> dict[Metric, float]:
        self._charge_fmu()
        return reports.details(self.facility(slot).head, self.timeline(slot, outputs))

    def tables(self, slot: int, outputs: OutputOptions) -> dict[str, pd.DataFrame]:
        timeline = self.timeline(slot, outputs)
        cdus = pd.DataFrame(timeline.cdu_w / 1000).rename(columns=lambda cdu: f"cdu_{cdu + 1}_kw")
        cdus.insert(0, "time_s", timeline.time_s)
        return {"series": timeline.series, "cdus": cdus, "jobs": timeline.own_jobs}

    def figures(self, slot: int, outputs: OutputOptions) -> dict[str, "Figure"]:
        from rackgym.envs.facility.pictures import draw_series

        series = self.timeline(slot, outputs).series
        return draw_series(series, self.options.power_cap_mw, bands=outputs.uncertainty)

    def draw(self, slot: int) -> "Figure":
        from rackgym.envs.facility.pictures import draw_machine

        return draw_machine(self.view(slot))

    def export(
        self, slot: int, outputs: OutputOptions, folder: Path, rerun: Callable[..., Task]
    ) -> list[str]:
        lines = []
        if outputs.save_snapshot:
            save_snapshot(self._log(slot, outputs), folder / SNAPSHOT_FILE)
            lines.append(f"Load the jobs again with --trace {folder / SNAPSHOT_FILE} --first-job 0")
        if outputs.live:
            from rackgym.envs.facility.dashboard import play_back

            play_back(self.timeline(slot, outputs), outputs.live_seconds)
        return lines

    def _log(self, slot: int, outputs: OutputOptions) -> Log:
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
