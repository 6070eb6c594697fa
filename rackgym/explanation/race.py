"""Which of many rules earns most on training episodes, by successive halving."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rackgym.agents.linear import LinearRule
from rackgym.agents.threads import spread, threads_for
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import share_out
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

Rule = Mapping[str, float]


class Racecourse:
    """Each round has fresh episodes, which all rules in it share."""

    def __init__(self, setup: EnvSetup, seed: int) -> None:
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
        totals, each_round = np.zeros(len(rules)), plays / max(_rounds(len(rules)), 1)
        while len(rules) > 1:
            count = max(round(each_round / len(rules)), 1)
            totals += self.returns(rules, list(itertools.islice(self._episodes, count))).sum(axis=1)
            kept = np.argsort(-totals, kind="stable")[: math.ceil(len(rules) / 2)]
            rules, totals = [rules[index] for index in kept], totals[kept]
        return rules[0]

    def returns(self, rules: Sequence[Rule], episodes: Sequence[Episode]) -> Array:
        """[rule, episode]."""
        found, size = np.zeros((len(rules), len(episodes))), len(self._tasks[0].all_slots)
        jobs = list(itertools.product(range(0, len(episodes), size), range(len(rules))))

        def play_share(thread: int) -> None:
            task = self._tasks[thread]
            task.simulator.forget_starts()
            for first, index in jobs[thread :: len(self._tasks)]:
                slots = task.all_slots[: len(episodes) - first]
                for slot in slots:
                    task.reset(slot, episodes[first + slot])
                LinearRule(task, rules[index]).play(slots)
                found[index, first + slots] = task.returns()[slots]

        list(spread(play_share, range(len(self._tasks)), len(self._tasks)))
        return found


def _rounds(count: int) -> int:
    return math.ceil(math.log2(count))
