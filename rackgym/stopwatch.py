"""CPU time that leaves out compiling kernels and loading them from the cache."""

import threading
import time
from typing import Any

from numba.core import event


class _Compiler(event.Listener, threading.local):  # type: ignore[misc]
    depth = 0
    cpu_s = 0.0

    def on_start(self, event: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            self.cpu_s -= time.thread_time()

    def on_end(self, event: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.cpu_s += time.thread_time()


_COMPILER = _Compiler()
event.register("numba:compiler_lock", _COMPILER)


def running_cpu_s() -> float:
    """This thread's CPU seconds so far. Only differences mean anything."""
    return time.thread_time() - _COMPILER.cpu_s
