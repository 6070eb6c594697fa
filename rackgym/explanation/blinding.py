"""A policy without some of its inputs: it sees each one's mean in place of its value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from rackgym.agents.learned.scorer import TEACHER_FEATURE, Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.policy import Policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.task import Observation, Task
from rackgym.explanation.decisions import Decision
from rackgym.sim.core.arrays import Array


class Input(NamedTuple):
    """A column of the observation."""

    name: str
    meaning: str
    part: Literal["candidates", "context"]
    column: int
    mean: float


def inputs_of(policy: Policy, decisions: Sequence[Decision]) -> list[Input]:
    """All that it is shown, with the means over these decisions."""
    task = policy.task
    features = dict(task.candidate_features)
    means = np.mean([each.rows.mean(axis=0) for each in decisions], axis=0).tolist()
    if type(policy) is LearnedPolicy and policy.teacher:
        features[TEACHER_FEATURE] = "1 for the candidate that its teacher would take"
        means.append(float(np.mean([1 / len(each.rows) for each in decisions])))
    context = np.mean([each.context for each in decisions], axis=0).tolist()
    return [
        *(Input(*each, "candidates", at, means[at]) for at, each in enumerate(features.items())),
        *(
            Input(*each, "context", at, context[at])
            for at, each in enumerate(task.context_features.items())
        ),
    ]


def without(spec: PolicySpec, name: str, hidden: Sequence[Input]) -> PolicySpec:
    """A teacher still sees everything."""
    return replace(spec, name=name, build=partial(_build, spec, hidden))


def _build(spec: PolicySpec, hidden: Sequence[Input], task: Task) -> Policy:
    policy = spec.build(task)
    if isinstance(policy, LearnedPolicy):
        scorer = policy.scorer
        for each in hidden:
            scorer = _with_constant(scorer, each)
        return LearnedPolicy(task, scorer, policy.teacher)
    if teacher := getattr(policy, "teacher", None):
        advise = teacher.choose
        teacher.choose = lambda slots, _: advise(slots, task.observe(slots))
    choose = policy.choose

    def choose_blindly(slots: Array, observation: Observation) -> Array:
        is_legal = observation["action_mask"] == 1
        for each in hidden:
            rows = is_legal if each.part == "candidates" else slice(None)
            observation[each.part][rows, each.column] = each.mean
        return choose(slots, observation)

    # Not a wrapper, so that it still plays its own way, such as one episode at a time.
    policy.choose = choose_blindly  # type: ignore[method-assign]
    return policy


def _with_constant(scorer: Scorer, hidden: Input) -> Scorer:
    """The mean goes into the bias, so the scorer still plays in one kernel."""
    arrays = {name: array.copy() for name, array in scorer.arrays.items()}
    is_context, at = hidden.part == "context", hidden.column
    layer, prefix = ("context", "context_") if is_context else ("embed", "")
    standard = (hidden.mean - arrays[f"{prefix}center"][at]) / arrays[f"{prefix}spread"][at]
    arrays["embed_bias"] += standard * arrays[layer][at]
    for name in [layer] if is_context else [layer, "linear", "prior"]:
        arrays[name][at] = 0
    return scorer.with_arrays(**arrays)
