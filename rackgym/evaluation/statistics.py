"""Means and paired differences with 95 % Student-t intervals."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import Metric

Verdict = Literal["better", "worse", "same", "unclear"]
CONFIDENCE = 0.95
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """A figure and its interval. The ends are NaN if there is only one episode."""

    mean: float
    low: float
    high: float


class Comparison(NamedTuple):
    """One policy against another on the same episodes."""

    against: str
    difference: Estimate
    """For a geometric metric, of the logarithms."""
    ratio: Estimate | None
    """None unless both policies' values are never negative."""
    verdict: Verdict


def averages(results: Sequence[Mapping[str, float]], metrics: Sequence[Metric]) -> dict[str, float]:
    """Each metric's own kind of mean, over the episodes that define it."""
    declared = {name: Metric(name, "") for name in results[0]} | {m.name: m for m in metrics}
    return {
        name: summarise(np.array([[row[name] for row in results]]), metric).mean
        for name, metric in declared.items()
    }


def summarise(values: Array, metric: Metric) -> Estimate:
    """The mean of `values[training seed, episode]`."""
    return _exp(_estimate(np.log(values))) if metric.geometric else _estimate(values)


def compare(values: Array, others: Array, metric: Metric, against: str) -> Comparison:
    """`values` against `others`, both [training seed, episode] on the same episodes."""
    if metric.geometric:
        values, others = np.log(values), np.log(others)
    differences = _differences(values, others)
    # Summing in another order must not make a policy "better" than its twin.
    differences[np.abs(differences) <= _ROUNDING * np.abs(others).mean(axis=0)] = 0
    difference = _estimate(differences)
    ratio = _exp(difference) if metric.geometric else _ratio(values, others)
    verdict: Verdict = "unclear"
    if not np.nan_to_num(differences, nan=1).any():
        verdict = "same"
    elif difference.low > 0 or difference.high < 0:
        verdict = "better" if metric.sign * difference.mean > 0 else "worse"
    return Comparison(against, difference, ratio, verdict)


def _differences(values: Array, others: Array) -> Array:
    """[seed, episode]; or [seed, other's seed, episode] where the seeds cannot be paired."""
    return np.asarray(values - others if len(values) == len(others) else values[:, None] - others)


def _estimate(values: Array) -> Estimate:
    """Episodes (the last axis) and training seeds add uncertainty; Welch's rule combines them."""
    axes = range(values.ndim)
    values = values[..., ~np.isnan(values).any(axis=tuple(axes[:-1]))]
    if not values.size:
        return Estimate(np.nan, np.nan, np.nan)
    mean = float(values.mean())
    if values.shape[-1] < 2 or not np.isfinite(mean):
        return Estimate(mean, np.nan, np.nan)
    means = (values.mean(axis=tuple(other for other in axes if other != axis)) for axis in axes)
    samples = [each for each in means if len(each) > 1]
    variances = np.array([each.var(ddof=1) / len(each) for each in samples])
    if not variances.any():
        return Estimate(mean, mean, mean)
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / [len(each) - 1 for each in samples]).sum()
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))
    return Estimate(mean, mean - margin, mean + margin)


def _ratio(values: Array, others: Array) -> Estimate | None:
    """The ratio of the means, with the paired difference's interval on the same scale."""
    paired = ~np.isnan(np.vstack([values, others])).any(axis=0)
    values, others = values[:, paired], others[:, paired]
    if not others.any() or values.min() < 0 or others.min() < 0:
        return None
    difference = _estimate(_differences(values, others))
    return Estimate(*(1 + end / float(others.mean()) for end in difference))


def _exp(estimate: Estimate) -> Estimate:
    return Estimate(*map(float, np.exp(estimate)))
