"""Placement heuristics. Each scores the nodes that fit; ties go to the earlier node.

Six are those of the FGD paper, with its rounding. ElasticFlow, R&P and Hops were not published
as rules for GPU shares, so those three are our adaptations.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from rackgym.agents.policy import CompiledPolicy
from rackgym.envs.cluster.task import ClusterTask
from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE, best_fit_node
from rackgym.sim.cluster.dynamics import decide
from rackgym.sim.cluster.fragmentation import fgd_score, fragments_saved
from rackgym.sim.cluster.nodes import is_sharing, tightest_device
from rackgym.sim.cluster.state import WHOLE, Cluster, State, cluster_at
from rackgym.sim.cluster.waiting import offer
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.rollout import roll_out
from rackgym.sim.core.streams import uniform

FGD, BEST_FIT, DOT_PROD, GPU_PACKING, GPU_CLUSTERING, ELASTICFLOW, RP, HOPS, RANDOM = range(9)
_ABOVE_ANY_FREE_GPU = 2**15


@subkernel
def dot_prod_score(node: Record, shape: Record) -> int:
    """Higher where the free resources line up least with the request."""
    cpu: float = (node["cpu_free"] / CPU_SCALE) * (shape["cpu"] / CPU_SCALE)
    gpu: float = (node["gpu_free"] / GPU_SCALE) * (shape["gpu"] / GPU_SCALE)
    return math.floor(100.0 * (1.0 - (cpu + gpu) / 2.0))


@subkernel
def gpu_packing_score(node: Record, shape: Record) -> int:
    """A shared device first, then an idle one on a used node, then an empty node."""
    if shape["gpu"] == 0:
        return 0
    if node["idle_devices"] == node["devices"]:
        return int(max(33 - node["devices"], node["devices"]))
    free = node["share_free"][tightest_device(node, shape["share"])]
    return int(max(50 - shape["devices"], 33) if free == WHOLE else 100 - free // 100)


@subkernel
def gpu_clustering_score(node: Record, shape: Record, parts: Array, shapes: Array) -> int:
    """Higher where the GPU jobs are of the job's kind: sharing, or of as many whole GPUs."""
    if shape["gpu"] == 0:
        return 0
    alike, unlike = False, False
    index = node["first_part"]
    while index != NONE:
        other = shapes[parts[index]["shape"]]
        if other["gpu"] > 0:
            alike |= other["whole_devices"] == shape["whole_devices"]
            unlike |= other["whole_devices"] != shape["whole_devices"]
        index = parts[index]["next"]
    base = (50 if unlike else 75) if alike else (0 if unlike else 25)
    return int(base + 25 * (GPU_SCALE - node["gpu_free"]) // GPU_SCALE)


@subkernel
def _least(first: int, node: Record) -> int:
    """A score that prefers the least `first`, and then the least free GPU."""
    return int(-first * _ABOVE_ANY_FREE_GPU - node["gpu_free"])


@subkernel
def _hops_key(node: Record, shape: Record) -> int:
    if is_sharing(shape):
        return int(node["share_free"][tightest_device(node, shape["share"])])
    return int(node["idle_devices"] if shape["gpu"] > 0 else 0)


@subkernel
def _fgd_node(cluster: Cluster, shape: Record) -> int:
    best, best_score, most_saved = NONE, -1, -(2**62)
    for index in cluster.takers[: cluster.head["num_takers"]]:
        saved = fragments_saved(cluster.typical, cluster.nodes[index], shape, NONE)
        if saved > most_saved:  # Only then can the score rise, which spares most exponentials.
            most_saved, score = saved, fgd_score(saved / cluster.typical.total)
            if score > best_score:
                best, best_score = index, score
    return best


@subkernel
def _choose_node(cluster: Cluster, rule: int) -> int:
    head, nodes, (_, shape) = cluster.head, cluster.nodes, offer(cluster)
    if rule == FGD:
        return _fgd_node(cluster, shape)
    if rule == BEST_FIT:
        return best_fit_node(cluster)
    if rule == RANDOM:
        draw = uniform(head["key"], 2 * head["decisions"] + 1)
        return int(cluster.takers[int(draw * head["num_takers"])])
    best, best_score = NONE, -(2**62)
    for index in cluster.takers[: cluster.head["num_takers"]]:
        node = nodes[index]
        if rule == DOT_PROD:
            score = dot_prod_score(node, shape)
        elif rule == GPU_PACKING:
            score = gpu_packing_score(node, shape)
        elif rule == GPU_CLUSTERING:
            score = gpu_clustering_score(node, shape, cluster.parts, cluster.shapes)
        elif rule == ELASTICFLOW:
            score = _least(int(node["idle_devices"]), node)
        elif rule == RP:
            is_reserved = index >= len(nodes) - len(nodes) // 4
            score = _least(int(is_reserved != (shape["devices"] > 1)), node)
        else:
            score = _least(_hops_key(node, shape), node)
        if score > best_score:
            best, best_score = index, score
    return best


@kernel
def _run(state: State, rule: int, slots: Array, horizon: int, choices: Array) -> None:
    roll_out(_choose, take_choice, state, rule, slots, horizon, choices)


@subkernel
def _choose(state: State, slot: int, rule: int, choice: Array) -> None:
    choice[0] = _choose_node(cluster_at(state, slot), rule)


@subkernel
def take_choice(state: State, slot: int, rule: Any, choice: Array) -> None:
    """A node, or the index after the last to hold the job."""
    cluster = cluster_at(state, slot)
    decide(cluster, choice[0] if choice[0] < len(cluster.nodes) else NONE, NONE)


class Placer(CompiledPolicy):
    """A compiled rule: by default one of those above, none of which ever holds a job."""

    task: ClusterTask

    def __init__(self, task: ClusterTask, rule: Any, run: Callable[..., None] = _run) -> None:
        super().__init__(task)
        self.rule, self._run = rule, run

    def kernel(self) -> partial[None]:
        return partial(self._run, self.task.simulator.state_to_change(), self.rule)
