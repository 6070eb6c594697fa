"""Compiling a subkernel only as far as its callers need.

Numba would optimise each one and make machine code of it, with all that it calls, though it only
ever runs as part of a kernel. That took half of a first run's wait.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    """A pipeline whose functions can be linked into others, but not called from Python."""

    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), name)
        return super().define_pipelines()


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    @property
    def codegen(self) -> Any:
        """Numba asks it to note an address in the machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        """The kernel that links it is optimised as a whole."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
