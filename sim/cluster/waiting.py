"""The queue. A *pass* offers each waiting job that fits, oldest first.

Jobs of one shape wait in one *line*. Room only shrinks during a pass, so a job that does not fit
ends the pass for its whole line, and a long queue costs no more than a short one.
"""

import numpy as np

from rackgym.sim.cluster.node_columns import with_room
from rackgym.sim.cluster.nodes import fits, has_model
from rackgym.sim.cluster.state import LARGE_JOB_GPUS, WHOLE, Cluster, is_counted
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.bits import MOST_BITS, lowest
from rackgym.sim.core.kernel import inlined, kernel, subkernel


class LentQueue:
    """The waiting jobs, for Python. They are read from the simulator only as far as needed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._oldest = cluster, cluster.jobs[:0]
        self.length, self.now_s = int(cluster.head["num_waiting"]), float(cluster.head["now_s"])

    def settle(self) -> None:
        """Read them all."""
        self.jobs(slice(None))

    def jobs(self, span: slice) -> Array:
        """The records at these places."""
        places, cluster = range(self.length)[span], self._cluster
        needed = max(places[0], places[-1]) + 1 if places else 0
        if needed > len(self._oldest):
            found = np.empty(self.length, np.int32)
            lines = cluster.lines[: cluster.head["num_lines"]]
            count = list_oldest(lines, cluster.jobs, needed, found)
            self._oldest = cluster.jobs.take(np.sort(found[:count])[:needed])
        return self._oldest.take(np.arange(places.start, places.stop, places.step))


@inlined
def offer(cluster: Cluster) -> tuple[int, Record]:
    """The job on offer, and its shape. Once the episode has ended, the last arrival stands in."""
    return cluster.head["offered_job"], cluster.shapes[cluster.head["offered_shape"]]


@subkernel
def is_large(shape: Record) -> bool:
    """Whether the job counts towards `large_job_mean_wait_s`."""
    return bool(shape["gpu"] * shape["num_nodes"] >= LARGE_JOB_GPUS * WHOLE)


@subkernel
def join_queue(cluster: Cluster, job: int) -> None:
    """Put a job at the back of its line. The present pass reaches it."""
    jobs = cluster.jobs
    line = cluster.lines[_line_of(cluster, jobs[job]["shape"])]
    jobs[job]["behind"], jobs[job]["holds"] = NONE, 0
    _link(jobs, line, line["last"], job)
    if line["next"] == NONE:
        line["ahead"], line["next"] = line["last"], job
    line["last"] = job
    _count_waiting(cluster.head, job, cluster.shapes[line["shape"]], np.int64(1))


@subkernel
def leave_queue(cluster: Cluster) -> None:
    """Take the job on offer out of its line."""
    head, (job, shape) = cluster.head, offer(cluster)
    line = cluster.lines[head["offered_line"]]
    line["next"] = cluster.jobs[job]["behind"]
    _link(cluster.jobs, line, line["ahead"], line["next"])
    if line["next"] == NONE:
        line["last"] = line["ahead"]
    if line["first"] == NONE:
        head["num_lines"] -= 1
        cluster.lines[head["offered_line"]] = cluster.lines[head["num_lines"]]
    _count_waiting(head, job, shape, np.int64(-1))


@subkernel
def hold(cluster: Cluster) -> None:
    """Leave the job on offer for a later pass."""
    line = cluster.lines[cluster.head["offered_line"]]
    job = cluster.jobs[line["next"]]
    job["holds"] += 1
    line["ahead"], line["next"], line["lacked_room"] = line["next"], job["behind"], False


@subkernel
def begin_pass(cluster: Cluster, freed_node: int) -> None:
    """`freed_node` is the only node that has gained room, or NONE if several may have."""
    cluster.head["freed_node"] = freed_node
    for line in cluster.lines[: cluster.head["num_lines"]]:
        line["ahead"], line["next"] = NONE, line["first"]


@subkernel
def end_pass(cluster: Cluster) -> None:
    """Offer none of the jobs that wait now before the next pass."""
    for line in cluster.lines[: cluster.head["num_lines"]]:
        line["next"] = NONE


@subkernel
def find_offer(cluster: Cluster) -> bool:
    """Go on to the pass's next job that fits, if there is one."""
    head = cluster.head
    while True:
        head["offered_line"] = _line_to_offer(cluster)
        if head["offered_line"] == NONE:
            return False
        put_on_offer(cluster, cluster.lines[head["offered_line"]]["next"])
        job, shape = offer(cluster)
        if head["num_takers"] >= shape["num_nodes"]:
            return True
        if is_counted(head, job):
            head["rejected_jobs"] += 1
            head["rejected_gpu"] += shape["gpu"] * shape["num_nodes"]
        leave_queue(cluster)


