"""The waiting jobs, and searches that do not read all of a long queue.

Once the queue has grown long, each job also stands on a *shelf* with a few of like width, time
limit and power. The shelves are the leaves of a binary tree, whose every *box* knows the extremes
of the waiting jobs below it. A search skips the boxes whose extremes rule them out.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.facility.reservations import can_start
from rackgym.sim.facility.state import NEVER, Facility, State, facility_at

SHELF_SIZE = 8
LONG_QUEUE = 256
"""Up to here, reading every job costs less than keeping the tree."""
FIRST, EXCLUDED = -np.inf, np.inf
"""Ranks."""
Rank: TypeAlias = Callable[[Facility, Record, Record, Any], float]
"""A subkernel of the facility, a box's `least` and `most`, and data of its own.

No job between those extremes may rank below its answer. For one job, both are that job.
"""
_ROOT, _DONE = 1, 0
_GRADES_PER_DOUBLING, _GRADE_BITS = 32, 11


class Survey(NamedTuple):
    """What `survey` found."""

    num_listed: int
    num_blocked: int
    shortness: float  # the sum over blocked jobs of 1 / time limit in hours


@subkernel
def waiting(head: Record) -> slice:
    """Where the waiting jobs stand in `Facility.queue`, oldest first."""
    return slice(head["queue_start"], head["queue_start"] + head["num_waiting"])


@subkernel
def enqueue(facility: Facility, number: int) -> None:
    """Add the newest job."""
    head, job = facility.head, facility.jobs[number]
    facility.queue[head["queue_start"] + head["num_waiting"]] = number
    head["num_waiting"] += 1
    head["queued_node_s"] += job["nodes"] * job["estimate_s"]
    if head["num_shelves"]:
        _shelve(facility, number)


@subkernel
def dequeue(facility: Facility, number: int) -> None:
    """Take a job out, and close the gap from the nearer end."""
    head, job, queue = facility.head, facility.jobs[number], facility.queue[waiting(facility.head)]
    position = int(np.searchsorted(queue, number))
    if 2 * position < len(queue):
        _drop_last(queue[: position + 1])
        head["queue_start"] += 1
    else:
        drop_first(queue[position:])
    head["num_waiting"] -= 1
    head["queued_node_s"] -= job["nodes"] * job["estimate_s"]
    if head["num_shelves"]:
        _unshelve(facility, number)


@subkernel
def drop_first(numbers: Array) -> None:
    """Move the others one place towards the front."""
    for index in range(len(numbers) - 1):
        numbers[index] = numbers[index + 1]


@subkernel
def _drop_last(numbers: Array) -> None:
    for index in range(len(numbers) - 1, 0, -1):  # Unsigned indices let this become a memmove.
        numbers[np.uint64(index)] = numbers[np.uint64(index - 1)]


# Searches. Each reads a short queue as if it were the tree's only shelf.


@subkernel
def any_can_start(facility: Facility) -> bool:
    """Whether there is anything to decide."""
    head, branch, pending = facility.head, _ROOT, 0
    is_short = not _uses_tree(head)
    while branch != _DONE and head["free_nodes"] > 0:
        if is_short or can_start(head, facility.boxes[branch]["least"]):
            if not is_short and branch < head["num_shelves"]:
                branch, pending = _descend(branch, pending, False)
                continue
            numbers, span = _jobs_at(facility, branch)
            for number in numbers[span]:
                if can_start(head, facility.jobs[number]):
                    return True
        branch, pending = _move_on(branch, pending)
    return False


@subkernel
def lowest_ranked(facility: Facility, rank: Rank, data: Any, end: int) -> int:
    """The waiting job before number `end` that ranks lowest, the oldest on a tie; or NONE."""
    lowest, best, branch, pending = EXCLUDED, NONE, _ROOT, 0
    is_short = not _uses_tree(facility.head)
    while branch != _DONE:
        if is_short or _bound(facility, branch, rank, data, end) < (lowest, best):
            if not is_short and branch < facility.head["num_shelves"]:
                left = _bound(facility, 2 * branch, rank, data, end)
                right = _bound(facility, 2 * branch + 1, rank, data, end)
                branch, pending = _descend(branch, pending, right < left)
                continue
            numbers, span = _jobs_at(facility, branch)
            for number in numbers[span]:
                if number >= end or (lowest == FIRST and number > best):
                    break
                value = rank(facility, facility.jobs[number], facility.jobs[number], data)
                if value < lowest or (value == lowest and number < best):
                    lowest, best = value, number
        branch, pending = _move_on(branch, pending)
    return best


@subkernel
def _bound(facility: Facility, branch: int, rank: Rank, data: Any, end: int) -> tuple[float, int]:
    box = facility.boxes[branch]
    if box["oldest"] >= end:
        return EXCLUDED, NONE
    return rank(facility, box["least"], box["most"], data), box["oldest"]


@subkernel
def survey(facility: Facility, listed: Array) -> Survey:
    """List the oldest jobs that can start, as many as fit in `listed`, and sum up the blocked."""
    head, boxes, found = facility.head, facility.boxes, Survey(0, 0, 0.0)
    if not _uses_tree(head):
        return _survey_jobs(facility, facility.queue[waiting(facility.head)], listed, found)
    branch, pending = _ROOT, 0
    while branch != _DONE:
        box, (num_listed, num_blocked, shortness) = boxes[branch], found
        is_too_new = num_listed == len(listed) and box["oldest"] > listed[-1]
        if not can_start(head, box["least"]):
            found = Survey(num_listed, num_blocked + box["count"], shortness + box["shortness"])
        elif not (is_too_new and can_start(head, box["most"])):
            if branch < head["num_shelves"]:
                right_first = boxes[2 * branch + 1]["oldest"] < boxes[2 * branch]["oldest"]
                branch, pending = _descend(branch, pending, right_first)
                continue
            found = _survey_jobs(
                facility, facility.shelves[_shelf(facility, branch)], listed, found
            )
        branch, pending = _move_on(branch, pending)
    return found


@subkernel
def _survey_jobs(facility: Facility, numbers: Array, listed: Array, so_far: Survey) -> Survey:
    num_listed, num_blocked, shortness = so_far
    for number in numbers:
        job = facility.jobs[number]
        if not can_start(facility.head, job):
            num_blocked += 1
            shortness += HOUR_S / job["estimate_s"]
        elif num_listed < len(listed) or number < listed[-1]:
            num_listed = min(num_listed + 1, len(listed))
            place = num_listed - 1
            while place > 0 and listed[place - 1] > number:
                listed[place] = listed[place - 1]
                place -= 1
            listed[place] = number
    return Survey(num_listed, num_blocked, shortness)


@subkernel
def _jobs_at(facility: Facility, branch: int) -> tuple[Array, slice]:
    if _uses_tree(facility.head):
        return facility.shelves, _shelf(facility, branch)
    return facility.queue, waiting(facility.head)


@subkernel
def _uses_tree(head: Record) -> bool:
    return bool(head["num_shelves"] > 0 and head["num_waiting"] > LONG_QUEUE // 4)


@subkernel
def _descend(branch: int, pending: int, right_first: bool) -> tuple[int, int]:
    """`pending` has a bit for each level of the walk: whether the other child is still to come."""
    return 2 * branch + right_first, 2 * pending + 1


@subkernel
def _move_on(branch: int, pending: int) -> tuple[int, int]:
    if pending == 0:
        return _DONE, 0
    while pending % 2 == 0:
        branch, pending = branch // 2, pending // 2
    return branch ^ 1, pending - 1


# The tree. Box b has the children 2b and 2b + 1, and the shelves begin at box `num_shelves`.


@kernel
def plant_tree(state: State, slot: int) -> None:
    """Give each of the episode's jobs its shelf, and put those that wait there."""
    facility, by_size = facility_at(state, slot), state.by_size[slot]
    head = facility.head
    head["num_shelves"] = math.ceil(head["num_jobs"] / SHELF_SIZE)
    for number in range(head["num_jobs"]):
        order = _size_order(facility.jobs[number], head["room_w"] != NEVER)
        heap.push(by_size, number, order, number)
    for size in range(head["num_jobs"], 0, -1):
        number, place = heap.pop(by_size, size)
        facility.jobs[number]["shelf"] = head["num_shelves"] + place // SHELF_SIZE
    for box in facility.boxes[: 2 * head["num_shelves"]]:
        _empty(box)
    for number in facility.queue[waiting(facility.head)]:
        _shelve(facility, number)


