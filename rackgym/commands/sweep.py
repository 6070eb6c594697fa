"""`rackgym sweep`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rackgym.commands.evaluate import WorkerOptions
from rackgym.commands.flags import command_line, parse, peek, pick
from rackgym.commands.train import RunOptions, plan, read_flags
from rackgym.envs.registry import task_type
from rackgym.envs.setup import make_task
from rackgym.evaluation import tables
from rackgym.evaluation.compare import MAX_EPISODES, stated_options
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.files import new_folder
from rackgym.terminal import stdout
from rackgym.training.sweep import Sweep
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


class ResumeOptions(WorkerOptions):
    """Go on with a sweep."""

    resume: Path
    """Its folder."""


def run(flags: Sequence[str]) -> None:
    options: WorkerOptions
    if peek(flags, "resume")["resume"]:
        options = ResumeOptions.parse(parse("sweep", flags, {"sweep": ResumeOptions}))
        sweep, out = Sweep.read(options.resume), None
    else:
        given = read_flags("sweep", flags, SweepOptions)
        options = SweepOptions.parse(pick(given, SweepOptions))
        sweep, out = _plan(given, options, command_line("sweep", flags)), options.out
    with Workers(options.workers, options.dask_address) as workers:
        if isinstance(options, ResumeOptions):
            folder = options.resume
        else:
            folder = new_folder(out, Path("runs"), f"{sweep.env}-sweep")
            sweep.write(folder)
        finish(sweep, folder, workers)


def finish(sweep: Sweep, folder: Path, workers: Workers) -> None:
    """Train what is missing, then evaluate and write a report."""
    from rackgym.evaluation.report import write_results

    sweep.train(folder, workers)
    evaluation, console = sweep.evaluate(folder, workers), stdout()
    tables.show(evaluation, console)
    results = new_folder(None, folder, "results")
    write_results(results, [evaluation], sweep.command)
    console.print(f"Report: {results / 'report.html'}", soft_wrap=True)


def _plan(given: Mapping[str, Any], options: SweepOptions, command: str) -> Sweep:
    axes = {}
    for axis in options.grid:
        name, equals, values = axis.partition("=")
        if not equals or name in ("env", "seed", "out"):
            raise UserError(f"--grid takes agent or env options as name=value,value, not {axis!r}")
        axes[name.replace("-", "_")] = values.split(",")
    if options.seeds * math.prod(map(len, axes.values())) > MAX_RUNS:
        raise UserError(f"a sweep may have at most {MAX_RUNS:,} runs")
    variants = {}
    for combination in itertools.product(*axes.values()):
        point = dict(zip(axes, combination, strict=True))
        name = ",".join(f"{option}={value}" for option, value in point.items()) or given["agent"]
        seeds = range(options.seed, options.seed + options.seeds)
        variants[name] = [plan({**given, **point, "seed": s}, SweepOptions, command) for s in seeds]
        config = variants[name][0]
        make_task(config.env, config.env_options)
        if ".py:" in (config.agent_options["teacher"] or ""):
            raise UserError("a sweep's teacher must be a baseline or a learned policy")
    task = task_type(options.env)
    env_options = task.options_type.parse(pick(given, task.options_type))
    evaluated = stated_options(env_options, task.method_options)
    return Sweep(
        env=options.env,
        env_options=evaluated,
        episodes=options.episodes,
        variants=variants,
        command=command,
    )
