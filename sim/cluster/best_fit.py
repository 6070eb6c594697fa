"""BestFit, which warms every cluster and is also a baseline."""

import math

from rackgym.sim.cluster.state import Cluster
from rackgym.sim.cluster.waiting import offer
from rackgym.sim.core.arrays import NONE, Record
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
def best_fit_node(cluster: Cluster) -> int:
    """The taker with the highest score; the first on ties."""
    if cluster.head["tightest"] == NONE:  # A feature and a teacher may both ask.
        cluster.head["tightest"] = _highest_scoring(cluster)
    return int(cluster.head["tightest"])


@subkernel
def _highest_scoring(cluster: Cluster) -> int:
    best, best_score, (_, shape) = NONE, -(2**62), offer(cluster)
    for index in cluster.takers[: cluster.head["num_takers"]]:
        score = best_fit_score(cluster.nodes[index], shape)
        best, best_score = int(index) if score > best_score else best, max(score, best_score)
    return best
