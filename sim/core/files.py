"""Reading users' files, and writing ours so that a crash never leaves half of one."""

import contextlib
import gzip
import hashlib
import json
import os
import time
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import pydantic_core

from rackgym.sim.core.errors import UserError

MAX_TEXT_BYTES = 2**30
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


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file, or one named `*.gz`, with every line ending as a newline."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if path.stat().st_size <= max_bytes:
            note_input(path)
            with opener(path, "rt", encoding="utf-8-sig") as file:
                text: str = file.read(max_bytes + 1)
            if len(text) <= max_bytes:
                return text
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    raise UserError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step; if anything fails, the earlier file is untouched."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON atomically. NaN and infinity become null."""
    write_atomically(path, pydantic_core.to_json(content, indent=2, inf_nan_mode="null") + b"\n")


def read_json(path: Path) -> Any:
    """The contents of a JSON file."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def check_format_version(path: Path, header: Any, known: int) -> None:
    """Refuse a stored file that a later release wrote."""
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} is damaged: it has no format version")
    if version > known:
        raise UserError(f"{path} has format version {version}; upgrade rackgym to read it")


def new_folder(chosen: Path | None, parent: Path, label: str) -> Path:
    """Create a folder for output: the `chosen` one, which must be empty, or a dated one."""
    try:
        if chosen is not None:
            chosen.mkdir(parents=True, exist_ok=True)
            if any(chosen.iterdir()):
                raise UserError(f"{chosen} is not empty, and nothing is overwritten; name another")
            return chosen
        parent.mkdir(parents=True, exist_ok=True)
        name = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
        folder, attempt = parent / name, 1
        while True:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder
            attempt += 1
            folder = parent / f"{name}-{attempt}"
    except OSError as error:
        raise UserError(f"cannot create {chosen or parent}: {error.strerror}") from None
