"""The experience between two updates of PPO. Kernels play it, and torch sees it only as a whole."""

from collections.abc import Iterator, Sequence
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
    is_chosen: Tensor
    target: Tensor


@dataclass
class Rollout:
    """In place of Stable-Baselines3's buffer, which would hold every masked candidate too."""

    inputs: Inputs
    critic_inputs: Inputs
    generator: np.random.Generator
    # One entry for each row of `inputs`.
    log_p: Tensor
    is_chosen: Tensor
    target: Tensor  # its probability under the policy to imitate
    # [step, env]
    clocks: Array  # the env's own, rising through its episodes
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
            marks = (each.index_select(0, rows) for each in (self.is_chosen, self.target))
            minibatch: Any = Minibatch(inputs, critic_inputs, *marks)
            known = (each.index_select(0, steps) for each in (values, log_p, advantages, returns))
            # The minibatch holds the actions and the masks, so `steps` only fills their places.
            yield MaskableDictRolloutBufferSamples._make((minibatch, steps, *known, steps))


class Rollouts:
    """Those of several members of a family. No minibatch mixes two, whose shapes may differ."""

    def __init__(self, parts: Sequence[Rollout]) -> None:
        self.parts = parts
        self.values = np.concatenate([each.values.ravel() for each in parts])
        self.returns = np.concatenate([each.returns.ravel() for each in parts])

    def get(self, batch_size: int) -> Iterator[MaskableDictRolloutBufferSamples]:
        """One epoch, with the members in turn."""
        for turn in zip(*(each.get(batch_size) for each in self.parts), strict=True):
            yield from turn


def over_siblings(values: Array, clocks: Array, group_size: int) -> Array:
    """Each of `values[step, env]`, less the mean of its siblings' at the same time.

    Siblings meet the same arrivals, so this leaves what their own choices did. It is 0 where no
    sibling has come so far.
    """
    num_steps, num_envs = values.shape
    totals, counts = np.zeros((2, *values.shape))
    for env in range(num_envs):
        first = env - env % group_size
        for other in {*range(first, min(first + group_size, num_envs))} - {env}:
            at = np.searchsorted(clocks[:, other], clocks[:, env])
            has_come = at < num_steps
            totals[has_come, env] += values[at[has_come], other]
            counts[:, env] += has_come
    return np.where(counts > 0, values - totals / np.maximum(counts, 1), 0)


def lambda_errors(rewards: Array, values: Array, discounts: Array, decay: Any) -> Array:
    """Generalised advantage estimates. `values` has one more step; a discount of 0 is an end."""
    errors: Array = (rewards + discounts * values[1:] - values[:-1]).astype(np.float32)
    weights = decay * discounts[:-1]  # `decay` is one number, or one for each of these steps.
    for step in reversed(range(len(errors) - 1)):
        errors[step] += weights[step] * errors[step + 1]
    return errors
