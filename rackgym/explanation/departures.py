"""Where a policy chooses otherwise than another would, and what it prefers there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackgym.envs.task import Task
from rackgym.explanation.decisions import Decision
from rackgym.sim.core.arrays import Array

_SHOWN = 4
_FEWEST_ON_A_SIDE, _LEAST_SHARE_ON_A_SIDE = 20, 0.1
_STANDARD_ERRORS = 4.0  # Many are tried, and an episode's decisions are not independent.


class Situation(NamedTuple):
    """How often it departs on either side of a context feature's threshold."""

    feature: str
    threshold: float
    share_above: float
    share_otherwise: float


class Preference(NamedTuple):
    """A candidate feature in the departures, and a typical one that goes its usual way."""

    feature: str
    share_higher: float
    share_lower: float
    example: tuple[str, str]
    values: tuple[float, float]


class Departures(NamedTuple):
    """Shares are of the sampled decisions."""

    other: str
    decisions: int
    share: float
    situations: list[Situation]
    preferences: list[Preference]

    @property
    def features(self) -> list[str]:
        """Those that it names."""
        situations = [each.feature for each in self.situations]
        return situations + [each.feature for each in self.preferences]


def departures_in(decisions: Sequence[Decision], task: Task, other: str) -> Departures:
    """The clearest few situations and preferences."""
    departs = np.array([each.chosen != each.advised for each in decisions])
    contexts = np.array([each.context for each in decisions])
    splits = [
        max(found)
        for name, values in zip(task.context_features, contexts.T, strict=True)
        if (found := _splits(name, values, departs))
    ]
    situations = [situation for _, situation in sorted(splits, reverse=True)[:_SHOWN]]
    departed = [each for each in decisions if each.words]
    preferences = _preferences(departed, list(task.candidate_features)) if departed else []
    return Departures(other, len(decisions), float(departs.mean()), situations, preferences)


def _splits(name: str, values: Array, departs: Array) -> list[tuple[float, Situation]]:
    """Those that chance would not explain, each with its number of standard errors."""
    found, fewest = [], max(_FEWEST_ON_A_SIDE, _LEAST_SHARE_ON_A_SIDE * len(values))
    for threshold in {float(f"{each:.2g}") for each in np.quantile(values, np.arange(1, 10) / 10)}:
        above, rest = departs[values > threshold], departs[values <= threshold]
        if min(len(above), len(rest)) >= fewest:
            error = departs.std() * np.sqrt(1 / len(above) + 1 / len(rest))
            if (gap := abs(above.mean() - rest.mean())) > _STANDARD_ERRORS * error:
                shares = float(above.mean()), float(rest.mean())
                found.append((gap / error, Situation(name, threshold, *shares)))
    return found


def _preferences(departed: Sequence[Decision], names: Sequence[str]) -> list[Preference]:
    own, other = np.array([each.rows[[each.chosen, each.advised]] for each in departed]).swapaxes(
        0, 1
    )
    gaps = own - other
    leans, found = np.sign(gaps).mean(axis=0), []
    is_unused = np.ones(len(departed), bool)
    for column in np.argsort(-abs(leans), kind="stable")[:_SHOWN]:
        gap = gaps[:, column]
        usual = np.flatnonzero(is_unused & (gap * leans[column] > 0))
        if usual.size:
            median = usual[np.argsort(gap[usual], kind="stable")[len(usual) // 2]]
            is_unused[median], words = False, departed[median].words
            assert words is not None
            shares = float((gap > 0).mean()), float((gap < 0).mean())
            values = float(own[median, column]), float(other[median, column])
            found.append(Preference(names[column], *shares, words, values))
    return found
