"""The planning questions of a cluster under a pre-empting scheduler."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rackgym.envs.cluster.options import NODE_SIZE_OPTIONS
from rackgym.envs.cluster_queue.metrics import outcomes
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.envs.planning import Search, node_counts, steps
from rackgym.envs.setup import EnvSetup
from rackgym.sim.cluster.limits import MAX_NODES
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.workload import QueueWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.logs import peak_use
from rackgym.sim.core.streams import Episode

SIZES = ("num_node", "nodes", *NODE_SIZE_OPTIONS)
_BURSTS = 4
"""A guess at the peak over the mean, for where the search ends."""


def _fewest_nodes(setup: EnvSetup) -> Search:
    workload = _workload(setup)
    jobs, nodes = workload.pool, workload.inventory.nodes
    if workload.demand.load:
        needed = _BURSTS * workload.demand.load * len(nodes)
    else:
        gpus = workload.kinds["gpu"][jobs["kind"]] / WHOLE
        needed = peak_use(jobs["submit_s"], jobs["duration_s"], gpus) / nodes["devices"].mean()
    most = min(max(math.ceil(2 * needed) + 16, len(nodes)), MAX_NODES)
    return Search("fewest nodes", node_counts(1, most), _gpus)


FINDABLE = {
    "num_node": _fewest_nodes,
    "load": lambda setup: Search("largest load", steps(0.99, 0.01, 0.01)),
}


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


def _gpus(setup: EnvSetup) -> dict[str, float]:
    return {"gpus": int(_workload(setup).inventory.nodes["devices"].sum())}


def _workload(setup: EnvSetup) -> QueueWorkload:
    assert isinstance(setup.workload, QueueWorkload)
    return setup.workload
