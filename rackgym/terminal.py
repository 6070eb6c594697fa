"""Results go to stdout; progress and notices go to stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn

_PIPED_WIDTH = 250
_PIPED_PROGRESS_INTERVAL_S = 15.0
_SHOWS_PROGRESS = ContextVar("shows_progress", default=False)

log = logging.getLogger("rackgym")


def stdout() -> Console:
    """A console that prints text as it is, and does not squeeze tables when piped."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


@contextmanager
def quiet() -> Iterator[None]:
    """Within it, notices and progress are held back, and warnings are not."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields a function to call with the amount done, and any words on what is being done.

    It is a bar on a terminal, and else a rare line. Inside another one, it shows nothing.
    """
    if _SHOWS_PROGRESS.get():
        yield lambda completed, detail="": None
        return
    token = _SHOWS_PROGRESS.set(True)
    try:
        yield from _shown_progress(label, total, done)
    finally:
        _SHOWS_PROGRESS.reset(token)


def _shown_progress(label: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        words = TextColumn("{task.fields[detail]}", markup=False)
        columns = (*Progress.get_default_columns(), TimeElapsedColumn(), words)
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(label, total=total, completed=done, detail="")
            yield lambda completed, detail="": bar.update(task, completed=completed, detail=detail)
        return
    last_line_s = time.monotonic()

    def update(completed: int, detail: str = "") -> None:
        nonlocal last_line_s
        if time.monotonic() - last_line_s >= _PIPED_PROGRESS_INTERVAL_S:
            last_line_s = time.monotonic()
            percent = min(100 * completed // total, 100)
            log.info("%s: %d %%%s", label, percent, detail and f" ({detail})")

    yield update
