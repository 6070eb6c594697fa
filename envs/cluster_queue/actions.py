"""Carrying out what a policy that reads the view has answered."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from rackgym.sim.cluster.nodes import fits
from rackgym.sim.cluster_queue.decisions import reassign, wait_for_news
from rackgym.sim.cluster_queue.dynamics import start, wait
from rackgym.sim.cluster_queue.state import RUNNING, WAITING, Cluster
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown

MOST_IDLE_DECISIONS = 10_000
_KEYS = ("preempt", "start", "wake_in_s")
_NO_JOBS = np.zeros(0, np.int64)


def act(cluster: Cluster, action: Any, spare: Array) -> None:
    """`action` is None, a job's id, (id, nodes), or a dict with any of `_KEYS`."""
    if action is None or isinstance(action, dict):
        _reassign_and_wait(cluster, action or {}, spare)
        return
    if isinstance(action, tuple) and len(action) == 2:
        (job,) = _ids(cluster, action[:1], WAITING)
        start(cluster, job, _nodes(cluster, job, action[1]))
    else:
        (job,) = starters = _ids(cluster, [action], WAITING)
        reassign(cluster, _NO_JOBS, starters, spare)
        if cluster.jobs[job]["status"] != RUNNING:
            raise UserError(f"job {job} does not fit")
    if cluster.head["num_waiting"] == 0:
        wait_for_news(cluster)


def _reassign_and_wait(cluster: Cluster, action: dict[str, Any], spare: Array) -> None:
    head = cluster.head
    for key in action.keys() - set(_KEYS):
        raise unknown("key", key, _KEYS)
    wake_in_s = action.get("wake_in_s")
    if wake_in_s is not None and not (isinstance(wake_in_s, Real) and float(wake_in_s) > 0):
        raise UserError(f"wake_in_s must be a positive number, not {wake_in_s!r:.40}")
    victims = _ids(cluster, action.get("preempt", ()), RUNNING)
    starters = _ids(cluster, action.get("start", ()), WAITING, victims)
    if len(victims) and not head["rules"]["preemption"]:
        raise UserError("no job can be pre-empted, as preemption is off")
    is_rash = len(victims) and cluster.jobs["protected_until_s"][victims].max() > head["now_s"]
    reassign(cluster, victims, starters, spare)
    is_idle = head["num_waiting"] > 0 and head["num_running"] == 0
    if is_idle and head["nodes_down"] == 0:
        raise UserError("jobs wait and none runs, so one must start")
    head["idle_decisions"] += bool(is_rash or is_idle)
    if head["idle_decisions"] > MOST_IDLE_DECISIONS:
        raise UserError(
            f"it has stalled: {MOST_IDLE_DECISIONS:,} decisions pre-empted a protected job or ran "
            "none, and meanwhile no job arrived or ended"
        )
    if wake_in_s is None:
        wait_for_news(cluster)
    else:
        wait(cluster, head["now_s"] + np.ceil(float(wake_in_s)))


def _ids(cluster: Cluster, given: Any, status: int, also: Array = _NO_JOBS) -> Array:
    """Distinct jobs that have this status, or are among `also`."""
    ids = _indices(given, cluster.head["next_job"], "the ids of jobs that have arrived")
    for job in ids[cluster.jobs["status"][ids] != status]:
        if job not in also:
            raise UserError(f"job {job} is not {'running' if status == RUNNING else 'waiting'}")
    return ids


def _nodes(cluster: Cluster, job: int, given: Any) -> Array:
    shape = cluster.kinds[cluster.jobs[job]["kind"]]["shape"]
    nodes = _indices(given, len(cluster.nodes), "the indices of nodes")
    if len(nodes) != shape["num_nodes"]:
        raise UserError(f"job {job} needs {shape['num_nodes']} nodes, not {len(nodes)}")
    for node in nodes:
        if not fits(cluster.nodes[node], shape):
            raise UserError(f"job {job} does not fit on node {node}")
    return nodes


def _indices(given: Any, count: int, what: str) -> Array:
    values = list(given) if isinstance(given, Iterable) else [given]
    is_whole = all(type(each) is int or isinstance(each, np.integer) for each in values)
    if not (is_whole and all(0 <= each < count for each in values)):
        raise UserError(f"expected {what}, not {given!r:.60}")
    if len(set(values)) < len(values):
        raise UserError(f"expected {what}, each once, not {given!r:.60}")
    return np.array(values, np.int64)
