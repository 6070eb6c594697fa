"""The files that rackgym stores. Each has a version, and a crash never leaves half of one."""

import json
import os
from pathlib import Path
from typing import Any

import pydantic_core

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_text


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
