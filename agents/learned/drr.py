"""DRR: PPO with imitation, dynamic entropy, attention and advantage adjustment.

After Wu, Chen and Wang (SoCC 2025). Only the abstract and the simulator's command line were
available, so the four parts are named by them and defined by us. Entropy is scheduled by the
options and attention lives in the scorer; the other two are here.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor

from rackgym.agents.learned.learner import TrainingSpec
from rackgym.agents.learned.network import Tensors, per_step
from rackgym.agents.learned.options import DRROptions
from rackgym.agents.learned.ppo import PPO
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.vec_env import LABEL
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import unknown


class DRR(PPO):
    """With all four parts switched off, it is PPO."""

    options: DRROptions

    def __init__(self, training: TrainingSpec, options: DRROptions, start: Scorer) -> None:
        super().__init__(training, options, start)
        names = list(self.env.task.candidate_features)
        for name in options.gain.keys() - names:
            raise unknown("feature in gain", name, names)
        self._gain_weights = {names.index(name): weight for name, weight in options.gain.items()}
        is_fgd = (options.imitate or options.teacher) == "fgd"
        self._fgd_column = names.index("fragmentation_gain") if is_fgd else None

    def bonus(self, observation: Tensors, log_p: Tensor) -> Tensor:
        bonus = super().bonus(observation, log_p)
        if not self.options.use_imitation:
            return bonus
        likelihood = per_step(self.imitation_target(observation) * log_p)
        return bonus + self.options.imitation_loss_weight * likelihood

    def imitation_target(self, observation: Tensors) -> Tensor:
        """The imitated policy's probability for each candidate."""
        candidates, is_legal = observation["candidates"], observation["action_mask"] != 0
        if self._fgd_column is None:
            return observation.get(LABEL, candidates[..., -1]) * is_legal
        preferences = candidates[..., self._fgd_column] / self.options.fgd_scaling
        return preferences.masked_fill(~is_legal, -torch.inf).softmax(-1)

    def adjust_advantages(self, rollout: Any) -> None:
        """Blend in how much more the choice gained at once than the policy's average would."""
        share = self.options.use_advantage_adjustment
        if share:
            surplus = np.stack(
                [self._surplus(rollout, step) for step in range(rollout.buffer_size)]
            )
            blend = (1 - share) * _standard(rollout.advantages) + share * _standard(surplus)
            rollout.advantages = blend.astype(np.float32)

    @torch.no_grad()
    def _surplus(self, rollout: Any, step: int) -> Array:
        arrays = {name: array[step] for name, array in rollout.observations.items()}
        observation: Any = obs_as_tensor(arrays, self.policy.device)
        candidates = observation["candidates"]
        gains: Any = sum(weight * candidates[..., at] for at, weight in self._gain_weights.items())
        actions = torch.as_tensor(rollout.actions[step], device=gains.device).long()
        chosen = gains.gather(-1, actions.view(*gains.shape[:-1], 1))
        expected = self.policy.log_probabilities(observation).exp() * gains
        return (per_step(chosen) - per_step(expected)).cpu().numpy()


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() + 1e-8))
