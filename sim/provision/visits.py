"""The allocations that an episode has been at, by their fingerprints.

Nearly every move leads to a new one. A small table of marks says so without a look in the large
hash table, which is seldom in the processor's cache.
"""

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.zeroing import zero
from rackgym.sim.provision.state import Plan

MARK_WORDS = 64


@subkernel
def forget_visits(plan: Plan) -> None:
    """For a new episode."""
    zero(plan.visited)
    zero(plan.visited_marks)


@subkernel
def note_visit(plan: Plan) -> None:
    """To the present allocation."""
    fingerprint = plan.head["fingerprint"]
    word, bit = _mark_of(fingerprint)
    plan.visited_marks[word] |= bit
    plan.visited[_place_of(plan.visited, fingerprint)] = fingerprint


@subkernel
def was_visited(plan: Plan, fingerprint: np.uint64) -> bool:
    """Whether the episode has been at that allocation."""
    word, bit = _mark_of(fingerprint)
    if not plan.visited_marks[word] & bit:
        return False
    return bool(plan.visited[_place_of(plan.visited, fingerprint)] != 0)


@subkernel
def _mark_of(fingerprint: np.uint64) -> tuple[np.uint64, np.uint64]:
    word, place = divmod(fingerprint >> np.uint64(20), np.uint64(64))
    return word % np.uint64(MARK_WORDS), np.uint64(1) << place


@subkernel
def _place_of(visited: Array, fingerprint: np.uint64) -> int:
    """Where a fingerprint stands in the table, or would."""
    place = np.int64(fingerprint >> np.uint64(32)) & (len(visited) - 1)
    while visited[place] != 0 and visited[place] != fingerprint:
        place = (place + 1) & (len(visited) - 1)
    return int(place)
