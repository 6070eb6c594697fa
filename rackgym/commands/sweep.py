"""`rackgym sweep`."""

import itertools
import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rackgym.agents.learned.options import CODE_OPTIONS
from rackgym.agents.own_code import OwnCode
from rackgym.agents.policy_name import names_code
from rackgym.commands.evaluate import WorkerOptions, conclude
from rackgym.commands.flags import command_line, peek, pick, without_flag
from rackgym.commands.train import (
    RunOptions,
    folder_to_resume,
    named_code,
    named_fmus,
    plan,
    read_flags,
    resumed_with,
)
from rackgym.envs.registry import options_type
from rackgym.evaluation import MAX_EPISODES, tables
from rackgym.evaluation.grid.settings import parse_axes
from rackgym.folders import new_folder
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import as_flags
from rackgym.terminal import stdout
from rackgym.training.config import RunSetups, require_named_fmus
from rackgym.training.progress import heartbeat
from rackgym.training.sweep import Sweep, file_name
from rackgym.workers import Workers

MAX_RUNS = 10_000


class SweepOptions(RunOptions, WorkerOptions):
    """Train a grid of seeds and options, and compare the variants across seeds."""

    seeds: int = Field(3, ge=1, le=MAX_RUNS)
    """Runs of each variant, seeded from `seed` upwards."""
    grid: list[str] = []
    """Options to vary, as in: gamma=0.9,0.99 use_attn=true,false"""
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """Evaluation episodes. Default: the env's own number."""


def run(flags: Sequence[str]) -> None:
    options: WorkerOptions
    if resumed := folder_to_resume(flags):
        sweep, out = Sweep.read(resumed), None
        options = WorkerOptions.parse(resumed_with(flags, WorkerOptions, _stored_options(sweep)))
        require_named_fmus((run for _, _, run in sweep.runs(resumed)), named_fmus(flags))
        code = named_code(flags)
    else:
        given = read_flags("sweep", flags, SweepOptions)
        options = SweepOptions.parse(pick(given, SweepOptions))
        # Spelled out, since a file of options may change, and may name the same folder again.
        typed = as_flags({name: given[name] for name in given if name not in ("out", "config")})
        sweep, out = _plan(given, options, command_line("sweep", typed)), options.out
        code = OwnCode(
            **{role: [each.flat.get(role) for each in sweep.first_runs] for role in CODE_OPTIONS}
        )
    code.check_runs([each.agent_options for each in sweep.first_runs])
    with Workers(options.workers, options.dask_address) as workers:
        folder = resumed or new_folder(out, Path("runs"), f"{sweep.env}-sweep")
        if not resumed:
            sweep.write(folder)
        runs = [path for _, path, _ in sweep.runs(folder)]
        with heartbeat(folder, lambda: sum(path.exists() for path in runs)):
            finish(sweep, folder, workers, code)


def finish(sweep: Sweep, folder: Path, workers: Workers, code: OwnCode | None = None) -> None:
    """Train what is missing, then evaluate and write a report for each table."""
    code = code or OwnCode()
    sweep.train(folder, workers, code)
    command = shlex.join(without_flag(shlex.split(sweep.command), "out"))
    for label, evaluation in sweep.evaluate(folder, workers, code):
        if label:
            stdout().print(f"\nWith {label}:", style="bold")
        tables.show(evaluation, stdout())
        results = new_folder(None, folder, f"results-{file_name(label)}".rstrip("-"))
        conclude(results, [evaluation], command)


def _stored_options(sweep: Sweep) -> dict[str, Any]:
    grid = peek(shlex.split(sweep.command), "grid")["grid"]
    runs = next(iter(sweep.variants.values()))
    named = ((role, run.flat.get(role)) for run in sweep.first_runs for role in CODE_OPTIONS)
    parts = {role: name for role, name in named if names_code(name)}
    own = {"seeds": len(runs), "episodes": sweep.episodes, "grid": grid}
    return runs[0].flat | parts | own


def _plan(given: Mapping[str, Any], options: SweepOptions, command: str) -> Sweep:
    axes = parse_axes(options.grid)
    for name in axes.keys() & {"env", "seed", "out"}:
        raise UserError(f"--grid takes agent or env options as name=value,value, not {name}")
    if options.seeds * math.prod(map(len, axes.values())) > MAX_RUNS:
        raise UserError(f"a sweep may have at most {MAX_RUNS:,} runs")
    variants = {}
    for combination in itertools.product(*axes.values()):
        point = dict(zip(axes, combination, strict=True))
        name = ",".join(f"{option}={value}" for option, value in point.items()) or given["agent"]
        seeds = range(options.seed, options.seed + options.seeds)
        configs = [plan({**given, **point, "seed": s}, SweepOptions, command) for s in seeds]
        files = RunSetups.load(configs[0]).files
        variants[name] = [config.replace(files=files) for config in configs]
        if names_code(configs[0].agent_options["teacher"]):
            raise UserError("a sweep's teacher must be a baseline or a learned policy")
    env_type = options_type(options.env)
    shared = {name: value for name, value in pick(given, env_type).items() if name not in axes}
    return Sweep(
        env=options.env,
        env_options={name: configs[0].env_options[name] for name in shared},
        episodes=options.episodes,
        variants=variants,
        command=command,
    )
