"""Plans: the nodes that a waiting job would take, and the running jobs that would make way.

A plan depends only on the job's kind and on the running jobs' values, so each decision makes it
once. Its nodes and then its victims are written to a list of `items`.
"""

from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.nodes import fits
from rackgym.sim.cluster.state import NODE, WHOLE
from rackgym.sim.cluster_queue.dynamics import DOWN, catch_up, may_preempt
from rackgym.sim.cluster_queue.placement import (
    best_fit,
    count_racks,
    devices_for,
    fewest_racks,
    has_room,
    release,
    take,
)
from rackgym.sim.cluster_queue.prediction import rank_s
from rackgym.sim.cluster_queue.state import Cluster
from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import inlined, kernel, subkernel

FIRST, ALTERNATIVE = range(2)
"""For a job that does not fit, these pre-empt the least value and the fewest GPUs."""
_MOVED_DISCOUNT = 0.9
_STAYS, _PICKED, _GONE = range(3)

PLAN = record_type(
    round=np.int64,  # in which it was made
    exists=np.bool_,
    is_assessed=np.bool_,
    first_item=np.int64,
    num_victims=np.int64,
    cost=np.float64,  # the victims' value
    # What `assess` adds.
    gpus_left=np.float64,  # on each of its nodes
    movable=np.float64,
    surplus=np.float64,
    fill=np.float64,
    worth_per_value=np.float64,
    candidate=np.int64,  # the first that has it; for an env to fill
)
TENANT = record_type(  # A running job on one node.
    job=np.int64,
    value=np.float64,
    density=np.float64,  # value per GPU
    job_gpu=np.int64,
    cpu=np.int32,
    memory=np.int32,
    gpu=np.int32,
    share=np.int32,
    device_bits=np.int32,
    kind=np.int32,
    is_protected=np.bool_,
    fate=np.int8,
    order=(np.int32, 2),  # which of the node's tenants goes in this place, for each plan
)
HOST = record_type(  # A node's tenants, and what making room there would take.
    first=np.int64,
    end=np.int64,
    most_gpu=np.int64,  # that would be free without its unprotected tenants
    num_orders=np.int64,  # into which they have been sorted
    has_sharers=np.bool_,
    is_open=np.bool_,  # to the plan that is being made
    is_stale=np.bool_,
    price=np.float64,  # by the plan's own measure; infinite if it cannot be done
    cost=np.float64,
    gpu_left=np.int64,
)


class Planner(NamedTuple):
    """Scratch space, which every slot of a simulator uses in turn."""

    rounds: Array  # one counter, which tells fresh plans from old ones
    plans: Array  # [kind, FIRST or ALTERNATIVE]
    hosts: Array
    tenants: Array
    trial: Array  # nodes to try things on
    spare: Array  # node indices

    @classmethod
    def of_size(cls, num_kinds: int, num_nodes: int, num_tenants: int) -> "Planner":
        """For so many parts running at once."""
        return cls(
            np.zeros(1, np.int64),
            np.zeros((num_kinds, 2), PLAN),
            np.zeros(num_nodes, HOST),
            np.zeros(num_tenants, TENANT),
            np.zeros(num_nodes, NODE),
            np.zeros(num_nodes, np.int64),
        )


@subkernel
def appraise(cluster: Cluster) -> None:
    """Give the running jobs their Gittins rank and value, and the cohorts their key."""
    head, rules, profiles = cluster.head, cluster.head["rules"], cluster.profiles
    for index in cluster.running[: head["num_running"]]:
        job = cluster.jobs[index]
        catch_up(job, head["now_s"])
        kind = cluster.kinds[job["kind"]]
        job["rank_s"] = rank_s(rules, profiles, profiles[job["profile"]], job["bin"])
        job["value"] = kind["size"] / (job["rank_s"] * kind["key_scale"])
    for cohort in cluster.cohorts[: head["num_cohorts"]]:
        rank = rank_s(rules, profiles, profiles[cohort["profile"]], cohort["bin"])
        cohort["key"] = rank * cluster.kinds[cohort["kind"]]["key_scale"]
        cohort["leader"] = cohort["oldest"]


