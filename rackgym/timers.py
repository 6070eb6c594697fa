"""Something done at intervals, while other work goes on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], None], interval_s: float) -> Iterator[None]:
    """In a thread, which has ended when the block has."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(interval_s):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
