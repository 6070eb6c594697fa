"""A machine as its operator sees it, in real units, for policies written in plain Python."""

from typing import Any, NamedTuple

import numpy as np

from rackgym.envs.rows import Rows
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.facility.queue import waiting
from rackgym.sim.facility.reservations import can_start, can_wait
from rackgym.sim.facility.simulator import FacilitySimulator
from rackgym.sim.facility.state import HEAD, NEVER, Facility, facility_at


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

    def __init__(self, simulator: FacilitySimulator, slot: int) -> None:
        facility, jobs = facility_at(simulator.state, slot), simulator.lasting_jobs(slot)
        head, now_s = facility.head, facility.head["now_s"]
        self.time_s = int(now_s - head["begin_s"])
        self.hour = float((head["origin_s"] + now_s) % DAY_S / HOUR_S)
        self.num_nodes, self.free_nodes = int(head["num_nodes"]), int(head["free_nodes"])
        self.power_w = float(head["idle_w"] + head["added_w"])
        self.free_power_w = np.inf if head["room_w"] == NEVER else float(head["free_w"])
        self.usd_per_kwh, self.t_per_mwh, self.wet_bulb_c = facility.readings["value"].tolist()
        self.can_wait = can_wait(head)
        heads = simulator.state.heads[slot : slot + 1].view(np.uint8).copy().view(HEAD)
        self.queue = _queued_jobs(heads, jobs, facility.queue[waiting(facility.head)].copy())
        """Oldest first."""
        running = facility.running[: head["num_running"]].copy()
        self.running = _running_jobs(jobs, running, now_s - facility.jobs["start_s"][running])
        """The nearest time limit first."""


def _queued_jobs(heads: Array, jobs: Array, numbers: Array) -> Rows[QueuedJob]:
    return Rows(
        QueuedJob,
        len(numbers),
        position=lambda span: np.arange(*span.indices(len(numbers))),
        nodes=lambda span: jobs["nodes"][numbers[span]].astype(np.int64),
        estimate_s=lambda span: jobs["estimate_s"][numbers[span]],
        waited_s=lambda span: heads["now_s"] - jobs["submit_s"][numbers[span]],
        priority=lambda span: jobs["priority"][numbers[span]],
        power_w=lambda span: jobs["peak_w"][numbers[span]],
        can_start=lambda span: _startable(heads, jobs, numbers[span]),
    )


def _running_jobs(jobs: Array, numbers: Array, ages_s: Array) -> Rows[RunningJob]:
    return Rows(
        RunningJob,
        len(numbers),
        nodes=lambda span: jobs["nodes"][numbers[span]].astype(np.int64),
        remaining_s=lambda span: jobs["estimate_s"][numbers[span]] - ages_s[span],
        power_w=lambda span: jobs["peak_w"][numbers[span]],
    )


def checked_job(facility: Facility, action: Any) -> int:
    """A view policy's answer as a job's number or NONE, or an error that says what is wrong."""
    head, queue = facility.head, facility.queue[waiting(facility.head)]
    if action is None:
        if not can_wait(head):
            raise UserError("nothing is running or still to come, so a job has to start")
        return NONE
    if isinstance(action, bool) or not isinstance(action, int | np.integer):
        raise UserError(f"expected a position in the queue or None, not {action!r:.60}")
    if not (0 <= action < len(queue) and can_start(head, facility.jobs[queue[action]])):
        raise UserError(f"no job at position {action} can start now")
    return int(queue[action])


def _startable(heads: Array, jobs: Array, numbers: Array) -> Array:
    """For each of these queued jobs, whether it can start under `heads[0]`."""
    mask = np.zeros(len(numbers), bool)
    _mark_startable(heads, jobs, np.ascontiguousarray(numbers), mask)
    return mask


@kernel
def _mark_startable(heads: Array, jobs: Array, numbers: Array, mask: Array) -> None:
    for index, number in enumerate(numbers):
        mask[index] = can_start(heads[0], jobs[number])
