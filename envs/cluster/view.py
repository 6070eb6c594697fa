"""A cluster as an operator sees it, in real units, for policies written in plain Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.envs.rows import Rows
from rackgym.sim.cluster.dynamics import can_hold
from rackgym.sim.cluster.nodes import is_sharing
from rackgym.sim.cluster.simulator import ClusterSimulator
from rackgym.sim.cluster.state import NODE, Cluster, cluster_at
from rackgym.sim.cluster.waiting import LentQueue, offer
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
    """The state at one decision. Arrays have one entry per node, in tie-break order.

    A policy answers with a node's index, a pair (node, device), or None to hold the job.
    """

    def __init__(self, simulator: ClusterSimulator, slot: int, models: Sequence[str]) -> None:
        cluster = cluster_at(simulator.state, slot)
        head, (index, shape) = cluster.head, offer(cluster)
        self._models, self._shapes, self._queue = models, cluster.shapes, LentQueue(cluster)
        simulator.loans.add(self._queue)
        self._nodes = cluster.nodes.view(np.uint8).copy().view(NODE)  # Far quicker than by field.
        self.time_s = float(head["now_s"] - head["takeover_s"])
        self.job = Job(
            **{field: int(shape[name]) for field, name in _SIZES.items()},
            waited_s=float(head["now_s"] - cluster.jobs[index]["arrival_s"]),
            estimate_s=float(cluster.jobs[index]["estimate_s"]),
        )
        self.can_hold = can_hold(cluster)
        self.fits = np.zeros(len(cluster.nodes), bool)
        self.fits[cluster.takers[: head["num_takers"]]] = True

    @cached_property
    def cpu_milli_free(self) -> Array:
        """Each node's free milli-cores."""
        return self._nodes["cpu_free"].astype(int)

    @cached_property
    def memory_mib_free(self) -> Array:
        """Each node's free memory."""
        return self._nodes["memory_free"].astype(int)

    @cached_property
    def gpu_milli_free(self) -> Array:
        """[node, device]; 0 for devices that a node lacks."""
        return self._nodes["share_free"].astype(int)

    @cached_property
    def num_gpus(self) -> Array:
        """Each node's GPUs."""
        return self._nodes["devices"].astype(int)

    @cached_property
    def gpu_models(self) -> list[str]:
        """Each node's GPU model."""
        return [self._models[model] for model in self._nodes["model"].tolist()]

    @cached_property
    def oldest_job_age_s(self) -> Array:
        """How long each node's oldest job has run; 0 on an empty node."""
        ages_s = self._queue.now_s - self._nodes["oldest_start_s"]
        return np.where(self._nodes["num_parts"] > 0, ages_s, 0.0)

    @property
    def queue(self) -> Rows[Job]:
        """Every waiting job, oldest first, the one on offer included."""
        queue, shapes = self._queue, self._shapes

        def size(name: str) -> Callable[[slice], Array]:
            return lambda span: shapes[name][queue.jobs(span)["shape"]].astype(int)

        return Rows(
            Job,
            queue.length,
            **{field: size(name) for field, name in _SIZES.items()},
            waited_s=lambda span: queue.now_s - queue.jobs(span)["arrival_s"],
            estimate_s=lambda span: queue.jobs(span)["estimate_s"].astype(float),
        )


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
