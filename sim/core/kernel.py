"""The decorators that compile simulator code with Numba, and cache it safely."""

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event, ir, ir_utils
from numba.extending import register_jitable
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_PROJECT_IMPORT = re.compile(r"^from rackgym\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_CACHE_ROOT = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("rackgym") / "kernels")
_OURS: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It may not allocate or return arrays.

    That lets Numba drop reference counting, which would cost 200 ns whenever a tuple of arrays
    is passed on.
    """
    _OURS.add(function)
    return _compile(function)


def subkernel(function: Function) -> Function:
    """Compile a function into the kernels that call it. From Python it runs as plain Python."""
    _OURS.add(function)
    return cast(Function, register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A subkernel that is pasted into its callers, so it may return a tuple that holds records."""
    _OURS.add(function)
    return cast(Function, register_jitable(_nrt=False, inline="always", **_OPTIONS)(function))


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


def _compile(function: Function) -> Function:
    folder = _cache_folder(Path(function.__code__.co_filename))
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder or "")
    try:
        options = _OPTIONS | {"nogil": True, "cache": folder is not None, "_nrt": False}
        return cast(Function, numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = previous


@cache
def _cache_folder(source: Path) -> Path | None:
    """A writable folder named after `source` and all it imports, or None if there is none.

    Numba only notices edits to a kernel's own file, and would run stale code after any other.
    """
    if not source.is_file():
        return None
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    for path in sorted(_with_imports(source, set())):
        digest.update(path.read_bytes())
    folder = _CACHE_ROOT / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def _with_imports(source: Path, found: set[Path]) -> set[Path]:
    found.add(source)
    for module, names in _PROJECT_IMPORT.findall(source.read_text(encoding="utf-8")):
        base = _SOURCE_ROOT.joinpath(*module.split("."))
        submodules = [base / f"{name}.py" for name in re.findall(r"\w+", names)]
        for path in (base.with_suffix(".py"), *submodules):
            if path not in found and path.is_file():
                _with_imports(path, found)
    return found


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
