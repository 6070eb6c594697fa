"""Trying one value with one policy."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.planning import unrunnable_jobs
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import play_rows
from rackgym.evaluation.episodes import Played, episodes_of
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.statistics import Estimate
from rackgym.planning.question import Question
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import UNRUNNABLE_JOBS
from rackgym.workers import Workers

Outcome = Literal["met", "missed", "unproven", "drops jobs", "cannot run"]
_FIRST_EPISODES = 4


@dataclass(frozen=True)
class Trial:
    """What came of a value. It is `unproven` if the means meet the targets and no more."""

    value: Any
    outcome: Outcome
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    episodes: int = 0
    beside: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""
    """Why it drops jobs or cannot run."""
    dropped_jobs: int = 0
    evaluation: Evaluation | None = None
    """Kept only if it met the targets."""


class Judge:
    """Plays every value on the same episodes."""

    def __init__(self, question: Question, workers: Workers, count: int | None, seed: int) -> None:
        self.question, self.workers, self.seed = question, workers, seed
        self.count = count or question.search.episodes
        self.never_run = min(
            map(self._unrunnable, map(question.setup_at, question.search.roomiest))
        )
        """Jobs that not even the roomiest value can run. They count against no other."""

    def trial(self, name: str, runs: Sequence[PolicySpec], value: Any) -> Trial:
        """Only a value that has played all the episodes can meet the targets."""
        question = self.question
        try:
            setup = question.setup_at(value)
            if (dropped := self._unrunnable(setup) - self.never_run) > 0:
                reason = f"{dropped:,} job{'s' * (dropped > 1)} could never run"
                return Trial(value, "drops jobs", reason=reason, dropped_jobs=dropped)
            evaluation = self._play(setup, runs)
        except UserError as error:
            return Trial(value, "cannot run", reason=str(error))
        estimates = {metric: evaluation.estimate(name, metric) for metric in question.metrics}
        beside = question.search.beside(setup) if question.search.beside else {}
        outcome = self._outcome(evaluation, estimates)
        kept = evaluation if outcome == "met" else None
        return Trial(value, outcome, estimates, evaluation.num_episodes, beside, evaluation=kept)

    def _play(self, setup: EnvSetup, runs: Sequence[PolicySpec]) -> Evaluation:
        """Twice as many episodes each time, until all are played or a target is out of reach."""
        episodes, windows = episodes_of(setup, "evaluate", self.seed, self.count)
        runs = [replace(run, untrained=None).tuned(setup) for run in runs]
        options, metrics = setup.stated_options(), setup.task().metrics
        played: list[Played] = []
        done, end = 0, _FIRST_EPISODES if windows is None else len(episodes)
        while True:
            (row,) = play_rows(setup, runs, episodes[done:end], self.workers, windows is not None)
            if played:
                pairs = zip(played, row.played, strict=True)
                row.played = [Played(*map(operator.add, *pair)) for pair in pairs]
            evaluation = Evaluation(setup, options, self.seed, [], metrics, [row], windows)
            if end >= len(episodes) or self._is_hopeless(evaluation, row.name):
                return evaluation
            played, done, end = list(row.played), end, 2 * end

    def _is_hopeless(self, evaluation: Evaluation, name: str) -> bool:
        return any(
            target.is_out_of_reach(evaluation.estimate(name, target.metric))
            for target in self.question.targets
        )

    def _unrunnable(self, setup: EnvSetup) -> int:
        """None are held against a value where the user has a target for them."""
        if UNRUNNABLE_JOBS.name in self.question.metrics or not self.question.search.decides_fit:
            return 0
        return unrunnable_jobs(setup, episodes_of(setup, "evaluate", self.seed, self.count)[0])

    def _outcome(self, evaluation: Evaluation, estimates: Mapping[str, Estimate]) -> Outcome:
        targets = self.question.targets
        if not all(target.allows(estimates[target.metric].mean) for target in targets):
            return "missed"
        # One episode has no interval, nor has a maximum or percentile of a log's windows.
        is_exact = self.question.is_exact or evaluation.num_episodes == 1
        exact = estimates if is_exact else [metric.name for metric in evaluation.pooled]
        ends = {t: t.bad_end(estimates[t.metric]) for t in targets if t.metric not in exact}
        return "met" if all(target.allows(end) for target, end in ends.items()) else "unproven"
