"""What a training run asks of an agent, and the untrained scorer that all agents start from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.agents.learned.options import AgentOptions
from rackgym.agents.learned.policy_file import PolicyMetadata
from rackgym.agents.learned.scorer import TEACHER_FEATURE, Scorer
from rackgym.agents.policy import Policy
from rackgym.agents.threads import begin_episodes
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import unknown
from rackgym.sim.core.streams import Episode

Report: TypeAlias = Callable[[Mapping[str, float]], None]

_SAMPLE_MEMBERS, _SAMPLE_EPISODES, _SAMPLE_STEPS = 32, 16, 256
_LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class TrainingSpec:
    """What an agent is to learn."""

    setups: Sequence[EnvSetup]
    """Those of training episodes: one, or one for each member of a family."""
    teacher: Callable[[Task], Policy] | None
    """Its choice is an input, in training and ever after."""
    seed: int
    labeller: Callable[[Task], Policy] | None = None
    """Its choice is the target of imitation, if that is not the teacher's."""
    threads: int = 1
    """How many may play episodes at once."""

    def members_in(self, update: int, count: int) -> list[int]:
        """The `count` members that an update learns from. Each round meets all, in a new order."""
        size = len(self.setups)
        if count == size:
            return list(range(size))
        round_number, place = divmod(update, math.ceil(size / count))
        order = np.random.default_rng((self.seed, round_number, size)).permutation(size)
        return [int(each) for each in np.roll(order, -place * count)[:count]]


class Learner(ABC):
    """An agent in training."""

    steps = 0

    @abstractmethod
    def learn(self, report: Report) -> None:
        """Train to the options' `steps`, calling `report` with curves' values after each update."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """The present weights."""

    @abstractmethod
    def state(self) -> dict[str, Array]:
        """All that training needs to go on: weights and optimiser."""

    @abstractmethod
    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        """Go on from a `state`."""


def untrained_scorer(
    training: TrainingSpec, options: AgentOptions, metadata: PolicyMetadata
) -> Scorer:
    """A scorer that follows its prior, with inputs standardised on a few training episodes."""
    names = metadata.candidate_features
    prior = np.zeros(len(names))
    bonus = {TEACHER_FEATURE: options.teacher_bonus} if training.teacher else {}
    taught = training.teacher(training.setups[0].task()).prior if training.teacher else {}
    scaled = {name: options.teacher_prior * weight for name, weight in taught.items()}
    for name, weight in (scaled | options.prior | bonus).items():
        if name not in names:
            raise unknown("feature in prior", name, names)
        prior[names.index(name)] = weight
    setups = training.setups[:_SAMPLE_MEMBERS]
    episodes = math.ceil(_SAMPLE_EPISODES / len(setups))
    samples = [_sample_inputs(training, setup.task(episodes)) for setup in setups]
    rows, contexts = map(np.concatenate, zip(*samples, strict=True))
    rows = np.pad(rows, ((0, 0), (0, len(bonus))))
    spread = np.maximum(rows.std(axis=0), _LEAST_SPREAD)
    spread[len(names) - len(bonus) :] = 1
    generator = np.random.default_rng(training.seed)
    return Scorer.untrained(metadata.shapes, metadata.output_scale, generator).with_arrays(
        prior=prior,
        center=rows.mean(axis=0),
        spread=spread,
        context_center=contexts.mean(axis=0),
        context_spread=np.maximum(contexts.std(axis=0), _LEAST_SPREAD),
    )


def _sample_inputs(training: TrainingSpec, task: Task) -> tuple[Array, Array]:
    policy = (training.teacher or UniformPolicy)(task)
    rows: list[Array] = []
    episodes = [Episode("train", training.seed, number) for number in range(len(task.all_slots))]
    slots, contexts = begin_episodes(task, episodes), []
    while slots.size and len(rows) < _SAMPLE_STEPS:
        observation = task.observe(slots)
        rows.append(observation["candidates"][observation["action_mask"] == 1])
        contexts.append(observation["context"])
        task.step(slots, policy.choose(slots, observation))
        slots = slots[~task.simulator.finished()[slots]]
    return np.concatenate(rows, dtype=float), np.concatenate(contexts, dtype=float)


def mean_results(results: list[dict[str, float]], prefix: str) -> dict[str, float]:
    """Each metric's mean over the episodes that define it, under `prefix/name`."""
    columns = {name: np.array([row[name] for row in results]) for name in (results or [{}])[0]}
    defined = {name: values[~np.isnan(values)] for name, values in columns.items()}
    return {f"{prefix}/{name}": float(each.mean()) for name, each in defined.items() if each.size}
