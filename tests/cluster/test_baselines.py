"""Every placement baseline, decision by decision, against its rule in plain Python."""

import math
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import kstest

import rackgym
from rackgym.agents.baselines import baselines_of
from tests.cluster.plain import Job, Node

ENV = "cluster-fill-v0"
KINDS = [  # Each is over 5 % of the jobs, so all of them are typical.
    Job(6000, 8192, 0, 0),
    Job(2000, 8192, 1, 250),
    Job(4000, 16384, 1, 470),
    Job(9000, 16384, 1, 810),
    Job(8000, 32768, 1, 1000),
    Job(16000, 16384, 1, 1000),
    Job(20000, 65536, 2, 1000),
    Job(32000, 131072, 4, 1000),
]
TYPICAL = [(job, 1) for job in KINDS]


def shares(job):
    return 0 < job.share < 1000


def idle(node):
    return node.free.count(1000)


def fgd_choice(job, node):
    """The best score, and the first devices that reach it."""

    def score(devices):
        after = deepcopy(node)
        after.change(job, devices, -1)
        gain = node.fragmentation(TYPICAL) - after.fragmentation(TYPICAL)
        return int(100 / (1 + math.exp(-gain / 1000)))

    single = [[device] for device, free in enumerate(node.free) if free >= job.share]
    devices = max(single if shares(job) else [node.tightest(job)], key=score)
    return score(devices), devices


def best_fit(job, node, **_):
    cpu, gpu = node.cpu - job.cpu, sum(node.free) - job.devices * job.share
    return math.floor(100 * (1 - (cpu / 128_000 + gpu / 8000) / 2))


def dot_prod(job, node, **_):
    cpu = node.cpu / 128_000 * (job.cpu / 128_000)
    gpu = sum(node.free) / 8000 * (job.devices * job.share / 8000)
    return math.floor(100 * (1 - (cpu + gpu) / 2))


def gpu_packing(job, node, **_):
    if not job.devices:
        return 0
    if idle(node) == len(node.free):
        return max(33 - len(node.free), len(node.free))
    free = node.free[node.tightest(job)[0]]
    return 100 - free // 100 if free < 1000 else max(50 - job.devices, 33)


def gpu_clustering(job, node, running, **_):
    if not job.devices:
        return 0
    own, *others = ["part" if shares(j) else j.devices for j in (job, *running) if j.devices]
    base = 25 if not others else 75 if set(others) == {own} else 50 if own in others else 0
    return base + math.floor(25 * (8000 - sum(node.free)) / 8000)


def hops(job, node, **_):
    fragment = node.free[node.tightest(job)[0]] if shares(job) else idle(node)
    return -fragment if job.devices else 0, -sum(node.free)


SCORES = {  # The highest wins, and the earliest node on ties.
    "fgd": lambda job, node, **_: fgd_choice(job, node)[0],
    "best-fit": best_fit,
    "dot-prod": dot_prod,
    "gpu-packing": gpu_packing,
    "gpu-clustering": gpu_clustering,
    "elasticflow": lambda job, node, **_: (-idle(node), -sum(node.free)),
    "rp": lambda job, node, reserved, **_: (reserved == (job.devices > 1), -sum(node.free)),
    "hops": hops,
}


def decisions(tmp_path, name, episodes):
    """The view at each of a baseline's decisions, whether it is the first, and the node taken."""
    rows = [f"{job.cpu},{job.memory},{job.devices},{job.share}" for job in KINDS]
    (tmp_path / "jobs.csv").write_text("\n".join(["cpu_milli,memory_mib,num_gpu,gpu_milli", *rows]))
    env = gym.make(ENV, trace=tmp_path / "jobs.csv", num_node=12, **baselines_of(ENV)[name].method)
    policy = rackgym.make_policy(name, env)
    for seed in range(episodes):
        (observation, info), is_first = env.reset(seed=seed), True
        while np.isnan(info["return"]):
            action = policy(observation)
            yield env.unwrapped.task.view(0), is_first, action
            (observation, *_, info), is_first = env.step(action), False


def free_shares(view):
    return [row[:n] for row, n in zip(view.gpu_milli_free.tolist(), view.num_gpus, strict=True)]


@pytest.mark.parametrize("name", [name for name in baselines_of(ENV) if name != "random"])
def test_baseline_follows_its_rule(tmp_path, name):
    real_choices = 0
    for view, is_first, action in decisions(tmp_path, name, 4):
        if is_first:
            nodes = list(map(Node, view.cpu_milli_free, view.memory_mib_free, free_shares(view)))
            running = [[] for _ in nodes]
        assert free_shares(view) == [node.free for node in nodes]
        job = Job(view.job.cpu_milli, view.job.memory_mib, view.job.num_gpu, view.job.gpu_milli)
        scores = {
            index: SCORES[name](job, node, running=running[index], reserved=index >= 9)
            for index, node in enumerate(nodes)
            if node.fits(job)
        }
        assert action == max(scores, key=scores.get)
        real_choices += len(set(scores.values())) > 1
        node = nodes[action]
        node.change(job, fgd_choice(job, node)[1] if name == "fgd" else node.tightest(job), -1)
        running[action].append(job)
    assert real_choices > 50


def test_random_takes_every_fitting_node_and_device_alike(tmp_path):
    jitter, nodes, devices, last = np.random.default_rng(0), [], [], None

    def quantile(taken, options):
        return (np.flatnonzero(options).tolist().index(taken) + jitter.random()) / options.sum()

    for view, is_first, action in decisions(tmp_path, "random", 12):
        nodes.append(quantile(action, view.fits))
        if last and not is_first:
            node, before, share = last
            taken = (before - view.gpu_milli_free[node]).argmax()
            devices.append(quantile(taken, before >= share))
        share = view.job.gpu_milli
        last = (action, view.gpu_milli_free[action], share) if 0 < share < 1000 else None
    assert len(devices) > 200
    assert min(kstest(each, "uniform").pvalue for each in (nodes, devices)) > 0.001
