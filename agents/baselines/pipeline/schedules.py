"""Whole schedules as baselines, timed on the episode's own work and device budget."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from pydantic import Field

from rackgym.agents.policy import Baseline, Policy
from rackgym.envs.pipeline.task import PipelineTask, excess_memory
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.options import Options
from rackgym.sim.pipeline.named import SCHEDULERS, Scheduler, describe_parts
from rackgym.sim.pipeline.ops import MAX_MICROBATCHES
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.timeline import run


class ScheduleSettings(Options):
    """What `Sandwich(...)` and the like may set."""

    reorder: bool = True
    """Try several orders of the microbatches, if the env allows it."""


class LimitSettings(ScheduleSettings):
    """What the BigMac schedules may set."""

    ve_forward_limit: int | None = Field(None, ge=1, le=MAX_MICROBATCHES)
    """How many encoder activations it keeps on a rank. Default: the env's option."""


class StaticSchedule(Policy):
    """Follows the schedule and order that it expects to end soonest within the cap.

    If none is within the cap, it takes the fastest. It plans from the weights, without the noise.
    """

    task: PipelineTask

    def __init__(
        self, task: PipelineTask, schedules: Sequence[Schedule], settings: ScheduleSettings
    ) -> None:
        super().__init__(task)
        self.schedules = schedules
        self.reorders = settings.reorder and task.options.reorder

    def play(self, slots: Array) -> None:
        simulator = self.task.simulator
        for slot in slots:
            has_choice = self.reorders or len(self.schedules) > 1
            schedule = self._plan(slot) if has_choice else self.schedules[0]
            simulator.follow(slot, run(schedule, simulator.work(slot)))

    def _plan(self, slot: int) -> Schedule:
        simulator, num_ranks = self.task.simulator, self.task.options.pp_size
        expected = simulator.work(slot).without_noise(num_ranks)
        cap, orders = simulator.state.heads[slot]["cap"], [np.arange(len(expected.times))]
        if self.reorders:
            orders += reorderings(expected.times.sum(axis=1), num_ranks)
        works = [expected.reordered(order) for order in orders]

        def cost(plan: tuple[Schedule, int]) -> tuple[bool, float]:
            timeline = run(plan[0], works[plan[1]])
            return excess_memory(timeline.peak_memory, cap) > 0, timeline.makespan

        schedule, index = min(product(self.schedules, range(len(orders))), key=cost)
        return schedule.renumbered(orders[index])


def reorderings(loads: Array, num_ranks: int) -> list[Array]:
    """Orders worth trying, where place i of an order has its encoder on rank i mod `num_ranks`.

    They are sorted, or balanced over the ranks; and either rising, falling or light-heavy-light.
    """
    rising = np.argsort(loads, kind="stable")
    orders = []
    for order in (rising, _balanced(rising, loads, num_ranks)):
        groups = np.split(order, range(num_ranks, len(order), num_ranks))
        orders += [order, order[::-1], np.concatenate(groups[::2] + groups[1::2][::-1])]
    return orders


def _balanced(rising: Array, loads: Array, num_ranks: int) -> Array:
    """From the heaviest group down, a group's heavier microbatches go to the less loaded ranks."""
    order, totals = rising.copy(), np.zeros(num_ranks)
    for first in range(0, len(order), num_ranks)[::-1]:
        group = rising[first : first + num_ranks]
        ranks = np.argsort(totals[: len(group)], kind="stable")
        order[first + ranks] = group[::-1]
        totals[ranks] += loads[group[::-1]]
    return order


def _unfit(scheduler: Scheduler, task: PipelineTask) -> str | None:
    parts = scheduler.include_encoder, scheduler.include_generator
    if parts != (task.options.include_encoder, task.options.include_generator):
        return f"it is for a model with {describe_parts(*parts)}"
    return scheduler.refusal(task.options, is_budget=True)


def _with_limit(scheduler: Scheduler, task: PipelineTask, limit: int | None) -> Schedule:
    shape = task.options.replace(ve_forward_limit=limit) if limit else task.options
    return scheduler.schedule(shape, is_budget=True)


def _named(scheduler: Scheduler) -> Baseline:
    def build(task: PipelineTask, settings: ScheduleSettings) -> Policy:
        limit = getattr(settings, "ve_forward_limit", None)
        return StaticSchedule(task, [_with_limit(scheduler, task, limit)], settings)

    settings_type = LimitSettings if scheduler.uses_ve_forward_limit else ScheduleSettings
    unfit = partial(_unfit, scheduler)
    return Baseline(scheduler.name, scheduler.description, build, settings_type, unfit=unfit)


def _fitting(task: PipelineTask) -> list[Scheduler]:
    return [each for each in SCHEDULERS.values() if not _unfit(each, task)]


def _best_named(task: PipelineTask, settings: ScheduleSettings) -> Policy:
    options = task.options
    num_groups = -(-options.num_microbatches // options.pp_size)
    limits = sorted({1, 2, 3, 4, options.ve_forward_limit, num_groups})
    schedules = [_with_limit(each, task, limit) for each in _fitting(task) for limit in limits]
    distinct = {schedule.ops.tobytes(): schedule for schedule in schedules}
    return StaticSchedule(task, list(distinct.values()), settings)


NAMED = tuple(map(_named, SCHEDULERS.values()))
BEST_NAMED = Baseline(
    "best-named",
    "In each episode, the fastest named schedule and limit within the cap",
    _best_named,
    ScheduleSettings,
    unfit=lambda task: None if _fitting(task) else "no named schedule takes this shape",
)
IMPORTED = Baseline(
    "csv",
    "The schedule in the env's schedule_file",
    lambda task, settings: StaticSchedule(task, [task.workload.imported], settings),
    ScheduleSettings,
    unfit=lambda task: None if task.workload.imported else "the env has no schedule_file",
)
