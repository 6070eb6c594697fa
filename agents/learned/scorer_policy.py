"""A scorer as a policy."""

import math
from collections.abc import Collection
from functools import partial

import numpy as np

from rackgym.agents.learned.policy_file import PolicyMetadata
from rackgym.agents.learned.scorer import TEACHER_FEATURE, Chooser, Scorer
from rackgym.agents.policy import Policy
from rackgym.agents.whole_episodes import can_play_whole, play_whole_episodes
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric

AGREEMENT = Metric("teacher_agreement_pct", "Share of choices that were the teacher's")


class LearnedPolicy(Policy):
    """Always takes the highest-rated candidate."""

    def __init__(self, task: Task, scorer: Scorer, teacher: Policy | None) -> None:
        super().__init__(task)
        self.scorer, self.teacher = scorer, teacher
        self._chooser = Chooser(scorer, task.choice_shape[-1])
        self.members = task.all_slots * self._chooser.num_members // len(task.all_slots)
        """Who of a population plays each slot. At first they share the slots equally."""
        self._agreed = np.zeros(len(task.all_slots), np.int64)

    def choose(self, slots: Array, observation: Observation) -> Array:
        if self.teacher is None:
            advice = np.full((len(slots), *self.task.choice_shape[:-1]), NONE)
        else:
            advice = self.teacher.choose(slots, observation)
        actions = self._chooser.choose(observation, self.members[slots], advice)
        self._agreed[slots] += (actions == advice).reshape(len(slots), -1).sum(axis=1)
        return actions

    def play(self, slots: Array) -> None:
        self._agreed[slots] = 0
        task, teacher = self.task, self.teacher
        if can_play_whole(task, teacher):
            play_whole_episodes(task, self._kernel, teacher, slots, self.members, self._agreed)
        else:
            super().play(slots)

    def _kernel(self, observation: Observation) -> partial[None]:
        logits = np.zeros(observation["action_mask"].shape, np.float32)
        return self._chooser.kernel(observation, logits)

    def results(self, slot: int) -> dict[str, float]:
        if self.teacher is None:
            return super().results(slot)
        return super().results(slot) | agreement(self.task, slot, self._agreed[slot])


def agreement(task: Task, slot: int, agreed: int) -> dict[str, float]:
    """The metric of a finished episode, in which so many choices were the teacher's."""
    choices = task.steps[slot] * math.prod(task.choice_shape[:-1])
    return {AGREEMENT.name: 100 * float(agreed / choices if choices else 1.0)}


def feature_names(task: Task, has_teacher: bool) -> list[str]:
    """The scorer's inputs for each candidate."""
    return [*task.candidate_features, *([TEACHER_FEATURE] if has_teacher else [])]


def scorer_for(task: Task, name: str, scorer: Scorer, metadata: PolicyMetadata) -> Scorer:
    """A stored scorer that reads its own features among the task's, which must have them all."""
    options = task.options.model_dump(mode="json")
    for option in task.method_options:
        if (wanted := metadata.method.get(option, options[option])) != options[option]:
            raise UserError(
                f"{name} was trained with {option}={wanted!r}, but the env has "
                f"{options[option]!r}; make the env with {option}={wanted!r}"
            )
    candidates = feature_sources(
        name, metadata.candidate_features, feature_names(task, bool(metadata.teacher))
    )
    return scorer.on_columns(
        candidates, feature_sources(name, metadata.context_features, task.context_features)
    )


def feature_sources(name: str, stored: list[str], offered: Collection[str]) -> list[int]:
    """For `Scorer.on_columns`: where each offered feature is among the stored ones."""
    if missing := [feature for feature in stored if feature not in offered]:
        raise UserError(f"{name} needs features that this env lacks: {', '.join(missing)}")
    return [stored.index(feature) if feature in stored else NONE for feature in offered]
