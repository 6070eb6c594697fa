"""The cluster's heuristics."""

from rackgym.agents.baselines.cluster import placers
from rackgym.agents.baselines.cluster.reserve import Reserve, ReserveSettings, best_settings
from rackgym.agents.policy import Baseline, Benchmark


def _baseline(name: str, rule: int, summary: str, device_rule: str = "tightest") -> Baseline:
    method = {"device_rule": device_rule}
    return Baseline(name, summary, lambda task, _: placers.Placer(task, rule), method=method)


BASELINES = (
    _baseline("fgd", placers.FGD, "The least growth in fragmentation", "fgd"),
    _baseline("best-fit", placers.BEST_FIT, "The least CPU and GPU left over"),
    Baseline(
        "reserve",
        "BestFit that holds small jobs back from nearly empty nodes, tuned on training episodes",
        Reserve,
        ReserveSettings,
        method={"device_rule": "tightest"},
        tune=best_settings,
        env_id="cluster-v0",
    ),
    _baseline("dot-prod", placers.DOT_PROD, "The least dot product of request and free resources"),
    _baseline("gpu-packing", placers.GPU_PACKING, "Used devices first, then used nodes"),
    _baseline(
        "gpu-clustering", placers.GPU_CLUSTERING, "Beside jobs with the same kind of GPU request"
    ),
    _baseline("elasticflow", placers.ELASTICFLOW, "The smallest free block of GPUs (adapted)"),
    _baseline("rp", placers.RP, "A quarter of the nodes is kept for multi-GPU jobs (adapted)"),
    _baseline("hops", placers.HOPS, "Fills the smallest fragment first (adapted)"),
    _baseline("random", placers.RANDOM, "Any node and device that fit", "random"),
)
BENCHMARKS = (
    Benchmark(
        "cluster-fill-v0",
        "fgd placements on 1,213 nodes",
        "fgd",
        {"num_node": 1213},
        lambda placer: placer.task.cluster(0).head["decisions"],
    ),
)
