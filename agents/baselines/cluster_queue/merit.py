"""The rule from which learners start."""

import numpy as np

from rackgym.agents.policy import Policy
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import Array


class Merit(Policy):
    """Takes the best candidate by its `prior`. Waiting scores 0."""

    prior = {"merit": 1.5, "is_alternative": -0.2}

    def __init__(self, task: Task, settings: object = None) -> None:
        super().__init__(task)
        self._weights = np.array(
            [self.prior.get(name, 0) for name in task.candidate_features], np.float32
        )

    def choose(self, slots: Array, observation: Observation) -> Array:
        scores = observation["candidates"] @ self._weights
        return np.asarray(np.where(observation["action_mask"], scores, -np.inf).argmax(axis=-1))
