"""Pre-emption, priorities, quotas, racks and failures, against closed forms."""

import math

import numpy as np
import pytest

import rackgym
from rackgym import UserError
from rackgym.envs.report import Report
from tests.cluster_queue.rig import ENV, begun, job_table, log_file, played


def ends_s(tmp_path, policy, jobs, **options):
    options = {"num_node": 1, "first_job": 0} | options
    return job_table(played(policy, trace=log_file(tmp_path, **jobs), **options))["end_s"].tolist()


LONG_THEN_SHORT = {"submit": [0, 10_000], "duration": [100_000, 10], "gpus": [8, 8]}
PREEMPTED, UNDISTURBED = [100_610, 10_010], [100_000, 100_010]


@pytest.mark.parametrize("policy", ["las", "tiresias", "srtf-oracle"])
@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ({}, {}, PREEMPTED),
        ({"priority": [1, 0]}, {}, PREEMPTED),
        ({"priority": [1, 0]}, {"priority_weight": 1.1}, UNDISTURBED),
        ({"priority": [0, 1]}, {"priority_weight": 1.1}, PREEMPTED),
        ({"group": ["a", "b"]}, {"quotas": "a=8,b=4"}, UNDISTURBED),
        ({"group": ["a", "b"]}, {"quotas": "a=8,b=8"}, PREEMPTED),
        ({"group": ["a", "b"]}, {"quotas": "a=4"}, PREEMPTED),
    ],
)
def test_who_may_preempt_whom(tmp_path, policy, labels, options, expected):
    assert ends_s(tmp_path, policy, LONG_THEN_SHORT | labels, **options) == expected


@pytest.mark.parametrize("policy", ["tiresias", "srtf-oracle"])
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ({"priority": [1, 1, 1, 0]}, {"priority_weight": 2}),
        ({"group": list("aabc")}, {"quotas": "a=16,b=1"}),
    ],
)
def test_a_job_that_may_preempt_clears_no_way_for_others(tmp_path, policy, labels, options):
    """The third job may take one node. The fourth may take none, and so waits for its end."""
    jobs = {"submit": [0, 0, 10_000, 10_000], "duration": [100_000, 100_000, 10, 20]}
    jobs |= labels | {"gpus": [8, 8, 1, 8]}
    ends = ends_s(tmp_path, policy, jobs, num_node=2, **options)
    assert ends == [100_000, 100_630, 10_010, 10_030]


def test_protection_delays_a_preemption_but_not_tiresias(tmp_path):
    assert ends_s(tmp_path, "las", LONG_THEN_SHORT, min_run_s=12_345) == [100_610, 12_355]
    assert ends_s(tmp_path, "tiresias", LONG_THEN_SHORT, min_run_s=12_345) == PREEMPTED


def test_a_gang_across_racks_is_slower_and_the_loss_is_wait(tmp_path):
    jobs = {"submit": [0, 1], "duration": [1000, 1000], "gpus": [8, 16]}
    racks = {"cross_rack_slowdown": 1.3, "nodes_per_rack": 2, "num_node": 4, "first_job": 0}
    for way, end_s in enumerate([1301, 1001]):
        task = begun(trace=log_file(tmp_path, **jobs), **racks)
        for action in (0, way):
            task.observe(task.all_slots)
            task.step(task.all_slots, [action])
        assert job_table(task)["end_s"].tolist() == pytest.approx([1000, end_s])
        assert task.returns()[0] == pytest.approx((1001 - end_s) / 3600)


def test_failures_cost_what_renewal_theory_says(tmp_path):
    """A stretch of c takes (e^(c / uptime) - 1) (uptime + repair) on a node of its own."""
    count, uptime_s, checkpoint_s, repair_s = 3000, 4320, 2000, 900
    jobs = {"submit": np.arange(count), "duration": 3 * checkpoint_s, "gpus": 8}
    failures = {"checkpoint_s": checkpoint_s, "repair_s": repair_s, "restart_s": 0}
    failures["failures_per_1000_node_days"] = 1000 * 86_400 / uptime_s
    spans_s = np.diff(ends_s(tmp_path, "fifo", jobs, **failures))
    expected_s = 3 * math.expm1(checkpoint_s / uptime_s) * (uptime_s + repair_s)
    assert spans_s.mean() == pytest.approx(expected_s, abs=3 * spans_s.std() / count**0.5)


def test_every_policy_meets_the_same_failures():
    options = {"num_jobs": 100, "failures_per_1000_node_days": 2000, "restart_s": 0, "num_node": 1}
    cuts = []
    for policy in ("fifo", "sjf"):
        runs = Report(played(policy, **options, load=50)).tables()["runs"]
        cuts.append(sorted(set(runs["end_s"][runs["is_cut_short"]])))
    assert cuts[0][:3] == cuts[1][:3] != []


def test_metrics(tmp_path):
    jobs = {
        "submit": [0, *[100] * 10],
        "duration": [90_000, *[30] * 10],
        "gpus": [4, *[8] * 9, 1],
        "user": ["a", *["b"] * 10],
        "priority": [1, *[0] * 10],
    }
    trace = log_file(tmp_path, **jobs)
    results = played("fifo", trace=trace, num_node=1, first_job=0, priority_weight=5).results(0)
    waits_s = 89_900 + 30 * np.arange(10)
    assert list(results)[:2] == ["weighted_wait_s", "mean_wait_s"]
    assert results == pytest.approx(
        {
            "weighted_wait_s": waits_s.sum() / 15,
            "mean_wait_s": waits_s.sum() / 11,
            "mean_jct_s": (waits_s.sum() + 90_300) / 11,
            "p99_wait_s": waits_s[-1] - 3,
            "max_wait_s": waits_s[-1],
            "large_job_mean_wait_s": waits_s[:9].sum() / 10,
            "long_job_mean_wait_s": 0,
            "mean_bsld": (1 + (waits_s + 30).sum() / 60) / 11,
            "worst_user_wait_s": waits_s.mean(),
            "preemptions_per_job": 0,
            "allocation_pct": 50,
            "unrunnable_jobs": 0,
            "return": -waits_s.sum() / 3600,
            "illegal_actions": 0,
        }
    )


def test_an_oracle_is_marked_and_is_nobody_s_rival():
    result = rackgym.evaluate(ENV, ["oracle", "qssf", "fifo"], episodes=3, num_jobs=200)
    assert [row.label for row in result.rows] == ["oracle (oracle)", "qssf", "fifo"]
    assert result.against_rival(result.row("fifo")).against == "qssf"
    alone = rackgym.evaluate(ENV, ["oracle", "general"], episodes=3, num_jobs=200)
    assert alone.against_rival(alone.row("general")) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quotas": "z=4"}, "unknown group in quotas 'z'"),
        ({"repair_s": 60}, "repair_s has no effect"),
        ({"nodes_per_rack": 2}, "nodes_per_rack has no effect"),
        ({"first_job": 3}, "first_job has no effect without a trace"),
        ({"failures_per_1000_node_days": 50_000}, "might never end"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        begun(**options)
