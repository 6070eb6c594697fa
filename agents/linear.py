"""The policy `linear(free_gpu=-20,spoils=-4)`: the candidate with the highest weighted sum."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rackgym.agents import policy_name
from rackgym.agents.learned.scorer import Scorer, array_shapes
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.registry import task_type
from rackgym.envs.task import Task
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import format_pairs

LINEAR = "linear"
_LARGEST_WEIGHT = 1e30  # Times any feature, it is still a finite float32.


class LinearRule(LearnedPolicy):
    """A scorer that has only a prior. Ties go to the first legal candidate."""

    def __init__(self, task: Task, weights: Mapping[str, float]) -> None:
        features = task.candidate_features
        for name in weights:
            if name in task.context_features and name not in features:
                raise UserError(f"{name} is the same for all candidates, so it cannot rank them")
            if name not in features:
                raise unknown("feature", name, features)
        shapes = array_shapes(len(features), len(task.context_features), 0, 0, False)
        scorer = Scorer({}, 1.0).with_arrays(
            **{name: np.full(shape, name.endswith("spread")) for name, shape in shapes.items()}
        )
        prior = np.array([weights.get(name, 0.0) for name in features])
        super().__init__(task, scorer.with_arrays(prior=prior), None)
        self.prior = weights


def linear_spec(env_id: str, name: str, settings: Mapping[str, str]) -> PolicySpec:
    """The settings are the weights, and any of the env's method options."""
    allowed = task_type(env_id).method_options
    method = {each: policy_name.literal(settings[each]) for each in allowed if each in settings}
    weights = {each: _weight(each, text) for each, text in settings.items() if each not in method}
    if not weights:
        raise UserError(f"{LINEAR} needs weights, in quotes, as in '{LINEAR}(FEATURE=-1,OTHER=2)'")
    return PolicySpec(name, "user", partial(LinearRule, weights=weights), method)


def linear_name(weights: Mapping[str, float], method: Mapping[str, Any]) -> str:
    """What a user would type for this rule."""
    terms = {name: np.format_float_positional(weight, trim="-") for name, weight in weights.items()}
    return f"{LINEAR}({format_pairs(terms | dict(method))})"


def _weight(feature: str, text: str) -> float:
    weight = policy_name.literal(text)
    if type(weight) not in (int, float) or not abs(weight) <= _LARGEST_WEIGHT:
        raise UserError(f"the weight of {feature} must be a number within ±1e30, not {text!r:.40}")
    return float(weight)
