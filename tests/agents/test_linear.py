import gymnasium as gym
import numpy as np
import pytest

import rackgym
from rackgym import UserError
from rackgym.agents.contender import resolve, resolve_teacher
from rackgym.agents.linear import linear_name
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import make_task
from tests.support import played, quick_options

SMALL = {"num_node": 8, "interarrival_time": 55, "num_jobs": 100}


def plain_rule(weights):
    def choose(observation):
        scores = np.zeros(observation["action_mask"].shape, np.float32)
        for column, weight in enumerate(weights):
            scores += observation["candidates"][..., column] * np.float32(weight)
        return np.where(observation["action_mask"], scores, -np.inf).argmax(axis=-1)

    return choose


@pytest.mark.parametrize("env_id", REGISTRY)
def test_a_rule_takes_the_first_highest_sum(env_id):
    options = SMALL if env_id == "cluster-v0" else quick_options(env_id)
    names = make_task(env_id, options).candidate_features
    # Powers of two make the products exact, so that ties are the same in both.
    weights = np.random.default_rng(0).choice([-4, -1, -0.25, 0.5, 2], len(names))
    rule = linear_name(dict(zip(names, weights, strict=True)), {})
    ours, plain = (played(env_id, each, **options) for each in (rule, plain_rule(weights)))
    assert ours.results(0) == pytest.approx(plain.results(0), nan_ok=True)
    assert ours.steps[0] == plain.steps[0] > 1


def test_a_rule_takes_method_options_and_add_ons_and_is_nobody_s_rival():
    rule = "linear(free_gpu=-20,spoils=-4,max_holds=0)+reschedule"
    options = played("cluster-v0", rule, **SMALL).options
    assert (options.max_holds, options.use_rescheduling) == (0, True)
    result = rackgym.evaluate("cluster-v0", ["random", "linear(free_gpu=-1)"], episodes=2, **SMALL)
    assert result.best_baseline.name == "random"


def test_a_rule_drives_a_gymnasium_env_and_teaches_with_its_weights():
    env = gym.make("rackgym:cluster-fill-v0", num_node=8)
    observation, _ = env.reset(seed=0)
    last_legal = np.flatnonzero(observation["action_mask"])[-1]
    assert rackgym.make_policy("linear(rank=1)", env)(observation) == last_legal > 0
    _, build = resolve_teacher("cluster-fill-v0", "linear(rank=1e+0)")
    assert build(env.unwrapped.task).prior == {"rank": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("linear", "needs weights"),
        ("linear(device_rule=fgd)", "needs weights"),
        ("linear(free_gpus=1)", "did you mean 'free_gpu'"),
        ("linear(job_gpu=1)", "same for all candidates"),
        *((f"linear(rank={each})", "must be a number") for each in ("nan", "1e999", "1e39", "")),
    ],
)
def test_a_mistaken_rule_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        resolve("cluster-fill-v0", text).build(make_task("cluster-fill-v0", {"num_node": 4}))
