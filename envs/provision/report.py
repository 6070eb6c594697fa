"""What provision-v0 shows of an episode: its allocation, its moves and a frontier."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.pictures import figure_bytes
from rackgym.envs.provision.options import OutputOptions
from rackgym.envs.provision.pictures import draw_allocation, draw_frontier
from rackgym.envs.provision.task import ProvisionTask
from rackgym.envs.provision.view import describe_move
from rackgym.envs.task import Task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.io.stored import write_atomically
from rackgym.sim.provision.dynamics import take_moves
from rackgym.sim.provision.layout import spell_budget
from rackgym.sim.provision.model import busy_s
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workflow import MAX_GPUS
from rackgym.sim.provision.workload import Problem

_FRONTIER_SCALES = 2 ** np.arange(-2, 3.5, 0.5)
_BETTER_MIXES = (
    "Another mix may beat all of these. For the cheapest that meets your latency, run rackgym plan "
    "with --find budget --target 'ttff_s<=SECONDS'."
)
_DETAILS = (
    Metric("first_s", "Time until the first chunk is made"),
    Metric("tbf_s", "Mean time between the later frames"),
    Metric("used_cost_usd", "Cost of only the GPUs in use"),
)

output_options_type = OutputOptions


def draw(task: ProvisionTask, slot: int) -> Figure:
    """The present allocation."""
    simulator = task.simulator
    groups = group_table(simulator, slot)
    return draw_allocation(simulator.problem(slot), groups, simulator.metrics(slot))


def figures(task: ProvisionTask, slot: int, outputs: OutputOptions) -> dict[str, Figure]:
    """The final allocation."""
    return {"allocation": draw(task, slot)}


def tables(task: ProvisionTask, slot: int, outputs: OutputOptions) -> dict[str, pd.DataFrame]:
    """A row for each move, and for each group."""
    simulator = task.simulator
    return {"moves": _move_table(simulator, slot), "allocation": group_table(simulator, slot)}


def details(task: ProvisionTask, slot: int, outputs: OutputOptions) -> dict[Metric, float]:
    """What no objective ranks by."""
    values = task.simulator.metrics(slot)
    return {metric: values[metric.name] for metric in _DETAILS}


def export(
    task: ProvisionTask, slot: int, outputs: OutputOptions, folder: Path, rerun: Callable[..., Task]
) -> list[str]:
    """The allocation as lines to print, and on request the frontier."""
    problem = task.simulator.problem(slot)
    lines = [str(problem), *as_lines(group_table(task.simulator, slot))]
    if outputs.frontier or outputs.frontier_budgets:
        workflow = task.options.workflow or problem.layout.name
        rows = [
            {"budget": spell_budget(budget)}
            | rerun(workflow=workflow, budget=budget, objective=problem.objective).measure(0)
            for budget in outputs.frontier_budgets or scaled_budgets(problem)
        ]
        table = frontier_table(rows)
        write_atomically(folder / "frontier.parquet", table.to_parquet(index=False))
        picture = figure_bytes(draw_frontier(problem, table), outputs.picture_format)
        write_atomically(folder / f"frontier.{outputs.picture_format}", picture)
        lines += [*as_lines(table), _BETTER_MIXES]
    return lines


def _move_table(simulator: ProvisionSimulator, slot: int) -> pd.DataFrame:
    head, replay = simulator.state.heads[slot], simulator.sandbox(simulator.problem(slot))
    rows = [{"move": "start"} | replay.metrics(0)]
    for move in simulator.state.log[slot, : head["num_logged"]].tolist():
        words = describe_move(replay, 0, move)
        take_moves(replay.state, np.array([0]), np.array([move]))
        rows.append({"move": words} | replay.metrics(0))
    if head["is_planned"]:
        rows.append({"move": "take the policy's allocation"} | simulator.metrics(slot))
    return pd.DataFrame(rows)


def group_table(simulator: ProvisionSimulator, slot: int) -> pd.DataFrame:
    """A row for each group, in the workflow's order."""
    plan, layout = simulator.plan(slot), simulator.problem(slot).layout
    rates = plan.replicas * plan.cells["rate"]
    stage_rates = np.bincount(plan.cells["stage"], rates)
    rows = []
    for index in np.flatnonzero(plan.replicas).tolist():
        cell, group = plan.cells[index], layout.group(index, plan.replicas[index])
        share = rates[index] / stage_rates[cell["stage"]]
        values = {
            "gpus": group.devices * group.replicas,
            "work_pct": 100 * share,
            "busy_s": busy_s(plan.stages[cell["stage"]], cell, group.replicas, share),
            "first_s": cell["first_s"],
        }
        rows.append(group._asdict() | values)
    return pd.DataFrame(rows)


def scaled_budgets(problem: Problem) -> list[dict[str, int]]:
    """The problem's mix of GPUs at other sizes, in whole servers, where the workflow fits."""
    layout, budgets = problem.layout, []
    for scale in _FRONTIER_SCALES:
        servers = zip(problem.counts, layout.pools["server_size"].tolist(), strict=True)
        scaled = [size * math.ceil(scale * count / size) for count, size in servers]
        counts = problem.counts if scale == 1 else scaled
        budget = dict(zip(layout.gpus, counts, strict=True))
        try:
            layout.start(counts)
        except UserError:
            continue
        if budget not in budgets and sum(counts) <= MAX_GPUS:
            budgets.append(budget)
    return budgets


def frontier_table(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Each budget's result, marked where no other is as cheap and as quick, and better in one."""
    table = pd.DataFrame(rows)[["budget", "gpus", "cost_usd", "ttff_s", "time_s", "score"]]
    points = table[["cost_usd", "ttff_s"]].to_numpy()
    beaten = [((points <= own).all(axis=1) & (points < own).any(axis=1)).any() for own in points]
    return table.astype({"gpus": int}).assign(on_frontier=~np.array(beaten))


def as_lines(table: pd.DataFrame) -> list[str]:
    """A table for the terminal, with an empty line below."""
    return [*table.to_string(index=False, float_format="{:,.2f}".format).splitlines(), ""]