@subkernel
def forget_plans(head: Record, planner: Planner) -> None:
    """Free their items."""
    planner.rounds[0] += 1
    head["num_plan_items"] = 0


@subkernel
def line_up(cluster: Cluster, planner: Planner) -> None:
    """Begin a round of planning, with a list of each node's running jobs."""
    head, hosts, count = cluster.head, planner.hosts, 0
    forget_plans(head, planner)
    for place, node in enumerate(cluster.nodes):
        host = hosts[place]
        host["first"] = host["end"] = count
        host["most_gpu"], host["has_sharers"], host["num_orders"] = node["gpu_free"], False, 0
        count += node["num_parts"]
    for index in cluster.running[: head["num_running"]]:
        job = cluster.jobs[index]
        kind = cluster.kinds[job["kind"]]
        shape = kind["shape"]
        for offset in range(shape["num_nodes"]):
            part = cluster.parts[job["first_part"] + offset]
            host = hosts[part["node"]]
            tenant = planner.tenants[host["end"]]
            tenant["job"], tenant["kind"], tenant["job_gpu"] = index, job["kind"], kind["gpu"]
            tenant["value"], tenant["density"] = job["value"], job["value"] / kind["size"]
            tenant["cpu"], tenant["memory"] = shape["cpu"], shape["memory"]
            tenant["gpu"], tenant["share"] = shape["gpu"], shape["share"]
            tenant["device_bits"], tenant["fate"] = part["device_bits"], _STAYS
            tenant["is_protected"] = job["protected_until_s"] > head["now_s"]
            host["has_sharers"] |= 0 < shape["share"] < WHOLE
            host["most_gpu"] += shape["gpu"] * (not tenant["is_protected"])
            host["end"] += 1


@kernel
def make_plan(cluster: Cluster, planner: Planner, items: Array, kind_index: int, way: int) -> None:
    """Fill `planner.plans[kind_index, way]`. The alternative needs the first plan to exist."""
    head, kind = cluster.head, cluster.kinds[kind_index]
    plan, first = planner.plans[kind_index, way], planner.plans[kind_index, FIRST]
    plan["round"], plan["first_item"] = planner.rounds[0], head["num_plan_items"]
    plan["num_victims"], plan["cost"], plan["is_assessed"] = 0, 0.0, False
    own, num_nodes = items[plan["first_item"] :], kind["shape"]["num_nodes"]
    if way == FIRST and best_fit(cluster.nodes, kind["shape"], own[:num_nodes]) == num_nodes:
        plan["exists"] = True
    elif way == ALTERNATIVE and first["num_victims"] == 0:
        plan["exists"] = _place_otherwise(cluster, planner, kind["shape"], own[:num_nodes])
    else:
        is_open = head["rules"]["preemption"] and (way == FIRST or head["gpu_free"] > 0)
        plan["exists"] = is_open and _make_way(cluster, planner, kind, way, plan, own)
    size = num_nodes + plan["num_victims"]
    if way == ALTERNATIVE and plan["exists"] and plan["num_victims"] == first["num_victims"]:
        theirs = items[first["first_item"] :]
        if plan["num_victims"] > 0:
            plan["exists"] = not _are_among(own[num_nodes:size], theirs[num_nodes:size])
        else:
            per_rack = head["rules"]["nodes_per_rack"]
            racks = count_racks(own[:size], per_rack), count_racks(theirs[:size], per_rack)
            plan["exists"] = own[0] != theirs[0] if size == 1 else racks[0] < racks[1]
    head["num_plan_items"] += size * plan["exists"]


@inlined
def has_plan(cluster: Cluster, planner: Planner, items: Array, kind_index: int, way: int) -> bool:
    """Whether this plan exists. It is made if this round has not asked for it yet."""
    plan = planner.plans[kind_index, way]
    if plan["round"] != planner.rounds[0]:
        make_plan(cluster, planner, items, kind_index, way)
    return bool(plan["exists"])


