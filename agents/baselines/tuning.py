"""Choosing a baseline's settings on training episodes."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from rackgym.agents.policy import Baseline, Policy
from rackgym.agents.threads import PerThread, spread
from rackgym.envs.task import Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.options import Options, format_pairs
from rackgym.sim.core.streams import Episode

Setting = TypeVar("Setting")
Trial = TypeVar("Trial", bound=Task)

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
    settings: Sequence[Setting],
    rounds: Sequence[tuple[int | None, int]],
    losses: Callable[[Sequence[Setting], Episode], Array],
    first: int = 0,
    threads: int = 1,
) -> Setting:
    """The setting that loses least; the earlier one on ties.

    Each round says how many of the best stay in, and on how many fresh training episodes, from
    number `first` on, they are judged.
    """
    for kept, count in rounds:
        settings = settings[:kept]
        if len(settings) > 1:
            episodes = (Episode("train", 0, number) for number in range(first, first + count))
            totals = sum(spread(partial(losses, settings), episodes, min(threads, count)))
            settings = [settings[index] for index in np.argsort(totals, kind="stable")]
        first += count
    return settings[0]


def losses_on(
    task: Trial, build: Callable[[Trial, Setting], Policy]
) -> Callable[[Sequence[Setting], Episode], Array]:
    """For `knock_out`, in any thread: minus each setting's return on a task like this one."""
    trials = PerThread(partial(task.new_batch, 2))

    def losses(settings: Sequence[Setting], episode: Episode) -> Array:
        trial, found = trials.own, []
        trial.reset(1, episode)
        for setting in settings:
            trial.copy_slot(1, 0)
            build(trial, setting).play(trial.all_slots[:1])
            found.append(-trial.returns()[0])
        return np.array(found)

    return losses
