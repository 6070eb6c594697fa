"""PPO: sb3-contrib's MaskablePPO, with the scorer as its policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer
from stable_baselines3.common.logger import Logger
from torch import Tensor

from rackgym.agents.learned.learner import Learner, Report, TrainingSpec, mean_results
from rackgym.agents.learned.network import ScorerPolicy, Tensors, entropy
from rackgym.agents.learned.options import GradientOptions
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.vec_env import VecEnv
from rackgym.envs.batch import Batch
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class PPO(Learner):
    """Subclasses extend it through `bonus` and `adjust_advantages`."""

    def __init__(self, training: TrainingSpec, options: GradientOptions, start: Scorer) -> None:
        self.training, self.options = training, options
        torch.set_num_threads(options.threads)
        self.env = _TrainingEnv(training, options)
        self.model = _Model(self, start)
        self.policy: ScorerPolicy = self.model.policy  # type: ignore[assignment]
        self.policy.bonus = self.bonus
        self.report: Report = lambda values: None

    @property
    def progress(self) -> float:
        """From 0 to 1 over training."""
        return min(self.steps / self.options.steps, 1.0)

    def bonus(self, observation: Tensors, log_p: Tensor) -> Tensor:
        """What each step adds to PPO's objective."""
        return self.options.entropy_weight(self.progress) * entropy(observation, log_p)

    def adjust_advantages(self, rollout: Any) -> None:
        """A chance to edit a rollout's advantages before the update."""

    def learn(self, report: Report) -> None:
        self.report = report
        # A resumed run must not replay its first episodes.
        seed = np.random.SeedSequence((self.training.seed, self.steps)).generate_state(1)[0]
        self.model.set_random_seed(int(seed) >> 1)
        self.model.num_timesteps = self.steps
        self.model.learn(self.options.steps - self.steps, reset_num_timesteps=False)

    def scorer(self) -> Scorer:
        return self.policy.actor.scorer()

    def state(self) -> dict[str, Array]:
        tensors = dict(self.policy.state_dict())
        for index, moments in self.policy.optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": moments[name] for name in _ADAM_STATE}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        tensors = {name: torch.tensor(array) for name, array in state.items()}
        self.policy.load_state_dict({name: tensors[name] for name in self.policy.state_dict()})
        optimizer = self.policy.optimizer
        moments = {
            index: {name: tensors[f"adam.{index}.{name}"] for name in _ADAM_STATE}
            for index in range(len(list(self.policy.parameters())))
            if f"adam.{index}.step" in tensors
        }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.steps = steps


class _TrainingEnv(VecEnv):
    """Rescales rewards, and keeps the results of the episodes that end."""

    def __init__(self, training: TrainingSpec, options: GradientOptions) -> None:
        super().__init__(
            Batch(training.setup, options.num_envs), training.teacher, training.labeller
        )
        self.options = options
        self.results: list[dict[str, float]] = []

    def step_wait(self) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        observations, rewards, ended, infos = super().step_wait()
        for slot in np.flatnonzero(ended):
            self.results.append({each.name: infos[slot][each.name] for each in self.task.metrics})
        if (floor := self.options.compress_below) is not None:
            rewards = np.maximum(rewards, floor) - np.log1p(np.maximum(floor - rewards, 0))
        return observations, rewards * self.options.reward_scale, ended, infos


class _Rollout(MaskableDictRolloutBuffer):
    """Discounts by the task's own clock, and lets the critic look further ahead than the actor."""

    def __init__(self, *args: Any, env: _TrainingEnv, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._env = env
        self._discounts = np.ones((self.buffer_size, self.n_envs))

    def add(self, *args: Any, **kwargs: Any) -> None:
        self._discounts[self.pos] = self.gamma**self._env.step_lengths
        super().add(*args, **kwargs)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: Array) -> None:
        discounts = self._discounts * (1 - np.vstack([self.episode_starts[1:], dones]))
        next_values = np.vstack([self.values[1:], last_values.cpu().numpy().ravel()])
        errors = self.rewards + discounts * next_values - self.values
        critic_lambda = self._env.options.critic_lambda
        decay = self.gae_lambda if critic_lambda is None else critic_lambda
        self.advantages = _discounted_sums(errors, discounts * self.gae_lambda)
        self.returns = self.values + _discounted_sums(errors, discounts * decay)


def _discounted_sums(errors: Array, discounts: Array) -> Array:
    sums = errors.astype(np.float32)
    for step in reversed(range(len(sums) - 1)):
        sums[step] += discounts[step] * sums[step + 1]
    return sums


class _Model(MaskablePPO):
    """MaskablePPO's own loop, with the agent's schedules and hooks."""

    def __init__(self, agent: PPO, start: Scorer) -> None:
        self.agent = agent
        options = agent.options
        super().__init__(
            ScorerPolicy,
            agent.env,
            n_steps=options.rollout_steps,
            batch_size=min(options.batch_size, options.rollout_steps * options.num_envs),
            n_epochs=options.k_epochs,
            gamma=options.gamma,
            gae_lambda=options.gae_lambda,
            clip_range=options.eps_clip,
            ent_coef=1.0,  # The policy reports the agent's whole bonus as its entropy.
            rollout_buffer_class=_Rollout,
            rollout_buffer_kwargs={"env": agent.env},
            policy_kwargs={"start": start, "critic_sees_masked": options.critic_sees_masked},
            seed=agent.training.seed,
            device=_device(options.device),
        )
        self.set_logger(Logger(None, []))

    def train(self) -> None:
        agent = self.agent
        agent.adjust_advantages(self.rollout_buffer)
        super().train()
        agent.steps = self.num_timesteps
        curves = {
            name.replace("entropy_loss", "bonus_loss"): float(value)
            for name, value in self.logger.name_to_value.items()
        }
        agent.report(curves | mean_results(agent.env.results, "episode"))
        agent.env.results.clear()

    def _update_learning_rate(self, optimizers: Any) -> None:
        options, progress = self.agent.options, self.agent.progress
        actor, critic = optimizers.param_groups
        actor["lr"] = options.lr_actor * (1 - progress) * (progress >= options.critic_warm_up)
        critic["lr"] = options.lr_critic * (1 - progress)


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device="cpu" if name == "auto" else name).device
    except (RuntimeError, AssertionError):
        raise UserError(f"torch has no device {name!r} on this machine") from None
