"""Schedulers of GPU jobs. All but `merit` see the whole queue, and place by best fit."""

from collections.abc import Callable
from typing import Any

from rackgym.agents.baselines.cluster_queue import admit, index, orders
from rackgym.agents.baselines.cluster_queue.merit import Merit
from rackgym.agents.policy import Baseline, Benchmark


def _needs_preemption(task: Any) -> str | None:
    return None if task.options.preemption else "it works by pre-emption, which is off"


def _ordered(order: int, *, overtakes: bool) -> Callable[[Any, Any], orders.Ordered]:
    return lambda task, _: orders.Ordered(task, order, overtakes)


def _indexed(key: int, *, moves: bool = False) -> Callable[[Any, Any], index.Indexed]:
    return lambda task, settings: index.Indexed(task, key, settings.margin, moves)


BASELINES = (
    Baseline(
        "gittins",
        "The job that is likely to end soonest for its GPUs, by its user's Gittins index",
        _indexed(index.GITTINS),
        index.margin(12),
    ),
    Baseline(
        "gittins-move",
        "Like gittins, but readier to pre-empt jobs that can restart elsewhere at once",
        _indexed(index.GITTINS, moves=True),
        index.margin(24),
    ),
    Baseline(
        "merit", "Like gittins-move, as a rule on the feature merit; learners start from it", Merit
    ),
    Baseline(
        "las",
        "Least attained service: the job that has had the fewest GPU-seconds",
        _indexed(index.ATTAINED),
        index.margin(4),
    ),
    Baseline(
        "tiresias",
        "Three queues by attained GPU-seconds, as published",
        admit.tiresias,
        admit.thresholds(3250, 7200),
        unfit=_needs_preemption,
    ),
    Baseline(
        "tiresias-tuned",
        "Tiresias, with thresholds fitted to the Venus and Philly logs",
        admit.tiresias,
        admit.thresholds(16_384, 262_144),
        unfit=_needs_preemption,
    ),
    Baseline("qssf", "Least estimated GPU-seconds first", _ordered(orders.SERVICE, overtakes=True)),
    Baseline("sjf", "Shortest estimate first", _ordered(orders.ESTIMATE, overtakes=True)),
    Baseline("easy", "Oldest first, and backfill that should not delay the oldest", orders.easy),
    Baseline("first-fit", "The oldest job that fits", _ordered(orders.AGE, overtakes=True)),
    Baseline("fifo", "Oldest first, with no overtaking", _ordered(orders.AGE, overtakes=False)),
    Baseline(
        "oracle",
        "Oracle: like gittins, by true remaining time",
        _indexed(index.REMAINING),
        index.margin(3),
        is_oracle=True,
    ),
    Baseline(
        "srtf-oracle",
        "Oracle: shortest true remaining time first, with pre-emption",
        admit.srtf,
        unfit=_needs_preemption,
        is_oracle=True,
    ),
    Baseline(
        "sjf-oracle",
        "Oracle: shortest true duration first, with no overtaking",
        _ordered(orders.DURATION, overtakes=False),
        is_oracle=True,
    ),
)
BENCHMARKS = (
    Benchmark(
        "cluster-queue-v0",
        "jobs scheduled by tiresias",
        "tiresias",
        {},
        lambda policy: policy.task.cluster(0).head["next_job"],
    ),
)