@subkernel
def _size_order(job: Record, is_capped: bool) -> float:
    """Morton's order: interleaving the bits keeps jobs together that are alike in every way."""
    grades = _grade(job["nodes"]), _grade(job["estimate_s"]), _grade(job["peak_w"] * is_capped)
    order = 0
    for bit in range(_GRADE_BITS - 1, -1, -1):
        for grade in grades:
            order = 2 * order + (grade >> bit & 1)
    return float(order)


@subkernel
def _grade(size: int) -> int:
    return int(_GRADES_PER_DOUBLING * math.log2(size + 1))


@subkernel
def _shelf(facility: Facility, branch: int) -> slice:
    first = (branch - facility.head["num_shelves"]) * SHELF_SIZE
    return slice(first, first + facility.boxes[branch]["count"])


@subkernel
def _shelve(facility: Facility, number: int) -> None:
    job = facility.jobs[number]
    branch = job["shelf"]
    while branch >= _ROOT:
        _add_job(facility.boxes[branch], job, number)
        branch //= 2
    facility.shelves[_shelf(facility, job["shelf"]).stop - 1] = number


@subkernel
def _unshelve(facility: Facility, number: int) -> None:
    boxes, branch = facility.boxes, facility.jobs[number]["shelf"]
    shelf = facility.shelves[_shelf(facility, branch)]
    drop_first(shelf[np.searchsorted(shelf, number) :])
    _empty(boxes[branch])
    for other in shelf[:-1]:
        _add_job(boxes[branch], facility.jobs[other], other)
    while branch > _ROOT:
        branch //= 2
        _empty(boxes[branch])
        for child in boxes[2 * branch : 2 * branch + 2]:
            _widen(boxes[branch], child["least"], child["most"], child["oldest"])
            boxes[branch]["count"] += child["count"]
            boxes[branch]["shortness"] += child["shortness"]


