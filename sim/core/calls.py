"""Calling one kernel from another by its address, so that neither is compiled again."""

from functools import partial
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload


class Call(NamedTuple):
    """A kernel with all its arguments. They are fixed, so its data passes through their arrays."""

    address: Any
    arguments: tuple[Any, ...]


def bind(kernel: partial[None], *last_arguments: Any) -> Call:
    """The call of `kernel`, compiled for just these arguments."""
    function: Any = kernel.func
    arguments = (*kernel.args, *last_arguments)
    if numba.config.DISABLE_JIT:
        return Call(function, arguments)
    function.compile(kinds := tuple(map(numba.typeof, arguments)))
    compiled = function.overloads[kinds]
    if kernel.keywords or compiled.signature.return_type != types.none:
        raise TypeError(f"{function.__name__} must take arguments by position, and return nothing")
    return Call(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name), arguments)


def run(call: Call) -> None:
    """Make the call, from inside a kernel."""
    call.address(*call.arguments)


@overload(run, inline="always")
def _run_compiled(call):  # type: ignore[no-untyped-def]
    return lambda call: _jump(call.address, call.arguments)


@intrinsic  # type: ignore[untyped-decorator]
def _jump(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention, kinds = context.call_conv, list(arguments)
        pointer_type = convention.get_function_type(types.none, kinds).as_pointer()
        callee = builder.inttoptr(values[0], pointer_type)
        unpacked = cgutils.unpack_tuple(builder, values[1], len(kinds))
        status, _ = convention.call_function(builder, callee, types.none, kinds, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(address, arguments), generate
