"""`rackgym evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from rackgym.commands.flags import command_line, flag_for, parse, peek, pick, without_flag
from rackgym.envs.registry import REGISTRY, options_type
from rackgym.evaluation import MAX_EPISODES
from rackgym.folders import new_folder
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options, as_flags
from rackgym.terminal import stdout
from rackgym.workers import MAX_WORKERS, Workers

if TYPE_CHECKING:
    from rackgym.agents.policy_spec import PolicySpec
    from rackgym.envs.setup import EnvSetup
    from rackgym.evaluation.results import Evaluation


class WorkerOptions(Options):
    """Where work runs. Results do not depend on it."""

    workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """Local processes to spread the work over. Default: this one, with a thread on each core."""
    dask_address: str | None = None
    """A Dask scheduler to use instead, as in tcp://host:8786."""


class EvaluateOptions(WorkerOptions):
    """Compare policies on the same episodes. `--env ID --help` also lists that env's options."""

    env: list[str] = []
    """Env ids. Default: all."""
    policy: list[str] = []
    """Names, run folders, label=runs/pattern-* or file.py:Name. Default: every baseline and
    pretrained policy, and with one env also its latest run."""
    grid: list[str] = []
    """Env options to vary, as in: load=0.7,0.8,0.9 num_node=32,64"""
    suite: bool = False
    """Score the policies on the frozen benchmark suite. Default: general, on every env."""
    train: str | None = None
    """With --suite, train on each scenario from scratch, by ppo, drr, es or file.py:function."""
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """Episodes for each policy. Default: the env's own number, or all the windows of a log."""
    seed: int = Field(0, ge=0)
    """Picks the evaluation episodes."""
    out: Path | None = None
    """A new folder for the results. Default: a dated one under results/."""


_SUITE_OPTIONS = {"suite", "train", "env", "policy", "out", *WorkerOptions.model_fields}


def run(flags: Sequence[str]) -> None:
    named = list(dict.fromkeys(peek(flags, "env")["env"]))
    env_types = {env_id: options_type(env_id) for env_id in named}
    if not named and (stray := _env_option_among(flags)):
        raise UserError(f"{stray} is an env's option, so it needs --env, as in --env cluster-v0")
    given = parse("evaluate", flags, {"evaluate": EvaluateOptions, **env_types})
    options = EvaluateOptions.parse(pick(given, EvaluateOptions))
    if options.suite:
        _run_suite(named, given, options, flags)
        return
    if options.train:
        raise UserError("--train needs --suite; to train a policy, use train.py")
    if options.policy and not named:
        raise UserError("--policy needs --env, to say where it should run")
    if options.grid:
        if len(named) != 1:
            raise UserError("--grid needs one --env, whose options it varies")
        _run_grid(named[0], pick(given, env_types[named[0]]), options, flags)
        return

    # These take a second to load, so help and mistakes come first.
    from rackgym.envs.setup import EnvSetup
    from rackgym.evaluation import tables
    from rackgym.evaluation.compare import compare_policies

    console, evaluations = stdout(), []
    with Workers(options.workers, options.dask_address) as workers:
        # Check all input before any work is done or any folder is made.
        plans = []
        for env_id in named or REGISTRY:
            setup = EnvSetup.load(env_id, pick(given, env_types[env_id]) if named else {})
            plans.append((setup, _lineup(setup, options.policy, len(named) == 1)))

        folder = new_folder(options.out, Path("results"), named[0] if len(named) == 1 else "all")
        for setup, lineup in plans:
            evaluation = compare_policies(setup, lineup, workers, options.episodes, options.seed)
            tables.show(evaluation, console)
            evaluations.append(evaluation)

    kept = without_flag(flags, "out")
    spelled_out = _spelled_out(options, plans[0][1]) if len(named) == 1 else []
    conclude(folder, evaluations, command_line("evaluate", [*kept, *spelled_out]))
    if len(named) == 1 and (changes := evaluations[0].for_a_verdict):
        for name in (*changes, "episodes"):
            kept = without_flag(kept, name)
        command = command_line("evaluate", [*kept, *as_flags(changes)])
        console.print(f"For a verdict, run: {command}", soft_wrap=True)


def _run_grid(
    env_id: str, env_options: Mapping[str, Any], options: EvaluateOptions, flags: Sequence[str]
) -> None:
    from rackgym.evaluation.compare import compare_settings
    from rackgym.evaluation.grid import tables
    from rackgym.evaluation.grid.report import write_grid
    from rackgym.evaluation.grid.settings import load_settings, parse_axes
    from rackgym.evaluation.lineup import usable_in_all

    settings = load_settings(env_id, env_options, parse_axes(options.grid))
    first, *others = settings.setups.values()
    with Workers(options.workers, options.dask_address) as workers:
        lineup = usable_in_all(others, _lineup(first, options.policy, True), bool(options.policy))
        folder = new_folder(options.out, Path("results"), f"{env_id}-grid")
        result = compare_settings(settings, lineup, workers, options.episodes, options.seed)
    tables.show(result, stdout())
    typed = [*without_flag(flags, "out"), *_spelled_out(options, lineup)]
    write_grid(folder, result, command_line("evaluate", typed))
    stdout().print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def _run_suite(
    envs: Sequence[str], given: Mapping[str, Any], options: EvaluateOptions, flags: Sequence[str]
) -> None:
    for name in sorted(given.keys() - _SUITE_OPTIONS):
        raise UserError(f"the suite is frozen, so it takes no {flag_for(name)}")

    from rackgym.suite.play import evaluate_suite
    from rackgym.suite.report import show, write_suite

    folder = new_folder(options.out, Path("results"), "suite")
    try:
        with Workers(options.workers, options.dask_address) as workers:
            policies = options.policy or None
            result = evaluate_suite(policies, envs=envs, train=options.train, workers=workers)
    except UserError:
        folder.rmdir()
        raise
    write_suite(folder, result, command_line("evaluate", without_flag(flags, "out")))
    show(result, stdout())
    stdout().print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def _spelled_out(options: EvaluateOptions, lineup: Sequence["PolicySpec"]) -> list[str]:
    """The default policies, since "the latest run" would be another one later."""
    names = [str(each.source or each.name) for each in lineup]
    return [] if options.policy else ["--policy", *names]


def _env_option_among(flags: Sequence[str]) -> str | None:
    own = {"--help", *map(flag_for, EvaluateOptions.model_fields)}
    typed = {flag.partition("=")[0].replace("_", "-") for flag in flags if flag.startswith("--")}
    for flag in sorted(typed - own):
        for env_id in REGISTRY:
            if flag in map(flag_for, options_type(env_id).model_fields):
                return flag
    return None


def conclude(folder: Path, evaluations: Sequence["Evaluation"], command: str) -> None:
    """Write the files, and end with each policy's sentence."""
    from rackgym.evaluation import tables
    from rackgym.evaluation.report import write_results

    write_results(folder, evaluations, command)
    console = stdout()
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)
    for evaluation in evaluations:
        console.print(f"\n{tables.heading(evaluation)}", style="bold", soft_wrap=True)
        tables.show_sentences(evaluation, console)


def _lineup(setup: "EnvSetup", policies: Sequence[str], with_latest: bool) -> list["PolicySpec"]:
    from rackgym.evaluation.lineup import default_lineup, latest_run, named_lineup, usable

    if policies:
        return named_lineup(setup, policies)
    return default_lineup(setup) + usable(setup, latest_run(setup.env_id) if with_latest else [])
