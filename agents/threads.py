"""Using every core. Kernels release Python's lock, so threads do."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

if TYPE_CHECKING:
    from rackgym.envs.task import Task
    from rackgym.sim.core.arrays import Array
    from rackgym.sim.core.streams import Episode

Job = TypeVar("Job")
Result = TypeVar("Result")
Map: TypeAlias = Callable[..., Iterator[Any]]

_MOST_SHARED_BYTES = 2**31
_wanted: ContextVar[int | None] = ContextVar("threads", default=None)
_turn_to_start = threading.Lock()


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

    if not getattr(task, "is_thread_safe", False):
        return 1
    # Every simulator has its own tables, which for a large feeder are large.
    room = _MOST_SHARED_BYTES // (1 + _bytes_in(getattr(task.simulator, "shared", ())))
    return max(min(_wanted.get() or int(config.NUMBA_NUM_THREADS), room), 1)


def spread(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int
) -> Iterator[Result]:
    """Like `map`. With one thread, it is the caller's."""
    with lasting_threads(threads) as mapped:
        yield from mapped(function, jobs)


@contextmanager
def lasting_threads(count: int) -> Iterator[Map]:
    """`spread`, for many short rounds. A new thread is slow to find a free core."""
    if count == 1:
        yield map
        return
    with ThreadPoolExecutor(count, initializer=_wanted.set, initargs=(1,)) as pool:
        yield pool.map


def begin_episodes(task: "Task", episodes: Sequence["Episode"]) -> "Array":
    """In the first slots, which it returns.

    Threads take turns at quick starts. They would hand Python's lock over at every NumPy call.
    """
    with _turn_to_start if task.simulator.starts_quickly else nullcontext():
        for slot, episode in enumerate(episodes):
            task.reset(slot, episode)
    return task.all_slots[: len(episodes)]


class Piles(Generic[Job]):
    """Jobs that go faster one after another in one thread, for several threads to take."""

    def __init__(self, piles: Iterable[Iterable[Job]]) -> None:
        self._piles, self._lock = [deque(pile) for pile in piles], threading.Lock()
        self._untouched = iter(self._piles)
        self._held: PerThread[deque[Job]] = PerThread(deque)

    def take(self) -> Job:
        """From this thread's pile; or else from a new one; or else from the highest."""
        with self._lock:
            if not self._held.own:
                self._held.own = next(self._untouched, deque()) or max(self._piles, key=len)
            return self._held.own.popleft()


class PerThread(threading.local, Generic[Result]):
    """Each thread that reads `own` has one for itself."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self.own = make()


def _bytes_in(arrays: Any) -> int:
    return (
        sum(map(_bytes_in, arrays)) if isinstance(arrays, tuple) else getattr(arrays, "nbytes", 0)
    )
