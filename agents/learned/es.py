"""Evolution strategies: try mirrored perturbations of the scorer, and move towards the better."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rackgym.agents.learned.learner import Learner, Report, TrainingSpec, mean_results
from rackgym.agents.learned.options import ESOptions
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.threads import spread
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.999
_PAIRS_PER_MEMBER, _MEMBER_MOMENTUM = 4, 0.9
_MEASURED_PAIRS = 16
"""Of episodes, for the curves. All the metrics of a short episode cost as much as playing it."""


class _Played(NamedTuple):
    """The episodes of some pairs, in the order (pair, sign, episode)."""

    fitness: Array
    steps: int
    results: list[dict[str, float]]  # of those that were measured


class EvolutionStrategies(Learner):
    """It needs only whole episodes' returns, so delayed rewards cost it nothing."""

    def __init__(self, training: TrainingSpec, options: ESOptions, start: Scorer) -> None:
        self.training, self.options, self._start = training, options, start
        parts = start.trainable
        self._weights = np.concatenate([part.ravel() for part in parts.values()], dtype=float)
        self._start_weights = self._weights
        shares = [1 if name in ("out", "linear") else options.hidden_sigma_share for name in parts]
        self._shares = np.repeat(shares, [part.size for part in parts.values()])
        self._moments = np.zeros((2, len(self._weights)))
        self._updates = 0
        self._num_played = min(len(training.setups), math.ceil(options.pairs / _PAIRS_PER_MEMBER))
        shares_of_pairs = np.array_split(np.arange(options.pairs), self._num_played)
        parts_each = math.ceil(training.threads / self._num_played)
        self._groups = [
            (place, pairs)
            for place, share in enumerate(shares_of_pairs)
            for pairs in np.array_split(share, min(parts_each, len(share)))
        ]
        self._member_squares = np.zeros((2, len(training.setups)))
        """Each member's fading sum of mean squared gains, and of its weights."""
        self._tasks: dict[tuple[int, int], Task] = {}
        self.ranking = training.setups[0].task().metrics[0]

    def learn(self, report: Report) -> None:
        while self.steps < self.options.steps:
            generator = np.random.default_rng((self.training.seed, self._updates))
            noise = generator.standard_normal((self.options.pairs, len(self._weights)))
            members = self.training.members_in(self._updates, self._num_played)
            threads = min(self.training.threads, len(self._groups))
            play = partial(self._play, noise, members)
            played = list(spread(play, range(len(self._groups)), threads))
            gains = self._gains(np.concatenate([each.fitness for each in played]))
            self._climb(noise, self._levelled(gains, members))
            self.steps += max(1, sum(each.steps for each in played))
            report(mean_results([row for each in played for row in each.results], "episode"))

    def scorer(self) -> Scorer:
        return self._unflatten(self._weights)

    def state(self) -> dict[str, Array]:
        updates = np.array([self._updates])
        own = {"weights": self._weights, "moments": self._moments, "updates": updates}
        return own | {"member_squares": self._member_squares}

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        self._weights, self._moments = state["weights"].copy(), state["moments"].copy()
        self._updates, self.steps = int(state["updates"][0]), steps
        if len(self.training.setups) > 1:
            self._member_squares = state["member_squares"].copy()

    def _task(self, member: int, group: int) -> Task:
        task = self._tasks.get((member, group))
        if task is None:
            num_slots = 2 * len(self._groups[group][1]) * self.options.episodes_per_pair
            task = self.training.setups[member].task(num_slots)
            task.simulator.remembers_starts = True
        if self._num_played == len(self.training.setups):  # A large family would fill the memory.
            self._tasks[member, group] = task
        return task

    def _play(self, noise: Array, members: Sequence[int], group: int) -> _Played:
        place, pairs = self._groups[group]
        task = self._task(members[place], group)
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
        results = [policy.results(slot) for slot in slots]
        fitness = task.returns() if options.log_offset is None else self._logarithms(results)
        return _Played(np.array(fitness, float), int(task.steps.sum()), results)

    def _logarithms(self, results: list[dict[str, float]]) -> Array:
        """Higher is better. An episode that leaves its metric undefined favours neither side."""
        ranking = self.ranking
        values = np.nan_to_num([result[ranking.name] for result in results])
        sizes = np.log1p(np.abs(values) / self.options.log_offset)
        return np.asarray(ranking.sign * np.sign(values) * sizes)

    def _gains(self, fitness: Array) -> Array:
        """How much better each pair's perturbation did than its mirror image."""
        plus, minus = fitness.reshape(self.options.pairs, 2, -1).transpose(1, 0, 2)
        limit = self.options.clip or np.inf
        return np.asarray(np.clip(plus - minus, -limit, limit).mean(axis=1))

    def _levelled(self, gains: Array, members: Sequence[int]) -> Array:
        """Over their member's usual size, so that all members count equally.

        That size is remembered. One update's few gains would scale a rare, long jam down.
        """
        if len(self.training.setups) == 1:
            return gains
        shares, sums = np.array_split(gains, len(members)), self._member_squares
        squares = [np.mean(share**2) for share in shares]
        sums[:, members] = _MEMBER_MOMENTUM * sums[:, members] + [squares, np.ones(len(members))]
        sizes = np.sqrt(sums[0, members] / sums[1, members]) + 1e-12
        return np.concatenate([share / size for share, size in zip(shares, sizes, strict=True)])

    def _climb(self, noise: Array, gains: Array) -> None:
        """One step of Adam along the estimated gradient."""
        options = self.options
        gains /= np.sqrt(np.mean(gains**2)) + 1e-12
        gradient = (gains[:, None] * noise).mean(axis=0)
        self._updates += 1
        momenta = np.array([[_MOMENTUM], [_SQUARES_MOMENTUM]])
        self._moments = momenta * self._moments + (1 - momenta) * [gradient, gradient**2]
        mean, square = self._moments / (1 - momenta**self._updates)
        rate = options.lr * (1 - self.steps / options.steps)
        # Adam moves a weight that matters to nothing here as far as any other, at random.
        pull = rate * options.weight_decay * (self._start_weights - self._weights)
        self._weights = self._weights + rate * self._shares * mean / (np.sqrt(square) + 1e-8) + pull

    def _unflatten(self, weights: Array) -> Scorer:
        arrays, first, members = {}, 0, weights.shape[:-1]
        for name, part in self._start.trainable.items():
            arrays[name] = weights[..., first : first + part.size].reshape(*members, *part.shape)
            first += part.size
        return self._start.with_arrays(**arrays)
