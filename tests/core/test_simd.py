"""Eight floats in a register give what NumPy gives, bit for bit."""

import numpy as np
import pytest

from rackgym.sim import simd
from rackgym.sim.core.kernel import kernel


@kernel
def use_everything(row, column, out_row, out_column):
    left, right = simd.load(row, 3), simd.gather(column)
    mixed = simd.if_less(left, right, 2 - left / right, simd.root(abs(left)) * right + 1.5)
    mixed += simd.lesser(left, 0.0) - simd.greater(simd.spread(0.25), right)
    mixed = simd.plus_product(mixed, -4.0, right)  # An exact product.
    simd.store(out_row, 1, mixed)
    simd.scatter(out_column, mixed)
    return simd.all_less(left, 10.0), simd.all_less(left, right)


@pytest.mark.parametrize("length", [1, 7, 8, 11])
@pytest.mark.parametrize("function", [use_everything, use_everything.py_func], ids=["jit", "plain"])
def test_each_operation_is_numpys(function, length):
    generator = np.random.default_rng(length)
    row, table = generator.normal(size=11), generator.normal(size=(length, 2))
    out_row, out_table = np.zeros(10), np.zeros((length, 2), np.float32)
    verdicts = function(row, table[:, 1], out_row, out_table[:, 0])
    left, right = row[3:], np.pad(table[:8, 1], (0, max(8 - length, 0)), "edge")
    expected = np.where(left < right, 2 - left / right, np.sqrt(abs(left)) * right + 1.5)
    expected += np.minimum(left, 0) - np.maximum(right, 0.25)
    expected -= 4 * right
    assert verdicts == (True, (left < right).all())
    assert out_row.tolist() == [0, *expected, 0]
    assert out_table[:8, 0].tolist() == expected[:length].astype(np.float32).tolist()
    assert not out_table[8:].any()
    assert not out_table[:, 1].any()
