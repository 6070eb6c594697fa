"""Plays the training episodes of PPO, drawing each action from the scorer's softmax."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rackgym.agents.learned.learner import TrainingSpec
from rackgym.agents.learned.network import Inputs, ScorerPolicy, Tensors
from rackgym.agents.learned.options import GradientOptions
from rackgym.agents.learned.own_network import NetworkObserver
from rackgym.agents.learned.rollout import Rollout, lambda_errors
from rackgym.agents.learned.scorer import Chooser
from rackgym.agents.learned.vec_env import VecEnv
from rackgym.agents.policy import Policy
from rackgym.envs.batch import Batch
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.kernel import kernel


class _Seen(NamedTuple):
    """Observations, with only some candidates' rows. Joined, several are one larger batch."""

    context: Array
    kept: Array  # a mask
    features: Array
    advice: Array


class _Step(NamedTuple):
    """What every env did at one step."""

    seen: _Seen
    seen_by_critic: _Seen
    shown: Tensors  # to a user's network
    log_p: Array  # of each row that was seen
    actions: Array
    labels: Array
    rewards: Array
    leftovers: Array  # what an episode that was cut off would still have earned
    discounts: Array
    ended: Array
    clocks: Array


class Explorer:
    """Its episodes go on from one rollout to the next."""

    def __init__(
        self, training: TrainingSpec, options: GradientOptions, member: int, num_envs: int
    ) -> None:
        self.env, self.options = VecEnv(Batch(training.setups[member], num_envs)), options
        self.task = task = self.env.task
        self._teacher = training.teacher(task) if training.teacher else None
        self._labeller = training.labeller(task) if training.labeller else None
        self.results: list[dict[str, float]] = []
        """Those of the episodes that ended in the last rollout."""
        self.network_observer: NetworkObserver | None = None
        self._levels_rewards = len(training.setups) > 1 or options.reward is not None
        self._reward_sizes: list[float] = []

    def begin(self, seed: int) -> None:
        """Start new episodes."""
        self._generator = np.random.default_rng(seed)
        self.env.seed(seed)
        self._look_at(self.env.reset())

    @torch.no_grad()
    def roll_out(self, policy: ScorerPolicy) -> Rollout:
        """Take `rollout_steps` in each env. The critic rates them all afterwards, in one batch."""
        options, self.results = self.options, []
        if options.group_size > 1:
            self._gather_siblings()
        chooser = Chooser(policy.actor.scorer(), self.task.choice_shape[-1])
        played = [self._step(policy, chooser) for _ in range(options.rollout_steps)]
        seen, seen_by_critic, shown, *columns = zip(*played, strict=True)
        log_p, actions, labels = (_tensor(np.concatenate(each), policy) for each in columns[:3])
        rewards, leftovers, discounts, ended, clocks = map(np.stack, columns[3:])
        rewards = self._levelled(rewards) + leftovers

        inputs = self._read(policy, *seen)
        inputs = inputs._replace(shown={n: torch.cat([s[n] for s in shown]) for n in shown[0]})
        sees_more = options.critic_sees_masked
        critic_inputs = self._read(policy, *seen_by_critic) if sees_more else inputs
        values = policy.critic(critic_inputs).cpu().numpy().reshape(rewards.shape)
        all_values = np.vstack([values, self._value(policy, self._observation, self._advice)])
        critic_lambda: Any = (
            options.gae_lambda if options.critic_lambda is None else options.critic_lambda
        )
        if options.group_size > 1:  # Or a step that takes no time would push costs out of sight.
            critic_lambda = np.where(np.diff(clocks, axis=0) == 0, 1.0, critic_lambda)
        return Rollout(
            inputs,
            critic_inputs,
            self._generator,
            log_p,
            is_chosen=inputs.marks(actions),
            target=inputs.marks(labels),
            clocks=clocks + (np.cumsum(ended, axis=0) - ended) * (clocks.max() + 1.0),
            values=values,
            advantages=lambda_errors(rewards, all_values, discounts, options.gae_lambda),
            returns=values + lambda_errors(rewards, all_values, discounts, critic_lambda),
        )

    def _gather_siblings(self) -> None:
        """Make each env a copy of the first of its group, arrivals to come included."""
        slots = self.task.all_slots
        for slot, place in zip(slots, slots % self.options.group_size, strict=True):
            if place:
                self.env.batch.copy_slot(slot - place, slot)
        self._look_at(self.env.batch.observe(slots))

    def _levelled(self, rewards: Array) -> Array:
        """Over their usual size here, so that one critic suits all of a family, or any units."""
        if not self._levels_rewards:
            return rewards
        self._reward_sizes.append(float(np.abs(rewards).mean()))
        horizon = 1 / max(1 - self.options.gamma, 1 / self.options.rollout_steps)
        return rewards / (horizon * float(np.mean(self._reward_sizes)) or 1)

    def _step(self, policy: ScorerPolicy, chooser: Chooser) -> _Step:
        observation, advice, labels = self._observation, self._advice, self._labels
        seen = _seen(observation, advice, only_legal=True)
        sees_more = self.options.critic_sees_masked
        seen_by_critic = _seen(observation, advice, only_legal=False) if sees_more else seen
        logits, shown = chooser.logits(observation, advice), {}
        if self.network_observer:
            shown = self.network_observer.show(self.task.all_slots, observation, advice)
            shown = {name: part.to(policy.device) for name, part in shown.items()}
            logits += policy.actor.get_submodule("network")(shown).cpu().numpy()
        actions, log_p = np.zeros_like(advice), np.zeros(len(seen.features), np.float32)
        draws = self._generator.random(actions.size)
        masks = observation["action_mask"].reshape(actions.size, -1)
        _draw(logits.reshape(masks.shape), masks, draws, actions.reshape(-1), log_p)

        clocks = self.task.elapsed().copy()
        following, rewards, ended, infos = self.env.step(actions)
        leftovers = np.zeros_like(rewards)
        if ended.any():
            leftovers[ended] = self._close(policy, [infos[slot] for slot in np.flatnonzero(ended)])
        discounts = self.options.gamma**self.env.step_lengths * ~ended
        self._look_at(following)
        outcome = self._rescaled(rewards), leftovers, discounts, ended, clocks
        return _Step(seen, seen_by_critic, shown, log_p, actions, labels, *outcome)

    def _look_at(self, observation: Any) -> None:
        self._observation, self._advice = observation, self._ask(self._teacher, observation)
        self._labels = self._ask(self._labeller, observation) if self._labeller else self._advice

    def _ask(self, policy: Policy | None, observation: Observation) -> Array:
        if policy is None:
            return np.full(observation["action_mask"].shape[:-1], NONE)
        return np.array(policy.choose(self.task.all_slots, observation), np.int64)

    def _rescaled(self, rewards: Array) -> Array:
        if (floor := self.options.compress_below) is not None:
            rewards = np.maximum(rewards, floor) - np.log1p(np.maximum(floor - rewards, 0))
        return rewards * self.options.reward_scale

    def _close(self, policy: ScorerPolicy, infos: list[dict[str, Any]]) -> Array:
        """Keep these episodes' results, and say what they would still have earned."""
        names = [metric.name for metric in self.task.metrics]
        self.results += [{name: info[name] for name in names} for info in infos]
        if not self.task.ends_by_truncation:
            return np.zeros(len(infos))
        lasts = [info["terminal_observation"] for info in infos]
        last: Any = {name: np.stack([each[name] for each in lasts]) for name in lasts[0]}
        return self.options.gamma * self._value(policy, last, self._ask(None, last))

    def _value(self, policy: ScorerPolicy, observation: Observation, advice: Array) -> Array:
        seen = _seen(observation, advice, only_legal=not self.options.critic_sees_masked)
        return np.ravel(policy.critic(self._read(policy, seen)).cpu().numpy())

    def _read(self, policy: ScorerPolicy, *batches: _Seen) -> Inputs:
        contexts, masks, parts, advice = zip(*batches, strict=True)
        kept, width = np.concatenate(masks), parts[0].shape[1]
        places = np.flatnonzero(kept)
        features = np.empty((len(places), width + (self._teacher is not None)), np.float32)
        np.concatenate(parts, out=features[:, :width])
        if self._teacher:
            is_advised = np.arange(kept.shape[-1]) == np.concatenate(advice)[..., None]
            features[:, width] = is_advised.ravel()[places]
        tensors = (_tensor(array, policy) for array in (np.concatenate(contexts), features, places))
        return policy.actor.read_rows(kept.shape[1:], *tensors)


