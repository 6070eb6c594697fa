"""Options that take either the name of something embedded or a user's file."""

from collections.abc import Iterable
from pathlib import Path

from rackgym.sim.core.errors import unknown


def refuse_misspelt_name(kind: str, path: Path, choices: Iterable[str]) -> None:
    """A path that has no suffix and does not exist was meant as one of the `choices`."""
    if not (path.suffix or path.exists()):
        raise unknown(kind, str(path), choices)
