"""What the page shows of each kind of folder. A damaged file costs only its own part."""

import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from rackgym.agents.learned.policy_file import (
    CONFIG_FILE,
    POLICY_FILE,
    VALIDATION_FILE,
    load_arrays,
    load_policy,
)
from rackgym.evaluation.validations import Validations
from rackgym.planning import PLAN_FILE
from rackgym.records import date_in_names
from rackgym.terminal import log
from rackgym.training.config import read_config
from rackgym.training.progress import CHECKPOINT_FILE, PROGRESS_FILE, Progress
from rackgym.training.sweep import SWEEP_FILE, Sweep
from rackgym.web.messages import Document
from rackgym.web.result_files import ReportHead, StoredPlan, Summary, read_command
from rackgym.web.result_folders import COMMAND_FILE, REPORT_FILE, SUMMARY_FILE, Found, printable

Part = TypeVar("Part")
_IN_THE_LIST = (
    *("id", "kind", "path", "modified_s", "created_s", "is_dated", "sweep_id", "command"),
    *("title", "env_ids", "names", "score", "state", "done_pct", "problems", "has_report", "runs"),
)


class _Reader:
    """Reads a folder's files one by one, and notes those that fail."""

    def __init__(self, found: Found) -> None:
        self.found = found
        self.problems: list[str] = []

    def read(self, name: str, parse: Callable[[Path], Part], loss: str) -> Part | None:
        if name not in self.found.files:
            return None
        try:
            return parse(self.found.folder)
        except Exception as error:  # Whatever is wrong with one file, the others still show.
            log.info("%s", error)
            is_later = "upgrade rackgym" in str(error)
            cause = "needs a later release of rackgym" if is_later else "is damaged"
            self.problems.append(f"{name} {cause}, so {loss}.")
            return None


def contents(found: Found, members: Sequence[Document]) -> Document:
    """All that is shown of a folder, given the same for its members."""
    reader = _Reader(found)
    own = _sweep(reader, members) if found.kind == "sweep" else _KINDS[found.kind](reader)
    created: datetime | None = own.pop("created", None) or date_in_names(found.folder)
    return {
        "id": found.id,
        "kind": found.kind,
        "path": found.path,
        "sweep_id": found.sweep_id,
        "modified_s": max(found.files.values()),
        "created_s": created.timestamp() if created else min(found.files.values()),
        "is_dated": created is not None,
        "has_report": REPORT_FILE in found.files,
        "problems": reader.problems,
        "env_ids": [],
        "names": [],
    } | own


def entry(document: Document) -> Document:
    """As much of the contents as a list needs."""
    return {name: document[name] for name in _IN_THE_LIST if name in document}


def _evaluation(reader: _Reader) -> Document:
    summary = reader.read(SUMMARY_FILE, Summary.read, "the tables are missing")
    if summary is None:
        return _report(reader)
    envs = {name: table.env or name for name, table in summary.envs.items()}
    return summary.model_dump() | {
        "env_of": envs,
        "metrics": {name: table.metrics for name, table in summary.envs.items()},
        "env_ids": list(dict.fromkeys(envs.values())),
        "names": list({name: 0 for table in summary.envs.values() for name in table.policies}),
        # JavaScript would move a name such as 2 to the front of an object.
        "order": {name: list(table.policies) for name, table in summary.envs.items()},
        "score": _leader(summary),
    }


def _leader(summary: Summary) -> Document | None:
    """The policy with the best mean, where one figure ranks them all."""
    if summary.suite:
        scores = {name: each.score_pct.mean for name, each in summary.suite.entries.items()}
        known = {name: score for name, score in scores.items() if score is not None}
        best = max(known, key=known.__getitem__, default="")
        return _score("suite score %", known.get(best), best)
    table, *others = summary.envs.values()
    # An oracle, or one that breaks a rule, may have a better mean.
    best, policy = min(table.policies.items(), key=lambda named: named[1].is_marked_baseline)
    estimate = policy.metrics.get(table.ranked_by)
    return None if others else _score(table.ranked_by, estimate and estimate.mean, best)


def _plan(reader: _Reader) -> Document:
    plan = reader.read(PLAN_FILE, StoredPlan.read, "the answers are missing")
    if plan is None:
        return _report(reader)
    policy, answer = next(iter(plan.answers.items()))
    listed = {"title": plan.heading, "env_ids": [plan.env], "names": list(plan.answers)}
    return plan.model_dump() | listed | {"score": _score(plan.find, answer, policy)}


def _report(reader: _Reader) -> Document:
    head = reader.read(REPORT_FILE, ReportHead.read, "its title is missing")
    command = reader.read(COMMAND_FILE, read_command, "the command is missing")
    return (head.model_dump() if head else {}) | {"command": command}


