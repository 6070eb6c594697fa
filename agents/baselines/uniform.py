"""The `random` policy of any env."""

import math
from functools import partial

import numpy as np

from rackgym.agents.policy import Baseline, Policy
from rackgym.agents.whole_episodes import can_play_whole, play_whole_episodes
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
        actions = np.zeros((len(slots), math.prod(self.task.choice_shape[:-1])), np.int64)
        self._kernel(observation)(slots, actions, actions)
        return actions.reshape(observation["action_mask"].shape[:-1])

    def play(self, slots: Array) -> None:
        task = self.task
        if can_play_whole(task):
            agreed = np.zeros_like(task.steps)
            play_whole_episodes(task, self._kernel, None, slots, task.all_slots, agreed)
        else:
            super().play(slots)

    def _kernel(self, observation: Observation) -> partial[None]:
        if self._keyed != self.task.episodes:  # A fork changes the episode at any step.
            self._renew_keys()
        mask = observation["action_mask"]
        masks = mask.reshape(len(mask), -1, mask.shape[-1])
        return partial(_draw_legal, masks, self._keys, self.task.steps)

    def _renew_keys(self) -> None:
        for slot, episode in enumerate(self.task.episodes):
            if episode is not self._keyed[slot]:
                self._keyed[slot], self._keys[slot] = episode, episode.key("random policy")


@kernel
def _draw_legal(
    masks: Array, keys: Array, steps: Array, slots: Array, advice: Array, actions: Array
) -> None:
    _, choices, candidates = masks.shape
    for row, slot in enumerate(slots):
        for choice in range(choices):
            mask = masks[row, choice]
            to_skip = int(uniform(keys[slot], steps[slot] * choices + choice) * mask.sum())
            for candidate in range(candidates):
                to_skip -= mask[candidate]
                if to_skip < 0:
                    actions[row, choice] = candidate
                    break


RANDOM = Baseline("random", "Any legal candidate, uniformly", UniformPolicy)
