"""What other libraries ask of an env, and arguments that are obeyed or refused."""

import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import rackgym
from rackgym import UserError
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import share_out
from tests.support import ROOT, quick_options

FILL = "cluster-fill-v0"


@pytest.mark.parametrize("env_id", REGISTRY)
def test_a_vector_env_jumps_to_an_episode_as_single_envs_do(env_id):
    native, single = (
        gym.make_vec(env_id, 2, mode, **quick_options(env_id))
        for mode in ("vector_entry_point", "sync")
    )
    for env in (native, single):
        env.reset(seed=3, options={"episode": 5})
    expected = [rackgym.Episode("train", 3, 5), rackgym.Episode("train", 4, 5)]
    assert native.task.episodes == [each.unwrapped.task.episodes[0] for each in single.envs]
    assert native.task.episodes == expected
    for name in ("action_masks", "action_space", "observation_space", "render_mode", "render"):
        assert data_equivalence(native.call(name), single.call(name)), name


@pytest.mark.parametrize("env_id", REGISTRY)
def test_every_info_has_the_same_keys_and_no_figure_before_the_end(env_id):
    env = gym.make(env_id, **quick_options(env_id))
    policy = rackgym.make_policy("random", env)
    observation, info = env.reset(seed=0)
    keys, terminated, truncated = list(info), False, False
    while not (terminated or truncated):
        assert all(map(math.isnan, info.values()))
        observation, _, terminated, truncated, info = env.step(policy(observation))
        assert list(info) == keys
    assert info["illegal_actions"] == 0


@pytest.mark.parametrize("policy", ["best-fit", "drr"])
@pytest.mark.parametrize("is_flattened", [False, True])
def test_make_policy_plays_a_sync_vector_env_as_it_does_the_native_one(policy, is_flattened):
    wrappers = [gym.wrappers.FlattenObservation] * is_flattened
    played = []
    for mode in ({}, {"vectorization_mode": "sync", "wrappers": wrappers}):
        env = gym.make_vec(FILL, 3, device_rule="fgd", **mode)
        act, (observation, _) = rackgym.make_policy(policy, env), env.reset(seed=0)
        played.append([])
        for _ in range(40):
            played[-1].append(act(observation))
            observation, *_ = env.step(played[-1][-1])
    np.testing.assert_array_equal(*played)
    assert len(np.unique(played)) > 5


def evaluated(**arguments):
    return rackgym.evaluate(FILL, "best-fit", **{"episodes": 2, "num_node": 4} | arguments)


MISTAKES = {
    "workers must be": lambda: evaluated(workers=0),
    "episodes must be": lambda: evaluated(episodes=2.5),
    "seed must be a whole number from 0, not '1'": lambda: evaluated(seed="1"),
    "did you mean 'best-fit'": lambda: evaluated().estimate("bestfit"),
    "unknown policy 'fgd'": lambda: evaluated().compare("best-fit", "fgd"),
    "did you mean 'allocation_pct'": lambda: evaluated().estimate("best-fit", "allocation"),
    "episode must be": lambda: gym.make(FILL).reset(options={"episode": -1}),
    "did you mean 'episode'": lambda: gym.make(FILL).reset(options={"epsiode": 1}),
    "seed must be a whole number from 0, not -1": lambda: gym.make(FILL).reset(seed=-1),
    "unknown reset option 'mask'": lambda: gym.make_vec(FILL, 2).reset(options={"mask": [1, 0]}),
    "reset_mask must be": lambda: gym.make_vec(FILL, 2).reset(options={"reset_mask": [1, 0]}),
    "3 seeds for 2 envs": lambda: gym.make_vec(FILL, 2).reset(seed=[1, 2, 3]),
    "number of envs must be": lambda: gym.make_vec(FILL, 0),
    "unknown render_mode": lambda: gym.make_vec(FILL, 2, render_mode="ansi"),
    "did you mean 'SameStep'": lambda: gym.make_vec(FILL, 2, autoreset_mode="sameStep"),
    "limit of 16 GiB": lambda: gym.make_vec("cluster-v0", 256, num_jobs=10_000_000).reset(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_from_python_is_a_user_error(message):
    with pytest.raises(UserError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize(
    ("num_jobs", "threads", "expected"),
    [(1000, 1, (40, 1)), (1000, 2, (30, 2)), (10_000_000, 1, (1, 1)), (10_000_000, 8, (1, 1))],
)
def test_long_episodes_are_played_fewer_at_once(num_jobs, threads, expected):
    episodes = [rackgym.Episode("evaluate", 0, number) for number in range(120)]
    setup = EnvSetup.load("cluster-v0", {"num_jobs": num_jobs})
    assert share_out(setup, episodes, threads) == expected


def test_too_many_variations_of_too_many_requests_are_refused(tmp_path):
    rows = (f"1,{1 + row / 100}\n" for row in range(2000))
    (trace := tmp_path / "jobs.csv").write_text("gpus,cpus\n" + "".join(rows))
    with pytest.raises(UserError, match="lower mix_variations"):
        gym.make(FILL, trace=trace, mix_variations=256)


def test_bench_loads_where_there_is_no_resource_module():
    script = (
        "import sys; sys.modules['resource'] = None; import rackgym.commands.bench as bench; "
        "print(bench.speed.peak_memory_mb())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"None"
