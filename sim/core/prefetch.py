"""Asking for memory ahead of its use. A large batch's state outgrows the processor's cache."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from rackgym.sim.core.arrays import Array

_LINE_BYTES = 64
_READ, _INTO_EVERY_LEVEL, _DATA = 0, 3, 1


def prefetch(entries: Array) -> None:
    """Start to load a contiguous array. It changes nothing, and outside kernels does nothing."""


@overload(prefetch, inline="always", jit_options={"_nrt": False})
def _prefetch_compiled(entries):  # type: ignore[no-untyped-def]
    return lambda entries: _prefetch_lines(entries)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_lines(_: Any, entries: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(entries)(context, builder, values[0])
        first = builder.bitcast(array.data, cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (_READ, _INTO_EVERY_LEVEL, _DATA)]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in (first, *hints)])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start, step = cgutils.intp_t(0), cgutils.intp_t(_LINE_BYTES)
        stop = builder.mul(array.nitems, array.itemsize)
        with cgutils.for_range_slice(builder, start, stop, step) as (offset, _):
            builder.call(fetch, [builder.gep(first, [offset]), *hints])

    return types.void(entries), generate
