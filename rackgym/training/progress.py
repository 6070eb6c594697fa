"""`progress.json`, from which a reader tells work that goes on from work that was killed."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from rackgym.records import date_in_names, now, read_record
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.stored import write_json
from rackgym.timers import repeating

FORMAT_VERSION = 1
PROGRESS_FILE, CHECKPOINT_FILE = "progress.json", "checkpoint.safetensors"
BEAT_S = 2
SILENCE = timedelta(seconds=10)
"""After this long without a beat, the process is taken for dead."""


class Progress(BaseModel):
    """How far a run or a sweep has come."""

    format_version: int = FORMAT_VERSION
    created: AwareDatetime
    """When it first began. Resuming keeps this."""
    updated: AwareDatetime
    has_ended: bool
    """A process that is killed cannot say so."""
    done: int
    """A run's steps, or a sweep's runs."""

    @classmethod
    def read(cls, folder: Path) -> "Progress":
        """That of a folder."""
        return read_record(folder / PROGRESS_FILE, cls, FORMAT_VERSION)

    @property
    def is_alive(self) -> bool:
        """Whether a process is at work on it."""
        return not self.has_ended and now() - self.updated < SILENCE


def how_to_watch(folder: Path) -> str:
    """A sentence for the user."""
    return f"Watch it with rackgym serve, or: tensorboard --logdir {shlex.quote(str(folder))}"


@contextmanager
def heartbeat(folder: Path, done: Callable[[], int]) -> Iterator[None]:
    """Keep the folder's progress fresh. A thread does it, since one step may take minutes."""
    try:
        created = Progress.read(folder).created
    except UserError:
        created = date_in_names(folder) or now()

    def write(has_ended: bool = False) -> None:
        progress = Progress(created=created, updated=now(), has_ended=has_ended, done=done())
        with suppress(UserError):  # A full disk is reported by the files that matter.
            write_json(folder / PROGRESS_FILE, progress)

    write()
    try:
        with repeating(write, BEAT_S):
            yield
    finally:
        write(has_ended=True)