def _seen(observation: Observation, advice: Array, only_legal: bool) -> _Seen:
    candidates, mask = observation["candidates"], observation["action_mask"]
    kept = mask != 0 if only_legal else np.ones(mask.shape, bool)
    features = candidates.reshape(mask.size, -1).compress(kept.ravel(), axis=0)
    return _Seen(observation["context"], kept, features, advice)


def _tensor(array: Array, policy: ScorerPolicy) -> Tensor:
    return torch.as_tensor(array, device=policy.device)


@kernel
def _draw(logits: Array, masks: Array, draws: Array, actions: Array, log_p: Array) -> None:
    """Draw each choice's action, and list the log-probabilities of all legal candidates."""
    listed = 0
    for choice, mask in enumerate(masks):
        first, highest, total = listed, -np.inf, 0.0
        for candidate in range(len(mask)):
            if mask[candidate]:
                log_p[listed] = logits[choice, candidate]
                highest, listed = max(highest, log_p[listed]), listed + 1
        for row in range(first, listed):
            total += math.exp(log_p[row] - highest)
        row, log_total, left = first, highest + math.log(total), draws[choice]
        for candidate in range(len(mask)):
            if mask[candidate]:
                log_p[row] -= log_total
                if not left < 0:  # Diverged weights still give a legal action.
                    actions[choice], left = candidate, left - math.exp(log_p[row])
                row += 1
