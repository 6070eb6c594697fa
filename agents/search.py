"""The add-on `+search`: try variations of a policy on forks, and follow the best.

A domain may bring a search of its own, as `SEARCH` beside its `BASELINES`.
"""

import importlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from typing import Any

import numpy as np
from pydantic import Field

from rackgym.agents.learned.scorer import Scorer, array_shapes
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.policy import Policy
from rackgym.envs.registry import registration, task_type
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.lanes import LANES
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode

Build = Callable[[Task], Policy]

_STEPS_PER_EVALUATION = 20_000_000
"""By default, an env's usual number of episodes shares these."""
_FEWEST_TRIES, _MOST_TRIES, _MOST_SLOTS = 24, 4096, 32
_FINALISTS_FORKS = 4
_MARGIN = 2.0
"""Standard errors by which a variation must lead the policy itself."""
_TILTS, _NUDGES = (1.0, 16.0), (0.03, 1.0)
"""The range of a variation's strength, against a teacher's bonus of 1 and in a scorer's units."""


class SearchSettings(Options):
    """What `+search(...)` may set."""

    budget: int | None = Field(None, ge=1, le=10**12)
    """Steps that it may simulate for each episode. Default: the env's."""


@dataclass(frozen=True)
class Search:
    """The search that a policy's name asks for."""

    kind: Callable[[Task, Build, int], Policy]
    budget: int
    policy_name: str

    @classmethod
    def of(cls, env_id: str, policy_name: str, settings: Mapping[str, Any]) -> "Search":
        """The env's own, or else `VariationSearch`."""
        module = registration(env_id).baselines
        kind = getattr(module and importlib.import_module(module), "SEARCH", VariationSearch)
        shared_out = _STEPS_PER_EVALUATION // task_type(env_id).default_episodes
        budget = SearchSettings.parse(settings, "search").budget
        return cls(kind, budget or getattr(kind, "default_budget", shared_out), policy_name)

    def around(self, build: Build) -> Build:
        """How to build the policy with it."""

        def build_searching(task: Task) -> Policy:
            policy = build(task)  # One that cannot run here says so now.
            if self.kind is VariationSearch and not policy.has_candidate_route:
                raise UserError(
                    f"{self.policy_name} cannot search: it does not pick among the candidates"
                )
            return self.kind(task, build, self.budget)

        return build_searching


