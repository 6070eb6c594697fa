"""Batch schedulers. The textbook ones run as published, without the env's age limit."""

from rackgym.agents.baselines.facility.replay import Replay, why_unfit
from rackgym.agents.baselines.facility.scheduler import (
    AnyRule,
    Holds,
    Scheduler,
    Settings,
    best_rule,
)
from rackgym.agents.policy import Baseline, Benchmark
from rackgym.sim.facility.rules import Backfill, Order

_AS_PUBLISHED = {"reserve_overdue": False}


def _order(order: Order, summary: str) -> Baseline:
    return Baseline(
        order,
        summary,
        lambda task, settings: Scheduler(task, AnyRule(order=order, **dict(settings))),
        Settings,
        _AS_PUBLISHED,
    )


def _easy(name: str, backfill: Backfill, summary: str) -> Baseline:
    """EASY reserves for the oldest job anyway, so the age limit changes nothing."""
    return Baseline(
        name,
        summary,
        lambda task, holds: Scheduler(task, AnyRule(backfill=backfill, **dict(holds))),
        Holds,
    )


BASELINES = (
    _easy("easy-sjbf", "sjbf", "EASY, backfilling the shortest time limit first"),
    _easy("easy", "easy", "Oldest first, and backfill that never delays the oldest"),
    _order("fcfs", "Oldest first"),
    _order("sjf", "Shortest time limit first"),
    _order("ljf", "Most nodes first"),
    _order("priority", "Highest priority first"),
    _order("saf", "Smallest nodes times time limit first"),
    _order("wfp3", "Highest (wait / time limit)³ times nodes first"),
    _order("f1", "Least nodes x log(time limit) + 870 log(submit time) first"),
    Baseline(
        "tuned",
        "The best order, backfill and holds on training episodes, under the age limit",
        Scheduler,
        AnyRule,
        tune=best_rule,
    ),
    Baseline(
        "replay",
        "Each job at its recorded start",
        lambda task, _: Replay(task),
        method=_AS_PUBLISHED,
        unfit=why_unfit,
    ),
)
BENCHMARKS = (
    Benchmark(
        "facility-v0",
        "jobs scheduled by easy",
        "easy",
        {},
        lambda scheduler: scheduler.task.facility(0).head["num_jobs"],
    ),
)
