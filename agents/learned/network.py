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

from rackgym.agents.learned.groups import for_each_row, group_sums
from rackgym.agents.learned.scorer import FIXED, Scorer, array_shapes
from rackgym.sim.core.errors import UserError, unknown

Tensors: TypeAlias = dict[str, Tensor]
_IMPOSSIBLE, _LEAST_LOG_P = -1e8, -30.0
_CRITIC_ROW_SIZE, _CRITIC_SIZE = 16, 64
_OPTIMIZER_ARGUMENTS = ("optimizer_class", "optimizer_kwargs")


class Inputs(NamedTuple):
    """A standardised batch of observations, with one row for each legal candidate, in order."""

    choice_shape: tuple[int, ...]
    context: Tensor
    counts: Tensor  # of each step's rows
    rows: Tensor
    prior: Tensor
    # Each row's index in the batch, among the batch's choices, and in its own choice.
    step: Tensor
    choice: Tensor
    candidate: Tensor
    shown: Tensors = {}  # the steps' whole observations, for a user's network

    @property
    def num_choices(self) -> int:
        """In the whole batch."""
        return len(self.context) * math.prod(self.choice_shape[:-1])

    def per_step(self, values: Tensor) -> Tensor:
        """Sum over each step's rows."""
        return group_sums(values, self.step, len(self.context))

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Over each choice's rows."""
        highest = logits.new_full((self.num_choices,), -math.inf)
        highest.scatter_reduce_(0, self.choice, logits.detach(), "amax")
        shifted = logits - highest.index_select(0, self.choice)
        totals = group_sums(probabilities(shifted), self.choice, self.num_choices)
        return shifted - totals.log().index_select(0, self.choice)

    def marks(self, actions: Tensor) -> Tensor:
        """Whether each row is the one that `actions` takes."""
        return actions.flatten().index_select(0, self.choice) == self.candidate

    def in_mask_shape(self, log_p: Tensor) -> Tensor:
        """With every masked candidate impossible."""
        whole = log_p.new_full((self.num_choices, self.choice_shape[-1]), _IMPOSSIBLE)
        return whole.index_put((self.choice, self.candidate), log_p).view(-1, *self.choice_shape)

    def take(self, steps: Tensor) -> tuple["Inputs", Tensor]:
        """A batch of only these steps, and where its rows come from."""
        counts = self.counts.index_select(0, steps)
        step = torch.repeat_interleave(counts)
        shifts = self.counts.cumsum(0).index_select(0, steps) - counts.cumsum(0)
        source = shifts.index_select(0, step) + torch.arange(len(step), device=step.device)
        rows, prior, candidate = (
            each.index_select(0, source) for each in (self.rows, self.prior, self.candidate)
        )
        choice, choices_each = step, math.prod(self.choice_shape[:-1])
        if choices_each > 1:
            moves = (torch.arange(len(steps), device=step.device) - steps) * choices_each
            choice = self.choice.index_select(0, source) + moves.index_select(0, step)
        context = self.context.index_select(0, steps)
        some = Inputs(self.choice_shape, context, counts, rows, prior, step, choice, candidate)
        shown = {name: part.index_select(0, steps) for name, part in self.shown.items()}
        return some._replace(shown=shown), source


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
        mask = observation["action_mask"]
        places = mask.flatten().nonzero()[:, 0]
        features = observation["candidates"].flatten(0, -2).index_select(0, places)
        return self.read_rows(mask.shape[1:], observation["context"], features, places)

    def read_rows(
        self, choice_shape: tuple[int, ...], context: Tensor, features: Tensor, places: Tensor
    ) -> Inputs:
        """The same for `features`, which it overwrites, from these places of the flat masks."""
        w: Any = self
        context = (context - w.context_center) / w.context_spread
        prior, rows = features @ w.prior, features.sub_(w.center).div_(w.spread)
        step, choice = places // math.prod(choice_shape), places // choice_shape[-1]
        candidate = places - choice * choice_shape[-1]
        counts = torch.bincount(step, minlength=len(context))
        return Inputs(choice_shape, context, counts, rows, prior, step, choice, candidate)

    def feature(self, inputs: Inputs, column: int) -> Tensor:
        """Each row's, as the env gave it."""
        w: Any = self
        return torch.addcmul(w.center[column], inputs.rows[:, column], w.spread[column])

    def forward(self, inputs: Inputs) -> Tensor:
        """Each row's log-probability."""
        w: Any = self
        shared = torch.addmm(w.embed_bias, inputs.context, w.context)
        last = for_each_row(shared, inputs.step).addmm_(inputs.rows, w.embed).relu_()
        if len(w.query):
            last = self._attend(last, inputs).addmm_(last, w.mix).relu_()
        elif len(w.mix_bias):
            last = torch.addmm(w.mix_bias, last, w.mix).relu_()
        learned = torch.addmv(inputs.rows @ w.linear, last, w.out)
        return inputs.log_softmax(inputs.prior.add(learned, alpha=self.output_scale))

    def _attend(self, hidden: Tensor, inputs: Inputs) -> Tensor:
        """One learned query attends over each choice's candidates, so the cost is linear."""
        w: Any = self
        weights = probabilities(inputs.log_softmax(hidden @ w.query))
        pooled = group_sums(weights[:, None] * hidden, inputs.choice, inputs.num_choices)
        return for_each_row(torch.addmm(w.mix_bias, pooled, w.pool), inputs.choice)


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
        sums = inputs.per_step(self.row(inputs.rows).relu_())
        pooled = (sums / math.sqrt(math.prod(inputs.choice_shape)), sums / inputs.counts[:, None])
        value: Tensor = self.head(torch.cat([inputs.context, *pooled], dim=1))
        return value


