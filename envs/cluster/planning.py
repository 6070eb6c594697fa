"""The planning questions of a cluster whose jobs arrive, wait and leave."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rackgym.envs.cluster.options import NODE_SIZE_OPTIONS
from rackgym.envs.cluster.task import ClusterTask, FillTask
from rackgym.envs.planning import Search, node_counts, steps
from rackgym.envs.setup import EnvSetup
from rackgym.sim.cluster.limits import MAX_NODES
from rackgym.sim.cluster.mix import MixWorkload
from rackgym.sim.cluster.recorded import RecordedWorkload
from rackgym.sim.cluster.simulator import counted_jobs
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.workload import TimedWorkload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import peak_use
from rackgym.sim.core.streams import Episode

SIZES = ("num_node", "nodes", *NODE_SIZE_OPTIONS)
_OVERLOAD = "is not tried, since the queue would grow without end."


def _fewest_nodes(setup: EnvSetup) -> Search:
    workload, least, note = setup.workload, 1, ""
    if isinstance(workload, RecordedWorkload):
        needed = _nodes_at_peak(workload)
    elif isinstance(workload, MixWorkload):
        needed = workload.num_nodes * max(_offered_loads(workload))
        if not _guards(setup) and needed >= 1:
            least = min(math.floor(needed) + 1, MAX_NODES)
            note = f"A cluster of under {least:,} nodes is overloaded and {_OVERLOAD}"
    else:
        raise UserError("this env draws as many jobs as its nodes hold, so it has no size to find")
    widest = workload.trace.jobs["num_nodes"].max()
    most = max(math.ceil(2 * max(needed, widest)) + 16, workload.num_nodes)
    counts = node_counts(least, min(most, MAX_NODES))
    return Search("fewest nodes", counts, _gpus, guards=_guards(setup), note=note)


def _largest_load(setup: EnvSetup) -> Search:
    loads, note = steps(0.99, 0.01, 0.01), ""
    if isinstance(setup.workload, MixWorkload) and not _guards(setup):
        gpu, cpu = _offered_loads(setup.workload)
        if cpu * loads[0] >= gpu:
            loads = [load for load in loads if load * cpu < gpu] or loads[-1:]
            note = f"A load over {loads[0]} overloads the cores and {_OVERLOAD}"
    return Search("largest load", loads, guards=_guards(setup), note=note)


FINDABLE = {"num_node": _fewest_nodes, "load": _largest_load}


def same_demand(reference: EnvSetup, sizes: Mapping[str, Any]) -> dict[str, Any] | None:
    """A mix's rate, and a log's `load`, are shares of the cluster."""
    workload, options = reference.workload, reference.options.model_dump()
    if isinstance(workload, MixWorkload):
        gap_s = workload.mean_gap_s("evaluate")
        return {} if options["interarrival_time"] else {"load": None, "interarrival_time": gap_s}
    if isinstance(workload, RecordedWorkload):
        if options["load"] is None:
            return {}
        resized = reference.varied({**sizes, "first_job": 0}).workload
        assert isinstance(resized, RecordedWorkload)
        return {"load": options["load"] * resized.stretch / workload.stretch}
    return None


def unrunnable_jobs(setup: EnvSetup, episodes: Sequence[Episode]) -> int:
    """Among those that the episodes play or draw from."""
    workload = setup.workload
    if not isinstance(workload, TimedWorkload):
        return 0
    rows = workload.ranges[episodes[0].split]
    return int((workload.pool["shape"][rows.start : rows.stop] == NONE).sum())


def job_times(task: ClusterTask, slot: int) -> dict[str, Array]:
    """Of the jobs that ran."""
    if isinstance(task, FillTask):
        return {}
    jobs = counted_jobs(task.cluster(slot))
    started = jobs["node"] != NONE
    waits_s = jobs["wait_s"][started]
    return {"wait_s": waits_s, "jct_s": waits_s + jobs["duration_s"][started]}


def _guards(setup: EnvSetup) -> tuple[str, ...]:
    rejects = getattr(setup.options, "when_full", None) == "reject"
    return ("rejected_jobs_pct", "rejected_gpu_pct") if rejects else ()


def _gpus(setup: EnvSetup) -> dict[str, float]:
    assert isinstance(setup.workload, TimedWorkload)
    return {"gpus": int(setup.workload.inventory.nodes["devices"].sum())}


def _offered_loads(mix: MixWorkload) -> tuple[float, float]:
    return mix.offered_load(mix.ranges["evaluate"], mix.mean_gap_s("evaluate"), mix.max_duration_s)


def _nodes_at_peak(log: RecordedWorkload) -> float:
    """How many average nodes the jobs would hold at once if none of them waited."""
    asked, nodes = log.trace.jobs, log.inventory.nodes
    shares = [
        asked["devices"] * asked["share"] / WHOLE / nodes["devices"].mean(),
        asked["cpu"] / nodes["cpu"].mean(),
        asked["memory"] / max(nodes["memory"].mean(), 1),
    ]
    held = np.max(shares, axis=0) * log.trace.column("num_nodes")
    return peak_use(log.jobs["arrival_s"], log.jobs["duration_s"], held)
