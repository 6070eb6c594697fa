"""Loading the next slots of a large batch into the cache while the present one is worked on.

It takes two stages, since only a slot's head says which of its records will be needed.
"""

from rackgym.sim.cluster.state import State
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.prefetch import prefetch

_CACHED_SLOTS = 8
"""A smaller batch stays in the cache from one step to the next."""
_MOST_TAKERS, _TOP_OF_HEAP = 32, 32


@subkernel
def prefetch_for_observing(state: State, following: Array) -> None:
    """`following` are the slots after the present one."""
    if len(following) < _CACHED_SLOTS:
        return
    slot, later = following[0], following[1]
    prefetch(state.heads[later : later + 1])
    prefetch(state.takers[later][:_MOST_TAKERS])
    head = state.heads[slot]
    prefetch(state.columns[slot][:1])
    _prefetch_entry(state.jobs[slot], head["offered_job"])
    for index in state.takers[slot][: min(head["num_takers"], _MOST_TAKERS)]:
        _prefetch_entry(state.nodes[slot], index)


@subkernel
def prefetch_for_deciding(state: State, following: Array, chosen: Array) -> None:
    """`following` are the slots after the present one, and `chosen` their nodes."""
    if len(following) < _CACHED_SLOTS:
        return
    slot, later = following[0], following[1]
    prefetch(state.heads[later : later + 1])
    prefetch(state.departures[later][:_TOP_OF_HEAP])
    head, heap, parts = state.heads[slot], state.departures[slot], state.parts[slot]
    prefetch(state.columns[slot][:1])
    prefetch(state.lines[slot][: head["num_lines"]])
    prefetch(state.jobs[slot][head["next_job"] - 1 :][:3])
    _prefetch_entry(state.nodes[slot], chosen[0])
    _prefetch_entry(parts, head["unused_part"])
    for event in heap[: min(head["num_running"], 3)]:
        _prefetch_entry(parts, event["item"])
    place = head["num_running"]
    while place > _TOP_OF_HEAP:  # The way by which the job will climb.
        _prefetch_entry(heap, place)
        place = (place - 1) >> 1


@subkernel
def _prefetch_entry(array: Array, index: int) -> None:
    prefetch(array[index : index + 1])
