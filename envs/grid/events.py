"""What happens in a step of grid-v0."""

from rackgym.envs.columns import Column, Columns
from rackgym.envs.events import Step
from rackgym.envs.grid.task import GridTask
from rackgym.sim.core.arrays import Array


def event_totals(task: GridTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    heads = task.simulator.state.heads.take(slots)
    return {
        "elapsed_s": Column("Simulated time", heads["time_s"] + 1),
        "tokens": Column("Tokens served", heads["tokens"]),
        "under_pu_s": Column("Voltage below the band, over nodes and time", heads["under_pu_s"]),
        "over_pu_s": Column("Voltage above it", heads["over_pu_s"]),
        "violation_time_s": Column("Time with any node outside it", heads["violation_time_s"]),
        "served_model_s": Column("Time that models had replicas, summed", heads["served_model_s"]),
        "late_model_s": Column("The part of that over their deadlines", heads["late_model_s"]),
        "batch_changes": Column("Models whose batch size changed", heads["batch_changes"]),
        "rungs_moved": Column("The doublings and halvings in that", heads["rungs_moved"]),
    }


def after_step(task: GridTask, step: Step) -> Columns:
    """The last tick's readings."""
    state = task.simulator.state
    heads, drawn_kw = state.heads.take(step.slots), state.attached_kw[step.slots, :3]
    return {
        "power_kw": Column("The datacenter's power in the last tick", drawn_kw.sum(axis=1)),
        "min_voltage_pu": Column("The lowest voltage in that tick", heads["min_pu"]),
        "max_voltage_pu": Column("The highest", heads["max_pu"]),
        "full_tokens_per_s": Column(
            "A constant: what the initial replicas serve at batch 512", task.full_tokens_per_s
        ),
    }
