"""What learning costs: `python benchmarks/learning_speed.py [episodes] [training] [cores]`.

Each table is for the default workloads and recipes. `cores` needs a machine that is otherwise idle.
"""

import contextlib
import sys
import time

import numpy as np

import rackgym
from rackgym.agents.contender import resolve
from rackgym.agents.threads import using_threads
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.stopwatch import running_cpu_s
from rackgym.training.config import plan_run
from rackgym.training.session import Session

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
AGENTS = ("es", "ppo", "drr")
SECONDS = 2.0


class EnoughError(Exception):
    """Ends a training run."""


def episode_ms(env_id, names):
    """The policies take turns on each episode. Resets are not counted."""
    setup, times_s = EnvSetup.load(env_id, {}), []
    policies = [resolve(env_id, name).bind(setup) for name in names]
    while np.sum(times_s[1:]) < 2 * SECONDS:  # The first episode loads the kernels.
        times_s.append([play_s(policy, len(times_s)) for policy in policies])
    return 1000 * np.mean(times_s[1:], axis=0)


def play_s(policy, number):
    policy.task.reset(0, rackgym.Episode("train", 0, number))
    started_s = running_cpu_s()
    policy.play(policy.task.all_slots)
    return running_cpu_s() - started_s


def steps_per_s(env_id, agent, threads=1, clock=time.process_time):
    """From the end of the first update on, and with no validation."""
    learner, marks = Session(plan_run(env_id, agent, 0, {}, {"threads": threads})).learner, []

    def report(values):
        marks.append((learner.steps, clock()))
        if marks[-1][1] - marks[0][1] > SECONDS:
            raise EnoughError

    with contextlib.suppress(EnoughError):
        learner.learn(report)
    steps, seconds = np.subtract(marks[-1], marks[0])
    return steps / seconds


def evaluation_s(env_id, threads):
    started_s = time.perf_counter()
    with using_threads(threads):
        rackgym.evaluate(env_id)
    return time.perf_counter() - started_s


def episodes():
    print("| Env | Policy | Milliseconds | Ratio to the first |\n|---|---|---|---|")
    for env_id, baseline, others in EPISODES:
        names = [baseline, *others]
        for name, ms in zip(names, all_ms := episode_ms(env_id, names), strict=True):
            print(f"| `{env_id}` | `{name}` | {ms:.3g} | {ms / all_ms[0]:.1f} |", flush=True)


def training():
    print(f"| Env | {' | '.join(f'`{agent}`' for agent in AGENTS)} |\n{'|---' * 4}|")
    for env_id in REGISTRY:
        cells = []
        for agent in AGENTS:
            try:
                cells.append(f"{round(steps_per_s(env_id, agent), -3):,.0f}")
            except rackgym.UserError:  # The env has no recipe for it.
                cells.append("")
        print(f"| `{env_id}` | {' | '.join(cells)} |", flush=True)


def cores():
    print("| Env | Training `es` | `evaluate` |\n|---|---|---|")
    for env_id in REGISTRY:
        one, two = (steps_per_s(env_id, "es", threads, time.perf_counter) for threads in (1, 2))
        _, one_s, two_s = (evaluation_s(env_id, threads) for threads in (2, 1, 2))
        print(f"| `{env_id}` | {two / one:.2f} | {one_s / two_s:.2f} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (episodes, training, cores)}
    for name in sys.argv[1:] or tables:
        tables[name]()
        print()
