"""From what a user typed, such as `best-fit+reschedule` or `runs/mine`, to a policy."""

import ast
import glob
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rackgym.agents.baselines import baselines_of
from rackgym.agents.baselines.tuning import tuned_settings
from rackgym.agents.learned.policy_file import POLICY_FILE, Card, load_policy, load_trained_jobs
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy, scorer_for
from rackgym.agents.policy import Baseline, Policy
from rackgym.agents.user import load_from_file, user_policy
from rackgym.envs.registry import task_type
from rackgym.envs.setup import Setup
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options, parse_pairs

_PRETRAINED = Path(__file__).parent / "pretrained"
_LABELLED = re.compile(r"([\w.+-]+)=(.+)")
_WITH_SETTINGS = re.compile(r"(.+?)\((.*)\)")
_IN_FILE = re.compile(r"(.+\.py):(\w+)")


@dataclass(frozen=True)
class Contender:
    """A policy that is not yet bound to a task."""

    name: str
    kind: Literal["baseline", "learned", "user"]
    build: Callable[[Task], Policy]
    method: Mapping[str, Any] = field(default_factory=dict)
    """The env options that it was published or trained with."""
    add_on: Mapping[str, Any] = field(default_factory=dict)
    """The env options that its `+add_on` suffixes ask for."""
    group: str | None = None
    """Runs of one group differ only in their training seed, and share a row."""
    card: Card | None = None
    source: Path | None = None
    untrained: "Contender | None" = None
    """What a learned policy was before training."""
    trained_jobs: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The keys of the logged jobs that it trained on."""
    untuned: Baseline | None = None
    """A baseline that has yet to find its settings on the workload at hand."""
    tuned_settings: Mapping[str, Any] | None = None

    def env_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options to run it under. Only a learned policy insists on its own method."""
        layers = (given, self.method) if self.kind == "learned" else (self.method, given)
        return {**layers[0], **layers[1], **self.add_on}

    def options_in(self, setup: Setup) -> Options:
        """`env_options`, for the options that `setup` was given."""
        return setup.options.parse(self.env_options(setup.options.model_dump(exclude_unset=True)))

    def task(self, setup: Setup, num_slots: int = 1, *, record: bool = False) -> Task:
        """A task of `setup` under this policy's own method and add-ons."""
        if self.card:
            setup.refuse_changed_files(self.card.files, f"{self.name} was trained")
        return replace(setup, options=self.options_in(setup)).task(num_slots, record=record)

    def bind(self, setup: Setup, num_slots: int = 1, *, record: bool = False) -> Policy:
        """The policy on a task of its own, or the error that says why it cannot run there."""
        return self.build(self.task(setup, num_slots, record=record))

    def tuned(self, setup: Setup) -> "Contender":
        """The same, with its settings found and fixed, so that no worker searches again."""
        if self.untuned is None:
            return self
        settings = tuned_settings(self.untuned, self.task(setup))
        found = _from_baseline(self.name, self.untuned, settings.model_dump())
        chosen = settings.model_dump(exclude_none=True)
        return replace(self, build=found.build, untuned=None, tuned_settings=chosen)


def pretrained_files(env_id: str) -> dict[str, Path]:
    """The policies that ship with rackgym, by agent."""
    return {path.stem: path for path in sorted((_PRETRAINED / env_id).glob("*.safetensors"))}


def resolve(env_id: str, policy: Any) -> Contender:
    """One policy: a name, a run folder, `file.py:Name`, or a Python object."""
    contenders = resolve_group(env_id, policy)
    if len(contenders) > 1:
        raise UserError(f"{policy} names {len(contenders)} runs, and one is needed here")
    return contenders[0]


def resolve_group(env_id: str, policy: Any) -> list[Contender]:
    """Like `resolve`, but `label=pattern` may name several runs."""
    if isinstance(policy, Contender):
        return [policy]
    if not isinstance(policy, str | os.PathLike):
        name = getattr(policy, "__name__", type(policy).__name__)
        return [_from_object(env_id, name, policy, {})]
    text = os.fspath(policy).strip()
    if Path(text).exists() or not (labelled := _LABELLED.fullmatch(text)):
        return [_from_text(env_id, text)]
    label, pattern = labelled.groups()
    if not any(character in pattern for character in "*?["):
        return [replace(_from_text(env_id, pattern), name=label)]
    runs = [_from_text(env_id, path) for path in sorted(glob.glob(pattern))]  # noqa: PTH207
    if not runs:
        raise UserError(f"no run matches {pattern}")
    return [replace(run, name=f"{label}/{run.name}", group=label) for run in runs]


def resolve_teacher(
    env_id: str, policy: str, settings: Mapping[str, Any] | None = None
) -> tuple[Contender, Callable[[Task], Policy]]:
    """A teacher with any tuned `settings`, and a builder that checks that it picks candidates."""
    teacher = resolve(env_id, policy)
    if settings and teacher.untuned:
        fixed = _from_baseline(teacher.name, teacher.untuned, settings)
        teacher = replace(teacher, build=fixed.build, untuned=None)

    def build(task: Task) -> Policy:
        built = teacher.build(task)
        if not built.has_candidate_route:
            raise UserError(f"{teacher.name} cannot teach: it does not pick among the candidates")
        return built

    return teacher, build


