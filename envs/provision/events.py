"""What a step of provision-v0 changes. No time passes, so it tells each figure before and after."""

import numpy as np

from rackgym.envs.columns import Column, Columns
from rackgym.envs.events import Step
from rackgym.envs.provision.task import ProvisionTask
from rackgym.sim.core.arrays import Array


def event_totals(task: ProvisionTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    return {
        "moves": Column("1 unless the action stops", task.simulator.state.heads["moves"][slots])
    }


def before_step(task: ProvisionTask, slots: Array) -> Columns:
    """The allocations' metrics."""
    figures = [task.measure(slot) for slot in slots]
    return {
        metric.name: Column(metric.meaning, np.array([each[metric.name] for each in figures]))
        for metric in task.domain_metrics
    }


def after_step(task: ProvisionTask, step: Step) -> Columns:
    """Each metric, and what it was."""
    earlier = {
        f"previous_{name}": Column(f"`{name}` before the step", column.values)
        for name, column in step.before.items()
    }
    return before_step(task, step.slots) | earlier
