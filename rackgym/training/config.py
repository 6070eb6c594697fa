"""A run's resolved configuration, stored as `config.json` in its folder."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from rackgym.agents.contender import resolve
from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.learned.policy_file import CONFIG_FILE
from rackgym.agents.recipe import recipe_for
from rackgym.envs.migrations import options_from_version_1, splits_seen_in_version_1
from rackgym.envs.registry import task_type
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Split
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
    command: str
    versions: dict[str, str]
    files: dict[str, str] = {}
    """The SHA-256 of each file that the env read, by path."""
    seen_splits: list[Split] = ["train", "validate"]
    """The splits of a log whose jobs the run has met."""

    def upgraded(self) -> "RunConfig":
        """What a stored configuration of an earlier version means today."""
        if self.format_version == FORMAT_VERSION:
            return self
        options = options_from_version_1(self.env, self.env_options)
        splits = splits_seen_in_version_1(self.env, options)
        return self.replace(format_version=FORMAT_VERSION, env_options=options, seen_splits=splits)


class RunSetups(NamedTuple):
    """The env that a run is for, and the one that its training episodes come from."""

    real: EnvSetup
    training: EnvSetup

    @classmethod
    def load(cls, config: RunConfig) -> "RunSetups":
        """Read the run's files, which must be as it knew them."""
        real = EnvSetup.load(config.env, config.env_options)
        real.refuse_changed_files(config.files, "this run began")
        changes = AGENT_OPTIONS[config.agent].parse(config.agent_options).training_env_options
        return cls(real, real.varied(changes))


def plan_run(
    env_id: str,
    agent: str,
    seed: int,
    env_options: Mapping[str, Any],
    agent_options: Mapping[str, Any],
    command: str = "",
) -> RunConfig:
    """Lay the user's options over the teacher's method, the env's recipe and the defaults."""
    recipe = recipe_for(env_id)
    options = recipe.agent_options(agent, agent_options)
    method = dict(recipe.method)
    for role, name in (("teacher", options.teacher), ("imitate", options.labeller)):
        if name:
            policy = resolve(env_id, name)
            method = policy.env_options({}) | method
            if Path(name).exists() and policy.source:
                options = options.replace(**{role: str(Path(name).resolve())})
    parsed = task_type(env_id).options_type.parse(method | dict(env_options), env_id)
    if "train_with" not in agent_options:
        # A recipe only shrinks episodes. Larger ones could reach past the user's window of a log.
        sizes = {name: size for name, size in parsed if isinstance(size, int)}
        capped = {
            name: min(value, sizes[name]) if name in sizes and name in env_options else value
            for name, value in options.train_with.items()
        }
        options = options.replace(train_with=capped)
    return RunConfig(
        env=env_id,
        agent=agent,
        seed=seed,
        env_options=parsed.portable(),
        agent_options=options.model_dump(mode="json"),
        command=command,
        versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )


def read_config(folder: Path) -> RunConfig:
    """The configuration of a stored run."""
    path = folder / CONFIG_FILE
    stored = read_json(path)
    check_format_version(path, stored, FORMAT_VERSION)
    return RunConfig.parse(stored, path).upgraded()
