"""The experience between two updates of PPO. Kernels play it, and torch sees it only as a whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBufferSamples
from torch import Tensor

from rackgym.agents.learned.network import Inputs
from rackgym.sim.core.arrays import Array


class Minibatch(NamedTuple):
    """Some of a rollout's steps."""

    inputs: Inputs
    critic_inputs: Inputs
    rows: Tensor  # where in the rollout each row of `inputs` is
    is_chosen: Tensor


@dataclass
class Rollout:
    """In place of Stable-Baselines3's buffer, which would hold every masked candidate too."""

    inputs: Inputs
    critic_inputs: Inputs
    generator: np.random.Generator
    # One entry for each row of `inputs`.
    log_p: Tensor
    is_chosen: Tensor
    is_label: Tensor  # the choice of the policy to imitate
    # [step, env]
    values: Array
    advantages: Array
    returns: Array

    def get(self, batch_size: int) -> Iterator[MaskableDictRolloutBufferSamples]:
        """One epoch, in random order."""
        device = self.log_p.device
        arrays = (self.values, self.advantages, self.returns)
        values, advantages, returns = (torch.as_tensor(a.ravel(), device=device) for a in arrays)
        log_p = self.inputs.per_step(self.log_p * self.is_chosen)
        order = torch.as_tensor(self.generator.permutation(len(values)), device=device)
        for steps in order.split(batch_size):
            inputs, rows = self.inputs.take(steps)
            sees_more = self.critic_inputs is not self.inputs
            critic_inputs = self.critic_inputs.take(steps)[0] if sees_more else inputs
            minibatch: Any = Minibatch(inputs, critic_inputs, rows, self.is_chosen[rows])
            known = (each[steps] for each in (values, log_p, advantages, returns))
            # The minibatch holds the actions and the masks, so `steps` only fills their places.
            yield MaskableDictRolloutBufferSamples._make((minibatch, steps, *known, steps))


def lambda_errors(rewards: Array, values: Array, discounts: Array, decay: float) -> Array:
    """Generalised advantage estimates. `values` has one more step; a discount of 0 is an end."""
    errors: Array = (rewards + discounts * values[1:] - values[:-1]).astype(np.float32)
    for step in reversed(range(len(errors) - 1)):
        errors[step] += decay * discounts[step] * errors[step + 1]
    return errors
