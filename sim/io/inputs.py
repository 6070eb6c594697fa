"""Reading users' files, and knowing them by their contents."""

import contextlib
import gzip
import hashlib
import tomllib
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rackgym.sim.core.errors import UserError

MAX_TEXT_BYTES = 2**30
MAX_TOML_BYTES = 16 * 2**20
_OPENING_CHARACTERS = 16
_PACKAGE = Path(__file__).resolve().parents[1]  # Its own data files are no inputs.
_INPUTS: ContextVar[dict[str, str] | None] = ContextVar("inputs", default=None)


@contextlib.contextmanager
def recording_inputs() -> Iterator[dict[str, str]]:
    """Collects the SHA-256 of each file that is read inside the block, by absolute path."""
    inputs: dict[str, str] = {}
    token = _INPUTS.set(inputs)
    try:
        yield inputs
    finally:
        _INPUTS.reset(token)


def note_input(path: Path) -> None:
    """Readers that bypass `read_text` call this, so that a run knows the file by its contents."""
    inputs = _INPUTS.get()
    if inputs is not None and path.is_file() and _PACKAGE not in path.resolve().parents:
        with path.open("rb") as file:
            inputs[str(path.resolve())] = hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    """A UTF-8 file, or one named `*.gz`, with every line ending as a newline."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if path.stat().st_size <= max_bytes:
            note_input(path)
            with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
                text: str = file.read(max_bytes + 1)
            if text.count("\0", 0, _OPENING_CHARACTERS) > 1:  # As in UTF-16.
                raise UnicodeError
            if len(text) <= max_bytes:
                return text
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    raise UserError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")


def read_free_text(path: Path) -> str:
    """A log or series. Its names are in whatever encoding each user had, and must not stop it."""
    text = read_text(path, errors="replace")
    if not text or text.isspace():
        raise UserError(f"{path} is empty")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    """The contents of a user's TOML file."""
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: {error}") from None
