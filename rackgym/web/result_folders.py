"""The search for folders that a rackgym command wrote."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rackgym.agents.learned.policy_file import CONFIG_FILE, POLICY_FILE, VALIDATION_FILE
from rackgym.planning import PLAN_FILE
from rackgym.training.progress import CHECKPOINT_FILE, PROGRESS_FILE
from rackgym.training.sweep import SWEEP_FILE

MAX_FOLDERS = 20_000
MAX_DEPTH = 6
SUMMARY_FILE, REPORT_FILE, COMMAND_FILE = "summary.json", "report.html", "command.txt"
# Each kind's files, and how many of them mark a folder. A run may be killed before it has all.
_KINDS = {
    "evaluation": ({SUMMARY_FILE, "episodes.csv"}, 2),
    "plan": ({PLAN_FILE}, 1),
    "sweep": ({SWEEP_FILE}, 1),
    "run": ({CONFIG_FILE, VALIDATION_FILE, POLICY_FILE, PROGRESS_FILE, CHECKPOINT_FILE}, 2),
    "report": ({REPORT_FILE, COMMAND_FILE}, 2),
}
_KNOWN_FILES = {name for names, _ in _KINDS.values() for name in names}


@dataclass(frozen=True)
class Found:
    """Such a folder. Two are equal if nothing in it has changed in between."""

    id: str
    kind: str
    path: str
    """From the root, as it is shown."""
    folder: Path
    files: dict[str, float]
    """When each of its known files changed. A link is no file."""
    sweep_id: str | None
    members: list["Found"] = field(default_factory=list)
    """A sweep's runs and evaluations."""


def search(root: Path) -> dict[str, Found]:
    """All of them, by id."""
    found: dict[str, Found] = {}
    sweeps: dict[Path, Found] = {}
    for folder, files in _walk(root):
        kinds = (kind for kind, (names, n) in _KINDS.items() if len(names & files.keys()) >= n)
        if kind := next(kinds, None):
            path, sweep = folder.relative_to(root), sweeps.get(folder.parent)
            key = hashlib.sha256(os.fsencode(kind / path)).hexdigest()[:16]
            sweep_id = sweep.id if sweep else None
            found[key] = Found(key, kind, printable(path), folder, files, sweep_id)
            if kind == "sweep":
                sweeps[folder] = found[key]
            if sweep:
                sweep.members.append(found[key])
    return found


def printable(path: Path) -> str:
    """A path as text, whatever its bytes."""
    return os.fsencode(path).decode(errors="replace")


def _walk(root: Path) -> Iterator[tuple[Path, dict[str, float]]]:
    """Each folder, shallowest first, and when each of its known files changed. Follows no link."""
    queue, visited = deque([(root, 0)]), 0
    while queue and (visited := visited + 1) <= MAX_FOLDERS:
        folder, depth = queue.popleft()
        with suppress(OSError), os.scandir(folder) as listing:
            children = [each for each in listing if not each.is_symlink() and each.name[0] != "."]
            if any(each.name in ("pyvenv.cfg", "conda-meta") for each in children):
                continue
            if depth < MAX_DEPTH:
                queue += sorted((Path(each), depth + 1) for each in children if each.is_dir())
            wanted = (each for each in children if each.name in _KNOWN_FILES and each.is_file())
            yield folder, {each.name: each.stat().st_mtime for each in wanted}
