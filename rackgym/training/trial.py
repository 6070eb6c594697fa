"""The validation episodes of one workload or of a family, and how a scorer does on them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from rackgym.agents.learned.binding import policy_of
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.policy import Policy
from rackgym.agents.threads import spread, using_threads
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation.episodes import episodes_of, play, share_out
from rackgym.evaluation.leaks import changes_for_a_verdict
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.sentences import describe_difference, spelled_as_flags
from rackgym.evaluation.statistics import FEWEST_SAMPLES, compare, summarise
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.metrics import RETURN, Metric
from rackgym.training.curves import Baselines, means_of, play_baselines

GAIN = Metric("gain_pct", "Gain over each workload's best baseline, averaged over them", "higher")
OWN_RETURN = Metric(RETURN.name, "Sum of your own rewards", "higher")
OWN_GAIN = Metric(
    GAIN.name, "Gain in your own rewards over the start, averaged over workloads", "higher"
)
_FEWEST_EPISODES = 2
Teacher = Callable[[Task], Policy] | None


class Trial:
    """The same episodes each time, whose starts it remembers.

    Under a user's reward it ranks by that, and plays no baseline: their kernels earn none.
    """

    def __init__(
        self, setup: EnvSetup, teacher: Teacher, seed: int, count: int, threads: int
    ) -> None:
        self.setup, self._teacher, self._seed, self._threads = setup, teacher, seed, threads
        self.episodes, self._windows = episodes_of(setup, "validate", seed, count)
        self.num_episodes, self.metrics = len(self.episodes), setup.task().metrics
        self.samples = None if self._windows is None else self._windows[: self.num_episodes]
        self._tasks: list[Task] = []
        self._first: Array | None = None
        if setup.reward:
            self.metrics = [OWN_RETURN, *(m for m in self.metrics if m.name != RETURN.name)]

    @cached_property
    def baselines(self) -> Evaluation:
        """How the baselines do on these episodes."""
        with using_threads(self._threads):
            return play_baselines(self.setup, "validate", self._seed, self.num_episodes)

    @cached_property
    def baseline_means(self) -> Baselines:
        """What a run's curves are drawn beside."""
        return {} if self.setup.reward else means_of(self.baselines)

    def play(self, scorer: Scorer) -> list[dict[str, float]]:
        """Each episode's metrics."""
        self._tasks = tasks = self._tasks or self._new_tasks()
        count = self.num_episodes

        def play_part(part: int) -> list[dict[str, float]]:
            teacher = self._teacher(tasks[part]) if self._teacher else None
            episodes = self.episodes[part * count // len(tasks) : (part + 1) * count // len(tasks)]
            return play(policy_of(tasks[part], scorer, teacher), episodes)

        return [each for part in spread(play_part, range(len(tasks)), len(tasks)) for each in part]

    def to_beat(self, values: Array) -> Array:
        """The best baseline's values of the ranking metric, or else the first that it was given."""
        if not self.setup.reward:
            return np.asarray(self.baselines.best_baseline.values(self.metrics[0].name)[0])
        self._first = values if self._first is None else self._first
        return self._first

    def forget(self) -> None:
        """Free the memory of its simulators."""
        self._tasks = []

    def shortage_of_windows(self) -> tuple[str, str] | None:
        """If a log has too few for an interval: that in words, and the cure."""
        if self._windows is None or (count := len(np.unique(self._windows))) >= FEWEST_SAMPLES:
            return None
        cure = spelled_as_flags(changes_for_a_verdict(self.setup, "validate"))
        cause = f"The log gives validation {count} of the {FEWEST_SAMPLES} independent windows"
        return cause, f"use a longer log{cure and f', or run {cure}'}"

    def standing(self, values: Array) -> list[str]:
        """A sentence, if these values of the ranking metric are behind the best baseline's."""
        if self.setup.reward:
            return []
        best, ranking = self.baselines.best_baseline, self.metrics[0]
        comparison = compare(values, best.values(ranking.name), ranking, "", self.samples)
        if not ranking.sign * comparison.difference.mean < 0:
            return []
        found = describe_difference(comparison, ranking)
        return [f"On validation it is behind the best baseline, {best.name}: {found}."]

    def _new_tasks(self) -> list[Task]:
        num_slots, threads = share_out(self.setup, self.episodes, self._threads)
        tasks = [self.setup.task(num_slots) for _ in range(min(threads, self.num_episodes))]
        for task in tasks:
            task.simulator.remembers_starts = True
        return tasks


class FamilyTrial:
    """Its one metric is relative to each member's best baseline, so that all count equally."""

    def __init__(
        self, setups: Sequence[EnvSetup], teacher: Teacher, seed: int, count: int, threads: int
    ) -> None:
        self._has_own_reward = own = setups[0].reward is not None
        self.metrics = (OWN_GAIN if own else GAIN,)
        self.baseline_means: Baselines = {} if own else {"per-workload": {GAIN.name: 0.0}}
        each = max(math.ceil(count / len(setups)), _FEWEST_EPISODES)
        # With one seed, members that differ little would all but repeat each other's episodes.
        self.trials = [
            Trial(setup, teacher, seed * len(setups) + number, each, threads)
            for number, setup in enumerate(setups)
        ]
        self._sizes = np.array([trial.num_episodes for trial in self.trials])
        self.num_episodes = int(self._sizes.sum())
        self.samples = self._independent_samples()

    def play(self, scorer: Scorer) -> list[dict[str, float]]:
        """Each episode's gain, weighted so that their mean is that of the members' gains."""
        gains = np.concatenate([_gains_pct(trial, scorer) for trial in self.trials])
        weights = np.repeat(self._sizes.mean() / self._sizes, self._sizes)
        return [{GAIN.name: float(gain)} for gain in gains * weights]

    def shortage_of_windows(self) -> tuple[str, str] | None:
        """As `Trial`'s, for all the members' logs together."""
        if self.samples is None or (count := len(np.unique(self.samples))) >= FEWEST_SAMPLES:
            return None
        cause = f"The logs give validation {count} of the {FEWEST_SAMPLES} independent windows"
        return self.trials[0].shortage_of_windows() and (cause, "use more or longer logs")

    def standing(self, values: Array) -> list[str]:
        """How these gains fall among the members."""
        means = np.array([each.mean() for each in np.split(values[0], self._sizes.cumsum()[:-1])])
        gain = summarise(values, GAIN, self.samples)
        other = "its start" if self._has_own_reward else "the best baseline"
        return [
            f"On validation it is ahead of {other} in {(means > 0).sum()} of "
            f"{len(means)} workloads, and gains {gain.mean:+.3g} % on average."
        ]

    def _independent_samples(self) -> Array | None:
        """Members that replay the same stretch of one log make one sample."""
        if all(trial.samples is None for trial in self.trials):
            return None
        keys = [
            f"{number} {episode}"
            if trial.samples is None
            else f"{getattr(trial.setup.options, 'trace', '')} {trial.samples[episode]}"
            for number, trial in enumerate(self.trials)
            for episode in range(trial.num_episodes)
        ]
        return np.unique(keys, return_inverse=True)[1]


def _gains_pct(trial: Trial, scorer: Scorer) -> Array:
    """As a share of the larger of the two means, since a baseline's wait may be next to nothing."""
    ranking = trial.metrics[0]
    own = np.array([results[ranking.name] for results in trial.play(scorer)])
    trial.forget()
    best = trial.to_beat(own)
    if ranking.geometric:
        return np.asarray(100 * ranking.sign * np.log(own / best))
    size = max(abs(np.nanmean(own)), abs(np.nanmean(best))) or 1
    return np.asarray(100 * ranking.sign * (own - best) / size)
