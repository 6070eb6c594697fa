"""A window of a facility's log gives what the whole log gives."""

import numpy as np
import pandas as pd
import pytest

from rackgym.envs.setup import EnvSetup, make_task
from rackgym.sim.core.streams import Episode
from tests.facility.rig import ENV, write_swf
from tests.logs.rig import kth, windows_of

SACCT = "JobIDRaw|Submit|Start|Elapsed|NNodes\n"


@pytest.fixture
def log(tmp_path):
    draw = np.random.default_rng(0)
    runs = (draw.lognormal(7, 1.5, 500) + 1).astype(int)
    submits, nodes = draw.exponential(1500, 500).cumsum().astype(int), draw.integers(1, 7, 500)
    jobs = np.column_stack([submits, runs, nodes, 2 * runs])
    return write_swf(tmp_path / "log.swf", jobs.tolist(), 8)


@pytest.mark.parametrize("options", [{}, {"num_jobs": 4}])
def test_windows_wait_as_in_the_whole_log(log, options):
    ((_, whole),) = windows_of(ENV, "easy", trace=log, first_job=0)
    windows = list(windows_of(ENV, "easy", trace=log, **options))
    for results, jobs in windows:
        assert results["mean_wait_s"] == whole["wait_s"][jobs.index].mean()
        assert results["mean_bsld"] == pytest.approx(whole["bsld"][jobs.index].mean())
    assert pd.concat([jobs for _, jobs in windows])["wait_s"].equals(whole["wait_s"][400:])
    assert whole["wait_s"][400:].mean() > 1000


def test_windows_are_charged_their_own_jobs_and_their_own_stretch_of_idle_power(log):
    task = make_task(ENV, {"trace": log})
    jobs, idle_w = task.workload.jobs[400:], task.simulator.state.heads["idle_w"][0]
    joules = jobs["added_w"] @ jobs["run_s"] + idle_w * np.ptp(jobs["submit_s"])
    for policy in ("easy", "sjf(defer=0)"):
        energies = [results["energy_mwh"] for results, _ in windows_of(ENV, policy, trace=log)]
        assert sum(energies) == pytest.approx(joules / 3.6e9)


def test_a_window_s_return_is_the_weighted_sum_of_its_metrics(log):
    weights = {"cost_weight": 0, "carbon_weight": 0}
    for results, _ in windows_of(ENV, "sjf", trace=log, **weights):
        assert -results["return"] == pytest.approx(
            results["mean_bsld"] + results["mean_wait_s"] / 360
        )


def test_a_stretch_of_a_log_without_recorded_starts_does_not_begin_empty(log):
    ((_, whole),) = windows_of(ENV, "easy", trace=log, first_job=0)
    ((_, stretch),) = windows_of(ENV, "easy", trace=log, fast_forward=int(whole["submit_s"][300]))
    assert (stretch["start_s"] < 0).any()
    assert stretch["wait_s"].loc[300:].equals(whole["wait_s"][300:])


def test_a_power_cap_does_not_change_which_jobs_are_compared():
    assert "53 of its jobs can never run" in " ".join(
        make_task(ENV, {"trace": kth(), "power_cap_mw": 0.228}).describe()
    )
    free, capped = (
        list(windows_of(ENV, "easy", trace=kth(), **cap)) for cap in ({}, {"power_cap_mw": 0.18})
    )
    for (_, every), (results, jobs) in zip(free, capped, strict=True):
        assert set(jobs.index) <= set(every.index)
        assert results["unrunnable_jobs"] == len(every) - len(jobs)
    assert sum(results["unrunnable_jobs"] for results, _ in capped) > 0


def test_training_meets_no_job_of_a_later_split(log):
    workload = make_task(ENV, {"trace": log, "num_jobs": 50}).workload
    assert {workload.draw(Episode("train", 0, n)).jobs["row"].max() for n in range(20)} == {299}


def test_a_log_that_names_no_size_gets_its_peak(tmp_path):
    rows = [(0, 0, 30, 3), (1, 10, 30, 4), (2, 30, 30, 2), (3, 35, 1, 2)]
    lines = [
        f"{n}|2024-03-01T08:{submit:02}:00|2024-03-01T08:{start:02}:00|00:{run:02}:00|{nodes}\n"
        for n, (submit, start, run, nodes) in enumerate(rows)
    ]
    (log := tmp_path / "sacct.txt").write_text(SACCT + "".join(lines))
    task = make_task(ENV, {"trace": log})
    assert (task.system.num_nodes, "its peak of 8 nodes" in " ".join(task.describe())) == (8, True)
    assert make_task(ENV, {"trace": log, "system": "lassen"}).system.num_nodes == 792


def test_a_stray_time_is_dropped_by_name(tmp_path):
    lines = [f"{n}|2024-03-01T08:{n:02}:00|2024-03-01T08:{n:02}:00|00:30:00|1\n" for n in range(9)]
    stray = "77|1970-01-01T00:00:00|2024-03-01T08:00:00|00:30:00|1\n"
    outcomes = []
    for name, text in {"clean": lines, "stray": [stray, *lines]}.items():
        (log := tmp_path / name).write_text(SACCT + "".join(text))
        outcomes += [results for results, _ in windows_of(ENV, "f1", trace=log, first_job=0)]
    assert outcomes[0] == outcomes[1]
    assert "over a year from the rest (job 77)" in " ".join(
        make_task(ENV, {"trace": log}).describe()
    )


def test_a_re_timed_stretch_states_its_own_load():
    options = {"trace": kth(), "poisson_arrivals": True, "load": 0.9, "first_job": 0}
    workload = EnvSetup.load(ENV, options | {"num_jobs": 300}).workload
    node_s = workload.jobs["nodes"] * workload.jobs["run_s"].astype(float)
    assert f"{90 * node_s[:300].mean() / node_s.mean():.1f} %" in workload.describe()[-1]
