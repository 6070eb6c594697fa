"""Jobs in the shape of the KTH SP2 log, from uniform draws.

The figures are that log's (Parallel Workloads Archive; Lars Malinowsky and Dror Feitelson).
"""

import math
from functools import cache

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.kernel import kernel, subkernel

LOAD = 0.686
_SIZE_EDGES = np.array([1, 2, 5, 17, 51, 101])  # nodes of 100
_SIZE_SHARES = np.array([0.329, 0.286, 0.293, 0.069, 0.023])
_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1])
_LOG_RUNS_S = np.log(  # by size class
    [
        [1, 13, 64, 2692, 10800, 26363, 109061, 215994],
        [1, 13, 18, 118, 1334, 14365, 53944, 216000],
        [1, 16, 59, 1800, 13316, 35978, 69341, 215883],
        [1, 20, 59, 1035, 8843, 18645, 124189, 215332],
        [3, 39, 164, 2245, 12019, 15039, 55356, 179220],
    ]
)
_RUN_EDGES_S = np.array([60, 900, 7200])
_LOG_OVERESTIMATES = np.log(  # time limit over run time, by run-time class
    [
        [1, 3.53, 7.5, 20, 100, 1200, 22500, 22500],
        [1, 1.11, 1.71, 3.7, 9.2, 30.83, 291.34, 291.34],
        [1, 1.01, 1.16, 1.77, 3.16, 7.32, 26.21, 26.21],
        [1, 1, 1, 1.09, 1.28, 1.75, 4.72, 4.72],
    ]
)
_MAX_LIMIT_S = 216_000
_ARRIVAL_RATES = np.array([0.38, 0.13, 0.27, 1.63, 1.88, 2.04, 1.07, 0.59])  # by 3 h from midnight
_WALL_S = np.linspace(0, DAY_S, len(_ARRIVAL_RATES) + 1)
_BUSY_S = DAY_S * np.cumsum([0, *_ARRIVAL_RATES]) / _ARRIVAL_RATES.sum()
_SIZE_QUANTILES = np.cumsum(_SIZE_SHARES)[:-1]


@kernel
def shape_jobs(draws: Array, num_nodes: int, nodes: Array, run_s: Array, limit_s: Array) -> None:
    """Fill in each job from its column of four `draws`."""
    for job in range(len(nodes)):
        size = _count_below(_SIZE_QUANTILES, draws[0, job])
        of_100 = _SIZE_EDGES[size] + int(
            draws[1, job] * (_SIZE_EDGES[size + 1] - _SIZE_EDGES[size])
        )
        nodes[job] = max(of_100 * num_nodes // 100, 1)
        run_s[job] = np.rint(math.exp(_interpolate(draws[2, job], _QUANTILES, _LOG_RUNS_S[size])))
        factors = _LOG_OVERESTIMATES[_count_below(_RUN_EDGES_S, run_s[job])]
        factor = math.exp(_interpolate(draws[3, job], _QUANTILES, factors))
        limit_s[job] = min(np.rint(run_s[job] * factor), _MAX_LIMIT_S)


@kernel
def time_arrivals(gaps_s: Array, time_of_day_s: int, submit_s: Array) -> None:
    """The gaps are those on a clock that runs faster in the busy hours."""
    begin_s, passed_s = _interpolate(time_of_day_s, _WALL_S, _BUSY_S), 0.0
    for job, gap_s in enumerate(gaps_s):
        passed_s += gap_s
        busy_s = begin_s + passed_s - gaps_s[0]
        midnight_s = math.floor(busy_s / DAY_S) * DAY_S
        wall_s = midnight_s + _interpolate(busy_s - midnight_s, _BUSY_S, _WALL_S)
        submit_s[job] = np.rint(wall_s - time_of_day_s)


@cache
def mean_node_s(num_nodes: int) -> float:
    """What a job asks for on a machine of this size."""
    quantiles, total = (np.arange(10_000) + 0.5) / 10_000, 0.0
    for size, share in enumerate(_SIZE_SHARES):
        nodes = np.maximum(np.arange(*_SIZE_EDGES[size : size + 2]) * num_nodes // 100, 1)
        run_s = np.exp(np.interp(quantiles, _QUANTILES, _LOG_RUNS_S[size]))
        total += share * nodes.mean() * run_s.mean()
    return total


@subkernel
def _interpolate(x: float, xs: Array, ys: Array) -> float:
    left = _count_below(xs[1:-1], x)
    slope = (ys[left + 1] - ys[left]) / (xs[left + 1] - xs[left])
    return float(slope * (x - xs[left]) + ys[left])


@subkernel
def _count_below(edges: Array, value: float) -> int:
    """With no branch, since the processor cannot guess a draw."""
    count = 0
    for edge in edges:
        count += edge < value
    return count
