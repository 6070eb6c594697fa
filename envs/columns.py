"""What raw observations and events are made of: named columns, read from many slots at once."""

import importlib
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array

LARGEST = 2.0**60
"""No raw value lies beyond plus or minus this. Gymnasium warns of infinite bounds."""
SIGNED = -LARGEST


class Column(NamedTuple):
    """One quantity. Boolean values make it a flag, which is 0 or 1."""

    meaning: str
    values: Any
    least: float = 0.0
    """`NONE` for an index that may be absent, or `SIGNED`."""


Columns = dict[str, Column]


class Entries(NamedTuple):
    """Some entries of each slot's row of a state array, laid end to end."""

    mask: Array  # (slots, most entries): a slot has as many as its row has trues
    slots: Array
    places: Array

    def of(self, array: Array) -> Array:
        """These entries of an array whose first axis is the slot."""
        return pick(array, self.slots, self.places)


def pick(array: Array, slots: Array, places: Array) -> Array:
    """`array[slots, places]`, which for records is far slower than this."""
    rows = array.reshape(len(array) * array.shape[1], *array.shape[2:])
    return np.asarray(rows.take(slots * array.shape[1] + places, axis=0))


def marked(slots: Array, mask: Array) -> Entries:
    """The places where each slot's row of `mask` is true."""
    rows, places = mask.nonzero()
    return Entries(mask.astype(bool), slots[rows], places)


def leading(slots: Array, counts: Any, length: int) -> Entries:
    """The first `counts` of `length` places. One count holds for every slot."""
    return marked(slots, np.arange(length) < np.broadcast_to(counts, len(slots))[:, None])


def listed(slots: Array, lists: Iterable[Array], length: int) -> Entries:
    """The places in each slot's list, up to `length` of them."""
    kept = [places[:length] for places in lists]
    entries = leading(slots, [len(places) for places in kept], length)
    return entries._replace(places=np.concatenate([entries.places[:0], *kept]))


def spans(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Ranges laid end to end: which range each number is from, and the number."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]


@cache
def task_part(task_type: type, module: str, name: str) -> Any:
    """A static member of the task, or else of the `module` beside it or a base class; or None."""
    if hasattr(task_type, name):
        return getattr(task_type, name)
    for kind in task_type.__mro__:
        package = kind.__module__.rpartition(".")[0]
        if package not in ("", __package__) and find_spec(f"{package}.{module}"):
            return getattr(importlib.import_module(f"{package}.{module}"), name, None)
    return None
