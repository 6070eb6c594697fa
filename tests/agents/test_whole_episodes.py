"""The kernel that plays whole episodes, against the same steps taken one by one in Python."""

import numpy as np
import pytest

from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.agents.contender import pretrained_files, resolve
from rackgym.envs.cluster.task import QueueTask
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.streams import Episode
from tests.support import quick_options


def played(policy, route):
    task = policy.task
    for slot in task.all_slots:
        task.reset(slot, Episode("train", 5, int(slot)))
    route(policy, task.all_slots[::-1].copy())
    return [policy.results(slot) for slot in task.all_slots], task.steps.copy()


@pytest.mark.parametrize(
    ("env_id", "name"),
    [(env, name) for env in REGISTRY for name in pretrained_files(env)],
)
def test_it_plays_as_the_env_s_steps_do(env_id, name):
    spec, setup = resolve(env_id, name), EnvSetup.load(env_id, quick_options(env_id))
    whole, stepwise = (spec.build(spec.task(setup, 19)) for _ in range(2))
    expected = played(stepwise, type(stepwise).play_by_candidates)
    np.testing.assert_equal(played(whole, type(whole).play), expected)


@pytest.mark.parametrize("env_id", REGISTRY)
def test_it_draws_the_random_actions_that_the_env_s_steps_do(env_id):
    setup = EnvSetup.load(env_id, quick_options(env_id))
    whole, stepwise = (UniformPolicy(setup.task(5)) for _ in range(2))
    expected = played(stepwise, UniformPolicy.play_by_candidates)
    np.testing.assert_equal(played(whole, UniformPolicy.play), expected)


def test_a_subclass_s_own_features_are_not_bypassed():
    class Counting(QueueTask):
        observed = 0

        def fill_observation(self, slots, candidates, context, mask):
            super().fill_observation(slots, candidates, context, mask)
            self.observed += len(slots)

    spec = resolve("cluster-v0", "es")
    task = Counting(spec.options_in(EnvSetup.load("cluster-v0", quick_options("cluster-v0"))))
    policy = spec.build(task)
    played(policy, type(policy).play)
    assert task.observed == task.steps[0] > 0
