"""The scorer's arithmetic: some rows of a matrix, times weights.

Numba leaves loops this short scalar, so the core is in LLVM. Each output is summed in a fixed
order, so it is the same on any processor and in any batch.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.lanes import LANES

_NO_FLOOR, _RECTIFIER = np.float32(-np.inf), np.float32(0.0)


@subkernel
def dense(inputs: Array, weights: Array, bias: Array, out: Array) -> None:
    """out = bias + inputs @ weights[: len(inputs)], for contiguous arrays of float32."""
    for first in range(0, len(out), LANES):
        _dense_lanes((inputs,), weights, bias, (out,), first, _NO_FLOOR)


@subkernel
def rectified_rows(inputs: Array, chosen: Array, weights: Array, bias: Array, out: Array) -> None:
    """`dense` for the `chosen` rows of `inputs` and `out`, with no output below 0."""
    for at in range(0, len(chosen), 4):
        a, b, c, d = _four_from(chosen, at)
        given, sums = (inputs[a], inputs[b], inputs[c], inputs[d]), (out[a], out[b], out[c], out[d])
        for first in range(0, len(bias), LANES):
            _dense_lanes(given, weights, bias, sums, first, _RECTIFIER)


@subkernel
def add_dots(rows: Array, chosen: Array, weights: Array, totals: Array) -> None:
    """totals += rows @ weights, for the `chosen` rows."""
    for at in range(0, len(chosen), 4):
        a, b, c, d = _four_from(chosen, at)
        sum_a, sum_b, sum_c, sum_d = totals[a], totals[b], totals[c], totals[d]
        for column in range(rows.shape[1]):
            sum_a += rows[a, column] * weights[column]
            sum_b += rows[b, column] * weights[column]
            sum_c += rows[c, column] * weights[column]
            sum_d += rows[d, column] * weights[column]
        totals[a], totals[b], totals[c], totals[d] = sum_a, sum_b, sum_c, sum_d


@subkernel
def _four_from(chosen: Array, at: int) -> tuple[int, int, int, int]:
    """Four sums at once hide each other's delays. Past the end, the last row is repeated."""
    last = len(chosen) - 1
    return (
        chosen[at],
        chosen[min(at + 1, last)],
        chosen[min(at + 2, last)],
        chosen[min(at + 3, last)],
    )


@intrinsic  # type: ignore[untyped-decorator]
def _dense_lanes(
    _: Any, inputs: Any, weights: Any, bias: Any, outs: Any, first: Any, floor: Any
) -> Any:
    if any(
        each.dtype != bias.dtype or each.layout != "C" for each in (*inputs, weights, bias, *outs)
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        w, b = array(weights, values[1]), array(bias, values[2])
        xs = [array(inputs[0], each) for each in cgutils.unpack_tuple(builder, values[0])]
        ys = [array(outs[0], each) for each in cgutils.unpack_tuple(builder, values[3])]
        vector = ir.VectorType(context.get_value_type(bias.dtype), LANES)
        every_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in (*offsets, values[4]):
                pointer = builder.gep(pointer, [offset])
            return builder.bitcast(pointer, vector.as_pointer())

        def spread(value: Any) -> Any:
            single = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(single, single, every_lane)

        least = spread(values[5])
        totals = [cgutils.alloca_once_value(builder, builder.load(lanes(b), align=4)) for _ in xs]
        with cgutils.for_range(builder, xs[0].nitems) as loop:
            row = builder.load(lanes(w, builder.mul(loop.index, b.nitems)), align=4)
            for x, total in zip(xs, totals, strict=True):
                term = builder.fmul(spread(builder.load(builder.gep(x.data, [loop.index]))), row)
                builder.store(builder.fadd(builder.load(total), term), total)
        for y, total in zip(ys, totals, strict=True):
            value = builder.load(total)
            is_low = builder.fcmp_ordered("<", value, least)
            builder.store(builder.select(is_low, least, value), lanes(y), align=4)

    return types.void(inputs, weights, bias, outs, types.intp, bias.dtype), generate
