"""A cluster as an operator sees it, in real units, for policies written in plain Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.sim.cluster.dynamics import can_hold, offer
from rackgym.sim.cluster.nodes import can_take, is_sharing
from rackgym.sim.cluster.state import Cluster
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel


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
        nodes = cluster.nodes
        self.time_s = float(cluster.head["now_s"] - cluster.head["takeover_s"])
        self.job = self._job(cluster.head["cursor"])
        self.can_hold = can_hold(cluster)
        self.fits = _fitting(cluster)
        self.cpu_milli_free: Array = nodes["cpu_free"].astype(int)
        self.memory_mib_free: Array = nodes["memory_free"].astype(int)
        self.gpu_milli_free: Array = nodes["share_free"].astype(int)
        """[node, device]; 0 for devices that a node lacks."""
        self.num_gpus: Array = nodes["devices"].astype(int)

    @cached_property
    def gpu_models(self) -> list[str]:
        """Each node's GPU model."""
        return [self._models[model] for model in self._cluster.nodes["model"]]

    @cached_property
    def oldest_job_age_s(self) -> Array:
        """How long each node's oldest job has run; 0 on an empty node."""
        nodes = self._cluster.nodes
        ages_s = self._cluster.head["now_s"] - nodes["oldest_start_s"]
        return np.where(nodes["num_parts"] > 0, ages_s, 0.0)

    @cached_property
    def queue(self) -> list[Job]:
        """Every waiting job, oldest first, the one on offer included."""
        return [self._job(position) for position in range(self._cluster.head["num_waiting"])]

    def _job(self, position: int) -> Job:
        cluster = self._cluster
        job = cluster.jobs[cluster.queue[position]["job"]]
        shape = cluster.shapes[job["shape"]]
        sizes = (int(shape[name]) for name in ("cpu", "memory", "devices", "share", "num_nodes"))
        cpu, memory, devices, share, num_nodes = sizes
        waited_s = float(cluster.head["now_s"] - job["arrival_s"])
        return Job(cpu, memory, devices, share, num_nodes, waited_s, float(job["estimate_s"]))


def checked_action(cluster: Cluster, action: Any) -> tuple[int, int]:
    """A view policy's answer as (candidate, device), or an error that says what is wrong."""
    if action is None:
        if not can_hold(cluster):
            raise UserError("this job cannot be held now")
        return len(cluster.nodes), NONE
    node, device = action if isinstance(action, tuple) and len(action) == 2 else (action, NONE)
    if not all(isinstance(index, int | np.integer) for index in (node, device)):
        raise UserError(f"expected a node, (node, device) or None, not {action!r}")
    if not (0 <= node < len(cluster.nodes) and _fitting(cluster)[node]):
        raise UserError(f"the job does not fit on node {node}")
    shape, free = offer(cluster)[1], cluster.nodes[node]["share_free"]
    if device == NONE or not is_sharing(shape):
        return int(node), NONE
    if not (0 <= device < len(free) and free[device] >= shape["share"]):
        raise UserError(f"the job does not fit on device {device} of node {node}")
    return int(node), int(device)


def _fitting(cluster: Cluster) -> Array:
    job, shape = offer(cluster)
    mask = np.zeros(len(cluster.nodes), bool)
    _mark_fitting(cluster.nodes, shape, job, mask)
    return mask


@kernel
def _mark_fitting(nodes: Array, shape: Record, job: int, mask: Array) -> None:
    for index, node in enumerate(nodes):
        mask[index] = can_take(node, shape, job)
