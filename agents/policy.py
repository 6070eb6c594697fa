"""What every policy is: something that drives the episodes of one task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.rollout import CHOOSE_ONLY, TO_THE_END


class Policy:
    """A decision maker bound to a task. It needs at least one of two methods.

    `choose` picks among the env's candidates, which makes it a Gymnasium policy and a teacher.
    `play` runs whole episodes; a baseline overrides it with a kernel that builds no observations.

    >>> class FirstLegal(rackgym.Policy):
    ...     def choose(self, slots, observation):
    ...         return observation["action_mask"].argmax(axis=-1)  # (len(slots),)
    >>> task = gym.make("cluster-fill-v0", num_node=8).unwrapped.task
    >>> task.reset(0, rackgym.Episode("train", 0, 0))
    >>> FirstLegal(task).play(task.all_slots)
    >>> task.results(0)["illegal_actions"]
    0.0
    """

    prior: Mapping[str, float] = {}
    """Feature weights that rank the candidates as it does. Its students explore by them."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def has_candidate_route(self) -> bool:
        """Whether `choose` works."""
        return type(self).choose is not Policy.choose

    def choose(self, slots: Array, observation: Observation) -> Array:
        """A candidate for each slot. Called once a step; `task.steps[slot]` is 0 at a new start."""
        raise UserError("this policy's choices are not among the env's candidates")

    def play(self, slots: Array) -> None:
        """Run the episodes just begun in `slots` to their end."""
        self.play_by_candidates(slots)

    def play_by_candidates(self, slots: Array) -> None:
        """Like `play`, through `choose` and the task's `step`."""
        task = self.task
        while (slots := slots[~task.simulator.finished()[slots]]).size:
            task.step(slots, self.choose(slots, task.observe(slots)))

    def results(self, slot: int) -> dict[str, float]:
        """Every metric of a finished episode."""
        return self.task.results(slot)


class CompiledPolicy(Policy, ABC):
    """`choose` and `play` by one kernel, which calls `roll_out` of sim/core/rollout.py."""

    @abstractmethod
    def kernel(self) -> partial[None]:
        """With its leading arguments. It takes slots, a horizon and a row of actions for each."""

    def roll_out(self, slots: Array, horizon: int) -> Array:
        """Run the kernel, and return each slot's last choice."""
        choices = self.task.choice_shape[:-1]
        actions = np.zeros((len(slots), math.prod(choices)), np.int64)
        self.kernel()(slots, horizon, actions)
        return actions.reshape(len(slots), *choices)

    def choose(self, slots: Array, observation: Observation) -> Array:
        return self.roll_out(slots, CHOOSE_ONLY)

    def play(self, slots: Array) -> None:
        self.roll_out(slots, TO_THE_END)


@dataclass(frozen=True)
class Baseline:
    """A heuristic, as its domain lists it in `BASELINES`.

    >>> class FirstLegal(rackgym.Policy):
    ...     def choose(self, slots, observation):
    ...         return observation["action_mask"].argmax(axis=-1)
    >>> BASELINES = [rackgym.Baseline("first", "The first legal", lambda task, _: FirstLegal(task))]
    """

    name: str
    summary: str
    build: Callable[[Any, Any], Policy]
    """Takes the task and the parsed `settings_type`."""
    settings_type: type[Options] = Options
    """What `name(setting=value)` may set."""
    method: Mapping[str, Any] = field(default_factory=dict)
    """The env options that belong to a policy, such as `device_rule`, as it was published with."""
    unfit: Callable[[Any], str | None] = lambda task: None
    """Why it cannot run on a task, if it cannot. Default tables then leave it out."""
    tune: Callable[[Any], Options] | None = None
    """Finds its settings on a task's training episodes, where the user gives none."""
    env_id: str | None = None
    """The one env of its domain that it is for, if not all."""
    is_oracle: bool = False
    """It reads what no operator could know, so tables mark it and compare no row with it."""


@dataclass(frozen=True)
class Benchmark:
    """A row of `rackgym bench`, as its domain lists it in `BENCHMARKS`: a baseline's episodes."""

    env_id: str
    label: str
    policy: str
    options: Mapping[str, Any]
    count: Callable[[Any], float]
    """Takes the policy after an episode in slot 0, and says how many units of work that was."""
