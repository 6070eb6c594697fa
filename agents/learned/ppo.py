"""PPO: the update of sb3-contrib's MaskablePPO, with the scorer as its policy."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from torch import Tensor

from rackgym.agents.learned.explorer import Explorer
from rackgym.agents.learned.learner import Learner, Report, TrainingSpec, mean_results
from rackgym.agents.learned.network import Actor, ScorerPolicy, entropy
from rackgym.agents.learned.options import GradientOptions
from rackgym.agents.learned.own_network import NetworkObserver, OwnActor
from rackgym.agents.learned.own_scorer import OwnScorer
from rackgym.agents.learned.rollout import Minibatch, Rollout, Rollouts
from rackgym.agents.learned.scorer import Scorer
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError

_MEMBERS_PER_UPDATE = 4
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class PPO(Learner):
    """Subclasses extend it through `bonus` and `prepare`."""

    def __init__(self, training: TrainingSpec, options: GradientOptions, start: Scorer) -> None:
        self.training, self.options = training, options
        torch.set_num_threads(options.threads or 1)  # More would change its sums.
        size = len(training.setups)
        self._num_played = min(size, _MEMBERS_PER_UPDATE)
        self.envs_each = math.ceil(options.num_envs / self._num_played)
        self.explorers = [Explorer(training, options, each, self.envs_each) for each in range(size)]
        new_actor: Callable[[], Actor] = partial(Actor, start)
        if isinstance(start, OwnScorer):
            has_teacher = training.teacher is not None
            observers = [NetworkObserver(e.task, start.about, has_teacher) for e in self.explorers]
            for explorer, observer in zip(self.explorers, observers, strict=True):
                explorer.network_observer = observer
            new_actor = partial(OwnActor, start, observers[0].space)
        self.model = _Model(self, start, new_actor)
        self.policy: _TrainingPolicy = self.model.policy  # type: ignore[assignment]
        self.policy.bonus = self.bonus

    @property
    def progress(self) -> float:
        """From 0 to 1 over training."""
        return min(self.steps / self.options.steps, 1.0)

    def bonus(self, minibatch: Minibatch, log_p: Tensor) -> Tensor:
        """What each step adds to PPO's objective, given each row's log-probability."""
        return self.options.entropy_weight(self.progress) * entropy(minibatch.inputs, log_p)

    def prepare(self, rollout: Rollout) -> None:
        """A chance to read a rollout, and edit its advantages, before the update."""

    def learn(self, report: Report) -> None:
        # A resumed run must not replay its first episodes.
        seeds = np.random.SeedSequence((self.training.seed, self.steps))
        for explorer, seed in zip(
            self.explorers, seeds.generate_state(len(self.explorers)), strict=True
        ):
            explorer.begin(int(seed) >> 1)
        steps_each = self._num_played * self.envs_each * self.options.rollout_steps
        while self.steps < self.options.steps:
            members = self.training.members_in(self.steps // steps_each, self._num_played)
            explorers = [self.explorers[member] for member in members]
            rollouts = [explorer.roll_out(self.policy) for explorer in explorers]
            for rollout in rollouts:
                self.prepare(rollout)
            losses = self.model.update(Rollouts(rollouts))
            self.steps += steps_each
            results = [row for explorer in explorers for row in explorer.results]
            report(losses | mean_results(results, "episode"))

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


class _TrainingPolicy(ScorerPolicy):
    """It is handed a rollout's minibatches, where the base class takes observations."""

    bonus: Callable[[Minibatch, Tensor], Tensor]

    def __init__(self, *arguments: Any, new_actor: Callable[[], Actor], **keywords: Any) -> None:
        self._make_actor = new_actor
        super().__init__(*arguments, **keywords)

    def _new_actor(self, start: Scorer) -> Actor:
        return self._make_actor()

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_p = self.actor(obs.inputs)
        chosen = obs.inputs.per_step(log_p * obs.is_chosen)
        return self.critic(obs.critic_inputs), chosen, self.bonus(obs, log_p)


class _Model(MaskablePPO):
    """MaskablePPO's own update, with the agent's schedules."""

    def __init__(self, agent: PPO, start: Scorer, new_actor: Callable[[], Actor]) -> None:
        self.agent = agent
        options = agent.options
        super().__init__(
            _TrainingPolicy,
            agent.explorers[0].env,
            n_steps=options.rollout_steps,
            batch_size=min(options.batch_size, options.rollout_steps * agent.envs_each),
            n_epochs=options.k_epochs,
            clip_range=options.eps_clip,
            ent_coef=1.0,  # The policy reports the agent's whole bonus as its entropy.
            policy_kwargs={
                "start": start,
                "new_actor": new_actor,
                "optimizer_kwargs": {"eps": 1e-5, "fused": True},
            },
            seed=agent.training.seed,
            device=_device(options.device),
        )
        self.set_logger(Logger(None, []))

    def update(self, rollouts: Rollouts) -> dict[str, float]:
        """Learn from them, and return the losses."""
        self.rollout_buffer = rollouts  # type: ignore[assignment]
        self.train()
        return {
            name.replace("entropy_loss", "bonus_loss"): float(value)
            for name, value in self.logger.name_to_value.items()
        }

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
