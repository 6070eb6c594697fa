"""`rackgym train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.recipe import recipe_for
from rackgym.commands.flags import command_line, parse, peek, pick
from rackgym.envs.registry import task_type
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options, read_toml
from rackgym.training.config import RunConfig, plan_run, read_config


class RunOptions(Options):
    """What `train` and `sweep` share."""

    env: str = "cluster-v0"
    """The env's id."""
    agent: str | None = None
    """drr, ppo or es. Default: the one that suits the env."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the weights and the training episodes."""
    out: Path | None = None
    """A new folder. Default: a dated one under runs/."""
    resume: Path | None = None
    """A folder to go on with. It holds all other options."""
    config: Path | None = None
    """A TOML file with any of these options as keys. Flags override it."""


class TrainOptions(RunOptions):
    """Train a policy. `--env ID --help` also lists that env's and its agent's options."""


def run(flags: Sequence[str]) -> None:
    folder, out = None, None
    if resumed := peek(flags, "resume")["resume"]:
        if len(flags) > 2:
            raise UserError("--resume takes no other option: the run folder has them all")
        config = read_config(folder := Path(resumed[0]))
    else:
        given = read_flags("train", flags, TrainOptions)
        config = plan(given, TrainOptions, command_line("train", flags))
        out = TrainOptions.parse(pick(given, TrainOptions)).out

    # Torch takes seconds to load, so help and mistakes come first.
    from rackgym.training.session import resume, train

    if folder:
        resume(folder, config)
    print(folder or train(config, out))


def read_flags(command: str, flags: Sequence[str], own: type[RunOptions]) -> dict[str, Any]:
    """What the flags, and any file that they name, ask for. It always has `env` and `agent`."""
    early = peek(flags, "env", "agent", "config")
    stored: dict[str, Any] = {}
    for path in early["config"]:
        stored |= {k.replace("-", "_").lower(): v for k, v in read_toml(Path(path)).items()}
    env_id = str((early["env"] or [stored.get("env", RunOptions().env)])[-1])
    env_type, recipe = task_type(env_id).options_type, recipe_for(env_id)
    agent = str((early["agent"] or [stored.get("agent", recipe.agent)])[-1])
    defaults = recipe.defaults(agent) | recipe.method | {"agent": agent}
    groups: dict[str, type[Options]] = {command: own, agent: AGENT_OPTIONS[agent], env_id: env_type}
    return stored | parse(command, flags, groups, defaults) | {"env": env_id, "agent": agent}


def plan(given: Mapping[str, Any], own: type[RunOptions], command: str) -> RunConfig:
    """The run that flat options describe."""
    env_id, agent = given["env"], given["agent"]
    if agent not in AGENT_OPTIONS:
        raise unknown("agent", agent, AGENT_OPTIONS)
    env_type, agent_type = task_type(env_id).options_type, AGENT_OPTIONS[agent]
    known = [*own.model_fields, *agent_type.model_fields, *env_type.model_fields]
    for name in given.keys() - known:
        raise unknown("option", name, known)
    seed = own.parse(pick(given, own)).seed
    return plan_run(env_id, agent, seed, pick(given, env_type), pick(given, agent_type), command)