@kernel
def assess(cluster: Cluster, planner: Planner, items: Array, kind: Record, plan: Record) -> None:
    """Work out what else a plan would lead to."""
    shape, own = kind["shape"], items[plan["first_item"] :]
    nodes = own[: shape["num_nodes"]]
    victims = own[len(nodes) : len(nodes) + plan["num_victims"]]
    plan["is_assessed"], plan["movable"], plan["surplus"], plan["fill"] = True, 0.0, 0.0, 0.0
    after = cluster.nodes
    if len(victims):
        after, surplus = planner.trial[: len(after)], -kind["gpu"]
        copy_nodes(cluster.nodes, after)
        for index in victims:
            victim = cluster.kinds[cluster.jobs[index]["kind"]]
            release_job(after, cluster.parts, cluster.jobs[index], victim["shape"])
            surplus += victim["gpu"]
        plan["surplus"] = surplus / WHOLE
        plan["fill"] = min(max(surplus, 0), _gpu_within(cluster, kind, surplus)) / WHOLE
        plan["fill"] /= kind["size"]
    gpu_free = 0
    for node in nodes:
        gpu_free += after[node]["gpu_free"]
    plan["gpus_left"] = (gpu_free - kind["gpu"]) / WHOLE / len(nodes)
    if len(victims):
        _try_on(after, shape, nodes)
        left = cluster.head["gpu_free"] + round(plan["surplus"] * WHOLE)
        for index in victims:
            job = cluster.jobs[index]
            victim = cluster.kinds[job["kind"]]
            refuge = planner.spare[: victim["shape"]["num_nodes"]]
            if victim["gpu"] <= left and best_fit(after, victim["shape"], refuge) == len(refuge):
                _try_on(after, victim["shape"], refuge)
                plan["movable"] += job["value"] / plan["cost"]
                left -= victim["gpu"]
        loss = plan["cost"] * (1 - _MOVED_DISCOUNT * plan["movable"])
        plan["worth_per_value"] = (1 + plan["fill"]) / loss


@subkernel
def has_move(cluster: Cluster, planner: Planner) -> bool:
    """Whether any waiting job has a plan. It is far quicker than making one."""
    head, cohorts = cluster.head, cluster.cohorts[: cluster.head["num_cohorts"]]
    for cohort in cohorts:
        kind = cluster.kinds[cohort["kind"]]
        if kind["gpu"] <= head["gpu_free"] and has_room(cluster.nodes, kind["shape"]):
            return True
    most_gpu = head["gpu_free"]
    for index in cluster.running[: head["num_running"]]:
        job = cluster.jobs[index]
        most_gpu += cluster.kinds[job["kind"]]["gpu"] * (job["protected_until_s"] <= head["now_s"])
    planner.rounds[0] += 1
    for cohort in cohorts[: len(cohorts) * head["rules"]["preemption"]]:
        kind, tried = cluster.kinds[cohort["kind"]], planner.plans[cohort["kind"], FIRST]
        if kind["gpu"] <= most_gpu and tried["round"] != planner.rounds[0]:
            tried["round"] = planner.rounds[0]
            if _can_make_way(cluster, kind, planner.trial[: len(cluster.nodes)]):
                return True
    return False


@subkernel
def _can_make_way(cluster: Cluster, kind: Record, trial: Array) -> bool:
    head, gpu_free = cluster.head, cluster.head["gpu_free"]
    copy_nodes(cluster.nodes, trial)
    for index in cluster.running[: head["num_running"]]:
        job = cluster.jobs[index]
        victim = cluster.kinds[job["kind"]]
        if job["protected_until_s"] <= head["now_s"] and may_preempt(cluster.groups, kind, victim):
            release_job(trial, cluster.parts, job, victim["shape"])
            gpu_free += victim["gpu"]
            if kind["gpu"] <= gpu_free and has_room(trial, kind["shape"]):
                return True
    return False


@subkernel
def copy_nodes(nodes: Array, trial: Array) -> None:
    """Into `trial`."""
    for place in range(len(nodes)):
        trial[place] = nodes[place]


