"""The `random` policy of any env."""

import numpy as np

from rackgym.agents.policy import Baseline, Policy
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.streams import Episode, uniform


class UniformPolicy(Policy):
    """Picks any legal candidate, from a stream of the episode's own."""

    def __init__(self, task: Task, settings: object = None) -> None:
        super().__init__(task)
        self._keys = np.zeros(len(task.all_slots), np.uint64)
        self._keyed: list[Episode | None] = [None] * len(task.all_slots)

    def choose(self, slots: Array, observation: Observation) -> Array:
        if self._keyed != self.task.episodes:  # A fork changes the episode at any step.
            self._renew_keys()
        mask = observation["action_mask"]
        masks = mask.reshape(len(slots), -1, mask.shape[-1])
        actions = np.zeros(masks.shape[:2], np.int64)
        _draw_legal(masks, self._keys[slots], self.task.steps[slots], actions)
        return actions.reshape(mask.shape[:-1])

    def _renew_keys(self) -> None:
        for slot, episode in enumerate(self.task.episodes):
            if episode is not self._keyed[slot]:
                self._keyed[slot], self._keys[slot] = episode, episode.key("random policy")


@kernel
def _draw_legal(masks: Array, keys: Array, steps: Array, actions: Array) -> None:
    rows, choices, candidates = masks.shape
    for row in range(rows):
        for choice in range(choices):
            mask = masks[row, choice]
            to_skip = int(uniform(keys[row], steps[row] * choices + choice) * mask.sum())
            for candidate in range(candidates):
                to_skip -= mask[candidate]
                if to_skip < 0:
                    actions[row, choice] = candidate
                    break


RANDOM = Baseline("random", "Any legal candidate, uniformly", UniformPolicy)
