"""The Gymnasium env of every domain: a batch of one."""

import copy
from typing import Any, Self

import gymnasium as gym
import numpy as np

from rackgym.envs.batch import RENDER_METADATA, Batch, Described, row_of
from rackgym.envs.events import Reward
from rackgym.envs.observers import ObsMode
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Split


class _Pending(np.float64):
    """A NaN that equals its like, since Gymnasium's checker wants equal steps' infos equal."""

    def __eq__(self, other: object) -> Any:
        return isinstance(other, _Pending)

    __hash__ = np.float64.__hash__


class Env(Described, gym.Env[Any, Any]):
    """One episode at a time. Every `info` has each metric's key, with NaN until the last step.

    An observation has `candidates` (*choice_shape, F), `context` (C,) and `action_mask`
    (*choice_shape). An action is a candidate's index, or M of them.

    >>> env = gym.make("rackgym:cluster-fill-v0", num_node=8)
    >>> observation, info = env.reset(seed=0)
    >>> observation["action_mask"].shape
    (8,)
    >>> action = observation["action_mask"].argmax()
    >>> observation, reward, terminated, truncated, info = env.step(action)
    """

    metadata = RENDER_METADATA

    def __init__(
        self,
        env_id: str | EnvSetup,
        *,
        split: Split = "train",
        obs_mode: ObsMode = "dict",
        obs_rows: int | None = None,
        reward: Reward | None = None,
        step_info: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        setup = env_id if isinstance(env_id, EnvSetup) else EnvSetup.load(env_id, options)
        self.batch = Batch(
            setup, 1, split, obs_mode, obs_rows=obs_rows, reward=reward, step_info=step_info
        )
        self.task = self.batch.task
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space
        self.metadata = self.batch.metadata
        self.render_mode = self.batch.checked_render_mode(render_mode)
        self._pending = {metric.name: _Pending("nan") for metric in self.task.metrics}
        self._has_begun = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin the next episode of the seed's series, or number `options["episode"]`."""
        self.batch.begin(0, seed, options)
        super().reset(seed=None if seed is None else int(seed))
        self._has_begun = True
        events = {"events": self.batch.no_events.copy()} if self.batch.step_info else {}
        return self._observe(), self._pending | events

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task = self.task
        task.step(task.all_slots, np.asarray(action)[None])
        reward = float(task.collect_rewards()[0])
        ended = bool(task.simulator.finished()[0])
        truncated = ended and task.ends_by_truncation
        info: dict[str, Any] = task.results(0) if ended else self._pending.copy()
        if self.batch.step_info:
            info["events"] = self.batch.eventful.events_by_slot()[0]
        return self._observe(), reward, ended and not truncated, truncated, info

    def fork(self, seed: int) -> Self:
        """An independent env in this state, with all that is hidden drawn anew from `seed`."""
        if not self._has_begun:
            raise gym.error.ResetNeeded("reset the env before you fork it")
        fork = copy.deepcopy(self)
        fork.batch.redraw(0, seed)
        gym.Env.reset(fork, seed=int(seed))  # Gymnasium's generator would give the old seed away.
        return fork

    def action_masks(self) -> Array:
        """Which actions are legal now, for MaskablePPO."""
        mask: Array = self.batch.action_masks()[0]
        return mask

    def render(self) -> Any:
        return self.batch.render(0) if self.render_mode == "rgb_array" else None

    def _observe(self) -> Any:
        return row_of(self.batch.observe(self.task.all_slots), 0)
