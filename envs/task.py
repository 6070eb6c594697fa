"""A task is one domain's decision problem, batched. Every kind of env is a thin shell over it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from rackgym.sim.core.arrays import Array, record_type
from rackgym.sim.core.errors import whole_number
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.metrics import ILLEGAL_ACTIONS, RETURN, Metric
from rackgym.sim.core.options import Options
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.workload import Workload

FEATURE_LIMIT = 100.0
"""Every feature lies within plus or minus this; most are scaled to about 1."""
_FIRST_FORK_SEED = 2**64  # Past any series, so that no fork draws the very future that it replaces.


class Observation(TypedDict):
    """What a policy sees. In a batch, each array has one more axis in front."""

    candidates: Array  # (*choice_shape, candidate features) float32
    context: Array  # (context features,) float32
    action_mask: Array  # choice_shape, int8: 1 where the candidate is legal


class Task(ABC):
    """Turns a simulator into "pick one of K candidates", for a batch of episodes.

    Methods that take `slots` work on those slots only: row r of their other arguments and of
    their result belongs to `slots[r]`. For n slots, an observation has `candidates`
    (n, *choice_shape, F), `context` (n, C) and `action_mask` (n, *choice_shape), and actions have
    the shape (n, *choice_shape[:-1]). `examples/new_env.py` has a whole subclass.

    >>> task = gym.make_vec("cluster-fill-v0", num_envs=2, num_node=8).unwrapped.task
    >>> for slot in task.all_slots:
    ...     task.reset(slot, rackgym.Episode("train", 0, int(slot)))
    >>> mask = task.observe(task.all_slots)["action_mask"]
    >>> task.step(task.all_slots, mask.argmax(axis=-1))
    >>> mask.shape, task.collect_rewards().shape
    ((2, 8), (2,))
    """

    options_type: ClassVar[type[Options]]
    method_options: ClassVar[tuple[str, ...]] = ()
    """Options that belong to a policy's method. They change neither workload nor metrics."""
    add_on_options: ClassVar[tuple[str, ...]] = ()
    """Options of a mechanism that can run beside any policy, whatever it was trained with."""
    add_ons: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The values of those options that `NAME+add_on` stands for."""
    report_module: ClassVar[str | None] = None
    """Where its pictures, tables and exports are: see `envs/report.py`."""
    default_episodes: ClassVar[int] = 100
    ends_by_truncation: ClassVar[bool] = False
    """True if an episode is a window on a process that would go on."""
    trade_off: ClassVar[tuple[str, str] | None] = None
    """Two metrics that the report plots against each other, x first."""

    workload: Any = None
    """What `make_workload` gave. A second task of this env should be handed the same one."""

    # A subclass sets these on its class or in `set_up`.
    simulator: Simulator
    choice_shape: tuple[int, ...]
    """(K,) for one choice a step, or (M, K) for M choices at once."""
    candidate_features: Mapping[str, str]
    """Name and meaning of each column of `candidates`."""
    context_features: Mapping[str, str]
    domain_metrics: Sequence[Metric]
    """The first one ranks policies."""

    def __init__(
        self, options: Options, num_slots: int = 1, *, record: bool = False, workload: Any = None
    ) -> None:
        """With `record`, keep whatever history the report needs."""
        self.options = options
        self.record = record
        if self.workload is None:
            self.workload = workload or self.make_workload(options)
        self.set_up(num_slots)
        self.all_slots: Array = np.arange(num_slots)
        self.episodes = [Episode("train", 0, 0)] * num_slots
        self.steps = np.zeros(num_slots, np.int64)
        """Steps taken in each slot's episode; 0 tells a policy that a new one has begun."""
        self.action_mask = np.ones((num_slots, *self.choice_shape), np.int8)
        """Each slot's mask, as last observed."""
        self._illegal_actions = np.zeros(num_slots, np.int64)
        self._rewarded = np.zeros(num_slots)

    # What a domain provides.

    @staticmethod
    def make_workload(options: Any, /) -> Workload[Any] | None:
        """Read every file that the options name. The task then has it as `workload`.

        An env that reads nothing and is cheap to set up may leave this out.
        """
        return None

    def set_up(self, num_slots: int) -> None:  # noqa: B027
        """Make the `simulator` from `options` and `workload`, and set `choice_shape`."""

    @abstractmethod
    def fill_observation(
        self, slots: Array, candidates: Array, context: Array, mask: Array
    ) -> None:
        """Fill the zeroed arrays `by_name`. Each choice has a legal candidate, even at the end."""

    @abstractmethod
    def advance(self, slots: Array, actions: Array) -> None:
        """Take legal `actions` and run to the next decision. Leave finished slots as they are."""

    @abstractmethod
    def returns(self) -> Array:
        """Every slot's return so far, from simulator state. A reward is its change in a step."""

    @abstractmethod
    def measure(self, slot: int) -> dict[str, float]:
        """The `domain_metrics` of a finished episode."""

    def to_pool(self, slot: int) -> dict[str, Array]:
        """For metrics whose `pool` needs more of a finished episode than their value: that."""
        return {}

    def describe(self) -> list[str]:
        """Sentences about the workload, which every run prints and stores."""
        return self.workload.describe() if self.workload else []

    @abstractmethod
    def view(self, slot: int) -> Any:
        """A read-only view of what an operator could know now, in real units."""

    def act(self, slot: int, action: Any) -> None:
        """Take the simulator's own action for a policy that reads `view`.

        Raise `UserError` if it is not a valid one. By default it is a candidate's index.
        """
        slots = self.all_slots[slot : slot + 1]
        self.observe(slots)
        self.step(slots, np.asarray(self.candidate_for(slot, action))[None])

    def candidate_for(self, slot: int, action: Any) -> Any:
        """The candidate that stands for the simulator's own action, so that it can teach."""
        return action

    def elapsed(self) -> Array:
        """Every slot's progress, in the units that a learner's discount applies to.

        Where an action can add steps to an episode, counting steps would pay a learner to dither.
        """
        return self.steps

    def describe_action(self, slot: int, action: Array) -> str:
        """What taking `action` now would mean, for logs."""
        return f"candidate {action}"

    # What all domains share.

    @cached_property
    def metrics(self) -> list[Metric]:
        """Every metric of an episode; the first ranks policies."""
        shared = [each for each in (RETURN, ILLEGAL_ACTIONS) if each not in self.domain_metrics]
        return [*self.domain_metrics, *shared]

    def reset(self, slot: int, episode: Episode) -> None:
        """Begin `episode` in `slot`."""
        self.simulator.reset(slot, episode)
        self.episodes[slot] = episode
        self.steps[slot] = self._illegal_actions[slot] = self._rewarded[slot] = 0

    def new_batch(self, num_slots: int) -> Self:
        """Another task with these options and this workload, to copy or fork slots into."""
        handed_in: Any = {"workload": self.workload} if isinstance(self.workload, Workload) else {}
        return type(self)(self.options, num_slots, **handed_in)

    def copy_slot(self, slot: int, target: int, into: Self | None = None) -> None:
        """Make slot `target` of this task, or of `into`, the same as `slot`, with its future."""
        other = into or self
        is_alike = other.options is self.options or other.options == self.options
        if not is_alike or other.workload is not self.workload or other.record > self.record:
            raise ValueError("a slot can only be copied into a task like those of `new_batch`")
        other.simulator.write_slot(target, self.simulator.read_slot(slot))
        for theirs, own in zip(other._counters, self._counters, strict=True):
            theirs[target] = own[slot]

    def fork_slot(self, slot: int, target: int, seed: int, into: Self | None = None) -> None:
        """Like `copy_slot`, with all that an operator could not know drawn anew from `seed`."""
        seed = whole_number("seed", seed)
        self.copy_slot(slot, target, into)
        other, episode = into or self, Episode("train", _FIRST_FORK_SEED + seed, 0)
        if other.simulator.hides_future:
            other.simulator.redraw(target, episode)
        other.episodes[target] = episode
        if other._rewarded[target]:  # A return may be scaled by what was hidden.
            other._rewarded[target] = other.returns()[target]

    def is_fork(self, slot: int) -> bool:
        """Whether the slot's past came from another episode than its future does."""
        episode = self.episodes[slot]
        return episode.seed >= _FIRST_FORK_SEED and episode.number == 0

    @property
    def _counters(self) -> tuple[Any, ...]:
        return self.episodes, self.steps, self.action_mask, self._illegal_actions, self._rewarded

    def by_name(self, candidates: Array, context: Array) -> tuple[Array, Array]:
        """The same memory as a record for each candidate and context, with a field per feature."""
        return (
            candidates.view(feature_record(self.candidate_features))[..., 0],
            context.view(feature_record(self.context_features))[..., 0],
        )

    @property
    def _writes_all_candidates(self) -> bool:
        """Whether `fill_observation` needs no zeroed `candidates`: that spares a pass."""
        return False

    def observe(self, slots: Array) -> Observation:
        """The slots' observations, in fresh arrays."""
        choices = (len(slots), *self.choice_shape)
        new = np.empty if self._writes_all_candidates else np.zeros
        candidates = new((*choices, len(self.candidate_features)), np.float32)
        context = np.zeros((len(slots), len(self.context_features)), np.float32)
        mask = np.zeros(choices, np.int8)
        self.fill_observation(slots, candidates, context, mask)
        self.action_mask[slots] = mask
        return {"candidates": candidates, "context": context, "action_mask": mask}

    def step(self, slots: Array, actions: Any) -> None:
        """Take one action in each observed slot. A masked one becomes the first legal one."""
        given = np.asarray(actions)
        expected = (len(slots), *self.choice_shape[:-1])
        if given.shape != expected or given.dtype.kind not in "iu":
            raise ValueError(
                f"an action is a whole number of shape {expected[1:]}, "
                f"not {given.dtype} of shape {given.shape[1:]}"
            )
        legal = given.astype(np.int64).reshape(len(slots), -1)
        masks = self.action_mask.reshape(len(self.all_slots), -1, self.choice_shape[-1])
        if not _legalise(slots, legal, masks, self.steps, self._illegal_actions):
            outside = given[(given < 0) | (given >= masks.shape[-1])][0]
            raise ValueError(f"action {outside} is outside 0..{masks.shape[-1] - 1}")
        self.advance(slots, legal.reshape(expected))

    def collect_rewards(self) -> Array:
        """What each slot has earned since the last call."""
        returns = np.array(self.returns(), dtype=np.float64)
        rewards: Array = returns - self._rewarded
        self._rewarded = returns
        return rewards

    def results(self, slot: int) -> dict[str, float]:
        """Every metric of a finished episode."""
        values = self.measure(slot) | {
            RETURN.name: self.returns()[slot],
            ILLEGAL_ACTIONS.name: self._illegal_actions[slot],
        }
        return {metric.name: float(values[metric.name]) for metric in self.metrics}


def feature_record(features: Iterable[str]) -> np.dtype[np.void]:
    """A row of features. In a kernel, `array.view(record)[..., 0]` costs nothing."""
    return record_type(**dict.fromkeys(features, np.float32))


@kernel
def _legalise(slots: Array, actions: Array, masks: Array, steps: Array, illegal: Array) -> bool:
    """Replace masked actions and count the step; false, with nothing done, if one is no index."""
    for action in actions.flat:
        if not 0 <= action < masks.shape[2]:
            return False
    for row, slot in enumerate(slots):
        steps[slot] += 1
        for choice in range(actions.shape[1]):
            if not masks[slot, choice, actions[row, choice]]:
                illegal[slot] += 1
                actions[row, choice] = _first_legal(masks[slot, choice])
    return True


@kernel
def _first_legal(mask: Array) -> int:
    for candidate in range(len(mask)):
        if mask[candidate]:
            return candidate
    return 0
