"""An allocation, its moves and its frontier as tables and words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rackgym.sim.core.errors import UserError
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import busy_s
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workflow import MAX_GPUS
from rackgym.sim.provision.workload import Problem

_FRONTIER_SCALES = 2 ** np.arange(-2, 3.5, 0.5)


def group_table(simulator: ProvisionSimulator, slot: int) -> pd.DataFrame:
    """A row for each group, in the workflow's order."""
    plan, layout = simulator.plan(slot), simulator.problems[slot].layout
    rates = plan.replicas * plan.cells["rate"]
    stage_rates = np.bincount(plan.cells["stage"], rates)
    rows = []
    for index in np.flatnonzero(plan.replicas).tolist():
        cell, group = plan.cells[index], layout.group(index, plan.replicas[index])
        share = rates[index] / stage_rates[cell["stage"]]
        figures = {
            "gpus": group.devices * group.replicas,
            "work_pct": 100 * share,
            "busy_s": busy_s(plan.stages[cell["stage"]], cell, group.replicas, share),
            "first_s": cell["first_s"],
        }
        rows.append(group._asdict() | figures)
    return pd.DataFrame(rows)


def describe_move(simulator: ProvisionSimulator, slot: int, move: int) -> str:
    """What a candidate would do now."""
    if move < moves.NUM_STOPS:
        return "stop" if move == moves.STOP else "go back to the best allocation and stop"
    plan, (cell, kind) = simulator.plan(slot), divmod(move - moves.NUM_STOPS, moves.NUM_KINDS)
    stage, gpu, devices, replicas = simulator.problems[slot].layout.group(cell, plan.replicas[cell])
    if moves.is_gridlocked(plan.head):
        return f"{stage}: trade its GPU for the next stage's {gpu}"
    if kind == moves.RECUT and not plan.cells[cell]["is_narrowest"]:
        return f"{stage}: recut as one replica of {devices} {gpu} and narrow ones"
    verbs = {
        moves.ADD_ONE: "add a replica",
        moves.ADD_SEVERAL: f"add {moves.several(replicas)} replicas",
        moves.REMOVE_ONE: "remove a replica",
        moves.REGROUP: "regroup as replicas",
    }
    return f"{stage}: {verbs[kind]} of {devices} {gpu}"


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
