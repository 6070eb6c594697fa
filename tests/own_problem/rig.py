"""Short episodes of every env, and some in which the rarer things happen."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from rackgym.conformance import legal_action
from rackgym.envs.registry import REGISTRY
from tests.logs.rig import kth
from tests.support import quick_options


def gang_log(folder):
    """Jobs of up to two nodes, of which many end together."""
    draw, count = np.random.default_rng(0), 2000
    columns = {
        "gpus": draw.choice([1, 1, 2, 4, 16], count),
        "submit": 100 * draw.integers(0, 3, count).cumsum(),
        "duration": 100 * draw.integers(1, 9, count),
        "user": draw.choice(list("abc"), count),
        "priority": draw.integers(0, 2, count),
    }
    pd.DataFrame(columns).to_csv(path := folder / "gangs.csv", index=False)
    return {"trace": path, "num_node": 4, "num_jobs": 30}


RARER = {
    "cluster-v0 gangs": gang_log,
    "cluster-v0 moves": lambda _: (
        quick_options("cluster-v0")
        | {"num_jobs": 100, "use_rescheduling": True, "re_time": 200, "estimates": "noisy"}
    ),
    "cluster-queue-v0 gangs": lambda folder: (
        gang_log(folder)
        | {
            "priority_weight": 2,
            "failures_per_1000_node_days": 9000,
            "restart_s": 20,
            "repair_s": 200,
        }
    ),
    "facility-v0 log": lambda _: {"trace": kth(), "num_jobs": 60, "age_limit": 600},
    "pipeline-v0 noise": lambda _: (
        quick_options("pipeline-v0")
        | {"variances": "F=0.1,B=0.3", "latency": 0.1, "include_generator": True}
    ),
}
every_case = pytest.mark.parametrize("case", [*REGISTRY, *RARER])


def make(case, folder=None, num_envs=None, **more):
    """An unwrapped env, or a vector env."""
    env_id = case.split()[0]
    options = RARER[case](folder) if case in RARER else quick_options(env_id)
    options = options | ({"num_jobs": 100} if case == "cluster-v0" else {}) | more
    if num_envs:
        return gym.make_vec(env_id, num_envs, **options)
    return gym.make(env_id, **options).unwrapped


def steps(env, seed=0):
    """(observation, action, next observation, reward, info) through one episode."""
    observation, step, has_ended = env.reset(seed=seed)[0], 0, False
    while not has_ended:
        action = legal_action(observation, step)
        following, reward, *flags, info = env.step(action)
        yield observation, action, following, reward, info
        observation, step, has_ended = following, step + 1, any(flags)


class Log(list):
    """A reward that keeps the events."""

    def __call__(self, events):
        self.append(events)
        return events.default_reward
