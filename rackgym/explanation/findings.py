"""What an explanation found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.statistics import Comparison, Estimate, Verdict, summarise
from rackgym.explanation.blinding import Input
from rackgym.explanation.departures import Departures
from rackgym.explanation.race import Rule
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import RETURN

_HUGE_SHARE = 1e12


class Loss(NamedTuple):
    """The policy without one input, against the policy."""

    hidden: Input
    lost: Estimate
    """Of the return."""
    verdict: Verdict
    in_ranking: Comparison


@dataclass(frozen=True)
class Explanation:
    """Policies go by their names in the evaluations."""

    policy: str
    rival: str
    rules: Mapping[str, Rule]
    """The best that was found of each length, shortest first."""
    chosen: str
    mark: float
    """The share of the policy's gain that a rule had to keep; 1 if it had to match the policy."""
    is_enough: bool
    """Whether the chosen rule met its mark on validation episodes. If not, it came closest."""
    evaluation: Evaluation
    """The policy, its rival and the rules."""
    inputs: Sequence[Input]
    losses: Sequence[Loss]
    """The largest first. There are none if the policy reads no features."""
    blinded_episodes: int
    departures: Departures | None

    def gain(self, name: str) -> Estimate:
        """Over the rival, in the ranking metric or its logarithm. Higher is better."""
        difference = self.evaluation.compare(name, self.rival).difference
        return difference if self.evaluation.ranking.sign > 0 else negated(difference)

    def kept(self, rule: str) -> Estimate | None:
        """A rule's share of the policy's gain, or None if it has no proven one."""
        evaluation = self.evaluation
        if evaluation.compare(self.policy, self.rival).verdict != "better":
            return None
        own, whole = (gains_over(evaluation, name, self.rival) for name in (rule, self.policy))
        return share_of(own, whole, evaluation.samples)


def share_of(part: Array, whole: Array, samples: Array | None) -> Estimate:
    """The ratio of two paired means, with Fieller's interval. That of `whole` must be above 0."""
    mean = float(np.nanmean(part) / np.nanmean(whole))

    def end(side: int) -> float:
        """The furthest share for which the interval of `part - share * whole` includes 0."""

        def beyond(share: float) -> float:
            found = summarise(part - share * whole, RETURN, samples)
            return -found.high if side > 0 else found.low

        return mean if beyond(mean) >= 0 else brentq(beyond, mean, side * _HUGE_SHARE)

    return Estimate(mean, end(-1), end(1))


def negated(estimate: Estimate) -> Estimate:
    """With its ends in order."""
    mean, low, high = estimate
    return Estimate(0 - mean, 0 - high, 0 - low)  # A plain minus would make -0.


def gains_over(evaluation: Evaluation, name: str, rival: str) -> Array:
    """[1, episode] in the ranking metric, or its logarithm. Higher is better."""
    metric = evaluation.ranking
    values = np.array([evaluation.row(each).values(metric.name) for each in (name, rival)])
    own, other = np.log(values) if metric.geometric else values
    return np.asarray(metric.sign * (own - other))
