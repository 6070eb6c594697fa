"""The scorer's arithmetic, against NumPy in the same order. Its arrays lie among NaNs."""

import numpy as np
import pytest

from rackgym.sim import dense
from rackgym.sim.core.kernel import kernel


@kernel
def use_everything(rows, room, count, weights, bias, hidden, sums, bare):
    chosen = dense.padded(room, count)
    dense.rectified_rows(rows, chosen, weights, bias, 2, hidden)
    dense.dots((hidden, rows), chosen, (bias, weights[0]), sums)
    dense.dense(bias[:0], weights[:0], bias, bare)


def among_nans(generator, *shape):
    block = np.full((3, *shape), np.nan, np.float32)
    block[1] = generator.normal(size=shape)
    return block[1]


@pytest.mark.parametrize(("count", "width"), [(1, 3), (5, 4), (8, 9), (11, 15)])
def test_each_sum_has_numpy_s_bits(count, width):
    generator = np.random.default_rng(count)
    shapes = ((12, width), (width + 1, 16), (16,), (12, 16), (count + dense.PADDING,), (16,))
    rows, weights, bias, hidden, sums, bare = (among_nans(generator, *each) for each in shapes)
    room = np.arange(1, len(sums) + 1, dtype=np.uint32)
    use_everything(rows, room, count, weights, bias, hidden, sums, bare)
    for place, row in enumerate(rows[1 : count + 1]):
        inputs = np.append(row, np.float32(place == 1))
        expected = np.maximum(sum(inputs[:, None] * weights, bias), 0)
        assert hidden[place + 1].tolist() == expected.tolist()
        assert sums[place] == np.r_[expected * bias, row * weights[0, :width]].cumsum()[-1]
    assert bare.tolist() == bias.tolist()
