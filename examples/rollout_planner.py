"""A planner: it tries each candidate in a few possible futures, and lets a heuristic play on.

python evaluate.py --env pipeline-v0 --variances F=0.01,B=0.04,VF=0.04,VB=0.16 \\
    --num-microbatches 8 --episodes 10 --policy greedy examples/rollout_planner.py:Rollout
"""

import numpy as np


class Rollout:
    """Takes the candidate with the best mean return. All meet the same futures."""

    def __init__(self, then="greedy", futures=4):
        self.then, self.futures = then, futures

    def plan(self, observation, fork):
        legal = np.flatnonzero(observation["action_mask"])
        if len(legal) == 1:
            return legal[0]
        return max(legal, key=lambda action: self.value(action, fork))

    def value(self, action, fork):
        total = 0.0
        for seed in range(self.futures):
            env = fork(seed)
            total += env.step(action)[1] + env.play(self.then)
        return total
