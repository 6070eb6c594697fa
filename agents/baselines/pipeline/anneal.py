"""Simulated annealing over one whole schedule: the order of microbatches and ops, and the homes.

The schedule is a *sequence* of all its ops, each after those that it waits for. One pass times it
in eight futures at once, and no move can make it deadlock.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.sim import simd
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import Key, uniform
from rackgym.sim.pipeline.ops import LLM

ENTRY = record_type(  # Unsigned indices spare Numba its check for negative ones.
    place=np.uint16,  # Its microbatch is `order[place]`.
    owner=np.uint16,  # Its rank is `ranks[owner]`.
    column=np.uint16,  # of `times` and `memory`
    chain=np.uint16,  # Its place; a weight gradient, for which no op waits, has its rank's own.
    kind=np.uint16,
    stage=np.uint16,
    part=np.uint32,
)
RULES = record_type(
    cap=np.float64,
    latency=np.float64,
    reorders=np.bool_,
    moves_homes=np.bool_,
)
_DRAWS_PER_MOVE = 8
_MEAN_END_WEIGHT = 0.5
"""Most moves leave the makespan as it is. Among those, ending the other ranks sooner counts."""


class Draft(NamedTuple):
    """A schedule that is being changed."""

    sequence: Array
    order: Array  # [place]: microbatch
    ranks: Array  # each rank, and then each place's home


class Scratch(NamedTuple):
    """Room to work in."""

    ends: Array  # [position], in the first future
    free: Array  # [rank, future], flat
    done: Array  # [chain, future], flat
    last_rank: Array  # [chain]
    held: Array  # [rank]
    dragged: Array  # entries
    marks: Array  # [place, then rank]: the last move that dragged one of its ops


def new_scratch(draft: Draft, num_ranks: int) -> Scratch:
    """For drafts of this size."""
    num_chains = len(draft.order) + num_ranks
    return Scratch(
        np.zeros(len(draft.sequence)),
        np.zeros(num_ranks * simd.WIDTH),
        np.zeros(num_chains * simd.WIDTH),
        np.zeros(num_chains, np.int64),
        np.zeros(num_ranks),
        np.zeros_like(draft.sequence),
        np.zeros(num_chains, np.int64),
    )


@kernel
def anneal(
    draft: Draft,
    kept: Draft,
    times: Array,
    memory: Array,
    rules: Record,
    scratch: Scratch,
    key: Key,
    num_moves: int,
    temperature: float,
) -> float:
    """Change `draft` at one temperature, and return its mean makespan. `kept` must equal it.

    `times` is [microbatch, column, future], flat, and `memory` [microbatch, column].
    """
    for index in range(len(scratch.marks)):
        scratch.marks[index] = -1
    present = _cost(draft, times, memory, rules, scratch)[1]
    for move in range(num_moves):
        draw = move * _DRAWS_PER_MOVE
        first, last, one, other, is_new = 0, -1, 0, 0, True
        if uniform(key, draw) < 0.6 or not (rules["reorders"] or rules["moves_homes"]):
            first, last, is_new = _shift_op(draft, scratch, key, draw + 2, move)
        else:
            one, other = _trade(draft, rules, key, draw + 2)
        cost = _cost(draft, times, memory, rules, scratch)[1] if is_new else present
        source, target = kept, draft
        if cost - present <= -temperature * math.log(1 - uniform(key, draw + 1)):
            present, source, target = cost, draft, kept
        for position in range(first, last + 1):
            target.sequence[position] = source.sequence[position]
        for place in (one, other):
            home = len(scratch.held) + place
            target.order[place], target.ranks[home] = source.order[place], source.ranks[home]
    return _cost(draft, times, memory, rules, scratch)[0]


@kernel
def _cost(
    draft: Draft, times: Array, memory: Array, rules: Record, scratch: Scratch
) -> tuple[float, float]:
    """The mean makespan, and what annealing lowers. Both are infinite above the cap."""
    free, done, held, last_rank = scratch.free, scratch.done, scratch.held, scratch.last_rank
    for chain in range(len(last_rank)):
        simd.store(done, chain * simd.WIDTH, simd.spread(-np.inf))
    for rank in range(len(held)):
        simd.store(free, rank * simd.WIDTH, simd.spread(0.0))
        held[rank] = 0.0
    cap, latency, num_columns = rules["cap"], rules["latency"], memory.shape[1]
    for position, op in enumerate(draft.sequence):
        rank, microbatch, chain = draft.ranks[op["owner"]], draft.order[op["place"]], op["chain"]
        held[rank] += memory[microbatch, op["column"]]
        if held[rank] > cap:
            return np.inf, np.inf
        ready = simd.load(done, chain * simd.WIDTH) + latency * (last_rank[chain] != rank)
        start = simd.greater(ready, simd.load(free, rank * simd.WIDTH))
        end = start + simd.load(times, (microbatch * num_columns + op["column"]) * simd.WIDTH)
        simd.store(free, rank * simd.WIDTH, end)
        simd.store(done, chain * simd.WIDTH, end)
        last_rank[chain], scratch.ends[position] = rank, free[np.uint64(rank * simd.WIDTH)]
    makespan, total = 0.0, 0.0
    for future in range(simd.WIDTH):
        latest = 0.0
        for rank in range(len(held)):
            latest = max(latest, free[rank * simd.WIDTH + future])
            total += free[rank * simd.WIDTH + future]
        makespan += latest
    return makespan / simd.WIDTH, (makespan + _MEAN_END_WEIGHT * total / len(held)) / simd.WIDTH


@subkernel
def _trade(draft: Draft, rules: Record, key: Key, draw: int) -> tuple[int, int]:
    """Two places trade microbatches, homes or both; or one takes the other's home."""
    count = len(draft.order)
    one = int(uniform(key, draw) * count)
    other = (one + 1 + int(uniform(key, draw + 1) ** 2 * (count - 1))) % count
    kind, homes = uniform(key, draw + 2), draft.ranks[len(draft.ranks) - count :]
    if rules["reorders"] and (kind < 0.7 or not rules["moves_homes"]):
        draft.order[one], draft.order[other] = draft.order[other], draft.order[one]
    if rules["moves_homes"] and kind > 0.85:
        homes[one] = int(uniform(key, draw + 3) * (len(draft.ranks) - count))
    elif rules["moves_homes"] and (kind > 0.5 or not rules["reorders"]):
        homes[one], homes[other] = homes[other], homes[one]
    return one, other


