"""A cluster as an operator sees it, in real units, for policies written in plain Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.envs.rows import Rows
from rackgym.sim.cluster.dynamics import can_hold
from rackgym.sim.cluster.nodes import is_sharing
from rackgym.sim.cluster.state import Cluster
from rackgym.sim.cluster.waiting import list_oldest, offer
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError

_SIZES = {
    "cpu_milli": "cpu",
    "memory_mib": "memory",
    "num_gpu": "devices",
    "gpu_milli": "share",
    "num_nodes": "num_nodes",
}


@dataclass(frozen=True)
class Job:
    """A waiting job. It asks for this much on each of `num_nodes` nodes."""

    cpu_milli: int
    memory_mib: int
    num_gpu: int
    gpu_milli: int
    """Of each of its GPUs: 1000 unless it shares one."""
    num_nodes: int
    waited_s: float
    estimate_s: float
    """0 unless the env has estimates."""


class ClusterView:
    """The state during one decision. Arrays have one entry per node, in tie-break order.

    A policy answers with a node's index, a pair (node, device), or None to hold the job.
    """

    def __init__(self, cluster: Cluster, models: Sequence[str]) -> None:
        self._cluster, self._models = cluster, models
        self._oldest: Array = np.zeros(0, np.int32)

    @cached_property
    def time_s(self) -> float:
        """Since the policy took over."""
        return float(self._cluster.head["now_s"] - self._cluster.head["takeover_s"])

    @cached_property
    def job(self) -> Job:
        """The job on offer."""
        index, shape = offer(self._cluster)
        job, sizes = self._cluster.jobs[index], {at: int(shape[of]) for at, of in _SIZES.items()}
        waited_s = float(self._cluster.head["now_s"] - job["arrival_s"])
        return Job(**sizes, waited_s=waited_s, estimate_s=float(job["estimate_s"]))

    @cached_property
    def can_hold(self) -> bool:
        """Whether None is an answer now."""
        return can_hold(self._cluster)

    @cached_property
    def fits(self) -> Array:
        """Whether each node can take the job."""
        mask = np.zeros(len(self._cluster.nodes), bool)
        mask[self._cluster.takers[: self._cluster.head["num_takers"]]] = True
        return mask

    @cached_property
    def cpu_milli_free(self) -> Array:
        """Each node's free milli-cores."""
        return self._cluster.nodes["cpu_free"].astype(int)

    @cached_property
    def memory_mib_free(self) -> Array:
        """Each node's free memory."""
        return self._cluster.nodes["memory_free"].astype(int)

    @cached_property
    def gpu_milli_free(self) -> Array:
        """[node, device]; 0 for devices that a node lacks."""
        return self._cluster.nodes["share_free"].astype(int)

    @cached_property
    def num_gpus(self) -> Array:
        """Each node's GPUs."""
        return self._cluster.nodes["devices"].astype(int)

    @cached_property
    def gpu_models(self) -> list[str]:
        """Each node's GPU model."""
        return [self._models[model] for model in self._cluster.nodes["model"].tolist()]

    @cached_property
    def oldest_job_age_s(self) -> Array:
        """How long each node's oldest job has run; 0 on an empty node."""
        nodes = self._cluster.nodes
        ages_s = self._cluster.head["now_s"] - nodes["oldest_start_s"]
        return np.where(nodes["num_parts"] > 0, ages_s, 0.0)

    @cached_property
    def queue(self) -> Rows[Job]:
        """Every waiting job, oldest first, the one on offer included."""
        head, jobs, shapes = self._cluster.head, self._cluster.jobs, self._cluster.shapes

        def size(name: str) -> Callable[[slice], Array]:
            return lambda span: shapes[name][jobs["shape"][self._waiting(span)]].astype(int)

        return Rows(
            Job,
            head["num_waiting"],
            **{field: size(name) for field, name in _SIZES.items()},
            waited_s=lambda span: head["now_s"] - jobs["arrival_s"][self._waiting(span)],
            estimate_s=lambda span: jobs["estimate_s"][self._waiting(span)].astype(float),
        )

    def _waiting(self, span: slice) -> Array:
        """The jobs at these places of the queue. Only as many as needed are put in order."""
        head = self._cluster.head
        places = range(head["num_waiting"])[span]
        needed = max(places[0], places[-1]) + 1 if places else 0
        if needed > len(self._oldest):
            found = np.empty(head["num_waiting"], np.int32)
            lines = self._cluster.lines[: head["num_lines"]]
            count = list_oldest(lines, self._cluster.jobs, needed, found)
            self._oldest = np.sort(found[:count])[:needed]
        return self._oldest[np.arange(places.start, places.stop, places.step)]


def checked_action(cluster: Cluster, action: Any) -> tuple[int, int]:
    """A view policy's answer as (candidate, device), or an error that says what is wrong."""
    if action is None:
        if not can_hold(cluster):
            raise UserError("this job cannot be held now")
        return len(cluster.nodes), NONE
    node, device = action if isinstance(action, tuple) and len(action) == 2 else (action, NONE)
    if not all(isinstance(index, int | np.integer) for index in (node, device)):
        raise UserError(f"expected a node, (node, device) or None, not {action!r}")
    if node not in cluster.takers[: cluster.head["num_takers"]].tolist():
        raise UserError(f"the job does not fit on node {node}")
    shape, free = offer(cluster)[1], cluster.nodes[node]["share_free"]
    if device == NONE or not is_sharing(shape):
        return int(node), NONE
    if not (0 <= device < len(free) and free[device] >= shape["share"]):
        raise UserError(f"the job does not fit on device {device} of node {node}")
    return int(node), int(device)
