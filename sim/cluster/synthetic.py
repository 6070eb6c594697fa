"""The embedded workload. Its figures were measured on Alibaba's 2023 GPU trace (openb)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import kernel, subkernel

# Devices, share of each, milli-cores, MiB, and the number of such jobs.
# fmt: off
_MIX = np.array([
    (1, 810, 3152, 5600, 1047),    (1, 1000, 11300, 49152, 874),  (1, 1000, 11400, 48128, 599),
    (1, 1000, 3152, 5600, 470),    (1, 470, 11908, 47104, 388),   (0, 0, 12500, 57344, 366),
    (1, 470, 8000, 30517, 360),    (1, 1000, 12000, 24576, 326),  (0, 0, 32000, 49152, 290),
    (1, 1000, 18708, 64512, 255),  (1, 650, 11908, 47104, 237),   (1, 320, 4000, 22888, 232),
    (1, 1000, 9810, 41560, 195),   (0, 0, 8000, 30517, 185),      (1, 1000, 8000, 16384, 164),
    (1, 1000, 4000, 24576, 159),   (1, 1000, 15700, 58368, 158),  (1, 1000, 11908, 47104, 153),
    (1, 1000, 16000, 32768, 150),  (1, 230, 4000, 30517, 122),    (0, 0, 15400, 51200, 120),
    (1, 460, 6000, 10240, 120),    (0, 0, 16500, 51200, 95),      (1, 1000, 14200, 58368, 93),
    (1, 1000, 24200, 93184, 84),   (1, 590, 3152, 5600, 75),      (1, 320, 8000, 30517, 72),
    (1, 550, 4152, 10600, 72),     (1, 1000, 11900, 77824, 55),   (1, 160, 4000, 15258, 54),
    (1, 370, 4152, 10600, 45),     (1, 220, 4000, 15258, 43),     (1, 1000, 8200, 33792, 41),
    (1, 1000, 15200, 80896, 36),   (1, 810, 4152, 10600, 31),     (2, 1000, 16200, 66560, 16),
    (4, 1000, 32200, 132096, 15),  (8, 1000, 64200, 263168, 21),  (8, 1000, 88000, 327680, 23),
])
# fmt: on

CPU_ONLY, SHARING, ONE_GPU, MULTI_GPU = range(4)
KINDS = ("CPU-only", "sharing", "one GPU", "multi-GPU")
_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1])
_LOG_DURATIONS_S = np.log(
    [
        (33, 141, 151, 492, 1947, 12948, 19470, 27413, 86400),
        (4, 55, 143, 534, 1798, 8811, 18929, 71049, 86400),
        (5, 80, 207, 748, 2424, 5740, 12419, 86400, 86400),
        (22, 44, 171, 573, 4410, 63595, 86400, 86400, 86400),
    ]
)


def embedded_trace() -> Trace:
    """The default job mix, with no times."""
    devices, share, cpu, memory = np.repeat(_MIX[:, :4], _MIX[:, 4], axis=0).T
    trace = Trace.of("the embedded job mix", cpu=cpu, memory=memory, devices=devices, share=share)
    return replace(trace, is_log=False)


def kinds_of(requests: pd.DataFrame | Array) -> Array:
    """Each request's index in `KINDS`."""
    gpu = np.asarray(requests["devices"] * requests["share"] * requests["num_nodes"])
    return np.asarray(kind_of(gpu))


@subkernel
def kind_of(gpu: Any) -> Any:
    """The index in `KINDS` of a job that asks for this many milli-GPUs in all."""
    return (gpu > 0) * 1 + (gpu >= WHOLE) * 1 + (gpu > WHOLE) * 1


@subkernel
def duration_at_s(kind: int, quantile: float) -> float:
    """The run time at a quantile of a kind's distribution."""
    above = 1
    while above < len(_QUANTILES) - 1 and _QUANTILES[above] < quantile:
        above += 1
    share = (quantile - _QUANTILES[above - 1]) / (_QUANTILES[above] - _QUANTILES[above - 1])
    low, high = _LOG_DURATIONS_S[kind, above - 1], _LOG_DURATIONS_S[kind, above]
    return math.exp(low + share * (high - low))


def durations_s(kinds: Array, quantiles: Array) -> Array:
    """`duration_at_s` of each pair."""
    found_s = np.zeros(len(quantiles))
    _fill_durations(kinds.astype(np.int64), quantiles, found_s)
    return found_s


@kernel
def _fill_durations(kinds: Array, quantiles: Array, found_s: Array) -> None:
    for index, kind in enumerate(kinds):
        found_s[index] = duration_at_s(kind, quantiles[index])


def vary_mix(
    requests: pd.DataFrame, counts: Array, models: Sequence[str], model_shares: Array, count: int
) -> tuple[pd.DataFrame, list[Array]]:
    """Requests, and `count` different ways to weight them, for training a general policy.

    The first is `counts` itself. The others rescale each kind of job and each request, and a
    few of them tie some GPU jobs to one model.
    """
    generator = np.random.default_rng(0)
    kinds = kinds_of(requests)
    tied = [requests.assign(models=model) for model in models]
    mixes = [np.concatenate([counts, np.zeros(len(tied) * len(kinds), int)])]
    while len(mixes) < count:
        kind_weights = np.exp(generator.normal(0, (0.7, 0.4, 0.4, 1.2)))
        if generator.random() < 0.1:
            kind_weights[ONE_GPU:] = 0
        weights = counts * kind_weights[kinds] * generator.lognormal(0, 0.2, len(kinds))
        tied_share = generator.uniform(0.1, 0.4) * (generator.random() < 0.15) * (kinds > CPU_ONLY)
        demand = generator.dirichlet(1 + 8 * model_shares)
        weights = np.concatenate(
            [weights * (1 - tied_share), *np.outer(demand, weights * tied_share)]
        )
        if weights.sum() > 0:
            mixes.append(np.ceil(10_000 * weights / weights.sum()).astype(int))
    return pd.concat([requests, *tied], ignore_index=True), mixes
