"""What the single, vector and Stable-Baselines3 envs share: spaces, seeding and rendering."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from rackgym.envs.events import EventfulTask, Reward, with_events
from rackgym.envs.observers import ObsMode, observer_for
from rackgym.envs.report import Report, can_render
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Observation, feature_record
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown, whole_number
from rackgym.sim.core.streams import SPLITS, Episode, Split

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}


class Batch:
    """A task whose slots each work through their own numbered series of episodes."""

    def __init__(
        self,
        setup: EnvSetup,
        num_slots: int,
        split: Split = "train",
        obs_mode: ObsMode = "dict",
        *,
        obs_rows: int | None = None,
        reward: Reward | None = None,
        step_info: bool = False,
    ) -> None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if not isinstance(step_info, bool):
            raise UserError(f"step_info must be True or False, not {step_info!r:.40}")
        self.setup = setup if reward is None else replace(setup, reward=reward)
        self.task = self.setup.task(whole_number("the number of envs", num_slots, 1))
        self.obs_mode, self.step_info = obs_mode, step_info
        self.observer = observer_for(self.task, obs_mode, obs_rows)
        self.no_events: dict[str, float] = {}
        """With `step_info`, a zero for each number among a step's events."""
        if step_info:
            names = with_events(self.task, self.setup.reward).event_numbers()
            self.no_events = dict.fromkeys(names, 0.0)
        self._upcoming = [Episode(split, secrets.randbits(63), 0) for _ in range(num_slots)]

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """One slot's observations."""
        return self.observer.space

    @property
    def eventful(self) -> EventfulTask:
        """The task, where `step_info` has made it note its events."""
        return cast(EventfulTask, self.task)

    @property
    def action_space(self) -> spaces.Space[Any]:
        """One slot's actions."""
        *groups, num_candidates = self.task.choice_shape
        if groups:
            return spaces.MultiDiscrete([num_candidates] * groups[0])
        return spaces.Discrete(num_candidates)

    @property
    def metadata(self) -> dict[str, Any]:
        """Gymnasium's."""
        return RENDER_METADATA | ({} if can_render(type(self.task)) else {"render_modes": []})

    def checked_render_mode(self, mode: str | None) -> str | None:
        """`mode`, if this env has it."""
        if mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render_mode", str(mode), self.metadata["render_modes"])
        return mode

    def begin(
        self, slot: int, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """Begin the slot's next episode. `seed` starts a series, and `episode` jumps in it."""
        episode = self._upcoming[slot]
        if seed is not None:
            episode = Episode(episode.split, whole_number("seed", seed), 0)
        for name, value in (options or {}).items():
            if name != "episode":
                raise unknown("reset option", name, ["episode"])
            if value is not None:
                episode = episode._replace(number=whole_number("episode", value))
        self.task.reset(slot, episode)
        self._upcoming[slot] = episode._replace(number=episode.number + 1)

    def copy_slot(self, slot: int, target: int) -> None:
        """Give `target` the slot's state, its future and all its later episodes."""
        self.task.copy_slot(slot, target)
        self._upcoming[target] = self._upcoming[slot]

    def redraw(self, slot: int, seed: int) -> None:
        """Draw the rest of the slot's episode, and all its later ones, from `seed`."""
        self.task.fork_slot(slot, slot, seed)
        self._upcoming[slot] = self.task.episodes[slot]._replace(number=1)

    def observe(self, slots: Array) -> Any:
        """The slots' observations: a dict of arrays, or their flat concatenation."""
        return self.observer.observe(slots)

    def as_observations(self, given: Any) -> Observation:
        """Turn what an env returned, single or batched, back into the task's observations."""
        task, count = self.task, len(self.task.all_slots)
        if self.obs_mode == "raw":
            return task.observe(task.all_slots)
        if self.obs_mode == "flat":
            rows, choices = np.reshape(given, (count, -1)), math.prod(task.choice_shape)
            edges = [choices * len(task.candidate_features), rows.shape[1] - choices]
            parts = np.split(rows, edges, axis=1)
        else:
            parts = [given[name] for name in ("candidates", "context", "action_mask")]
        shape = (count, *task.choice_shape)
        candidates = np.reshape(parts[0], (*shape, len(task.candidate_features)))
        context = np.reshape(parts[1], (count, len(task.context_features)))
        return {
            "candidates": np.ascontiguousarray(candidates, np.float32),
            "context": np.ascontiguousarray(context, np.float32),
            "action_mask": np.ascontiguousarray(np.reshape(parts[2], shape), np.int8),
        }

    def restart(self, slots: Array, observations: Any) -> list[Any]:
        """Begin new episodes in `slots`, and swap them into the whole batch's `observations`."""
        if not len(slots):
            return []
        last = [row_of(observations, slot) for slot in slots]
        for slot in slots:
            self.begin(slot)
        first = self.observe(slots)
        if self.obs_mode == "flat":
            observations[slots] = first
        else:
            for name, part in first.items():
                observations[name][slots] = part
        return last

    def action_masks(self) -> Array:
        """Each slot's mask as one row of booleans, as MaskablePPO wants it."""
        return self.task.action_mask.astype(bool).reshape(len(self.task.all_slots), -1)

    def render(self, slot: int) -> Array:
        """A slot's state as RGB pixels."""
        from rackgym.envs.pictures import pixels  # Matplotlib loads only for those who render.

        return pixels(Report(self.task, slot).draw())


class Described:
    """What every kind of env can say of its arrays and events."""

    batch: Batch

    @property
    def columns(self) -> dict[str, Mapping[str, str]]:
        """For each array of an observation, the name and meaning of each column, in order."""
        return self.batch.observer.columns

    @property
    def event_meanings(self) -> dict[str, str]:
        """The name and meaning of all that a `reward` can read."""
        return with_events(self.batch.task.new_batch(1)).event_meanings()

    def named(self, observation: Mapping[str, Array]) -> dict[str, Array]:
        """One observation or a batch, with a field for each column: `named(o)["queue"]["gpus"]`."""
        if not isinstance(observation, Mapping):
            raise UserError("only an observation that is a dict has named columns")
        records = {
            name: np.ascontiguousarray(observation[name], np.float32).view(feature_record(columns))
            for name, columns in self.columns.items()
        }
        return {**observation, **{name: array[..., 0][()] for name, array in records.items()}}


def row_of(observations: Any, row: int) -> Any:
    """A copy of one observation of a batch."""
    if isinstance(observations, dict):
        return {name: part[row].copy() for name, part in observations.items()}
    return observations[row].copy()
