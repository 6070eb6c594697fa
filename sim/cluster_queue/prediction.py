"""What a scheduler can know about run times: each user's ended jobs, by size class."""

import math

import numpy as np

from rackgym.sim.cluster_queue.state import BIN_EDGES_S, NUM_BINS, NUM_CLASSES
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel

_NEWEST_WEIGHT, _DECAY, _PRIOR_JOBS = 0.3, 0.97, 3.0
_UNINFORMED_S = 600.0
_FIRST_STOP = 2  # No job would be given up before the end of this bin.


@subkernel
def bin_of(seconds: float) -> int:
    """The bin of a duration or a progress."""
    return min(max(math.frexp(seconds)[1] - 4, 0), NUM_BINS - 1)


@subkernel
def learn_classes(profiles: Array, history: Array, kinds: Array) -> None:
    """Fix each size class's distribution and mean log duration, in the first profiles."""
    for size_class in range(NUM_CLASSES):
        _clear(profiles[size_class], size_class, 0.0)
    for past in history:
        profile = profiles[kinds[past["kind"]]["size_class"]]
        profile["histogram"][bin_of(past["duration_s"])] += 1
        profile["log_estimate"] += math.log(max(past["duration_s"], 1.0))
        profile["history"] += 1
    for profile in profiles[:NUM_CLASSES]:
        count = profile["history"]
        mean = profile["log_estimate"] / count if count else math.log(_UNINFORMED_S)
        profile["log_estimate"] = mean
        for each in range(NUM_BINS):
            profile["histogram"][each] = (profile["histogram"][each] + 1) / (count + NUM_BINS)


@subkernel
def profile_of(head: Record, profiles: Array, user: Record, size_class: int) -> int:
    """The index of the user's profile, which begins as its class's mean."""
    if user["profiles"][size_class] == 0:
        user["profiles"][size_class] = head["num_profiles"]
        _clear(profiles[head["num_profiles"]], size_class, profiles[size_class]["log_estimate"])
        head["num_profiles"] += 1
    return int(user["profiles"][size_class])


@subkernel
def learn(profile: Record, duration_s: float) -> None:
    """Take note of a job that has ended."""
    surprise = math.log(max(duration_s, 1.0)) - profile["log_estimate"]
    profile["log_estimate"] += _NEWEST_WEIGHT * surprise
    profile["last_duration_s"] = duration_s
    profile["history"] = _DECAY * profile["history"] + 1
    for each in range(NUM_BINS):
        profile["histogram"][each] *= _DECAY
        profile["ranks_s"][each] = 0.0
    profile["histogram"][bin_of(duration_s)] += 1


@subkernel
def likelihood(profile: Record, prior: Record, each: int) -> float:
    """In proportion to the chance that the user's next job ends in this bin."""
    return float(profile["histogram"][each] + _PRIOR_JOBS * prior["histogram"][each])


@subkernel
def rank_s(rules: Record, profiles: Array, profile: Record, reached: int) -> float:
    """The inverse of the Gittins index of a job whose progress is in the bin `reached`."""
    if profile["ranks_s"][reached] == 0:
        prior = profiles[profile["size_class"]]
        profile["ranks_s"][reached] = _least_cost_of_an_end_s(rules, profile, prior, reached)
    return float(profile["ranks_s"][reached])


@subkernel
def _least_cost_of_an_end_s(rules: Record, profile: Record, prior: Record, reached: int) -> float:
    """Run time for each job that ends, if the others are given up at the best bin's end."""
    unended = 0.0
    for each in range(reached, NUM_BINS):
        unended += likelihood(profile, prior, each)
    first_stop = _FIRST_STOP if rules["preemption"] else NUM_BINS - 1
    ended, spent_s, least_s = 0.0, 0.0, np.inf
    for each in range(reached, NUM_BINS):
        share, start_s = likelihood(profile, prior, each), BIN_EDGES_S[reached]
        ended, unended = ended + share, unended - share
        spent_s += share * ((BIN_EDGES_S[each] + BIN_EDGES_S[each + 1]) / 2 - start_s)
        if each >= first_stop:
            wasted_s = max(unended, 0.0) * (BIN_EDGES_S[each + 1] - start_s + rules["restart_s"])
            least_s = min(least_s, (spent_s + wasted_s) / ended)
    return least_s


@subkernel
def _clear(profile: Record, size_class: int, log_estimate: float) -> None:
    profile["size_class"], profile["log_estimate"] = size_class, log_estimate
    profile["last_duration_s"] = profile["history"] = 0.0
    for each in range(NUM_BINS):
        profile["histogram"][each] = profile["ranks_s"][each] = 0.0
