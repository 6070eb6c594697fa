"""Which weights a run keeps: its start, unless validation shows that others are better."""

from collections.abc import Callable

import numpy as np

from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.policy import Policy
from rackgym.agents.threads import spread
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation.episodes import episodes_of, play, share_out
from rackgym.evaluation.leaks import changes_for_a_verdict
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.sentences import describe_difference, spelled_as_flags
from rackgym.evaluation.statistics import FEWEST_SAMPLES, Comparison, compare
from rackgym.sim.core.arrays import Array


class Validator:
    """Plays each candidate on the same validation episodes. The first is the start."""

    def __init__(
        self,
        setup: EnvSetup,
        teacher: Callable[[Task], Policy] | None,
        seed: int,
        count: int,
        threads: int,
    ) -> None:
        self.episodes, self._windows = episodes_of(setup, "validate", seed, count)
        num_slots, threads = share_out(setup, self.episodes, threads)
        self._tasks = [setup.task(num_slots) for _ in range(min(threads, len(self.episodes)))]
        self.task = self._tasks[0]
        for task in self._tasks:
            task.simulator.remembers_starts = True
        self.ranking, self._teacher = self.task.metrics[0], teacher
        self._samples = None if self._windows is None else self._windows[: len(self.episodes)]
        self._setup, self.kept_steps = setup, 0
        self._start: Array | None = None
        self._kept = np.zeros((1, 0))

    def begin(self, start: Scorer, kept: Scorer, kept_steps: int) -> None:
        """Take up an earlier run's start and the weights that it kept."""
        self.validate(start, 0)
        if kept_steps:
            self._kept, self.kept_steps = self._ranked(self._play(kept)), kept_steps

    def validate(self, scorer: Scorer, steps: int) -> list[dict[str, float]]:
        """Each episode's metrics. Keep the weights if the paired interval favours them over the
        start, and their mean over those kept so far."""
        results = self._play(scorer)
        values = self._ranked(results)
        if self._start is None:
            self._start = self._kept = values
        elif self._compare(values, self._start).verdict == "better" and self._leads(
            values, self._kept
        ):
            self._kept, self.kept_steps = values, steps
        return results

    def obstacle(self) -> str | None:
        """Why validation can give no interval, so that nothing but the start can be kept."""
        if self._windows is not None and (count := len(np.unique(self._windows))) < FEWEST_SAMPLES:
            cure = spelled_as_flags(changes_for_a_verdict(self._setup, "validate"))
            cause = f"The log gives validation {count} of the {FEWEST_SAMPLES} independent windows"
            cure = f"use a longer log{cure and f', or run {cure}'}"
        elif not self._compare(*np.ones((2, 1, len(self.episodes)))).has_interval:
            cause, cure = "Validation has too few of the episodes", "raise --validation-episodes"
        else:
            return None
        return f"{cause} that an interval needs, so only the untrained policy can be kept; {cure}."

    def outcome(self, baselines: Evaluation) -> list[str]:
        """What was kept, and whether it is behind the best baseline."""
        assert self._start is not None
        if self.kept_steps:
            found = describe_difference(self._compare(self._kept, self._start), self.ranking)
            lines = [f"Kept the policy of step {self.kept_steps:,}: against its start, {found}."]
        else:
            unproven = (
                "No checkpoint beat its start on validation, so the untrained policy is kept."
            )
            lines = [self.obstacle() or unproven]
        best = baselines.best_baseline
        theirs = best.values(self.ranking.name)
        if self._leads(theirs, self._kept):
            found = describe_difference(self._compare(self._kept, theirs), self.ranking)
            lines.append(f"On validation it is behind the best baseline, {best.name}: {found}.")
        return lines

    def _play(self, scorer: Scorer) -> list[dict[str, float]]:
        tasks, count = self._tasks, len(self.episodes)

        def play_part(part: int) -> list[dict[str, float]]:
            teacher = self._teacher(tasks[part]) if self._teacher else None
            episodes = self.episodes[part * count // len(tasks) : (part + 1) * count // len(tasks)]
            return play(LearnedPolicy(tasks[part], scorer, teacher), episodes)

        return [each for part in spread(play_part, range(len(tasks)), len(tasks)) for each in part]

    def _ranked(self, results: list[dict[str, float]]) -> Array:
        return np.array([[each[self.ranking.name] for each in results]])

    def _compare(self, values: Array, others: Array) -> Comparison:
        return compare(values, others, self.ranking, "", self._samples)

    def _leads(self, values: Array, others: Array) -> bool:
        return self.ranking.sign * self._compare(values, others).difference.mean > 0
