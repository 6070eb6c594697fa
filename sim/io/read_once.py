"""Lets a command that sets up an env many times parse each large file only once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from rackgym.sim.io.inputs import note_input, recording_inputs

Parsed = TypeVar("Parsed")

_KEPT: ContextVar[dict[object, Any] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_what_is_read() -> Iterator[None]:
    """Inside the block, `read_once` remembers."""
    token = _KEPT.set({})
    try:
        yield
    finally:
        _KEPT.reset(token)


def read_once(reader: Callable[..., Parsed], *arguments: Any) -> Parsed:
    """`reader(*arguments)`, whose result nobody may change."""
    kept, key = _KEPT.get(), (reader, repr(arguments))
    if kept is None:
        return reader(*arguments)
    if key not in kept:
        with recording_inputs() as files:
            kept[key] = reader(*arguments), files
    parsed: Parsed
    parsed, files = kept[key]
    for path in files:  # So that a file that has changed since is refused.
        note_input(Path(path))
    return parsed
