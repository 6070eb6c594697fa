"""The options of the learning agents. Each env's recipe overrides these defaults."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rackgym.agents.family import as_typed
from rackgym.sim.core.lanes import LANES
from rackgym.sim.core.options import Options, Pairs

OWN_PARTS = ("network", "reward")
"""The options whose values are a user's code."""
TEACHERS = ("teacher", "imitate")
CODE_OPTIONS = (*OWN_PARTS, *TEACHERS)
"""Those whose values may name it."""


class AgentOptions(Options):
    """What every agent takes."""

    steps: int = Field(1_000_000, ge=1)
    """Env steps to train for."""
    teacher: str | None = None
    """A policy to start from, or 'none'. Its choice becomes a feature with an initial bonus."""
    teacher_bonus: float = Field(4.0, gt=0)
    """The logit that the teacher's choice starts with."""
    prior: Pairs[float] = {}
    """Fixed logit weights by feature, as name=weight,... A new teacher clears the recipe's."""
    teacher_prior: float = Field(0.0, ge=0)
    """Scales the teacher's own feature weights into the prior, if it is a rule that has them."""
    train_with: Pairs[Any] = {}
    """Env options for training episodes only, as name=value,... Validation uses the real ones."""
    vary: list[str] | None = None
    """Train on a family of workloads, as in: num_node=16..128 load=0.7..0.9 trace=a.csv,b.csv.
    With no values, on the env's default family."""
    members: int = Field(16, ge=1, le=1024)
    """The most workloads in that family."""
    validation_members: int = Field(16, ge=1)
    """How many of those workloads validation plays. Its episodes are divided among them."""
    reward: str | None = None
    """Your own reward, as file.py:function of a step's events. Validation then uses it too."""
    network: str | None = None
    """For ppo and drr: your own torch module in place of the scorer, as file.py:Class. It starts
    from nothing, unless you give a teacher or a prior."""
    obs_mode: Literal["dict", "raw"] = "dict"
    """What that network reads: the env's features, or its state in real units."""
    obs_rows: int | None = Field(None, ge=1)
    """The length of the raw tables that list jobs. Default: 128."""
    hidden_size: int = Field(32, gt=0, le=4096, multiple_of=LANES)
    """Width of the scorer's first layer."""
    mix_size: int = Field(16, ge=0, le=4096, multiple_of=LANES)
    """Width of its second layer; 0 for none."""
    output_scale: float = Field(1.0, gt=0)
    """Multiplies the learned part of a logit."""
    validations: int = Field(10, ge=1)
    """How often the policy is validated."""
    keep: Literal["best", "last"] = "best"
    """The best weights that validation shows to beat the start, or the last ones in any case."""
    validation_episodes: int = Field(32, ge=1, le=10_000)
    """Episodes in each validation."""
    threads: int | None = Field(None, ge=1, le=256)
    """Processor threads. Default: one for each core, and one for torch."""

    @field_validator("vary", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return as_typed(value)

    @model_validator(mode="after")
    def _raw_observations_have_a_reader(self) -> Self:
        if (self.obs_mode != "dict" or self.obs_rows) and not self.network:
            raise ValueError("obs_mode and obs_rows need a network; the scorer reads features only")
        return self

    @property
    def labeller(self) -> str | None:
        """The policy to imitate, where that is not the teacher."""
        return None

    @property
    def attention(self) -> bool:
        """Whether the scorer attends across candidates."""
        return False

    @property
    def training_env_options(self) -> dict[str, Any]:
        """What differs between training episodes and real ones."""
        return self.train_with


class GradientOptions(AgentOptions):
    """What PPO and DRR share."""

    device: str = "auto"
    """Where torch runs: cpu or cuda. auto is the CPU, since the networks are tiny."""
    num_envs: int = Field(64, ge=1, le=65_536)
    """Episodes that run side by side."""
    rollout_steps: int = Field(128, ge=2)
    """Steps of each episode between updates. A short run shortens the recipe's."""
    batch_size: int = Field(1024, ge=2)
    """Steps in a minibatch."""
    k_epochs: int = Field(2, ge=1)
    """Passes over each rollout."""
    lr_actor: float = Field(1e-3, gt=0)
    """The scorer's first learning rate; it falls linearly to 0."""
    lr_critic: float = Field(3e-3, gt=0)
    """The critic's first learning rate; it falls linearly to 0."""
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """How far advantages look ahead before they trust the critic."""
    critic_lambda: float | None = Field(None, ge=0, le=1)
    """The same for the critic's own targets. Default: gae_lambda."""
    critic_warm_up: float = Field(0.0, ge=0, lt=1)
    """The opening share of training in which only the critic learns."""
    critic_sees_masked: bool = False
    """The critic also reads the rows of masked candidates, in envs that fill them in."""
    eps_clip: float = Field(0.2, gt=0)
    """PPO's clip range."""
    reward_scale: float = Field(1.0, gt=0)
    """Multiplies training rewards."""
    compress_below: float | None = None
    """Training rewards below this are compressed by a logarithm."""

    @property
    def group_size(self) -> int:
        """How many neighbouring envs begin each rollout as copies of one."""
        return 1

    def entropy_weight(self, progress: float) -> float:
        """The entropy coefficient, as `progress` goes from 0 to 1."""
        raise NotImplementedError


class PPOOptions(GradientOptions):
    """The options of `ppo`."""

    ent_coef: float = Field(0.0, ge=0)
    """The first entropy coefficient; it falls linearly to 0."""

    def entropy_weight(self, progress: float) -> float:
        return self.ent_coef * (1 - progress)


class DRROptions(GradientOptions):
    """The options of `drr`, named as on the command line of the published DRR simulator."""

    maxcount: int | None = Field(None, ge=1)
    """Jobs in a training episode, for envs with `num_jobs`."""
    use_imitation: bool = True
    """Add a cross-entropy loss towards the choices of the policy to imitate."""
    imitate: str | None = None
    """The policy to imitate. The trained one runs without it. Default: the teacher."""
    imitation_loss_weight: float = Field(0.01, ge=0)
    """Weight of that loss."""
    fgd_scaling: float = Field(0.2, gt=0)
    """For fgd, imitate softmax(fall in F / fgd_scaling), not its one choice."""
    use_dynamic_entropy: bool = True
    """Move the entropy coefficient from beta0 to beta1; otherwise it stays at beta0."""
    beta0: float = Field(0.01, ge=0)
    """The first entropy coefficient."""
    beta1: float = Field(0.0, ge=0)
    """The last entropy coefficient."""
    use_attn: bool = True
    """Let each candidate see an attention-weighted summary of all legal ones."""
    use_advantage_adjustment: float = Field(0.1, ge=0, le=1)
    """Share of the advantage that comes from a comparison with siblings; 0 turns it off."""
    siblings: int = Field(4, ge=2)
    """Rollouts that start from one state and meet the same arrivals, and are compared."""
    gain: Pairs[float] = {}
    """Adjust by each choice's immediate gain instead: a sum of features, as name=weight,..."""

    @model_validator(mode="after")
    def _parts_have_what_they_need(self) -> Self:
        if self.use_attn and not self.mix_size:
            raise ValueError("use_attn needs a mix_size above 0")
        if self.use_imitation and not (self.teacher or self.imitate):
            raise ValueError(
                "imitation needs a teacher: give --teacher, --imitate or --no-use-imitation"
            )
        if self.imitate and not self.use_imitation:
            raise ValueError("imitate has no effect without use_imitation")
        return self

    @property
    def group_size(self) -> int:
        return self.siblings if self.use_advantage_adjustment and not self.gain else 1

    @property
    def labeller(self) -> str | None:
        return None if self.imitate == self.teacher else self.imitate

    @property
    def attention(self) -> bool:
        return self.use_attn

    @property
    def training_env_options(self) -> dict[str, Any]:
        return self.train_with | ({"num_jobs": self.maxcount} if self.maxcount else {})

    def entropy_weight(self, progress: float) -> float:
        return self.beta0 + (self.beta1 - self.beta0) * progress * self.use_dynamic_entropy


class ESOptions(AgentOptions):
    """The options of `es`."""

    hidden_size: int = Field(16, gt=0, le=4096, multiple_of=LANES)
    """Width of the scorer's first layer."""
    mix_size: int = Field(0, ge=0, le=4096, multiple_of=LANES)
    """Width of its second layer; 0 for none."""
    pairs: int = Field(16, ge=1, le=4096)
    """Mirrored pairs of perturbed scorers in each update."""
    episodes_per_pair: int = Field(1, ge=1, le=4096)
    """Episodes that both scorers of a pair play."""
    share_episodes: bool = False
    """All pairs of an update play the same episodes."""
    sigma: float = Field(0.05, gt=0)
    """Size of the perturbations."""
    hidden_sigma_share: float = Field(1.0, ge=0)
    """Scales perturbations and steps of the hidden layers, against those of the output."""
    lr: float = Field(0.01, gt=0)
    """Adam's first learning rate; it falls linearly to 0."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """Pulls the weights back to their start, by this times the learning rate in each update."""
    clip: float | None = Field(None, gt=0)
    """The most that one episode may add to the difference between a pair's returns."""
    log_offset: float | None = Field(None, gt=0)
    """Compare log(this + the ranking metric) in place of returns, so that episodes of very
    different scale count alike."""


AGENT_OPTIONS: dict[str, type[AgentOptions]] = {
    "drr": DRROptions,
    "ppo": PPOOptions,
    "es": ESOptions,
}
