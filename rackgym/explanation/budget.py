"""How many episodes each part may play. It counts work, not time, so that results repeat."""

import math
from dataclasses import dataclass

from rackgym.agents.policy import Policy
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import episodes_of, play
from rackgym.evaluation.statistics import FEWEST_SAMPLES

# Rough CPU times, which need only be right within a factor of two.
_EPISODE_S, _STEP_S, _CANDIDATE_S, _PYTHON_STEP_S = 2e-4, 1e-6, 3e-8, 5e-5
_SLOWER_STEPS_S = {"cluster-queue-v0": 4e-6, "datacenter-v0": 8e-6, "grid-v0": 8e-6}
_PROBED_EPISODES = 2


@dataclass(frozen=True)
class Budget:
    """The size of an episode, and the user's `--effort`."""

    steps: int
    step_s: float
    effort: float

    @classmethod
    def measure(cls, setup: EnvSetup, rule: Policy, effort: float) -> "Budget":
        """From the steps that `rule` takes."""
        task, steps = rule.task, 1
        for episode in episodes_of(setup, "train", 0, _PROBED_EPISODES)[0]:
            play(rule, [episode])
            steps = max(steps, int(task.steps[0]))
        step_s = _SLOWER_STEPS_S.get(setup.env_id, _STEP_S)
        return cls(steps, step_s + math.prod(task.choice_shape) * _CANDIDATE_S, effort)

    def episodes(self, cpu_s: float, least: int, most: int, in_python: bool = False) -> int:
        """At an effort of 1, as many as take about `cpu_s`, within the two limits."""
        episode_s = _EPISODE_S + self.steps * (self.step_s + in_python * _PYTHON_STEP_S)
        count = self.effort * min(max(cpu_s / episode_s, least), most)
        return max(int(count), min(least, FEWEST_SAMPLES))
