"""Every feature of both envs, by name, against values worked out on three nodes."""

import math

import gymnasium as gym
import pytest

from tests.features import close_to, named, squashed

POD_COLUMNS = "cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time"


def toy(tmp_path, env_id, nodes, jobs, **options):
    """The env, its first observation, and where each of the shuffled nodes went.

    Nodes are (cores, GiB, GPUs). Jobs are (cores, GiB, GPUs, arrival, run time, estimate).
    """
    rows = [f"{1000 * cores},{1024 * gib},{gpus}" for cores, gib, gpus in nodes]
    (tmp_path / "nodes.csv").write_text("\n".join(["cpu_milli,memory_mib,gpu", *rows]))
    rows = [
        f"{1000 * cores},{1024 * gib},{math.ceil(gpus)},{min(round(1000 * gpus), 1000)},"
        f"{at_s},{at_s},{at_s + run_s},{estimate_s}"
        for cores, gib, gpus, at_s, run_s, estimate_s in jobs
    ]
    (tmp_path / "jobs.csv").write_text("\n".join([f"{POD_COLUMNS},estimate_s", *rows]))
    files = {"nodes": tmp_path / "nodes.csv", "trace": tmp_path / "jobs.csv"}
    env = gym.make(f"rackgym:{env_id}", split="evaluate", **files, **options)
    observation, _ = env.reset(seed=0)
    sizes = env.unwrapped.task.view(0).num_gpus.tolist()
    return env, observation, [sizes.index(gpus) for *_, gpus in nodes]


def merit(gain):
    return 4 / (1 + math.exp(-gain)) - 2


@pytest.mark.parametrize("estimates", ["none", "trace"])
def test_queue_features(tmp_path, estimates):
    nodes = [(64, 256, 8), (22, 128, 4), (16, 64, 1)]
    jobs = [
        (20, 64, 2, 0, 20_000, 9000),
        (8, 32, 0.4, 1800, 20_000, 3600),
        (2, 8, 0.6, 2400, 20_000, 600),
        (1, 1, 0, 2700, 900, 900),
        (32, 64, 8, 3000, 100, 100),
        *[(4, 16, 0.5, at_s, 100, 7200) for at_s in (3300, 5000, 6000)],
    ]
    options = {"timing": "recorded", "first_job": 0, "num_jobs": 8, "max_holds": 4}
    env, _, (a, b, c) = toy(tmp_path, "cluster-v0", nodes, jobs, estimates=estimates, **options)
    hold = 3
    for action in (a, a, c, c, hold):
        observation, *_ = env.step(action)
    # It is 3,600 s, and the CPU job has left. The job of 8 GPUs waits, and the held half GPU is on
    # offer again. Node a has 36 cores and 0.6 + 5 GPUs free, b is empty, and c has 0.4 GPUs free.
    assert observation["action_mask"][[a, b, c, hold]].tolist() == [1, 1, 0, 1]

    # What each of the eight jobs could not use, in their order; the last three are alike.
    f_a, f_a_after = (0.6 + 0 + 0 + 5.6 + 5.6 + 0) / 8, (0.1 + 0.1 + 0.1 + 5.1 + 5.1 + 0.3) / 8
    f_b, f_b_after = (0 + 0 + 0 + 4 + 4 + 0) / 8, (3.5 + 0 + 0.5 + 3.5 + 3.5 + 0) / 8
    f_c = (0.4 + 0 + 0.4 + 0.4 + 0.4 + 1.2) / 8
    queue_length, large_waiting = squashed(64 / 3, 16), squashed(64 / 3, 2)
    drain_a = 1 - squashed(3600 + 600 + 1800 + 600, 7200)
    context = {
        "job_cpu": 4 / 32,
        "job_gpu": 1 / 3,
        "job_is_cpu_only": 0,
        "job_is_sharing": 1,
        "job_is_large": 0,
        "scarcity": 1 / 2,
        "gpu_allocation": 3 / 13,
        "cpu_allocation": 30 / 102,
        "fragmented_share": 10 * (f_a + f_b + f_c) / 13,
        "job_wait": 300 / (300 + 600),
        "job_holds": 1 / 4,
        "queue_length": queue_length,
        "large_waiting": large_waiting,
        "gpu_waiting": squashed(8.5 / 13, 0.1),
        "nearly_empty_nodes": squashed((0.7**4 + 0.5**4 + 0.05**4) * 64 / 3, 2),
        "most_free_gpu": 5.6 / 8,
        "emptiest_jobs": 2 / 8,
        "emptiest_age": 1 / (1 + 4),
        "soonest_drain": drain_a,
        "num_nodes": squashed(3, 64),
        "largest_node": 1,
        "evenness": 13 / 3 / 8,
        "multi_gpu_jobs": squashed(2 / 8, 0.03),
        "whole_node_jobs": squashed(1 / 8, 0.02),
    }
    columns = {  # (node a, node b)
        "free_cpu": (36 / 128, 22 / 128),
        "free_gpu": (5.6 / 8, 4 / 8),
        "free_memory": (160 / 256, 1),
        "idle_devices": (5 / 8, 4 / 8),
        "devices": (1, 4 / 8),
        "is_empty": (0, 1),
        "fragmented": (f_a / 8, f_b / 8),
        "rank": (a / 3, b / 3),
        "fragmentation_gain": (f_a - f_a_after, f_b - f_b_after),
        "fgd_merit": (merit(1 / 8), merit(-3 / 8)),
        "opens_device": (0, 1),
        "share_left": (0.1, 0.5),
        "imbalance": (32 / 64 - 5.1 / 8, 18 / 22 - 3.5 / 4),
        "cpu_per_gpu": (squashed(32 / 5.1, 12), squashed(18 / 3.5, 12)),
        "stranded_gpu": ((5.1 - 32 / 8) / 8, (3.5 - 18 / 8) / 8),
        "jobs": (2 / 8, 0),
        "oldest_age": (1 / (1 + 4), 0),
        "mean_age": (0.75 / (0.75 + 2), 0),
        "lead": (0, 1.6 / (1.6 + 1)),
        "spoils": (0.7**4, 0.5**4),
        "spoils_for_waiting": (0.7**4 * large_waiting, 0.5**4 * large_waiting),
        "is_hold": (0, 0),
        "hold_backlog": (0, 0),
        "drain": (drain_a, 1),
        "delays_drain": (drain_a, 1 / 4),
        "delays_waiting": (drain_a * large_waiting, large_waiting / 4),
        "delays_soonest": (drain_a * large_waiting, 0),
    }
    if estimates == "trace":
        context["job_estimate"] = 2 / (2 + 1)
        columns["time_to_empty"] = 1.5 / (1.5 + 2), 0
        columns["outlasts"] = 0.5 / (0.5 + 1), 2 / (2 + 1)
    on_a, on_b = ({name: pair[side] for name, pair in columns.items()} for side in (0, 1))
    holding = {"spoils": 0, "spoils_for_waiting": 0, "is_hold": 1, "hold_backlog": queue_length}
    holding |= {"delays_drain": 0, "delays_waiting": 0}
    assert named(env, observation) == close_to(context)
    assert named(env, observation, a) == close_to(on_a)
    assert named(env, observation, b) == close_to(on_b)
    assert named(env, observation, c) == dict.fromkeys(columns, 0)
    assert named(env, observation, hold) == close_to(on_b | holding)