def probabilities(log_p: Tensor) -> Tensor:
    """With a floor that changes no sum. Smaller floats would slow the processor down."""
    return log_p.clamp(min=_LEAST_LOG_P).exp()


def entropy(inputs: Inputs, log_p: Tensor) -> Tensor:
    """Each step's entropy."""
    return -inputs.per_step(probabilities(log_p) * log_p)


class ScorerPolicy(MaskableMultiInputActorCriticPolicy):
    """An actor-critic whose size does not depend on the number of candidates.

    It reads the mask from the observation, so it never takes a masked action. `action_masks` can
    forbid more.

    >>> from sb3_contrib import MaskablePPO
    >>> small = rackgym.sb3.make_vec_env("cluster-fill-v0", n_envs=4, num_node=8)
    >>> model = MaskablePPO(rackgym.sb3.ScorerPolicy, small)
    >>> large = rackgym.sb3.make_vec_env("cluster-fill-v0", n_envs=2, num_node=100)
    >>> model.predict(large.reset())[0].shape
    (2,)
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
        self.actor = self._new_actor(start)
        self.critic = Critic(len(start.arrays["embed"]), len(start.arrays["context"]))
        groups = [{"params": list(part.parameters())} for part in (self.actor, self.critic)]
        optimizer: Any = self.optimizer_class
        self.optimizer = optimizer(groups, lr=lr_schedule(1), **self.optimizer_kwargs)

    def _new_actor(self, start: Scorer) -> Actor:
        return Actor(start)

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
        return self._allowed_log_p(observation, self.actor.read(observation), action_masks)

    def _allowed_log_p(self, observation: Tensors, inputs: Inputs, action_masks: Any) -> Tensor:
        log_p = inputs.in_mask_shape(self.actor(inputs))
        if action_masks is None:
            return log_p
        legal = observation["action_mask"].bool()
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
        log_p = self._allowed_log_p(obs, inputs, action_masks)
        actions = _pick(log_p, deterministic)
        return actions, self._value(obs, inputs), _of_actions(log_p, actions)

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.actor.read(obs)
        log_p = self._allowed_log_p(obs, inputs, action_masks)
        entropies = -(log_p.exp() * log_p).flatten(1).sum(1)
        return self._value(obs, inputs), _of_actions(log_p, actions), entropies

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


def _pick(log_p: Tensor, deterministic: bool) -> Tensor:
    if deterministic:
        return log_p.argmax(-1)
    return torch.multinomial(log_p.exp().flatten(0, -2), 1).view(log_p.shape[:-1])


def _of_actions(log_p: Tensor, actions: Tensor) -> Tensor:
    return log_p.gather(-1, actions.long().view(*log_p.shape[:-1], 1)).flatten(1).sum(1)
