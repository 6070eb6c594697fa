"""The event loop. At an instant all ends come first, then all arrivals, then the decisions."""

from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility import queue
from rackgym.sim.facility.accounting import move_clock
from rackgym.sim.facility.reservations import fits, limit_s, overtakes, reserve
from rackgym.sim.facility.state import (
    NEVER,
    SLOWDOWN_FLOOR_S,
    Facility,
    State,
    facility_at,
    has_arrivals,
    is_counted,
)


@subkernel
def next_tick_s(head: Record) -> int:
    """The next full hour of the wall clock."""
    return int(head["now_s"] + HOUR_S - (head["origin_s"] + head["now_s"]) % HOUR_S)


@kernel
def decide(state: State, slot: int, number: int, wake_s: int) -> None:
    """Start a waiting job; or, for NONE, wait for an event or until `wake_s`.

    Then run on until some job can start, or the episode ends. Kernels wrap arguments that may be
    constants in `int`, or Numba would compile all this again for each constant.
    """
    facility = facility_at(state, slot)
    head = facility.head
    while True:
        if number == NONE:
            _run_to_event(facility, wake_s)
        else:
            _start(facility, number)
        if head["finished"]:
            return
        if head["num_waiting"] > queue.LONG_QUEUE and head["num_shelves"] == 0:
            queue.plant_tree(state, slot)
        _reserve_for_oldest(facility)
        is_due = head["reserves"] and head["overdue"] != NONE
        if is_due and fits(head, facility.jobs[head["overdue"]]):
            number = head["overdue"]
        elif queue.any_can_start(facility):
            return
        else:
            number, wake_s = NONE, NEVER


@subkernel
def carry_over(facility: Facility) -> None:
    """Put the jobs that were already running on the machine, part-way through."""
    for number in range(facility.head["num_carried"]):
        _occupy(facility, number)
    facility.head["next_job"] = facility.head["num_carried"]


@kernel
def follow_new_run_times(state: State, slot: int) -> None:
    """Work out again all that depends on the run times of the jobs that wait or run."""
    facility = facility_at(state, slot)
    head = facility.head
    for size, number in enumerate(facility.running[: head["num_running"]]):
        _follow_trace(facility, number, size)
    head["slowdown"] = head["slowdown_per_s"] = 0.0
    for job in facility.jobs[head["first_counted"] : min(head["next_job"], head["end_counted"])]:
        is_waiting = job["start_s"] == NONE
        wait_s = (head["now_s"] if is_waiting else job["start_s"]) - job["submit_s"]
        slowdown = (wait_s + job["run_s"]) * _slowdown_per_s(job)
        head["slowdown"] += slowdown if is_waiting else max(slowdown, 1.0)
        head["slowdown_per_s"] += is_waiting * _slowdown_per_s(job)


@subkernel
def _reserve_for_oldest(facility: Facility) -> None:
    head = facility.head
    head["overdue"] = NONE
    if head["num_waiting"]:
        oldest = facility.queue[queue.waiting(facility.head)][0]
        job = facility.jobs[oldest]
        if head["now_s"] - job["submit_s"] >= head["age_limit_s"]:
            head["overdue"] = oldest
            reservation = reserve(facility, job["nodes"], job["peak_w"])
            head["shadow_s"], head["spare_nodes"], head["spare_w"] = reservation


@subkernel
def _run_to_event(facility: Facility, wake_s: int) -> None:
    """Stop at the next end or arrival, or at `wake_s`. Power samples pass by."""
    head = facility.head
    while True:
        due_s = int(min(heap.next_time(facility.events, head["num_running"]), NEVER))
        until_s = min(due_s, _next_arrival_s(facility), wake_s, head["stop_s"])
        if until_s == NEVER:
            if head["window_end_s"] != NEVER:
                move_clock(facility, head["window_end_s"])
            head["finished"] = True
            return
        move_clock(facility, until_s)
        changes = _serve_running(facility) + _admit(facility)
        head["finished"] = head["now_s"] >= head["stop_s"] or _has_settled_its_window(head)
        if changes or head["finished"] or head["now_s"] >= wake_s:
            return


@subkernel
def _has_settled_its_window(head: Record) -> bool:
    """All that is charged to a window has happened, though other jobs may still run or wait."""
    is_done = head["counted_waiting"] + head["counted_running"] == 0
    is_due = head["next_job"] >= head["end_counted"] and head["now_s"] >= head["window_end_s"]
    return bool(is_done and is_due)


@subkernel
def _next_arrival_s(facility: Facility) -> int:
    head = facility.head
    if not has_arrivals(head):
        return NEVER
    return int(facility.jobs[head["next_job"]]["submit_s"])


