"""Bit sets, tiles and references do in a kernel what they do in plain Python."""

from typing import NamedTuple

import numpy as np
import pytest

from rackgym.sim import simd
from rackgym.sim.core import bits
from rackgym.sim.core.arrays import Array, record_type
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.references import by_reference
from rackgym.sim.core.transpose import write_tile


@by_reference
class Given(NamedTuple):
    records: Array
    columns: Array
    rows: Array
    mask: Array
    least: int


@kernel
def use_everything(given, matrix):
    write_tile(given.columns, 1, given.rows, matrix)
    record = given.records[0]
    picked = simd.take(record["wide"], given.rows) + simd.load(record["narrow"], 2)
    record["lanes"] = picked / 3
    found = bits.at_least(record["wide"], given.least)
    others = bits.at_least(record["narrow"], 0), bits.largest(record["narrow"])
    sets = found & (2**62 - 1), bits.nonzero(given.mask, 3) & (2**62 - 1)
    return sets, bits.lowest(found), others, simd.least(picked)


@pytest.mark.parametrize("count", [1, 5, 8, 11])
def test_compiled_is_plain(count):
    generator, outcomes = np.random.default_rng(count), []
    records = np.zeros(1, record_type(wide=(np.int32, 64), narrow=(np.int16, 16), lanes=("f4", 8)))
    records["wide"], records["narrow"] = generator.permutation(64), generator.integers(-9, 9, 16)
    columns, rows = generator.random((9, 8), np.float32), generator.permutation(12)[:count]
    mask = generator.integers(-1, 2, 67, np.int8)
    for function in (use_everything, use_everything.py_func):
        given = Given(records.copy(), columns.ravel(), rows.astype(np.uint32), mask, 50)
        matrix = np.zeros((12, 10), np.float32)
        outcomes.append((function(given, matrix), matrix, given.records["lanes"]))
    np.testing.assert_equal(*outcomes)
    assert matrix[rows[0]].tolist() == [0, *columns[1:, 0], 0]
