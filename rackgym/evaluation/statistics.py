"""Means and paired differences with 95 % Student-t intervals."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import Metric

Verdict = Literal["better", "worse", "same", "unclear"]
CONFIDENCE = 0.95
FEWEST_SAMPLES = 5
"""Independent windows of a log that an interval needs."""
SAME_WITHIN = 0.0005
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """A figure and its interval. The ends are NaN where the episodes support none.

    >>> result = rackgym.evaluate("cluster-fill-v0", ["fgd"], episodes=5, num_node=8)
    >>> mean, low, high = result.estimate("fgd", "allocation_pct")
    >>> low < mean < high
    True
    """

    mean: float
    low: float
    high: float


class Comparison(NamedTuple):
    """One policy against another on the same episodes.

    >>> result = rackgym.evaluate("cluster-fill-v0", ["fgd", "random"], episodes=10, num_node=8)
    >>> comparison = result.compare("fgd", against="random")
    >>> comparison.verdict, comparison.difference.low > 0
    ('better', True)
    """

    against: str
    difference: Estimate
    """For a geometric metric, of the logarithms."""
    ratio: Estimate | None
    """None unless both policies' values are never negative."""
    verdict: Verdict
    """Also `unclear` where there is no interval, and so no verdict."""
    change: Estimate | None = None
    """The difference as a share of the size of the other's mean, unless that is 0."""

    @property
    def has_interval(self) -> bool:
        """Whether the episodes allow a verdict at all."""
        return not np.isnan(self.difference.low)

    def without_verdict(self) -> "Comparison":
        """The figures alone."""
        difference, ratio, change = (
            each and Estimate(each.mean, np.nan, np.nan)
            for each in (self.difference, self.ratio, self.change)
        )
        return Comparison(self.against, difference or self.difference, ratio, "unclear", change)


def averages(results: Sequence[Mapping[str, float]], metrics: Sequence[Metric]) -> dict[str, float]:
    """Each metric's own kind of mean, over the episodes that define it."""
    declared = {name: Metric(name, "") for name in results[0]} | {m.name: m for m in metrics}
    return {
        name: summarise(np.array([[row[name] for row in results]]), metric).mean
        for name, metric in declared.items()
    }


def summarise(values: Array, metric: Metric, samples: Array | None = None) -> Estimate:
    """The mean of `values[training seed, episode]`.

    For the windows of a log, `samples` says which independent sample each episode belongs to.
    """
    if metric.geometric:
        return _exp(_estimate(np.log(values), samples))
    return _estimate(values, samples)


def compare(
    values: Array, others: Array, metric: Metric, against: str, samples: Array | None = None
) -> Comparison:
    """`values` against `others`, both [training seed, episode] on the same episodes."""
    if metric.geometric:
        values, others = np.log(values), np.log(others)
    differences = _differences(values, others)
    # Summing in another order must not make a policy "better" than its twin.
    differences[np.abs(differences) <= _ROUNDING * np.abs(others).mean(axis=0)] = 0
    difference = _estimate(differences, samples)
    if samples is not None:
        difference = _with_room_for_jams(difference)
    ratio, change = _relative(difference, values, others, metric)
    verdict: Verdict = "unclear"
    if not (difference.low or difference.high) or (change and np.abs(change).max() <= SAME_WITHIN):
        verdict = "same"
    elif difference.low > 0 or difference.high < 0:
        verdict = "better" if metric.sign * difference.mean > 0 else "worse"
    return Comparison(against, difference, ratio, verdict, change)


def _with_room_for_jams(difference: Estimate) -> Estimate:
    """The end away from zero twice as far out, which changes no `better` or `worse`.

    Policies differ most in rare, long jams, and a stretch of a log that has none understates both
    the difference and its spread.
    """
    mean, low, high = difference
    return (
        Estimate(mean, low, 2 * high - mean) if mean > 0 else Estimate(mean, 2 * low - mean, high)
    )


def _differences(values: Array, others: Array) -> Array:
    """[seed, episode]; or [seed, other's seed, episode] where the seeds cannot be paired."""
    return np.asarray(values - others if len(values) == len(others) else values[:, None] - others)


def _estimate(values: Array, samples: Array | None) -> Estimate:
    """Episodes (the last axis) and training seeds add uncertainty; Welch's rule combines them."""
    seed_axes = tuple(range(values.ndim - 1))
    is_defined = ~np.isnan(values).any(axis=seed_axes)
    values = values[..., is_defined]
    if not values.size:
        return Estimate(np.nan, np.nan, np.nan)
    mean, count = float(values.mean()), values.shape[-1]
    groups = np.arange(count) if samples is None else samples[is_defined]
    fewest = 2 if samples is None else FEWEST_SAMPLES
    if len(np.unique(groups)) < fewest or not np.isfinite(mean):
        return Estimate(mean, np.nan, np.nan)
    sources = [_variance_of_mean(values.mean(axis=seed_axes), groups)]
    for axis in seed_axes:
        if values.shape[axis] > 1:
            by_seed = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).mean(axis=1)
            sources.append(_variance_of_mean(by_seed, np.arange(len(by_seed))))
    variances, freedoms = np.array(sources).T
    if not variances.any():
        return Estimate(mean, mean, mean)
    freedom = 1 / ((variances / variances.sum()) ** 2 / freedoms).sum()
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))
    return Estimate(mean, mean - margin, mean + margin)


def _variance_of_mean(values: Array, groups: Array) -> tuple[float, float]:
    """By leaving out one group at a time, and its degrees of freedom.

    For groups of one size that is Student's. Unequal groups count as fewer.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    totals = np.bincount(members, values - values[0])
    without_each = (totals.sum() - totals) / (len(values) - sizes)
    effective = len(values) ** 2 / (sizes**2).sum()
    return float((len(sizes) - 1) * without_each.var()), max(effective - 1, 1)


def _relative(
    difference: Estimate, values: Array, others: Array, metric: Metric
) -> tuple[Estimate | None, Estimate | None]:
    """The ratio of the means and their relative change, with the difference's interval."""
    if metric.geometric:
        return _exp(difference), Estimate(*map(float, np.expm1(difference)))
    paired = ~np.isnan(np.vstack([values, others])).any(axis=0)
    values, others = values[:, paired], others[:, paired]
    if not others.size or not others.mean():
        return None, None
    change = Estimate(*(end / abs(float(others.mean())) for end in difference))
    is_signed = values.min() < 0 or others.min() < 0
    return None if is_signed else Estimate(*(1 + end for end in change)), change


def _exp(estimate: Estimate) -> Estimate:
    return Estimate(*map(float, np.exp(estimate)))
