"""Small logs for the facility's tests."""

from rackgym.envs.report import Report
from tests.support import played

ENV = "facility-v0"


def write_swf(path, jobs, nodes, waits=None, header=""):
    """Jobs are [submit, run, nodes, estimate]."""
    rows = [
        f"{number} {submit} {waits[number - 1] if waits else -1} {run} {size} -1 -1 {size} {limit} "
        f"-1 1 {number % 3} 1 -1 -1 -1 -1 -1"
        for number, (submit, run, size, limit) in enumerate(jobs, start=1)
    ]
    path.write_text("\n".join([f"; MaxProcs: {nodes}", header, *rows, ""]))
    return path


def whole(trace, policy="fcfs", **options):
    """The task after `policy` has played all of a log."""
    return played(ENV, policy, trace=trace, first_job=0, **options)


def records(task, slot=0):
    facility = task.facility(slot)
    return facility.jobs[: facility.head["num_jobs"]]


def starts(task):
    return records(task)["start_s"].tolist()


def summary(task):
    """Every figure that `rackgym simulate` reports."""
    details = Report(task).details()
    return task.results(0) | {metric.name: value for metric, value in details.items()}
