"""`rackgym train`."""

from collections.abc import Sequence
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


class TrainOptions(Options):
    """Train a policy. `--env ID --help` also lists that env's and its agent's options."""

    env: str = "cluster-v0"
    """The env's id."""
    agent: str | None = None
    """drr, ppo or es. Default: the one that suits the env."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the weights and the training episodes."""
    out: Path | None = None
    """A new folder for the run. Default: a dated one under runs/."""
    resume: Path | None = None
    """A run folder to go on with. It takes no other option."""
    config: Path | None = None
    """A TOML file with any of these options as keys. Flags override it."""


def run(flags: Sequence[str]) -> None:
    from rackgym.training.session import resume, train

    if peek(flags, "resume")["resume"]:
        if len(flags) > 2:
            raise UserError("--resume takes no other option: the run folder has them all")
        folder = Path(peek(flags, "resume")["resume"][0])
        resume(folder, read_config(folder))
    else:
        config, options = configure(flags)
        folder = train(config, options.out)
    print(folder)


def configure(flags: Sequence[str]) -> tuple[RunConfig, TrainOptions]:
    """The run that the flags, and any file that they name, ask for."""
    early = peek(flags, "env", "agent", "config")
    stored: dict[str, Any] = {}
    for path in early["config"]:
        stored |= {k.replace("-", "_").lower(): v for k, v in read_toml(Path(path)).items()}
    env_id = str((early["env"] or [stored.get("env", TrainOptions().env)])[-1])
    env_type, recipe = task_type(env_id).options_type, recipe_for(env_id)
    agent = str((early["agent"] or [stored.get("agent", recipe.agent)])[-1])
    defaults = recipe.defaults(agent) | recipe.method | {"agent": agent}
    groups: dict[str, type[Options]] = {
        "train": TrainOptions,
        agent: AGENT_OPTIONS[agent],
        env_id: env_type,
    }
    given = stored | parse("train", flags, groups, defaults)
    known = [name for model in groups.values() for name in model.model_fields]
    for name in given.keys() - known:
        raise UserError(f"{early['config'][-1]}: {unknown('option', name, known)}")
    options = TrainOptions.parse(pick(given, TrainOptions))
    agent_options, env_options = pick(given, AGENT_OPTIONS[agent]), pick(given, env_type)
    command = command_line("train", flags)
    return plan_run(env_id, agent, options.seed, env_options, agent_options, command), options
