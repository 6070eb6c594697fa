"""The default workload: users who work in bursts, and whose jobs resemble their last.

Its figures were measured on four virtual clusters of Venus, in the Helios trace.
"""

import math

import numpy as np
import pandas as pd

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster_queue.gangs import as_gangs
from rackgym.sim.cluster_queue.workload import HISTORY_JOBS, Demand, Draw, QueueWorkload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import Episode

DEFAULT_NUM_JOBS = 1000
_NUM_USERS, _GROUPS = 16, "abcd"
_USER_SHARES = np.cumsum(1 / np.arange(1, _NUM_USERS + 1))
_SIZES = np.array([1, 2, 4, 8, 16, 32, 64])
_SIZE_SHARES = np.cumsum([57.1, 3.2, 10.6, 16.6, 4.8, 6.8, 0.9])
_SIZE_CLASSES = np.array([0, 1, 1, 2, 3, 3, 3])
_FIRST_REPEAT, _NEXT_REPEAT, _REPEAT_GAP_S = 0.065, 0.61, 2.0
_SAME_USER, _SAME_SIZE = 0.62, 0.56
_REPEAT_CORRELATION, _USER_CORRELATION = 0.8, 0.37
_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1])
_LOG_GAPS_S = np.log([1, 17, 49, 155, 428, 1444, 3431, 24733, 141399])
_LOG_DURATIONS_S = np.log(
    [
        (1, 34, 96, 235, 1816, 6439, 33033, 131643, 172800),
        (1, 16, 81, 246, 2297, 39134, 79973, 172800, 172800),
        (1, 38, 112, 190, 724, 13808, 39130, 172501, 172800),
        (1, 10, 45, 206, 736, 25502, 62090, 172800, 172800),
    ]
)


class SyntheticWorkload(QueueWorkload):
    """Its pool has a job of each size for each user.

    So that every option can be tried on it, users take turns among four groups, and those of the
    last have priority 1.
    """

    def __init__(self, inventory: Inventory, demand: Demand) -> None:
        users, gpus = np.repeat(range(_NUM_USERS), len(_SIZES)), np.tile(_SIZES, _NUM_USERS)
        trace = Trace.of("the default workload", cpu=0, share=1000, devices=gpus)
        fitted = as_gangs(Trace(trace.name, trace.jobs, can_span=True), inventory)
        groups = users % len(_GROUPS)
        jobs = pd.DataFrame(
            {
                "shape": fitted.shape,
                "user": [f"user{number + 1}" for number in users],
                "group": np.array(list(_GROUPS))[groups],
                "priority": (groups == len(_GROUPS) - 1).astype(int),
            }
        )
        jobs = jobs.assign(submit_s=0.0, duration_s=0.0, row=NONE)
        super().__init__(inventory, fitted.shapes, jobs, demand)
        self.num_jobs = demand.num_jobs or DEFAULT_NUM_JOBS

    def draw(self, episode: Episode) -> Draw:
        jobs = self.generate(HISTORY_JOBS + self.num_jobs, episode.generator("jobs"))
        return self.starting_empty(jobs[:HISTORY_JOBS], jobs[HISTORY_JOBS:], episode)

    def like_training(self, log: int, count: int, generator: np.random.Generator) -> Array:
        jobs = self.generate(HISTORY_JOBS + count, generator)
        return jobs.compress(jobs["kind"] != NONE)[-count:]

    def generate(self, count: int, generator: np.random.Generator) -> Array:
        """Arrivals at their unscaled times."""
        jobs = np.zeros(count, self.pool.dtype)
        uniforms, normals = generator.random((count, 6)), generator.standard_normal(count)
        moods, last_sizes = generator.standard_normal(_NUM_USERS), np.full(_NUM_USERS, NONE)
        _generate(self.pool, uniforms, normals, moods, last_sizes, self.max_duration_s, jobs)
        return jobs

    def describe(self) -> list[str]:
        assert self.demand.load is not None
        too_large = _SIZES[self.pool["kind"][: len(_SIZES)] == NONE]
        return [
            f"{self.inventory.describe()}; {self.num_jobs:,} generated jobs of {_NUM_USERS} users.",
            f"Each episode starts empty, with gaps scaled to a load of {self.demand.load:.0%}.",
            *(f"Jobs of {gpus} GPUs or more can never run." for gpus in too_large[:1]),
            *self.describe_rules(),
        ]


@kernel
def _generate(
    pool: Array,
    uniforms: Array,
    normals: Array,
    moods: Array,
    last_sizes: Array,
    max_duration_s: float,
    jobs: Array,
) -> None:
    """A user's mood is a standard normal that drifts, and gives the quantile of their next job."""
    is_repeat, user, now_s = False, NONE, 0.0
    for index in range(len(jobs)):
        repeats, gap, keeps_user, new_user, keeps_size, new_size = uniforms[index]
        is_repeat = index > 0 and repeats < (_NEXT_REPEAT if is_repeat else _FIRST_REPEAT)
        now_s += _REPEAT_GAP_S if is_repeat else _at_quantile_s(_LOG_GAPS_S, gap)
        if not is_repeat and (user == NONE or keeps_user >= _SAME_USER):
            user = _pick(_USER_SHARES, new_user)
        if not is_repeat and (last_sizes[user] == NONE or keeps_size >= _SAME_SIZE):
            last_sizes[user] = _pick(_SIZE_SHARES, new_size)
        kept = _REPEAT_CORRELATION if is_repeat else _USER_CORRELATION
        moods[user] = kept * moods[user] + math.sqrt(1 - kept**2) * normals[index]
        quantile = math.erfc(-moods[user] / math.sqrt(2)) / 2
        duration_s = _at_quantile_s(_LOG_DURATIONS_S[_SIZE_CLASSES[last_sizes[user]]], quantile)
        jobs[index] = pool[user * len(_SIZES) + last_sizes[user]]
        jobs[index]["submit_s"], jobs[index]["duration_s"] = now_s, min(duration_s, max_duration_s)


@subkernel
def _pick(cumulative: Array, draw: float) -> int:
    index = 0
    for share in cumulative[:-1]:
        index += share <= draw * cumulative[-1]
    return index


@subkernel
def _at_quantile_s(log_seconds: Array, quantile: float) -> float:
    """In whole seconds."""
    below = _pick(_QUANTILES, quantile) - 1
    share = (quantile - _QUANTILES[below]) / (_QUANTILES[below + 1] - _QUANTILES[below])
    low, high = log_seconds[below], log_seconds[below + 1]
    return float(math.floor(math.exp(low + share * (high - low)) + 0.5))
