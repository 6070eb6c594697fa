"""Whole episodes in one kernel, for every domain: observe, advise, choose, advance."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rackgym.agents.policy import CompiledPolicy, Policy
from rackgym.envs.compiled import CompiledTask
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.calls import Call, bind, run
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.references import by_reference
from rackgym.sim.core.rollout import CHOOSE_ONLY
from rackgym.sim.core.zeroing import zero

_MOST_LANES, _MOST_FEATURES = 48, 8192
"""A few episodes share the cost of each call, as long as their features stay in the cache."""


@by_reference
class _Lanes(NamedTuple):
    """What the calls hand to each other, with a row for each episode in play."""

    slots: Array
    members: Array
    candidates: Array
    context: Array
    masks: Array
    advice: Array
    actions: Array


@by_reference
class _Slots(NamedTuple):
    """An entry for each of the task's slots."""

    finished: Array
    members: Array
    steps: Array
    agreed: Array


def can_play_whole(task: Task, teacher: Policy | None = None) -> bool:
    """False where the env or the teacher needs Python at every step."""
    is_compiled = isinstance(task, CompiledTask) and task.plays_in_one_kernel
    return is_compiled and isinstance(teacher, CompiledPolicy | None)


def play_whole_episodes(
    task: Task,
    chooser: Callable[[Observation], partial[None]],
    teacher: Policy | None,
    slots: Array,
    members: Array,
    agreed: Array,
) -> None:
    """Slot s uses member `members[s]`, and counts in `agreed[s]` where it follows the teacher.

    The `chooser`'s kernel takes each row's member, the teacher's actions and the actions to fill.
    """
    assert isinstance(task, CompiledTask) and isinstance(teacher, CompiledPolicy | None)
    choices, width = task.choice_shape, len(task.candidate_features)
    count = min(max(_MOST_FEATURES // (math.prod(choices) * width), 1), _MOST_LANES)
    candidates = np.zeros((count, *choices, width), np.float32)
    context = np.zeros((count, len(task.context_features)), np.float32)
    mask = np.zeros((count, *choices), np.int8)
    advice, actions = np.full((2, count, math.prod(choices[:-1])), NONE)
    observation = Observation(candidates=candidates, context=context, action_mask=mask)
    rows = (each.reshape(count, -1) for each in (candidates, context, mask, advice, actions))
    observe, advance, observe_legal, writes_all = task.step_kernels()
    _play(
        slots,
        _Slots(task.simulator.state.heads["finished"], members, task.steps, agreed),
        _Lanes._make([*np.zeros((2, count), np.int64), *rows]),
        observe_legal is None and not writes_all,
        bind(observe_legal or observe, candidates, context, mask),
        bind(teacher.kernel() if teacher else partial(_keep_silent), CHOOSE_ONLY, advice),
        bind(chooser(observation), advice, actions),
        bind(advance, actions.reshape(mask.shape[:-1])),
    )
    task.check_steps(slots)


@kernel
def _keep_silent(slots: Array, horizon: int, advice: Array) -> None:
    """The teacher of a policy that has none."""


@kernel
def _play(
    slots: Array,
    of: _Slots,
    lanes: _Lanes,
    needs_zeros: bool,
    observe: Call,
    advise: Call,
    choose: Call,
    advance: Call,
) -> None:
    count, begun = _fill_lanes(slots, np.int64(0), of, lanes, np.int64(0))
    while count > 0:
        for lane in range(count):
            if needs_zeros:
                zero(lanes.candidates[lane])
            zero(lanes.context[lane])
            zero(lanes.masks[lane])
        run(observe, lanes.slots[:count])
        run(advise, lanes.slots[:count])
        run(choose, lanes.members[:count])
        for lane, slot in enumerate(lanes.slots[:count]):
            of.steps[slot] += 1
            for choice in range(lanes.actions.shape[1]):
                of.agreed[slot] += lanes.actions[lane, choice] == lanes.advice[lane, choice]
        run(advance, lanes.slots[:count])
        count, begun = _fill_lanes(slots, begun, of, lanes, count)


@subkernel
def _fill_lanes(slots: Array, begun: Any, of: _Slots, lanes: _Lanes, count: Any) -> tuple[int, int]:
    """Replace the finished among `count` lanes with `slots[begun:]`, and return both new counts."""
    kept = 0
    for slot in lanes.slots[:count]:
        lanes.slots[kept] = slot
        kept += not of.finished[slot]
    while kept < len(lanes.slots) and begun < len(slots):
        lanes.slots[kept] = slots[begun]
        kept, begun = kept + (not of.finished[slots[begun]]), begun + 1
    for lane in range(kept):
        lanes.members[lane] = of.members[lanes.slots[lane]]
    return kept, begun
