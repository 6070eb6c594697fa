"""DRR: PPO with imitation, dynamic entropy, attention and advantage adjustment.

After Wu, Chen and Wang (SoCC 2025). Only the abstract and the simulator's command line were
available, so the four parts are named by them and defined by us. Entropy is scheduled by the
options and attention lives in the scorer; the other two are here.
"""

import numpy as np
from torch import Tensor

from rackgym.agents.learned.learner import TrainingSpec
from rackgym.agents.learned.network import probabilities
from rackgym.agents.learned.options import DRROptions
from rackgym.agents.learned.ppo import PPO
from rackgym.agents.learned.rollout import Minibatch, Rollout, over_siblings
from rackgym.agents.learned.scorer import Scorer
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import unknown


class DRR(PPO):
    """With all four parts switched off, it is PPO."""

    options: DRROptions

    def __init__(self, training: TrainingSpec, options: DRROptions, start: Scorer) -> None:
        super().__init__(training, options, start)
        names = list(self.explorers[0].task.candidate_features)
        for name in options.gain.keys() - names:
            raise unknown("feature in gain", name, names)
        self._gain_weights = {names.index(name): weight for name, weight in options.gain.items()}
        is_fgd = (options.imitate or options.teacher) == "fgd"
        self._fgd_column = names.index("fragmentation_gain") if is_fgd else None

    def bonus(self, minibatch: Minibatch, log_p: Tensor) -> Tensor:
        bonus = super().bonus(minibatch, log_p)
        if not self.options.use_imitation:
            return bonus
        likelihood = minibatch.inputs.per_step(minibatch.target * log_p)
        return bonus + self.options.imitation_loss_weight * likelihood

    def prepare(self, rollout: Rollout) -> None:
        if self._fgd_column is not None:
            rollout.target = self._fgd_probabilities(rollout, self._fgd_column)
        if share := self.options.use_advantage_adjustment:
            surplus = self._gain_surplus(rollout) if self.options.gain else self._lead(rollout)
            blend = (1 - share) * _standard(rollout.advantages) + share * _standard(surplus)
            rollout.advantages = blend.astype(np.float32)

    def _fgd_probabilities(self, rollout: Rollout, column: int) -> Tensor:
        preferences = self.policy.actor.feature(rollout.inputs, column) / self.options.fgd_scaling
        return probabilities(rollout.inputs.log_softmax(preferences))

    def _lead(self, rollout: Rollout) -> Array:
        """How much more followed each step than followed its siblings' (Mao et al., ICLR 2019)."""
        return over_siblings(
            rollout.returns - rollout.values, rollout.clocks, self.options.siblings
        )

    def _gain_surplus(self, rollout: Rollout) -> Array:
        """How much more each step's choice gained at once than the policy's average would."""
        gains = sum(
            weight * self.policy.actor.feature(rollout.inputs, at)
            for at, weight in self._gain_weights.items()
        )
        excess = rollout.is_chosen.float() - probabilities(rollout.log_p)
        return rollout.inputs.per_step(excess * gains).view(rollout.values.shape).cpu().numpy()


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() + 1e-8))