@subkernel
def put_on_offer(cluster: Cluster, job: int) -> None:
    """List the job's takers, once for every policy and feature that will ask."""
    head, count = cluster.head, 0
    head["offered_job"], head["offered_shape"] = job, cluster.jobs[job]["shape"]
    shape = cluster.shapes[head["offered_shape"]]
    for number, block in enumerate(cluster.columns):
        roomy = with_room(block, shape)
        while roomy:
            index = np.uint32(number * MOST_BITS + lowest(roomy))
            node, cluster.takers[np.uint64(count)] = cluster.nodes[index], index
            # A job that spans nodes cannot take the same one twice.
            count += has_model(node, shape) & (node["claimed_by"] != job)
            roomy &= roomy - 1
    head["num_takers"], head["tightest"] = count, NONE


@kernel
def list_oldest(lines: Array, jobs: Array, most_per_line: int, waiting: Array) -> int:
    """Fill `waiting` with the first jobs of each line, and say how far."""
    count = 0
    for line in lines:
        job, end = line["first"], min(count + most_per_line, len(waiting))
        while job != NONE and count < end:
            waiting[count], job = job, jobs[job]["behind"]
            count += 1
    return count


@subkernel
def _line_to_offer(cluster: Cluster) -> int:
    """That of the oldest job which fits, or which is to be rejected if it does not."""
    head, chosen, oldest = cluster.head, NONE, 2**31
    for index, line in enumerate(cluster.lines[: head["num_lines"]]):
        if NONE < line["next"] < oldest:
            if head["rejects"] or _has_room(cluster, line):
                chosen, oldest = index, line["next"]
            else:
                line["next"], line["lacked_room"] = NONE, True
    return chosen


@subkernel
def _has_room(cluster: Cluster, line: Record) -> bool:
    shape, freed_node = cluster.shapes[line["shape"]], cluster.head["freed_node"]
    missing = shape["num_nodes"]
    if line["lacked_room"] and freed_node != NONE:
        can_help = fits(cluster.nodes[freed_node], shape)
        if missing == 1 or not can_help:
            return can_help
    for number, block in enumerate(cluster.columns):
        roomy = with_room(block, shape)
        while roomy:
            missing -= has_model(cluster.nodes[number * MOST_BITS + lowest(roomy)], shape)
            if missing == 0:
                return True
            roomy &= roomy - 1
    return False


@subkernel
def _line_of(cluster: Cluster, shape: int) -> int:
    head = cluster.head
    for index, line in enumerate(cluster.lines[: head["num_lines"]]):
        if line["shape"] == shape:
            return index
    line = cluster.lines[head["num_lines"]]
    line["shape"], line["last"], line["next"], line["lacked_room"] = shape, NONE, NONE, False
    head["num_lines"] += 1
    return int(head["num_lines"] - 1)


@subkernel
def _link(jobs: Array, line: Record, ahead: int, behind: int) -> None:
    if ahead == NONE:
        line["first"] = behind
    else:
        jobs[ahead]["behind"] = behind


@subkernel
def _count_waiting(head: Record, job: int, shape: Record, change: np.int64) -> None:
    head["num_waiting"] += change
    head["counted_waiting"] += change * is_counted(head, job)
    head["large_waiting"] += change * is_large(shape)
    head["gpu_waiting"] += change * shape["gpu"] * shape["num_nodes"]
