"""The event loop: arrivals, departures, and a queue in which later jobs may overtake.

After every event the waiting jobs that fit are offered in turn, oldest first. The job on offer
is placed or held; either way the loop then runs on to the next offer. The episode ends when each
job that it counts has started. Until then further jobs arrive, up to a cap.
"""

from collections.abc import Callable

import numpy as np

from rackgym.sim.cluster.arrivals import draw_next_job
from rackgym.sim.cluster.nodes import attach, detach, device_bits, device_by_rule, is_sharing
from rackgym.sim.cluster.rescheduler import reschedule
from rackgym.sim.cluster.state import WHOLE, Cluster, is_counted
from rackgym.sim.cluster.waiting import (
    begin_pass,
    find_offer,
    hold,
    join_queue,
    leave_queue,
    offer,
    put_on_offer,
)
from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Record
from rackgym.sim.core.kernel import subkernel


@subkernel
def can_hold(cluster: Cluster) -> bool:
    """Holding needs a departure to wait for, and is rationed so that no policy can stall."""
    head = cluster.head
    return bool(
        not head["rejects"]
        and head["num_running"] > 0
        and head["nodes_taken"] == 0
        and cluster.jobs[head["offered_job"]]["holds"] < head["max_holds"]
    )


@subkernel
def decide(cluster: Cluster, node: int, device: int) -> None:
    """Put the job on offer on `node`, or hold it if that is NONE, and run to the next offer.

    A sharing job takes `device`, or the one that the env's rule gives if that is NONE.
    """
    head = cluster.head
    if node == NONE:
        hold(cluster)
    else:
        _place(cluster, node, device)
    head["decisions"] += 1
    if head["nodes_taken"] == 0:
        run_to_offer(cluster)


@subkernel
def run_to_offer(cluster: Cluster) -> None:
    """Take events until a job can be offered or the episode has ended."""
    head = cluster.head
    while _is_unsettled(head):
        if find_offer(cluster):
            return
        departure_s = heap.next_time(cluster.departures, head["num_running"])
        arrival_s = _next_arrival_s(cluster)
        if not _is_unsettled(head) or min(departure_s, arrival_s) == np.inf:
            break
        _pass_time(cluster, min(departure_s, arrival_s, head["next_round_s"]))
        if departure_s == head["now_s"]:
            _depart(cluster)
        elif arrival_s == head["now_s"]:
            _arrive(cluster)
        else:
            _reschedule(cluster, min(departure_s, arrival_s))
    head["finished"] = True
    put_on_offer(cluster, head["next_job"] - 1)  # So that a critic sees a usual state.


@subkernel
def next_events_s(cluster: Cluster) -> tuple[float, float]:
    """When the next job leaves, and when the next one arrives."""
    return heap.next_time(cluster.departures, cluster.head["num_running"]), _next_arrival_s(cluster)


@subkernel
def take_event(
    cluster: Cluster, choose_node: Callable[[Cluster], int], time_s: float, arrives: bool
) -> None:
    """For a caller that keeps the clock: go to `time_s`, which is no later than the next departure.

    There the next job `arrives`, or else whatever ends is released. Then all that fits is placed.
    """
    _pass_time(cluster, time_s)
    if arrives:
        _arrive(cluster)
    else:
        _depart(cluster)
    while cluster.head["nodes_taken"] > 0 or find_offer(cluster):
        _place(cluster, choose_node(cluster), NONE)


@subkernel
def occupy(cluster: Cluster, job_index: int, node: int, bits: int, start_s: float) -> None:
    """Give a job the devices `bits` of one node, from `start_s` until it ends."""
    head, job = cluster.head, cluster.jobs[job_index]
    part_index = head["unused_part"]
    if part_index == NONE:
        part_index = head["parts_used"]
        head["parts_used"] += 1
    else:
        head["unused_part"] = cluster.parts[part_index]["next"]
    part = cluster.parts[part_index]
    part["job"], part["shape"], part["node"] = job_index, job["shape"], node
    part["device_bits"], part["start_s"] = bits, start_s
    part["end_s"] = start_s + job["duration_s"]
    part["expected_end_s"] = start_s + job["estimate_s"]
    attach(cluster, part_index)
    head["num_running"] = heap.push(
        cluster.departures, head["num_running"], part["end_s"], part_index
    )
    if job["node"] == NONE:
        job["node"], job["wait_s"] = node, start_s - job["arrival_s"]


@subkernel
def _is_unsettled(head: Record) -> bool:
    return bool(head["next_job"] < head["end_counted"] or head["counted_waiting"] > 0)


