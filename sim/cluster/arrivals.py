"""Drawing inside kernels: each job of a mix just before it arrives, and a fork's run times."""

import math

import numpy as np

from rackgym.sim.cluster.state import Cluster, State, cluster_at
from rackgym.sim.cluster.synthetic import duration_at_s, kind_of
from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.core.streams import normal, uniform

_DRAWS_PER_JOB = 6
_JOB, _GAP, _DURATION, _ERROR = 0, 1, 2, 4  # A normal draw takes two, from an even counter.
_TRIES = 64


@subkernel
def draw_next_job(cluster: Cluster) -> None:
    """A job of the pool: any one after an exponential gap, or the next one after its own."""
    index, mix = cluster.head["num_drawn"], cluster.head["mix"]
    key, first, size = mix["key"], _DRAWS_PER_JOB * index, mix["num_pooled"]
    if math.isnan(mix["mean_gap_s"]):
        pooled = cluster.pool[mix["first_pooled"] + (int(uniform(key, 0) * size) + index) % size]
        mix["clock_s"] += pooled["gap_s"]
    else:
        pooled = cluster.pool[mix["first_pooled"] + int(uniform(key, first + _JOB) * size)]
        following = int(uniform(key, first + _DRAWS_PER_JOB + _JOB) * size)
        prefetch(cluster.pool[mix["first_pooled"] + following :][:1])
        mix["clock_s"] -= mix["mean_gap_s"] * math.log(1.0 - uniform(key, first + _GAP))
    job = cluster.jobs[index]
    job["shape"], job["row"], job["arrival_s"] = pooled["shape"], pooled["row"], mix["clock_s"]
    job["node"], job["wait_s"], job["estimate_s"] = NONE, np.nan, pooled["estimate_s"]

    duration_s = float(pooled["duration_s"])
    if math.isnan(duration_s):
        duration_s = duration_at_s(_kind(cluster, job), uniform(key, first + _DURATION))
    job["duration_s"] = min(duration_s, mix["max_duration_s"])
    if not math.isnan(mix["estimate_error"]):
        error = mix["estimate_error"] * normal(key, (first + _ERROR) // 2)
        job["estimate_s"] = job["duration_s"] * math.exp(error)
    cluster.head["num_drawn"] += 1


@kernel
def redraw_run_times(state: State, slot: int, run_times_s: Array) -> None:
    """For each job that waits or runs, from the ascending `run_times_s` of its kind."""
    cluster = cluster_at(state, slot)
    head = cluster.head
    for line in cluster.lines[: head["num_lines"]]:
        waiting = line["first"]
        while waiting != NONE:
            _redraw(cluster, waiting, 0.0, run_times_s)
            waiting = cluster.jobs[waiting]["behind"]
    for size in range(head["num_running"]):
        index = cluster.departures[size]["item"]
        part = cluster.parts[index]
        job = cluster.jobs[part["job"]]
        begun_s = part["expected_end_s"] - job["estimate_s"]  # Later than its start, by its pauses.
        _redraw(cluster, part["job"], max(head["now_s"] - begun_s, 0.0), run_times_s)
        part["end_s"] = max(begun_s + job["duration_s"], head["now_s"])
        heap.push(cluster.departures, size, part["end_s"], index)


@subkernel
def _redraw(cluster: Cluster, index: int, age_s: float, run_times_s: Array) -> None:
    """A run time beyond the job's age, which also suits its estimate."""
    job, mix = cluster.jobs[index], cluster.head["mix"]
    known_s = run_times_s[_kind(cluster, job)]
    longer_s = known_s[np.searchsorted(known_s, age_s, "right") :]
    draw = uniform(mix["key"], _DRAWS_PER_JOB * index + _DURATION)
    if mix["estimate_error"] == 0:
        job["duration_s"] = job["estimate_s"]
    elif len(longer_s) == 0:
        job["duration_s"] = min(age_s * (1 + draw), mix["max_duration_s"])
    elif math.isnan(mix["estimate_error"]):
        duration_s = longer_s[int(draw * len(longer_s))]
        is_limited = age_s < job["estimate_s"] < duration_s
        job["duration_s"] = job["estimate_s"] if is_limited else duration_s
    else:
        job["duration_s"] = _likely_run_s(longer_s, job["estimate_s"], mix, index, draw)


@subkernel
def _likely_run_s(runs_s: Array, estimate_s: float, mix: Record, index: int, draw: float) -> float:
    """One of evenly spread `runs_s`, as likely as it is to have given the estimate (Gumbel-max)."""
    best_s, best = runs_s[0], -np.inf
    for each in range(_TRIES):
        run_s = runs_s[int((each + draw) / _TRIES * len(runs_s))]
        error = math.log(estimate_s / run_s) / mix["estimate_error"]
        luck = -math.log(-math.log(uniform(~mix["key"], _TRIES * index + each)))
        if luck - error**2 / 2 > best:
            best_s, best = run_s, luck - error**2 / 2
    return float(best_s)


@subkernel
def _kind(cluster: Cluster, job: Record) -> int:
    shape = cluster.shapes[job["shape"]]
    return int(kind_of(shape["gpu"] * shape["num_nodes"]))
