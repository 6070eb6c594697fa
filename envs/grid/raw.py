"""The datacenter's models and the feeder's voltages as tables in real units."""

import numpy as np

from rackgym.envs.columns import SIGNED, Column, leading
from rackgym.envs.grid.task import GridTask
from rackgym.envs.observers import Table, scalars
from rackgym.sim.core.arrays import Array

_PHASES = "abc"


def raw_tables(task: GridTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """Like the view, they hold the fits and the sensitivities, and not the true plant."""
    shared, state = task.simulator.shared, task.simulator.state
    heads, settings = state.heads.take(slots), shared.settings[0]
    drawn = {
        f"power_{phase}_kw": Column("The datacenter's power on that phase", kw, SIGNED)
        for phase, kw in zip(_PHASES, state.attached_kw[slots, :3].T, strict=True)
    }
    columns = {
        "time_s": Column("The last tick", heads["time_s"]),
        **drawn,
        "tokens_per_s": Column("Tokens served in it", heads["tokens_per_s"]),
        "low_pu": Column("The bottom of the voltage band", settings["low_pu"]),
        "high_pu": Column("Its top", settings["high_pu"]),
    }
    return {
        "actions": _actions(task, slots),
        "scalars": scalars(slots, columns),
        "models": _models(task, slots),
        "nodes": _nodes(task, slots),
    }


def _actions(task: GridTask, slots: Array) -> Table:
    mask = task.action_mask[slots].astype(bool)
    rows, models, rungs = mask.nonzero()
    points = task.simulator.shared.points[models, rungs]
    present = task.simulator.state.services["point"][slots[rows], models]
    columns = {
        "model": Column("The row of `models`", models),
        "batch": Column("The batch size that it sets", points["batch"]),
        "is_current": Column("1 for the one in force", rungs == present),
        "power_w": Column("One replica's power there, by the fit", points["fitted_power_w"]),
        "latency_s": Column("Its latency, by the fit", points["fitted_latency_s"], SIGNED),
        "tokens_per_s": Column("Its throughput", points["tokens_per_s"], SIGNED),
    }
    return Table(mask, columns)


def _models(task: GridTask, slots: Array) -> Table:
    shared = task.simulator.shared
    every = leading(slots, len(shared.models), len(shared.models))
    services, models = every.of(task.simulator.state.services), shared.models.take(every.places)
    columns = {
        "batch": Column("Its batch size", shared.points["batch"][every.places, services["point"]]),
        "replicas": Column("Its replicas", services["replicas"]),
        "servers": Column("Its servers, which take the phases in turn", services["servers"]),
        "gpus_per_replica": Column("GPUs in one replica", models["gpus_per_replica"]),
        "latency_s": Column(
            "Its last latency; 0 without replicas", np.nan_to_num(services["latency_s"])
        ),
        "deadline_s": Column("The most that this should be", models["deadline_s"]),
    }
    return Table(every.mask, columns)


def _nodes(task: GridTask, slots: Array) -> Table:
    monitored, state = task.simulator.shared.monitored, task.simulator.state
    every = leading(slots, len(monitored), len(monitored))
    slopes = {
        f"pu_per_kw_{phase}": Column(
            "How it followed that phase's power at the start", each, SIGNED
        )
        for phase, each in zip(_PHASES, every.of(state.sensitivities).T, strict=True)
    }
    voltages = state.voltages[every.slots, monitored[every.places]]
    return Table(
        every.mask, {"voltage_pu": Column("A monitored node's voltage", voltages), **slopes}
    )
