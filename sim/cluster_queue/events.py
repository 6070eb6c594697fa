"""Typed events on the core's heap. At one instant they come in the order of their types."""

import math

from rackgym.sim.core import heap
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.streams import uniform

END, RESUMPTION, REPAIR, FAILURE = range(4)
"""A running job has one event: the end of its restart, and then its own. A node that can fail has
one too, whose subject is its index plus the number of nodes for each failure that it has had."""
_TYPE_STEP = 2**56


@subkernel
def schedule(head: Record, events: Array, time_s: float, event_type: int, subject: int) -> None:
    """Add an event."""
    item = event_type * _TYPE_STEP + subject
    head["num_events"] = heap.push(events, head["num_events"], time_s, item)


@subkernel
def schedule_failure(head: Record, events: Array, subject: int) -> None:
    """Its time depends on the episode alone, never on the policy."""
    uptime_s = -head["rules"]["mean_uptime_s"] * math.log(1.0 - uniform(head["key"], subject))
    schedule(head, events, head["now_s"] + uptime_s, FAILURE, subject)


@subkernel
def take_next(head: Record, events: Array) -> tuple[int, int]:
    """Remove the earliest event, and return its type and subject."""
    item, head["num_events"] = heap.pop(events, head["num_events"])
    return unpack(item)


@subkernel
def unpack(item: int) -> tuple[int, int]:
    """An event's type and subject."""
    return item // _TYPE_STEP, item % _TYPE_STEP


@subkernel
def cancel(head: Record, events: Array, job: int) -> None:
    """Remove a running job's event, by lifting it to the top."""
    place = 0
    while events[place]["item"] != job and events[place]["item"] != RESUMPTION * _TYPE_STEP + job:
        place += 1
    while place > 0:
        events[place] = events[(place - 1) // 2]
        place = (place - 1) // 2
    take_next(head, events)
