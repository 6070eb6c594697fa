"""A run's resolved configuration, stored as `config.json` in its folder."""

import platform
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from rackgym.agents.contender import resolve
from rackgym.agents.family import draw_family
from rackgym.agents.learned.options import AGENT_OPTIONS, AgentOptions
from rackgym.agents.learned.policy_file import CONFIG_FILE
from rackgym.agents.recipe import RECIPES, Recipe, recipe_for
from rackgym.envs.migrations import options_from_version_1, splits_seen_in_version_1
from rackgym.envs.registry import task_type
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.grid.settings import parse_axes, spelled
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Split
from rackgym.sim.io.read_once import keeping_what_is_read
from rackgym.sim.io.stored import check_format_version, read_json

FORMAT_VERSION = 2
_LIBRARIES = ("rackgym", "numpy", "numba", "gymnasium", "torch", "stable-baselines3", "sb3-contrib")


class RunConfig(Options):
    """All that decides a run, with every default filled in."""

    format_version: int = FORMAT_VERSION
    env: str
    agent: str
    seed: int
    env_options: dict[str, Any]
    agent_options: dict[str, Any]
    family: list[dict[str, Any]] = []
    """With `vary`: how each of its workloads differs from `env_options`."""
    command: str
    versions: dict[str, str]
    files: dict[str, str] = {}
    """The SHA-256 of each file that the env read, by path."""
    seen_splits: list[Split] = ["train", "validate"]
    """The splits of a log whose jobs the run has met."""

    @property
    def flat(self) -> dict[str, Any]:
        """Every option, as the command takes them."""
        own = self.model_dump(include={"env", "agent", "seed"})
        return own | self.env_options | self.agent_options

    @property
    def training_changes(self) -> dict[str, Any]:
        """The env options that differ in training episodes."""
        return AGENT_OPTIONS[self.agent].parse(self.agent_options).training_env_options

    def upgraded(self) -> "RunConfig":
        """What a stored configuration of an earlier version means today."""
        if self.format_version == FORMAT_VERSION:
            return self
        options = options_from_version_1(self.env, self.env_options)
        splits = splits_seen_in_version_1(self.env, options)
        return self.replace(format_version=FORMAT_VERSION, env_options=options, seen_splits=splits)


class RunSetups(NamedTuple):
    """The workloads that a run is for, and those that their training episodes come from."""

    real: list[EnvSetup]
    training: list[EnvSetup]

    @classmethod
    @keeping_what_is_read()
    def load(cls, config: RunConfig) -> "RunSetups":
        """Read the run's files, which must be as it knew them."""
        changes, setups = config.training_changes, cls([], [])
        for member in config.family or [{}]:
            try:
                real = EnvSetup.load(config.env, config.env_options | member)
                real.refuse_changed_files(config.files, "this run began")
                setups.training.append(real.varied(_within(changes, member)))
            except UserError as error:
                raise UserError(f"with {spelled(member)}: {error}" if member else error) from None
            setups.real.append(real)
        return setups

    @property
    def files(self) -> dict[str, str]:
        """Those of all the workloads."""
        return {path: digest for each in self.real for path, digest in each.files.items()}


def _within(changes: Mapping[str, Any], sizes: Mapping[str, Any]) -> dict[str, Any]:
    """Changes that only shrink episodes. Larger ones could reach past a user's window of a log."""
    return {
        name: min(int(value), sizes[name]) if type(sizes.get(name)) is int else value
        for name, value in changes.items()
    }


def plan_run(
    env_id: str,
    agent: str,
    seed: int,
    env_options: Mapping[str, Any],
    agent_options: Mapping[str, Any],
    command: str = "",
) -> RunConfig:
    """Lay the user's options over the teacher's method, the env's recipe and the defaults."""
    recipe = recipe_for(env_id, agent_options.get("vary") is not None)
    options = recipe.agent_options(agent, agent_options)
    method = dict(recipe.method)
    for role, name in (("teacher", options.teacher), ("imitate", options.labeller)):
        if name:
            policy = resolve(env_id, name)
            method = policy.env_options({}) | method
            if Path(name).exists() and policy.source:
                options = options.replace(**{role: str(Path(name).resolve())})
    given = method | dict(env_options)
    family = []
    if options.vary is not None:
        family = _family(env_id, recipe, options, env_options)
        # An option may be valid only beside one that varies, as first_job is beside trace.
        given |= family[0]
    parsed = task_type(env_id).options_type.parse(given, env_id)
    if "train_with" not in agent_options:
        sizes = {name: size for name, size in parsed if name in env_options}
        options = options.replace(train_with=_within(options.train_with, sizes))
    stored = parsed.portable()
    for name in family[0].keys() - env_options.keys() if family else ():
        del stored[name]
    return RunConfig(
        env=env_id,
        agent=agent,
        seed=seed,
        env_options=stored,
        family=family,
        agent_options=options.model_dump(mode="json"),
        command=command,
        versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )


@keeping_what_is_read()
def _family(
    env_id: str, recipe: Recipe, options: AgentOptions, given: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """The user's, or else the recipe's, in which any option that the user gave is kept fixed."""
    task = task_type(env_id)
    if options.vary:
        axes = parse_axes(options.vary, "--vary")
        for name in axes.keys() & given.keys():
            raise UserError(f"{name} is both given and varied")
        for name in axes.keys() & {*task.method_options, *task.add_on_options}:
            raise UserError(f"{name} is part of a policy and not of a workload, so it cannot vary")
        for name, values in axes.items():
            if len(values) > options.members:
                raise UserError(f"{name} has {len(values):,} values, so --members must be as many")
        return draw_family(task.options_type, [axes], options.members, given)
    if not recipe.branches:
        raise UserError(f"{env_id} has no default family; say what to vary, as in name=1..8")
    suited = recipe.branches
    if given.get("trace") and not given.get("load"):  # Or most clusters would stand idle, or jam.
        suited = [each for each in suited if "load" in each] or suited
    branches = [{n: values for n, values in each.items() if n not in given} for each in suited]
    trim = partial(_allowed_beside, env_id, given) if given else dict
    return draw_family(task.options_type, branches, options.members, given, RECIPES, trim)


def _allowed_beside(
    env_id: str, given: Mapping[str, Any], member: dict[str, Any]
) -> dict[str, Any]:
    """As many of its options as go with the user's: a log, for one, rules out a made-up mix."""
    for size in range(len(member), 0, -1):
        for kept in map(dict, combinations(member.items(), size)):
            with suppress(UserError):
                EnvSetup.load(env_id, {**given, **kept}).task()
                return kept
    EnvSetup.load(env_id, given).task()  # A fault of their own is then met only once.
    return {}


def require_named_fmus(configs: Iterable[RunConfig], named: Iterable[str]) -> None:
    """An FMU is native code, so a stored run must not be able to start one by itself."""
    stored = {
        Path(str(options["fmu"])).resolve()
        for config in configs
        for options in (config.env_options, *config.family, config.training_changes)
        if options.get("fmu") not in (None, "none")
    }
    given = {Path(each).resolve() for each in named}
    if stored - given:
        flags = shlex.join(part for each in sorted(stored) for part in ("--fmu", str(each)))
        raise UserError(f"the run needs an FMU, which runs only when you name it, as in {flags}")
    for other in given - stored:
        raise UserError(f"--resume cannot take fmu={other}: the folder has all the options")


def read_config(folder: Path) -> RunConfig:
    """The configuration of a stored run."""
    path = folder / CONFIG_FILE
    stored = read_json(path)
    check_format_version(path, stored, FORMAT_VERSION)
    return RunConfig.parse(stored, path).upgraded()
