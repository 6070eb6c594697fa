"""What a user's `plan(observation, fork)` gets from `fork(seed)`."""

from typing import Any

import gymnasium as gym

from rackgym.envs.setup import EnvSetup
from rackgym.envs.single import Env
from rackgym.envs.task import Task


class Fork(Env):
    """An env in a slot's present state, with all that is hidden drawn anew from `seed`."""

    def __init__(self, setup: EnvSetup, task: Task, slot: int, seed: int, **showing: Any) -> None:
        super().__init__(setup, **showing)
        task.copy_slot(slot, 0, into=self.task)
        self.batch.redraw(0, seed)
        gym.Env.reset(self, seed=int(seed))
        self.task.collect_rewards()  # Its rewards count from here.
        self._has_begun = True

    def play(self, policy: Any) -> float:
        """Let a policy play on to the episode's end, and return the sum of those rewards."""
        from rackgym.agents.contender import resolve  # It imports this module.

        task = self.task
        resolve(self.batch.setup.env_id, policy).choosing_on(task).play(task.all_slots)
        return float(task.collect_rewards()[0])
