"""How an episode begins, and how a fork goes on."""

import numpy as np

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue import events
from rackgym.sim.cluster_queue.dynamics import arrive, occupy, progress_s, schedule_job, wait
from rackgym.sim.cluster_queue.prediction import (
    bin_of,
    learn,
    learn_classes,
    likelihood,
    profile_of,
)
from rackgym.sim.cluster_queue.state import (
    BIN_EDGES_S,
    ENDED,
    NUM_BINS,
    NUM_CLASSES,
    RUNNING,
    State,
    cluster_at,
)
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import uniform


@kernel
def begin(state: State, slot: int, history: Array, start_s: Array, parts: Array) -> None:
    """Learn from the `history`, and run to the first decision.

    The first jobs are carried over. Each waits, or has run since its `start_s` on its `parts`.
    """
    cluster = cluster_at(state, slot)
    head = cluster.head
    for node in cluster.nodes:
        head["gpu"] += node["devices"] * WHOLE
    head["gpu_free"], head["num_profiles"] = head["gpu"], NUM_CLASSES
    learn_classes(cluster.profiles, history, cluster.kinds)
    for past in history:
        size_class = cluster.kinds[past["kind"]]["size_class"]
        profile = profile_of(head, cluster.profiles, cluster.users[past["user"]], size_class)
        learn(cluster.profiles[profile], past["duration_s"])
    if head["counted_left"] == 0:
        head["finished"] = True
        return
    for place in range(len(parts)):
        cluster.parts[place] = parts[place]
    for index in range(len(start_s)):
        head["now_s"] = cluster.arrivals[index]["submit_s"]
        arrive(cluster)
        if start_s[index] < np.inf:
            head["now_s"] = start_s[index]
            occupy(cluster, index)
    head["now_s"] = cluster.arrivals[len(start_s)]["submit_s"]
    if head["rules"]["mean_uptime_s"] < np.inf:
        for node in range(head["num_nodes"]):
            events.schedule_failure(head, cluster.events, node)
    wait(cluster, head["now_s"])


@kernel
def redraw_hidden(state: State, slot: int, key: np.uint64, max_duration_s: float) -> None:
    """Draw the unended jobs' durations from their users' profiles, and the nodes' failures."""
    cluster = cluster_at(state, slot)
    head, count = cluster.head, cluster.head["num_events"]
    head["num_events"] = 0
    for place in range(count):  # The new heap never overtakes the old one.
        time_s = cluster.events[place]["time"]
        event_type, subject = events.unpack(cluster.events[place]["item"])
        if event_type == events.REPAIR:
            events.schedule(head, cluster.events, time_s, event_type, subject)
        elif event_type == events.FAILURE:
            events.schedule_failure(head, cluster.events, subject)
    for index in range(head["next_job"]):
        job = cluster.jobs[index]
        if job["status"] != ENDED:
            profile = cluster.profiles[job["profile"]]
            prior, made_s = cluster.profiles[profile["size_class"]], progress_s(job, head["now_s"])
            duration_s = _duration_s(profile, prior, made_s, uniform(key, index))
            job["duration_s"] = cluster.arrivals[index]["duration_s"] = max(
                min(duration_s, max_duration_s), made_s
            )
        if job["status"] == RUNNING:
            schedule_job(head, cluster.events, job, index)


@subkernel
def _duration_s(profile: Record, prior: Record, made_s: float, quantile: float) -> float:
    """Of the profile's distribution beyond `made_s`. It is even within each bin."""
    reached, total = bin_of(made_s), 0.0
    for each in range(reached, NUM_BINS):
        total += _likelihood_beyond(profile, prior, each, made_s)
    rest = quantile * total
    for each in range(reached, NUM_BINS):
        share = _likelihood_beyond(profile, prior, each, made_s)
        if rest < share:
            low_s = max(BIN_EDGES_S[each], made_s)
            return float(low_s + (BIN_EDGES_S[each + 1] - low_s) * rest / share)
        rest -= share
    return made_s * (1 + quantile)


@subkernel
def _likelihood_beyond(profile: Record, prior: Record, each: int, made_s: float) -> float:
    low_s, high_s = BIN_EDGES_S[each], BIN_EDGES_S[each + 1]
    share = max(high_s - max(low_s, made_s), 0.0) / (high_s - low_s)
    return float(share * likelihood(profile, prior, each))
