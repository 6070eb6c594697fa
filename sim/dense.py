"""The scorer's arithmetic: some rows of a matrix, times weights.

Numba leaves loops this short scalar, so the core is in LLVM. Each output is summed in a fixed
order, so it is the same on any processor and in any batch.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.lanes import LANES
from rackgym.sim.core.transpose import SIDE, VECTOR, shuffled, transposed_halves

PADDING = SIDE - 1
_INDEX, _FOUR = ir.IntType(64), ir.VectorType(ir.FloatType(), 4)
_NO_FLOOR, _RECTIFIER = np.float32(-np.inf), np.float32(0.0)


class Chosen(NamedTuple):
    """Some rows. Several sums at once hide each other's delays, so the last one is repeated."""

    rows: Array  # of uint32
    size: int  # without the repeats


@subkernel
def padded(room: Array, count: int) -> Chosen:
    """The first `count` entries, after which there must be room for `PADDING` more."""
    last = room[count - 1]
    for extra in range(PADDING):
        room[np.uint64(count + extra)] = last
    return Chosen(room, count)


@subkernel
def dense(inputs: Array, weights: Array, bias: Array, out: Array) -> None:
    """out = bias + inputs @ weights[: len(inputs)], for contiguous arrays of float32."""
    for first in range(0, len(out), LANES):
        _dense_lanes((inputs,), (), weights, bias, (out,), first, _NO_FLOOR)


@subkernel
def rectified_rows(
    inputs: Array, chosen: Chosen, weights: Array, bias: Array, marked: int, out: Array
) -> None:
    """`dense` for the `chosen` rows of `inputs` and `out`, with no output below 0.

    The row `marked`, if there is one, has a further input of 1, for the last row of `weights`.
    """
    for at in range(0, chosen.size, 4):
        a, b, c, d = _four_from(chosen.rows, at)
        given, sums = (inputs[a], inputs[b], inputs[c], inputs[d]), (out[a], out[b], out[c], out[d])
        marks = (a == marked, b == marked, c == marked, d == marked)
        for first in range(0, len(bias), LANES):
            _dense_lanes(given, marks, weights, bias, sums, first, _RECTIFIER)


@subkernel
def dots(parts: tuple[Array, ...], chosen: Chosen, weights: tuple[Array, ...], sums: Array) -> None:
    """sums[i] = row `chosen[i]` of each part, times its weights. `sums` has `PADDING` too."""
    for at in range(0, chosen.size, SIDE):
        _eight_dots(parts, chosen.rows, weights, sums, at)


@subkernel
def _four_from(chosen: Array, at: int) -> tuple[int, int, int, int]:
    a, b, c, d = np.uint64(at), np.uint64(at + 1), np.uint64(at + 2), np.uint64(at + 3)
    return chosen[a], chosen[b], chosen[c], chosen[d]


@intrinsic  # type: ignore[untyped-decorator]
def _dense_lanes(
    _: Any, inputs: Any, marks: Any, weights: Any, bias: Any, outs: Any, first: Any, floor: Any
) -> Any:
    if any(
        each.dtype != bias.dtype or each.layout != "C" for each in (*inputs, weights, bias, *outs)
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        w, b = array(weights, values[2]), array(bias, values[3])
        xs = [array(inputs[0], each) for each in cgutils.unpack_tuple(builder, values[0])]
        ys = [array(outs[0], each) for each in cgutils.unpack_tuple(builder, values[4])]
        vector = ir.VectorType(context.get_value_type(bias.dtype), LANES)
        every_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in (*offsets, values[5]):
                pointer = builder.gep(pointer, [offset])
            return builder.bitcast(pointer, vector.as_pointer())

        def spread(value: Any) -> Any:
            single = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(single, single, every_lane)

        least = spread(values[6])
        totals = [cgutils.alloca_once_value(builder, builder.load(lanes(b), align=4)) for _ in xs]
        with cgutils.for_range(builder, xs[0].nitems) as loop:
            row = builder.load(lanes(w, builder.mul(loop.index, b.nitems)), align=4)
            for x, total in zip(xs, totals, strict=True):
                term = builder.fmul(spread(builder.load(builder.gep(x.data, [loop.index]))), row)
                builder.store(builder.fadd(builder.load(total), term), total)
        for total, mark in zip(totals, cgutils.unpack_tuple(builder, values[1]), strict=False):
            last = builder.load(lanes(w, builder.sub(w.nitems, b.nitems)), align=4)
            term = builder.fmul(spread(builder.uitofp(mark, vector.element)), last)
            builder.store(builder.fadd(builder.load(total), term), total)
        for y, total in zip(ys, totals, strict=True):
            value = builder.load(total)
            is_low = builder.fcmp_ordered("<", value, least)
            builder.store(builder.select(is_low, least, value), lanes(y), align=4)

    return types.void(inputs, marks, weights, bias, outs, types.intp, bias.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def _eight_dots(_: Any, parts: Any, chosen: Any, weights: Any, sums: Any, first: Any) -> Any:
    matrix, row = types.float32[:, ::1], types.float32[::1]
    if (parts.dtype, chosen, weights.dtype, sums) != (matrix, types.uint32[::1], row, row):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        listed = builder.gep(array(chosen, values[1]).data, [values[4]])
        indices = [builder.load(builder.gep(listed, [_INDEX(lane)])) for lane in range(SIDE)]
        total = cgutils.alloca_once_value(builder, VECTOR(None))
        for x, w in zip(*(cgutils.unpack_tuple(builder, values[at]) for at in (0, 2)), strict=True):
            part = array(matrix, x)
            width = builder.extract_value(part.shape, 1)
            offsets = (builder.mul(builder.zext(index, _INDEX), width) for index in indices)
            rows = [builder.gep(part.data, [offset]) for offset in offsets]
            _add_products(builder, rows, array(row, w).data, width, total)
        out = builder.gep(array(sums, values[3]).data, [values[4]])
        builder.store(builder.load(total), builder.bitcast(out, VECTOR.as_pointer()), align=4)

    return types.void(parts, chosen, weights, sums, types.intp), generate


def _add_products(builder: Any, rows: list[Any], weights: Any, width: Any, total: Any) -> None:
    """Code that adds each row to its lane of `total`, turning four columns at a time into lanes."""

    def fours(pair: list[Any], column: Any) -> Any:
        starts = (builder.bitcast(builder.gep(row, [column]), _FOUR.as_pointer()) for row in pair)
        low, high = (builder.load(each, align=4) for each in starts)
        return shuffled(builder, low, high, range(SIDE))

    def singles(eight: list[Any], column: Any) -> Any:
        vector = VECTOR(None)
        for lane, row in enumerate(eight):
            entry = builder.load(builder.gep(row, [column]))
            vector = builder.insert_element(vector, entry, _INDEX(lane))
        return vector

    def add(term: Any) -> None:
        builder.store(builder.fadd(builder.load(total), term), total)

    in_fours = builder.and_(width, _INDEX(-4))
    with cgutils.for_range_slice(builder, _INDEX(0), in_fours, _INDEX(4)) as (column, _):
        factors = fours([weights] * 2, column)
        products = [builder.fmul(fours(rows[lane::4], column), factors) for lane in range(4)]
        for term in transposed_halves(builder, products):
            add(term)
    with cgutils.for_range_slice(builder, in_fours, width, _INDEX(1)) as (column, _):
        add(builder.fmul(singles(rows, column), singles([weights] * SIDE, column)))
