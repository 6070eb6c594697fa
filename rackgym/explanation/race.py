"""Which of many rules earns most on training episodes, by successive halving."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rackgym.agents.linear import LinearRule
from rackgym.agents.threads import begin_episodes, spread, threads_for
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import share_out
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

Rule = Mapping[str, float]
_HEAT_SIZE = 4
_STALLED = 3.0  # Times the steps of an ordinary episode.


class Racecourse:
    """Each round has fresh episodes, which all rules in it share."""

    def __init__(self, setup: EnvSetup, seed: int, usual_steps: int) -> None:
        self._usual_steps = usual_steps
        self._episodes = (Episode("train", seed, number) for number in itertools.count())
        threads = threads_for(setup.task())
        size, threads = share_out(setup, [Episode("train", seed, 0)] * 16 * threads, threads)
        self._tasks = [setup.task(size) for _ in range(threads)]
        for task in self._tasks:
            task.simulator.remembers_starts = True

    def winner(self, rules: Sequence[Rule], plays: int) -> Rule:
        """With about `plays` episodes in all, for as many of the first rules as that allows."""
        rules = list({tuple(rule.items()): rule for rule in rules}.values())
        while len(rules) > 2 and len(rules) * _rounds(len(rules)) > plays:
            rules.pop()
        each_round, totals = plays / max(_rounds(len(rules)), 1), None
        while len(rules) > 1:
            episodes = self._fresh(max(round(each_round / len(rules)), 1))
            if totals is None:
                rules, totals = self._heat(rules, episodes.pop(0), plays)
            totals = totals + self._play(rules, episodes)[0].sum(axis=1)
            kept = np.argsort(-totals, kind="stable")[: math.ceil(len(rules) / 2)]
            rules, totals = [rules[index] for index in kept], totals[kept]
        return rules[0]

    def _fresh(self, count: int) -> list[Episode]:
        for task in self._tasks:
            task.simulator.forget_starts()
        return list(itertools.islice(self._episodes, count))

    def _heat(self, rules: list[Rule], episode: Episode, plays: int) -> tuple[list[Rule], Array]:
        """Those that do not stall in one episode, and their returns.

        A rule that keeps waiting lets a queue grow, which costs about the square of its steps.
        Once such rules have cost as much as the whole race, no further one enters.
        """
        found = np.zeros((2, 0))
        for first in range(0, len(rules), _HEAT_SIZE):
            group = self._play(rules[first : first + _HEAT_SIZE], [episode])[..., 0]
            returns, steps = found = np.hstack([found, group])
            lengths = steps / max(self._usual_steps, steps[returns.argmax()])
            if (lengths[lengths > _STALLED] ** 2).sum() > plays:
                break
        kept = np.flatnonzero(lengths <= _STALLED)
        return [rules[index] for index in kept], returns[kept]

    def _play(self, rules: Sequence[Rule], episodes: Sequence[Episode]) -> Array:
        """The returns and the steps, each [rule, episode]."""
        found, size = np.zeros((2, len(rules), len(episodes))), len(self._tasks[0].all_slots)
        jobs = list(itertools.product(range(0, len(episodes), size), range(len(rules))))

        def play_share(thread: int) -> None:
            task = self._tasks[thread]
            for first, index in jobs[thread :: len(self._tasks)]:
                slots = begin_episodes(task, episodes[first : first + size])
                LinearRule(task, rules[index]).play(slots)
                found[:, index, first + slots] = task.returns()[slots], task.steps[slots]

        list(spread(play_share, range(len(self._tasks)), len(self._tasks)))
        return found


def _rounds(count: int) -> int:
    return math.ceil(math.log2(count))
