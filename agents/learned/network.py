"""The scorer in torch, with a critic, as a Stable-Baselines3 policy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableMultiInputActorCriticPolicy
from torch import Tensor, nn

from rackgym.agents.learned.scorer import FIXED, Scorer, array_shapes
from rackgym.sim.core.errors import UserError, unknown

Tensors: TypeAlias = dict[str, Tensor]
_IMPOSSIBLE = -1e8
_CRITIC_ROW_SIZE, _CRITIC_SIZE = 16, 64
_OPTIMIZER_ARGUMENTS = ("optimizer_class", "optimizer_kwargs")


class Inputs(NamedTuple):
    """A batch of observations, with one row for each legal candidate."""

    mask: Tensor
    context: Tensor
    legal: Tensor  # each row's index in the flattened mask
    step: Tensor  # each row's index in the batch
    rows: Tensor
    prior: Tensor


class Actor(nn.Module):
    """The network of `scorer.py`. It runs on the legal candidates only, often a small share."""

    def __init__(self, start: Scorer) -> None:
        super().__init__()
        self.output_scale = start.output_scale
        for name, array in start.arrays.items():
            if name in FIXED:
                self.register_buffer(name, torch.tensor(array))
            else:
                self.register_parameter(name, nn.Parameter(torch.tensor(array)))

    def scorer(self) -> Scorer:
        """A copy of the present weights."""
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        return Scorer({}, self.output_scale).with_arrays(**arrays)

    def read(self, observation: Tensors) -> Inputs:
        """Pick out the legal candidates, and standardise."""
        w: Any = self
        mask = observation["action_mask"]
        legal = mask.flatten().nonzero()[:, 0]
        raw = observation["candidates"].flatten(0, -2).index_select(0, legal)
        context = (observation["context"] - w.context_center) / w.context_spread
        rows = (raw - w.center).div_(w.spread)
        return Inputs(mask, context, legal, legal // mask[0].numel(), rows, raw @ w.prior)

    def forward(self, inputs: Inputs) -> Tensor:
        """Log-probabilities in the shape of the mask."""
        w: Any = self
        mask, context, legal, step, rows, prior = inputs
        shared = context @ w.context + w.embed_bias
        last = torch.addmm(shared.index_select(0, step), rows, w.embed).relu_()
        if len(w.mix_bias):
            mix_input = w.mix_bias + self._attend(last, legal, mask) if len(w.query) else w.mix_bias
            last = torch.addmm(mix_input, last, w.mix).relu_()
        logits = self.output_scale * (last @ w.out + rows @ w.linear) + prior
        return _scatter(logits, legal, mask).log_softmax(-1)

    def _attend(self, hidden: Tensor, legal: Tensor, mask: Tensor) -> Tensor:
        """One learned query attends over each choice's candidates, so the cost is linear."""
        w: Any = self
        choice = legal // mask.shape[-1]
        weights = _scatter(hidden @ w.query, legal, mask).softmax(-1).view(-1)
        weighted = weights.index_select(0, legal)[:, None] * hidden
        pooled = hidden.new_zeros(mask.numel() // mask.shape[-1], hidden.shape[1])
        summary: Tensor = pooled.index_add(0, choice, weighted) @ w.pool
        return summary.index_select(0, choice)


class Critic(nn.Module):
    """A value from the context, and the sum and mean of a small network over legal candidates."""

    def __init__(self, num_features: int, num_context: int) -> None:
        super().__init__()
        self.row = nn.Linear(num_features, _CRITIC_ROW_SIZE)
        self.head = nn.Sequential(
            nn.Linear(num_context + 2 * _CRITIC_ROW_SIZE, _CRITIC_SIZE),
            nn.SiLU(),
            nn.Linear(_CRITIC_SIZE, _CRITIC_SIZE),
            nn.SiLU(),
            nn.Linear(_CRITIC_SIZE, 1),
        )

    def forward(self, inputs: Inputs) -> Tensor:
        """Values of shape (batch, 1)."""
        mask = inputs.mask.flatten(1)
        sums = inputs.rows.new_zeros(len(mask), _CRITIC_ROW_SIZE)
        sums = sums.index_add(0, inputs.step, self.row(inputs.rows).relu_())
        pooled = (sums / math.sqrt(mask.shape[1]), sums / mask.sum(1, keepdim=True))
        value: Tensor = self.head(torch.cat([inputs.context, *pooled], dim=1))
        return value


def _scatter(values: Tensor, legal: Tensor, mask: Tensor) -> Tensor:
    return values.new_full((mask.numel(),), _IMPOSSIBLE).index_put((legal,), values).view_as(mask)


class ScorerPolicy(MaskableMultiInputActorCriticPolicy):
    """An actor-critic whose size does not depend on the number of candidates.

    It reads the mask from the observation, so it never takes a masked action. `action_masks` can
    forbid more.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Callable[[float], float],
        *,
        start: Scorer | None = None,
        critic_sees_masked: bool = False,
        **optimizer: Any,
    ) -> None:
        for name in optimizer.keys() - _OPTIMIZER_ARGUMENTS:
            raise unknown("argument of ScorerPolicy", name, _OPTIMIZER_ARGUMENTS)
        if not isinstance(observation_space, spaces.Dict):
            raise UserError("ScorerPolicy needs the env's own observations, not flat ones")
        self.start, self.critic_sees_masked = start, critic_sees_masked
        self.bonus: Callable[[Tensors, Tensor], Tensor] = entropy
        """What PPO maximises beside its objective, given observations and log-probabilities."""
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        kept = ("observation_space", "action_space", "start", "critic_sees_masked")
        values = {name: getattr(self, name) for name in (*kept, *_OPTIMIZER_ARGUMENTS)}
        return values | {"lr_schedule": self._dummy_schedule}

    def _build(self, lr_schedule: Callable[[float], float]) -> None:
        space: Any = self.observation_space
        inputs = space["candidates"].shape[-1], space["context"].shape[0]
        generator = np.random.default_rng(int(torch.randint(2**31, ())))
        start = self.start or Scorer.untrained(array_shapes(*inputs, 32, 16, False), 4.0, generator)
        self.actor = Actor(start)
        self.critic = Critic(*inputs)
        groups = [{"params": list(part.parameters())} for part in (self.actor, self.critic)]
        optimizer: Any = self.optimizer_class
        self.optimizer = optimizer(groups, lr=lr_schedule(1), **self.optimizer_kwargs)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """As the base class's, which would insist on training's number of candidates."""
        is_single = np.ndim(observation["context"]) == 1
        parts = {
            name: torch.as_tensor(part[None] if is_single else part, device=self.device)
            for name, part in observation.items()
        }
        with torch.no_grad():
            actions = self._predict(parts, deterministic, action_masks).cpu().numpy()
        return actions.squeeze(axis=0) if is_single else actions, None

    def log_probabilities(self, observation: Any, action_masks: Any = None) -> Tensor:
        """Of every candidate, in the shape of the mask."""
        return self._allowed_log_p(self.actor.read(observation), action_masks)

    def _allowed_log_p(self, inputs: Inputs, action_masks: Any) -> Tensor:
        log_p: Tensor = self.actor(inputs)
        if action_masks is None:
            return log_p
        legal = inputs.mask.bool()
        allowed = legal & torch.as_tensor(action_masks, device=legal.device).bool().view_as(legal)
        if torch.equal(allowed, legal):
            return log_p
        if not allowed.any(-1).all():
            raise UserError("action_masks forbids every candidate that the env allows")
        return log_p.masked_fill(~allowed, _IMPOSSIBLE).log_softmax(-1)

    def forward(
        self, obs: Any, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.actor.read(obs)
        log_p = self._allowed_log_p(inputs, action_masks)
        actions = _pick(log_p, deterministic)
        return actions, self._value(obs, inputs), _of_actions(log_p, actions)

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.actor.read(obs)
        log_p = self._allowed_log_p(inputs, action_masks)
        return self._value(obs, inputs), _of_actions(log_p, actions), self.bonus(obs, log_p)

    def predict_values(self, obs: Any) -> Tensor:
        return self._value(obs, self.actor.read(obs))

    def _value(self, observation: Tensors, inputs: Inputs) -> Tensor:
        if self.critic_sees_masked:
            everything = torch.ones_like(observation["action_mask"])
            inputs = self.actor.read(observation | {"action_mask": everything})
        value: Tensor = self.critic(inputs)
        return value

    def get_distribution(self, obs: Any, action_masks: Any = None) -> MaskableDistribution:
        log_p = self.log_probabilities(obs, action_masks)
        return self.action_dist.proba_distribution(log_p.flatten(1))

    def _predict(
        self, observation: Any, deterministic: bool = False, action_masks: Any = None
    ) -> Tensor:
        return _pick(self.log_probabilities(observation, action_masks), deterministic)


def per_step(values: Tensor) -> Tensor:
    """Sum over everything but the batch axis."""
    return values.reshape(len(values), -1).sum(1)


def entropy(observation: Tensors, log_p: Tensor) -> Tensor:
    """Each step's entropy."""
    return -per_step(log_p.exp() * log_p)


def _pick(log_p: Tensor, deterministic: bool) -> Tensor:
    if deterministic:
        return log_p.argmax(-1)
    return torch.multinomial(log_p.exp().flatten(0, -2), 1).view(log_p.shape[:-1])


def _of_actions(log_p: Tensor, actions: Tensor) -> Tensor:
    return per_step(log_p.gather(-1, actions.long().view(*log_p.shape[:-1], 1)))
