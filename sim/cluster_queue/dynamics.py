"""Starting and stopping gangs, and the event loop.

At an instant jobs end, nodes come back or fail, and jobs arrive. Then the policy decides. The
episode ends when every job that it counts has ended.
"""

import numpy as np

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue import cohorts, events
from rackgym.sim.cluster_queue.events import END, FAILURE, REPAIR, RESUMPTION
from rackgym.sim.cluster_queue.placement import best_fit, devices_for, release, take
from rackgym.sim.cluster_queue.prediction import bin_of, learn, profile_of
from rackgym.sim.cluster_queue.state import (
    BIN_EDGES_S,
    ENDED,
    NUM_BINS,
    RUNNING,
    WAITING,
    Cluster,
)
from rackgym.sim.core import heap
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import inlined, kernel, subkernel

DOWN = -1
"""The free CPU of a node under repair, so that nothing fits there."""


@subkernel
def resumes_at_s(job: Record) -> float:
    """When a running job has spent its restart, and makes progress."""
    return float(job["since_s"] + job["debt_s"])


@subkernel
def progress_s(job: Record, now_s: float) -> float:
    """How much of its duration a job has behind it."""
    run_s = max(now_s - resumes_at_s(job), 0.0) if job["status"] == RUNNING else 0.0
    return float(job["progress_s"] + run_s / job["slowdown"])


@subkernel
def reaches_at_s(job: Record, mark_s: float) -> float:
    """When a running job's progress will be `mark_s`."""
    return float(resumes_at_s(job) + (mark_s - job["progress_s"]) * job["slowdown"])


@subkernel
def catch_up(job: Record, now_s: float) -> None:
    """Bring a running job's bin up to date."""
    while now_s >= job["next_bin_s"]:
        job["bin"] += 1
        _time_next_bin(job)


@subkernel
def next_wake_s(head: Record, jobs: Array, running: Array) -> float:
    """While jobs wait: when a running job next loses its protection or reaches a new bin."""
    now_s, wake_s = head["now_s"], np.inf
    for index in running[: head["num_running"] if head["num_waiting"] else 0]:
        job = jobs[index]
        catch_up(job, now_s)
        exposed_s = job["protected_until_s"] if job["protected_until_s"] > now_s else np.inf
        wake_s = min(wake_s, job["next_bin_s"], exposed_s)
    return wake_s


@subkernel
def is_within_quota(groups: Array, kind: Record, more_gpu: int) -> bool:
    """Whether the job's group would be, with so much more."""
    return bool(groups[kind["group"]]["gpu"] + more_gpu <= groups[kind["group"]]["quota"])


@subkernel
def may_preempt(groups: Array, kind: Record, victim: Record) -> bool:
    """As far as priorities and quotas go. Protection is another matter."""
    is_borrowing = not is_within_quota(groups, kind, kind["gpu"])
    is_entitled = is_within_quota(groups, victim, 0)
    return bool((victim["priority"] <= kind["priority"]) & ~(is_borrowing & is_entitled))


@kernel
def start(cluster: Cluster, index: int, nodes: Array) -> None:
    """Start a waiting job on these nodes, which it must fit."""
    job = cluster.jobs[index]
    shape = cluster.kinds[job["kind"]]["shape"]
    for place, node in enumerate(nodes):
        part = cluster.parts[job["first_part"] + place]
        part["node"], part["device_bits"] = node, devices_for(cluster.nodes[node], shape)
    occupy(cluster, index)


@subkernel
def start_if_it_fits(cluster: Cluster, index: int, spare: Array) -> bool:
    """By best fit. `spare` has room for the indices of its nodes."""
    kind = cluster.kinds[cluster.jobs[index]["kind"]]
    nodes = spare[: kind["shape"]["num_nodes"]]
    if kind["gpu"] > cluster.head["gpu_free"]:
        return False
    if best_fit(cluster.nodes, kind["shape"], nodes) < len(nodes):
        return False
    start(cluster, index, nodes)
    return True


@subkernel
def occupy(cluster: Cluster, index: int) -> None:
    """Start a waiting job where its parts say."""
    head, rules, job = cluster.head, cluster.head["rules"], cluster.jobs[index]
    kind, parts = cluster.kinds[job["kind"]], cluster.parts[job["first_part"] :]
    job["slowdown"] = 1.0
    for part in parts[: kind["shape"]["num_nodes"]]:
        take(cluster.nodes[part["node"]], kind["shape"], part["device_bits"])
        if part["node"] // rules["nodes_per_rack"] != parts[0]["node"] // rules["nodes_per_rack"]:
            job["slowdown"] = rules["cross_rack_slowdown"]
    cohorts.leave(head, cluster.cohorts, cluster.jobs, index)
    _count_waiting(head, cluster.users[job["user"]], kind, -1)
    place = head["num_running"]
    while place > 0 and cluster.running[place - 1] > index:
        cluster.running[place] = cluster.running[place - 1]
        place -= 1
    cluster.running[place] = index
    _count_running(head, cluster.users[job["user"]], cluster.groups, kind, 1)
    job["status"], job["since_s"] = RUNNING, head["now_s"]
    job["protected_until_s"] = reaches_at_s(job, job["progress_s"] + rules["min_run_s"])
    _time_next_bin(job)
    schedule_job(head, cluster.events, job, index)


