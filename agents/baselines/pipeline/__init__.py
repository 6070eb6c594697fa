"""A tuned priority rule, the named schedules, and the best of those for each episode."""

from rackgym.agents.baselines.pipeline.greedy import GREEDY
from rackgym.agents.baselines.pipeline.schedules import BEST_NAMED, IMPORTED, NAMED
from rackgym.agents.baselines.pipeline.search import ScheduleSearch
from rackgym.agents.policy import Benchmark

BASELINES = (GREEDY, BEST_NAMED, *NAMED, IMPORTED)
SEARCH = ScheduleSearch
BENCHMARKS = (
    Benchmark(
        "pipeline-v0",
        "BigMacVPP ops timed, 16 ranks x 4 chunks x 256 microbatches",
        "BigMacVPP",
        {"pp_size": 16, "vpp_size": 4, "num_microbatches": 256, "reorder": False},
        lambda policy: policy.task.simulator.state.heads[0]["num_started"],
    ),
    Benchmark(
        "pipeline-v0",
        "greedy ops scheduled",
        "greedy",
        {},
        lambda policy: policy.task.simulator.state.heads[0]["num_started"],
    ),
)
