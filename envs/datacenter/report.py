"""What datacenter-v0 shows of an episode."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.datacenter.pictures import draw_day, draw_present
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.envs.report import Outputs
from rackgym.sim.datacenter.state import KEPT_SHARES

_NOT_SHOWN = ["steered_kw", "under_pu", "over_pu"]


def draw(task: DatacenterTask, slot: int) -> Figure:
    """The present power against its limits, and each load's point."""
    return draw_present(task.view(slot))


def figures(task: DatacenterTask, slot: int, outputs: Outputs) -> dict[str, Figure]:
    """The episode over time."""
    return {"day": draw_day(tables(task, slot, outputs), task.view(slot))}


def tables(task: DatacenterTask, slot: int, outputs: Outputs) -> dict[str, pd.DataFrame]:
    """A row for each tick in `series`, and for each tick and load in `models` and `pools`."""
    shared, state, workload = task.simulator.shared, task.simulator.state, task.workload
    ticks, count = slice(state.heads[slot]["tick"] + 1), len(shared.models)
    times_s, log = workload.calendar.times_s[ticks], state.load_log[slot, ticks]
    series = pd.DataFrame(state.reading_log[slot, ticks]).drop(columns=_NOT_SHOWN)
    series.insert(0, "time_s", times_s)
    for name in ("sag_kw", "wet_bulb_c", "usd_per_kwh", "t_per_mwh"):
        series[name] = state.conditions[slot, ticks][name]
    models, pools = log[:, :count], log[:, count:]
    caps = shared.caps[np.arange(pools.shape[1]), pools["point"]]
    by_model = {
        "model": np.array(workload.scenario.load_names[:count], object),
        "point": models["point"],
        "batch": shared.points["batch"][np.arange(count), models["point"]].astype(int),
        "kept_share": KEPT_SHARES[models["point"]],
        "wanted_gpus": models["gpus"],
        "lost_gpus": models["lost_gpus"],
    }
    by_pool = {
        "pool": np.array(workload.scenario.load_names[count:], object),
        "point": pools["point"],
        "cap_w": caps["cap_w"],
        "speed": caps["speed"],
        "busy_gpus": pools["gpus"],
        "waiting_gpus": pools["waiting_gpus"],
        "delayed_gpus": pools["lost_gpus"],
    }

    def long(columns: dict[str, np.ndarray]) -> pd.DataFrame:
        parts = np.broadcast_arrays(times_s[:, None], *columns.values())
        return pd.DataFrame(dict(zip(("time_s", *columns), map(np.ravel, parts), strict=True)))

    return {"models": long(by_model), "pools": long(by_pool), "series": series}
