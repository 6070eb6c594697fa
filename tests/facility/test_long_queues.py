"""A long queue is searched through a tree, which must find what reading every job would."""

import copy
import math

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility.queue import LONG_QUEUE
from tests.facility.rig import ENV, records, starts, whole, write_swf
from tests.facility.test_dynamics import HOUR, KEYS, cap_mw, plain_schedule
from tests.support import played

COUNT = LONG_QUEUE + 45
JAM = {"num_jobs": COUNT + 400, "num_nodes": 100, "load": 100, "power_cap_mw": cap_mw(100, 0.4)}


@pytest.fixture(scope="module")
def burst(tmp_path_factory):
    """Short jobs with many ties, most of which arrive before the first one ends."""
    draw = np.random.default_rng(0).integers
    submits = np.sort(draw(0, 300, COUNT) * (np.arange(COUNT) < 30))
    jobs = [[at, run := draw(1, 9), draw(1, 17), run + draw(0, 30)] for at in submits]
    return write_swf(tmp_path_factory.mktemp("log") / "log", jobs, 32, list(draw(1, 999, COUNT)))


@pytest.mark.parametrize(
    ("order", "backfill"), list(zip(KEYS, ["easy", "none", "sjbf", "greedy"] * 2, strict=False))
)
def test_rules_equal_a_plain_scheduler(burst, order, backfill):
    task = whole(burst, f"{order}(backfill={backfill})", power_cap_mw=cap_mw(32, 0.7))
    assert task.facility(0).head["num_shelves"] > 0
    assert starts(task) == plain_schedule(task, order, backfill)[0]


def test_replay_starts_the_earliest_recorded_job_that_fits(burst):
    jobs = records(whole(burst, "replay"))
    assert (jobs["start_s"] >= jobs["recorded_start_s"]).all()
    for now in np.unique(jobs["start_s"]):
        running = (jobs["start_s"] <= now) & (now < jobs["start_s"] + jobs["run_s"])
        late = (jobs["recorded_start_s"] <= now) & (now < jobs["start_s"])
        assert (jobs["nodes"][late] > 32 - jobs["nodes"][running].sum()).all()


class HighestPriorityWithHeadroom:
    def decide(self, view):
        queue = view.queue
        crowds = (queue.estimate_s > 4 * HOUR) & (view.free_nodes - queue.nodes < 20)
        ready = queue.can_start & ~(crowds & bool(view.running))
        return np.where(ready, queue.priority, -1).argmax() if ready.any() else None


def test_held_jobs_are_passed_over():
    rule = played(ENV, "priority(backfill=greedy,headroom=0.2)", **JAM, reserve_overdue=True)
    assert rule.facility(0).head["num_shelves"] > 0
    assert starts(rule) == starts(played(ENV, HighestPriorityWithHeadroom, **JAM))


@pytest.mark.parametrize("reserves", [False, True])
def test_observations_agree_with_the_whole_queue_through_copies_and_forks(reserves):
    task = make_task(ENV, JAM | {"queue_window": 5, "reserve_overdue": reserves}, 2)
    task.reset(0, Episode("train", 0, 0))
    generator, slot, searched = np.random.default_rng(0), 0, 0
    while not task.simulator.finished()[slot]:
        observation, queue = task.observe(slots := np.array([slot])), task.view(slot).queue
        rows, context = task.by_name(observation["candidates"], observation["context"])
        mask, hours, ready = observation["action_mask"][0], queue.estimate_s / HOUR, queue.can_start
        offered = rows[0, :-1][mask[:-1] > 0]
        assert 10 ** offered["log_estimate"] == pytest.approx(hours[ready][:5], rel=1e-5)
        assert context[["blocked", "blocked_short", "queued_work"]].item() == pytest.approx(
            [
                *map(
                    math.log1p,
                    [(~ready).sum(), (1 / hours[~ready]).sum(), queue.nodes @ hours / 100],
                )
            ]
        )
        searched += task.facility(slot).head["num_shelves"] > 0
        task.step(slots, generator.choice(np.flatnonzero(mask), 1))
        if task.steps[slot] % 10 == 0:
            task.copy_slot(slot, slot := 1 - slot)
        if task.steps[slot] % 35 == 0:
            task.fork_slot(slot, slot, 1)
    assert searched > 100


def test_a_view_read_later_shows_its_own_decision():
    task = make_task(ENV, JAM)
    task.reset(0, Episode("train", 0, 0))
    for _ in range(60):
        task.act(0, int(task.view(0).queue.can_start.argmax()))
    unread, at_once = task.view(0), copy.deepcopy(vars(task.view(0)))
    task.reset(0, Episode("train", 0, 1))
    assert unread.queue and unread.running and vars(unread) == at_once
    assert task.view(0).queue.estimate_s.tolist() == [records(task)["estimate_s"][0]]
