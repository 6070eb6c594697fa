"""A window of a cluster's log gives what the whole log gives."""

import json

import numpy as np
import pandas as pd
import pytest

import rackgym
from rackgym import UserError
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import SPLITS, Episode
from tests.cluster import plain
from tests.logs.rig import COLUMNS, INPUTS, busy_log, openb, philly, plain_waits, windows_of
from tests.support import played

ENV = "cluster-v0"


@pytest.fixture
def log(tmp_path):
    return busy_log(tmp_path / "log.csv")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"num_jobs": 3}, {"first_job": 170, "num_jobs": 50}])
def test_windows_wait_as_in_a_plain_play_of_the_whole_log(tmp_path, seed, options):
    log = busy_log(tmp_path / "log.csv", seed=seed)
    expected, rows = plain_waits(log, 2), []
    for results, jobs in windows_of(ENV, "best-fit", trace=log, num_node=2, **options):
        assert jobs["wait_s"].tolist() == expected[jobs.index].tolist()
        assert results["mean_wait_s"] == pytest.approx(expected[jobs.index].mean())
        assert results["max_wait_s"] == expected[jobs.index].max()
        rows += jobs.index.tolist()
    assert rows == list(range(170, 220) if "first_job" in options else range(480, 600))
    assert expected[rows].mean() > 100


def test_a_policy_takes_over_from_best_fit_where_the_range_begins_and_keeps_control(log):
    class LastThatFits:
        def decide(self, cluster):
            return np.flatnonzero(cluster.fits)[-1]

    def switching(job, nodes, fitting):
        has_begun.append(job.arrival >= takeover_s)
        return fitting[-1] if any(has_begun) else plain.best_fit(job, nodes, fitting)

    pd.read_csv(log).eval("gpus = gpus.where(index != 480, 1)").to_csv(log, index=False)
    takeover_s, has_begun = pd.read_csv(log)["submit"][480], []
    expected = plain_waits(log, 3, switching)[480:]
    windows = [jobs for _, jobs in windows_of(ENV, LastThatFits, trace=log, num_node=3)]
    assert pd.concat(windows)["wait_s"].tolist() == expected.tolist()
    assert expected.tolist() != plain_waits(log, 3)[480:].tolist()


@pytest.mark.parametrize(
    ("find", "num_node"), [*((openb, n) for n in (4, 5, 6)), *((philly, n) for n in (3, 4, 5))]
)
def test_windows_of_real_logs_wait_as_the_whole_log_does(find, num_node):
    options = {"trace": find(), "num_node": num_node}
    ((_, whole),) = windows_of(ENV, "best-fit", first_job=0, **options)
    means = [
        (results["mean_wait_s"], whole["wait_s"][jobs.index].mean())
        for results, jobs in windows_of(ENV, "best-fit", **options)
    ]
    ours, expected = np.transpose(means)
    assert ours == pytest.approx(expected, rel=1e-5)
    assert expected.mean() > 100


@pytest.mark.parametrize("split", SPLITS[:2])
def test_uncounted_jobs_never_come_from_a_later_split(log, split):
    task, end = make_task(ENV, {"trace": log, "num_node": 1}), {"train": 360, "validate": 480}
    last = [task.workload.draw(Episode(split, 0, n)).jobs["row"].max() for n in range(30)]
    assert set(last) == {end[split] - 1}
    window = make_task(ENV, {"trace": log, "first_job": 100, "num_jobs": 50}).workload
    assert window.draw(Episode(split, 0, 0)).jobs["row"].max() == 149


def test_late_starts_counts_the_jobs_that_outwait_the_log(log):
    ((results, _),) = windows_of(ENV, "best-fit", trace=log, num_node=1, first_job=0)
    submit_s = pd.read_csv(log)["submit"]
    assert results["late_starts"] == (submit_s + plain_waits(log, 1) > submit_s.max()).sum() > 0


def test_in_a_mix_every_job_starts_and_arrivals_go_on_up_to_the_cap():
    task = played(ENV, "fgd", num_node=8, load=1.3, num_jobs=500)
    head, results = task.cluster(0).head, task.results(0)
    jobs_a_day = round(86_400 / task.workload.mean_gaps_s["evaluate"])
    assert head["next_job"] - head["end_counted"] == jobs_a_day
    assert (head["counted_waiting"], results["late_starts"] > 0) == (0, True)


def test_jobs_that_can_never_run_are_a_metric_and_move_no_window(log):
    gpus = pd.read_csv(log)["gpus"]
    roomy = list(windows_of(ENV, "best-fit", trace=log, num_node=2))
    small = list(windows_of(ENV, "best-fit", trace=log, num_node=1, num_gpus_per_node=4))
    for (_, every), (results, jobs) in zip(roomy, small, strict=True):
        assert jobs.index.tolist() == every.index[gpus[every.index] <= 4].tolist()
        assert results["unrunnable_jobs"] == len(every) - len(jobs)
    assert sum(results["unrunnable_jobs"] for results, _ in small) > 5


