"""Ways to keep a site within its limits, from doing nothing to a bound that no policy reaches."""

from rackgym.agents.baselines.datacenter import rules
from rackgym.agents.baselines.datacenter.bound import Bound
from rackgym.agents.baselines.datacenter.derated import DeratedSettings, derated, tune_derated
from rackgym.agents.linear import LinearRule
from rackgym.agents.policy import Baseline, Benchmark

_HEDGED = {
    "token_loss": -1.0,
    "job_loss": -1.2,  # This and the next are the prices of `merit`.
    "queued_job_loss": -2.0,
    "limit_risk": -1.0,
    "voltage_risk": -1.0,
    "switching_cost": -1.0,
    "over_limit": -10.0,
    "pauses": -7.0,
}

BASELINES = (
    Baseline(
        "hedged",
        "The candidate plan with the least loss plus expected cost of breaches",
        lambda task, _: LinearRule(task, _HEDGED),
    ),
    Baseline(
        "merit",
        "Sheds the cheapest kilowatts first, across all loads",
        rules.merit,
        rules.MeritSettings,
    ),
    Baseline(
        "priority",
        "Caps pools to half, then parks models, then caps further",
        rules.priority,
        rules.MarginSettings,
    ),
    Baseline(
        "separate",
        "Two controllers: batch sizes follow the voltage, and one power cap the limit",
        rules.separate,
        rules.SeparateSettings,
    ),
    Baseline(
        "derated",
        "Fixed caps and parking that comply on training days",
        derated,
        DeratedSettings,
        tune=tune_derated,
    ),
    Baseline(
        "none",
        "Every load at its best point, always",
        lambda task, _: rules.fixed(task, task.simulator.shared.fleets["best"]),
    ),
    Baseline(
        "bound",
        "No policy, but a bound: it knows each budget, switches for free and queues no job",
        lambda task, _: Bound(task),
        is_oracle=True,
    ),
)
BENCHMARKS = (
    Benchmark(
        "datacenter-v0",
        "ticks with merit",
        "merit",
        {},
        lambda merit: len(merit.task.workload.calendar.times_s),
    ),
)
