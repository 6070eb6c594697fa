"""What facility-v0 shows of an episode."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.facility.dashboard import play_back
from rackgym.envs.facility.options import OutputOptions
from rackgym.envs.facility.pictures import draw_machine, draw_series
from rackgym.envs.facility.task import FacilityTask
from rackgym.sim.core.arrays import NONE, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.metrics import Metric
from rackgym.sim.facility import power
from rackgym.sim.facility.snapshot import save_snapshot
from rackgym.sim.facility.timeline import Timeline

SNAPSHOT_FILE = "snapshot.parquet"
output_options_type = OutputOptions


def draw(task: FacilityTask, slot: int) -> Figure:
    """The running and the queued jobs."""
    return draw_machine(task.view(slot))


def figures(task: FacilityTask, slot: int, outputs: OutputOptions) -> dict[str, Figure]:
    """Power, losses, cooling and use over time."""
    series = task.timeline(slot, outputs).series
    return draw_series(series, task.options.power_cap_mw, bands=outputs.uncertainty)


def tables(task: FacilityTask, slot: int, outputs: OutputOptions) -> dict[str, pd.DataFrame]:
    """The time series, each CDU's power, and the jobs."""
    timeline = task.timeline(slot, outputs)
    cdus = pd.DataFrame(timeline.cdu_w / 1000).rename(columns=lambda cdu: f"cdu_{cdu + 1}_kw")
    cdus.insert(0, "time_s", timeline.time_s)
    return {"series": timeline.series, "cdus": cdus, "jobs": timeline.own_jobs}


def export(
    task: FacilityTask,
    slot: int,
    outputs: OutputOptions,
    folder: Path,
    rerun: Callable[..., object],
) -> list[str]:
    """The snapshot and the dashboard, where they are asked for."""
    lines = []
    if outputs.save_snapshot:
        save_snapshot(task.log(slot, outputs), folder / SNAPSHOT_FILE)
        lines.append(f"Load the jobs again with --trace {folder / SNAPSHOT_FILE} --first-job 0")
    if outputs.live:
        play_back(task.timeline(slot, outputs), outputs.live_seconds)
    return lines


def details(task: FacilityTask, slot: int, outputs: OutputOptions) -> dict[Metric, float]:
    """The rest of the summary."""
    task.measure(slot)  # It settles an FMU's totals.
    head, timeline = task.facility(slot).head, task.timeline(slot, outputs)
    rows = [*_of_jobs(head, timeline), *_of_power(head, timeline)]
    jobs = timeline.records[head["first_counted"] : head["end_counted"]]
    if (recorded := jobs[jobs["recorded_start_s"] != NONE]).size:
        kept_pct = 100 * np.mean(recorded["start_s"] == recorded["recorded_start_s"])
        rows.append(("as_recorded_pct", kept_pct, "Jobs that started when the log says they did"))
    return {Metric(name, meaning): float(value) for name, value, meaning in rows}


def _of_jobs(head: Record, timeline: Timeline) -> list[tuple[str, float, str]]:
    ended = timeline.own_jobs.dropna(subset="end_s")
    whole = ended[ended["start_s"] >= 0]
    area = whole["nodes"] * whole["run_s"].astype(float)
    response_s = (area * whole["turnaround_s"]).sum() / area.sum() if len(whole) else np.nan
    return [
        ("duration_s", timeline.duration_s, "Simulated time"),
        ("makespan_s", ended["end_s"].max() - whole["submit_s"].min(), "First submit to last end"),
        ("jobs_completed", len(ended), "Jobs that ended"),
        ("jobs_running", head["num_running"], "Jobs still running when the clock stopped"),
        ("jobs_queued", head["num_waiting"], "Jobs still queued then"),
        ("jobs_per_hour", len(ended) * HOUR_S / timeline.duration_s, "Ends per hour"),
        ("mean_turnaround_s", whole["turnaround_s"].mean(), "Mean of wait plus run time"),
        ("area_weighted_response_s", response_s, "The same, weighted by node-seconds"),
        ("mean_job_energy_kwh", whole["energy_kwh"].mean(), "Mean energy of a job's nodes"),
        ("mean_edp_kwh_s", whole["edp_kwh_s"].mean(), "Mean of a job's energy times its run time"),
    ]


def _of_power(head: Record, timeline: Timeline) -> list[tuple[str, float, str]]:
    system, hours = timeline.system, timeline.duration_s / HOUR_S
    mean_w = 1000 * head["machine_kwh"] / hours
    use = timeline.use.mul(timeline.lengths_s, axis=0).sum() / timeline.duration_s
    sigma_w, flops = timeline.sigma_w(use), power.flops(system, use["cpu"], use["gpu"])
    losses_w = power.loss_w(system, np.array([head["lowest_w"], mean_w, head["highest_w"]]))
    return [
        ("min_power_mw", head["lowest_w"] / 1e6, "Lowest IT power"),
        ("mean_power_mw", mean_w / 1e6, "Mean IT power"),
        ("mean_power_sigma_mw", sigma_w / 1e6, "Its uncertainty, one sigma"),
        ("min_loss_mw", losses_w[0] / 1e6, "Lowest conversion loss"),
        ("mean_loss_mw", losses_w[1] / 1e6, "Mean conversion loss"),
        ("max_loss_mw", losses_w[2] / 1e6, "Highest conversion loss"),
        ("efficiency_pct", 100 * (1 - losses_w[1] / mean_w), "Share of IT energy that is not lost"),
        ("energy_sigma_mwh", sigma_w * hours / 1e6, "Uncertainty of the IT energy, one sigma"),
        ("site_energy_mwh", (head["it_kwh"] + head["plant_kwh"]) / 1000, "IT and cooling energy"),
        ("it_cost_usd", head["it_usd"], "Cost of the IT energy alone"),
        ("it_co2_t", head["it_co2_t"], "Emissions of the IT energy alone"),
        ("mean_pflops", flops / 1e15, "Mean attained PFLOP/s"),
        ("gflops_per_w", flops / 1e9 / mean_w, "GFLOP/s for each watt of IT power"),
    ]
