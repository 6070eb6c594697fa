"""`tuned`: the rule with the highest return on the task's own training episodes."""

import logging
from itertools import product
from typing import get_args

import numpy as np

from rackgym.agents.baselines.facility.rules import Backfill, Holds, Order, Rule, Scheduler
from rackgym.envs.facility.task import FacilityTask
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility.workload import DEFAULT_NUM_JOBS

DEFERRALS = (None, 0.1, 0.3, 1.0, 3.0)
HEADROOMS = (0.0, 0.1)
ROUNDS = ((None, 6), (48, 30), (8, 150))
"""How many of the best rules stay in each round, and on how many episodes they are then judged."""

_found: dict[str, Rule] = {}


def family() -> list[Rule]:
    """Every order with every kind of backfill, with and without deferral and headroom."""
    holds = [Holds(defer=defer, headroom=share) for defer, share in product(DEFERRALS, HEADROOMS)]
    return [Rule.of(*parts) for parts in product(get_args(Order), get_args(Backfill), holds)]


def best_rule(task: FacilityTask) -> Rule:
    """Searched once in a process for each set of options. Trials use the built-in plant."""
    options = task.options.replace(fmu=None, fmu_map=None)
    identity = repr((options.portable(), task.describe()))
    if identity not in _found:
        _found[identity] = _search(FacilityTask(options))
        logging.getLogger("rackgym").info("tuned is %s.", _found[identity].spelled())
    return _found[identity]


def _search(task: FacilityTask) -> Rule:
    task.simulator.remembers_starts = True
    num_jobs = len(task.workload.draw(Episode("train", 0, 0)).jobs)
    effort = min(1, DEFAULT_NUM_JOBS / num_jobs) * task.workload.varies
    returns: dict[Rule, list[float]] = {rule: [] for rule in family()}
    rules = list(returns)
    for kept, episodes in ROUNDS:
        rules = rules[:kept]
        for rule in rules:
            scheduler, found = Scheduler(task, rule), returns[rule]
            for number in range(len(found), max(1, round(effort * episodes))):
                task.reset(0, Episode("train", 0, number))
                scheduler.play(task.all_slots)
                found.append(task.returns()[0])
        rules.sort(key=lambda rule: -np.mean(returns[rule]))
    return rules[0]
