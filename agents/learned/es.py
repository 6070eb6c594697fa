"""Evolution strategies: try mirrored perturbations of the scorer, and move towards the better."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rackgym.agents.learned.learner import Learner, Report, TrainingSpec, mean_results
from rackgym.agents.learned.options import ESOptions
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.threads import Map, begin_episodes, lasting_threads
from rackgym.agents.whole_episodes import can_play_whole
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.999
_PAIRS_PER_MEMBER, _MEMBER_MOMENTUM = 4, 0.9
_MEASURED_PAIRS = 16
"""Of episodes, for the curves. All the metrics of a short episode cost as much as playing it."""


class _Batch(NamedTuple):
    """Pairs that are played side by side."""

    place: int  # of their member, among the update's
    pairs: Array


class _Played(NamedTuple):
    """A batch's episodes, in the order (pair, sign, episode)."""

    first_pair: int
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
        self._pairs_of = np.array_split(np.arange(options.pairs), self._num_played)
        first = self._policy(training.setups[0].task(), start)
        if training.threads > 1 and can_play_whole(first.task, first.teacher):
            self._batches = list(_shrinking_batches(self._pairs_of, training.threads))
        else:
            self._batches = list(_even_batches(self._pairs_of, training.threads))
        self._threads = min(training.threads, len(self._batches))
        self._member_squares = np.zeros((2, len(training.setups)))
        """Each member's fading sum of mean squared gains, and of its weights."""
        self._tasks: dict[tuple[int, int], Task] = {}
        self.ranking = first.task.metrics[0]

    def learn(self, report: Report) -> None:
        with lasting_threads(self._threads) as mapped:
            while self.steps < self.options.steps:
                report(self._update(mapped))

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

    def _update(self, mapped: Map) -> dict[str, float]:
        """Returns the curves' values."""
        generator = np.random.default_rng((self.training.seed, self._updates))
        noise = generator.standard_normal((self.options.pairs, len(self._weights)))
        members = self.training.members_in(self._updates, self._num_played)
        offsets = self.options.sigma * self._shares * noise
        mirrored = self._weights + np.stack([offsets, -offsets], axis=1)
        work = partial(self._work, mirrored, members, iter(self._batches))
        played = [each for part in mapped(work, range(self._threads)) for each in part]
        played.sort(key=lambda each: each.first_pair)
        gains = self._gains(np.concatenate([each.fitness for each in played]))
        self._climb(noise, self._levelled(gains, members))
        self.steps += max(1, sum(each.steps for each in played))
        return mean_results([row for each in played for row in each.results], "episode")

    def _work(
        self, mirrored: Array, members: Sequence[int], left: Iterator[_Batch], thread: int
    ) -> list[_Played]:
        """Take batches until none is `left`."""
        played, place = [], None
        for batch in left:
            if batch.place != place:
                place = batch.place
                weights = mirrored[self._pairs_of[place]].reshape(-1, len(self._weights))
                policy = self._policy(self._task(members[place], thread), self._unflatten(weights))
            played.append(self._play(policy, batch))
        return played

    def _policy(self, task: Task, scorer: Scorer) -> LearnedPolicy:
        teacher = self.training.teacher
        return LearnedPolicy(task, scorer, teacher(task) if teacher else None)

    def _task(self, member: int, thread: int) -> Task:
        task = self._tasks.get((member, thread))
        if task is None:
            most_pairs = max(len(batch.pairs) for batch in self._batches)
            task = self.training.setups[member].task(
                2 * most_pairs * self.options.episodes_per_pair
            )
            task.simulator.remembers_starts = True
        if self._num_played == len(self.training.setups):  # A large family would fill the memory.
            self._tasks[member, thread] = task
        task.simulator.forget_starts()
        return task

    def _play(self, policy: LearnedPolicy, batch: _Batch) -> _Played:
        task, options, pairs = policy.task, self.options, batch.pairs
        per_pair = options.episodes_per_pair
        draws = self._updates * options.pairs + pairs * (not options.share_episodes)
        numbers = per_pair * draws.repeat(2)[:, None] + np.arange(per_pair)
        episodes = [Episode("train", self.training.seed, each) for each in numbers.ravel().tolist()]
        slots = begin_episodes(task, episodes)
        if not options.share_episodes:
            task.simulator.forget_starts()
        policy.members[slots] = 2 * (pairs[0] - self._pairs_of[batch.place][0]) + slots // per_pair
        policy.play(slots)
        measured_pairs = _MEASURED_PAIRS / per_pair if options.log_offset is None else options.pairs
        measured = slots[np.repeat(pairs < measured_pairs, 2 * per_pair)]
        results = [policy.results(slot) for slot in measured]
        fitness = task.returns()[slots] if options.log_offset is None else self._logarithms(results)
        return _Played(pairs[0], np.array(fitness, float), int(task.steps[slots].sum()), results)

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


def _even_batches(shares: Sequence[Array], threads: int) -> Iterator[_Batch]:
    """As few as keep each thread busy, which suits steps that need Python."""
    for place, pairs in enumerate(shares):
        parts = min(math.ceil(threads / len(shares)), len(pairs))
        yield from (_Batch(place, part) for part in np.array_split(pairs, parts))


def _shrinking_batches(shares: Sequence[Array], threads: int) -> Iterator[_Batch]:
    """One thread can then run a kernel while another draws, and none waits long for the last."""
    left = total = sum(map(len, shares))
    for place, pairs in enumerate(shares):
        while len(pairs):
            size = min(math.ceil(min(total / 3, left / 2) / threads), len(pairs))
            yield _Batch(place, pairs[:size])
            pairs, left = pairs[size:], left - size