@subkernel
def _add_job(box: Record, job: Record, number: int) -> None:
    _widen(box, job, job, number)
    box["count"] += 1
    box["shortness"] += HOUR_S / job["estimate_s"]


@subkernel
def _widen(box: Record, least: Record, most: Record, oldest: int) -> None:
    low, high = box["least"], box["most"]
    low["nodes"] = min(low["nodes"], least["nodes"])
    low["estimate_s"] = min(low["estimate_s"], least["estimate_s"])
    low["peak_w"] = min(low["peak_w"], least["peak_w"])
    low["submit_s"] = min(low["submit_s"], least["submit_s"])
    low["recorded_start_s"] = min(low["recorded_start_s"], least["recorded_start_s"])
    high["nodes"] = max(high["nodes"], most["nodes"])
    high["estimate_s"] = max(high["estimate_s"], most["estimate_s"])
    high["peak_w"] = max(high["peak_w"], most["peak_w"])
    high["priority"] = max(high["priority"], most["priority"])
    box["oldest"] = min(box["oldest"], oldest)


@subkernel
def _empty(box: Record) -> None:
    low, high = box["least"], box["most"]
    low["nodes"] = low["estimate_s"] = low["peak_w"] = NEVER
    low["submit_s"] = low["recorded_start_s"] = box["oldest"] = NEVER
    high["nodes"] = high["estimate_s"] = high["peak_w"] = box["count"] = 0
    high["priority"], box["shortness"] = -np.inf, 0.0
