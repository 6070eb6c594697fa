"""What happened in a step, for a user's `reward=` and for `step_info=True`.

An env tells of its own events by these functions, in a module `events` beside its task or as
static methods of it. Each is optional, and is also called once with no slots, to learn the names.

| Function | Result |
|---|---|
| `event_totals(task, slots)` | `Columns` of sums so far. An event is their change |
| `before_step(task, slots)` | Anything that the next needs of the state before the step |
| `after_step(task, step)` | A dict of `Column`s that hold after the step, and of `Items` |
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np

from rackgym.envs.columns import Column, Columns, task_part
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.streams import Episode


class Step(NamedTuple):
    """One step of some slots. Each array has an entry for each of them."""

    slots: Array
    actions: Array  # as they were taken, so none is masked
    is_first: Array  # What happened before an episode's first decision belongs to its first step.
    has_acted: Array  # False where the episode had ended already
    before: Any


class Items(NamedTuple):
    """Jobs or their like, of all the step's slots."""

    meaning: str
    rows: Array  # each one's place in `Step.slots`
    columns: Columns


class Events:
    """What happened in one step of one env. Numbers are floats, and lists are record arrays."""

    def __init__(self, numbers: Mapping[str, float], lists: Mapping[str, "_Lists"], row: int):
        vars(self).update(numbers, _lists=lists, _row=row)

    def __getattr__(self, name: str) -> Any:
        lists = vars(self).get("_lists", {})
        if name not in lists:
            raise AttributeError(str(unknown("event", name, [*self._numbers(), *lists])))
        return lists[name].of(self._row)

    def __repr__(self) -> str:
        lists = {name: getattr(self, name).tolist() for name in self._lists}
        return f"Events({', '.join(f'{k}={v}' for k, v in (self._numbers() | lists).items())})"

    def _numbers(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


Reward: TypeAlias = Callable[[Events], float]


class _Lists:
    """`Items`, which are only sorted into each env's list if a reward reads one."""

    def __init__(self, items: Items, counts: Array) -> None:
        self._items, self._counts = items, counts

    def of(self, row: int) -> Array:
        records, ends = self._sorted
        return records[ends[row] : ends[row + 1]]

    @cached_property
    def _sorted(self) -> tuple[Array, list[int]]:
        columns, order = self._items.columns, self._items.rows.argsort(kind="stable")
        records = np.empty(len(order), [(name, float) for name in columns])
        for name, column in columns.items():
            records[name] = column.values[order]
        return records.view(np.recarray), [0, *self._counts.cumsum().tolist()]


class EventfulTask(Task):
    """Mixed into a task by `with_events`, so that no other task pays for it.

    With a `reward`, the return is the sum of that, or NaN for an episode that was played past
    `step`, as by a baseline's kernel.
    """

    reward: Reward | None
    events: dict[str, Array]
    """The numbers of the last step, with an entry for each of its slots."""
    _earned: Array
    _ended_in_sight: Array
    _taken: Array

    @property
    def is_thread_safe(self) -> bool:
        """A user's Python is never threaded."""
        return False

    @property
    def _plain(self) -> Any:
        return super()

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), vars(self)

    def new_batch(self, num_slots: int) -> Self:
        return cast(Self, with_events(super().new_batch(num_slots), self.reward))

    def reset(self, slot: int, episode: Episode) -> None:
        super().reset(slot, episode)
        self._earned[slot], self._ended_in_sight[slot] = 0.0, self.simulator.finished()[slot]

    def copy_slot(self, slot: int, target: int, into: Self | None = None) -> None:
        super().copy_slot(slot, target, into)
        if isinstance(other := into or self, EventfulTask):
            other._earned[target] = self._earned[slot]
            other._ended_in_sight[target] = self._ended_in_sight[slot]

    def returns(self) -> Array:
        if self.reward is None:
            return np.asarray(self._plain.returns())
        return np.where(self.simulator.finished() & ~self._ended_in_sight, np.nan, self._earned)

    def advance(self, slots: Array, actions: Array) -> None:
        self._taken = actions
        self._plain.advance(slots, actions)

    def step(self, slots: Array, actions: Any) -> None:
        is_first, has_acted = self.steps[slots] == 0, ~self.simulator.finished()[slots]
        totals, before = self._totals(slots), self._call("before_step", slots)
        super().step(slots, actions)
        step = Step(slots, self._taken, is_first, has_acted, before)
        told, is_new = self._told(step, totals), is_first | has_acted
        self.events, lists = _split(told, is_new)
        self._ended_in_sight[slots] |= self.events["is_last"] > 0
        if self.reward is not None:
            self._earn(self.reward, slots, is_new, lists)

    def events_by_slot(self) -> list[dict[str, float]]:
        """`events`, as a dict of floats for each slot."""
        rows = np.array(list(self.events.values())).T.tolist()
        return [dict(zip(self.events, row, strict=True)) for row in rows]

    def event_numbers(self) -> list[str]:
        """The keys of `events`."""
        return list(_split(self._told_of_no_slots(), np.zeros(0, bool))[0])

    def event_meanings(self) -> dict[str, str]:
        """Each number's and list's meaning. A list's columns are named as `started.wait_s`."""
        meanings = {}
        for name, each in self._told_of_no_slots().items():
            meanings[name] = each.meaning
            if isinstance(each, Items):
                meanings |= {f"{name}.{key}": col.meaning for key, col in each.columns.items()}
                meanings[f"num_{name}"] = f"The length of `{name}`"
        return meanings

    def _told_of_no_slots(self) -> dict[str, Column | Items]:
        none, no = self.all_slots[:0], np.zeros(0, bool)
        actions = np.zeros((0, *self.choice_shape[:-1]), int)
        step = Step(none, actions, no, no, self._call("before_step", none))
        return self._told(step, self._totals(none))

    def _totals(self, slots: Array) -> Columns:
        returns = np.asarray(self._plain.returns())  # First, as it may bring totals up to date.
        return {
            "default_reward": Column("The env's own reward", returns[slots]),
            "illegal_actions": Column("Masked actions", self._illegal_actions[slots]),
            **(self._call("event_totals", slots) or {}),
        }

    def _told(self, step: Step, earlier: Columns) -> dict[str, Column | Items]:
        goes_on = ~step.is_first
        changes = {
            name: Column(total.meaning, total.values - earlier[name].values * goes_on)
            for name, total in self._totals(step.slots).items()
        }
        is_last = Column("1 if the episode ends", self.simulator.finished()[step.slots])
        return {"is_last": is_last, **changes, **(self._call("after_step", step) or {})}

    def _earn(self, reward: Reward, slots: Array, is_new: Array, lists: dict[str, _Lists]) -> None:
        numbers, rows, earned = self.events_by_slot(), np.flatnonzero(is_new), []
        for row in rows.tolist():
            value: Any = reward(events := Events(numbers[row], lists, row))
            value = value[()] if isinstance(value, np.ndarray) else value  # As from `np.where`.
            if not (isinstance(value, float | Real | np.bool_) and math.isfinite(value)):
                raise UserError(f"reward returned {value!r:.60}, not a finite number, for {events}")
            earned.append(float(value))
        self._earned[slots[rows]] += earned

    def _call(self, name: str, argument: Any) -> Any:
        function = task_part(type(self), "events", name)
        return function and function(self, argument)


