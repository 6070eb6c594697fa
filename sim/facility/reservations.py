"""Which jobs may start now: those that fit, and do not delay a job that holds a reservation."""

from rackgym.sim.core.arrays import NONE, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.facility.state import Facility, Reservation, has_arrivals


@subkernel
def fits(head: Record, job: Record) -> bool:
    """Whether its nodes are free, and its power is within the cap."""
    return bool((job["nodes"] <= head["free_nodes"]) & (job["peak_w"] <= head["free_w"]))


@subkernel
def limit_s(job: Record) -> int:
    """When a running job ends at the latest."""
    return int(job["start_s"] + job["estimate_s"])


@subkernel
def reserve(facility: Facility, nodes: int, peak_w: int) -> Reservation:
    """EASY's reservation: the first time at which the time limits free both nodes and power."""
    head = facility.head
    shadow_s, free_nodes, free_w = head["now_s"], head["free_nodes"], head["free_w"]
    for number in facility.running[: head["num_running"]]:
        job = facility.jobs[number]
        if limit_s(job) > shadow_s and free_nodes >= nodes and free_w >= peak_w:
            break
        shadow_s = limit_s(job)
        free_nodes += job["nodes"]
        free_w += job["peak_w"]
    return Reservation(shadow_s, free_nodes - nodes, free_w - peak_w)


@subkernel
def could_delay(head: Record, job: Record, reservation: Reservation) -> bool:
    """Whether `job`, started now, could still hold something that the reservation needs."""
    if head["now_s"] + job["estimate_s"] <= reservation.shadow_s:
        return False
    return bool(job["nodes"] > reservation.spare_nodes or job["peak_w"] > reservation.spare_w)


@subkernel
def overtakes(head: Record, job: Record) -> bool:
    """Whether starting this job could delay another that is past the age limit."""
    reservation = Reservation(head["shadow_s"], head["spare_nodes"], head["spare_w"])
    return bool(head["overdue"] != NONE and could_delay(head, job, reservation))


@subkernel
def can_start(head: Record, job: Record) -> bool:
    """Whether a policy may start this queued job now. A reserved one starts by itself."""
    if not fits(head, job) or head["finished"]:
        return False
    return not (head["reserves"] and overtakes(head, job))


@subkernel
def can_wait(head: Record) -> bool:
    """Waiting is refused only where nothing else would ever end the episode."""
    return bool(head["reserves"] or head["num_running"] or has_arrivals(head))
