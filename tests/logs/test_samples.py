"""Intervals count independent windows, and sentences say no more than they do."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rackgym
from rackgym.evaluation.statistics import compare
from rackgym.sim.core.backlogs import _carried_s, independent_samples
from rackgym.sim.core.metrics import Metric
from tests.logs.rig import busy_log, kth, openb, philly, plain_waits, sparse_log, windows_of

ENV, WAIT = "cluster-v0", Metric("wait", "", "lower")


class Holder:
    def decide(self, cluster):
        return None if cluster.can_hold else cluster.fits.argmax()


def test_each_window_is_played_once_however_many_episodes_are_asked_for(tmp_path):
    options = {"trace": sparse_log(tmp_path / "log.csv"), "num_node": 1, "num_jobs": 10}
    few, many = (
        rackgym.evaluate(ENV, ["best-fit", Holder], episodes=n, **options) for n in (10, 999)
    )
    assert many.compare("Holder", "best-fit") == few.compare("Holder", "best-fit")
    assert (many.num_episodes, "Asked for 999 episodes" in many.workload[-1]) == (10, True)
    waits = [many.row(name).values("mean_wait_s")[0] for name in ("Holder", "best-fit")]
    low, high = stats.ttest_rel(*waits).confidence_interval()
    expected = low, high + (high - low) / 2
    assert many.compare("Holder", "best-fit").difference[1:] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"first_job": 0}, "without --first-job"),
        ({"num_jobs": 25}, "without --num-jobs"),
        ({"load": 3}, "with --timing mix"),
    ],
)
def test_under_five_independent_windows_give_figures_but_no_verdict(tmp_path, options, cure):
    log = sparse_log(tmp_path / "log.csv")
    result = rackgym.evaluate(ENV, ["best-fit", Holder], trace=log, num_node=1, **options)
    comparison = result.compare("Holder", "best-fit")
    assert (comparison.difference.mean > 0, comparison.verdict) == (True, "unclear")
    assert np.isnan([*comparison.difference[1:], *result.estimate("Holder")[1:]]).all()
    assert re.search(f"no verdict.*a longer log, or run {cure}.$", result.sentence("Holder"))
    assert "95 %" not in str(result)


def test_the_suggested_command_gives_the_verdict_that_was_missing(rackgym_command, tmp_path):
    flags = ["--env", ENV, "--trace", philly(), "--num-node", 8, "--load", 0.9, "--episodes", 3]
    output = rackgym_command("evaluate", *flags, "--policy", "best-fit", "random", "--out", "a")[1]
    assert not re.search("beats|loses|same", output)
    command = shlex.split(output.rpartition("For a verdict, run: rackgym")[2])
    assert rackgym_command(*command, "--num-jobs", 300, "--out", "b")[0] == 0
    rows = json.loads((tmp_path / "b" / "summary.json").read_text())["envs"][ENV]["policies"]
    assert rows["random"]["metrics"]["mean_wait_s"]["low"] is not None


def test_the_suggested_options_keep_a_cluster_that_was_sized_for_the_log():
    first = rackgym.evaluate(ENV, "best-fit", trace=openb(), load=0.9)
    again = rackgym.evaluate(
        ENV, "best-fit", episodes=1, trace=openb(), num_jobs=9, **first.for_a_verdict
    )
    assert first.for_a_verdict["timing"] == "mix"
    nodes = (each.setup.workload.inventory.nodes for each in (first, again))
    np.testing.assert_array_equal(*nodes)


def test_a_stretch_of_a_facility_log_is_told_to_use_all_of_it(rackgym_command):
    flags = ["--env", "facility-v0", "--trace", kth(), "--policy", "easy", "fcfs"]
    output = rackgym_command("evaluate", "--drain", *flags, "--duration", "3d")[1]
    assert output.endswith(shlex.join(map(str, [*flags, "--no-drain"])) + "\n")


def test_tails_and_rare_jobs_are_those_of_all_windows_together(tmp_path):
    log = busy_log(tmp_path / "log.csv", 2000)
    waits, gpus = plain_waits(log, 2)[1600:], pd.read_csv(log)["gpus"][1600:]
    result = rackgym.evaluate(ENV, "best-fit", trace=log, num_node=2, workers=2)
    expected = {
        "p99_wait_s": np.quantile(waits, 0.99),
        "max_wait_s": waits.max(),
        "large_job_mean_wait_s": waits[gpus >= 4].mean(),
    }
    assert {name: result.estimate("best-fit", name).mean for name in expected} == pytest.approx(
        expected
    )
    assert result.row("best-fit").values("max_wait_s").mean() < 0.5 * waits.max()


def test_the_facility_s_longest_wait_is_that_of_all_windows():
    longest = max(
        jobs["wait_s"].max() for _, jobs in windows_of("facility-v0", "easy", trace=kth())
    )
    result = rackgym.evaluate("facility-v0", ["easy", "f1"], trace=kth())
    assert result.estimate("easy", "max_wait_s").mean == longest
    assert "the best return of the baselines that keep the rules" in result.sentence("easy")


def test_equal_baselines_share_the_lead_and_an_idle_cluster_is_named(tmp_path):
    result = rackgym.evaluate(ENV, ["fgd", "hops"], trace=busy_log(tmp_path / "a.csv"), num_node=40)
    assert result.sentence("fgd").startswith("fgd shares the best mean_wait_s of the baselines (0)")
    assert "no evaluated job waits" in result.workload[-1]


def test_a_window_that_the_log_lacks_or_an_option_without_its_env_is_refused(rackgym_command):
    flags = ["--trace", sparse_log("log.csv")]
    assert "the last is 4" in rackgym_command("simulate", *flags, "--episode", 5)[2]
    assert "needs --env" in rackgym_command("evaluate", *flags)[2]


def test_the_facility_s_interval_does_not_shrink_with_more_episodes():
    few, many = (
        rackgym.evaluate("facility-v0", ["easy", "easy-sjbf"], episodes=count, trace=kth())
        for count in (20, 200)
    )
    assert few.compare("easy-sjbf", "easy") == many.compare("easy-sjbf", "easy")
    assert 5 <= many.num_samples <= 20


@pytest.mark.parametrize(
    ("jammed", "expected"),
    [
        (slice(0), [0, 1, 2, 3, 4, 5]),
        (slice(255, 261), [0, 0, 0, 1, 1, 2]),
        (slice(105, 128), [0, 0, 0, 1, 1, 1]),
    ],
)
def test_backlogs_merge_the_windows_that_they_span_and_set_a_least_length(jammed, expected):
    submit_s = 100.0 * np.arange(300)
    start_s = submit_s + 1
    start_s[jammed] = submit_s[jammed.stop] + 50
    assert independent_samples(np.arange(240, 301, 10), submit_s, start_s).tolist() == expected


def test_carried_waiting_is_that_of_a_plain_sum():
    draw = np.random.default_rng(0)
    submit_s = draw.integers(0, 3, 400).cumsum().astype(float)
    start_s, rows = (
        submit_s + draw.integers(0, 40, 400) * (draw.random(400) < 0.2),
        np.arange(3, 400, 7),
    )
    expected = [(start_s[:row] - submit_s[row]).clip(0).sum() for row in rows]
    assert _carried_s(rows, submit_s, start_s).tolist() == expected


def test_merged_windows_count_as_one_sample():
    means = np.random.default_rng(0).normal(5, 1, 6)
    found = compare(np.repeat(means, 3)[None], np.zeros((1, 18)), WAIT, "", np.arange(18) // 3)
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert found.difference[1:] == pytest.approx((low, high + (high - low) / 2))


def test_a_negligible_difference_is_the_same():
    waits = np.random.default_rng(0).lognormal(4, 0.1, (1, 20))
    verdicts = [compare(waits * factor, waits, WAIT, "").verdict for factor in (1.0004, 1.0006)]
    assert verdicts == ["same", "worse"]


def test_sentences_give_the_rival_the_gain_what_is_worse_and_a_better_add_on():
    policies = ["best-fit", "fgd", "fgd+reschedule", "hops"]
    result = rackgym.evaluate(ENV, policies, episodes=12, num_jobs=8000)
    ours, theirs = (result.row(name).values("mean_wait_s")[0] for name in ("fgd", "best-fit"))
    ends = stats.ttest_rel(ours, theirs).confidence_interval()
    expected = 100 * np.array([(ours - theirs).mean(), *ends]) / theirs.mean()
    pattern = r"fgd loses to best-fit in mean_wait_s by (\d+) % \(95 % interval (\d+) to (\d+) %\)"
    found = re.match(pattern, result.sentence("fgd"))
    assert [float(each) for each in found.groups()] == pytest.approx(expected, abs=0.5)
    assert re.search(r"worse in .*large_job_mean_wait_s by \d+ %", result.sentence("fgd"))
    assert "with --use-rescheduling, fgd+reschedule beats it by" in result.sentence("fgd")
    assert result.compare("hops", "best-fit").verdict != "same"
    assert "fgd, fgd+reschedule: played with device_rule=fgd." in str(result).replace(
        "fgd+reschedule, fgd:", "fgd, fgd+reschedule:"
    )


def test_unclear_is_never_a_tie_and_the_report_opens_with_the_sentences(rackgym_command, tmp_path):
    flags = ["--trace", busy_log("log.csv"), "--timing", "mix", "--num-node", 4, "--num-jobs", 300]
    flags += ["--policy", "best-fit", "random", "--episodes", 2, "--out", "out"]
    output = rackgym_command("evaluate", "--env", ENV, *flags)[1]
    rows = json.loads((tmp_path / "out" / "summary.json").read_text())["envs"][ENV]["policies"]
    (sentence,) = (row["sentence"] for row in rows.values() if "could be" in row["sentence"])
    report = (tmp_path / "out" / "report.html").read_text().split("data:image")[0]
    assert sentence in output.splitlines()[-2:]
    assert sentence in report.split("<table")[0]
    assert not re.search(r"\bties?\b", output + report)
