"""A user's live Stable-Baselines3 model, which gets its observations as it did in training."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from rackgym.envs.batch import row_of
from rackgym.envs.columns import LARGEST
from rackgym.envs.observers import flattened
from rackgym.envs.task import FEATURE_LIMIT, Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError

Transform = Callable[[Any], Any]


class WrappedModel:
    """Its policy, and what its env did to observations. It pickles without the env."""

    def __init__(self, model: Any) -> None:
        is_algorithm = isinstance(model, BaseAlgorithm)
        self._policy = model.policy if is_algorithm else model
        if hasattr(self._policy, "lstm_actor"):
            raise _cannot_repeat("the memory of a recurrent policy")
        env = model.get_env() if is_algorithm else None
        was_normalised = is_algorithm and model._last_original_obs is not None
        if was_normalised and model.get_vec_normalize_env() is None:
            raise UserError(
                "this model was trained behind VecNormalize, which its file does not hold: load it "
                "with env=VecNormalize.load(path, env)"
            )
        self._transforms, self._space = _unwrapped(env or model)
        if not _has_the_env_s_bounds(self._space):
            raise _cannot_repeat(
                "the wrapper that rescaled its observations or flattened raw ones, without its env"
            )
        if _is_raw(self._space):
            queue = self._space.get("queue")
            self.obs_mode, self.obs_rows = "raw", None if queue is None else queue.shape[0]
        self._takes_masks = "action_masks" in inspect.signature(self._policy.predict).parameters

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Nothing in it changes.

    def act_on_batch(self, observation: Observation) -> Array:
        """The most likely actions."""
        if _is_raw(self._space):
            _require_shapes(self._space, observation)
        inputs = _laid_out(observation, self._space)
        for transform in reversed(self._transforms):
            inputs = transform(inputs)
        masks = observation["action_mask"].astype(bool)
        extra = {"action_masks": masks.reshape(len(masks), -1)} if self._takes_masks else {}
        return np.asarray(self._policy.predict(inputs, deterministic=True, **extra)[0])


def _unwrapped(env: Any) -> tuple[list[Transform], Any]:
    """What the wrappers do to a batch, outermost first, and the space beneath them."""
    transforms: list[Transform] = []
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecNormalize):
            transforms.append(env.normalize_obs)
        elif _changes_spaces(env, env.venv):
            raise _cannot_repeat(type(env).__name__)
        env = env.venv
    if isinstance(env, DummyVecEnv):
        env = env.envs[0]
    elif isinstance(env, VecEnv):  # Its envs are out of reach.
        is_altered = any(env.env_is_wrapped(gym.ObservationWrapper))
        if is_altered and not _has_mask_first(env.observation_space):
            raise _cannot_repeat("an observation wrapper in another process")
        if any(env.env_is_wrapped(gym.ActionWrapper)):
            raise _cannot_repeat("an action wrapper")
    while isinstance(env, gym.Wrapper):
        if _maps_observations(env):
            transforms.append(partial(_row_by_row, _detached(env)))
        elif _changes_spaces(env, env.env) or isinstance(
            env, gym.ObservationWrapper | gym.ActionWrapper
        ):
            raise _cannot_repeat(type(env).__name__)
        env = env.env
    return transforms, env.observation_space


def _maps_observations(wrapper: Any) -> bool:
    """One at a time, with no memory of the episode."""
    kind, plain = type(wrapper), gym.ObservationWrapper
    return kind.step is plain.step and kind.reset is plain.reset


def _changes_spaces(outer: Any, inner: Any) -> bool:
    return bool(
        outer.observation_space != inner.observation_space
        or outer.action_space != inner.action_space
    )


def _detached(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> Any:
    """A copy around an empty env, so that reading the training env's state is an error."""
    empty: Any = gym.Env()
    empty.observation_space = wrapper.env.observation_space
    empty.action_space = wrapper.env.action_space
    detached: Any = copy.deepcopy(wrapper, {id(wrapper.env): empty})
    detached.update_running_mean = False  # For NormalizeObservation.
    return detached


def _row_by_row(wrapper: Any, batch: Any) -> Any:
    count = len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
    rows = [wrapper.observation(row_of(batch, row)) for row in range(count)]
    empty: Any = create_empty_array(wrapper.observation_space, count)
    return concatenate(wrapper.observation_space, rows, empty)


def _laid_out(observation: Observation, space: gym.Space[Any]) -> Any:
    """A model that was loaded without its env still has the space, which tells how it is flat."""
    if not isinstance(space, gym.spaces.Box):
        return observation
    return flattened(dict(sorted(observation.items())) if _has_mask_first(space) else observation)


def _is_raw(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Dict) and "scalars" in space.spaces


def _require_shapes(space: gym.spaces.Dict, batch: Mapping[str, Any]) -> None:
    for name, part in space.items():
        if batch[name].shape[1:] != part.shape:
            raise UserError(
                f"it was trained on {name} of shape {part.shape}, and this env's have "
                f"{batch[name].shape[1:]}: give the evaluation the same sizes"
            )


def _has_the_env_s_bounds(space: Any) -> bool:
    if _is_raw(space):
        boxes = [part for part in space.values() if isinstance(part, gym.spaces.Box)]
        return all(box.high.max() == LARGEST for box in boxes)
    flat = gym.spaces.flatten_space(space)
    if not isinstance(flat, gym.spaces.Box):
        return False
    bounds = set(zip(flat.low.tolist(), flat.high.tolist(), strict=True))
    return bool(bounds - {(0, 1)} == {(-FEATURE_LIMIT, FEATURE_LIMIT)})


def _has_mask_first(space: gym.Space[Any]) -> bool:
    """As FlattenObservation has it, which sorts the parts by name."""
    return isinstance(space, gym.spaces.Box) and bool(space.low.flat[0] == 0 > space.low.flat[-1])


def _cannot_repeat(what: str) -> UserError:
    return UserError(
        f"an evaluation cannot repeat {what}; pass a policy object that does that itself"
    )
