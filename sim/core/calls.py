"""Calling one kernel from another by its address, so that neither is compiled again."""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.extending import intrinsic, overload

from rackgym.sim.core.arrays import Array

_SLOTS = types.int64[::1]
_ADDRESSES: dict[tuple[Any, bytes], int] = {}


class Call(NamedTuple):
    """A kernel with all its arguments but `slots`. Its data passes through their arrays."""

    address: Any
    before: tuple[Any, ...]
    after: tuple[Any, ...]


def bind(kernel: partial[None], *after: Any) -> Call:
    """The call of `kernel`, compiled for its own arguments, then slots, then those `after`."""
    function: Any = kernel.func
    if numba.config.DISABLE_JIT:
        return Call(function, kernel.args, after)
    if kernel.keywords:
        raise TypeError(f"{function.__name__} must be given its arguments by position")
    arguments = (*kernel.args, np.zeros(0, np.int64), *after)
    key = function, compute_fingerprint(arguments)  # Numba's own quick stand-in for their types.
    if key not in _ADDRESSES:
        _ADDRESSES[key] = _compiled_address(function, tuple(map(numba.typeof, arguments)))
    return Call(_ADDRESSES[key], kernel.args, after)


def _compiled_address(function: Any, kinds: tuple[Any, ...]) -> int:
    function.compile(kinds)
    compiled = function.overloads[kinds]
    if compiled.signature.return_type != types.none:
        raise TypeError(f"{function.__name__} must return nothing")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def run(call: Call, slots: Array) -> None:
    """Make the call, from inside a kernel."""
    call.address(*call.before, slots, *call.after)


@overload(run, inline="always")
def _run_compiled(call, slots):  # type: ignore[no-untyped-def]
    if slots == _SLOTS:
        return lambda call, slots: _jump(call.address, call.before, slots, call.after)
    return None


@intrinsic  # type: ignore[untyped-decorator]
def _jump(_: Any, address: Any, before: Any, slots: Any, after: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention, kinds = context.call_conv, [*before, slots, *after]
        pointer_type = convention.get_function_type(types.none, kinds).as_pointer()
        callee = builder.inttoptr(values[0], pointer_type)
        first, last = (cgutils.unpack_tuple(builder, values[at]) for at in (1, 3))
        given = [*first, values[2], *last]
        status, _ = convention.call_function(builder, callee, types.none, kinds, given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(address, before, slots, after), generate
