"""`rackgym plan`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from rackgym.commands.evaluate import WorkerOptions
from rackgym.commands.flags import command_line, parse, peek, pick, without_flag
from rackgym.envs.registry import options_type
from rackgym.evaluation import MAX_EPISODES
from rackgym.folders import new_folder
from rackgym.planning.targets import Target
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.terminal import stdout
from rackgym.workers import Workers


class PlanOptions(WorkerOptions):
    """For each policy, find the fewest nodes, lowest cap or the like that meets all targets.
    `--env ID --help` also lists that env's options."""

    env: str = "cluster-v0"
    """The env's id."""
    policy: list[str] = []
    """Names, run folders, label=runs/pattern-* or file.py:Name. Default: the first baseline."""
    find: str = ""
    """The option, such as num_node, load, power_cap_mw or budget."""
    target: list[str] = Field([], max_length=20)
    """Limits on metrics, in quotes, as in: 'mean_wait_s<=600' 'allocation_pct>=70'"""
    values: list[str] = Field([], max_length=10_000)
    """Try only these values, and skip none. They work for any option: list the best first."""
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """Episodes for each value. Default: the env's own number, or one of a log or a budget."""
    seed: int = Field(0, ge=0)
    """Picks the evaluation episodes."""
    out: Path | None = None
    """A new folder for the results. Default: a dated one under results/."""


def run(flags: Sequence[str]) -> None:
    env_id = (peek(flags, "env")["env"] or [PlanOptions().env])[-1]
    groups: dict[str, type[Options]] = {"plan": PlanOptions, env_id: options_type(env_id)}
    given = parse("plan", flags, groups)
    options = PlanOptions.parse(pick(given, PlanOptions))
    if not (options.find and options.target):
        raise UserError(
            "give --find and --target, as in: --find num_node --target 'mean_wait_s<=600'"
        )
    targets = [Target.parse(text) for text in options.target]

    # These take a second to load, so help and mistakes come first.
    from rackgym.envs.setup import EnvSetup
    from rackgym.evaluation import tables
    from rackgym.planning import words
    from rackgym.planning.plan import make_plan, without_tuning_notices
    from rackgym.planning.question import pose
    from rackgym.planning.report import write_plan
    from rackgym.planning.trials import Judge
    from rackgym.sim.io.read_once import keeping_what_is_read

    option = options.find.replace("-", "_")
    with keeping_what_is_read(), without_tuning_notices():
        setup = EnvSetup.load(env_id, pick(given, groups[env_id]))
        with Workers(options.workers, options.dask_address) as workers:
            question = pose(setup, options.policy, option, targets, options.values)
            judge = Judge(question, workers, options.episodes, options.seed)
            folder = new_folder(options.out, Path("results"), f"{env_id}-plan")
            plan = make_plan(judge)
    write_plan(folder, plan, command_line("plan", without_flag(flags, "out")))

    console = stdout()
    tables.show_grids([words.answers(plan)], words.notes(plan), console)
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)
    console.print(f"\n{words.heading(question)}", style="bold", soft_wrap=True)
    for answer in plan.answers:
        console.print(words.sentence(question, answer), soft_wrap=True)