@subkernel
def _admit(facility: Facility) -> int:
    head, first = facility.head, facility.head["next_job"]
    while _next_arrival_s(facility) <= head["now_s"]:
        job = facility.jobs[head["next_job"]]
        if is_counted(head, head["next_job"]):
            waited_s = head["now_s"] - job["submit_s"]  # above 0 if it came before the episode
            head["wait_s"] += waited_s
            head["slowdown"] += (waited_s + job["run_s"]) * _slowdown_per_s(job)
            head["slowdown_per_s"] += _slowdown_per_s(job)
            head["counted_waiting"] += 1
        queue.enqueue(facility, head["next_job"])
        head["next_job"] += 1
    return int(head["next_job"] - first)


@subkernel
def _slowdown_per_s(job: Record) -> float:
    return float(1 / max(job["run_s"], SLOWDOWN_FLOOR_S))


@subkernel
def _start(facility: Facility, number: int) -> None:
    head, job = facility.head, facility.jobs[number]
    if head["now_s"] >= head["begin_s"] and number != head["overdue"]:
        head["overtakes"] += overtakes(head, job)
    queue.dequeue(facility, number)
    job["start_s"] = head["now_s"]
    if is_counted(head, number):
        _count_start(head, job, facility.jobs[head["num_jobs"] - 1])
    _occupy(facility, number)


@subkernel
def _count_start(head: Record, job: Record, last_job: Record) -> None:
    head["late_starts"] += head["now_s"] > last_job["submit_s"]
    head["counted_waiting"] -= 1
    slowdown = (job["start_s"] - job["submit_s"] + job["run_s"]) * _slowdown_per_s(job)
    head["slowdown"] += max(0.0, 1 - slowdown)
    head["slowdown_per_s"] -= _slowdown_per_s(job)
    if head["counted_waiting"] == 0:
        head["slowdown_per_s"] = 0.0  # Rounding errors do not outlive the queue.


@subkernel
def _occupy(facility: Facility, number: int) -> None:
    head, job, running = facility.head, facility.jobs[number], facility.running
    head["free_nodes"] -= job["nodes"]
    head["free_w"] -= job["peak_w"]
    head["counted_running"] += is_counted(head, number)
    _add_power(head, number, job["added_w"])
    place = head["num_running"]
    while place > 0 and limit_s(facility.jobs[running[place - 1]]) > limit_s(job):
        running[place] = running[place - 1]
        place -= 1
    running[place] = number
    head["num_running"] = _follow_trace(facility, number, head["num_running"])


@subkernel
def _follow_trace(facility: Facility, number: int, num_events: int) -> int:
    """Move a job to its present sample, add its next event, and return the number of events."""
    head, job = facility.head, facility.jobs[number]
    next_s = job["start_s"] + job["run_s"]
    if job["num_samples"] > 1:
        last = job["num_samples"] - 1
        sample = min((head["now_s"] - job["start_s"]) // head["sample_period_s"], last)
        added_w = job["nodes"] * facility.samples_w[job["first_sample"] + sample]
        _add_power(head, number, added_w - job["added_w"])
        job["added_w"] = added_w
        if sample < last:
            next_s = min(next_s, job["start_s"] + (sample + 1) * head["sample_period_s"])
    return heap.push(facility.events, num_events, float(next_s), number)


@subkernel
def _serve_running(facility: Facility) -> int:
    """Take the power samples and ends that are due, and return the number of ends."""
    head, before = facility.head, facility.head["num_running"]
    while heap.next_time(facility.events, head["num_running"]) <= head["now_s"]:
        number, num_events = heap.pop(facility.events, head["num_running"])
        job = facility.jobs[number]
        if job["start_s"] + job["run_s"] > head["now_s"]:
            _follow_trace(facility, number, num_events)
        else:
            _release(facility, number)
    return int(before - head["num_running"])


@subkernel
def _release(facility: Facility, number: int) -> None:
    head, job, place = facility.head, facility.jobs[number], 0
    while facility.running[place] != number:
        place += 1
    queue.drop_first(facility.running[place : head["num_running"]])
    head["num_running"] -= 1
    head["free_nodes"] += job["nodes"]
    head["free_w"] += job["peak_w"]
    head["counted_running"] -= is_counted(head, number)
    _add_power(head, number, -job["added_w"])
    # Rounding errors do not outlive the jobs.
    head["added_w"] *= head["num_running"] > 0
    head["counted_w"] *= head["counted_running"] > 0


@subkernel
def _add_power(head: Record, number: int, change_w: float) -> None:
    head["added_w"] += change_w
    head["counted_w"] += change_w * is_counted(head, number)
