"""Spreads independent jobs over processes. Results come back in order, whoever ran them."""

import multiprocessing
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

import cloudpickle

from rackgym.sim.core.errors import UserError

Result = TypeVar("Result")
Shared = TypeVar("Shared")

_ATTEMPTS = 3
_kept: dict[str, Any] = {}


class Workers:
    """`count` processes; with one, jobs run in this process."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._executor: ProcessPoolExecutor | None = None

    @classmethod
    @contextmanager
    def reuse(cls, workers: "int | Workers") -> Iterator["Workers"]:
        """The given workers, or that many for the length of the block."""
        if isinstance(workers, Workers):
            yield workers
            return
        started = cls(workers)
        try:
            yield started
        finally:
            started.close()

    def share(self, value: Shared) -> Shared:
        """A job argument of which each worker keeps one copy, so that it can hold a cache."""
        return value if self.count == 1 else _Kept(value)  # type: ignore[return-value]

    def map(self, function: Callable[..., Result], jobs: Sequence[Any]) -> Iterator[Result]:
        """`function(*job)` for each job. Those of a worker that dies are run again."""
        if self.count == 1:
            yield from (function(*job) for job in jobs)
            return
        payloads = [cloudpickle.dumps((function, job)) for job in jobs]
        done = 0
        for _ in range(_ATTEMPTS):
            try:
                for result in self._started().map(_run, payloads[done:]):
                    done += 1
                    yield result
                return
            except BrokenProcessPool:
                self.close()
        raise UserError(f"worker processes died {_ATTEMPTS} times; is there enough memory?")

    def close(self) -> None:
        """Stop the processes."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None

    def _started(self) -> ProcessPoolExecutor:
        # Forking would copy threads and locks of torch and Numba.
        spawn = multiprocessing.get_context("spawn")
        self._executor = self._executor or ProcessPoolExecutor(self.count, spawn)
        return self._executor


class _Kept:
    def __init__(self, value: Any) -> None:
        self.key, self.value = uuid.uuid4().hex, value

    def __reduce__(self) -> tuple[Any, ...]:
        return _keep, (self.key, self.value)


def _keep(key: str, value: Any) -> Any:
    if key not in _kept:
        _kept.clear()
    return _kept.setdefault(key, value)


def _run(payload: bytes) -> Any:
    function, job = cloudpickle.loads(payload)
    return function(*job)
