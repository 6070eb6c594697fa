"""Tiresias and SRTF, which admit jobs in order until the cluster's GPUs are spent.

They pre-empt each running job that is left out, whatever its protection, as published. The order
is one circular linked list, so a decision reads no further than it admits.
"""

from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, create_model

from rackgym.agents.baselines.cluster_queue.index import remaining_s
from rackgym.agents.policy import Policy
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.decisions import reassign
from rackgym.sim.cluster_queue.dynamics import progress_s, reaches_at_s, wait
from rackgym.sim.cluster_queue.state import ENDED, RUNNING, WAITING, Cluster
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import inlined, kernel, subkernel
from rackgym.sim.core.options import Options

_LINK = record_type(before=np.int64, after=np.int64, level=np.int32, is_admitted=np.bool_)
_LEVELS = 3
"""Link i heads queue i, and job j has link `_LEVELS + j`."""


def thresholds(first: float, second: float) -> type[Options]:
    """The settings of Tiresias, with these defaults."""
    meaning = "The GPU-seconds of progress at which a job leaves the {} queue."
    fields: Any = {
        name: (float, Field(default, gt=0, description=meaning.format(name)))
        for name, default in (("first", first), ("second", second))
    }
    settings: type[Options] = create_model("Thresholds", __base__=Options, **fields)
    return settings


class _Lists(NamedTuple):
    links: Array
    admitted: Array
    starters: Array
    victims: Array
    spare: Array


class Admitting(Policy):
    """Tiresias, given the ends of its queues in GPU-seconds, and otherwise SRTF."""

    task: SchedulingTask

    def __init__(self, task: SchedulingTask, ends_gpu_s: tuple[float, ...] = ()) -> None:
        super().__init__(task)
        self._ends = np.array(ends_gpu_s, float)

    def play(self, slots: Array) -> None:
        least_gpu = self.task.workload.kinds["gpu"].min()
        for slot in slots:
            cluster = self.task.cluster(slot)
            count = cluster.head["num_arrivals"]
            links, indices = np.zeros(_LEVELS + count, _LINK), np.zeros((3, count), np.int64)
            lists = _Lists._make([links, *indices, self.task.simulator.planner.spare])
            _play(cluster, lists, self._ends, least_gpu)


def tiresias(task: SchedulingTask, settings: Any) -> Admitting:
    """By attained service."""
    if settings.first > settings.second:
        raise UserError("Tiresias's first threshold must not exceed its second")
    return Admitting(task, (settings.first, settings.second, np.inf))


def srtf(task: SchedulingTask, settings: object) -> Admitting:
    """By true remaining time."""
    return Admitting(task)


@kernel
def _play(cluster: Cluster, lists: _Lists, ends_gpu_s: Array, least_gpu: int) -> None:
    head, links, is_tiresias = cluster.head, lists.links, len(ends_gpu_s) > 0
    for level in range(_LEVELS):
        links[level]["before"], links[level]["after"] = (level - 1) % _LEVELS, (level + 1) % _LEVELS
    known = 0
    while not head["finished"]:
        for index in range(known, head["next_job"]):
            _insert(links, _LEVELS + index, 1)
            if is_tiresias:
                _demote(cluster, links, index, ends_gpu_s)
        known, wake_s = head["next_job"], np.inf
        if is_tiresias:
            for index in cluster.running[: head["num_running"]]:
                _demote(cluster, links, index, ends_gpu_s)
        else:
            _sort_by_remaining(cluster.jobs, links, head["now_s"])
        count = _admit(cluster, lists, least_gpu)
        if is_tiresias:
            _put_running_first(cluster.jobs, links, lists.admitted[:count])
            wake_s = _next_demotion_s(cluster, links, ends_gpu_s)
        wait(cluster, wake_s)


