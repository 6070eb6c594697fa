"""The queue, as lists of jobs that look alike, so that a decision's cost ignores its length."""

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel


@subkernel
def join(head: Record, cohorts: Array, jobs: Array, index: int) -> None:
    """Put a job among its like, which are in order of arrival."""
    job, place = jobs[index], _find(head, cohorts, jobs[index])
    cohort = cohorts[place]
    if place == head["num_cohorts"]:
        head["num_cohorts"] += 1
        cohort["kind"], cohort["profile"], cohort["bin"] = job["kind"], job["profile"], job["bin"]
        cohort["oldest"], cohort["newest"], cohort["count"] = NONE, NONE, 0
    before = cohort["newest"] if cohort["newest"] < index else _last_before(cohort, jobs, index)
    if before == NONE:
        job["next"], cohort["oldest"] = cohort["oldest"], index
    else:
        job["next"], jobs[before]["next"] = jobs[before]["next"], index
    cohort["newest"] = max(cohort["newest"], index)
    cohort["count"] += 1


@subkernel
def leave(head: Record, cohorts: Array, jobs: Array, index: int) -> None:
    """Undo `join`. The cohorts keep their order."""
    job, place = jobs[index], _find(head, cohorts, jobs[index])
    cohort = cohorts[place]
    before = _last_before(cohort, jobs, index)
    if before == NONE:
        cohort["oldest"] = job["next"]
    else:
        jobs[before]["next"] = job["next"]
    if cohort["newest"] == index:
        cohort["newest"] = before
    cohort["count"] -= 1
    if cohort["count"] == 0:
        head["num_cohorts"] -= 1
        for later in range(place, head["num_cohorts"]):
            cohorts[later] = cohorts[later + 1]


@subkernel
def sort_by_key(head: Record, cohorts: Array) -> None:
    """Ties go to the earlier leader. It is quick, as they are nearly in order from last time."""
    spare = head["num_cohorts"]
    for unsorted in range(1, spare):
        if _precedes(cohorts[unsorted], cohorts[unsorted - 1]):
            cohorts[spare], place = cohorts[unsorted], unsorted
            while place > 0 and _precedes(cohorts[spare], cohorts[place - 1]):
                cohorts[place] = cohorts[place - 1]
                place -= 1
            cohorts[place] = cohorts[spare]


@kernel
def list_waiting(cohorts: Array, jobs: Array, waiting: Array) -> None:
    """Fill `waiting` with the indices of these cohorts' jobs."""
    count = 0
    for cohort in cohorts:
        index = cohort["oldest"]
        while index != NONE:
            waiting[count], index = index, jobs[index]["next"]
            count += 1


@subkernel
def _find(head: Record, cohorts: Array, job: Record) -> int:
    """The place of the job's cohort, or the first free one."""
    for place in range(head["num_cohorts"]):
        cohort = cohorts[place]
        if (
            (cohort["profile"] == job["profile"])
            & (cohort["kind"] == job["kind"])
            & (cohort["bin"] == job["bin"])
        ):
            return place
    return int(head["num_cohorts"])


@subkernel
def _last_before(cohort: Record, jobs: Array, index: int) -> int:
    before, member = NONE, cohort["oldest"]
    while member != NONE and member < index:
        before, member = member, jobs[member]["next"]
    return before


@subkernel
def _precedes(cohort: Record, other: Record) -> bool:
    is_tied = cohort["key"] == other["key"]
    return bool(cohort["leader"] < other["leader"] if is_tied else cohort["key"] < other["key"])