@subkernel
def schedule_job(head: Record, heap_events: Array, job: Record, index: int) -> None:
    """Give a running job its next event. Until its restart is spent, it is as good as waiting."""
    is_restarting = resumes_at_s(job) > head["now_s"]
    _set_wait_rate(head, job, 1.0 if is_restarting else 1.0 - 1.0 / job["slowdown"])
    time_s = resumes_at_s(job) if is_restarting else reaches_at_s(job, job["duration_s"])
    event_type = RESUMPTION if is_restarting else END
    events.schedule(head, heap_events, max(time_s, head["now_s"]), event_type, index)


@kernel
def preempt(cluster: Cluster, index: int, has_failed: bool | np.bool_) -> None:
    """Send a running job back to the queue. If its node `has_failed`, unsaved progress is lost."""
    head, rules, job = cluster.head, cluster.head["rules"], cluster.jobs[index]
    catch_up(job, head["now_s"])
    kept_s = made_s = max(progress_s(job, head["now_s"]), BIN_EDGES_S[job["bin"]])
    if has_failed:
        kept_s = max(made_s // rules["checkpoint_s"] * rules["checkpoint_s"], job["progress_s"])
        head["wait_s"] += job["wait_weight"] * (made_s - kept_s)
    job["debt_s"] = max(resumes_at_s(job) - head["now_s"], 0.0) + rules["restart_s"]
    job["progress_s"], job["bin"] = kept_s, bin_of(kept_s)
    job["preemptions"] += not has_failed
    events.cancel(head, cluster.events, index)
    _vacate(cluster, index, True)
    _enqueue(cluster, index)


@kernel
def wait(cluster: Cluster, until_s: float) -> None:
    """Run to the next instant at which something happens, or to `until_s` if that is sooner."""
    head, has_news = cluster.head, False
    while not has_news:
        event_s = heap.next_time(cluster.events, head["num_events"])
        _pass_time(head, min(event_s, _next_arrival_s(head, cluster.arrivals), until_s))
        has_news = head["now_s"] == until_s
        while head["num_events"] and cluster.events[0]["time"] == head["now_s"]:
            has_news |= _take_event(cluster)
        while head["next_job"] < head["num_arrivals"] and (
            cluster.arrivals[head["next_job"]]["submit_s"] <= head["now_s"]
        ):
            arrive(cluster)
            has_news = True
    head["finished"] = head["counted_left"] == 0 or head["now_s"] == np.inf


@subkernel
def arrive(cluster: Cluster) -> None:
    """The next job joins the queue."""
    head, index = cluster.head, cluster.head["next_job"]
    arrival, job = cluster.arrivals[index], cluster.jobs[index]
    kind, user = cluster.kinds[arrival["kind"]], cluster.users[arrival["user"]]
    job["submit_s"], job["duration_s"] = arrival["submit_s"], arrival["duration_s"]
    job["kind"], job["user"] = arrival["kind"], arrival["user"]
    job["profile"] = profile_of(head, cluster.profiles, user, kind["size_class"])
    job["progress_s"] = job["debt_s"] = job["wait_rate"] = 0.0
    job["bin"], job["preemptions"], job["slowdown"] = 0, 0, 1.0
    job["wait_weight"] = kind["weight"] * (head["first_counted"] <= index < head["end_counted"])
    job["first_part"] = head["num_parts"]
    head["num_parts"] += kind["shape"]["num_nodes"]
    head["next_job"], head["idle_decisions"] = index + 1, 0
    _enqueue(cluster, index)


@inlined
def _take_event(cluster: Cluster) -> bool:
    """Whether a policy should hear of it."""
    head = cluster.head
    event_type, subject = events.take_next(head, cluster.events)
    if event_type == END:
        job = cluster.jobs[subject]
        _vacate(cluster, subject, False)
        _set_wait_rate(head, job, 0.0)
        job["status"], job["since_s"], job["progress_s"] = ENDED, head["now_s"], job["duration_s"]
        learn(cluster.profiles[job["profile"]], job["duration_s"])
        head["counted_left"] -= job["wait_weight"] > 0
        head["idle_decisions"] = 0
    elif event_type == RESUMPTION:
        schedule_job(head, cluster.events, cluster.jobs[subject], subject)
    elif event_type == FAILURE:
        _evict(cluster, subject % head["num_nodes"])
        _set_down(head, cluster.nodes[subject % head["num_nodes"]], 1)
        repaired_s = head["now_s"] + head["rules"]["repair_s"]
        events.schedule(head, cluster.events, repaired_s, REPAIR, subject)
    else:
        _set_down(head, cluster.nodes[subject % head["num_nodes"]], -1)
        events.schedule_failure(head, cluster.events, subject + head["num_nodes"])
    return event_type != RESUMPTION


@inlined
def _evict(cluster: Cluster, node: int) -> None:
    for place in range(cluster.head["num_running"] - 1, -1, -1):
        index = cluster.running[place]
        job, is_hit = cluster.jobs[index], False
        for offset in range(cluster.kinds[job["kind"]]["shape"]["num_nodes"]):
            is_hit |= cluster.parts[job["first_part"] + offset]["node"] == node
        if is_hit:
            preempt(cluster, index, is_hit)


@subkernel
def _set_down(head: Record, node: Record, change: int) -> None:
    node["cpu_free"] = DOWN if change > 0 else node["cpu"]
    head["nodes_down"] += change
    head["gpu_down"] += change * node["gpu_free"]
    head["gpu_free"] -= change * node["gpu_free"]


@subkernel
def _vacate(cluster: Cluster, index: int, is_cut_short: bool) -> None:
    head, job = cluster.head, cluster.jobs[index]
    kind = cluster.kinds[job["kind"]]
    for offset in range(kind["shape"]["num_nodes"]):
        part = cluster.parts[job["first_part"] + offset]
        release(cluster.nodes[part["node"]], kind["shape"], part["device_bits"])
        if head["num_stints"] < len(cluster.stints):
            stint = cluster.stints[head["num_stints"]]
            stint["node"], stint["device_bits"] = part["node"], part["device_bits"]
            stint["start_s"], stint["end_s"] = job["since_s"], head["now_s"]
            stint["job"], stint["is_cut_short"] = index, is_cut_short
            head["num_stints"] += 1
    _count_running(head, cluster.users[job["user"]], cluster.groups, kind, -1)
    place, displaced = head["num_running"], cluster.running[head["num_running"]]
    while displaced != index:
        place -= 1
        cluster.running[place], displaced = displaced, cluster.running[place]


@subkernel
def _enqueue(cluster: Cluster, index: int) -> None:
    head, job = cluster.head, cluster.jobs[index]
    job["status"], job["since_s"] = WAITING, head["now_s"]
    _set_wait_rate(head, job, 1.0)
    _count_waiting(head, cluster.users[job["user"]], cluster.kinds[job["kind"]], 1)
    cohorts.join(head, cluster.cohorts, cluster.jobs, index)


@subkernel
def _count_waiting(head: Record, user: Record, kind: Record, change: int) -> None:
    head["num_waiting"] += change
    head["gpu_waiting"] += change * kind["gpu"]
    user["waiting"] += change


@subkernel
def _count_running(head: Record, user: Record, groups: Array, kind: Record, change: int) -> None:
    head["num_running"] += change
    head["gpu_free"] -= change * kind["gpu"]
    user["running"] += change
    groups[kind["group"]]["gpu"] += change * kind["gpu"]


@subkernel
def _set_wait_rate(head: Record, job: Record, lost_share: float) -> None:
    head["wait_rate"] += job["wait_weight"] * lost_share - job["wait_rate"]
    job["wait_rate"] = job["wait_weight"] * lost_share


@subkernel
def _time_next_bin(job: Record) -> None:
    is_last = job["bin"] == NUM_BINS - 1
    job["next_bin_s"] = np.inf if is_last else reaches_at_s(job, BIN_EDGES_S[job["bin"] + 1])


@subkernel
def _next_arrival_s(head: Record, arrivals: Array) -> float:
    is_over = head["next_job"] == head["num_arrivals"]
    return np.inf if is_over else float(arrivals[head["next_job"]]["submit_s"])


@subkernel
def _pass_time(head: Record, until_s: float) -> None:
    elapsed_s = until_s - head["now_s"]
    head["wait_s"] += elapsed_s * head["wait_rate"]
    if head["first_counted"] < head["next_job"] < head["end_counted"]:  # Alike for every policy.
        head["arriving_s"] += elapsed_s
        allocated = head["gpu"] - head["gpu_free"] - head["gpu_down"]
        head["allocated_gpu_s"] += elapsed_s * allocated / WHOLE
    head["now_s"] = until_s
