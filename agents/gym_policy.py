"""Any policy as a plain function from a Gymnasium env's observations to its actions."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rackgym.agents.contender import resolve
from rackgym.agents.policy import Policy
from rackgym.envs.batch import Batch, row_of
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError


def make_policy(policy: Any, env: Any) -> Callable[[Any], Any]:
    """A baseline, pretrained policy or run folder, bound to a single or vector `env`.

    Call it once a step, with the env's latest observation. The env is not changed: a baseline
    works under its options, and a learned policy refuses others than it was trained with. Behind
    a wrapper that flattens or normalises observations, it reads the env's own.

    The action is an int, or has the shape (M,) in an env of M choices. For a vector env of n, it
    has the shape (n,) or (n, M).

    >>> envs = gym.make_vec("cluster-fill-v0", num_envs=4, num_node=8)
    >>> policy = rackgym.make_policy("best-fit", envs)
    >>> policy(envs.reset(seed=0)[0]).shape
    (4,)
    """
    core = env.unwrapped
    singles = getattr(core, "envs", None)  # Gymnasium's SyncVectorEnv, or SB3's DummyVecEnv.
    batches = [getattr(each.unwrapped, "batch", None) for each in singles or [core]]
    if not all(isinstance(batch, Batch) for batch in batches):
        raise UserError(
            "make_policy needs a rackgym env from gym.make or gym.make_vec, in this process"
        )
    bound = [
        (batch, resolve(batch.setup.env_id, policy).choosing_on(batch.task))
        for batch in batches
        if batch
    ]
    space = getattr(env, "single_observation_space", env.observation_space)
    is_altered = space != bound[0][0].observation_space or getattr(env, "norm_obs", False)

    def choose(batch: Batch, chooser: Policy, observation: Any) -> Array:
        slots = batch.task.all_slots
        seen = batch.task.observe(slots) if is_altered else batch.as_observations(observation)
        return chooser.choose(slots, seen)

    def act(observation: Any) -> Any:
        if singles:
            rows = [None if is_altered else row_of(observation, at) for at in range(len(bound))]
            return np.concatenate([choose(*b, row) for b, row in zip(bound, rows, strict=True)])
        actions = choose(*bound[0], observation)
        if not isinstance(core, gym.Env):
            return actions
        return int(actions[0]) if np.ndim(actions) == 1 else actions[0]

    return act