def test_fill_features(tmp_path):
    nodes = [(44, 256, 4), (20, 128, 2), (16, 64, 1)]
    env, _, (a, b, c) = toy(tmp_path, "cluster-fill-v0", nodes, [(12, 16, 0.6, 0, 1, 1)])
    for action in (a, c):
        observation, *_ = env.step(action)
    # All jobs are alike. Node a has 32 cores and 0.4 + 3 GPUs free, b is empty, and c is too full.
    assert observation["action_mask"][[a, b, c]].tolist() == [1, 1, 0]
    assert named(env, observation) == close_to(
        {
            "job_cpu": 12 / 32,
            "job_gpu": 0.6 / 1.6,
            "job_is_cpu_only": 0,
            "job_is_sharing": 1,
            "job_is_large": 0,
            "scarcity": 1 / 2,
            "gpu_allocation": 1.2 / 7,
            "cpu_allocation": 24 / 80,
            "fragmented_share": 10 * 0.8 / 7,
            "arrived_demand": 1.8 / 7,
            "cpu_pressure": (24 / 80 + 0.04) / (1.2 / 7 + 0.05),
        }
    )
    columns = {
        "free_cpu": (32 / 128, 20 / 128, 4 / 128),
        "free_gpu": (3.4 / 8, 2 / 8, 0.4 / 8),
        "free_memory": (240 / 256, 1, 48 / 64),
        "idle_devices": (3 / 8, 2 / 8, 0),
        "devices": (4 / 8, 2 / 8, 1 / 8),
        "is_empty": (0, 1, 0),
        "fragmented": (0.4 / 8, 0, 0.4 / 8),
        "rank": (a / 3, b / 3, c / 3),
        "fragmentation_gain": (-0.4, -1.4, 0),  # Node b would have no cores for another job.
        "fgd_merit": (merit(-0.4), merit(-1.4), 0),
        "opens_device": (1, 1, 0),
        "share_left": (0.4, 0.4, 0),
        "imbalance": (20 / 44 - 2.8 / 4, 8 / 20 - 1.4 / 2, 0),
        "cpu_per_gpu": (squashed(20 / 2.8, 12), squashed(8 / 1.4, 12), 0),
        "stranded_gpu": ((2.8 - 20 / 8) / 8, (1.4 - 8 / 8) / 8, 0),
    }
    for side, node in enumerate((a, b, c)):
        expected = {name: values[side] for name, values in columns.items()}
        assert named(env, observation, node) == close_to(expected)


@pytest.mark.parametrize(
    ("gpus", "flags", "spoils"),
    [(0, [1, 0, 0], 1), (0.5, [0, 1, 0], 1), (3, [0, 0, 0], 1), (4, [0, 0, 1], 0)],
)
def test_kinds_of_job(tmp_path, gpus, flags, spoils):
    jobs = [(1, 1, gpus, 0, 10, 10), (1, 1, 1, 5, 10, 10)]
    options = {"timing": "recorded", "first_job": 0, "num_jobs": 2}
    env, observation, _ = toy(tmp_path, "cluster-v0", [(64, 256, 8)], jobs, **options)
    context = named(env, observation)
    assert [context[f"job_is_{kind}"] for kind in ("cpu_only", "sharing", "large")] == flags
    assert named(env, observation, 0)["spoils"] == spoils
