"""Which weights a run keeps: its start, unless validation shows that others are better."""

import numpy as np

from rackgym.agents.learned.scorer import Scorer
from rackgym.evaluation.sentences import describe_difference
from rackgym.evaluation.statistics import Comparison, compare
from rackgym.sim.core.arrays import Array
from rackgym.training.trial import GAIN, FamilyTrial, Trial


class Validator:
    """Judges each candidate on the same validation episodes. The first is the start."""

    def __init__(self, trial: Trial | FamilyTrial, keeps_last: bool = False) -> None:
        self.trial, self.ranking, self.kept_steps = trial, trial.metrics[0], 0
        self._keeps_last = keeps_last
        self._start: Array | None = None
        self._kept = np.zeros((1, 0))

    def begin(self, start: Scorer, kept: Scorer, kept_steps: int) -> None:
        """Take up an earlier run's start and the weights that it kept."""
        self.validate(start, 0)
        if kept_steps:
            self._kept, self.kept_steps = self._ranked(self.trial.play(kept)), kept_steps

    def validate(self, scorer: Scorer, steps: int) -> list[dict[str, float]]:
        """Each episode's metrics. Keep the weights if the paired interval favours them over the
        start, and their mean over those kept so far."""
        results = self.trial.play(scorer)
        values = self._ranked(results)
        if self._start is None:
            self._start = self._kept = values
        elif self._keeps_last or (
            self._compare(values, self._start).verdict == "better"
            and self._leads(values, self._kept)
        ):
            self._kept, self.kept_steps = values, steps
        return results

    def obstacle(self) -> str | None:
        """Why validation can give no interval, so that nothing but the start can be kept."""
        if self._keeps_last:
            return None
        if shortage := self.trial.shortage_of_windows():
            cause, cure = shortage
        elif not self._compare(*np.ones((2, 1, self.trial.num_episodes))).has_interval:
            cause, cure = "Validation has too few of the episodes", "raise --validation-episodes"
        else:
            return None
        return f"{cause} that an interval needs, so only the untrained policy can be kept; {cure}."

    def outcome(self) -> list[str]:
        """What was kept, and whether it is behind the best baseline."""
        assert self._start is not None
        if self.kept_steps:
            comparison = self._compare(self._kept, self._start)
            if self.ranking.name == GAIN.name:  # A percentage of a percentage would mislead.
                comparison = comparison._replace(change=None)
            found = describe_difference(comparison, self.ranking)
            lines = [f"Kept the policy of step {self.kept_steps:,}: against its start, {found}."]
        else:
            unproven = (
                "No checkpoint beat its start on validation, so the untrained policy is kept."
            )
            lines = [self.obstacle() or unproven]
        return lines + self.trial.standing(self._kept)

    def _ranked(self, results: list[dict[str, float]]) -> Array:
        return np.array([[each[self.ranking.name] for each in results]])

    def _compare(self, values: Array, others: Array) -> Comparison:
        return compare(values, others, self.ranking, "", self.trial.samples)

    def _leads(self, values: Array, others: Array) -> bool:
        return self.ranking.sign * self._compare(values, others).difference.mean > 0
