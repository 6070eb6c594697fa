"""Small episodes, in the env and in the plain model."""

import pandas as pd

from rackgym.agents.contender import resolve
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from tests.cluster_queue import plain

ENV = "cluster-queue-v0"
BUSY = {"num_node": 4, "num_jobs": 70, "load": 1.5, "max_duration_s": 6000, "restart_s": 100}
VARIANTS = {
    "usual": {},
    "no pre-emption": {"preemption": False},
    "few offers": {"queue_window": 4, "load": 4},
    "priorities": {"priority_weight": 3},
    "quotas": {"quotas": {"a": 12, "b": 8, "c": 8, "d": 0}},
    "racks": {"cross_rack_slowdown": 2, "nodes_per_rack": 3, "num_node": 7, "num_gpus_per_node": 4},
    "failures": {"failures_per_1000_node_days": 20_000, "checkpoint_s": 500, "repair_s": 700},
}


def begun(number=0, split="evaluate", **options):
    task = make_task(ENV, options, record=True)
    task.reset(0, Episode(split, 0, number))
    return task


def played(policy, number=0, **options):
    task = begun(number, **options)
    resolve(ENV, policy).build(task).play(task.all_slots)
    return task


def job_table(task):
    return Report(task).tables()["jobs"]


def plain_twin(task):
    """The plain model at the start of the task's episode."""
    workload, draw = task.workload, task.workload.draw(task.episodes[0])

    def jobs(arrivals):
        return [
            plain.Job(
                number,
                float(each["submit_s"]),
                float(each["duration_s"]),
                int(workload.kinds[each["kind"]]["gpu"]) // 1000,
                workload.users[each["user"]],
                workload.groups[each["group"]],
                int(each["priority"]),
            )
            for number, each in enumerate(arrivals)
        ]

    key = task.episodes[0].key("failures")
    return plain.Cluster(jobs(draw.arrivals), jobs(draw.history), task.options, key)


def log_file(folder, name="jobs.csv", **columns):
    pd.DataFrame(columns).to_csv(folder / name, index=False)
    return folder / name
