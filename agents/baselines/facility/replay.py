"""`replay`: the schedule that the log recorded."""

from rackgym.agents.policy import Policy
from rackgym.envs.facility.task import FacilityTask
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility.dynamics import decide
from rackgym.sim.facility.queue import EXCLUDED, lowest_ranked
from rackgym.sim.facility.reservations import can_start
from rackgym.sim.facility.state import NEVER, Facility, State, facility_at


class Replay(Policy):
    """Starts each job at its recorded time, or as soon after it as nodes and power allow.

    It waits for exact seconds, so its choices are not among the env's candidates.
    """

    task: FacilityTask

    def play(self, slots: Array) -> None:
        _play(self.task.simulator.state, slots)


def why_unfit(task: FacilityTask) -> str | None:
    """Only a log with recorded starts can be replayed."""
    return None if task.workload.has_recorded_starts else "the jobs have no recorded starts"


@kernel
def _play(state: State, slots: Array) -> None:
    for slot in slots:
        facility = facility_at(state, slot)
        head = facility.head
        while not head["finished"]:
            earliest = lowest_ranked(facility, _recorded_start_s, None, NEVER)
            due_s = NEVER if earliest == NONE else facility.jobs[earliest]["recorded_start_s"]
            decide(state, slot, int(earliest if due_s <= head["now_s"] else NONE), int(due_s))


@subkernel
def _recorded_start_s(facility: Facility, least: Record, most: Record, data: None) -> float:
    return float(least["recorded_start_s"]) if can_start(facility.head, least) else EXCLUDED
