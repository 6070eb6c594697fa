"""Forks of clusters and facilities: what they keep, and what they draw from."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from scipy import stats

import rackgym
from rackgym.agents.contender import resolve
from rackgym.conformance import legal_action, trajectory
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from tests.facility.rig import write_swf
from tests.logs.rig import busy_log

SMALL = {"num_node": 4, "num_jobs": 60, "load": 0.7}


def facility_log(path, run_s=lambda row: 900 + 37 * (row % 50)):
    return write_swf(path, [[700 * n, run_s(n), 1 + n % 4, 3000] for n in range(200)], 8)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("cluster-v0", SMALL | {"estimates": "noisy", "use_rescheduling": True, "re_time": 600}),
        ("cluster-v0", {"trace": busy_log, "num_node": 2, "split": "evaluate", "num_jobs": 40}),
        ("facility-v0", {"trace": facility_log, "split": "evaluate"}),
        ("facility-v0", {"trace": facility_log, "first_job": 150}),
        ("facility-v0", {"workload": "benchmark"}),
    ],
)
def test_env_conforms_on_a_log_and_with_its_options(env_id, options, tmp_path):
    if "trace" in options:
        options = options | {"trace": options["trace"](tmp_path / "log")}
    rackgym.check_env(env_id, **options)


def hide_in_cluster(path, is_changed):
    table = pd.read_csv(busy_log(path))
    table.loc[460, ["gpus", "duration"]] = 1, 900_000 + 50_000 * is_changed
    table.loc[500:, "duration"] += 500 * is_changed
    table.to_csv(path, index=False)
    return {"id": "cluster-v0", "trace": path, "num_node": 3, "num_jobs": 120}


def hide_in_facility(path, is_changed):
    log = facility_log(path, lambda row: 2900 + 99 * (is_changed and row >= 160))
    return {"id": "facility-v0", "trace": log, "num_jobs": 40, "num_nodes": 16}


@pytest.mark.parametrize("hide", [hide_in_cluster, hide_in_facility])
def test_logs_that_differ_only_in_what_is_hidden_give_equal_forks(hide, tmp_path):
    own, forked = [], []
    for is_changed in (False, True):
        env = gym.make(**hide(tmp_path / f"{is_changed}", is_changed), split="evaluate").unwrapped
        observation = env.step(legal_action(env.reset(seed=0)[0], 0))[0]
        forked.append(trajectory(env.fork(3), observation=observation))
        own.append(trajectory(env, observation=observation)[-1][4])
    assert_equal(*forked)
    assert own[0] != own[1]


def test_a_fork_of_a_log_draws_its_jobs_from_the_training_range(tmp_path):
    task = make_task("cluster-v0", {"trace": busy_log(tmp_path / "log"), "num_node": 2}, 2)
    task.reset(0, Episode("evaluate", 0, 5))
    task.fork_slot(0, 1, seed=0)
    first = task.cluster(1).head["next_job"]
    resolve("cluster-v0", "best-fit").build(task).play(task.all_slots[1:])
    jobs = task.cluster(1).jobs[first : task.cluster(1).head["next_job"]]
    assert (len(jobs) > 100, jobs["row"].max() < 360) == (True, True)
    gaps_s = pd.read_csv(tmp_path / "log")["submit"].diff().fillna(0)
    assert np.diff(jobs["arrival_s"]).tolist() == gaps_s[jobs["row"][1:]].tolist()


def cluster_times_left_s(task, slot):
    cluster = task.cluster(slot)
    return cluster.departures["time"][: cluster.head["num_running"]] - cluster.head["now_s"]


def facility_times_left_s(task, slot):
    facility = task.facility(slot)
    return facility.events["time"][: facility.head["num_running"]] - facility.head["now_s"]


@pytest.mark.parametrize(
    ("env_id", "options", "policy", "steps", "times_left_s"),
    [
        ("cluster-v0", {}, "best-fit", 0, cluster_times_left_s),
        ("cluster-v0", {"estimates": "noisy"}, "best-fit", 0, cluster_times_left_s),
        ("facility-v0", {"load": 0.9}, "easy", 150, facility_times_left_s),
    ],
)
def test_running_jobs_have_as_long_left_in_a_fork_as_in_truth(
    env_id, options, policy, steps, times_left_s
):
    task = make_task(env_id, options, 2)
    bound, first, found = resolve(env_id, policy).build(task), task.all_slots[:1], ([], [])
    for number in range(100 if steps else 5):
        task.reset(0, Episode("train", 0, number))
        for _ in range(steps):
            task.step(first, bound.choose(first, task.observe(first)))
        task.fork_slot(0, 1, seed=number)
        for slot in (0, 1):
            found[slot].extend(times_left_s(task, slot))
    assert (min(found[1]) >= 0, len(found[1]) > 500, found[0] != found[1]) == (True, True, True)
    assert stats.ks_2samp(*found).pvalue > 0.01


def test_exact_estimates_leave_no_run_time_to_redraw():
    task = make_task("cluster-v0", SMALL | {"estimates": "noisy", "estimate_error": 0}, 2)
    task.reset(0, Episode("train", 0, 0))
    task.fork_slot(0, 1, seed=0)
    assert sorted(cluster_times_left_s(task, 1)) == pytest.approx(
        sorted(cluster_times_left_s(task, 0))
    )
