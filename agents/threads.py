"""Using every core. Kernels release Python's lock, so threads do."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from rackgym.envs.task import Task

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_SHARED_BYTES = 2**31
_wanted: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Within it, use so many in place of one for each core. None changes nothing."""
    earlier = _wanted.set(count or _wanted.get())
    try:
        yield
    finally:
        _wanted.reset(earlier)


def threads_for(task: "Task") -> int:
    """How many may each play a task like this one."""
    from numba import config  # It counts the cores that this process may use.

    from rackgym.sim.core.simulator import bytes_in

    if not getattr(task, "is_thread_safe", False):
        return 1
    # Every simulator has its own tables, which for a large feeder are large.
    room = _MOST_SHARED_BYTES // (1 + bytes_in(getattr(task.simulator, "shared", ())))
    return max(min(_wanted.get() or int(config.NUMBA_NUM_THREADS), room), 1)


def spread(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int
) -> Iterator[Result]:
    """Like `map`. With one thread, it is the caller's."""
    if threads == 1:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(threads, initializer=_wanted.set, initargs=(1,)) as pool:
        yield from pool.map(function, jobs)


class PerThread(threading.local, Generic[Result]):
    """Each thread that reads `own` has one for itself."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self.own = make()
