"""`general` and `+search` on several pipelines: `python benchmarks/pipeline_workloads.py`."""

from studies.playing import play_each
from studies.tables import by_workload, gain_column, timed_on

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
POLICIES = ("best-named", "greedy", "general", "general+search", "greedy+search")


def table() -> str:
    """As on docs/results.md."""
    columns = (
        gain_column("general"),
        gain_column("general+search"),
        gain_column("general+search", over="greedy+search"),
        ("Its CPU time, ms", lambda result: f"{result.row('general+search').decision_ms:.0f}"),
    )
    results = play_each("pipeline-v0", POLICIES, EPISODES, WORKLOADS)
    return f"{timed_on()}\n{by_workload(results, columns)}"


if __name__ == "__main__":
    print(table())
