"""Small sets of indices as the bits of an integer, to skip what a loop would only test."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from rackgym.sim.core.arrays import Array

MOST_BITS = 64
_MASK = types.int8[::1]


def at_least(field: Array, least: int) -> int:
    """The entries that reach `least`, in a record's array of integers whose type can hold it."""
    return sum(1 << int(index) for index in np.flatnonzero(field >= least))


def largest(field: Array) -> int:
    """Of such an array's entries."""
    return int(field.max())


def nonzero(mask: Array, first: int) -> int:
    """Among the `MOST_BITS` entries from `first` on of a row of int8, which has so many."""
    return at_least(mask[first : first + MOST_BITS] != 0, 1)


def lowest(bits: int) -> int:
    """The lowest member of a set that has one. `bits &= bits - 1` removes it."""
    return (int(bits) & -int(bits)).bit_length() - 1


def _result(field: Any) -> Any:
    is_short = isinstance(field, types.NestedArray) and field.nitems <= MOST_BITS
    return types.int64 if is_short and field.dtype in types.signed_domain else None


type_callable(at_least)(lambda _: lambda field, least: _result(field))
type_callable(largest)(lambda _: lambda field: _result(field))
type_callable(nonzero)(lambda _: lambda mask, first: types.int64 if mask == _MASK else None)
type_callable(lowest)(lambda _: lambda bits: types.int64 if bits == types.int64 else None)


def _entries(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    vector = ir.VectorType(context.get_value_type(kind.dtype), kind.nitems)
    data = context.make_array(kind)(context, builder, value).data
    return builder.load(builder.bitcast(data, vector.as_pointer()), align=1)


@lower_builtin(at_least, types.NestedArray, types.Integer)  # type: ignore[untyped-decorator]
def _at_least(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, count = signature.args[0], signature.args[0].nitems
    entries = _entries(context, builder, kind, values[0])
    least = context.cast(builder, values[1], signature.args[1], kind.dtype)
    first = builder.insert_element(entries.type(None), least, ir.IntType(32)(0))
    limits = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))
    found = builder.bitcast(builder.icmp_signed(">=", entries, limits), ir.IntType(count))
    return builder.zext(found, ir.IntType(MOST_BITS))


@lower_builtin(largest, types.NestedArray)  # type: ignore[untyped-decorator]
def _largest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    entries = _entries(context, builder, signature.args[0], values[0])
    vector, entry = entries.type, entries.type.element
    name = f"llvm.vector.reduce.smax.v{vector.count}{entry}"
    reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(entry, [vector]), name)
    return builder.sext(builder.call(reduce, [entries]), cgutils.intp_t)


@lower_builtin(nonzero, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _nonzero(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = ir.VectorType(ir.IntType(8), MOST_BITS)
    start = builder.gep(context.make_array(_MASK)(context, builder, values[0]).data, [values[1]])
    entries = builder.load(builder.bitcast(start, vector.as_pointer()), align=1)
    return builder.bitcast(builder.icmp_signed("!=", entries, vector(None)), ir.IntType(MOST_BITS))


@lower_builtin(lowest, types.int64)  # type: ignore[untyped-decorator]
def _lowest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    is_never_empty = ir.IntType(1)(1)
    return builder.cttz(values[0], is_never_empty)