@subkernel
def release_job(nodes: Array, parts: Array, job: Record, shape: Record) -> None:
    """Free all that a running job holds, on a copy of the nodes."""
    for part in parts[job["first_part"] : job["first_part"] + shape["num_nodes"]]:
        release(nodes[part["node"]], shape, part["device_bits"])


@subkernel
def _try_on(trial: Array, shape: Record, nodes: Array) -> None:
    for node in nodes:
        take(trial[node], shape, devices_for(trial[node], shape))


@subkernel
def _gpu_within(cluster: Cluster, kind: Record, most_gpu: int) -> int:
    """What the waiting jobs of up to `most_gpu` ask for, less one job of this kind."""
    total = -kind["gpu"] * (kind["gpu"] <= most_gpu)
    for cohort in cluster.cohorts[: cluster.head["num_cohorts"] if most_gpu > 0 else 0]:
        gpu = cluster.kinds[cohort["kind"]]["gpu"]
        total += cohort["count"] * gpu * (gpu <= most_gpu)
    return int(total)


@subkernel
def _place_otherwise(cluster: Cluster, planner: Planner, shape: Record, nodes: Array) -> bool:
    """A gang takes the fewest racks, where they matter. Other jobs join the highest rank."""
    rules, highest_s = cluster.head["rules"], 0.0
    if len(nodes) > 1:
        if rules["cross_rack_slowdown"] > 1:
            fewest_racks(cluster.nodes, shape, rules["nodes_per_rack"], nodes)
        return bool(rules["cross_rack_slowdown"] > 1)
    for place, node in enumerate(cluster.nodes):
        if fits(node, shape):
            for each in range(planner.hosts[place]["first"], planner.hosts[place]["end"]):
                rank = cluster.jobs[planner.tenants[each]["job"]]["rank_s"]
                if rank > highest_s:
                    nodes[0], highest_s = place, rank
    return highest_s > 0


@subkernel
def _make_way(
    cluster: Cluster, planner: Planner, kind: Record, way: int, plan: Record, items: Array
) -> bool:
    """For each part in turn, clear the cheapest node. A victim frees all its nodes."""
    hosts, tenants = planner.hosts[: len(cluster.nodes)], planner.tenants
    num_nodes, best = kind["shape"]["num_nodes"], 0
    num_open = 0
    for host in hosts:
        host["is_open"], host["is_stale"] = host["most_gpu"] >= kind["shape"]["gpu"], True
        num_open += host["is_open"]
    if num_open < num_nodes:
        return False
    victims = items[num_nodes:]
    for part in range(num_nodes):
        best = NONE
        for place, host in enumerate(hosts):
            if not host["is_open"]:
                continue
            if host["is_stale"]:
                own = tenants[host["first"] : host["end"]]
                _price(cluster.nodes[place], host, own, kind, way, cluster.kinds, cluster.groups)
            if host["price"] < np.inf and (best == NONE or _is_cheaper(host, hosts[best])):
                best = place
        if best == NONE:
            break
        items[part], hosts[best]["is_open"] = best, False
        for tenant in tenants[hosts[best]["first"] : hosts[best]["end"]]:
            if tenant["fate"] == _PICKED:
                victims[plan["num_victims"]] = tenant["job"]
                plan["num_victims"] += 1
                plan["cost"] += tenant["value"]
                if part + 1 < num_nodes:
                    _set_fate(cluster, planner, tenant["job"], _GONE)
    for index in victims[: plan["num_victims"] if num_nodes > 1 else 0]:
        _set_fate(cluster, planner, index, _STAYS)
    return bool(best != NONE)


@subkernel
def _set_fate(cluster: Cluster, planner: Planner, index: int, fate: int) -> None:
    job = cluster.jobs[index]
    for offset in range(cluster.kinds[job["kind"]]["shape"]["num_nodes"]):
        host = planner.hosts[cluster.parts[job["first_part"] + offset]["node"]]
        host["is_stale"] = True
        for tenant in planner.tenants[host["first"] : host["end"]]:
            if tenant["job"] == index:
                tenant["fate"] = fate


