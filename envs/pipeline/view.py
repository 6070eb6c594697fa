"""A step as its scheduler sees it, in the workload's units, for policies in plain Python."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rackgym.envs.rows import Row, Rows
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.pipeline.dynamics import admits, is_safe
from rackgym.sim.pipeline.ops import KIND_NAMES
from rackgym.sim.pipeline.state import NEXT_IN_LINE, WAIT, Pipeline, State, pipeline_at

_KIND_NAMES = np.array(KIND_NAMES, object)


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
        self._weights = weights = pipe.weights.copy()
        self.ready = _ops(Op, pipe.links, weights, *_startable(state, slot))
        """Never empty. With reordering it has the first op of every new microbatch that is safe."""
        self.can_wait = bool(pipe.offers[WAIT] != NONE)
        running = ranks["microbatch"].copy(), ranks["link"].copy()
        self.running = _ops(_op_if_any, pipe.links, weights, *running)
        """Each rank's op, or None."""
        self.expected_free: Array = np.maximum(ranks["expected_free"], self.time)
        """When each rank's running op should end."""
        self.memory: Array = ranks["memory"].copy()
        self.memory_cap = float(head["cap"])
        self._admitted = pipe.admitted[: head["num_admitted"]].copy()

    @cached_property
    def weights(self) -> Array:
        """[microbatch, (LLM, encoder, generator)]."""
        return self._weights.copy()

    @cached_property
    def admitted(self) -> list[int]:
        """Microbatches that have begun, in the order that every stage serves them."""
        return list(self._admitted.tolist())


def _ops(
    kind: Callable[..., Row], links: Array, weights: Array, microbatches: Array, indices: Array
) -> Rows[Row]:
    """The op at each of the `indices` of the chain, of the microbatch beside it."""

    def weighted(field: str, span: slice) -> Array:
        own = indices[span]
        return np.asarray(links[field][own] * weights[microbatches[span], links["part"][own]])

    return Rows(
        kind,
        len(indices),
        kind=lambda span: _KIND_NAMES[links["kind"][indices[span]]],
        microbatch=microbatches.__getitem__,
        stage=lambda span: links["stage"][indices[span]],
        duration=partial(weighted, "mean"),
        memory=partial(weighted, "memory"),
    )


def _op_if_any(kind: str, microbatch: int, *rest: Any) -> Op | None:
    return None if microbatch == NONE else Op(kind, microbatch, *rest)


def next_op(pipe: Pipeline, microbatch: int) -> Op:
    """A microbatch's first unstarted op."""
    link = pipe.links[pipe.microbatches[microbatch]["link"]]
    weight = pipe.weights[microbatch, link["part"]]
    duration, memory = float(link["mean"] * weight), float(link["memory"] * weight)
    return Op(KIND_NAMES[link["kind"]], int(microbatch), int(link["stage"]), duration, memory)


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
    is_startable = microbatch in _startable(state, slot)[0]
    if not is_startable or action != next_op(pipe, microbatch):
        raise UserError(f"{action.kind}{microbatch} cannot start on rank {pipe.head['rank']} now")
    return microbatch


def _startable(state: State, slot: int) -> Array:
    """Two rows: the microbatches whose next op can start, and that op's link."""
    found = np.empty((2, state.microbatches.shape[1]), np.int32)
    return found[:, : _list_startable(state, int(slot), found)]


@kernel
def _list_startable(state: State, slot: int, found: Array) -> int:
    pipe, count = pipeline_at(state, slot), 0
    head, marks = pipe.head, found[0]
    takes_any = head["reorders"] and admits(pipe, head["rank"])
    part, safe, unsafe = pipe.links[head["first_link"]]["part"], -np.inf, np.inf
    for microbatch, each in enumerate(pipe.microbatches):
        is_new, weight = takes_any and each["place"] == NONE, pipe.weights[microbatch, part]
        if safe < weight < unsafe and is_new:  # Whatever is lighter than a safe one is safe.
            if is_safe(pipe, head["rank"], microbatch):
                safe = weight
            else:
                unsafe = weight
        marks[microbatch] = is_new & (weight <= safe)
    for microbatch in pipe.offers[NEXT_IN_LINE:]:
        if microbatch != NONE:
            marks[microbatch] = True
    for microbatch, each in enumerate(pipe.microbatches):
        if marks[microbatch]:
            found[0, count], found[1, count] = microbatch, each["link"]
            count += 1
    return count