def _from_text(env_id: str, text: str) -> Contender:
    known = baselines_of(env_id).keys() | pretrained_files(env_id).keys()
    if text not in known and Path(text).exists():
        return _from_policy_file(env_id, Path(text), {})
    rest, plus, suffix = text.rpartition("+")
    if plus and re.fullmatch(r"[\w-]+", suffix):
        # Weights that were trained beside the add-on ship under the whole name.
        path = pretrained_files(env_id).get(text)
        base = _pretrained(env_id, rest, path, {}) if path else _from_text(env_id, rest)
        return _with_add_on(env_id, base, suffix)
    name, pairs = match.groups() if (match := _WITH_SETTINGS.fullmatch(text)) else (text, "")
    settings = parse_pairs(pairs)
    if baseline := baselines_of(env_id).get(name):
        return _from_baseline(text, baseline, settings)
    if path := pretrained_files(env_id).get(name):
        return _pretrained(env_id, name, path, settings)
    if in_file := _IN_FILE.fullmatch(name):
        source = load_from_file(Path(in_file[1]), in_file[2])
        literals = {setting: _literal(value) for setting, value in settings.items()}
        return _from_object(env_id, in_file[2] + text.removeprefix(name), source, literals)
    if Path(name).exists():
        return _from_policy_file(env_id, Path(name), settings)
    if os.sep in name or name.endswith(".safetensors"):
        raise UserError(f"there is no run folder or policy file {name}")
    raise unknown(f"{env_id} policy", name, sorted(known))


def _pretrained(env_id: str, name: str, path: Path, settings: Mapping[str, str]) -> Contender:
    return replace(_from_policy_file(env_id, path, settings), name=name, source=None)


def _with_add_on(env_id: str, contender: Contender, suffix: str) -> Contender:
    add_ons = task_type(env_id).add_ons
    if suffix not in add_ons:
        raise unknown(f"{env_id} add-on", suffix, add_ons)
    untrained = contender.untrained and _with_add_on(env_id, contender.untrained, suffix)
    add_on = {**contender.add_on, **add_ons[suffix]}
    return replace(contender, name=f"{contender.name}+{suffix}", add_on=add_on, untrained=untrained)


def _from_baseline(name: str, baseline: Baseline, settings: Mapping[str, Any]) -> Contender:
    parsed = baseline.settings_type.parse(settings, baseline.name)
    untuned = baseline if baseline.tune and not settings else None

    def build(task: Task) -> Policy:
        if reason := baseline.unfit(task):
            raise UserError(f"{name} cannot run here: {reason}")
        return baseline.build(task, tuned_settings(untuned, task) if untuned else parsed)

    return Contender(name, "baseline", build, baseline.method, untuned=untuned)


def _from_object(env_id: str, name: str, source: Any, settings: Mapping[str, Any]) -> Contender:
    method, allowed = getattr(source, "env_options", {}), task_type(env_id).method_options
    for option in method.keys() - set(allowed):
        raise UserError(
            f"{name} sets {option} in env_options, but all policies must meet the same env: give "
            f"it to the evaluation. A policy may set only: {', '.join(allowed) or 'nothing'}"
        )
    build = partial(user_policy, name=name, source=source, settings=settings)
    return Contender(name, "user", build, method)


def _from_policy_file(env_id: str, path: Path, settings: Mapping[str, str]) -> Contender:
    file = path / POLICY_FILE if path.is_dir() else path
    if not file.exists():
        raise UserError(f"{path} is not a run folder: it has no {POLICY_FILE}")
    scorer, card = load_policy(file)
    name = file.resolve().parent.name if file.name == POLICY_FILE else file.stem
    if card.env != env_id:
        raise UserError(f"{path} was made for {card.env}, not {env_id}")
    for setting in settings.keys() - {"teacher"}:
        raise unknown("setting", setting, ["teacher"])
    teacher, teach = None, None
    if card.teacher is not None:
        if "teacher" not in settings and ".py:" in card.teacher:
            raise UserError(
                f"{path} needs its teacher's code, which a policy file may not run by itself; "
                f"name it as '{path}(teacher={card.teacher})'"
            )
        named = settings.get("teacher", card.teacher)
        teacher, teach = resolve_teacher(env_id, named, card.teacher_settings)

    def build(scorer: Scorer, task: Task) -> Policy:
        scorer = scorer_for(task, name, scorer, card)
        return LearnedPolicy(task, [scorer], teach(task) if teach else None)

    start = teacher.build if teacher else partial(build, scorer.without_learning())
    untrained = Contender(f"{name} untrained", "learned", start, card.method)
    trained = partial(build, scorer)
    return Contender(
        name,
        "learned",
        trained,
        card.method,
        card=card,
        source=file.parent,
        untrained=untrained,
        trained_jobs=load_trained_jobs(file),
    )


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    return text
