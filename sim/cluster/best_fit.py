"""BestFit, which warms every cluster and is also a baseline."""

import math

from rackgym.sim.cluster.nodes import can_take
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel

# The FGD simulator scales every node by these, whatever its size.
CPU_SCALE = 128_000
GPU_SCALE = 8_000


@subkernel
def best_fit_score(node: Record, shape: Record) -> int:
    """Higher where less CPU and GPU would be left."""
    cpu_left: float = (node["cpu_free"] - shape["cpu"]) / CPU_SCALE
    gpu_left: float = (node["gpu_free"] - shape["gpu"]) / GPU_SCALE
    return math.floor((1.0 - (cpu_left * 0.5 + gpu_left * 0.5)) * 100.0)


@subkernel
def best_fit_node(nodes: Array, shape: Record, job: int) -> int:
    """The node with the highest score; the first on ties."""
    best, best_score = NONE, -(2**62)
    for index, node in enumerate(nodes):
        if can_take(node, shape, job):
            score = best_fit_score(node, shape)
            if score > best_score:
                best, best_score = index, score
    return best
