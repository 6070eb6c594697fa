"""Using every core. Kernels release Python's lock, so threads do."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import numba

from rackgym.envs.compiled import CompiledTask
from rackgym.envs.task import Task

Job = TypeVar("Job")
Result = TypeVar("Result")


def threads_for(task: Task) -> int:
    """One for each core, unless the task's steps run Python, which may not be safe in threads."""
    is_compiled = isinstance(task, CompiledTask) and task.plays_in_one_kernel
    return int(numba.config.NUMBA_NUM_THREADS) if is_compiled else 1


def spread(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int
) -> Iterator[Result]:
    """Like `map`. With one thread, it is the caller's."""
    if threads == 1:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, jobs)


class PerThread(threading.local, Generic[Result]):
    """Each thread that reads `own` has one for itself."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self.own = make()
