"""What grid-v0 shows of an episode."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.grid.pictures import draw_present, draw_timeline
from rackgym.envs.grid.task import GridTask
from rackgym.envs.report import Outputs


def draw(task: GridTask, slot: int) -> Figure:
    """The present voltages and batch sizes."""
    return draw_present(task.view(slot))


def figures(task: GridTask, slot: int, outputs: Outputs) -> dict[str, Figure]:
    """The episode over time."""
    return {"timeline": draw_timeline(tables(task, slot, outputs), task.view(slot))}


def tables(task: GridTask, slot: int, outputs: Outputs) -> dict[str, pd.DataFrame]:
    """A row for each tick in `series` and `voltages`, and for each tick and model in `models`."""
    simulator, state = task.simulator, task.simulator.state
    times_s = np.arange(state.heads[slot]["time_s"] + 1)
    ticks, voltages = state.tick_log[slot, times_s], state.voltage_log[slot, times_s]
    services = state.service_log[slot, times_s].ravel()
    monitored = voltages[:, simulator.shared.monitored]
    names = [model.name for model in simulator.scenario.models]
    series = {
        "time_s": times_s,
        "min_voltage_pu": monitored.min(axis=1),
        "max_voltage_pu": monitored.max(axis=1),
        "power_kw": ticks["power_kw"].sum(axis=1),
        **{f"power_{name}_kw": ticks["power_kw"][:, phase] for phase, name in enumerate("abc")},
        "tokens_per_s": ticks["tokens_per_s"],
    }
    by_node = dict(zip(simulator.feeder.meter_names, voltages.T, strict=True))
    models = {
        "time_s": np.repeat(times_s, len(names)),
        "model": np.tile(names, len(times_s)),
        **{column: services[column] for column in ("batch", "replicas", "latency_s")},
    }
    return {
        "series": pd.DataFrame(series),
        "voltages": pd.DataFrame({"time_s": times_s} | by_node),
        "models": pd.DataFrame(models),
    }
