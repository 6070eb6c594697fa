"""`rackgym sweep`."""

import itertools
import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rackgym.commands.evaluate import WorkerOptions, conclude
from rackgym.commands.flags import command_line, peek, pick, without_flag
from rackgym.commands.train import RunOptions, folder_to_resume, plan, read_flags, resumed_with
from rackgym.envs.registry import options_type
from rackgym.evaluation import MAX_EPISODES, tables
from rackgym.folders import new_folder
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import as_flags
from rackgym.terminal import stdout
from rackgym.training.config import RunSetups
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
    else:
        given = read_flags("sweep", flags, SweepOptions)
        options = SweepOptions.parse(pick(given, SweepOptions))
        # Spelled out, since a file of options may change, and may name the same folder again.
        typed = as_flags({name: given[name] for name in given if name not in ("out", "config")})
        sweep, out = _plan(given, options, command_line("sweep", typed)), options.out
    with Workers(options.workers, options.dask_address) as workers:
        folder = resumed or new_folder(out, Path("runs"), f"{sweep.env}-sweep")
        if not resumed:
            sweep.write(folder)
        runs = [path for _, path, _ in sweep.runs(folder)]
        with heartbeat(folder, lambda: sum(path.exists() for path in runs)):
            finish(sweep, folder, workers)


def finish(sweep: Sweep, folder: Path, workers: Workers) -> None:
    """Train what is missing, then evaluate and write a report for each table."""
    sweep.train(folder, workers)
    command = shlex.join(without_flag(shlex.split(sweep.command), "out"))
    for label, evaluation in sweep.evaluate(folder, workers):
        if label:
            stdout().print(f"\nWith {label}:", style="bold")
        tables.show(evaluation, stdout())
        results = new_folder(None, folder, f"results-{file_name(label)}".rstrip("-"))
        conclude(results, [evaluation], command)


def _stored_options(sweep: Sweep) -> dict[str, Any]:
    grid = peek(shlex.split(sweep.command), "grid")["grid"]
    runs = next(iter(sweep.variants.values()))
    first = runs[0].model_dump(include={"env", "agent", "seed"})
    own = {"seeds": len(runs), "episodes": sweep.episodes, "grid": grid}
    return first | runs[0].env_options | runs[0].agent_options | own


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
        configs = [plan({**given, **point, "seed": s}, SweepOptions, command) for s in seeds]
        files = RunSetups.load(configs[0]).files
        variants[name] = [config.replace(files=files) for config in configs]
        if ".py:" in (configs[0].agent_options["teacher"] or ""):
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
