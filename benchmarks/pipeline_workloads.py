"""`general` and `+search` on several pipelines: `python benchmarks/pipeline_workloads.py`."""

from dataclasses import replace

import rackgym
from rackgym.agents.contender import resolve
from rackgym.evaluation.tables import interval

EPISODES = 30
WORKLOADS = (
    {},
    {"durations": "VF=0.8,VB=0.9"},
    {"reorder": False},
    {"variances": "F=0.01,B=0.04,VF=0.04,VB=0.16", "latency": 0.1},
    {"num_microbatches": 64},
    {"pp_size": 8, "num_microbatches": 32},
    {"vpp_size": 2},
    {"include_generator": True},
    {"include_encoder": False, "llm_spread": 0.3},
    {"include_encoder": False},
)
PLAIN, OTHERS = ("best-named", "greedy"), ("general", "general+search", "greedy+search")

lineup = [replace(resolve("pipeline-v0", name), untrained=None) for name in PLAIN + OTHERS]
for options in WORKLOADS:
    result = rackgym.evaluate("pipeline-v0", lineup, episodes=EPISODES, **options)
    best = min(PLAIN, key=lambda name: result.estimate(name).mean)
    pairs = ("general", best), ("general+search", best), ("general+search", "greedy+search")
    ratios = (f"{a} / {b} {interval(result.compare(a, b).ratio)}" for a, b in pairs)
    time = f"{result.row('general+search').decision_ms:.0f} ms"
    print(
        options, f"{best} {interval(result.estimate(best))}", *ratios, time, sep=" | ", flush=True
    )
