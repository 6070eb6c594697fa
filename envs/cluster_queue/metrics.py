"""What cluster-queue-v0 measures. A job's wait is its completion time less its duration."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.state import LARGE_JOB_GPUS, WHOLE
from rackgym.sim.cluster_queue.state import ENDED, Cluster
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, MINUTE_S
from rackgym.sim.core.metrics import (
    UNRUNNABLE_JOBS,
    Metric,
    largest,
    percentile_99,
    weighted_mean,
)

_FEWEST_USER_JOBS = 10


def worst_user_wait_s(rows: Array) -> float:
    """Of rows (user, wait): the highest mean among the users who have enough."""
    users = rows[:, 0].astype(int)
    counts, totals_s = np.bincount(users), np.bincount(users, rows[:, 1])
    return largest(totals_s[counts >= _FEWEST_USER_JOBS] / counts[counts >= _FEWEST_USER_JOBS])


WEIGHTED_WAIT = Metric("weighted_wait_s", "Mean wait, with jobs weighted by priority", "lower")
METRICS = (
    Metric("mean_wait_s", "Mean wait of a job, restarts included", "lower"),
    Metric("mean_jct_s", "Mean time from submission to end", "lower"),
    Metric("p99_wait_s", "99th percentile of the waits", "lower", pool=percentile_99),
    Metric("max_wait_s", "Longest wait of a job", "lower", pool=largest),
    Metric(
        "large_job_mean_wait_s", "Mean wait of jobs of 4 GPUs or more", "lower", pool=weighted_mean
    ),
    Metric(
        "long_job_mean_wait_s", "Mean wait of jobs of a day or more", "lower", pool=weighted_mean
    ),
    Metric("mean_bsld", "Mean bounded slowdown: max(1, (wait + run) / max(run, 60 s))", "lower"),
    Metric(
        "worst_user_wait_s",
        "Highest mean wait of a user with 10 jobs or more",
        "lower",
        pool=worst_user_wait_s,
    ),
    Metric("preemptions_per_job", "Pre-emptions for each job"),
    Metric("allocation_pct", "Allocated share of the GPUs while jobs arrive", pool=weighted_mean),
    UNRUNNABLE_JOBS,
)


class Outcomes(NamedTuple):
    """The counted jobs that have ended."""

    ids: Array
    jobs: Array
    gpus: Array
    jct_s: Array
    wait_s: Array


def outcomes(cluster: Cluster) -> Outcomes:
    """In order of arrival."""
    head = cluster.head
    counted = cluster.jobs[head["first_counted"] : min(head["end_counted"], head["next_job"])]
    places = np.flatnonzero(counted["status"] == ENDED)
    jobs = counted.take(places)
    jct_s, gpus = jobs["since_s"] - jobs["submit_s"], cluster.kinds["gpu"][jobs["kind"]] / WHOLE
    wait_s = (jct_s - jobs["duration_s"]).clip(0)
    return Outcomes(places + head["first_counted"], jobs, gpus, jct_s, wait_s)


def measure(cluster: Cluster) -> dict[str, float]:
    """Every metric of a finished episode."""
    head, ended = cluster.head, outcomes(cluster)
    jobs, wait_s = ended.jobs, ended.wait_s
    slowdowns = np.maximum(ended.jct_s / np.maximum(jobs["duration_s"], MINUTE_S), 1)
    gpu_s = head["arriving_s"] * head["gpu"] / WHOLE
    return {
        "weighted_wait_s": _ratio(wait_s @ jobs["wait_weight"], jobs["wait_weight"].sum()),
        "mean_wait_s": _mean(wait_s),
        "mean_jct_s": _mean(ended.jct_s),
        "p99_wait_s": percentile_99(wait_s),
        "max_wait_s": largest(wait_s),
        **{name: _mean(wait_s[among]) for name, among in _subsets(ended).items()},
        "mean_bsld": _mean(slowdowns),
        "worst_user_wait_s": worst_user_wait_s(np.column_stack([jobs["user"], wait_s])),
        "preemptions_per_job": _mean(jobs["preemptions"]),
        "allocation_pct": 100 * _ratio(head["allocated_gpu_s"], gpu_s),
        "unrunnable_jobs": head["unrunnable_jobs"],
    }


def to_pool(cluster: Cluster) -> dict[str, Array]:
    """What the figures for all of a log's windows need."""
    ended, values = outcomes(cluster), measure(cluster)
    weights = {name: among.sum() for name, among in _subsets(ended).items()}
    weights["allocation_pct"] = cluster.head["arriving_s"]
    return {
        **{name: np.array([[values[name], weight]]) for name, weight in weights.items()},
        "p99_wait_s": ended.wait_s,
        "worst_user_wait_s": np.column_stack([ended.jobs["user"], ended.wait_s]),
    }


def _subsets(ended: Outcomes) -> dict[str, Array]:
    return {
        "large_job_mean_wait_s": ended.gpus >= LARGE_JOB_GPUS,
        "long_job_mean_wait_s": ended.jobs["duration_s"] >= DAY_S,
    }


def _mean(values: Array) -> float:
    return _ratio(values.sum(), len(values))


def _ratio(total: float, count: float) -> float:
    return total / count if count else np.nan
