"""A recorded episode as tables."""

import numpy as np
import pandas as pd

from rackgym.sim.grid.simulator import GridSimulator


def tables(simulator: GridSimulator, slot: int) -> dict[str, pd.DataFrame]:
    """A row for each tick in `series` and `voltages`, and for each tick and model in `models`."""
    state = simulator.state
    times_s = np.arange(state.heads[slot]["time_s"] + 1)
    ticks, voltages = state.tick_log[slot, times_s], state.voltage_log[slot, times_s]
    services = state.service_log[slot, times_s].ravel()
    monitored = voltages[:, simulator.plant.monitored]
    names = [model.name for model in simulator.scenario.models]
    series = {
        "time_s": times_s,
        "min_voltage_pu": monitored.min(axis=1),
        "max_voltage_pu": monitored.max(axis=1),
        "power_kw": ticks["power_kw"].sum(axis=1),
        **{f"power_{name}_kw": ticks["power_kw"][:, phase] for phase, name in enumerate("abc")},
        "tokens_per_s": ticks["tokens_per_s"],
    }
    by_node = dict(zip(simulator.feeder.nodes, voltages.T, strict=True))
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
