"""What cluster-queue-v0 shows of an episode."""

import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.cluster.pictures import draw_nodes
from rackgym.envs.cluster_queue.metrics import outcomes
from rackgym.envs.cluster_queue.pictures import draw_timeline
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.envs.report import Outputs


def draw(task: SchedulingTask, slot: int) -> Figure:
    """How full each node is."""
    cluster = task.cluster(slot)
    return draw_nodes(cluster.nodes, cluster.head["num_waiting"])


def figures(task: SchedulingTask, slot: int, outputs: Outputs) -> dict[str, Figure]:
    """The jobs on their GPUs."""
    return {"timeline": draw_timeline(task.cluster(slot))}


def tables(task: SchedulingTask, slot: int, outputs: Outputs) -> dict[str, pd.DataFrame]:
    """A row for each run of a job on a node, and one for each counted job."""
    cluster, workload = task.cluster(slot), task.workload
    ended, runs = outcomes(cluster), pd.DataFrame(cluster.stints[: cluster.head["num_stints"]])
    arrivals = cluster.arrivals[ended.ids]
    jobs = {
        "job": ended.ids,
        "submit_s": ended.jobs["submit_s"],
        "end_s": ended.jobs["since_s"],
        "duration_s": ended.jobs["duration_s"],
        "wait_s": ended.wait_s,
        "gpus": ended.gpus,
        "preemptions": ended.jobs["preemptions"],
        "user": workload.users[arrivals["user"]],
        "group": workload.groups[arrivals["group"]],
        "priority": arrivals["priority"],
        "log_row": arrivals["row"],
    }
    return {"runs": runs, "jobs": pd.DataFrame(jobs)}
