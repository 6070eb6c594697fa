"""Job mixes of our own making, as unlike each other as public logs are."""

from dataclasses import replace

import numpy as np

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.synthetic import MULTI_GPU, durations_s, embedded_trace, kinds_of
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array

_NUM_JOBS = 20_000
_GANG_GPUS = np.array([2, 4, 8, 16])
_CORES_PER_GANG_GPU, _GIB_PER_GANG_GPU = 8, 32


def drawn_trace(seed: int) -> Trace:
    """The embedded mix with other shares of each kind of job, needs for cores, and run times."""
    generator = np.random.default_rng(seed)
    known = embedded_trace()
    requests, kinds = known.requests, kinds_of(known.requests)
    weights = known.counts * generator.lognormal(0, 0.7, len(kinds))
    weights *= (_kind_shares(generator) / np.bincount(kinds, weights))[kinds]
    picks = generator.choice(len(kinds), _NUM_JOBS, p=weights)
    jobs, kinds = requests.iloc[picks].reset_index(drop=True), kinds[picks]

    sizes = _GANG_GPUS[: generator.integers(2, len(_GANG_GPUS) + 1)]
    gangs = kinds == MULTI_GPU
    gpus = generator.choice(sizes, gangs.sum(), p=generator.dirichlet(np.sqrt(16 / sizes)))
    jobs.loc[gangs, "devices"] = gpus
    jobs.loc[gangs, "cpu"] = WHOLE * _CORES_PER_GANG_GPU * gpus
    jobs.loc[gangs, "memory"] = 1024 * _GIB_PER_GANG_GPU * gpus
    jobs["cpu"] = (jobs["cpu"] * generator.uniform(0.3, 1.3)).round(-2).astype(int)

    stretch = generator.lognormal(0, 0.5, MULTI_GPU + 1)[kinds]
    run_s = stretch * durations_s(kinds, generator.random(_NUM_JOBS))
    trace = Trace.of(f"generated job mix {seed}", **jobs.to_dict("series"), duration_s=run_s)
    return replace(trace, can_span=True, is_log=False)


def _kind_shares(generator: np.random.Generator) -> Array:
    """In the order of `KINDS`. Many clusters have no CPU-only jobs, or no sharing."""
    cpu_only, sharing = generator.uniform((0, 0.1), (0.3, 1.2)) * (generator.random(2) < 0.6)
    shares = np.array([cpu_only, sharing, 0.5, np.exp(generator.uniform(-5.0, -1.0))])
    return np.asarray(shares / shares.sum())
