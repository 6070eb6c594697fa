"""`replay`: the schedule that the log recorded."""

from rackgym.agents.policy import Policy
from rackgym.envs.facility.task import FacilityTask
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.kernel import kernel
from rackgym.sim.facility.dynamics import decide
from rackgym.sim.facility.reservations import can_start
from rackgym.sim.facility.state import NEVER, State, facility_at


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
            earliest, due_s = NONE, NEVER
            for position, number in enumerate(facility.queue[: head["num_waiting"]]):
                recorded_s = facility.jobs[number]["recorded_start_s"]
                if recorded_s < due_s and can_start(facility, number):
                    earliest, due_s = position, recorded_s
            decide(state, slot, int(earliest if due_s <= head["now_s"] else NONE), int(due_s))
