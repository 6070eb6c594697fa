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
        "By each user's Gittins index; pre-empts for 12 times the victims' value",
        _indexed(index.GITTINS),
        index.margin(12),
    ),
    Baseline(
        "gittins-move",
        "The same, but credits victims that can move and GPUs that others can use",
        _indexed(index.GITTINS, moves=True),
        index.margin(24),
    ),
    Baseline("merit", "The candidate with the highest merit, where learners start", Merit),
    Baseline(
        "las",
        "Least attained service; pre-empts for 4 times the victims' value",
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
        "The same, with thresholds fitted to Venus and Philly",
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
