"""Vector times matrix, for the scorer and the power flow.

Numba leaves loops this short scalar, so the core is in LLVM. Each output is summed in a fixed
order, so it is the same on any processor and in any batch.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.lanes import LANES


@subkernel
def dense(inputs: Array, weights: Array, bias: Array, out: Array) -> None:
    """out = bias + inputs @ weights[: len(inputs)], for contiguous arrays of one float type."""
    for first in range(0, len(out), LANES):
        _dense_lanes(inputs, weights, bias, out, first)


@intrinsic  # type: ignore[untyped-decorator]
def _dense_lanes(_: Any, inputs: Any, weights: Any, bias: Any, out: Any, first: Any) -> Any:
    arrays = (inputs, weights, bias, out)
    if any(array.dtype != out.dtype or array.layout != "C" for array in arrays):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, w, b, y = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(arrays, arguments[:4], strict=True)
        )
        vector = ir.VectorType(context.get_value_type(out.dtype), LANES)
        every_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in (*offsets, arguments[4]):
                pointer = builder.gep(pointer, [offset])
            return builder.bitcast(pointer, vector.as_pointer())

        total = cgutils.alloca_once_value(builder, builder.load(lanes(b), align=4))
        with cgutils.for_range(builder, x.nitems) as loop:
            value = builder.load(builder.gep(x.data, [loop.index]))
            single = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            row = builder.load(lanes(w, builder.mul(loop.index, y.nitems)), align=4)
            term = builder.fmul(builder.shuffle_vector(single, single, every_lane), row)
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), lanes(y), align=4)

    return types.void(*arrays, types.intp), generate
