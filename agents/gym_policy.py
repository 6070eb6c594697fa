"""Any policy as a plain function from a Gymnasium env's observations to its actions."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rackgym.agents.contender import resolve
from rackgym.envs.batch import Batch
from rackgym.sim.core.errors import UserError


def make_policy(policy: Any, env: Any) -> Callable[[Any], Any]:
    """A baseline, pretrained policy or run folder, bound to a single or vector `env`.

    Call it once a step, with the env's latest observation. The env is not changed: a baseline
    works under its options, and a learned policy refuses others than it was trained with.
    """
    batch = getattr(env.unwrapped, "batch", None)
    if not isinstance(batch, Batch):
        raise UserError("make_policy needs an env from gym.make or gym.make_vec with a rackgym id")
    task = batch.task
    spec = resolve(batch.setup.env_id, policy)
    for option, value in spec.add_on.items():
        if getattr(task.options, option) != value:
            raise UserError(f"{spec.name} needs an env made with {option}={value!r}")
    bound = spec.build(task)
    if not bound.has_candidate_route:
        raise UserError(f"{spec.name} does not pick among the candidates; use evaluate")
    is_single = isinstance(env.unwrapped, gym.Env)

    def act(observation: Any) -> Any:
        actions = bound.choose(task.all_slots, batch.as_observations(observation))
        if not is_single:
            return actions
        return int(actions[0]) if np.ndim(actions) == 1 else actions[0]

    return act
