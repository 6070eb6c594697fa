"""Eight floats at once, for loops so short that Numba would leave them scalar.

In a kernel `Floats` is a vector register, and in plain Python a NumPy array. It has + - * /,
`abs` and the functions here, and any operand may be a number. It can be assigned to a record's
field of eight floats. Each lane is rounded as that number alone would be, so results are the same
on any processor, except those of `plus_product`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.transpose import last_repeated, shuffled

WIDTH = 8
Floats: TypeAlias = Any


def load(array: Array, first: int) -> Floats:
    """From a contiguous array of numbers, which must reach that far."""
    return array[first : first + WIDTH].astype(float)


def store(array: Array, first: int, values: Floats) -> None:
    """The reverse of `load`, for floats."""
    array[first : first + WIDTH] = values


def gather(array: Array) -> Floats:
    """The first entries of any array, such as a field of records. A short one repeats its last."""
    return array[np.minimum(np.arange(WIDTH), len(array) - 1)].astype(float)


def take(array: Array, indices: Array) -> Floats:
    """Like `gather(array[indices])`."""
    return gather(array[indices[:WIDTH]])


def scatter(array: Array, values: Floats) -> None:
    """Into the first entries of any array of floats, as far as it reaches."""
    array[:WIDTH] = np.broadcast_to(values, WIDTH)[: len(array)]


def spread(value: float) -> Floats:
    """The same in every lane."""
    return np.full(WIDTH, value)


def if_less(left: Floats, right: Floats, then: Floats, otherwise: Floats) -> Floats:
    """Lane by lane. NaN is never less."""
    return np.where(left < right, then, otherwise)


def all_less(left: Floats, right: Floats) -> bool:
    """Whether every lane is."""
    return bool(np.all(left < right))


def lesser(left: Floats, right: Floats) -> Floats:
    """Lane by lane."""
    return if_less(left, right, left, right)


def greater(left: Floats, right: Floats) -> Floats:
    """Lane by lane."""
    return if_less(right, left, left, right)


def root(values: Floats) -> Floats:
    """Each lane's square root."""
    return np.sqrt(values)


def ceiling(values: Floats) -> Floats:
    """Each lane, rounded up."""
    return np.ceil(values)


def plus_product(total: Floats, left: Floats, right: Floats) -> Floats:
    """In a kernel it is rounded only once, if the processor has an instruction for that."""
    return total + left * right


def least(values: Floats) -> float:
    """Of the lanes, none of which is NaN."""
    return float(np.min(values))


class _FloatsType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Floats")


_FLOATS, _VECTOR = _FloatsType(), ir.VectorType(ir.DoubleType(), WIDTH)
_LANES = [ir.IntType(64)(lane) for lane in range(WIDTH)]
register_model(_FloatsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _FLOATS:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(None), number, _LANES[0])
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, count: int, emit: Callable[..., Any], result: Any = _FLOATS) -> None:
    """`emit(builder, *vectors)` is the code of a function of `count` operands."""

    def fits(*kinds: Any) -> Any:
        is_numeric = all(kind == _FLOATS or isinstance(kind, types.Number) for kind in kinds)
        return result if is_numeric and (_FLOATS in kinds or function is spread) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    typers = {
        1: lambda a: fits(a),
        2: lambda a, b: fits(a, b),
        3: lambda a, b, c: fits(a, b, c),
        4: lambda a, b, c, d: fits(a, b, c, d),
    }
    type_callable(function)(lambda context: typers[count])
    if function is spread:
        lower_builtin(function, types.Number)(lower)
    for first in range(count):  # One signature for each place that the first vector can have.
        kinds = [types.Number] * first + [_FloatsType] + [types.Any] * (count - first - 1)
        lower_builtin(function, *kinds)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, vectors)

    return emit


