"""Candidates, features, rewards, metrics and baselines against the plain model, rule by rule."""

import math

import numpy as np
import pytest

from tests.cluster_queue.plain_policies import STEPS
from tests.cluster_queue.rig import BUSY, VARIANTS, begun, job_table, plain_twin, played
from tests.features import close_to

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar")


def log_time(seconds):
    return math.log2(1 + seconds) / 16


def log_count(count):
    return math.log2(1 + count) / 4


def candidate_features(cluster, job, nodes, victims, is_alternative):
    predictor, now, key = cluster.predictor, cluster.now, cluster.key(job)
    staying = [o for o in cluster.running if set(o.nodes) & set(nodes) and o not in victims]
    siblings = [other.progress for other in cluster.running if other.profile == job.profile]
    merit, advantage = (25 - math.log2(key)) / 4, 0
    movable = surplus = fill = 0
    if victims:
        cost, movable, surplus, fill, worth = cluster.assess(job, nodes, victims)
        merit = max(min(merit, math.log2(worth / 24)), -2)
        advantage = math.log2(cluster.value(job) / cost)
    left = (sum(cluster.free(victims)[node] for node in nodes) - job.gpus) / len(nodes)
    return {
        "merit": merit,
        "log_key": math.log2(key) / 16,
        "log_gpus": log_count(job.gpus),
        "gpu_share": job.gpus / (cluster.size * len(cluster.all_nodes)),
        "log_progress": log_time(job.progress),
        "log_waited": log_time(now - job.submit - job.progress),
        "log_age": log_time(now - job.submit),
        "was_preempted": job.preemptions > 0,
        "log_estimate": math.log2(predictor.estimate(job)) / 16,
        "log_class_rank": log_time(predictor.rank(job, knows_user=False)),
        "log_last_duration": log_time(predictor.last[job.profile]),
        "history": log_count(sum(predictor.counts[job.profile])),
        "user_waiting": log_count(sum(other.user == job.user for other in cluster.waiting)),
        "user_running": log_count(sum(other.user == job.user for other in cluster.running)),
        "sibling_progress": log_time(min(siblings, default=0)),
        "preempts": bool(victims),
        "is_alternative": is_alternative,
        "gpus_left": log_count(left),
        "node_rank": log_time(max(map(predictor.rank, staying), default=0)),
        "is_alone": not staying,
        "advantage": advantage / 4,
        "shortfall": max(5 - advantage, 0) / 4 * bool(victims),
        "victims": log_count(len(victims)),
        "victim_progress": log_time(min((v.progress for v in victims), default=0)),
        "victim_stint": log_time(min((v.stint / v.speed for v in victims), default=0)),
        "victim_waited": log_time(max((now - v.submit - v.progress for v in victims), default=0)),
        "movable": movable,
        "surplus": math.copysign(log_count(abs(surplus)), surplus),
        "fill": log_count(fill),
        "is_wait": 0,
        "priority": math.log2(cluster.weight(job)) / 4,
        "over_quota": cluster.is_over_quota(job, job.gpus),
        "racks": cluster.racks(nodes) - 1,
    }


def context_features(cluster):
    free, num_nodes = cluster.free(), len(cluster.all_nodes)
    gpus = cluster.size * num_nodes
    blocked = [cluster.key(job) for job in cluster.waiting if not cluster.best_fit(job, free)]
    return {
        "free_gpus": sum(free.values()) / gpus,
        "empty_nodes": list(free.values()).count(cluster.size) / num_nodes,
        "queue_length": math.log2(1 + len(cluster.waiting) / gpus),
        "gpu_waiting": math.log2(1 + sum(job.gpus for job in cluster.waiting) / gpus),
        "running_jobs": math.log2(1 + len(cluster.running) / gpus),
        "blocked_key": math.log2(min(blocked, default=2**32)) / 16,
        "nodes_down": len(cluster.down) / num_nodes,
    }


def assert_features(row, names, expected):
    assert dict(zip(names, row.tolist(), strict=True)) == close_to({n: expected[n] for n in names})


@pytest.mark.parametrize(("number", "variant"), list(enumerate(VARIANTS)))
def test_every_step_is_the_plain_model_s(number, variant):
    task = begun(number, **BUSY | {"num_jobs": 40} | VARIANTS[variant])
    cluster, slots, generator = plain_twin(task), task.all_slots, np.random.default_rng(0)
    seen, last = np.zeros(len(task.candidate_features), bool), task.choice_shape[0] - 1
    while not cluster.is_over:
        observation = task.observe(slots)
        rows, mask = observation["candidates"][0], observation["action_mask"][0]
        moves = {
            2 * place + way: (job, *plan)
            for place, (job, plans) in enumerate(cluster.offers())
            for way, plan in enumerate(plans)
        }
        assert list(np.flatnonzero(mask)) == [*moves, *[last] * bool(cluster.running)]
        for index, move in moves.items():
            expected = candidate_features(cluster, *move, index % 2)
            assert_features(rows[index], task.candidate_features, expected)
        assert_features(observation["context"][0], task.context_features, context_features(cluster))
        assert task.returns()[0] == pytest.approx(-cluster.lost / 3600)
        seen |= rows.any(axis=0)

        merits = task.by_name(rows, observation["context"])[0]["merit"]
        action = np.where(mask, merits + generator.gumbel(0, 0.8, len(mask)), -np.inf).argmax()
        task.step(slots, [action])
        cluster.wait(cluster.wake()) if action == last else cluster.start(*moves[action])
        while not (cluster.is_over or any(map(cluster.plans, cluster.waiting))):
            cluster.wait(cluster.wake())
    assert task.simulator.finished()[0]
    assert list(job_table(task)["end_s"]) == pytest.approx([job.end for job in cluster.jobs])
    optional = {"priorities": "priority", "quotas": "over_quota", "racks": "racks"}
    added = dict(zip(task.candidate_features, seen, strict=True)).items()
    assert [(n, used) for n, used in added if n in optional.values()] == (
        [(optional[variant], True)] if variant in optional else []
    )
    assert ("nodes_down" in task.context_features) == bool(+cluster.failures)


@pytest.mark.parametrize(
    ("policy", "variant"),
    [(policy, "usual") for policy in STEPS]
    + [("gittins", variant) for variant in ("no pre-emption", "priorities", "quotas")]
    + [("gittins-move", "racks"), ("las", "failures")],
)
def test_baseline_is_its_plain_statement(policy, variant):
    task = played(policy, 3, **BUSY | VARIANTS[variant])
    cluster = plain_twin(task)
    while not cluster.is_over:
        STEPS[policy](cluster)
    table = job_table(task)
    assert list(table["end_s"]) == pytest.approx([job.end for job in cluster.jobs])
    assert list(table["preemptions"]) == [job.preemptions for job in cluster.jobs]
