"""A scorer's episodes in one kernel, for every domain: observe, advise, choose, advance."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rackgym.agents.learned.scorer import Chooser
from rackgym.agents.policy import CompiledPolicy
from rackgym.envs.compiled import CompiledTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.calls import Call, bind, run
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.rollout import CHOOSE_ONLY


class _Step(NamedTuple):
    """What the calls hand to each other: a batch of one, which stays in the processor's cache."""

    slot: Array
    member: Array
    features: Array  # the candidates, then the context
    mask: Array
    advice: Array
    actions: Array


class _Slots(NamedTuple):
    """An entry for each of the task's slots."""

    finished: Array
    members: Array
    steps: Array
    agreed: Array


def play_whole_episodes(
    task: CompiledTask,
    chooser: Chooser,
    teacher: CompiledPolicy | None,
    slots: Array,
    members: Array,
    agreed: Array,
) -> None:
    """Slot s uses member `members[s]`, and counts in `agreed[s]` where it follows the teacher."""
    choices, num_context = task.choice_shape, len(task.context_features)
    mask = np.zeros((1, *choices), np.int8)
    edge = mask.size * len(task.candidate_features)
    features = np.zeros(edge + num_context, np.float32)
    candidates, context = features[:edge].reshape(*mask.shape, -1), features[None, edge:]
    advice, actions = np.full((2, 1, mask.size // choices[-1]), NONE)
    slot, member = np.zeros((2, 1), np.int64)
    observe, advance = task.step_kernels()
    observation = Observation(candidates=candidates, context=context, action_mask=mask)
    choose = chooser.kernel(observation, np.zeros(mask.shape, np.float32))
    _play(
        slots,
        _Slots(task.simulator.state.heads["finished"], members, task.steps, agreed),
        _Step(slot, member, features, mask.ravel(), advice[0], actions[0]),
        bind(observe, slot, candidates, context, mask),
        bind(teacher.kernel() if teacher else partial(_keep_silent), slot, CHOOSE_ONLY, advice),
        bind(choose, member, advice, actions),
        bind(advance, slot, actions.reshape(mask.shape[:-1])),
    )
    task.check_steps(slots)


@kernel
def _keep_silent(slots: Array, horizon: int, advice: Array) -> None:
    """The teacher of a scorer that has none."""


@kernel
def _play(
    slots: Array, of: _Slots, step: _Step, observe: Call, advise: Call, choose: Call, advance: Call
) -> None:
    """Keep the calls last: with their arguments 4,096 bytes from the stack's top, they stall."""
    for slot in slots:
        step.slot[0], step.member[0] = slot, of.members[slot]
        while not of.finished[slot]:
            _zero(step.features)
            _zero(step.mask)
            run(observe)
            run(advise)
            run(choose)
            for choice in range(len(step.actions)):
                of.agreed[slot] += step.actions[choice] == step.advice[choice]
            of.steps[slot] += 1
            run(advance)


@subkernel
def _zero(values: Array) -> None:
    for index in range(len(values)):  # This becomes a memset, and `fill` does not.
        values[index] = 0
