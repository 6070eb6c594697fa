"""The pretrained policies on other workloads: `python benchmarks/pipeline_workloads.py`."""

import rackgym
from rackgym.evaluation.tables import interval

WORKLOADS = (
    {"durations": "VF=0.8,VB=0.9"},
    {"reorder": False},
    {"variances": "F=0.01,B=0.04,VF=0.04,VB=0.16", "latency": 0.1},
    {"num_microbatches": 64},
    {"pp_size": 8, "num_microbatches": 32},
    {"vpp_size": 2},
    {"include_generator": True},
    {"include_encoder": False},
)

for options in WORKLOADS:
    evaluation = rackgym.evaluate("pipeline-v0", ["best-named", "greedy", "es", "ppo"], **options)
    best = min(("best-named", "greedy"), key=lambda name: evaluation.estimate(name).mean)
    ratios = (f"{n} {interval(evaluation.compare(n, best).ratio)}" for n in ("es", "ppo"))
    print(options, f"{best} {interval(evaluation.estimate(best))}", *ratios, sep=" | ", flush=True)
