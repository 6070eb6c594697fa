"""A step as its scheduler sees it, in the workload's units, for policies in plain Python."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.pipeline.dynamics import admits, is_safe
from rackgym.sim.pipeline.ops import KIND_NAMES
from rackgym.sim.pipeline.state import NEXT_IN_LINE, WAIT, Pipeline, State, pipeline_at


@dataclass(frozen=True)
class Op:
    """One op of one microbatch."""

    kind: str
    """F, B, VF, VB, GF or GB."""
    microbatch: int
    stage: int
    duration: float
    """Expected, so without noise."""
    memory: float
    """What it allocates; negative if it frees."""


class PipelineView:
    """Copies of the state at one decision.

    A policy answers with one of `ready`, or with None to wait.
    """

    def __init__(self, state: State, slot: int) -> None:
        pipe = pipeline_at(state, slot)
        head, ranks = pipe.head, pipe.ranks
        self.time = float(head["now"])
        self.rank = int(head["rank"])
        """The rank that decides."""
        self.ready = [next_op(pipe, each) for each in _startable(state, slot)]
        """Never empty. With reordering it has the first op of every new microbatch that is safe."""
        self.can_wait = bool(pipe.offers[WAIT] != NONE)
        self.running = [
            None if each["microbatch"] == NONE else _op(pipe, each["microbatch"], each["link"])
            for each in ranks
        ]
        self.expected_free: Array = np.maximum(ranks["expected_free"], self.time)
        """When each rank's running op should end."""
        self.memory: Array = ranks["memory"].copy()
        self.memory_cap = float(head["cap"])
        self.weights: Array = pipe.weights.copy()
        """[microbatch, (LLM, encoder, generator)]."""
        self.admitted: list[int] = pipe.admitted[: head["num_admitted"]].tolist()
        """Microbatches that have begun, in the order that every stage serves them."""


def next_op(pipe: Pipeline, microbatch: int) -> Op:
    """A microbatch's first unstarted op."""
    return _op(pipe, microbatch, pipe.microbatches[microbatch]["link"])


def checked_action(state: State, slot: int, action: Any) -> int:
    """A view policy's answer as a microbatch or NONE, or an error that says what is wrong."""
    pipe = pipeline_at(state, slot)
    if action is None:
        if pipe.offers[WAIT] == NONE:
            raise UserError("nothing else can happen, so this rank may not wait")
        return NONE
    if not isinstance(action, Op):
        raise UserError(f"expected one of view.ready or None, not {action!r:.60}")
    microbatch = action.microbatch
    is_startable = microbatch in _startable(state, slot)
    if not is_startable or action != next_op(pipe, microbatch):
        raise UserError(f"{action.kind}{microbatch} cannot start on rank {pipe.head['rank']} now")
    return microbatch


def _op(pipe: Pipeline, microbatch: int, index: int) -> Op:
    link = pipe.links[index]
    weight = pipe.weights[microbatch, link["part"]]
    duration, memory = float(link["mean"] * weight), float(link["memory"] * weight)
    return Op(KIND_NAMES[link["kind"]], int(microbatch), int(link["stage"]), duration, memory)


def _startable(state: State, slot: int) -> list[int]:
    mask = np.zeros(state.microbatches.shape[1], bool)
    _mark_startable(state, slot, mask)
    return [int(microbatch) for microbatch in np.flatnonzero(mask)]


@kernel
def _mark_startable(state: State, slot: int, mask: Array) -> None:
    pipe = pipeline_at(state, slot)
    rank = pipe.head["rank"]
    if pipe.head["reorders"] and admits(pipe, rank):
        for microbatch, each in enumerate(pipe.microbatches):
            mask[microbatch] = each["place"] == NONE and is_safe(pipe, rank, microbatch)
    for lane in range(NEXT_IN_LINE, len(pipe.offers)):
        if pipe.offers[lane] != NONE:
            mask[pipe.offers[lane]] = True
