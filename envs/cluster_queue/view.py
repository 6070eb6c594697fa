"""A cluster as its scheduler sees it, in real units, for policies written in plain Python."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rackgym.envs.rows import Rows
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.cohorts import list_waiting
from rackgym.sim.cluster_queue.dynamics import DOWN
from rackgym.sim.cluster_queue.placement import has_room
from rackgym.sim.cluster_queue.state import RUNNING, Cluster
from rackgym.sim.cluster_queue.workload import QueueWorkload
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel


class Job(NamedTuple):
    """A job that waits or runs."""

    id: int
    """Its place in the order of arrival."""
    gpus: float
    """Over all its nodes."""
    num_nodes: int
    user: str
    group: str
    priority: int
    age_s: float
    progress_s: float
    restart_left_s: float
    """What it must spend before it makes progress again."""
    estimate_s: float
    """Of its whole duration, from its user's ended jobs."""
    preemptions: int
    is_running: bool
    is_protected: bool
    """It runs, and has made less than `min_run_s` of progress since it started."""


class Moment:
    """One decision's state. It reads the simulator's own arrays until it is told to `settle`."""

    def __init__(self, cluster: Cluster, workload: QueueWorkload) -> None:
        self.cluster, self._workload, self.now_s = cluster, workload, float(cluster.head["now_s"])

    def settle(self) -> None:
        """Take a copy, as the simulator is about to move on."""
        cluster, head = self.cluster, self.cluster.head
        lengths = {"arrivals": "next_job", "jobs": "next_job", "parts": "num_parts"}
        lengths |= {name: f"num_{name}" for name in ("nodes", "running", "cohorts", "profiles")}
        copies = {name: getattr(cluster, name)[: head[n]].copy() for name, n in lengths.items()}
        self.cluster = cluster._replace(head=head.copy(), **copies)

    def rows(self, ids: Array) -> Rows[Job]:
        """These jobs."""
        columns = {name: partial(self._column, name, ids) for name in Job._fields}
        return Rows(Job, len(ids), **columns)

    def _column(self, name: str, ids: Array, span: slice) -> Array:
        cluster, ids = self.cluster, ids[span]

        def of(field: str) -> Array:
            values: Array = cluster.jobs[field][ids]
            return values

        def past_restart_s() -> Array:
            """How long each has made progress since its start; negative until it does."""
            run_s = (self.now_s - of("since_s")) * (of("status") == RUNNING)
            return np.asarray(run_s - of("debt_s"))

        columns: dict[str, Callable[[], Array]] = {
            "id": lambda: ids,
            "gpus": lambda: cluster.kinds["gpu"][of("kind")] / WHOLE,
            "num_nodes": lambda: cluster.kinds["shape"]["num_nodes"][of("kind")],
            "user": lambda: self._workload.users[of("user")],
            "group": lambda: self._workload.groups[cluster.arrivals["group"][ids]],
            "priority": lambda: cluster.arrivals["priority"][ids],
            "age_s": lambda: self.now_s - of("submit_s"),
            "progress_s": lambda: of("progress_s") + past_restart_s().clip(0) / of("slowdown"),
            "restart_left_s": lambda: np.maximum(-past_restart_s(), 0),
            "estimate_s": lambda: np.exp(cluster.profiles["log_estimate"][of("profile")]),
            "preemptions": lambda: of("preemptions"),
            "is_running": lambda: of("status") == RUNNING,
            "is_protected": lambda: (
                (of("status") == RUNNING) & (of("protected_until_s") > self.now_s)
            ),
        }
        return columns[name]()


class QueueView:
    """The state during one decision. Each part is worked out when it is first read.

    `docs/cluster-queue-v0.md` says what a policy may answer.
    """

    def __init__(self, moment: Moment) -> None:
        self._moment, self.time_s, head = moment, moment.now_s, moment.cluster.head
        self.num_gpus = int(head["gpu"] - head["gpu_down"]) // WHOLE
        """Those that are not under repair."""

    @cached_property
    def waiting(self) -> Rows[Job]:
        """Oldest first."""
        cluster = self._moment.cluster
        ids = np.zeros(cluster.head["num_waiting"], np.int64)
        list_waiting(cluster.cohorts[: cluster.head["num_cohorts"]], cluster.jobs, ids)
        return self._moment.rows(np.sort(ids))

    @cached_property
    def running(self) -> Rows[Job]:
        """Oldest first."""
        cluster = self._moment.cluster
        return self._moment.rows(cluster.running[: cluster.head["num_running"]].copy())

    @cached_property
    def jobs(self) -> Rows[Job]:
        """Both together, oldest first."""
        return self._moment.rows(np.sort(np.append(self.waiting.id, self.running.id)))

    @cached_property
    def free_gpus(self) -> Array:
        """On each node."""
        nodes = self._moment.cluster.nodes
        return np.where(nodes["cpu_free"] == DOWN, 0, nodes["gpu_free"] / WHOLE)

    def fits(self, job_id: int) -> bool:
        """Whether a waiting job could start now, with no pre-emption."""
        cluster = self._moment.cluster
        return _has_room(cluster.nodes, cluster.kinds, int(self._job(job_id)["kind"]))

    def nodes_of(self, job_id: int) -> list[int]:
        """Where a job runs; none if it does not."""
        cluster, job = self._moment.cluster, self._job(job_id)
        count = cluster.kinds[job["kind"]]["shape"]["num_nodes"] * (job["status"] == RUNNING)
        nodes: list[int] = cluster.parts["node"][job["first_part"] :][:count].tolist()
        return nodes

    def _job(self, job_id: int) -> Record:
        cluster = self._moment.cluster
        if not 0 <= job_id < cluster.head["next_job"]:
            raise UserError(f"no job with the id {job_id} has arrived")
        return cluster.jobs[job_id]


@kernel
def _has_room(nodes: Array, kinds: Array, kind: int) -> bool:
    return has_room(nodes, kinds[kind]["shape"])
