"""The candidates: waiting jobs, each with up to two plans, and last of all, to wait."""

import math

import numpy as np

from rackgym.envs.scaling import clip
from rackgym.envs.task import feature_record
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.cohorts import sort_by_key
from rackgym.sim.cluster_queue.dynamics import is_within_quota, progress_s, resumes_at_s
from rackgym.sim.cluster_queue.placement import count_racks, has_room
from rackgym.sim.cluster_queue.plans import (
    ALTERNATIVE,
    FIRST,
    Planner,
    appraise,
    assess,
    has_plan,
    line_up,
)
from rackgym.sim.cluster_queue.prediction import rank_s
from rackgym.sim.cluster_queue.state import (
    Cluster,
    State,
    cluster_at,
    prefetch_details,
    prefetch_slot,
)
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import inlined, kernel, subkernel
from rackgym.sim.core.prefetch import prefetch

JOB_FEATURES = {
    "log_key": "log2(key) / 16. The key is the job's rank in seconds (the inverse of its Gittins "
    "index) times GPUs^0.75; lower is more urgent",
    "log_gpus": "log2(1 + its GPUs) / 4",
    "gpu_share": "Its share of the cluster's GPUs",
    "log_progress": "log2(1 + seconds that it has run) / 16",
    "log_waited": "log2(1 + seconds that it has waited in all) / 16",
    "log_age": "log2(1 + seconds since it was submitted) / 16",
    "was_preempted": "1 if it has been pre-empted",
    "log_estimate": "log2(run time in seconds) / 16, as a moving mean over its user's recent jobs "
    "of this size class",
    "log_class_rank": "log2(1 + its rank in seconds, were its user unknown) / 16",
    "log_last_duration": "log2(1 + seconds that its user's last job of this size class ran) / 16",
    "history": "log2(1 + its user's ended jobs of this size class, the older counting less) / 4",
    "user_waiting": "log2(1 + its user's waiting jobs) / 4",
    "user_running": "log2(1 + its user's running jobs) / 4",
    "sibling_progress": "log2(1 + the least seconds run among its user's running jobs of this "
    "size class) / 16; 0 if none",
}
PLAN_FEATURES = {
    "preempts": "1 if the plan pre-empts jobs, which are its victims",
    "is_alternative": "1 for a job's second plan",
    "gpus_left": "log2(1 + free GPUs that it leaves on each of its nodes) / 4",
    "node_rank": "log2(1 + the highest rank in seconds of a job that stays on its nodes) / 16",
    "is_alone": "1 if no job stays on its nodes",
    "victims": "log2(1 + jobs that it pre-empts) / 4",
    "victim_progress": "log2(1 + the least seconds that a victim has run) / 16",
    "victim_stint": "log2(1 + seconds of the victims' shortest present run) / 16",
    "victim_waited": "log2(1 + the most seconds that a victim has waited) / 16",
    "movable": "The share of the victims' value (GPUs / key; see `log_key`) that could restart "
    "elsewhere at once",
    "surplus": "The sign of s times log2(1 + abs(s)) / 4, where s is the victims' GPUs less the "
    "job's",
    "fill": "log2(1 + f) / 4, where f is the victims' surplus GPUs that other waiting jobs could "
    "use, over the job's GPUs",
}
MERIT_FEATURES = {
    "merit": "(25 - 16 `log_key`) / 4. With victims it is at most log2(worth / 24) and at least "
    "-2, where worth is 16^(`advantage` + `fill`) / (1 - 0.9 `movable`)",
    "advantage": "log2(the job's value over its victims') / 4, where value is GPUs / key (see "
    "`log_key`); 0 without victims",
    "shortfall": "max(1.25 - `advantage`, 0); 0 without victims",
    "is_wait": "1 for the last candidate, which has no other feature",
}
CONTEXT_FEATURES = {
    "free_gpus": "The share of GPUs that is free",
    "empty_nodes": "The share of nodes that is empty",
    "queue_length": "log2(1 + waiting jobs for each GPU)",
    "gpu_waiting": "log2(1 + the GPUs that waiting jobs ask for, over the cluster's)",
    "running_jobs": "log2(1 + running jobs for each GPU)",
    "blocked_key": "The lowest `log_key` of a job that does not fit; 2 if all do",
}
OPTIONAL_FEATURES = {
    "priority": "log2(the weight that the job's priority gives its wait) / 4",
    "over_quota": "1 if it would take its group beyond its quota",
    "racks": "How many racks the plan spans, less one",
}
FAILURE_FEATURES = {"nodes_down": "The share of nodes that is under repair"}
CANDIDATE_FEATURES = JOB_FEATURES | PLAN_FEATURES | MERIT_FEATURES