@subkernel
def _price(
    node: Record, host: Record, tenants: Array, kind: Record, way: int, kinds: Array, groups: Array
) -> None:
    """Pick tenants in the plan's order until one part fits, then spare those not needed."""
    shape = kind["shape"]
    host["is_stale"], host["price"], host["cost"] = False, np.inf, 0.0
    if node["cpu_free"] == DOWN or shape["models"] >> node["model"] & 1 == 0:
        return
    while host["num_orders"] <= way:
        _sort(tenants, host["num_orders"])
        host["num_orders"] += 1
    room = (  # What would be left.
        node["cpu_free"] - shape["cpu"],
        node["memory_free"] - shape["memory"],
        node["gpu_free"] - shape["gpu"],
    )
    for tenant in tenants:
        if tenant["fate"] == _GONE:
            room = _with(room, tenant, 1)
        else:
            tenant["fate"] = _STAYS
    tried = 0
    while not _suffices(room, node, host, tenants, shape):
        if tried == len(tenants):
            return
        tenant = tenants[tenants[tried]["order"][way]]
        tried += 1
        is_open = tenant["fate"] == _STAYS and not tenant["is_protected"]
        if is_open and may_preempt(groups, kind, kinds[tenant["kind"]]):
            tenant["fate"], room = _PICKED, _with(room, tenant, 1)
    victim_gpu = 0
    for place in range(tried - 1, -1, -1):
        tenant = tenants[tenants[place]["order"][way]]
        if tenant["fate"] == _PICKED:
            tenant["fate"] = _STAYS
            if _suffices(_with(room, tenant, -1), node, host, tenants, shape):
                room = _with(room, tenant, -1)
            else:
                tenant["fate"] = _PICKED
                host["cost"] += tenant["value"]
                victim_gpu += tenant["job_gpu"]
    host["price"], host["gpu_left"] = host["cost"] if way == FIRST else victim_gpu, room[2]


@subkernel
def _with(room: tuple[int, int, int], tenant: Record, sign: int) -> tuple[int, int, int]:
    cpu, memory, gpu = room
    return cpu + sign * tenant["cpu"], memory + sign * tenant["memory"], gpu + sign * tenant["gpu"]


@subkernel
def _suffices(
    room: tuple[int, int, int], node: Record, host: Record, tenants: Array, shape: Record
) -> bool:
    """Sums decide, unless jobs share devices."""
    if room[0] | room[1] | room[2] < 0:
        return False
    if not host["has_sharers"]:
        return True
    missing = shape["devices"]
    for device in range(node["devices"]):
        free = node["share_free"][device]
        for tenant in tenants:
            is_freed = tenant["fate"] != _STAYS and tenant["device_bits"] >> device & 1 == 1
            free += tenant["share"] * is_freed
        missing -= free >= shape["share"]
    return bool(missing <= 0)


@subkernel
def _is_cheaper(host: Record, other: Record) -> bool:
    if host["price"] != other["price"]:
        return bool(host["price"] < other["price"])
    if host["cost"] != other["cost"]:
        return bool(host["cost"] < other["cost"])
    return bool(host["gpu_left"] < other["gpu_left"])


@subkernel
def _sort(tenants: Array, way: int) -> None:
    """By value per GPU, and for the alternative first by size. On ties the later job goes first."""
    for last, new in enumerate(tenants):
        place = last
        while place > 0:
            other = tenants[tenants[place - 1]["order"][way]]
            if way == ALTERNATIVE and new["job_gpu"] != other["job_gpu"]:
                if new["job_gpu"] > other["job_gpu"]:
                    break
            elif new["density"] > other["density"]:
                break
            tenants[place]["order"][way] = tenants[place - 1]["order"][way]
            place -= 1
        tenants[place]["order"][way] = last


@subkernel
def _are_among(these: Array, those: Array) -> bool:
    found = 0
    for this in these:
        for that in those:
            found += this == that
    return found == len(these)
