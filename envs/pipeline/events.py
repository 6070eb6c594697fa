"""What happens in a step of pipeline-v0."""

import numpy as np

from rackgym.envs.columns import Column, Columns
from rackgym.envs.events import Items, Step
from rackgym.envs.pipeline.raw import op_columns
from rackgym.envs.pipeline.task import PipelineTask
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.pipeline.state import WAIT, State


def event_totals(task: PipelineTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    heads = task.simulator.state.heads.take(slots)
    return {
        "elapsed": Column("Simulated time", heads["now"]),
        "compute": Column("The true time of the ops that ended", heads["compute"]),
        "added_time": Column(
            "Idle time and overruns, over the ranks. The first step has all expected work too",
            heads["outlook"],
        ),
    }


def before_step(task: PipelineTask, slots: Array) -> tuple[Array, Array, Array]:
    """The deciding rank, its offers, and what each rank runs."""
    state = task.simulator.state
    return state.heads["rank"][slots], state.offers[slots], state.ranks["microbatch"][slots]


def after_step(task: PipelineTask, step: Step) -> dict[str, Column | Items]:
    """A rank starts one op at most in a step, so its `link` is still that of the op that ended."""
    state, slots, (deciders, offers, running) = task.simulator.state, step.slots, step.before
    heads, rows = state.heads.take(slots), np.flatnonzero(step.has_acted & (step.actions != WAIT))
    running[rows, deciders[rows]] = offers[rows, step.actions[rows]]
    ends = ((running != NONE) & (state.ranks["microbatch"][slots] == NONE)).nonzero()
    return {
        "peak_memory": Column("The most that any rank has held so far", heads["peak_memory"]),
        "lower_bound": Column("A constant: no makespan can be below it", heads["lower_bound"]),
        "started": _ops("Ops that started", state, slots, running, rows, deciders[rows]),
        "ended": _ops("Ops that ended", state, slots, running, *ends),
    }


def _ops(
    meaning: str, state: State, slots: Array, running: Array, rows: Array, ranks: Array
) -> Items:
    microbatches, links = running[rows, ranks], state.ranks["link"][slots[rows], ranks]
    columns = {
        "rank": Column("Its rank", ranks),
        "microbatch": Column("Its microbatch", microbatches),
        **op_columns(state, slots[rows], microbatches, links),
    }
    return Items(meaning, rows, columns)
