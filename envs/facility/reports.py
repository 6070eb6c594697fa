"""The figures of an episode: the metrics that compare policies, and the rest of its summary."""

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.metrics import LATE_STARTS, RETURN, UNRUNNABLE_JOBS, Metric
from rackgym.sim.facility import power
from rackgym.sim.facility.state import Facility
from rackgym.sim.facility.timeline import Timeline, bounded_slowdowns, waits_s

METRICS = (
    RETURN,
    Metric("mean_bsld", "Mean bounded slowdown", "lower"),
    Metric("mean_wait_s", "Mean wait of a job", "lower"),
    Metric("max_wait_s", "Longest wait of a job", "lower"),
    Metric("energy_mwh", "IT energy, conversion losses included", "lower"),
    Metric("cost_usd", "Cost of the IT and cooling energy", "lower"),
    Metric("co2_t", "Emissions of the IT and cooling energy", "lower"),
    Metric("peak_mw", "Highest IT power", "lower"),
    Metric("pue", "IT and cooling energy over IT energy", "lower"),
    Metric("utilization_pct", "Busy share of the nodes, averaged over time", "higher"),
    Metric(
        "overtakes",
        "Starts that could delay a job past the age limit",
        "lower",
        flags="ignores the age limit",
    ),
    LATE_STARTS,
    UNRUNNABLE_JOBS,
)


def measure(facility: Facility) -> dict[str, float]:
    """The metrics. A job that never started counts with its wait so far."""
    head = facility.head
    jobs = facility.jobs[head["first_counted"] : min(head["next_job"], head["end_counted"])]
    wait_s = waits_s(jobs, head["now_s"])
    node_s = head["num_nodes"] * (min(head["now_s"], head["window_end_s"]) - head["begin_s"])
    return {
        "mean_bsld": _mean(bounded_slowdowns(wait_s, jobs["run_s"])),
        "mean_wait_s": _mean(wait_s),
        "max_wait_s": wait_s.max() if len(jobs) else np.nan,
        "energy_mwh": head["it_kwh"] / 1000,
        "cost_usd": head["it_usd"] + head["plant_usd"],
        "co2_t": head["it_co2_t"] + head["plant_co2_t"],
        "peak_mw": head["highest_w"] / 1e6,
        "pue": 1 + head["plant_kwh"] / head["it_kwh"] if head["it_kwh"] else np.nan,
        "utilization_pct": 100 * head["busy_node_s"] / node_s if node_s else np.nan,
        **{name: head[name] for name in ("overtakes", "late_starts", "unrunnable_jobs")},
    }


def details(head: Record, timeline: Timeline) -> dict[Metric, float]:
    """The rest of the summary."""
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
        ("duration_s", _duration_s(head), "Simulated time"),
        ("makespan_s", ended["end_s"].max() - whole["submit_s"].min(), "First submit to last end"),
        ("jobs_completed", len(ended), "Jobs that ended"),
        ("jobs_running", head["num_running"], "Jobs still running when the clock stopped"),
        ("jobs_queued", head["num_waiting"], "Jobs still queued then"),
        ("jobs_per_hour", len(ended) * HOUR_S / _duration_s(head), "Ends per hour"),
        ("mean_turnaround_s", whole["turnaround_s"].mean(), "Mean of wait plus run time"),
        ("area_weighted_response_s", response_s, "The same, weighted by node-seconds"),
        ("mean_job_energy_kwh", whole["energy_kwh"].mean(), "Mean energy of a job's nodes"),
        ("mean_edp_kwh_s", whole["edp_kwh_s"].mean(), "Mean of a job's energy times its run time"),
    ]


def _of_power(head: Record, timeline: Timeline) -> list[tuple[str, float, str]]:
    system, hours = timeline.system, _duration_s(head) / HOUR_S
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


def _duration_s(head: Record) -> int:
    return int(head["now_s"] - head["begin_s"])


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
