"""What the cluster envs show of an episode."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.cluster.pictures import draw_filling, draw_nodes, draw_timeline
from rackgym.envs.cluster.task import ClusterTask, FillTask
from rackgym.envs.report import Outputs
from rackgym.sim.cluster.simulator import counted_jobs
from rackgym.sim.cluster.state import WHOLE, Cluster
from rackgym.sim.core.arrays import NONE

_TIMED_COLUMNS = ["time_s", "waiting_jobs", "arrival_s", "wait_s", "duration_s"]


def draw(task: ClusterTask, slot: int) -> Figure:
    """How full each node is."""
    cluster = task.cluster(slot)
    return draw_nodes(cluster.nodes, cluster.head["num_waiting"])


def figures(task: ClusterTask, slot: int, outputs: Outputs) -> dict[str, Figure]:
    """The episode's course, and the nodes at its end."""
    series, nodes = _series(task.cluster(slot)), draw(task, slot)
    if isinstance(task, FillTask):
        return {"filling": draw_filling(series), "nodes": nodes}
    return {"timeline": draw_timeline(series), "nodes": nodes}


def tables(task: ClusterTask, slot: int, outputs: Outputs) -> dict[str, pd.DataFrame]:
    """The time series, and a row for each counted job."""
    both = {"series": _series(task.cluster(slot)), "jobs": _jobs(task.cluster(slot))}
    unused = _TIMED_COLUMNS if isinstance(task, FillTask) else []
    return {name: table.drop(columns=unused, errors="ignore") for name, table in both.items()}


def _series(cluster: Cluster) -> pd.DataFrame:
    samples = cluster.series[: cluster.head["num_samples"]]
    to_pct = 100 * WHOLE / cluster.head["gpu"]
    return pd.DataFrame(
        {
            "time_s": samples["time_s"],
            "arrived_pct": to_pct * samples["arrived_gpus"],
            "allocation_pct": to_pct * samples["allocated_gpus"],
            "fragmented_pct": to_pct * samples["fragmented_gpus"],
            "waiting_jobs": samples["waiting_jobs"],
        }
    )


def _jobs(cluster: Cluster) -> pd.DataFrame:
    head, jobs = cluster.head, counted_jobs(cluster)
    shapes = cluster.shapes[jobs["shape"]]
    return pd.DataFrame(
        {
            "arrival_s": jobs["arrival_s"] - head["start_s"],
            "wait_s": jobs["wait_s"].astype(float),
            "duration_s": jobs["duration_s"],
            "gpus": shapes["gpu"] * shapes["num_nodes"] / WHOLE,
            "cores": shapes["cpu"] / 1000 * shapes["num_nodes"],
            "num_nodes": shapes["num_nodes"],
            "node": np.where(jobs["node"] == NONE, NONE, cluster.nodes["row"][jobs["node"]]),
            "log_row": jobs["row"],
        }
    )
