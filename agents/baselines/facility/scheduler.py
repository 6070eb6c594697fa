"""The family of scheduling rules as policies, and `tuned`, the best of them."""

from itertools import product
from typing import get_args

import numpy as np
from pydantic import Field

from rackgym.agents.baselines.tuning import knock_out, losses_on
from rackgym.agents.policy import Policy
from rackgym.agents.threads import threads_for
from rackgym.envs.facility.task import FacilityTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility.rules import Backfill, Order, Rule, choose_by_rule, play_rule
from rackgym.sim.facility.workload import DEFAULT_NUM_JOBS

DEFERRALS = (None, 0.1, 0.3, 1.0, 3.0)
HEADROOMS = (0.0, 0.1)
ROUNDS = ((None, 6), (48, 30), (8, 150))
"""For episodes of the usual length. Shorter ones get more, and longer ones fewer."""
_MOST_EFFORT = 4


class Holds(Options):
    """Reasons to leave a job in the queue although it could start."""

    defer: float | None = Field(None, ge=0)
    """While the price is above its mean, hold jobs that could use more energy than this many hours
    of the machine's peak power. Default: hold none."""
    headroom: float = Field(0.0, ge=0, le=1)
    """Hold jobs of over 4 h that would leave less than this share of a busy machine free."""


class Settings(Holds):
    """What `sjf(backfill=easy)` and the like may set."""

    backfill: Backfill = "none"
    """Which jobs may pass a first job that does not fit. With easy, those that do not delay it;
    with sjbf, the same, shortest time limit first; with greedy, all that fit."""


class AnyRule(Settings):
    """One member of the family."""

    order: Order = "fcfs"
    """The baseline whose order of the queue it takes."""


class Scheduler(Policy):
    """Follows a rule. Through the env's candidates it sees no job beyond the last of them."""

    task: FacilityTask

    def __init__(self, task: FacilityTask, rule: AnyRule) -> None:
        super().__init__(task)
        indices = get_args(Order).index(rule.order), get_args(Backfill).index(rule.backfill)
        self.rule = Rule(*indices, np.inf if rule.defer is None else rule.defer, rule.headroom)

    def choose(self, slots: Array, observation: Observation) -> Array:
        task, choices = self.task, np.zeros(len(slots), np.int64)
        listed = np.zeros(task.choice_shape, np.int64)
        choose_by_rule(task.simulator.state, slots, self.rule, listed, choices)
        return choices

    def play(self, slots: Array) -> None:
        play_rule(self.task.simulator.state, slots, self.rule)


def family() -> list[AnyRule]:
    """Every order with every kind of backfill, with and without deferral and headroom."""
    parts = product(get_args(Order), get_args(Backfill), DEFERRALS, HEADROOMS)
    return [AnyRule(order=o, backfill=b, defer=d, headroom=h) for o, b, d, h in parts]


def best_rule(task: FacilityTask) -> AnyRule:
    """Trials use the built-in plant, since an FMU would be too slow."""
    workload = task.workload
    trial = FacilityTask(task.options.replace(fmu=None, fmu_map=None), workload=workload)
    num_jobs = max(len(workload.draw(Episode("train", 0, 0)).counted), 1)
    effort = min(_MOST_EFFORT, DEFAULT_NUM_JOBS / num_jobs) * workload.varies
    rounds = [(kept, max(1, round(effort * episodes))) for kept, episodes in ROUNDS]
    return knock_out(family(), rounds, losses_on(trial, Scheduler), threads=threads_for(trial))