def _select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _all_less(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
    return builder.icmp_signed("==", bits, bits.type(-1))


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return _select(builder, left, right, left, right)


def _least(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        halves = (shuffled(builder, vector, vector, range(at, at + half)) for at in (0, half))
        vector = _lesser(builder, *halves)
    return builder.extract_element(vector, _LANES[0])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (_name, f"i{_name}"):
        _define(getattr(operator, _operator), 2, getattr(ir.IRBuilder, _instruction))
_define(abs, 1, _llvm("fabs"))
_define(root, 1, _llvm("sqrt"))
_define(ceiling, 1, _llvm("ceil"))
_define(plus_product, 3, lambda builder, c, a, b: _llvm("fmuladd")(builder, a, b, c))
_define(spread, 1, lambda builder, vector: vector)
_define(if_less, 4, _select)
_define(all_less, 2, _all_less, types.boolean)
_define(least, 1, _least, types.float64)
_define(lesser, 2, _lesser)
_define(greater, 2, lambda builder, left, right: _select(builder, right, left, left, right))


_REALS = (types.float32, types.float64)


def _is_row(array: Any, kinds: Any = (*_REALS, *types.signed_domain)) -> bool:
    return bool(array.ndim == 1 and array.layout == "C" and array.dtype in kinds)


type_callable(load)(lambda _: lambda array, first: _FLOATS if _is_row(array) else None)
type_callable(store)(
    lambda _: lambda array, first, values: types.none if _is_row(array, _REALS) else None
)
type_callable(gather)(lambda _: lambda array: _FLOATS if array.ndim == 1 else None)
type_callable(take)(
    lambda _: lambda array, indices: _FLOATS if _is_row(indices, [types.uint32]) else None
)
type_callable(scatter)(lambda _: lambda array, values: types.none if array.ndim == 1 else None)


@type_callable(operator.setitem)  # type: ignore[untyped-decorator]
def _type_assignment(_: Any) -> Any:
    def result(record: Any, name: Any, values: Any) -> Any:
        if values == _FLOATS and isinstance(name, types.StringLiteral):
            field = record.typeof(name.literal_value)
            return types.none if _is_row(field, _REALS) and field.nitems == WIDTH else None
        return None

    return result


def _vector_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _entries(context: Any, builder: Any, kind: Any, value: Any, indices: Any = None) -> list[Any]:
    """For each lane, a pointer to its entry: by default, the last one past the array's end."""
    array = context.make_array(kind)(context, builder, value)
    indices = indices or last_repeated(builder, array.nitems)
    return [cgutils.get_item_pointer(context, builder, kind, array, [each]) for each in indices]


def _widened(builder: Any, vector: Any) -> Any:
    is_whole = isinstance(vector.type.element, ir.IntType)
    return (builder.sitofp if is_whole else builder.fpext)(vector, _VECTOR)


def _collected(context: Any, builder: Any, kind: Any, entries: list[Any]) -> Any:
    """Small integers are converted together, which is quicker."""
    held = kind if kind in (types.int16, types.int32) else types.float64
    vector = ir.VectorType(context.get_value_type(held), WIDTH)(None)
    for lane, entry in zip(_LANES, entries, strict=True):
        number = context.cast(builder, builder.load(entry), kind, held)
        vector = builder.insert_element(vector, number, lane)
    return _widened(builder, vector)


@lower_builtin(load, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _widened(builder, builder.load(_vector_at(context, builder, signature, values), align=1))


@lower_builtin(store, types.Array, types.Integer, _FloatsType)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = ir.VectorType(context.get_value_type(signature.args[0].dtype), WIDTH)
    rounded = builder.fptrunc(values[2], kind)
    builder.store(rounded, _vector_at(context, builder, signature, values), align=4)
    return context.get_dummy_value()


@lower_builtin("static_setitem", types.Record, types.StringLiteral, _FloatsType)  # type: ignore[untyped-decorator]
def _assign(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    record, name = signature.args[0], values[1]
    field = context.get_getattr(record, name)(context, builder, record, values[0], name)
    storing = types.none(record.typeof(name), types.intp, _FLOATS)
    return _store(context, builder, storing, (field, _LANES[0], values[2]))


@lower_builtin(gather, types.Array)  # type: ignore[untyped-decorator]
def _gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    return _collected(context, builder, kind.dtype, _entries(context, builder, kind, values[0]))


@lower_builtin(take, types.Array, types.Array)  # type: ignore[untyped-decorator]
def _take(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, listed = signature.args[0], _entries(context, builder, signature.args[1], values[1])
    indices = [builder.zext(builder.load(each), cgutils.intp_t) for each in listed]
    entries = _entries(context, builder, kind, values[0], indices)
    return _collected(context, builder, kind.dtype, entries)


@lower_builtin(scatter, types.Array, types.Any)  # type: ignore[untyped-decorator]
def _scatter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, vector = signature.args[0], _as_vector(context, builder, signature.args[1], values[1])
    entries = _entries(context, builder, kind, values[0])
    if kind.dtype == types.float32:
        vector = builder.fptrunc(vector, ir.VectorType(ir.FloatType(), WIDTH))
    for lane in reversed(range(WIDTH)):  # So that the last entry ends with its own lane.
        builder.store(builder.extract_element(vector, _LANES[lane]), entries[lane])
    return context.get_dummy_value()
