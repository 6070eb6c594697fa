"""What forking a slot inside a batch costs, in env steps, and how often evaluate reads its log."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

import rackgym
from rackgym import speed
from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.envs.cluster import workloads
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import make_task
from rackgym.stopwatch import running_cpu_s

SECONDS = 1.0


def forks(env_id):
    """From the middle of an episode of random choices, into another slot."""
    task = make_task(env_id, {}, 2)
    policy, first, episode = UniformPolicy(task), task.all_slots[:1], rackgym.Episode("train", 0, 0)
    task.reset(0, episode)
    policy.play(first)
    half = task.steps[0] // 2
    task.reset(0, episode)
    for _ in range(half):
        task.step(first, policy.choose(first, task.observe(first)))
    seeds = itertools.count()

    def fork():
        started_s = running_cpu_s()
        task.fork_slot(0, 1, next(seeds))
        return 1, running_cpu_s() - started_s

    return fork


def count_reads():
    with tempfile.TemporaryDirectory() as folder:
        rows = (f"{1 + row % 4},{600 * row},{100 + 37 * row % 5000}\n" for row in range(1000))
        (log := Path(folder, "log.csv")).write_text("gpus,submit,duration\n" + "".join(rows))
        with mock.patch.object(workloads, "read_trace", wraps=workloads.read_trace) as read:
            result = rackgym.evaluate("cluster-v0", trace=log, num_node=1)
    return read.call_count, len(result.rows)


if __name__ == "__main__":
    for env_id in REGISTRY:
        fork, step = (
            speed.against_yardstick(work, SECONDS)
            for work in (forks(env_id), speed.env_steps(env_id, {}))
        )
        steps = step.ratio / fork.ratio
        print(f"{env_id:<17}{1e6 / fork.per_s:7,.0f} µs a fork, or {steps:5,.0f} steps")
    print("A default evaluate read its log {} time(s), for {} policies.".format(*count_reads()))
