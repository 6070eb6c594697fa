"""Where runs and results go."""

import contextlib
import time
from pathlib import Path

from rackgym.sim.core.errors import UserError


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
