"""How far an evaluation has come, also inside a batch of episodes that takes minutes."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.shared_memory import SharedMemory
from typing import Any

from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.terminal import progress
from rackgym.timers import repeating
from rackgym.workers import Workers

_INTERVAL_S = 0.5
_COUNTS = struct.Struct("qq")


class Tally:
    """The episodes ended and steps taken in each batch that is being played.

    Local workers write to the same memory. Remote ones get a copy, so their batches count whole.
    """

    def __init__(self, memory: SharedMemory | bytearray) -> None:
        self._memory = memory

    def __getitem__(self, batch: int) -> tuple[int, int]:
        ended, steps = _COUNTS.unpack_from(self._bytes, batch * _COUNTS.size)
        return ended, steps

    @contextmanager
    def watching(self, batch: int, task: Task, slots: Array) -> Iterator[None]:
        """Count while a policy plays. It only reads arrays, so no user's code runs elsewhere."""
        finished, steps = task.simulator.finished(), task.steps

        def count() -> None:
            counts = int(finished[slots].sum()), int(steps[slots].sum())
            _COUNTS.pack_into(self._bytes, batch * _COUNTS.size, *counts)

        with repeating(count, _INTERVAL_S):
            yield
        count()

    @property
    def _bytes(self) -> Any:
        return self._memory.buf if isinstance(self._memory, SharedMemory) else self._memory


@contextmanager
def shown_tally(
    label: str, batches: Sequence[tuple[str, int]], workers: Workers
) -> Iterator[tuple[Tally, set[int]]]:
    """Show the progress of `batches`, each a policy's name and a number of episodes.

    Yields the tally for the players, and a set to put the finished batches in.
    """
    with ExitStack() as stack:
        memory: SharedMemory | bytearray = bytearray(len(batches) * _COUNTS.size)
        if not (workers.is_this_process or workers.is_remote):
            memory = SharedMemory(create=True, size=len(batches) * _COUNTS.size)
            stack.callback(memory.unlink)
        tally, done = Tally(memory), set[int]()
        show = stack.enter_context(progress(label, sum(size for _, size in batches)))
        stack.enter_context(repeating(lambda: show(*_standing(batches, tally, done)), _INTERVAL_S))
        yield tally, done


def _standing(batches: Sequence[tuple[str, int]], tally: Tally, done: set[int]) -> tuple[int, str]:
    """The episodes that have ended, and words on the first policy that is still playing."""
    ended = [size if at in done else tally[at][0] for at, (_, size) in enumerate(batches)]
    playing = next((name for at, (name, _) in enumerate(batches) if at not in done), None)
    own = [at for at, (name, _) in enumerate(batches) if name == playing]
    steps, total = sum(tally[at][1] for at in own), sum(batches[at][1] for at in own)
    words = f"{playing}: {sum(ended[at] for at in own):,} of {total:,} episodes"
    return sum(ended), (words + f", {steps:,} steps" * bool(steps)) * bool(own)
