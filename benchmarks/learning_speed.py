"""What learning costs: `python benchmarks/learning_speed.py [episodes] [cores]`.

Each table is for the default workloads and recipes. `cores` needs a machine that is otherwise idle.
"""

import sys
import time
from functools import partial

import numpy as np
from training_speed import new_learner, steps_per_s, train_a_while

import rackgym
from rackgym.agents.contender import resolve
from rackgym.agents.threads import using_threads
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.stopwatch import running_cpu_s

# Env, a baseline, and the policies to set beside it.
EPISODES = [
    ("cluster-v0", "best-fit", ["reserve", "es", "drr"]),
    ("cluster-fill-v0", "fgd", ["es", "drr"]),
    ("cluster-queue-v0", "tiresias", ["gittins", "general"]),
    ("provision-v0", "marginal", ["anneal", "es"]),
    ("grid-v0", "ofo", ["ppo"]),
    ("facility-v0", "easy", ["es"]),
    ("pipeline-v0", "greedy", ["es"]),
    ("datacenter-v0", "merit", ["general"]),
]
SECONDS = 4.0


def episode_ms(env_id, names):
    """The policies take turns on each episode. Resets are not counted."""
    setup, times_s = EnvSetup.load(env_id, {}), []
    policies = [resolve(env_id, name).bind(setup) for name in names]
    while np.sum(times_s[1:]) < SECONDS:  # The first episode loads the kernels.
        times_s.append([play_s(policy, len(times_s)) for policy in policies])
    return 1000 * np.mean(times_s[1:], axis=0)


def play_s(policy, number):
    policy.task.reset(0, rackgym.Episode("train", 0, number))
    started_s = running_cpu_s()
    policy.play(policy.task.all_slots)
    return running_cpu_s() - started_s


def evaluation_s(env_id, threads, episodes=None):
    started_s = time.perf_counter()
    with using_threads(threads):
        rackgym.evaluate(env_id, episodes=episodes)
    return time.perf_counter() - started_s


def episodes():
    print("| Env | Policy | Milliseconds | Ratio to the first |\n|---|---|---|---|")
    for env_id, baseline, others in EPISODES:
        names = [baseline, *others]
        for name, ms in zip(names, all_ms := episode_ms(env_id, names), strict=True):
            print(f"| `{env_id}` | `{name}` | {ms:.3g} | {ms / all_ms[0]:.1f} |", flush=True)


def cores():
    print("| Env | Training `es` | `evaluate` | Its seconds on two |\n|---|---|---|---|")
    for env_id in REGISTRY:
        learners = (new_learner(env_id, "es", threads) for threads in (1, 2))
        one, two = steps_per_s(
            [partial(train_a_while, each, time.perf_counter) for each in learners]
        )
        evaluation_s(env_id, 2, episodes=2)  # It loads the kernels, and tunes the baselines.
        times_s = []
        while np.sum(times_s) < 2 * SECONDS:
            times_s.append([evaluation_s(env_id, threads) for threads in (1, 2)])
        one_s, two_s = np.mean(times_s, axis=0)
        print(f"| `{env_id}` | {two / one:.2f} | {one_s / two_s:.2f} | {two_s:.2g} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (episodes, cores)}
    for name in sys.argv[1:] or tables:
        tables[name]()
        print()
