"""`rackgym train`."""

from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from rackgym.agents.family import with_vary_as_typed
from rackgym.agents.learned.options import AGENT_OPTIONS, CODE_OPTIONS, OWN_PARTS
from rackgym.agents.policy_name import names_code
from rackgym.agents.recipe import recipe_for
from rackgym.commands.flags import command_line, parse, peek, pick, without_flag
from rackgym.envs.registry import options_type
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml

if TYPE_CHECKING:
    from rackgym.agents.own_code import OwnCode
    from rackgym.training.config import RunConfig


class RunOptions(Options):
    """What `train` and `sweep` share."""

    env: str = "cluster-v0"
    """The env's id."""
    agent: str | None = None
    """drr, ppo or es. Default: the env's own, unless only another has the options you give."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the weights and the training episodes."""
    out: Path | None = None
    """A new folder. Default: a dated one under runs/."""
    resume: Path | None = None
    """A folder to go on with. It holds all other options, but name your own code again."""
    config: Path | None = None
    """A TOML file with any of these options as keys. Flags override it."""


class TrainOptions(RunOptions):
    """Train a policy. `--env ID --help` also lists that env's and its agent's options."""


def run(flags: Sequence[str]) -> None:
    folder, out = folder_to_resume(flags), None
    if folder:
        from rackgym.training.config import read_config, require_named_fmus

        config = read_config(folder)
        resumed_with(flags, Options, config.flat)
        require_named_fmus([config], named_fmus(flags))
        code = named_code(flags)
    else:
        given = read_flags("train", flags, TrainOptions)
        config = plan(given, TrainOptions, command_line("train", flags))
        out, code = TrainOptions.parse(pick(given, TrainOptions)).out, named_code(flags)

    # Torch takes seconds to load, so help and mistakes come first.
    from rackgym.training.session import resume, train

    if folder:
        resume(folder, config, code)
    print(folder or train(config, out, code))


def named_code(flags: Sequence[str]) -> "OwnCode":
    """The code that the flags, or any file that they name, name."""
    from rackgym.agents.own_code import OwnCode

    typed, in_files = peek(flags, *CODE_OPTIONS), _read_config_files(flags)
    return OwnCode(**{role: typed[role] or [in_files.get(role, "none")] for role in CODE_OPTIONS})


def named_fmus(flags: Sequence[str]) -> list[str]:
    """Those that the flags, or any file that they name, name."""
    return [*peek(flags, "fmu")["fmu"], *fmus_among(_read_config_files(flags))]


def fmus_among(given: Mapping[str, Any]) -> list[str]:
    """Beside `resume`, the option may list several."""
    named = given.get("fmu") or []
    return [str(each) for each in (named if isinstance(named, list | tuple) else [named])]


def folder_to_resume(flags: Sequence[str]) -> Path | None:
    """The folder that `--resume` names, or the same key in a `--config` file."""
    named = [_read_config_files(flags).get("resume"), *peek(flags, "resume")["resume"]]
    return None if named[-1] is None else Path(str(named[-1]))


def resumed_with(
    flags: Sequence[str], model: type[Options], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """The options of `model` beside `--resume`. A file may also repeat what is `stored`."""
    typed = reduce(without_flag, ("resume", "config", "fmu"), list(flags))
    for role in CODE_OPTIONS:
        if names_code(stored.get(role)) or (role in OWN_PARTS and stored.get(role)):
            typed = without_flag(typed, role)  # Code is named again, since no folder may run any.
    for flag in typed:
        name = flag.partition("=")[0].removeprefix("--").replace("-", "_")
        if flag.startswith("--") and name not in model.model_fields:
            raise UserError(f"--resume cannot take --{name}: the folder has all the options")
    in_files = _read_config_files(flags)
    refuse_other_options({n: in_files[n] for n in in_files if n not in model.model_fields}, stored)
    return pick(in_files, model) | parse("--resume", typed, {"resume": model})


def refuse_other_options(given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Beside `resume`, options may only repeat what is `stored`, or name its code."""
    for name, value in given.items():
        is_free = name in ("resume", "out", "fmu") or (name in OWN_PARTS and stored.get(name))
        if not (is_free or _agrees(value, stored.get(name))):
            raise UserError(f"--resume cannot take {name}={value}: the folder has all the options")


def _agrees(given: Any, stored: Any) -> bool:
    return bool(
        given == stored or (isinstance(given, str | Path) and str(Path(given).resolve()) == stored)
    )


def _read_config_files(flags: Sequence[str]) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for path in peek(flags, "config")["config"]:
        stored |= read_config_file(Path(path))
    return stored


def read_config_file(path: Path) -> dict[str, Any]:
    """The options in a file that `--config` names."""
    options = {key.replace("-", "_").lower(): value for key, value in read_toml(path).items()}
    return with_vary_as_typed(options)


def read_flags(command: str, flags: Sequence[str], own: type[RunOptions]) -> dict[str, Any]:
    """What the flags, and any file that they name, ask for. It always has `env` and `agent`."""
    early, stored = peek(flags, "env", "agent", "network"), _read_config_files(flags)
    varies = "vary" in stored or any(flag.partition("=")[0] == "--vary" for flag in flags)
    env_id = str((early["env"] or [stored.get("env", RunOptions().env)])[-1])
    env_type, recipe = options_type(env_id), recipe_for(env_id, varies)
    typed = (flag.partition("=")[0].replace("-", "_") for flag in flags)
    names = {*stored, *(name.removeprefix("__").removeprefix("no_") for name in typed)}
    suited = recipe.agent_for(names, (early["network"] or [stored.get("network", "none")])[-1])
    agent = str((early["agent"] or [stored.get("agent", suited)])[-1])
    defaults = recipe.defaults(agent) | recipe.method | {"agent": agent}
    groups: dict[str, type[Options]] = {command: own, agent: AGENT_OPTIONS[agent], env_id: env_type}
    if not early["agent"] and {"-h", "--help"} & {*flags}:  # Another's flag would pick that agent.
        for other in ("ppo", "drr", "es"):
            groups.setdefault(other, AGENT_OPTIONS[other])
            defaults = recipe.defaults(other) | defaults
    return stored | parse(command, flags, groups, defaults) | {"env": env_id, "agent": agent}


def plan(given: Mapping[str, Any], own: type[RunOptions], command: str) -> "RunConfig":
    """The run that flat options describe."""
    env_id, agent = given["env"], given["agent"]
    if agent not in AGENT_OPTIONS:
        raise unknown("agent", agent, AGENT_OPTIONS)
    env_type, agent_type = options_type(env_id), AGENT_OPTIONS[agent]
    known = [*own.model_fields, *agent_type.model_fields, *env_type.model_fields]
    for name in given.keys() - known:
        raise unknown("option", name, known)
    seed = own.parse(pick(given, own)).seed

    from rackgym.training.config import plan_run  # Slow to load, so mistakes come first.

    return plan_run(env_id, agent, seed, pick(given, env_type), pick(given, agent_type), command)
