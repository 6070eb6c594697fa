"""Speed as a ratio of CPU time to a yardstick that is measured in the same run."""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.agents.contender import resolve
from rackgym.agents.policy import Benchmark
from rackgym.agents.threads import begin_episodes
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.stopwatch import running_cpu_s

NUM_ENVS = 256
_ROUNDS, _LEAST_TIMED_S = 10, 0.3


class Speed(NamedTuple):
    """Units of work per CPU-second, beside the yardstick's steps per CPU-second."""

    per_s: float
    yardstick_per_s: float

    @property
    def ratio(self) -> float:
        """Units of work in the time of one yardstick step."""
        return self.per_s / self.yardstick_per_s


Work = Callable[[], tuple[float, float]]
"""Does a little work, and returns how many units and how many CPU-seconds that was."""


def against_yardstick(work: Work, seconds: float) -> Speed:
    """Alternate `work` with the yardstick, so that both meet the same load on the machine."""
    sides = (work, _cart_poles())
    totals = np.zeros((2, 2))
    for side in sides:
        side()
    for round_number in range(1, _ROUNDS + 1):
        for side, total in zip(sides, totals, strict=True):
            while total[1] < seconds * round_number / _ROUNDS:
                total += side()
    return Speed(*map(float, totals[:, 0] / totals[:, 1]))


def _cart_poles() -> Work:
    """Gymnasium's CartPole-v1 in a SyncVectorEnv."""
    env = gym.make_vec("CartPole-v1", NUM_ENVS, vectorization_mode="sync")
    env.reset(seed=0)
    env.action_space.seed(0)
    return lambda: (NUM_ENVS, _cpu_s(env.step, env.action_space.sample()))


def env_steps(env_id: str, options: Mapping[str, Any], **keywords: Any) -> Work:
    """Vector steps with random legal actions, each charged its share of a reset."""
    env: Any = gym.make_vec(env_id, NUM_ENVS, autoreset_mode="Disabled", **options, **keywords)
    observation, _ = env.reset(seed=0)
    reset_s_per_step = _mean_cpu_s(env.reset) / NUM_ENVS / _mean_episode_length(env_id, options)
    observation, _ = env.reset(options={"reset_mask": np.zeros(NUM_ENVS, bool)})
    policy = UniformPolicy(env.task)

    def step() -> tuple[float, float]:
        nonlocal observation
        actions = policy.choose(env.task.all_slots, observation)
        started_s = running_cpu_s()
        observation, _, terminated, truncated, _ = env.step(actions)
        step_s = running_cpu_s() - started_s
        if (ended := terminated | truncated).any():
            observation, _ = env.reset(options={"reset_mask": ended})
        return NUM_ENVS, step_s + NUM_ENVS * reset_s_per_step

    return step


def baseline_work(benchmark: Benchmark) -> Work:
    """Whole episodes of a baseline, by its fastest route."""
    spec = resolve(benchmark.env_id, benchmark.policy)
    task = make_task(benchmark.env_id, spec.env_options(benchmark.options))
    policy, numbers = spec.build(task), itertools.count()

    def play() -> tuple[float, float]:
        reset_s = _cpu_s(task.reset, 0, Episode("train", 0, next(numbers)))
        play_s = _cpu_s(policy.play, task.all_slots)
        return benchmark.count(policy), reset_s + play_s

    return play


def _mean_episode_length(env_id: str, options: Mapping[str, Any], episodes: int = 8) -> float:
    task = make_task(env_id, options, episodes)
    slots = begin_episodes(task, [Episode("train", 0, number) for number in range(episodes)])
    UniformPolicy(task).play(slots)
    return max(float(task.steps.mean()), 1.0)


def _mean_cpu_s(function: Callable[[], Any]) -> float:
    """A quick one is repeated, since a single garbage collection could cost many times as much."""
    times_s: list[float] = []
    while sum(times_s) < _LEAST_TIMED_S:
        times_s.append(_cpu_s(function))
    return float(np.mean(times_s))


def _cpu_s(function: Callable[..., Any], *arguments: Any) -> float:
    started_s = running_cpu_s()
    function(*arguments)
    return running_cpu_s() - started_s


def peak_memory_mb() -> float | None:
    """This process's, where the system tells it. Windows does not."""
    try:
        import resource
    except ImportError:
        return None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