@subkernel
def _next_arrival_s(cluster: Cluster) -> float:
    head = cluster.head
    if head["next_job"] == head["end_job"]:
        return np.inf
    if head["next_job"] == head["num_drawn"]:
        draw_next_job(cluster)
    return float(cluster.jobs[head["next_job"]]["arrival_s"])


@subkernel
def _place(cluster: Cluster, node_index: int, device: int) -> None:
    head, node = cluster.head, cluster.nodes[node_index]
    job, shape = offer(cluster)
    if device == NONE and is_sharing(shape):
        device = device_by_rule(head, cluster.typical, node, shape)
    occupy(cluster, job, node_index, device_bits(node, shape, device), head["now_s"])
    node["claimed_by"] = job
    head["nodes_taken"] = (head["nodes_taken"] + 1) % shape["num_nodes"]
    if head["nodes_taken"] == 0:
        if head["next_job"] == head["end_job"] and is_counted(head, job):
            head["late_starts"] += head["now_s"] > cluster.jobs[head["end_job"] - 1]["arrival_s"]
        leave_queue(cluster)
    else:
        put_on_offer(cluster, job)


@subkernel
def _pass_time(cluster: Cluster, until_s: float) -> None:
    head = cluster.head
    elapsed_s = until_s - head["now_s"]
    head["wait_s"] += elapsed_s * head["counted_waiting"]
    if head["first_job"] < head["next_job"] < head["end_counted"]:  # The same for every policy.
        head["arriving_s"] += elapsed_s
        head["allocated_gpu_s"] += elapsed_s * (head["gpu"] - head["gpu_free"]) / WHOLE
        head["fragmented_gpu_s"] += elapsed_s * fragmented_gpus(cluster)
    head["now_s"] = until_s


@subkernel
def fragmented_gpus(cluster: Cluster) -> float:
    """The whole cluster's F, in GPUs."""
    return float(cluster.head["fragments"] / (cluster.typical.total * WHOLE))


@subkernel
def _arrive(cluster: Cluster) -> None:
    head = cluster.head
    job, shape_index = head["next_job"], cluster.jobs[head["next_job"]]["shape"]
    if job == head["takeover_job"]:
        head["takeover_s"], head["next_round_s"] = head["now_s"], head["now_s"] + head["re_time_s"]
    if job == head["first_job"]:
        head["start_s"], head["start_fragments"] = head["now_s"], head["fragments"]
    if is_counted(head, job):
        _sample(cluster)
        if shape_index == NONE:
            head["unrunnable_jobs"] += 1
        else:
            shape = cluster.shapes[shape_index]
            head["arrived_gpu"] += shape["gpu"] * shape["num_nodes"]
    if shape_index != NONE:
        join_queue(cluster, job)
    head["next_job"] += 1


@subkernel
def _depart(cluster: Cluster) -> None:
    """Release everything that ends now, and begin a new pass over the queue."""
    head = cluster.head
    released, freed_node = 0, NONE
    while heap.next_time(cluster.departures, head["num_running"]) == head["now_s"]:
        index, head["num_running"] = heap.pop(cluster.departures, head["num_running"])
        part = cluster.parts[index]
        if part["end_s"] > head["now_s"]:  # A move paused it.
            head["num_running"] = heap.push(
                cluster.departures, head["num_running"], part["end_s"], index
            )
            continue
        detach(cluster, index)
        part["next"], head["unused_part"] = head["unused_part"], index
        released += 1
        freed_node = part["node"] if released == 1 else NONE
    if released > 0:
        begin_pass(cluster, freed_node)


@subkernel
def _reschedule(cluster: Cluster, next_event_s: float) -> None:
    head = cluster.head
    rounds_on = 1.0
    if reschedule(cluster) > 0:
        begin_pass(cluster, int(np.int64(NONE)))
    else:  # Until the next event, further rounds would find nothing either.
        rounds_on = np.ceil((next_event_s - head["now_s"]) / head["re_time_s"])
    head["next_round_s"] += rounds_on * head["re_time_s"]


@subkernel
def _sample(cluster: Cluster) -> None:
    """Extend the time series, at evenly spaced arrivals."""
    head = cluster.head
    arrived = head["next_job"] - head["first_job"]
    to_arrive = head["end_counted"] - head["first_job"]
    if arrived * len(cluster.series) >= head["num_samples"] * to_arrive:
        sample = cluster.series[head["num_samples"]]
        sample["time_s"] = head["now_s"] - head["start_s"]
        sample["arrived_gpus"] = head["arrived_gpu"] / WHOLE
        sample["allocated_gpus"] = (head["gpu"] - head["gpu_free"]) / WHOLE
        sample["fragmented_gpus"] = fragmented_gpus(cluster)
        sample["waiting_jobs"] = head["num_waiting"]
        head["num_samples"] += 1
