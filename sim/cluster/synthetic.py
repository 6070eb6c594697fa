"""The embedded workload. Its figures were measured on Alibaba's 2023 GPU trace (openb)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array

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
    return Trace.of("the embedded job mix", cpu=cpu, memory=memory, devices=devices, share=share)


def kinds_of(requests: pd.DataFrame | Array) -> Array:
    """Each request's index in `KINDS`."""
    gpu = np.asarray(requests["devices"] * requests["share"] * requests["num_nodes"])
    return np.digitize(gpu, [1, WHOLE, WHOLE + 1])


def durations_s(kinds: Array, quantiles: Array) -> Array:
    """The run time at each quantile of each kind's distribution."""
    # Laying the four curves end to end makes it one interpolation.
    knots = _QUANTILES + 2 * np.arange(len(KINDS))[:, None]
    return np.asarray(np.exp(np.interp(quantiles + 2 * kinds, knots.flat, _LOG_DURATIONS_S.flat)))


def vary_mix(
    trace: Trace, models: Sequence[str], model_shares: Array, count: int
) -> tuple[pd.DataFrame, list[Array]]:
    """Requests, and `count` different ways to weight them, for training a general policy.

    The first is the trace's own. The others rescale each kind of job and each request, and a
    few of them tie some GPU jobs to one model.
    """
    generator = np.random.default_rng(0)
    kinds = kinds_of(trace.requests)
    tied = [trace.requests.assign(models=model) for model in models]
    mixes = [np.concatenate([trace.counts, np.zeros(len(tied) * len(kinds), int)])]
    while len(mixes) < count:
        kind_weights = np.exp(generator.normal(0, (0.7, 0.4, 0.4, 1.2)))
        if generator.random() < 0.1:
            kind_weights[ONE_GPU:] = 0
        weights = trace.counts * kind_weights[kinds] * generator.lognormal(0, 0.2, len(kinds))
        tied_share = generator.uniform(0.1, 0.4) * (generator.random() < 0.15) * (kinds > CPU_ONLY)
        demand = generator.dirichlet(1 + 8 * model_shares)
        weights = np.concatenate(
            [weights * (1 - tied_share), *np.outer(demand, weights * tied_share)]
        )
        if weights.sum() > 0:
            mixes.append(np.ceil(10_000 * weights / weights.sum()).astype(int))
    return pd.concat([trace.requests, *tied], ignore_index=True), mixes
