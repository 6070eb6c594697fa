"""What the single, vector and Stable-Baselines3 envs share: spaces, seeding and rendering."""

import math
import secrets
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from gymnasium import spaces

from rackgym.envs.report import Report, can_render
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import FEATURE_LIMIT, Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import unknown, whole_number
from rackgym.sim.core.streams import SPLITS, Episode, Split

ObsMode: TypeAlias = Literal["dict", "flat"]
RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}


class Batch:
    """A task whose slots each work through their own numbered series of episodes."""

    def __init__(
        self,
        setup: EnvSetup,
        num_slots: int,
        split: Split = "train",
        obs_mode: ObsMode = "dict",
    ) -> None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if obs_mode not in get_args(ObsMode):
            raise unknown("obs_mode", obs_mode, get_args(ObsMode))
        self.setup, self.task = setup, setup.task(whole_number("the number of envs", num_slots, 1))
        self._flat = obs_mode == "flat"
        self._upcoming = [Episode(split, secrets.randbits(63), 0) for _ in range(num_slots)]

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """One slot's observations."""
        choices = self.task.choice_shape
        parts: dict[str, spaces.Space[Any]] = {
            "candidates": _feature_box(*choices, len(self.task.candidate_features)),
            "context": _feature_box(len(self.task.context_features)),
            "action_mask": spaces.MultiBinary(choices if len(choices) > 1 else choices[0]),
        }
        if self._flat:
            return _feature_box(sum(map(spaces.flatdim, parts.values())))
        return spaces.Dict(parts)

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
        observation = self.task.observe(slots)
        return flattened(observation) if self._flat else observation

    def as_observations(self, given: Any) -> Observation:
        """Turn what an env returned, single or batched, back into the task's observations."""
        task, count = self.task, len(self.task.all_slots)
        if self._flat:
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
        last = [row_of(observations, slot) for slot in slots]
        for slot in slots:
            self.begin(slot)
        first = self.observe(slots)
        if self._flat:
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


def flattened(observations: Any) -> Array:
    """A batch as one array: each row is the candidates, then the context, then the mask."""
    rows = [part.reshape(len(part), -1) for part in observations.values()]
    return np.concatenate(rows, axis=1, dtype=np.float32)


def row_of(observations: Any, row: int) -> Any:
    """A copy of one observation of a batch."""
    if isinstance(observations, dict):
        return {name: part[row].copy() for name, part in observations.items()}
    return observations[row].copy()


def _feature_box(*shape: int) -> spaces.Box:
    return spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, shape, np.float32)
