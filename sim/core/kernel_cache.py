"""Where compiled kernels are kept, so that neither an edit nor a damaged file runs wrong code."""

import ast
import hashlib
import os
import site
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from platformdirs import user_cache_path

_ROOT = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("rackgym") / "kernels")
_ONLY_FOR_TYPES = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


class _ExpendableCache(FunctionCache):  # type: ignore[misc]
    """What cannot be read is compiled again, and what cannot be written is not kept."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._use_files_of(sig)
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        self._use_files_of(sig)
        with suppress(Exception):
            super().save_overload(sig, data)

    def _use_files_of(self, sig: Any) -> None:
        """With one index for all argument types, two processes could swap each other's code."""
        identity = hashlib.sha256(f"{self._py_func.__module__}{sig}".encode()).hexdigest()[:12]
        # The hashed folder stands for the source, so neither the file's place nor its date counts.
        folder = Path(self._cache_path).parent
        self._cache_file = IndexDataCacheFile(folder, f"{self._impl.filename_base}.{identity}", 0)


def cache_for(function: Callable[..., Any]) -> FunctionCache | None:
    """The function's cache, unless it has no source file or no folder can be written."""
    module = function.__globals__
    folder = _folder(Path(function.__code__.co_filename), module.get("__package__") or "")
    if folder is None:
        return None
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        return _ExpendableCache(function)
    except RuntimeError:  # Numba's word for "nowhere to write".
        return None
    finally:
        config.CACHE_DIR = previous


@cache
def _folder(source: Path, package: str) -> Path | None:
    """Named after `source` and all that it imports. Numba only notices edits to `source`."""
    if not source.is_file():
        return None
    packages, pending = {source: package}, [source]
    while pending:
        path = pending.pop()
        for name in _imported_names(path, packages[path]):
            if (found := _editable_module(name, package)) and found[0] not in packages:
                packages[found[0]] = found[1]
                pending.append(found[0])
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    for package_name, path in sorted((name, path) for path, name in packages.items()):
        digest.update(package_name.encode() + path.read_bytes())
    folder = _ROOT / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _imported_names(source: Path, package: str) -> list[str]:
    """All that its imports could name as a module."""
    names = []
    for statement in _imports(ast.parse(source.read_bytes()).body):
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                parts = alias.name.split(".")
                names += [".".join(parts[: end + 1]) for end in range(len(parts))]
        else:
            with suppress(ImportError):
                base = resolve_name("." * statement.level + (statement.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in statement.names)]
    return names


def _imports(nodes: Iterable[ast.AST]) -> Iterator[ast.Import | ast.ImportFrom]:
    """Those that run when the module loads, which are the only ones that a kernel can use."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _ONLY_FOR_TYPES:
            yield from _imports(node.orelse)
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            yield from _imports(ast.iter_child_nodes(node))


@cache
def _editable_module(name: str, importer: str) -> tuple[Path, str] | None:
    """Its file and package, if it is ours, the importer's own, or not an installed library."""
    top = name.partition(".")[0]
    with suppress(ImportError, ValueError):
        if top not in ("rackgym", importer.partition(".")[0]):
            outer = find_spec(top)
            if outer is None or str(outer.origin).startswith(_INSTALLED):
                return None
        spec = find_spec(name)
        if spec and str(spec.origin).endswith(".py"):
            return Path(str(spec.origin)), spec.parent or ""
    return None
