"""`rackgym simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field
from rich.table import Table

from rackgym.agents.contender import resolve
from rackgym.agents.policy import Policy
from rackgym.commands.flags import parse, peek, pick
from rackgym.envs.registry import task_type
from rackgym.envs.report import Report, output_options_type
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.folders import new_folder
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.io.stored import write_atomically, write_json
from rackgym.terminal import log, stdout

FORMAT_VERSION = 1


class SimulateOptions(Options):
    """Run one episode. `--env ID --help` also lists that env's options."""

    env: str = "cluster-v0"
    """The env's id."""
    policy: str | None = None
    """A name, a run folder or file.py:Name. Default: the env's first baseline."""
    seed: int = Field(0, ge=0)
    """With `episode`, picks the same episode as in `evaluate`."""
    episode: int = Field(0, ge=0)
    """Which evaluation episode to run."""
    out: Path | None = None
    """A new folder for the files. Default: a dated one under results/."""
    verbose: bool = False
    """Log each decision."""


def run(flags: Sequence[str]) -> None:
    from rackgym.envs.pictures import figure_bytes

    env_id = (peek(flags, "env")["env"] or [SimulateOptions().env])[-1]
    env_type, output_type = task_type(env_id).options_type, output_options_type(task_type(env_id))
    groups: dict[str, type[Options]] = {
        "simulate": SimulateOptions,
        "outputs": output_type,
        env_id: env_type,
    }
    given = parse("simulate", flags, groups)
    options = SimulateOptions.parse(pick(given, SimulateOptions))
    outputs, env_options = output_type.parse(pick(given, output_type)), pick(given, env_type)
    setup = EnvSetup.load(env_id, env_options)
    windows = setup.samples("evaluate")
    if windows is not None and options.episode >= len(windows):
        raise UserError(f"there is no episode {options.episode}: the last is {len(windows) - 1}")
    spec = resolve(env_id, options.policy or fitting_baselines(setup)[0])

    def begin(**changes: Any) -> Policy:
        task = spec.task(setup.varied(changes), record=True)
        task.reset(0, Episode("evaluate", options.seed, options.episode))
        return spec.build(task)

    def rerun(**changes: Any) -> Task:
        again = begin(**changes)
        again.play(again.task.all_slots)
        return again.task

    policy = begin()
    task = policy.task
    folder = new_folder(options.out, Path("results"), f"{env_id}-episode")
    for line in task.describe():
        log.info(line)
    if options.verbose and policy.has_candidate_route:
        _log_decisions(begin())
    policy.play(task.all_slots)

    report = Report(task, 0, outputs)
    results, tables = task.results(0), report.tables()
    if options.verbose and tables and not policy.has_candidate_route:
        log.info("%s", list(tables.values())[-1].to_string(index=False))
    values = {metric: results[metric.name] for metric in task.metrics} | report.details()
    by_name = {metric.name: value for metric, value in values.items()}
    write_json(folder / "summary.json", {"format_version": FORMAT_VERSION} | by_name)
    for name, table in tables.items():
        write_atomically(folder / f"{name}.parquet", table.to_parquet(index=False))
    for name, figure in report.figures().items():
        picture = figure_bytes(figure, outputs.picture_format)
        write_atomically(folder / f"{name}.{outputs.picture_format}", picture)
    console = stdout()
    for line in report.export(folder, rerun):
        console.print(line, soft_wrap=True)
    summary = Table("metric", spec.name, "", box=None)
    for metric, value in values.items():
        summary.add_row(metric.name, f"{value:,.6g}", metric.meaning)
    console.print(summary)
    console.print(f"Files: {folder}", soft_wrap=True)


def _log_decisions(policy: Policy) -> None:
    task, slots = policy.task, policy.task.all_slots
    while not task.simulator.finished()[0]:
        actions = policy.choose(slots, task.observe(slots))
        log.info("step %d: %s", task.steps[0], task.describe_action(0, actions[0]))
        task.step(slots, actions)
