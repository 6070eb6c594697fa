"""`rackgym evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rackgym.agents.contender import Contender
from rackgym.commands.flags import command_line, parse, peek, pick
from rackgym.envs.registry import REGISTRY, task_type
from rackgym.envs.setup import make_task
from rackgym.evaluation import tables
from rackgym.evaluation.compare import MAX_EPISODES, evaluate
from rackgym.evaluation.lineup import default_lineup, latest_run, named_lineup, usable
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.files import new_folder
from rackgym.sim.core.options import Options
from rackgym.terminal import stdout
from rackgym.workers import Workers


class WorkerOptions(Options):
    """Where work runs. Results do not depend on it."""

    workers: int = Field(1, ge=1, le=1024)
    """Local processes to spread the work over."""
    dask_address: str | None = None
    """A Dask scheduler to use instead, as in tcp://host:8786."""


class EvaluateOptions(WorkerOptions):
    """Compare policies on the same episodes. `--env ID --help` also lists that env's options."""

    env: list[str] = []
    """Env ids. Default: all."""
    policy: list[str] = []
    """Names, run folders, label=runs/pattern-* or file.py:Name. Default: every baseline and
    pretrained policy, and with one env also its latest run."""
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """Episodes for each policy. Default: the env's own number."""
    seed: int = Field(0, ge=0)
    """Picks the evaluation episodes."""
    out: Path | None = None
    """A new folder for the results. Default: a dated one under results/."""


def run(flags: Sequence[str]) -> None:
    named = list(dict.fromkeys(peek(flags, "env")["env"]))
    env_types = {env_id: task_type(env_id).options_type for env_id in named}
    given = parse("evaluate", flags, {"evaluate": EvaluateOptions, **env_types})
    options = EvaluateOptions.parse(pick(given, EvaluateOptions))
    if options.policy and not named:
        raise UserError("--policy needs --env, to say where it should run")

    # Check all input before any work is done or any folder is made.
    plans = {}
    for env_id in named or REGISTRY:
        env_options = pick(given, env_types[env_id]) if named else {}
        plans[env_id] = env_options, _lineup(env_id, env_options, options.policy, len(named) == 1)

    console, evaluations = stdout(), []
    with Workers(options.workers, options.dask_address) as workers:
        folder = new_folder(options.out, Path("results"), named[0] if len(named) == 1 else "all")
        for env_id, (env_options, lineup) in plans.items():
            shared: dict[str, Any] = {"episodes": options.episodes, "seed": options.seed}
            evaluations.append(evaluate(env_id, lineup, workers=workers, **shared, **env_options))
            tables.show(evaluations[-1], console)

    from rackgym.evaluation.report import write_results  # Matplotlib is slow to load.

    write_results(folder, evaluations, _reproduction(flags, options, named, plans))
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def _lineup(
    env_id: str, env_options: Mapping[str, Any], policies: Sequence[str], with_latest: bool
) -> list[Contender]:
    if not policies:
        lineup = default_lineup(env_id, env_options)
        return lineup + usable(env_id, latest_run(env_id) if with_latest else [], env_options)
    lineup = named_lineup(env_id, policies)
    for contender in lineup:
        contender.build(make_task(env_id, contender.env_options(env_options)))
    return lineup


def _reproduction(
    flags: Sequence[str],
    options: EvaluateOptions,
    named: Sequence[str],
    plans: Mapping[str, tuple[Any, list[Contender]]],
) -> str:
    """The command, with no `--out`, and with "the latest run" spelled out."""
    kept = [
        flag
        for flag, before in zip(flags, ["", *flags], strict=False)
        if "--out" not in (before, flag.partition("=")[0])
    ]
    if len(named) == 1 and not options.policy:
        kept += ["--policy", *(str(each.source or each.name) for each in plans[named[0]][1])]
    return command_line("evaluate", kept)
