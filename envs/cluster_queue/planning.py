"""The planning questions of a cluster under a pre-empting scheduler."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from rackgym.envs.cluster.options import NODE_SIZE_OPTIONS
from rackgym.envs.cluster_queue.metrics import outcomes
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.envs.planning import Search, node_counts, steps
from rackgym.envs.setup import EnvSetup
from rackgym.sim.cluster.limits import MAX_NODES
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.logs import LogWorkload
from rackgym.sim.cluster_queue.workload import QueueWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import MAX_RUN_S
from rackgym.sim.core.logs import peak_use
from rackgym.sim.core.streams import Episode

SIZES = ("num_node", "nodes", *NODE_SIZE_OPTIONS)
_BURSTS = 4
"""A guess at the peak over the mean, for where the search ends."""


def _fewest_nodes(setup: EnvSetup) -> Search:
    workload = _workload(setup)
    jobs, nodes = workload.pool, workload.inventory.nodes
    needed = _BURSTS * (workload.demand.load or 0) * len(nodes)
    if isinstance(workload, LogWorkload):  # Its traces also have the jobs that do not fit yet.
        asked = pd.concat([trace.jobs for trace in workload.traces])
        gpus = (asked["devices"] * asked["share"] / WHOLE * asked["num_nodes"]).to_numpy()
        peak = peak_use(jobs["submit_s"], jobs["duration_s"], gpus) / nodes["devices"].mean()
        needed = max(needed or peak, asked["num_nodes"].max())
    most = min(max(math.ceil(2 * needed) + 16, len(nodes)), MAX_NODES)
    return Search("fewest nodes", node_counts(1, most), _gpus, fixed=_uncut(workload))


def _largest_load(setup: EnvSetup) -> Search:
    return Search("largest load", steps(0.99, 0.01, 0.01), fixed=_uncut(_workload(setup)))


FINDABLE = {"num_node": _fewest_nodes, "load": _largest_load}


def same_demand(reference: EnvSetup, sizes: Mapping[str, Any]) -> dict[str, Any] | None:
    """A load is a share of the cluster, and recorded times are not."""
    load = _workload(reference).demand.load
    if load is None:
        return {}
    return {"load": load * _gpus(reference)["gpus"] / _gpus(reference.varied(sizes))["gpus"]}


def unrunnable_jobs(setup: EnvSetup, episodes: Sequence[Episode]) -> int:
    """Among those that the episodes would count."""
    return sum(_workload(setup).draw(episode).unrunnable_jobs for episode in episodes)


def job_times(task: SchedulingTask, slot: int) -> dict[str, Array]:
    """Of the counted jobs."""
    ended = outcomes(task.cluster(slot))
    return {"wait_s": ended.wait_s, "jct_s": ended.jct_s}


def _uncut(workload: QueueWorkload) -> dict[str, float]:
    """The env's usual cap on run times would make a log seem to need less than it did."""
    return {"max_duration_s": MAX_RUN_S} if isinstance(workload, LogWorkload) else {}


def _gpus(setup: EnvSetup) -> dict[str, float]:
    return {"gpus": int(_workload(setup).inventory.nodes["devices"].sum())}


def _workload(setup: EnvSetup) -> QueueWorkload:
    assert isinstance(setup.workload, QueueWorkload)
    return setup.workload