def _run(reader: _Reader) -> Document:
    config = reader.read(CONFIG_FILE, read_config, "the options are missing")
    stored = reader.read(VALIDATION_FILE, Validations.read, "the curve is missing")
    policy = reader.read(POLICY_FILE, lambda at: load_policy(at / POLICY_FILE)[1], "it cannot play")
    progress = reader.read(PROGRESS_FILE, Progress.read, "its progress may be understated")
    run: Document = {"kept_steps": policy and policy.steps, "curves": [], "metrics": {}}
    if known := config or policy:
        run |= {name: getattr(known, name) for name in ("env", "agent", "seed", "command")}
        run |= {"env_ids": [known.env], "names": [known.agent]}
    run |= config.model_dump() if config else {}

    total = run.get("agent_options", {}).get("steps")
    validated = stored.steps if stored else 0
    steps = progress.done if progress else validated
    is_finished = isinstance(total, int) and (validated if stored else steps) >= total
    run |= _state(progress, is_finished if isinstance(total, int) else None)
    if run["state"] == "stopped":
        saved = reader.read(CHECKPOINT_FILE, _checkpoint_steps, "the run cannot be resumed")
        steps = max(steps, saved or 0)
        if CHECKPOINT_FILE not in reader.found.files or (saved is not None and policy):
            run["resume"] = _resume("train", reader.found)
    run |= {"steps": steps, "total_steps": total, "done_pct": _percent(steps, total, is_finished)}

    if stored:
        kept = next((row for row in stored.validations if row["steps"] == run["kept_steps"]), {})
        curve = {"name": run.get("agent"), "seed": run.get("seed"), "env": run.get("env")}
        curve |= {"ranking": stored.ranking, "total_steps": total}
        run["curves"] = [curve | stored.model_dump(include={"validations", "baselines"})]
        run["metrics"] = stored.metrics
        run["score"] = _score(stored.ranking, kept.get(stored.ranking))
    return run


def _sweep(reader: _Reader, members: Sequence[Document]) -> Document:
    sweep = reader.read(SWEEP_FILE, Sweep.read, "the options are missing")
    progress = reader.read(PROGRESS_FILE, Progress.read, "its date may be wrong")
    found = reader.found
    planned = {path: name for name, path, _ in sweep.runs(found.folder)} if sweep else {}
    runs: list[Document] = []
    reports = []
    for member, each in zip(found.members, members, strict=True):
        if member.kind == "run":
            name = Path(member.path).name
            runs.append(each | {"variant": planned.get(member.folder, name)})
            reader.problems += [f"{name}: {text}" for text in each["problems"]]
        else:
            reports.append(entry(each))
    reports.sort(key=lambda each: -each["created_s"])
    is_finished = len(runs) >= len(planned) and bool(reports)
    shown = _state(progress, is_finished if sweep else None)
    if sweep:
        agents = {config.agent: 0 for each in sweep.variants.values() for config in each}
        shown |= sweep.model_dump(include={"env", "env_options", "command"})
        shown |= {"env_ids": [sweep.env], "names": list(agents), "num_runs": len(planned)}
    return shown | {
        "done_pct": _percent(len(runs), len(planned), is_finished),
        "resume": _resume("sweep", found) if shown["state"] == "stopped" else None,
        "score": reports[0].get("score") if reports else None,
        "metrics": {name: each for run in runs for name, each in run["metrics"].items()},
        "curves": [curve | {"name": run["variant"]} for run in runs for curve in run["curves"]],
        "runs": [entry(run) | {"variant": run["variant"], "seed": run.get("seed")} for run in runs],
        "reports": reports,
    }


def _state(progress: Progress | None, is_finished: bool | None) -> Document:
    """It is unknown where nothing says how much work was planned."""
    ended = {True: "finished", False: "stopped", None: None}[is_finished]
    state = "training" if progress and progress.is_alive else ended
    return {"state": state, "created": progress and progress.created}


def _percent(done: int, total: Any, is_finished: bool) -> int | None:
    if not (isinstance(total, int) and total):
        return None
    return 100 if is_finished else min(100 * done // total, 99)


def _checkpoint_steps(folder: Path) -> int:
    return int(load_arrays(folder / CHECKPOINT_FILE)[1]["steps"])


def _resume(command: str, found: Found) -> str:
    return shlex.join(["rackgym", command, "--resume", printable(found.folder.absolute())])


def _score(metric: str, value: Any, policy: str | None = None) -> Document | None:
    return None if value is None else {"metric": metric, "value": value, "policy": policy}


_KINDS = {"evaluation": _evaluation, "plan": _plan, "run": _run, "report": _report}
