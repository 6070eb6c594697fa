"""The decorators that compile simulator code with Numba."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event, ir, ir_utils
from numba.extending import register_jitable

from rackgym.sim.core.kernel_cache import cache_for
from rackgym.sim.core.link_only import LinkOnlyCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_PART = _OPTIONS | {"_nrt": False, "pipeline_class": LinkOnlyCompiler}
_OURS: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It may not allocate or return arrays.

    That lets Numba drop reference counting, which would cost 200 ns whenever a tuple of arrays
    is passed on.
    """
    _OURS.add(function)
    compiled: Any = numba.njit(nogil=True, _nrt=False, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT and (cache := cache_for(function)):
        compiled._cache = cache
    return cast(Function, compiled)


def subkernel(function: Function) -> Function:
    """Compile a function into the kernels that call it. From Python it runs as plain Python."""
    _OURS.add(function)
    return cast(Function, register_jitable(forceinline=True, **_PART)(function))


def inlined(function: Function) -> Function:
    """A subkernel that is pasted into its callers, so it may return a tuple that holds records."""
    _OURS.add(function)
    return cast(Function, register_jitable(inline="always", **_PART)(function))


def _keep_stores(
    statement: Any, args: Any, types: Any, function: Any, aliases: Any, outliving: set[str]
) -> None:
    """Tell Numba that every array that our code writes to outlives the call.

    After inlining it deletes stores to arrays that it cannot trace to an argument, and it loses
    the trail at a tuple. Kernels allocate nothing, so no store of theirs is dead.
    """
    if function.func_id.func not in _OURS:
        return
    if isinstance(statement, ir.SetItem):
        outliving.add(statement.target.name)
    elif isinstance(statement.value, ir.Expr) and statement.value.op == "inplace_binop":
        outliving.add(statement.value.lhs.name)


ir_utils.alias_analysis_extensions.update({ir.SetItem: _keep_stores, ir.Assign: _keep_stores})


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run, once."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("rackgym."):
            self.said = True
            logging.getLogger("rackgym").info("Compiling kernels; later runs reuse them.")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
