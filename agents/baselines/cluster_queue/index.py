"""Schedulers that go by a key, and pre-empt where a job is worth far more than its victims."""

import numpy as np
from pydantic import Field, create_model

from rackgym.agents.policy import Policy
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.sim.cluster_queue.cohorts import sort_by_key
from rackgym.sim.cluster_queue.decisions import carry_out, wait_for_news
from rackgym.sim.cluster_queue.dynamics import progress_s, resumes_at_s
from rackgym.sim.cluster_queue.plans import (
    FIRST,
    Planner,
    appraise,
    assess,
    forget_plans,
    has_plan,
    line_up,
)
from rackgym.sim.cluster_queue.state import BIN_EDGES_S, RUNNING, Cluster
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import inlined, kernel, subkernel
from rackgym.sim.core.options import Options

GITTINS, ATTAINED, REMAINING = range(3)
_ATTAINED_OFFSET_S, _REMAINING_OFFSET_S = 256, 600


def margin(default: float) -> type[Options]:
    """Settings that hold only `margin`."""
    meaning = "A job pre-empts others only if it is worth over this many times their value."
    field = Field(default, ge=1, description=meaning)
    return create_model("Margin", __base__=Options, margin=(float, field))


class Indexed(Policy):
    """Starts the job with the lowest key that fits or is worth its victims, again and again."""

    task: SchedulingTask

    def __init__(self, task: SchedulingTask, key: int, margin: float, moves: bool) -> None:
        """With `moves`, it weighs both plans by their worth. Otherwise the first, by its cost."""
        super().__init__(task)
        self._rule = key, float(margin), moves

    def play(self, slots: Array) -> None:
        state, planner = self.task.simulator.state, self.task.simulator.planner
        for slot in slots:
            _play(self.task.cluster(slot), planner, state.plan_items[slot], *self._rule)


@kernel
def _play(
    cluster: Cluster, planner: Planner, items: Array, key: int, margin: float, moves: bool
) -> None:
    head = cluster.head
    while not head["finished"]:
        appraise(cluster)
        if key != GITTINS:
            _reappraise(cluster, key)
        sort_by_key(head, cluster.cohorts)
        line_up(cluster, planner)
        if not _start_one(cluster, planner, items, margin, moves) or head["num_waiting"] == 0:
            wait_for_news(cluster)


@inlined
def _start_one(
    cluster: Cluster, planner: Planner, items: Array, margin: float, moves: bool
) -> bool:
    longest_plan = len(planner.hosts) + len(planner.tenants)
    for cohort in cluster.cohorts[: cluster.head["num_cohorts"]]:
        if cluster.head["num_plan_items"] + 2 * longest_plan > len(items):
            forget_plans(cluster.head, planner)
        kind_index, kind = cohort["kind"], cluster.kinds[cohort["kind"]]
        value, best, best_worth = kind["size"] / cohort["key"], NONE, margin
        for way in range(1 + moves):
            if not has_plan(cluster, planner, items, kind_index, way):
                break
            plan = planner.plans[kind_index, way]
            if plan["num_victims"] == 0:
                best = FIRST
                break
            if moves and not plan["is_assessed"]:
                assess(cluster, planner, items, kind, plan)
            worth = value * plan["worth_per_value"] if moves else value / plan["cost"]
            if worth > best_worth:
                best, best_worth = way, worth
        if best != NONE:
            plan = planner.plans[kind_index, best]
            carry_out(cluster, cohort["leader"], items[plan["first_item"] :], plan["num_victims"])
            return True
    return False


@subkernel
def _reappraise(cluster: Cluster, key: int) -> None:
    """Replace the Gittins keys and values."""
    head, jobs, kinds = cluster.head, cluster.jobs, cluster.kinds
    for index in cluster.running[: head["num_running"]]:
        job, kind = jobs[index], kinds[jobs[index]["kind"]]
        job["value"] = kind["size"] / _key(job, kind, head["now_s"], key)
    for cohort in cluster.cohorts[: head["num_cohorts"]]:
        cohort["key"], index = np.inf, cohort["oldest"]
        while index != NONE:
            own = _key(jobs[index], kinds[cohort["kind"]], head["now_s"], key)
            if own < cohort["key"]:
                cohort["key"], cohort["leader"] = own, index
            index = jobs[index]["next"] if key == REMAINING else NONE


@subkernel
def _key(job: Record, kind: Record, now_s: float, key: int) -> float:
    if key == ATTAINED:
        return float((BIN_EDGES_S[job["bin"]] + _ATTAINED_OFFSET_S) * kind["size"] / kind["weight"])
    return float((remaining_s(job, now_s) + _REMAINING_OFFSET_S) * kind["key_scale"])


@subkernel
def remaining_s(job: Record, now_s: float) -> float:
    """What only an oracle knows: the rest of a job's duration, and of its restart."""
    restart_s = max(resumes_at_s(job) - now_s, 0.0) if job["status"] == RUNNING else job["debt_s"]
    return float(job["duration_s"] - progress_s(job, now_s) + restart_s)