def with_events(task: Task, reward: Reward | None = None) -> EventfulTask:
    """Make a new task note its `events` at each step, and earn `reward` in place of its own."""
    if not (reward is None or callable(reward)):
        raise UserError(f"reward must be a function of a step's events, not {reward!r:.60}")
    if not isinstance(task, EventfulTask):
        task.__class__ = _eventful(type(task))
    mixed = cast(EventfulTask, task)
    mixed.reward, mixed._earned = reward, np.zeros(len(task.all_slots))
    mixed._ended_in_sight = np.zeros(len(task.all_slots), bool)
    return mixed


def _split(
    told: Mapping[str, Column | Items], is_new: Array
) -> tuple[dict[str, Array], dict[str, _Lists]]:
    """Into numbers, which are 0 where a slot had ended already, and lists."""
    numbers, lists = {}, {}
    for name, each in told.items():
        if isinstance(each, Items):
            counts = np.bincount(each.rows, minlength=len(is_new))
            lists[name], numbers[f"num_{name}"] = _Lists(each, counts), counts.astype(float)
        else:
            numbers[name] = np.multiply(each.values, is_new, dtype=float)
    return numbers, lists


@cache
def _eventful(kind: type) -> type:
    return type(kind.__name__, (EventfulTask, kind), {"__module__": kind.__module__})


def _blank(kind: type) -> Any:
    """Pickle cannot find a mixed class by its name."""
    return object.__new__(_eventful(kind))
