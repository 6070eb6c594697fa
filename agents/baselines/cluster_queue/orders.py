"""Schedulers that never pre-empt: they start jobs in some order, or backfill."""

import math

import numpy as np

from rackgym.agents.policy import Policy
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.sim.cluster_queue.decisions import start_in_order
from rackgym.sim.cluster_queue.dynamics import progress_s, start, wait
from rackgym.sim.cluster_queue.placement import best_fit, devices_for, has_room, release, take
from rackgym.sim.cluster_queue.plans import copy_nodes, release_job
from rackgym.sim.cluster_queue.state import Cluster
from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.kernel import kernel, subkernel

AGE, ESTIMATE, SERVICE, DURATION = range(4)


class Ordered(Policy):
    """Ties go to the earlier job."""

    task: SchedulingTask

    def __init__(self, task: SchedulingTask, order: int, overtakes: bool, backfills: bool = False):
        super().__init__(task)
        self._rule = order, overtakes, backfills

    def play(self, slots: Array) -> None:
        planner = self.task.simulator.planner
        ends = np.zeros(len(planner.tenants), EVENT)
        for slot in slots:
            _play(self.task.cluster(slot), *self._rule, planner.spare, planner.trial, ends)


def easy(task: SchedulingTask, settings: object) -> Ordered:
    """EASY backfilling, by the users' estimates."""
    return Ordered(task, AGE, overtakes=False, backfills=True)


@kernel
def _play(
    cluster: Cluster,
    order: int,
    overtakes: bool,
    backfills: bool,
    spare: Array,
    trial: Array,
    ends: Array,
) -> None:
    head = cluster.head
    while not head["finished"]:
        for cohort in cluster.cohorts[: head["num_cohorts"]]:
            _set_key(cluster, cohort, order)
        if start_in_order(cluster, spare, overtakes):
            continue
        if not (backfills and _backfill(cluster, spare, trial, ends)):
            wait(cluster, np.inf)


@subkernel
def _set_key(cluster: Cluster, cohort: Record, order: int) -> None:
    cohort["key"], cohort["leader"] = 0.0, cohort["oldest"]
    if order == DURATION:
        cohort["key"], index = np.inf, cohort["oldest"]
        while index != NONE:
            if cluster.jobs[index]["duration_s"] < cohort["key"]:
                cohort["key"], cohort["leader"] = cluster.jobs[index]["duration_s"], index
            index = cluster.jobs[index]["next"]
    elif order != AGE:
        size = cluster.kinds[cohort["kind"]]["size"] if order == SERVICE else 1.0
        cohort["key"] = math.exp(cluster.profiles[cohort["profile"]]["log_estimate"]) * size


@subkernel
def _backfill(cluster: Cluster, spare: Array, trial: Array, ends: Array) -> bool:
    """Start the oldest job that should end before the first one's turn, or leaves it room."""
    cohorts, reserved_in_s = cluster.cohorts[: cluster.head["num_cohorts"]], np.nan
    for cohort in cohorts[1:]:
        kind, first = cluster.kinds[cohort["kind"]], cluster.kinds[cohorts[0]["kind"]]["shape"]
        nodes = spare[: kind["shape"]["num_nodes"]]
        if best_fit(cluster.nodes, kind["shape"], nodes) < len(nodes):
            continue
        if math.isnan(reserved_in_s):
            reserved_in_s = _reserve(cluster, first, trial, ends)
        is_harmless = _expected_left_s(cluster, cluster.jobs[cohort["oldest"]]) <= reserved_in_s
        if is_harmless or _leaves_room(cluster.nodes, trial, kind["shape"], nodes, first):
            start(cluster, cohort["oldest"], nodes)
            return True
    return False


@subkernel
def _reserve(cluster: Cluster, shape: Record, trial: Array, ends: Array) -> float:
    """How soon the job should fit. `trial` gets the nodes as they should be then."""
    then, count = trial[: len(cluster.nodes)], 0
    copy_nodes(cluster.nodes, then)
    for index in cluster.running[: cluster.head["num_running"]]:
        count = heap.push(ends, count, _expected_left_s(cluster, cluster.jobs[index]), index)
    while count > 0:
        left_s = ends[0]["time"]
        index, count = heap.pop(ends, count)
        job = cluster.jobs[index]
        release_job(then, cluster.parts, job, cluster.kinds[job["kind"]]["shape"])
        if heap.next_time(ends, count) > left_s and has_room(then, shape):
            return float(left_s)
    return np.inf


@subkernel
def _leaves_room(now: Array, then: Array, shape: Record, nodes: Array, reserved: Record) -> bool:
    for node in nodes:
        take(then[node], shape, devices_for(now[node], shape))
    is_left = has_room(then[: len(now)], reserved)
    for node in nodes:
        release(then[node], shape, devices_for(now[node], shape))
    return is_left


@subkernel
def _expected_left_s(cluster: Cluster, job: Record) -> float:
    """A job past half its estimate is expected to run as long again."""
    made_s = progress_s(job, cluster.head["now_s"])
    return max(math.exp(cluster.profiles[job["profile"]]["log_estimate"]) - made_s, made_s)
