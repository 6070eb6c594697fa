"""The planning questions of facility-v0."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rackgym.envs.facility.options import FacilityOptions
from rackgym.envs.facility.task import FacilityTask
from rackgym.envs.planning import Search, node_counts, steps
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import peak_use
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power
from rackgym.sim.facility.recorded import LogWorkload
from rackgym.sim.facility.system import MAX_NODES
from rackgym.sim.facility.timeline import waits_s
from rackgym.sim.facility.workload import FacilityWorkload

SIZES = ("num_nodes", "system")
_MOST_CAPS = 200


def _lowest_cap(setup: EnvSetup) -> Search:
    workload = setup.workload
    assert isinstance(workload, FacilityWorkload)
    idle_mw, peak_mw = power.idle_w(workload.system) / 1e6, power.peak_w(workload.system) / 1e6
    top_mw = peak_mw
    if isinstance(workload, LogWorkload):  # A meter may read more than the model's peak.
        fitting = workload.jobs[workload.jobs["nodes"] <= workload.system.num_nodes]
        top_mw = max(peak_mw, idle_mw + fitting["peak_w"].max() / 1e6)
    step_mw = _round_step((top_mw - idle_mw) / _MOST_CAPS)
    first, last = (step_mw * (math.floor(mw / step_mw) + 1) for mw in (idle_mw, top_mw))
    return Search("lowest power cap", steps(first, last, step_mw), _share_of_peak)


def _fewest_nodes(setup: EnvSetup) -> Search:
    log = setup.workload
    if not isinstance(log, LogWorkload):
        raise UserError("generated jobs grow with the machine, so finding its size needs a trace")
    peak = math.ceil(peak_use(log.jobs["submit_s"], log.jobs["run_s"], log.jobs["nodes"]))
    most = min(max(peak, 2 * log.system.num_nodes), MAX_NODES)
    return Search("fewest nodes", node_counts(1, most))


def _largest_load(setup: EnvSetup) -> Search:
    return Search("largest load", steps(0.99, 0.01, 0.01), decides_fit=False)


FINDABLE = {"num_nodes": _fewest_nodes, "load": _largest_load, "power_cap_mw": _lowest_cap}


def same_demand(reference: EnvSetup, sizes: Mapping[str, Any]) -> dict[str, Any] | None:
    """Generated jobs grow with the machine, and a log's `load` is a share of it."""
    log, options = reference.workload, reference.options
    assert isinstance(options, FacilityOptions)
    if not isinstance(log, LogWorkload):
        return None
    if options.load is None:
        return {}
    resized = reference.varied(sizes).workload
    assert isinstance(resized, LogWorkload)
    return {"load": options.load * log.system.num_nodes / resized.system.num_nodes}


def unrunnable_jobs(setup: EnvSetup, episodes: Sequence[Episode]) -> int:
    """Those that are wider than the machine, or that alone break the cap."""
    assert isinstance(setup.workload, FacilityWorkload)
    return sum(setup.workload.draw(episode).num_unrunnable for episode in episodes)


def same_jobs(setup: EnvSetup, stricter: EnvSetup) -> dict[str, Any]:
    """Without the jobs that alone break the other's cap."""
    own, other = (each.options.model_dump() for each in (setup, stricter))
    caps_mw = [options[name] for options in (own, other) for name in ("power_cap_mw", "job_cap_mw")]
    differs = own["power_cap_mw"] != other["power_cap_mw"]
    return {"job_cap_mw": min(filter(None, caps_mw))} if differs else {}


def job_times(task: FacilityTask, slot: int) -> dict[str, Array]:
    """A job that never started counts with its wait so far, as in the metrics."""
    facility = task.facility(slot)
    head = facility.head
    jobs = facility.jobs[head["first_counted"] : min(head["next_job"], head["end_counted"])]
    wait_s = waits_s(jobs, head["now_s"])
    return {"wait_s": wait_s, "jct_s": wait_s + jobs["run_s"]}


def _share_of_peak(setup: EnvSetup) -> dict[str, float]:
    assert isinstance(setup.workload, FacilityWorkload)
    site = setup.workload.site
    return {"pct_of_peak": round(100 * (site.cap_w or math.nan) / power.peak_w(site.system), 1)}


def _round_step(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
