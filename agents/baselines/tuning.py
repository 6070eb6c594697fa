"""Choosing a baseline's settings on training episodes."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from rackgym.agents.policy import Baseline, Policy
from rackgym.envs.task import Task
from rackgym.sim.core.options import Options, format_pairs
from rackgym.sim.core.streams import Episode

Setting = TypeVar("Setting")

_found: dict[tuple[object, str], Options] = {}


def tuned_settings(baseline: Baseline, task: Task) -> Options:
    """What `baseline.tune` finds, searched once in a process for equal options and files."""
    assert baseline.tune is not None
    files = task.workload.files if task.workload else {}
    identity = baseline.tune, repr((task.options.portable(), files))
    if identity not in _found:
        _found[identity] = settings = baseline.tune(task)
        chosen = format_pairs(settings.model_dump(exclude_none=True))
        logging.getLogger("rackgym").info(
            "Tuned on training episodes: %s(%s).", baseline.name, chosen
        )
    return _found[identity]


def knock_out(
    task: Task,
    settings: Sequence[Setting],
    build: Callable[[Setting], Policy],
    rounds: Sequence[tuple[int | None, int]],
    first: int = 0,
) -> Setting:
    """The setting with the highest mean return in slot 0 of `task`; the earlier one on ties.

    Each round says how many of the best stay in, and on how many episodes they are then judged,
    from training episode `first` on.
    """
    task.simulator.remembers_starts = True
    policies = [build(setting) for setting in settings]
    totals, staying, played = np.zeros(len(settings)), np.arange(len(settings)), 0
    for kept, episodes in rounds:
        staying = staying[:kept]
        for number in range(played, episodes):
            for index in staying:
                task.reset(0, Episode("train", 0, first + number))
                policies[index].play(task.all_slots[:1])
                totals[index] += task.returns()[0]
        played = max(played, episodes)
        staying = staying[np.lexsort((staying, -totals[staying]))]
    return settings[int(staying[0])]