@inlined
def _admit(cluster: Cluster, lists: _Lists, least_gpu: int) -> int:
    """Decide, and say how many jobs were admitted."""
    head, links = cluster.head, lists.links
    gpu_left, count, num_starters, num_victims = head["gpu"] - head["gpu_down"], 0, 0, 0
    link = links[0]["after"]
    while link != 0 and gpu_left >= least_gpu:
        if link >= _LEVELS:
            job = cluster.jobs[link - _LEVELS]
            gpu = cluster.kinds[job["kind"]]["gpu"]
            if job["status"] == ENDED:
                _remove(links, link)
            elif gpu <= gpu_left:
                gpu_left -= gpu
                lists.admitted[count] = lists.starters[num_starters] = link - _LEVELS
                count, num_starters = count + 1, num_starters + (job["status"] == WAITING)
                links[link]["is_admitted"] = job["status"] == RUNNING
        link = links[link]["after"]
    for index in cluster.running[: head["num_running"]]:
        lists.victims[num_victims] = index
        num_victims += not links[_LEVELS + index]["is_admitted"]
        links[_LEVELS + index]["is_admitted"] = False
    if num_starters > 0:
        reassign(cluster, lists.victims[:num_victims], lists.starters[:num_starters], lists.spare)
    return count


@subkernel
def _demote(cluster: Cluster, links: Array, index: int, ends_gpu_s: Array) -> None:
    """Send a job that has passed its queue's end to the back of the one where it belongs."""
    job, link = cluster.jobs[index], links[_LEVELS + index]
    served = progress_s(job, cluster.head["now_s"]) * cluster.kinds[job["kind"]]["gpu"] / WHOLE
    while served >= ends_gpu_s[link["level"]]:
        link["level"] += 1
        _remove(links, _LEVELS + index)
        _insert(links, _LEVELS + index, (link["level"] + 1) % _LEVELS)


@subkernel
def _put_running_first(jobs: Array, links: Array, admitted: Array) -> None:
    for index in admitted[::-1]:
        if jobs[index]["status"] == RUNNING:
            _remove(links, _LEVELS + index)
            _insert(links, _LEVELS + index, links[links[_LEVELS + index]["level"]]["after"])


@subkernel
def _next_demotion_s(cluster: Cluster, links: Array, ends_gpu_s: Array) -> float:
    """A whole number of seconds from now."""
    now_s, soonest_s = cluster.head["now_s"], np.inf
    for index in cluster.running[: cluster.head["num_running"]]:
        job, end_gpu_s = cluster.jobs[index], ends_gpu_s[links[_LEVELS + index]["level"]]
        if end_gpu_s < np.inf:
            mark_s = end_gpu_s * WHOLE / cluster.kinds[job["kind"]]["gpu"]
            soonest_s = min(soonest_s, reaches_at_s(job, mark_s))
    return float(now_s + max(np.ceil(soonest_s - now_s), 1.0))


@subkernel
def _sort_by_remaining(jobs: Array, links: Array, now_s: float) -> None:
    """An insertion sort of the first queue, which is nearly in order."""
    link = links[0]["after"]
    while link >= _LEVELS:
        job, before, after = jobs[link - _LEVELS], links[link]["before"], links[link]["after"]
        _remove(links, link)
        if job["status"] != ENDED:
            while before != 0 and _is_shorter(job, jobs[before - _LEVELS], now_s):
                before = links[before]["before"]
            _insert(links, link, links[before]["after"])
        link = after


@subkernel
def _is_shorter(job: Record, other: Record, now_s: float) -> bool:
    """On ties, waiting comes before running, and then whichever has been so longer."""
    own_s, others_s = remaining_s(job, now_s), remaining_s(other, now_s)
    if own_s != others_s:
        return own_s < others_s
    if job["status"] != other["status"]:
        return bool(job["status"] == WAITING)
    return bool(job["since_s"] < other["since_s"])


@subkernel
def _insert(links: Array, link: int, after: int) -> None:
    before = links[after]["before"]
    links[link]["before"], links[link]["after"] = before, after
    links[before]["after"] = links[after]["before"] = link


@subkernel
def _remove(links: Array, link: int) -> None:
    """The link itself still points on."""
    before, after = links[link]["before"], links[link]["after"]
    links[before]["after"], links[after]["before"] = after, before
