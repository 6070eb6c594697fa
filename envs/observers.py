"""The forms in which an env shows its state: `obs_mode` is `dict`, `flat` or `raw`.

An env gets the last from `raw_tables(task, slots, obs_rows) -> dict[str, Table]`, in a module `raw`
beside its task or as a static method of it. That is called after `task.observe(slots)`, and once
with no slots, to learn the shapes. The table `actions` has `task.action_mask[slots]` as its mask.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from gymnasium import spaces

from rackgym.envs.columns import LARGEST, Column, Columns, task_part
from rackgym.envs.task import FEATURE_LIMIT, Observation, Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown, whole_number

ObsMode: TypeAlias = Literal["dict", "flat", "raw"]
OBS_ROWS, MOST_OBS_ROWS = 128, 100_000


class Table(NamedTuple):
    """A batch of rows. Each column has a value for each true of `mask`, or one for all."""

    mask: Array  # (slots, rows); for `scalars`, (slots,)
    columns: Columns


def scalars(slots: Array, columns: Columns) -> Table:
    """The table that has one row for each slot."""
    return Table(np.ones(len(slots), bool), columns)


class Observer:
    """The env's features, as a dict of arrays."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def columns(self) -> dict[str, Mapping[str, str]]:
        """For each array, the name and meaning of each entry of its last axis."""
        return {"candidates": self.task.candidate_features, "context": self.task.context_features}

    @property
    def space(self) -> spaces.Space[Any]:
        """One slot's observations."""
        choices = self.task.choice_shape
        return spaces.Dict(
            {
                "candidates": _feature_box(*choices, len(self.task.candidate_features)),
                "context": _feature_box(len(self.task.context_features)),
                "action_mask": _mask_space(choices),
            }
        )

    def observe(self, slots: Array) -> Any:
        """The slots' observations, in fresh arrays."""
        return self.show(slots, self.task.observe(slots))

    def show(self, slots: Array, observation: Observation) -> Any:
        """The same, for slots whose `observation` the task has just made."""
        return observation


class FlatObserver(Observer):
    """The env's features, end to end."""

    @property
    def space(self) -> spaces.Space[Any]:
        return _feature_box(spaces.flatdim(super().space))

    def show(self, slots: Array, observation: Observation) -> Array:
        return flattened(observation)


class RawObserver(Observer):
    """The env's state, as masked tables in real units."""

    def __init__(self, task: Task, obs_rows: int) -> None:
        super().__init__(task)
        if not has_raw_tables(task):
            raise UserError("this env has no obs_mode='raw': its task has no raw_tables")
        self.obs_rows = whole_number("obs_rows", obs_rows, 1, MOST_OBS_ROWS)
        tables = self._tables(task.all_slots[:0])
        self._rows = {name: table.mask.shape[1:] for name, table in tables.items()}
        self._bounds = {
            name: np.array([_bounds(column) for column in table.columns.values()], np.float32).T
            for name, table in tables.items()
        }
        self._meanings: dict[str, Mapping[str, str]] = {
            name: {heading: column.meaning for heading, column in table.columns.items()}
            for name, table in tables.items()
        }

    @property
    def columns(self) -> dict[str, Mapping[str, str]]:
        return self._meanings

    @property
    def space(self) -> spaces.Space[Any]:
        parts: dict[str, spaces.Space[Any]] = {}
        for name, rows in self._rows.items():
            low, high = (np.tile(bound, (*rows, 1)) for bound in self._bounds[name])
            parts[name] = spaces.Box(low, high)
            if rows:
                parts[_mask_name(name)] = _mask_space(rows)
        return spaces.Dict(parts)

    def show(self, slots: Array, observation: Observation) -> dict[str, Array]:
        shown = {}
        for name, (mask, columns) in self._tables(slots).items():
            values = np.empty((len(columns), np.count_nonzero(mask)), np.float32)
            for row, column in zip(values, columns.values(), strict=True):
                row[:] = column.values
            shown[name] = np.zeros((*mask.shape, len(columns)), np.float32)
            shown[name][mask] = values.T.clip(*self._bounds[name])  # A sum may round to below 0.
            if mask.ndim > 1:
                shown[_mask_name(name)] = mask.astype(np.int8)
        return shown

    def _tables(self, slots: Array) -> dict[str, Table]:
        read = task_part(type(self.task), "raw", "raw_tables")
        tables: dict[str, Table] = read(self.task, slots, self.obs_rows)
        return tables


def has_raw_tables(task: Task) -> bool:
    """Whether the env has `obs_mode="raw"`."""
    return task_part(type(task), "raw", "raw_tables") is not None


def observer_for(task: Task, obs_mode: ObsMode = "dict", obs_rows: int | None = None) -> Observer:
    """`obs_rows` is the length of the raw tables that list jobs."""
    if obs_mode not in get_args(ObsMode):
        raise unknown("obs_mode", obs_mode, get_args(ObsMode))
    if obs_mode == "raw":
        return RawObserver(task, OBS_ROWS if obs_rows is None else obs_rows)
    if obs_rows is not None:
        raise UserError("obs_rows has no effect without obs_mode='raw'")
    return FlatObserver(task) if obs_mode == "flat" else Observer(task)


def flattened(observations: Any) -> Array:
    """A batch as one array: each row is the candidates, then the context, then the mask."""
    rows = [part.reshape(len(part), -1) for part in observations.values()]
    return np.concatenate(rows, axis=1, dtype=np.float32)


def _bounds(column: Column) -> tuple[float, float]:
    return column.least, 1.0 if np.asarray(column.values).dtype == bool else LARGEST


def _mask_name(table: str) -> str:
    return "action_mask" if table == "actions" else f"{table}_mask"


def _mask_space(shape: tuple[int, ...]) -> spaces.MultiBinary:
    return spaces.MultiBinary(shape if len(shape) > 1 else shape[0])


def _feature_box(*shape: int) -> spaces.Box:
    return spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, shape, np.float32)
