"""The Stable-Baselines3 vector env of every domain."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import base_vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from rackgym.envs.batch import RENDER_METADATA, Batch, Described, row_of
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError


class VecEnv(Described, base_vec_env.VecEnv):
    """Steps a whole batch in one kernel call. An episode's last `info` holds every metric."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.task = batch, batch.task
        self.render_mode, self.metadata = "rgb_array", RENDER_METADATA
        super().__init__(len(self.task.all_slots), batch.observation_space, batch.action_space)
        self._actions: Array = np.zeros(0)
        self.step_lengths: Array = np.zeros(0)
        """How far the last step moved each `task.elapsed()`."""

    def reset(self) -> Any:
        # The base class seeds env i with s + i, which would make runs 0 and 1 share their episodes.
        first = self._seeds[0]
        seeds = np.random.SeedSequence(first).generate_state(self.num_envs, np.uint64)
        for slot, seed in enumerate(seeds):
            self.batch.begin(slot, None if first is None else int(seed), self._options[slot])
        self._reset_seeds()
        self._reset_options()
        return self.batch.observe(self.task.all_slots)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        task = self.task
        before = task.elapsed().copy()
        task.step(task.all_slots, self._actions)
        self.step_lengths = task.elapsed() - before
        rewards = task.collect_rewards().astype(np.float32)
        ended = task.simulator.finished().copy()
        observations = self.batch.observe(task.all_slots)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if (slots := np.flatnonzero(ended)).size:
            for slot in slots:
                infos[slot] = self._last_info(int(slot), row_of(observations, int(slot)))
            self.batch.restart(slots, observations)
        if self.batch.step_info:
            pending = dict.fromkeys((metric.name for metric in task.metrics), np.nan)
            both = zip(infos, self.batch.eventful.events_by_slot(), strict=True)
            infos = [pending | info | {"events": events} for info, events in both]
        return observations, rewards, ended, infos

    def _last_info(self, slot: int, observation: Any) -> dict[str, Any]:
        results = self.task.results(slot)
        return results | {
            "episode": {"r": results["return"], "l": int(self.task.steps[slot])},
            "terminal_observation": observation,
            "TimeLimit.truncated": self.task.ends_by_truncation,
        }

    def action_masks(self) -> Array:
        """Which actions are legal now, one row per env."""
        return self.batch.action_masks()

    def get_images(self) -> list[Array]:
        return [self.batch.render(slot) for slot in range(self.num_envs)]

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if len(list(self._get_indices(indices))) < self.num_envs:
            raise UserError(f"the envs of a batch share {attr_name}, so set it for all of them")
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> Any:
        """Call a method that answers for all envs at once, such as `action_masks`."""
        answers = getattr(self, method_name)(*args, **kwargs)
        return answers if indices is None else [answers[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
