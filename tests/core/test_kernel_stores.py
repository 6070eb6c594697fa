"""A store through an inlined view must happen, although Numba takes it for dead code."""

from typing import NamedTuple

import numpy as np
import pytest

from rackgym.sim.core.kernel import inlined, kernel, subkernel


class View(NamedTuple):
    head: np.record
    row: np.ndarray


@inlined
def view_at(heads, rows, slot):
    return View(heads[slot], rows[slot])


@inlined
def pair_at(heads, rows, slot):
    return heads[slot], rows[slot]


def by_index(heads, rows, at):
    view_at(heads, rows, 1).row[at] = 7


def by_constant(heads, rows, at):
    view_at(heads, rows, 1).row[0] = 7


def by_slice(heads, rows, at):
    view_at(heads, rows, 1).row[at:] = 7


def by_increment(heads, rows, at):
    view = view_at(heads, rows, 1)
    view.row[at] += 7


def in_a_loop(heads, rows, at):
    for slot in range(len(rows)):
        view = view_at(heads, rows, slot)
        view.row[at] = 7


def in_place(heads, rows, at):
    row = view_at(heads, rows, 1).row
    row += 7


def unpacked(heads, rows, at):
    _, row = pair_at(heads, rows, 1)
    row[at] = 7


def to_a_field(heads, rows, at):
    view_at(heads, rows, 1).head["count"] = 7


@subkernel
def _store(heads, rows, at):
    view_at(heads, rows, 1).row[at] = 7


def in_a_subkernel(heads, rows, at):
    _store(heads, rows, at)


STORES = by_index, by_constant, by_slice, by_increment, in_a_loop, in_place, unpacked, to_a_field


@pytest.mark.parametrize("store", [*STORES, in_a_subkernel])
def test_compiled_code_stores_what_plain_python_does(store):
    plain, compiled = ((np.zeros(2, [("count", int)]), np.zeros((2, 3))) for _ in range(2))
    store(*plain, 1)
    kernel(store)(*compiled, 1)
    assert plain[0]["count"].any() or plain[1].any()
    np.testing.assert_equal(compiled, plain)
