"""The metrics that compare policies."""

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import (
    LATE_STARTS,
    RETURN,
    UNRUNNABLE_JOBS,
    Metric,
    largest,
    weighted_mean,
)
from rackgym.sim.facility.state import Facility
from rackgym.sim.facility.timeline import bounded_slowdowns, waits_s

METRICS = (
    RETURN,
    Metric("mean_bsld", "Mean bounded slowdown: max(1, (wait + run) / max(run, 10 s))", "lower"),
    Metric("mean_wait_s", "Mean wait of a job", "lower"),
    Metric("max_wait_s", "Longest wait of a job", "lower", pool=largest),
    Metric("energy_mwh", "IT energy, conversion losses included", "lower"),
    Metric("cost_usd", "Cost of the IT and cooling energy", "lower"),
    Metric("co2_t", "Emissions of the IT and cooling energy", "lower"),
    Metric("peak_mw", "Highest IT power", "lower", pool=largest),
    Metric("pue", "IT and cooling energy over IT energy", "lower"),
    Metric(
        "utilization_pct",
        "Busy share of the nodes, averaged over time",
        "higher",
        pool=weighted_mean,
    ),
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
    node_s = head["num_nodes"] * _span_s(facility)
    return {
        "mean_bsld": _mean(bounded_slowdowns(wait_s, jobs["run_s"])),
        "mean_wait_s": _mean(wait_s),
        "max_wait_s": largest(wait_s.astype(float)),
        "energy_mwh": head["it_kwh"] / 1000,
        "cost_usd": head["it_usd"] + head["plant_usd"],
        "co2_t": head["it_co2_t"] + head["plant_co2_t"],
        "peak_mw": head["highest_w"] / 1e6,
        "pue": 1 + head["plant_kwh"] / head["it_kwh"] if head["it_kwh"] else np.nan,
        "utilization_pct": 100 * head["busy_node_s"] / node_s if node_s else np.nan,
        **{name: head[name] for name in ("overtakes", "late_starts", "unrunnable_jobs")},
    }


def to_pool(facility: Facility) -> dict[str, Array]:
    """A log's windows have equal numbers of jobs, and unequal lengths."""
    return {
        "utilization_pct": np.array([[measure(facility)["utilization_pct"], _span_s(facility)]])
    }


def _span_s(facility: Facility) -> int:
    head = facility.head
    return int(min(head["now_s"], head["window_end_s"]) - head["begin_s"])


def _mean(values: Array) -> float:
    return float(values.sum() / len(values)) if len(values) else np.nan