_JOB, _PLAN, _MERIT, _CONTEXT = map(
    feature_record, (JOB_FEATURES, PLAN_FEATURES, MERIT_FEATURES, CONTEXT_FEATURES)
)
_JOB_END = len(JOB_FEATURES)
_PLAN_END = _JOB_END + len(PLAN_FEATURES)
_END, _CONTEXT_END = len(CANDIDATE_FEATURES), len(CONTEXT_FEATURES)
_TIME_BITS, _COUNT_BITS = 16, 4  # 18 hours and 15 of anything are 1.
_LAST_KEY_BITS, _KEY_BITS_PER_MERIT, _LEAST_MERIT = 25, 4, -2.0
_BREAK_EVEN_WORTH, _AMPLE_ADVANTAGE_BITS = 24, 5
_LIMIT = 16.0
_USUAL_ROWS = 8


@kernel
def observe(
    state: State,
    planner: Planner,
    extras: tuple[bool, bool, bool],
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Fill the zeroed arrays, and note each slot's offers. `extras` are the optional features."""
    for row, slot in enumerate(slots):
        if row + 2 < len(slots):
            prefetch_slot(state, slots[row + 2])
            prefetch_details(state, slots[row + 1])
            prefetch(candidates[row + 1, :_USUAL_ROWS])
        cluster = cluster_at(state, slot)
        offers, items = state.offers[slot], state.plan_items[slot]
        count, blocked_key = 0, np.inf
        if not cluster.head["finished"]:
            appraise(cluster)
            sort_by_key(cluster.head, cluster.cohorts)
            line_up(cluster, planner)
            count, blocked_key = _list_offers(cluster, planner, items, offers)
            _find_siblings(cluster)
        for place in range(0, count, 2):
            _job_rows(cluster, planner, items, offers, place, candidates[row], mask[row])
            if len(candidates[row, place]) > _END:
                for each in range(place, place + 1 + mask[row, place + 1]):
                    _extras(cluster, items, offers[each], extras, candidates[row, each, _END:])
        if cluster.head["num_running"] > 0 or count == 0:
            mask[row, -1] = 1
            candidates[row, -1, _PLAN_END:_END].view(_MERIT)[0]["is_wait"] = 1
        _context(cluster.head, cluster.nodes, blocked_key, context[row])


@inlined
def _list_offers(
    cluster: Cluster, planner: Planner, items: Array, offers: Array
) -> tuple[int, float]:
    """Of the cohorts with a plan, take three quarters by key and then the oldest, each to every
    other offer. Say how many offers that covers, and the lowest key that does not fit."""
    cohorts = cluster.cohorts[: cluster.head["num_cohorts"]]
    window = len(offers) // 2
    count, passed, last_oldest, blocked_key = 0, 0, NONE, np.inf
    while count < window and passed < len(cohorts):
        chosen = passed
        if count < window - window // 4:
            passed += 1
        else:
            chosen = _next_oldest(cohorts, passed, last_oldest)
            if chosen == NONE:
                break
            last_oldest = cohorts[chosen]["oldest"]
        if has_plan(cluster, planner, items, cohorts[chosen]["kind"], FIRST):
            offers[2 * count]["job"] = offers[2 * count + 1]["job"] = cohorts[chosen]["oldest"]
            count += 1
    for cohort in cohorts:
        kind = cluster.kinds[cohort["kind"]]
        if kind["gpu"] > cluster.head["gpu_free"] or not has_room(cluster.nodes, kind["shape"]):
            blocked_key = cohort["key"]
            break
    return 2 * count, blocked_key


@subkernel
def _next_oldest(cohorts: Array, first: int, after: int) -> int:
    found, oldest = NONE, 2**62
    for place in range(first, len(cohorts)):
        if after < cohorts[place]["oldest"] < oldest:
            found, oldest = place, cohorts[place]["oldest"]
    return found


@subkernel
def _find_siblings(cluster: Cluster) -> None:
    head, profiles = cluster.head, cluster.profiles
    for cohort in cluster.cohorts[: head["num_cohorts"]]:
        profiles[cohort["profile"]]["least_progress_s"] = np.inf
    for index in cluster.running[: head["num_running"]]:
        job = cluster.jobs[index]
        profile, made_s = profiles[job["profile"]], progress_s(job, head["now_s"])
        profile["least_progress_s"] = min(profile["least_progress_s"], made_s)


@inlined
def _job_rows(
    cluster: Cluster,
    planner: Planner,
    items: Array,
    offers: Array,
    first: int,
    rows: Array,
    mask: Array,
) -> None:
    """The two candidates of one job, from `first`."""
    job = cluster.jobs[offers[first]["job"]]
    kind_index, kind = job["kind"], cluster.kinds[job["kind"]]
    key_bits = _job(cluster, job, kind, rows[first, :_JOB_END].view(_JOB)[0])
    for way in range(2):
        if not has_plan(cluster, planner, items, kind_index, way):
            return
        plan, offer, row = planner.plans[kind_index, way], offers[first + way], rows[first + way]
        offer["first_item"], offer["num_victims"] = plan["first_item"], plan["num_victims"]
        mask[first + way] = 1
        if not plan["is_assessed"]:
            assess(cluster, planner, items, kind, plan)
            out = row[_JOB_END:_PLAN_END].view(_PLAN)[0]
            _plan(cluster, planner, items, kind, plan, out)
            out["is_alternative"], plan["candidate"] = way == ALTERNATIVE, first + way
        for column in range(_JOB_END):
            row[column] = rows[first, column]
        for column in range(_JOB_END, _PLAN_END):
            row[column] = rows[plan["candidate"], column]
        _merit(key_bits, _bits(kind["size"]), plan, row[_PLAN_END:_END].view(_MERIT)[0])


@subkernel
def _job(cluster: Cluster, job: Record, kind: Record, out: Record) -> float:
    """Returns the logarithm of its key."""
    head, profiles, reached = cluster.head, cluster.profiles, job["bin"]
    profile, user = profiles[job["profile"]], cluster.users[job["user"]]
    key_bits = _bits(rank_s(head["rules"], profiles, profile, reached) * kind["key_scale"])
    age_s, sibling_s = head["now_s"] - job["submit_s"], profile["least_progress_s"]
    out["log_key"] = key_bits / _TIME_BITS
    out["log_gpus"] = _log_count(kind["gpu"] / WHOLE)
    out["gpu_share"] = kind["gpu"] / head["gpu"]
    out["log_progress"] = _log_time(job["progress_s"])
    out["log_waited"] = _log_time(age_s - job["progress_s"])
    out["log_age"] = _log_time(age_s)
    out["was_preempted"] = job["preemptions"] > 0
    out["log_estimate"] = profile["log_estimate"] * (1 / math.log(2) / _TIME_BITS)
    class_rank_s = rank_s(head["rules"], profiles, profiles[kind["size_class"]], reached)
    out["log_class_rank"] = _log_time(class_rank_s)
    out["log_last_duration"] = _log_time(profile["last_duration_s"])
    out["history"] = _log_count(profile["history"])
    out["user_waiting"] = _log_count(float(user["waiting"]))
    out["user_running"] = _log_count(float(user["running"]))
    out["sibling_progress"] = _log_time(sibling_s if sibling_s < np.inf else 0.0)
    return key_bits


@subkernel
def _plan(
    cluster: Cluster, planner: Planner, items: Array, kind: Record, plan: Record, out: Record
) -> None:
    now_s, own, num_nodes = (
        cluster.head["now_s"],
        items[plan["first_item"] :],
        kind["shape"]["num_nodes"],
    )
    victims = own[num_nodes : num_nodes + plan["num_victims"]]
    highest_s, least_s, shortest_s, waited_s = 0.0, np.inf, np.inf, 0.0
    for node in own[:num_nodes]:
        for tenant in planner.tenants[planner.hosts[node]["first"] : planner.hosts[node]["end"]]:
            stays = True
            for index in victims:
                stays &= index != tenant["job"]
            highest_s = max(highest_s, cluster.jobs[tenant["job"]]["rank_s"] * stays)
    for index in victims:
        job = cluster.jobs[index]
        made_s = progress_s(job, now_s)
        least_s, shortest_s = min(least_s, made_s), min(shortest_s, now_s - resumes_at_s(job))
        waited_s = max(waited_s, now_s - job["submit_s"] - made_s)
    out["preempts"] = len(victims) > 0
    out["gpus_left"] = _log_count(plan["gpus_left"])
    out["node_rank"], out["is_alone"] = _log_time(highest_s), highest_s == 0
    out["victims"] = _log_count(float(len(victims)))
    out["victim_progress"] = _log_time(least_s if len(victims) else 0.0)
    out["victim_stint"] = _log_time(shortest_s if len(victims) else 0.0)
    out["victim_waited"] = _log_time(waited_s)
    out["movable"], out["fill"] = plan["movable"], _log_count(plan["fill"])
    out["surplus"] = math.copysign(_log_count(abs(plan["surplus"])), plan["surplus"])


@subkernel
def _merit(key_bits: float, size_bits: float, plan: Record, out: Record) -> None:
    merit = (_LAST_KEY_BITS - key_bits) / _KEY_BITS_PER_MERIT
    if plan["num_victims"] > 0:
        value_bits = size_bits - key_bits
        worth_bits = value_bits + _bits(plan["worth_per_value"] / _BREAK_EVEN_WORTH)
        advantage_bits = clip(value_bits - _bits(plan["cost"]), _LIMIT)
        merit = max(min(merit, worth_bits), _LEAST_MERIT)
        out["advantage"] = advantage_bits / _COUNT_BITS
        out["shortfall"] = max(_AMPLE_ADVANTAGE_BITS - advantage_bits, 0.0) / _COUNT_BITS
    out["merit"] = merit


@subkernel
def _extras(
    cluster: Cluster, items: Array, offer: Record, extras: tuple[bool, bool, bool], out: Array
) -> None:
    kind = cluster.kinds[cluster.jobs[offer["job"]]["kind"]]
    has_priorities, has_quotas, has_racks = extras
    if has_priorities:
        out[0] = _bits(kind["weight"]) / _COUNT_BITS
    if has_quotas:
        out[int(has_priorities)] = not is_within_quota(cluster.groups, kind, kind["gpu"])
    if has_racks:
        nodes = items[offer["first_item"] :][: kind["shape"]["num_nodes"]]
        out[-1] = min(count_racks(nodes, cluster.head["rules"]["nodes_per_rack"]) - 1, _LIMIT)


@subkernel
def _context(head: Record, nodes: Array, blocked_key: float, context: Array) -> None:
    out, gpus, empty = context[:_CONTEXT_END].view(_CONTEXT)[0], head["gpu"] / WHOLE, 0
    for node in nodes:
        empty += node["num_parts"] == 0
    out["free_gpus"] = head["gpu_free"] / head["gpu"]
    out["empty_nodes"] = (empty - head["nodes_down"]) / len(nodes)
    out["queue_length"] = _bits(1 + head["num_waiting"] / gpus)
    out["gpu_waiting"] = _bits(1 + head["gpu_waiting"] / head["gpu"])
    out["running_jobs"] = _bits(1 + head["num_running"] / gpus)
    out["blocked_key"] = _bits(min(blocked_key, 4.0**_TIME_BITS)) / _TIME_BITS
    if len(context) > _CONTEXT_END:
        context[-1] = head["nodes_down"] / len(nodes)


@subkernel
def _log_time(seconds: float) -> float:
    return _bits(1 + seconds) * (1 / _TIME_BITS)


@subkernel
def _log_count(count: float) -> float:
    return _bits(1 + count) * (1 / _COUNT_BITS)


@subkernel
def _bits(amount: float) -> float:
    return float(np.log2(np.float32(amount)))
