"""Policies in plain Python: what they see, and what they may answer."""

import math

import pytest

from rackgym import UserError
from rackgym.agents.contender import resolve
from rackgym.envs.cluster_queue import actions
from tests.cluster_queue.rig import BUSY, ENV, begun, job_table, log_file, played
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "cluster_queue_policy.py"


@pytest.fixture
def task(tmp_path):
    """At 100 s, job 0 has run on node 1 since 0 s, and jobs 1 and 2 wait."""
    jobs = {"submit": [0, 100, 100], "duration": [500, 50, 70], "gpus": [6, 16, 0.5]}
    labels = {"user": ["ann", "bo", "ann"], "group": "lab", "priority": [2, 0, 1]}
    trace = log_file(tmp_path, **jobs, **labels)
    task = begun(trace=trace, first_job=0, num_node=2, min_run_s=150, restart_s=30)
    task.act(0, (0, [1]))
    return task


@pytest.mark.parametrize("options", [{}, {"num_node": 32, "num_gpus_per_node": 1}])
def test_the_example_is_tiresias_in_30_lines(options):
    tables = [job_table(played(p, **BUSY | options)) for p in ("tiresias", f"{EXAMPLE}:Tiresias")]
    assert tables[0]["preemptions"].sum() > 5
    assert tables[0].equals(tables[1])
    assert len(EXAMPLE.read_text().splitlines()) <= 30


def test_view_shows_jobs_and_their_progress(task):
    view, estimate_s = task.view(0), pytest.approx(600)
    assert list(view.running) == [
        (0, 6, 1, "ann", "lab", 2, 100, 100, 0, estimate_s, 0, True, True)
    ]
    assert view.waiting[0] == (1, 16, 2, "bo", "lab", 0, 0, 0, 0, estimate_s, 0, False, False)
    assert view.jobs.gpus.tolist() == [6, 16, 0.5]
    assert (view.time_s, view.num_gpus, view.free_gpus.tolist()) == (100, 16, [8, 2])
    assert (view.fits(1), view.fits(2), view.nodes_of(0), view.nodes_of(1)) == (
        False,
        True,
        [1],
        [],
    )

    task.act(0, {"preempt": [0], "start": [0, 1, 2], "wake_in_s": 9.5})
    view = task.view(0)
    assert (view.time_s, view.nodes_of(0), view.waiting.id.tolist()) == (110, [0], [1])
    assert view.running.progress_s.tolist() == [100, 10]
    assert view.running.restart_left_s.tolist() == [20, 0]


def test_a_kept_view_shows_its_own_decision(task):
    view, waiting = task.view(0), task.view(0).waiting
    task.act(0, {"preempt": [0], "start": [1]})
    assert task.view(0).time_s > view.time_s
    assert (view.running.progress_s.tolist(), view.nodes_of(0)) == ([100], [1])
    assert waiting.progress_s.tolist() == [0, 0]


def test_a_policy_that_starts_one_job_at_a_time():
    class FirstFit:
        def decide(self, cluster):
            assert len(cluster.waiting) > 0
            return next((job.id for job in cluster.waiting if cluster.fits(job.id)), None)

    assert played(FirstFit, **BUSY).results(0) == played("first-fit", **BUSY).results(0)
    task = begun(**BUSY, queue_window=64)
    resolve(ENV, FirstFit).build(task).play_by_candidates(task.all_slots)
    assert task.results(0) == played("first-fit", **BUSY).results(0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (1, "job 1 does not fit"),
        (0, "job 0 is not waiting"),
        (3, "jobs that have arrived"),
        (-1, "jobs that have arrived"),
        ("2", "jobs that have arrived"),
        (True, "jobs that have arrived"),
        ((1, [0]), "needs 2 nodes"),
        ((1, [0, 0]), "each once"),
        ((1, [0, 1]), "does not fit on node 1"),
        ((2, 2), "indices of nodes"),
        ({"preempt": [1]}, "job 1 is not running"),
        ({"preempt": [0]}, "one must start"),
        ({"begin": [2]}, "unknown key 'begin'"),
        ({"wake_in_s": 0}, "positive number"),
        ({"wake_in_s": math.nan}, "positive number"),
    ],
)
def test_a_wrong_answer_is_named(task, action, message):
    with pytest.raises(UserError, match=message):
        task.act(0, action)


def test_a_policy_that_restarts_a_job_for_ever_is_stopped(task, monkeypatch):
    monkeypatch.setattr(actions, "MOST_IDLE_DECISIONS", 20)
    for _ in range(20):
        task.act(0, {"preempt": [0], "start": [0], "wake_in_s": 1})
    with pytest.raises(UserError, match="stalled"):
        task.act(0, {"preempt": [0], "start": [0], "wake_in_s": 1})


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_kept_view_outlasts_a_baseline_s_play_and_a_copy_over_its_slot(task, is_replaced):
    other = task.new_batch(1)
    task.copy_slot(0, 0, into=other)
    view = other.view(0)
    if is_replaced:
        task.act(0, 2)
        task.copy_slot(0, 0, into=other)
    else:
        resolve(ENV, "fifo").build(other).play(other.all_slots)
    assert view.waiting.id.tolist() == [1, 2]


def test_a_job_with_priority_can_be_moved_but_not_pushed_out_by_a_lower_one(tmp_path):
    trace = log_file(tmp_path, submit=[0, 100], duration=500, gpus=8, priority=[1, 0])
    task = begun(trace=trace, first_job=0, num_node=1, priority_weight=2)
    task.act(0, 0)
    task.act(0, {"preempt": [0], "start": [1, 0], "wake_in_s": 1})
    assert [(job.id, job.preemptions) for job in task.view(0).running] == [(0, 1)]


def test_a_job_with_priority_cannot_be_stopped_for_nobody(tmp_path):
    trace = log_file(tmp_path, submit=[0, 100], duration=500, gpus=8, priority=[1, 0])
    task = begun(trace=trace, first_job=0, num_node=1, priority_weight=2)
    task.act(0, 0)
    task.act(0, {"preempt": [0], "wake_in_s": 1})
    assert [(job.id, job.preemptions) for job in task.view(0).running] == [(0, 0)]
    with pytest.raises(UserError, match="no job with the id -1"):
        task.view(0).fits(-1)
