"""Threads change no result, and never run a user's code."""

import threading

import numpy as np
import pytest

import rackgym
from rackgym.agents import threads
from rackgym.agents.contender import pretrained_files
from rackgym.agents.own_code import OwnCode
from rackgym.agents.threads import threads_for, using_threads
from rackgym.envs.cluster.task import QueueTask
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import make_task
from rackgym.training.config import plan_run
from rackgym.training.session import Session
from tests.support import quick_options


def results_with(count, env_id, policies):
    with using_threads(count):
        found = rackgym.evaluate(env_id, policies, episodes=5, **quick_options(env_id))
    return [row.played[0].results for row in found.rows]


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool of threads that is started."""
    sizes, real = [], threads.ThreadPoolExecutor
    monkeypatch.setattr(
        threads, "ThreadPoolExecutor", lambda size, **rest: sizes.append(size) or real(size, **rest)
    )
    return sizes


@pytest.mark.parametrize("env_id", REGISTRY)
def test_threads_change_no_result(env_id, pools):
    names = ["random", *pretrained_files(env_id)][:2]
    np.testing.assert_equal(results_with(1, env_id, names), results_with(3, env_id, names))
    assert set(pools) == {3}


def test_a_user_s_policy_meets_the_same_batches_in_the_caller_s_thread():
    seen = set()

    class Dice:
        def __init__(self):
            self.generator = np.random.default_rng(0)

        def act_on_batch(self, observation):
            seen.add(threading.current_thread())
            mask = observation["action_mask"]
            return (self.generator.random(mask.shape) * mask).argmax(-1)

    one, many = (results_with(count, "cluster-v0", [Dice(), "fgd"]) for count in (1, 3))
    np.testing.assert_equal(one, many)
    assert seen == {threading.current_thread()}


def test_a_user_s_teacher_or_task_gets_no_threads(pools, tmp_path):
    (tmp_path / "mine.py").write_text("def pick(seen):\n    return seen['action_mask'].argmax()\n")
    options = {"teacher": f"{tmp_path}/mine.py:pick", "threads": 2, "steps": 1, "pairs": 2}
    config = plan_run("cluster-fill-v0", "es", 0, {"num_node": 2}, options | {"train_with": {}})
    Session(config, code=OwnCode(teacher=[options["teacher"]])).learner.learn(lambda values: None)
    assert not pools

    class Mine(QueueTask):
        pass

    ours = make_task("cluster-v0", {})
    with using_threads(4):
        assert (threads_for(ours), threads_for(Mine(ours.options))) == (4, 1)


def test_one_worker_tunes_on_one_thread(pools):
    with using_threads(4):
        rackgym.evaluate("cluster-v0", "reserve", episodes=2, workers=1, num_node=3, num_jobs=33)
    assert not pools


def test_a_thread_stays_with_its_pile_until_that_is_empty():
    piles = threads.Piles(["ab", "cdef", "gh"])
    with threads.ThreadPoolExecutor(1) as other:
        takers = {"1": piles.take, "2": lambda: other.submit(piles.take).result()}
        assert "".join(takers[each]() for each in "12121112") == "acbdghef"
