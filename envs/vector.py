"""The native Gymnasium vector env of every domain: one kernel call steps the whole batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from rackgym.envs.batch import RENDER_METADATA, Batch, Described
from rackgym.envs.events import Reward
from rackgym.envs.observers import ObsMode
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown, whole_number
from rackgym.sim.core.streams import Split


class VectorEnv(Described, gym.vector.VectorEnv[Any, Any, Any]):
    """`num_envs` episodes at once. With `reset(seed=s)`, env i equals a single env seeded s + i.

    Observations, actions, rewards and ends have one more axis in front, of `num_envs`.

    >>> envs = gym.make_vec("rackgym:cluster-fill-v0", num_envs=4, num_node=8)
    >>> mask = envs.reset(seed=0)[0]["action_mask"]
    >>> observations, rewards, terminated, truncated, info = envs.step(mask.argmax(axis=-1))
    >>> mask.shape, rewards.shape
    ((4, 8), (4,))
    """

    metadata = RENDER_METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        *,
        split: Split = "train",
        obs_mode: ObsMode = "dict",
        obs_rows: int | None = None,
        reward: Reward | None = None,
        step_info: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        setup = EnvSetup.load(env_id, options)
        self.batch = Batch(
            setup, num_envs, split, obs_mode, obs_rows=obs_rows, reward=reward, step_info=step_info
        )
        self.task = self.batch.task
        self.num_envs = num_envs
        self.single_observation_space = self.batch.observation_space
        self.single_action_space = self.batch.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        names = [mode.value for mode in AutoresetMode]
        if autoreset_mode not in (*AutoresetMode, *names):
            raise unknown("autoreset_mode", str(autoreset_mode), names)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.batch.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = self.batch.checked_render_mode(render_mode)
        self._begun = np.zeros(num_envs, bool)
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin new episodes: everywhere, or where `options["reset_mask"]` is true."""
        if not isinstance(options, Mapping | None):
            raise UserError("reset takes one dict of options, for all envs")
        slots, options = self.task.all_slots, dict(options or {})
        if seed is not None and np.ndim(seed) == 0:
            super().reset(seed=(first := whole_number("seed", seed)))
            seed = range(first, first + self.num_envs)
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != slots.shape or mask.dtype != bool:
            raise UserError(f"reset_mask must be {self.num_envs} booleans")
        seeds: Any = [None] * self.num_envs if seed is None else seed
        if len(seeds) != self.num_envs:
            raise UserError(f"there are {len(seeds)} seeds for {self.num_envs} envs")
        for slot in slots[mask]:
            self.batch.begin(slot, seeds[slot], options)
            self._begun[slot], self._ended[slot] = True, False
        self._require_reset(~self._begun)
        observations = self.batch.observe(slots)
        if not self.batch.step_info:
            return observations, {}
        events = {name: np.zeros(self.num_envs) for name in self.batch.no_events}
        return observations, self._info(np.zeros(self.num_envs, bool), observations, events)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        task = self.task
        is_manual = self.autoreset_mode is AutoresetMode.DISABLED
        self._require_reset(~self._begun | (self._ended & is_manual))
        task.step(task.all_slots, actions)
        rewards = task.collect_rewards()
        ended = task.simulator.finished() & ~self._ended
        for slot in np.flatnonzero(self._ended):
            self.batch.begin(int(slot))
        observations = self.batch.observe(task.all_slots)
        if self.batch.step_info:
            info = self._info(ended, observations, self.batch.eventful.events)
        else:
            info = self._info(ended, observations) if ended.any() else {}
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._ended = ended
        truncated = ended & task.ends_by_truncation
        return observations, rewards, ended & ~truncated, truncated, info

    def action_masks(self) -> Array:
        """Which actions are legal now, one row per env."""
        return self.batch.action_masks()

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        return tuple(self.batch.render(slot) for slot in range(self.num_envs))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute, or its answer from a method such as `render` or `action_masks`."""
        found = getattr(
            self, f"single_{name}" if name in ("observation_space", "action_space") else name
        )
        answers = found(*args, **kwargs) if callable(found) else None
        if answers is not None:
            return tuple(answers)
        return (None if callable(found) else found,) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As `call`, which is how Gymnasium's own vector envs have it."""
        return self.call(name)

    def _require_reset(self, stale: Array) -> None:
        if stale.any():
            raise gym.error.ResetNeeded(f"reset env {np.flatnonzero(stale)[0]} first")

    def _info(
        self, ended: Array, observations: Any, events: dict[str, Array] | None = None
    ) -> dict[str, Any]:
        """In SameStep mode, this also begins the next episodes."""
        info = self._results(ended)
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            info = self._restart(ended, observations, info)
        if events is None:
            return info
        flags = {f"_{name}": np.ones(self.num_envs, bool) for name in events}
        return info | {"events": events | flags, "_events": np.ones(self.num_envs, bool)}

    def _results(self, ended: Array) -> dict[str, Any]:
        values = {metric.name: np.zeros(self.num_envs) for metric in self.task.metrics}
        for slot in np.flatnonzero(ended):
            for name, value in self.task.results(int(slot)).items():
                values[name][slot] = value
        return values | {f"_{name}": ended.copy() for name in values}

    def _restart(self, ended: Array, observations: Any, info: dict[str, Any]) -> dict[str, Any]:
        slots = np.flatnonzero(ended)
        final = np.full(self.num_envs, None, dtype=object)
        for slot, last in zip(slots, self.batch.restart(slots, observations), strict=True):
            final[slot] = last
        flags = {"_final_obs": ended.copy(), "_final_info": ended.copy()}
        return {"final_obs": final, "final_info": info, **flags}
