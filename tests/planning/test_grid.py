"""Settings of a grid meet the same jobs, and their differences claim no more than that allows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rackgym
from rackgym import UserError
from rackgym.envs.planning import TIME_EDGES_S
from rackgym.envs.registry import REGISTRY
from rackgym.evaluation.figures import job_time_figure
from rackgym.evaluation.grid.figures import against_option
from rackgym.evaluation.grid.settings import load_settings, parse_axes
from tests.logs.rig import busy_log, kth, plain_waits, sparse_log
from tests.support import quick_options

CLUSTER = "cluster-v0"
SHORT = {"num_jobs": 300, "episodes": 6}


def waits(evaluation):
    return evaluation.rows[0].values("mean_wait_s")[0]


def test_each_cluster_setting_is_its_own_evaluation_and_differences_are_paired():
    grid = {"load": np.array([0.7, 0.9]), "num_node": ["4", 8]}
    result = rackgym.evaluate(CLUSTER, "best-fit", grid=grid, **SHORT)
    low, high = ({"load": load, "num_node": 8} for load in (0.7, 0.9))
    alone = [waits(rackgym.evaluate(CLUSTER, "best-fit", **each, **SHORT)) for each in (high, low)]
    assert waits(result.at(**high)).tolist() == alone[0].tolist()
    expected = stats.ttest_rel(*alone).confidence_interval()
    assert result.difference("best-fit", high, low).difference[1:] == pytest.approx(expected)
    assert "As load is given, jobs arrive at a rate that follows num_node" in str(result)
    drawn = against_option(result, result.metrics[0]).axes[1].lines[0].get_xydata()
    assert drawn.ravel() == pytest.approx([0.7, alone[1].mean(), 0.9, alone[0].mean()])


def test_a_larger_cluster_meets_the_same_jobs_unless_a_load_is_given():
    result = rackgym.evaluate(CLUSTER, "best-fit", grid={"num_node": [4, 8]}, **SHORT)
    small, large = (result.at(num_node=size).rows[0] for size in (4, 8))
    run_s = [row.values("mean_jct_s") - row.values("mean_wait_s") for row in (small, large)]
    assert run_s[0] == pytest.approx(run_s[1])
    assert large.values("allocation_pct").mean() < 0.7 * small.values("allocation_pct").mean()


def test_a_backlog_in_either_cluster_ties_windows_together(tmp_path):
    log = busy_log(tmp_path / "log.csv", 2000)
    result = rackgym.evaluate(CLUSTER, "best-fit", trace=log, grid={"num_node": [8, 1]})
    ample, jammed = {"num_node": 8}, {"num_node": 1}
    assert result.at(**ample).num_samples >= 5 > result.at(**jammed).num_samples
    assert not result.difference("best-fit", ample, jammed).has_interval
    assert not result.difference("best-fit", jammed, ample).has_interval
    assert "1 of these 1 have fewer" in str(result)


def test_clusters_that_count_other_jobs_get_no_verdict(tmp_path):
    log = sparse_log(tmp_path / "log.csv", 1000)
    table = pd.read_csv(log)
    table.loc[995, "gpus"] = 16
    table.to_csv(log, index=False)
    grid = {"num_node": [3, 2, 1], "num_jobs": [20, 40]}
    result = rackgym.evaluate(CLUSTER, "best-fit", trace=log, grid=grid)
    three, two, one = ({"num_node": size, "num_jobs": 20} for size in (3, 2, 1))
    assert result.difference("best-fit", two, three).verdict == "worse"
    assert not result.difference("best-fit", one, three).has_interval
    assert not result.difference("best-fit", two | {"num_jobs": 40}, two).has_interval
    assert "num_node=1, num_jobs=20 (drops 1 job)" in str(result)


def test_a_cluster_that_rejects_shows_how_much():
    grid = {"when_full": ["queue", "reject"]}
    assert "rejected_jobs_pct" in str(rackgym.evaluate(CLUSTER, "best-fit", grid=grid, **SHORT))


def test_the_facility_command_gives_the_cost_of_caps_on_kth(rackgym_command):
    flags = ["--env", "facility-v0", "--trace", kth(), "--policy", "easy", "--out", "caps"]
    status, output, errors = rackgym_command("evaluate", *flags, "--grid", "power-cap-mw=none,0.2")
    assert status == 0, errors
    assert "Paired differences from power_cap_mw=none" in output
    assert errors.count("28,481 jobs.") == 1
    assert "they alone break the power cap" in errors
    episodes = pd.read_csv("caps/episodes.csv").query("metric == 'mean_wait_s'")
    alone = rackgym.evaluate("facility-v0", "easy", trace=kth(), power_cap_mw=0.2)
    assert episodes.dropna()["value"].tolist() == pytest.approx(waits(alone))
    free = rackgym.evaluate("facility-v0", "easy", trace=kth(), job_cap_mw=0.2)
    dropped = [each.rows[0].values("unrunnable_jobs").sum() for each in (alone, free)]
    assert f"power_cap_mw=0.2 (drops {dropped[0]:.0f} jobs)" in output
    assert dropped[0] == dropped[1]
    assert free.estimate("easy", "peak_mw").mean > 0.2
    (difference,) = json.loads(Path("caps/summary.json").read_text())["differences"]
    cost_s = difference["metrics"]["mean_wait_s"]["difference"]
    assert difference["same_jobs"]
    assert cost_s["mean"] == pytest.approx(waits(alone).mean() - waits(free).mean())
    assert cost_s["low"] < cost_s["mean"] < cost_s["high"]
    assert Path("caps/figures/facility-v0-mean_wait_s.pdf").is_file()
    assert "Single jobs under easy" in Path("caps/report.html").read_text()


def test_the_picture_of_single_jobs_shows_a_plain_clusters_waits(tmp_path):
    log = busy_log(tmp_path / "log.csv", 300)
    row = rackgym.evaluate(CLUSTER, "best-fit", trace=log, first_job=0, num_node=2).rows[0]
    wait_s = plain_waits(log, 2)
    panels = job_time_figure({"one": row}).axes
    for panel, times_s in zip(panels, (wait_s, wait_s + pd.read_csv(log)["duration"]), strict=True):
        expected = [100 * np.mean(times_s > edge_s) for edge_s in TIME_EDGES_S]
        assert panel.lines[0].get_ydata() == pytest.approx(expected)
    assert wait_s.max() > 600


@pytest.mark.parametrize("env_id", REGISTRY)
def test_job_times_agree_with_the_metrics(env_id):
    result = rackgym.evaluate(env_id, "random", episodes=1, **quick_options(env_id))
    if counts := result.rows[0].job_counts():
        bins_s = [0, *TIME_EDGES_S[:-1]], TIME_EDGES_S
        low, high = (np.average(ends, weights=counts["wait_s"][:-1]) for ends in bins_s)
        assert low <= result.estimate("random", "mean_wait_s").mean <= high


def test_values_that_hold_commas_are_parted_by_semicolons():
    axes = parse_axes(["budget=A100=16;A100=8,H100=8"])
    settings = load_settings("provision-v0", {"workflow": "chat"}, axes)
    budgets = [setup.options.budget for setup in settings.setups.values()]
    assert budgets == [{"A100": 16}, {"A100": 8, "H100": 8}]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"laod": [1]}, "did you mean 'load'"),
        ({"load": 0.7}, "list of values"),
        ({"load": []}, "from 1 to 200"),
        ({"num_node": range(1, 10**12)}, "from 1 to 200"),
        ({"load": [0.7, "0.70"]}, "twice"),
        ({"load": [0.7, -1]}, "load=-1"),
        ({"load": [0.7], "interarrival_time": [8]}, "no effect together"),
    ],
)
def test_a_bad_cluster_grid_is_refused(grid, cause):
    with pytest.raises(UserError, match=cause):
        rackgym.evaluate(CLUSTER, "best-fit", grid=grid)