@subkernel
def _shift_op(
    draft: Draft, scratch: Scratch, key: Key, draw: int, move: int
) -> tuple[int, int, bool]:
    """Move an op past a few of its rank's, and with it all that must stay on that side of it.

    Returns the first and last position that changed, and whether any rank's list did.
    """
    sequence, marks, num_places = draft.sequence, scratch.marks, len(draft.order)
    origin = int(uniform(key, draw) * len(sequence))
    step, dragged = 1 if uniform(key, draw + 1) < 0.5 else -1, scratch.dragged
    dragged[0] = sequence[origin]
    op, to_pass = dragged[0], 1 + int(8 * uniform(key, draw + 2) ** 4)
    rank = draft.ranks[op["owner"]]
    marks[op["place"]] = move
    count, passed, position = 1, 0, origin
    while passed < to_pass and 0 <= position + step < len(sequence):
        other = sequence[position + step]
        other_rank = num_places + draft.ranks[other["owner"]]
        is_tied = move in (marks[other["place"]], marks[other_rank])
        if other_rank == num_places + rank:
            if is_tied or (other["column"] == op["column"] and op["part"] == LLM):
                break  # Every stage serves the microbatches in one order.
            passed += 1
        if is_tied:
            marks[other["place"]] = marks[other_rank] = move
            dragged[count] = other
            count += 1
        else:
            sequence[position + step * (1 - count)] = other
        position += step
    for index in range(count):
        sequence[position + step * (1 - count + index)] = dragged[index]
    return min(origin, position), max(origin, position), passed > 0
