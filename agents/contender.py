"""From what a user typed, such as `best-fit+reschedule` or `runs/mine`, to a policy."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rackgym.agents import policy_name
from rackgym.agents.baselines import baselines_of
from rackgym.agents.learned.binding import policy_of
from rackgym.agents.learned.own_scorer import OwnScorer
from rackgym.agents.learned.policy_file import (
    POLICY_FILE,
    load_policy,
    load_trained_jobs,
)
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import scorer_for
from rackgym.agents.linear import LINEAR, linear_spec
from rackgym.agents.own_code import CODE_OF_RUNS, OwnCode
from rackgym.agents.policy import Policy
from rackgym.agents.policy_spec import PolicySpec, baseline_spec
from rackgym.agents.search import Search
from rackgym.agents.user import load_from_file, user_policy
from rackgym.envs.registry import task_type
from rackgym.envs.task import Task
from rackgym.sim.core.errors import UserError, unknown

_PRETRAINED = Path(__file__).parent / "pretrained"


def pretrained_files(env_id: str) -> dict[str, Path]:
    """The policies that ship with rackgym, by agent."""
    return {path.stem: path for path in sorted((_PRETRAINED / env_id).glob("*.safetensors"))}


def resolve(env_id: str, policy: Any) -> PolicySpec:
    """One policy: a name, a run folder, `file.py:Name`, or a Python object."""
    specs = resolve_group(env_id, policy)
    if len(specs) > 1:
        raise UserError(f"{policy} names {len(specs)} runs, and one is needed here")
    return specs[0]


def resolve_group(env_id: str, policy: Any) -> list[PolicySpec]:
    """Like `resolve`, but `label=pattern` may name several runs."""
    if isinstance(policy, PolicySpec):
        return [policy]
    if not isinstance(policy, str | os.PathLike):
        name = getattr(policy, "__name__", type(policy).__name__)
        return [_from_object(env_id, name, policy, {})]
    text = policy_name.checked(os.fspath(policy))
    label, pattern = policy_name.split_label(text)
    if not label or _exists(text):
        return [_from_text(env_id, text)]
    if not any(character in pattern for character in "*?["):
        return [replace(_from_text(env_id, pattern), name=label)]
    runs = [_from_text(env_id, path) for path in _matching(pattern)]
    if not runs:
        raise UserError(f"no run matches {pattern}")
    return [replace(run, name=f"{label}/{run.name}", group=label) for run in runs]


def _matching(pattern: str) -> list[str]:
    """The paths, each with any settings and add-ons that follow the pattern."""
    paths, stem = glob.glob(pattern), pattern  # noqa: PTH207
    if not paths:
        while (parts := policy_name.split_add_on(stem))[1]:
            stem = parts[0]
        paths = glob.glob(stem := policy_name.split_settings(stem)[0])  # noqa: PTH207
    return [path + pattern.removeprefix(stem) for path in sorted(paths)]


def resolve_teacher(
    env_id: str, policy: str, settings: Mapping[str, Any] | None = None
) -> tuple[PolicySpec, Callable[[Task], Policy]]:
    """A teacher with any tuned `settings`, and a builder that checks that it picks candidates."""
    teacher = resolve(env_id, policy)
    if settings and teacher.untuned:
        teacher = teacher.with_settings(settings)

    def build(task: Task) -> Policy:
        built = teacher.build(task)
        if not built.has_candidate_route:
            raise UserError(f"{teacher.name} cannot teach: it does not pick among the candidates")
        return built

    return teacher, build


def _from_text(env_id: str, text: str) -> PolicySpec:
    known = baselines_of(env_id).keys() | pretrained_files(env_id).keys()
    if text not in known and _exists(text):
        return _from_policy_file(env_id, Path(text), {})
    rest, suffix = policy_name.split_add_on(text)
    if suffix:
        # Weights that were trained beside the add-on ship under the whole name.
        path = pretrained_files(env_id).get(text)
        base = _pretrained(env_id, rest, path, {}) if path else _from_text(env_id, rest)
        return _with_add_on(env_id, base, suffix)
    name, pairs = policy_name.split_settings(text)
    settings = policy_name.parse_settings(pairs)
    if baseline := baselines_of(env_id).get(name):
        return baseline_spec(text, baseline, settings)
    if path := pretrained_files(env_id).get(name):
        return _pretrained(env_id, name, path, settings)
    if name == LINEAR:
        return linear_spec(env_id, text, settings)
    file, member = policy_name.split_file(name)
    if file:
        source = load_from_file(Path(file), member)
        literals = {setting: policy_name.literal(value) for setting, value in settings.items()}
        return _from_object(env_id, member + text.removeprefix(name), source, literals)
    if _exists(name):
        return _from_policy_file(env_id, Path(name), settings)
    if os.sep in name or name.endswith(".safetensors"):
        raise UserError(f"there is no run folder or policy file {name}")
    raise unknown(f"{env_id} policy", name, sorted(known))


def _pretrained(env_id: str, name: str, path: Path, settings: Mapping[str, str]) -> PolicySpec:
    return replace(_from_policy_file(env_id, path, settings), name=name, source=None)


def _with_add_on(env_id: str, spec: PolicySpec, suffix: str) -> PolicySpec:
    add_ons = task_type(env_id).add_ons
    name, pairs = policy_name.split_settings(suffix)
    if name != "search" and suffix not in add_ons:
        raise unknown(f"{env_id} policy suffix", suffix, [*add_ons, "search"])
    untrained = spec.untrained and _with_add_on(env_id, spec.untrained, suffix)
    extended = replace(spec, name=f"{spec.name}+{suffix}", untrained=untrained)
    if name != "search":
        return replace(extended, add_on={**spec.add_on, **add_ons[suffix]})
    if spec.search:
        raise UserError(f"{spec.name} searches already; for more, give +search(budget=STEPS)")
    search = Search.of(env_id, spec.name, policy_name.parse_settings(pairs))
    return replace(extended, build=search.around(spec.build), search=search)


def _from_object(env_id: str, name: str, source: Any, settings: Mapping[str, Any]) -> PolicySpec:
    method, allowed = getattr(source, "env_options", {}), task_type(env_id).method_options
    for option in method.keys() - set(allowed):
        raise UserError(
            f"{name} sets {option} in env_options, but all policies must meet the same env: give "
            f"it to the evaluation. A policy may set only: {', '.join(allowed) or 'nothing'}"
        )
    if hasattr(source, "predict") and hasattr(source, "observation_space"):
        from rackgym.agents.learned.sb3_model import WrappedModel  # Torch is slow to load.

        source = WrappedModel(source)
    build = partial(user_policy, env_id=env_id, name=name, source=source, settings=settings)
    return PolicySpec(name, "user", build, method, runs_user_code=True)


def resolve_run(env_id: str, path: Path, code: OwnCode | None) -> PolicySpec:
    """A run folder or policy file, whose network, if it has its own, is among `code`."""
    return _from_policy_file(env_id, path, {}, code)


def _from_policy_file(
    env_id: str, path: Path, settings: Mapping[str, str], code: OwnCode | None = None
) -> PolicySpec:
    file = path / POLICY_FILE if path.is_dir() else path
    if not file.exists():
        raise UserError(f"{path} is not a run folder: it has no {POLICY_FILE}")
    scorer, metadata = load_policy(file)
    name = file.resolve().parent.name if file.name == POLICY_FILE else file.stem
    if metadata.env != env_id:
        raise UserError(f"{path} was made for {metadata.env}, not {env_id}")
    known = ["teacher", *(["network"] if metadata.network else [])]
    for setting in settings.keys() - known:
        raise unknown("setting", setting, known)
    if isinstance(scorer, OwnScorer):
        if "network" in settings:
            code = OwnCode(network=[settings["network"]])
        code = code or CODE_OF_RUNS.get(file.resolve().parent) or OwnCode()
        scorer = replace(scorer, network_type=code.network_of(path, scorer.about.name))
    teacher, teach = None, None
    if metadata.teacher is not None:
        if "teacher" not in settings and policy_name.names_code(metadata.teacher):
            raise UserError(
                f"{path} needs its teacher's code, which a policy file may not run by itself; "
                f"name it as '{path}(teacher={metadata.teacher})'"
            )
        named = settings.get("teacher", metadata.teacher)
        teacher, teach = resolve_teacher(env_id, named, metadata.teacher_settings)

    def build(scorer: Scorer, task: Task) -> Policy:
        scorer = scorer_for(task, name, scorer, metadata)
        return policy_of(task, scorer, teach(task) if teach else None)

    start = teacher.build if teacher else partial(build, scorer.without_learning())
    runs_user_code = bool(metadata.network or (teacher and teacher.runs_user_code))
    untrained = PolicySpec(
        f"{name} untrained", "learned", start, metadata.method, runs_user_code=runs_user_code
    )
    trained = partial(build, scorer)
    return PolicySpec(
        name,
        "learned",
        trained,
        metadata.method,
        metadata=metadata,
        source=file.parent,
        untrained=untrained,
        trained_jobs=load_trained_jobs(file),
        runs_user_code=runs_user_code,
    )


def _exists(text: str) -> bool:
    """Unlike `Path.exists`, it is simply false for a name that is too long for a file."""
    return os.path.exists(text)  # noqa: PTH110
