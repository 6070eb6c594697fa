"""A machine as its operator sees it, in real units, for policies written in plain Python."""

from typing import Any, NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.facility.reservations import can_start, can_wait
from rackgym.sim.facility.state import NEVER, State, facility_at


class QueuedJob(NamedTuple):
    """A job that waits."""

    position: int
    """In the queue. Answer with it to start the job."""
    nodes: int
    estimate_s: int
    waited_s: int
    priority: float
    power_w: int
    """The most that it adds to the machine's power."""
    can_start: bool


class RunningJob(NamedTuple):
    """A job that runs."""

    nodes: int
    remaining_s: int
    """Until its time limit; it may end sooner."""
    power_w: int


class FacilityView:
    """Copies of the state at one decision. A policy answers with a position, or None to wait."""

    def __init__(self, state: State, slot: int) -> None:
        facility = facility_at(state, slot)
        head, now_s = facility.head, facility.head["now_s"]
        self.time_s = int(now_s - head["begin_s"])
        self.hour = float((head["origin_s"] + now_s) % DAY_S / HOUR_S)
        self.num_nodes, self.free_nodes = int(head["num_nodes"]), int(head["free_nodes"])
        self.power_w = float(head["idle_w"] + head["added_w"])
        self.free_power_w = np.inf if head["room_w"] == NEVER else float(head["free_w"])
        self.usd_per_kwh, self.t_per_mwh, self.wet_bulb_c = facility.readings["value"].tolist()
        self.can_wait = can_wait(head)
        jobs = facility.jobs[facility.queue[: head["num_waiting"]]]
        self.queue: list[QueuedJob] = _rows(
            QueuedJob,
            np.arange(len(jobs)),
            jobs["nodes"],
            jobs["estimate_s"],
            now_s - jobs["submit_s"],
            jobs["priority"],
            jobs["peak_w"],
            startable(state, slot),
        )
        """Oldest first."""
        jobs = facility.jobs[facility.running[: head["num_running"]]]
        remaining_s = jobs["start_s"] + jobs["estimate_s"] - now_s
        self.running: list[RunningJob] = _rows(
            RunningJob, jobs["nodes"], remaining_s, jobs["peak_w"]
        )
        """The nearest time limit first."""


def checked_position(state: State, slot: int, action: Any) -> int:
    """A view policy's answer as a queue position or NONE, or an error that says what is wrong."""
    if action is None:
        if not can_wait(state.heads[slot]):
            raise UserError("nothing is running or still to come, so a job has to start")
        return NONE
    if isinstance(action, bool) or not isinstance(action, int | np.integer):
        raise UserError(f"expected a position in the queue or None, not {action!r:.60}")
    legal = startable(state, slot)
    if not (0 <= action < len(legal) and legal[action]):
        raise UserError(f"no job at position {action} can start now")
    return int(action)


def startable(state: State, slot: int) -> Array:
    """For each queued job, whether it can start now."""
    mask = np.zeros(state.heads[slot]["num_waiting"], bool)
    _mark_startable(state, int(slot), mask)
    return mask


def _rows(kind: Any, *columns: Array) -> list[Any]:
    return list(map(kind, *(column.tolist() for column in columns)))


@kernel
def _mark_startable(state: State, slot: int, mask: Array) -> None:
    facility = facility_at(state, slot)
    for position in range(len(mask)):
        mask[position] = can_start(facility, facility.queue[position])
