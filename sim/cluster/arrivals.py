"""A mix draws each job just before it arrives, so only the jobs that come cost anything."""

import math

import numpy as np

from rackgym.sim.cluster.state import Cluster
from rackgym.sim.cluster.synthetic import duration_at_s, kind_of
from rackgym.sim.core.arrays import NONE
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import normal, uniform

_DRAWS_PER_JOB = 6
_JOB, _GAP, _DURATION, _ERROR = 0, 1, 2, 4  # A normal draw takes two, from an even counter.


@subkernel
def draw_next_job(cluster: Cluster) -> None:
    """One job of the pool, with replacement, after an exponential gap."""
    index, mix = cluster.head["num_drawn"], cluster.head["mix"]
    key, first = mix["key"], _DRAWS_PER_JOB * index
    pooled = cluster.pool[mix["first_pooled"] + int(uniform(key, first + _JOB) * mix["num_pooled"])]
    job = cluster.jobs[index]
    job["shape"], job["row"] = pooled["shape"], pooled["row"]
    job["node"], job["wait_s"] = NONE, np.nan
    gap_s = -mix["mean_gap_s"] * math.log(1.0 - uniform(key, first + _GAP))
    job["arrival_s"] = gap_s + (cluster.jobs[index - 1]["arrival_s"] if index else 0.0)

    duration_s = float(pooled["duration_s"])
    if math.isnan(duration_s):
        shape = cluster.shapes[pooled["shape"]]
        kind = kind_of(shape["gpu"] * shape["num_nodes"])
        duration_s = duration_at_s(kind, uniform(key, first + _DURATION))
    job["duration_s"], job["estimate_s"] = (
        min(duration_s, mix["max_duration_s"]),
        pooled["estimate_s"],
    )
    if not math.isnan(mix["estimate_error"]):
        error = mix["estimate_error"] * normal(key, (first + _ERROR) // 2)
        job["estimate_s"] = job["duration_s"] * math.exp(error)
    cluster.head["num_drawn"] += 1