def test_a_window_in_which_nothing_can_run_ends_at_once(tmp_path):
    (log := tmp_path / "log.csv").write_text("gpus,submit,duration\n1,0,9\n99,5,9\n1,7,9\n")
    result = rackgym.evaluate(ENV, ["fgd", "drr"], trace=log, num_node=1, first_job=1, num_jobs=1)
    assert result.estimate("drr", "unrunnable_jobs").mean == 1
    assert np.isnan(result.estimate("drr").mean)


def test_a_bare_log_keeps_its_times_on_a_cluster_that_fits_its_peak(log):
    jobs = pd.read_csv(log)
    ends = jobs["submit"] + jobs["duration"]
    peak = max(jobs["gpus"][(jobs["submit"] <= t) & (t < ends)].sum() for t in jobs["submit"])
    described = " ".join(make_task(ENV, {"trace": log}).describe())
    assert described.startswith(f"{-(-peak // 8)} nodes")
    assert f"peak if no job waited ({peak} GPUs)" in described
    assert "Timing: as recorded;" in described


def test_a_sized_cluster_can_run_every_job_of_openb():
    described = " ".join(make_task(ENV, {"trace": openb()}).describe())
    assert ("sized" in described, "never run" in described) == (True, False)


def test_first_job_0_plays_all_of_a_long_log(tmp_path):
    log = busy_log(tmp_path / "log.csv", 50_000)
    ((_, jobs),) = windows_of(ENV, "best-fit", trace=log, first_job=0)
    assert jobs.index.tolist() == list(range(50_000))


def test_each_range_states_the_load_that_it_offers(tmp_path):
    gaps_s = np.repeat([100, 50, 200], [60, 20, 20])
    table = pd.DataFrame({"gpus": 4, "submit": gaps_s.cumsum() - gaps_s, "duration": 100})
    table.to_csv(log := tmp_path / "log.csv", index=False)
    described = " ".join(make_task(ENV, {"trace": log, "num_node": 1}).describe())
    last = 100 * 20 * 400 / (8 * 19 * 200)
    for load in ("50.0 % of GPUs); validate", "100.0 % of GPUs, an overload)", f"{last:.1f} % of"):
        assert load in described


def test_an_option_counts_when_it_is_given_at_its_default(log):
    options = {"trace": log, "first_job": 0, "num_jobs": 200}
    at_8, beside = (
        make_task(ENV, options | {"interarrival_time": g}).describe() for g in (8, 8.001)
    )
    assert at_8[:-1] == beside[:-1]
    assert "a job mix" in at_8[1]
    for clash in ({"load": 0.9, "interarrival_time": 8}, {"estimate_error": 1}):
        with pytest.raises(UserError, match="has no effect"):
            make_task(ENV, clash)


def test_a_stray_time_is_refused_by_its_line(rackgym_command, tmp_path):
    flags = ["--columns", COLUMNS, "--num-node", 4, "--load", 0.7, "--policy", "best-fit"]
    stray = INPUTS / "one_zero_time.csv"
    status, _, errors = rackgym_command("simulate", "--trace", stray, *flags)
    line = 2 + pd.read_csv(stray)["ts"].argmin()
    assert (status, f"line {line}: ts '0' is over a year from" in errors) == (2, True)

    clean = pd.read_csv(INPUTS / "clean_log.csv").set_axis(["gpus", "submit", "duration"], axis=1)
    flags += ["--first-job", 0, "--out", "out"]
    assert rackgym_command("simulate", "--trace", INPUTS / "clean_log.csv", *flags)[0] == 0
    submit_s = clean["submit"] - clean["submit"][0]
    submit_s *= clean["gpus"] @ clean["duration"] / (32 * 0.7 * submit_s.max())
    clean.assign(submit=submit_s.round()).to_csv("scaled.csv", index=False)
    found = json.loads((tmp_path / "out" / "summary.json").read_text())["mean_wait_s"]
    assert found == pytest.approx(plain_waits("scaled.csv", 4).mean(), rel=0.01)


def test_a_few_stray_starts_are_refused_too(tmp_path):
    starts = np.r_[0, 0, 1_700_000_000 + np.arange(48)]
    table = pd.DataFrame({"GPUs": 1, "Start": starts, "End": 1_700_000_100})
    table.to_csv(log := tmp_path / "log.csv", index=False)
    with pytest.raises(UserError, match="line 2: start '0' is over a year"):
        make_task(ENV, {"trace": log})


def test_the_rescheduler_drains_a_node_as_a_whole():
    options = {"trace": INPUTS / "five_and_two.csv", "num_node": 2, "first_job": 0}
    ((_, stuck),) = windows_of(ENV, "best-fit", **options)
    ((results, drained),) = windows_of(ENV, "best-fit+reschedule", **options)
    assert (stuck["wait_s"][16], drained["wait_s"][16], results["migrations"]) == (45_004, 0, 2)
