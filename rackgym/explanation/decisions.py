"""A sample of the decisions that a policy takes on training episodes."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rackgym.agents.policy import Policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.threads import begin_episodes
from rackgym.envs.batch import row_of
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Observation, Task
from rackgym.evaluation.episodes import episodes_of, share_out
from rackgym.explanation.budget import Budget
from rackgym.sim.core.arrays import Array

_MOST_DECISIONS, _FEWEST_DECISIONS, _MOST_ROWS = 3000, 100, 2_000_000


class Decision(NamedTuple):
    """One choice among two or more legal candidates."""

    rows: Array  # (legal candidates, features)
    context: Array
    chosen: int  # among `rows`
    advised: int
    """What another policy would have chosen; the same if there is none."""
    words: tuple[str, str] | None
    """Both actions in real units, if they differ."""


def sample_decisions(
    setup: EnvSetup,
    spec: PolicySpec,
    adviser: Callable[[Task], Policy] | None,
    budget: Budget,
    seed: int,
) -> list[Decision]:
    """Every step is as likely to be among them."""
    count = budget.episodes(2.0, 2 if spec.runs_user_code else 4, 64, in_python=True)
    episodes, _ = episodes_of(setup, "train", seed, count)
    # A user's function may keep state that it means for one episode.
    size = 1 if spec.runs_user_code else share_out(setup, episodes, 1)[0]
    task = spec.task(setup, size)
    policy, generator = spec.build(task), np.random.default_rng(seed)
    other = adviser(task) if adviser else None
    wanted = min(_MOST_ROWS // task.choice_shape[-1], _MOST_DECISIONS)
    wanted = max(int(wanted * min(budget.effort, 1)), _FEWEST_DECISIONS)
    chance = wanted / (len(episodes) * budget.steps * math.prod(task.choice_shape[:-1]))

    found: list[Decision] = []
    for first in range(0, len(episodes), size):
        slots = begin_episodes(task, episodes[first : first + size])
        while (slots := slots[~task.simulator.finished()[slots]]).size:
            observation = task.observe(slots)
            actions = policy.choose(slots, observation)
            advice = other.choose(slots, observation) if other else actions
            for row in np.flatnonzero(generator.random(len(slots)) < chance).tolist():
                seen = row_of(observation, row)
                found += _decisions(task, slots[row], seen, actions[row], advice[row])
            task.step(slots, actions)
    return [found[index] for index in generator.permutation(len(found))[:wanted]]


def _decisions(
    task: Task, slot: int, observation: Observation, action: Array, advice: Array
) -> Iterator[Decision]:
    """One for each of a step's choices. A masked action counts as the first legal one."""
    for choice in np.ndindex(task.choice_shape[:-1]):
        legal = np.flatnonzero(observation["action_mask"][choice])
        if len(legal) < 2:
            continue
        chosen, advised = (int(np.argmax(legal == each[choice])) for each in (action, advice))
        words = None
        if chosen != advised:
            own, other = np.array(action), np.array(action)
            own[choice], other[choice] = legal[chosen], legal[advised]
            words = task.describe_action(slot, own[()]), task.describe_action(slot, other[()])
        rows = observation["candidates"][choice][legal]
        yield Decision(rows, observation["context"].copy(), chosen, advised, words)
