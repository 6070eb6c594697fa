"""Spreads independent jobs over local processes or a Dask cluster, through one code path."""

import multiprocessing
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

import cloudpickle

from rackgym.agents.threads import using_threads
from rackgym.sim.core.errors import UserError, missing_extra, whole_number

Result = TypeVar("Result")

MAX_WORKERS = 1024
_ATTEMPTS = 3
_CONNECT_TIMEOUT_S = 10
_kept = threading.local()


class Workers:
    """`count` processes, or the cluster at `dask_address`. Otherwise jobs run in this process."""

    def __init__(self, count: int | None = None, dask_address: str | None = None) -> None:
        self.count = whole_number("workers", 1 if count is None else count, 1, MAX_WORKERS)
        self._threads = using_threads(count)  # For what this process does itself, such as tuning.
        self.is_remote = dask_address is not None
        self._pool: Executor | None = None
        self._client: Any = _connect(dask_address) if dask_address else None
        if self._client:
            self.count = max(len(self._client.nthreads()), 1)

    def __enter__(self) -> Self:
        self._threads.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.__exit__(None, None, None)
        self._stop_pool()
        if self._client:
            self._client.close()

    @property
    def is_this_process(self) -> bool:
        """Whether jobs stay here."""
        return self.count == 1 and not self.is_remote

    def run(
        self, function: Callable[..., Result], shared: Any, jobs: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Result]]:
        """Yield (index, `function(shared, *job)`) as jobs finish. A dead worker's are run again.

        Each worker keeps one copy of `shared`, so it may hold a cache.
        """
        if self.is_this_process:
            yield from enumerate(function(shared, *job) for job in jobs)
            return
        # Pickling by value lets workers run code that they cannot import.
        key, common = uuid.uuid4().hex, cloudpickle.dumps((function, shared))
        if self._client:
            common = self._client.submit(bytes, common, pure=False)  # So that it is sent once.
        remaining = {index: cloudpickle.dumps(job) for index, job in enumerate(jobs)}
        for _ in range(_ATTEMPTS):
            try:
                submit = self._executor().submit
                futures = {submit(_run, key, common, job): at for at, job in remaining.items()}
                for future in as_completed(futures):
                    yield futures[future], future.result()
                    del remaining[futures[future]]
                return
            except BrokenProcessPool:  # Dask retries by itself.
                self._stop_pool()
        raise UserError(f"worker processes died {_ATTEMPTS} times; is there enough memory?")

    def _executor(self) -> Executor:
        if self._client:
            executor: Executor = self._client.get_executor(pure=False)
            return executor
        if self._pool is None:
            # Forking would copy the threads and locks of torch and Numba.
            spawn = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self.count, spawn, _end_with_parent)
        return self._pool

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("distributed", "a Dask cluster") from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _end_with_parent() -> None:
    """Otherwise a killed command would leave its workers waiting for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(key: str, common: bytes, job: bytes) -> Any:
    if getattr(_kept, "key", None) != key:
        _kept.key, (_kept.function, _kept.shared) = key, cloudpickle.loads(common)
    with using_threads(1):
        return _kept.function(_kept.shared, *cloudpickle.loads(job))
