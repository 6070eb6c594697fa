"""Turning columns of eight float32 into rows, in registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from rackgym.sim.core.arrays import Array

SIDE = 8
VECTOR = ir.VectorType(ir.FloatType(), SIDE)
_INDEX = ir.IntType(64)


def write_tile(columns: Array, first: int, rows: Array, matrix: Array) -> None:
    """Lane i of the 8 `columns` from `first` on goes to the same columns of `matrix[rows[i]]`.

    The `columns` lie end to end. Lanes past the last of `rows` are dropped.
    """
    span = np.s_[first : first + SIDE]
    matrix[rows[:SIDE], span] = columns.reshape(-1, SIDE)[span, : len(rows)].T


def transposed_halves(builder: Any, four: Sequence[Any]) -> list[Any]:
    """Code that transposes the low halves of four vectors, and likewise their high halves."""
    a, b, c, d = four
    low, high = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
    pairs = [(shuffled(builder, a, b, o), shuffled(builder, c, d, o)) for o in (low, high)]
    even, odd = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
    return [shuffled(builder, *pair, order) for pair in pairs for order in (even, odd)]


def shuffled(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    """Code that picks these lanes of two vectors laid end to end."""
    order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(left, right, order)


def last_repeated(builder: Any, count: Any) -> list[Any]:
    """Code for each lane's place in a list of `count` entries, which is its last past the end."""
    last, lanes = builder.sub(count, _INDEX(1)), map(_INDEX, range(SIDE))
    return [builder.select(builder.icmp_signed("<", lane, last), lane, last) for lane in lanes]


@type_callable(write_tile)  # type: ignore[untyped-decorator]
def _type_write_tile(_: Any) -> Any:
    def result(columns: Any, first: Any, rows: Any, matrix: Any) -> Any:
        expected = (types.float32[::1], types.uint32[::1], types.float32[:, ::1])
        return types.none if (columns, rows, matrix) == expected else None

    return result


@lower_builtin(write_tile, types.Array, types.Integer, types.Array, types.Array)  # type: ignore[untyped-decorator]
def _write_tile(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    columns, rows, matrix = (
        context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2, 3)
    )
    first = context.cast(builder, values[1], signature.args[1], types.int64)
    tile = builder.gep(builder.bitcast(columns.data, VECTOR.as_pointer()), [first])
    given = [builder.load(builder.gep(tile, [_INDEX(at)]), align=4) for at in range(SIDE)]
    halves = [transposed_halves(builder, four) for four in (given[:4], given[4:])]
    turned = [
        shuffled(builder, left, right, order)
        for order in ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15))
        for left, right in zip(*halves, strict=True)
    ]
    places = last_repeated(builder, rows.nitems)
    indices = [builder.zext(builder.load(builder.gep(rows.data, [at])), _INDEX) for at in places]
    corner, width = (
        builder.gep(matrix.data, [first]),
        cgutils.unpack_tuple(builder, matrix.shape)[1],
    )
    for lane in reversed(range(SIDE)):  # So that the last row ends with its own lane.
        start = builder.gep(corner, [builder.mul(indices[lane], width)])
        builder.store(turned[lane], builder.bitcast(start, VECTOR.as_pointer()), align=4)
    return context.get_dummy_value()
