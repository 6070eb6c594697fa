"""Tasks whose step needs no Python, so that a learned policy plays an episode in one kernel."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array

_STEP_METHODS = ("observe", "fill_observation", "step", "advance")


class StepKernels(NamedTuple):
    """Kernels, each with its leading arguments. None may need the state to grow.

    The arrays that they are given may have more rows than there are `slots`. A subclass that
    replaces its parent's `observe` must not keep the parent's `observe_legal` or `writes_all`.
    """

    observe: partial[None]
    """Takes what `Task.fill_observation` does."""
    advance: partial[None]
    """Takes what `Task.advance` does."""
    observe_legal: partial[None] | None = None
    """A quicker `observe`, for readers of the legal candidates alone. It writes all of their
    features, so `candidates` need not be zeroed."""
    writes_all: bool = False
    """Whether `observe` needs no zeroed `candidates` either, as it writes every entry."""


class CompiledTask(Task):
    """Its simulator's state must have `heads`."""

    @abstractmethod
    def step_kernels(self) -> StepKernels:
        """For the simulator's present state, which a reset may replace."""

    def check_steps(self, slots: Array) -> None:
        """Raise any error that the kernels have noted in the slots' state."""

    @property
    def plays_in_one_kernel(self) -> bool:
        """False where a subclass puts Python of its own into a step."""
        own = type(self)
        return all(getattr(own, name) is getattr(CompiledTask, name) for name in _STEP_METHODS)

    @property
    def is_thread_safe(self) -> bool:
        """Whether several of its kind may play at once. A user's class must say so itself."""
        return type(self).__module__.startswith("rackgym.envs.")

    @cached_property
    def _writes_all_candidates(self) -> bool:
        return self.step_kernels().writes_all and self.plays_in_one_kernel

    def fill_observation(
        self, slots: Array, candidates: Array, context: Array, mask: Array
    ) -> None:
        self.step_kernels().observe(slots, candidates, context, mask)

    def advance(self, slots: Array, actions: Array) -> None:
        self.step_kernels().advance(slots, actions)
        self.check_steps(slots)
