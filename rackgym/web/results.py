"""The routes behind the results page. A request names an id from the list, never a file."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from rackgym import planning
from rackgym.agents.learned.policy_file import (
    CONFIG_FILE,
    POLICY_FILE,
    VALIDATION_FILE,
    load_policy,
)
from rackgym.envs.registry import REGISTRY, task_type
from rackgym.envs.setup import make_task
from rackgym.evaluation import report
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.stored import check_format_version, read_json
from rackgym.training import config
from rackgym.training.sweep import SWEEP_FILE, Sweep
from rackgym.web.messages import Document, as_json, reply

MAX_FOLDERS = 20_000
MAX_DEPTH = 6
SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"
_FILES_BY_KIND = {
    "evaluation": (SUMMARY_FILE, "episodes.csv"),
    "plan": (planning.PLAN_FILE,),
    "sweep": (SWEEP_FILE,),
    "run": (VALIDATION_FILE, CONFIG_FILE),
}
_KNOWN_FILES = {name for names in _FILES_BY_KIND.values() for name in names}
# A report may have come from anywhere, so it runs no script and has an origin of its own.
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Entry:
    """A folder that a rackgym command wrote."""

    id: str
    kind: str
    path: str
    modified_s: float


def routes(root: Path) -> APIRouter:
    """GET /api/results, /api/results/ID and /results/ID/report."""
    router = APIRouter()

    def find(entry_id: str) -> tuple[Entry, Path]:
        for entry, folder in _entries(root):
            if entry.id == entry_id:
                return entry, folder
        raise HTTPException(404, "there is no such result; reload the list")

    @router.get("/api/results")
    def results() -> Response:
        entries = sorted((entry for entry, _ in _entries(root)), key=lambda e: -e.modified_s)
        return reply(as_json({"folder": _printable(root), "results": entries}))

    @router.get("/api/results/{entry_id}")
    def result(entry_id: str) -> Response:
        entry, folder = find(entry_id)
        describe = {"evaluation": _evaluation, "plan": _plan, "sweep": _sweep, "run": _run}
        return reply(as_json(asdict(entry) | describe[entry.kind](folder)))

    @router.get("/results/{entry_id}/report")
    def full_report(entry_id: str) -> Response:
        path = find(entry_id)[1] / REPORT_FILE
        if not _is_plain_file(path):
            raise HTTPException(404, "this result has no report")
        return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})

    return router


def _entries(root: Path) -> Iterator[tuple[Entry, Path]]:
    sweeps = set()
    for folder, files in _walk(root):
        for kind, names in _FILES_BY_KIND.items():
            if files.keys() >= set(names) and not (kind == "run" and folder.parent in sweeps):
                if kind == "sweep":
                    sweeps.add(folder)
                path = folder.relative_to(root)
                entry_id = hashlib.sha256(os.fsencode(kind / path)).hexdigest()[:16]
                yield Entry(entry_id, kind, _printable(path), files[names[0]]), folder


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
                queue += [(Path(each), depth + 1) for each in children if each.is_dir()]
            wanted = (each for each in children if each.name in _KNOWN_FILES and each.is_file())
            yield folder, {each.name: each.stat().st_mtime for each in wanted}


def _evaluation(folder: Path) -> Document:
    summary = _stored(folder / SUMMARY_FILE, report.FORMAT_VERSION, "envs", dict)
    return {
        "command": summary.get("command"),
        "envs": summary["envs"],
        "metrics": {name: _metrics(_env_of(name, each)) for name, each in summary["envs"].items()},
        "has_report": _is_plain_file(folder / REPORT_FILE),
    }


def _env_of(name: str, summary: Any) -> str:
    """A grid names its summaries after their settings."""
    return str(summary.get("env", name)) if isinstance(summary, dict) else name


def _plan(folder: Path) -> Document:
    plan = _stored(folder / planning.PLAN_FILE, planning.FORMAT_VERSION, "answers", dict)
    shown = ("command", "heading", "find", "answers", "policies", "notes")
    has_report = _is_plain_file(folder / REPORT_FILE)
    return {name: plan.get(name) for name in shown} | {"has_report": has_report}


def _run(folder: Path) -> Document:
    run, policy = config.read_config(folder), folder / POLICY_FILE
    return run.model_dump() | {
        "metrics": _metrics(run.env),
        "curves": [{"name": run.agent, "seed": run.seed, "validations": _validations(folder)}],
        "kept_steps": load_policy(policy)[1].steps if _is_plain_file(policy) else None,
    }


def _sweep(folder: Path) -> Document:
    sweep = Sweep.read(folder)
    runs = sweep.runs(folder)
    curves = [
        {"name": name, "seed": run.seed, "validations": _validations(path)}
        for name, path, run in runs
        if not path.is_symlink() and _is_plain_file(path / VALIDATION_FILE)
    ]
    about = sweep.model_dump(include={"env", "env_options", "command"})
    return about | {"metrics": _metrics(sweep.env), "curves": curves, "num_runs": len(runs)}


def _validations(folder: Path) -> Any:
    return _stored(folder / VALIDATION_FILE, config.FORMAT_VERSION, "validations", list)[
        "validations"
    ]


def _stored(path: Path, version: int, member: str, kind: type) -> Any:
    stored = read_json(path)
    check_format_version(path, stored, version)
    if not isinstance(stored.get(member), kind):
        raise UserError(f"{path} is damaged: it has no {member}")
    return stored


def _metrics(env_id: str) -> Document:
    """What each metric means, the ranking one first. An env of the user's own may be unknown."""
    if env_id not in REGISTRY:
        return {}
    # Where they depend on the options, only a task has them.
    kind = task_type(env_id)
    declared = getattr(kind, "domain_metrics", None) or make_task(env_id, {}).domain_metrics
    return {each.name: {"meaning": each.meaning, "better": each.better} for each in declared}


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
