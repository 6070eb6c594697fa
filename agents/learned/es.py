"""Evolution strategies: try mirrored perturbations of the scorer, and move towards the better."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rackgym.agents.learned.learner import Learner, Report, TrainingSpec, mean_results
from rackgym.agents.learned.options import ESOptions
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.threads import spread
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode

_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.999
_MEASURED_PAIRS = 16
"""Of episodes, for the curves. All the metrics of a short episode cost as much as playing it."""


class EvolutionStrategies(Learner):
    """It needs only whole episodes' returns, so delayed rewards cost it nothing."""

    def __init__(self, training: TrainingSpec, options: ESOptions, start: Scorer) -> None:
        self.training, self.options, self._start = training, options, start
        parts = start.trainable
        self._weights = np.concatenate([part.ravel() for part in parts.values()], dtype=float)
        shares = [1 if name in ("out", "linear") else options.hidden_sigma_share for name in parts]
        self._shares = np.repeat(shares, [part.size for part in parts.values()])
        self._moments = np.zeros((2, len(self._weights)))
        self._updates = 0
        self._groups = np.array_split(
            np.arange(options.pairs), min(training.threads, options.pairs)
        )
        self._tasks = [self._new_task(len(pairs)) for pairs in self._groups]

    def learn(self, report: Report) -> None:
        while self.steps < self.options.steps:
            generator = np.random.default_rng((self.training.seed, self._updates))
            noise = generator.standard_normal((self.options.pairs, len(self._weights)))
            threads = len(self._tasks)
            played = spread(partial(self._play, noise), range(threads), threads)
            results = [result for group in played for result in group]
            self._climb(noise, self._fitness(results))
            self.steps += max(1, sum(int(task.steps.sum()) for task in self._tasks))
            report(mean_results(results, "episode"))

    def scorer(self) -> Scorer:
        return self._unflatten(self._weights)

    def state(self) -> dict[str, Array]:
        updates = np.array([self._updates])
        return {"weights": self._weights, "moments": self._moments, "updates": updates}

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        self._weights, self._moments = state["weights"].copy(), state["moments"].copy()
        self._updates, self.steps = int(state["updates"][0]), steps

    def _new_task(self, num_pairs: int) -> Task:
        num_slots = 2 * num_pairs * self.options.episodes_per_pair
        task = self.training.setup.task(num_slots)
        task.simulator.remembers_starts = True
        return task

    def _play(self, noise: Array, group: int) -> list[dict[str, float]]:
        """The measured results, in the order (pair, sign, episode)."""
        task, pairs = self._tasks[group], self._groups[group]
        options, per_pair = self.options, self.options.episodes_per_pair
        offsets = options.sigma * self._shares * noise[pairs]
        mirrored = np.stack([offsets, -offsets], axis=1).reshape(2 * len(pairs), -1)
        task.simulator.forget_starts()
        for slot, (row, _, repeat) in enumerate(np.ndindex(len(pairs), 2, per_pair)):
            draw = self._updates * options.pairs + (0 if options.share_episodes else pairs[row])
            task.reset(slot, Episode("train", self.training.seed, int(draw * per_pair + repeat)))
        teacher = self.training.teacher(task) if self.training.teacher else None
        policy = LearnedPolicy(task, self._unflatten(self._weights + mirrored), teacher)
        policy.play(task.all_slots)
        measured_pairs = _MEASURED_PAIRS / per_pair if options.log_offset is None else options.pairs
        slots = task.all_slots[np.repeat(pairs < measured_pairs, 2 * per_pair)]
        return [policy.results(slot) for slot in slots]

    def _fitness(self, results: list[dict[str, float]]) -> Array:
        """Higher is better. An episode that leaves its metric undefined favours neither side."""
        if self.options.log_offset is None:
            return np.concatenate([task.returns() for task in self._tasks], dtype=float)
        ranking = self._tasks[0].metrics[0]
        values = np.nan_to_num([result[ranking.name] for result in results])
        if values.min() < 0:
            raise UserError(f"log_offset needs a metric that is never negative, not {ranking.name}")
        return np.asarray(ranking.sign * np.log(values + self.options.log_offset))

    def _climb(self, noise: Array, returns: Array) -> None:
        """One step of Adam along the estimated gradient."""
        options = self.options
        plus, minus = returns.reshape(options.pairs, 2, -1).transpose(1, 0, 2)
        limit = options.clip or np.inf
        gains = np.clip(plus - minus, -limit, limit).mean(axis=1)
        gains /= np.sqrt(np.mean(gains**2)) + 1e-12
        gradient = (gains[:, None] * noise).mean(axis=0)
        self._updates += 1
        momenta = np.array([[_MOMENTUM], [_SQUARES_MOMENTUM]])
        self._moments = momenta * self._moments + (1 - momenta) * [gradient, gradient**2]
        mean, square = self._moments / (1 - momenta**self._updates)
        rate = options.lr * (1 - self.steps / options.steps)
        self._weights = self._weights + rate * self._shares * mean / (np.sqrt(square) + 1e-8)

    def _unflatten(self, weights: Array) -> Scorer:
        arrays, first, members = {}, 0, weights.shape[:-1]
        for name, part in self._start.trainable.items():
            arrays[name] = weights[..., first : first + part.size].reshape(*members, *part.shape)
            first += part.size
        return self._start.with_arrays(**arrays)
