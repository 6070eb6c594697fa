"""One score for many scenarios, after Agarwal et al. (NeurIPS 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackgym.evaluation.statistics import CONFIDENCE, Estimate
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import Metric

_RESAMPLES = 2000


class Paired(NamedTuple):
    """One scenario's ranking metric, in the same episodes."""

    values: Array  # [training seed, episode]
    baseline: Array  # [episode]
    metric: Metric
    runs_of: str = ""
    """Scenarios with the same name here were played by the same trained policies."""
    may_gain: bool = True


def score_pct(scenarios: Sequence[Paired]) -> Estimate:
    """The interquartile mean of all runs' gains in all scenarios.

    Its interval is a stratified bootstrap: each scenario redraws its own episodes, and runs are
    redrawn once for all the scenarios that they played.
    """
    generator, found, redrawn = np.random.default_rng(0), [], []
    shared: dict[object, Array] = {}
    for number, each in enumerate(scenarios):
        runs, episodes = each.values.shape
        found.append(_gains_pct(each, np.ones((1, episodes))))
        counts = generator.multinomial(episodes, np.full(episodes, 1 / episodes), _RESAMPLES)
        picks = generator.integers(runs, size=(_RESAMPLES, runs))
        picks = shared.setdefault(each.runs_of or number, picks)
        redrawn.append(np.take_along_axis(_gains_pct(each, counts), picks, axis=1))
    ends = np.quantile(
        interquartile_mean(np.hstack(redrawn)), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    )
    return Estimate(float(interquartile_mean(np.hstack(found))[0]), *map(float, ends))


def interquartile_mean(rows: Array) -> Array:
    """Of each row, without its lowest and its highest quarter."""
    quarter = rows.shape[1] // 4
    return np.asarray(np.sort(rows)[:, quarter : rows.shape[1] - quarter].mean(axis=1))


def _gains_pct(paired: Paired, counts: Array) -> Array:
    """[sample, run], where each sample counts each episode so many times."""
    values, baseline, metric = paired.values, paired.baseline, paired.metric
    weights = counts / counts.shape[1]
    if metric.geometric:
        change = np.expm1(weights @ np.log(values / baseline).T)
    else:
        change = weights @ (values - baseline).T / np.abs(weights @ baseline)[:, None]
    return np.asarray(np.minimum(100 * metric.sign * change, np.inf if paired.may_gain else 0))