class VariationSearch(Policy):
    """Before an episode's first step, races copies of a policy that lean towards some features.

    A third of the budget plays each variation on one fork, a third the best of them on four more,
    and a third the winner and the policy itself on fresh ones. Every try runs to the episode's
    end, so a variation gains nothing by putting a cost off.
    """

    def __init__(self, task: Task, build: Build, budget: int) -> None:
        super().__init__(task)
        self._build, self.budget, self._own = build, budget, build(task)
        self._followed: dict[int, tuple[Episode, Policy]] = {}

    def choose(self, slots: Array, observation: Observation) -> Array:
        actions = []
        for row, slot in enumerate(slots.tolist()):
            episode = self.task.episodes[slot]
            if self.task.steps[slot] == 0 or self._followed.get(slot, [None])[0] != episode:
                self._followed[slot] = episode, self._search(slot)
            seen = Observation(
                candidates=observation["candidates"][row : row + 1],
                context=observation["context"][row : row + 1],
                action_mask=observation["action_mask"][row : row + 1],
            )
            actions.append(self._followed[slot][1].choose(slots[row : row + 1], seen))
        return np.concatenate(actions)

    def play(self, slots: Array) -> None:
        for row, slot in enumerate(slots.tolist()):
            self._search(slot).play(slots[row : row + 1])

    def _search(self, slot: int) -> Policy:
        """What to play the rest of the slot's episode with."""
        if self.task.simulator.finished()[slot]:
            return self._own
        generator = self.task.episodes[slot].generator("search")
        seeds = count(int(generator.integers(2**62)))
        probe = self._forks(slot, [next(seeds)])
        _varied(self._build(probe), self._leanings(generator, 1) * 0).play(probe.all_slots)
        length = max(int(probe.steps[0] - self.task.steps[slot]), 1)
        tries = min(self.budget // length - 1, _MOST_TRIES)
        if tries < _FEWEST_TRIES:
            _explain_shortage(self.budget, 2 ** ((_FEWEST_TRIES + 1) * length).bit_length())
            return self._own

        leanings = self._leanings(generator, tries // 3)
        for num_forks, kept in ((1, len(leanings) // _FINALISTS_FORKS), (_FINALISTS_FORKS, 1)):
            returns = self._returns(slot, leanings, [next(seeds) for _ in range(num_forks)])
            leanings = leanings[np.argsort(-returns.mean(axis=1), kind="stable")[:kept]]
        fresh = [next(seeds) for _ in range(tries // 6)]
        gains = self._returns(slot, leanings, fresh)[0] - self._returns(slot, None, fresh)[0]
        is_better = gains.mean() > _MARGIN * gains.std(ddof=1) / math.sqrt(len(gains))
        return _varied(self._own, leanings) if is_better else self._own

    def _leanings(self, generator: np.random.Generator, number: int) -> Array:
        """[variation, feature]: each weighs a few features, at a strength of its own."""
        width = len(self.task.candidate_features)
        low, high = np.log(_NUDGES if isinstance(self._own, LearnedPolicy) else _TILTS)
        is_used = generator.random((number, width)) < 2 / width
        is_used[np.arange(number), generator.integers(width, size=number)] = True
        strengths = np.exp(generator.uniform(low, high, (number, 1)))
        return np.asarray(strengths * is_used * generator.standard_normal((number, width)))

    def _returns(self, slot: int, leanings: Array | None, seeds: list[int]) -> Array:
        """[variation, fork]. Without `leanings`, the one row is the policy's own."""
        tries = list(product(range(1 if leanings is None else len(leanings)), seeds))
        returns = []
        for first in range(0, len(tries), _MOST_SLOTS):
            variations, batch = zip(*tries[first : first + _MOST_SLOTS], strict=True)
            forks = self._forks(slot, list(batch))
            policy = self._build(forks)
            policy = policy if leanings is None else _varied(policy, leanings[list(variations)])
            policy.play(forks.all_slots)
            returns.append(forks.returns())
        return np.concatenate(returns).reshape(-1, len(seeds))

    def _forks(self, slot: int, seeds: list[int]) -> Task:
        forks = self.task.new_batch(len(seeds))
        for target, seed in enumerate(seeds):
            if seeds.index(seed) == target:
                self.task.fork_slot(slot, target, seed, into=forks)
            else:
                forks.copy_slot(seeds.index(seed), target)
        return forks


@cache
def _explain_shortage(budget: int, enough: int) -> None:
    logging.getLogger("rackgym").info(
        "An episode is too long for a search of %d steps, so the policy plays as it is. "
        "Give +search(budget=%d).",
        budget,
        enough,
    )


def _varied(policy: Policy, leanings: Array) -> Policy:
    """A population on the policy's task, with a member for each row of feature weights.

    A scorer adds them to its own. Any other policy becomes the teacher of a scorer that has none.
    """
    if isinstance(policy, LearnedPolicy):
        scorer, teacher = policy.scorer, policy.teacher
    else:
        scorer, teacher = _follower(policy.task), policy
    arrays = {name: np.stack([each] * len(leanings)) for name, each in scorer.trainable.items()}
    arrays["linear"][:, : leanings.shape[1]] += leanings
    return LearnedPolicy(policy.task, scorer.with_arrays(**arrays), teacher)


def _follower(task: Task) -> Scorer:
    width = len(task.candidate_features) + 1
    shapes = array_shapes(width, len(task.context_features), LANES, 0, False)
    return Scorer.untrained(shapes, 1.0, np.random.default_rng(0)).with_arrays(
        prior=np.arange(width) == width - 1
    )
