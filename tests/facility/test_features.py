"""Every feature, by name, against values worked out on ten nodes."""

from math import cos, log, log10, pi, sin, sqrt

import gymnasium as gym
from pytest import approx

from tests.facility.rig import ENV, write_swf
from tests.features import close_to, named, squashed
from tests.support import played


def test_features(tmp_path):
    jobs = [  # submit, run, nodes, time limit
        [0, 3000, 4, 3000],
        [0, 10_800, 3, 10_800],
        [600, 100, 1, 3600],
        [900, 100, 6, 1800],
        [1500, 100, 2, 7200],
        [1800, 100, 9, 900],
        [9000, 100, 1, 100],
    ]
    (tmp_path / "price.csv").write_text("hour,usd_per_kwh\n0,0.188\n2,0.047\n")
    log_file = write_swf(tmp_path / "jobs.swf", jobs, 10)
    signals = {"price": tmp_path / "price.csv", "carbon": 0.1933, "weather": 10}
    env = gym.make(ENV, trace=log_file, first_job=0, age_limit="2h", **signals)
    observation, _ = env.reset(seed=0)
    wait = env.action_space.n - 1
    while (view := env.unwrapped.task.view(0)).time_s < 1800:
        observation, *_ = env.step(wait if view.time_s else 0)
    # The first two jobs run. Those of 1 and 2 nodes can start, and those of 6 and 9 cannot.
    assert (view.hour, observation["action_mask"].nonzero()[0].tolist()) == (0.5, [0, 1, wait])

    idle_w, peak_w = (
        1e6 * played(ENV, "fcfs", workload=name, num_nodes=10, duration=60).results(0)["peak_mw"]
        for name in ("idle", "peak")
    )
    assert named(env, observation) == close_to(
        {
            "free_nodes": 0.3,
            "free_power": 1 - sum(job.power_w for job in view.running) / (peak_w - idle_w),
            "free_in_1h": 0.7,
            "free_in_4h": 1,
            "queued": log(1 + 4),
            "blocked": log(1 + 2),
            "queued_work": log(1 + 0.1 * 1 + 0.6 * 0.5 + 0.2 * 2 + 0.9 * 0.25),
            "oldest_age": 1200 / 7200,
            "blocked_short": log(1 + 2 + 4),
            "price": 2,
            "price_holds": 1.5 / 24,
            "carbon": 0.5,
            "wet_bulb": 0.4,
            "clock_sin": sin(pi / 24),
            "clock_cos": cos(pi / 24),
            "progress": 6 / 7,
            "power_room": 1,
            "arrival_rate": log(1 + 6 / 1.5),
        }
    )
    one_w, two_w = view.queue[0].power_w, view.queue[2].power_w
    delay_h = (1800 + 7200 - 3000) / 3600  # The job of 6 nodes has one node to spare at 3,000 s.
    columns = {
        "is_wait": (0, 0),
        "nodes": (0.1, 0.2),
        "log_nodes": (-1, log10(0.2)),
        "log_estimate": (0, log10(2)),
        "area": (log(1.1), log(1.4)),
        "age": (1200 / 7200, 300 / 7200),
        "expansion": (log10(1 + 1200 / 3600), log10(1 + 300 / 7200)),
        "free_after": (0.2, 0.1),
        "power": (one_w / (peak_w - idle_w), two_w / (peak_w - idle_w)),
        "saving": (one_w / peak_w * 1 * (2 - 0.5), two_w / peak_w * 1.5 * (2 - 0.5)),
        "harm": (0, log(1 + delay_h)),
        "harm_to_short": (0, log(1 + delay_h / sqrt(0.5))),
        "harm_to_shorter": (0, log(1 + delay_h)),
        "harm_to_old": (0, log(1 + delay_h * 900 / 7200)),
        "log_size": (-1, log10(0.2)),
        # Three nodes are free for 20 minutes, and then seven.
        "crowding": (log(1 + 1 / 3 / 3 + 2 / 3 / 7), log(1 + 1 / 3 * 2 / 3 + 5 / 3 * 2 / 7)),
        "shuts_out": (1 / 6, 2 / 6),
        "premium": [squashed(100 * w / peak_w * 1.5 * 22 / 24, 100) for w in (one_w, 2 * two_w)],
    }
    for candidate in (0, 1):
        expected = {name: values[candidate] for name, values in columns.items()}
        assert named(env, observation, candidate) == close_to(expected)
    assert named(env, observation, wait) == dict.fromkeys(columns, 0) | {"is_wait": 1}


def test_under_a_cap_a_job_is_as_large_as_its_power(tmp_path):
    log_file = write_swf(tmp_path / "jobs.swf", [[0, 100, 1, 7200]] * 2, 10)
    options = {"trace": log_file, "first_job": 0}
    free = gym.make(ENV, **options)
    free.reset(seed=0)
    view = free.unwrapped.task.view(0)
    first_w, second_w = view.queue.power_w
    room_w = first_w + second_w - 10
    env = gym.make(ENV, **options, power_cap_mw=(view.power_w + room_w) / 1e6)
    observation, _ = env.reset(seed=0)
    found, share = named(env, observation, 0), first_w / room_w
    assert share > 0.1
    assert [found["log_size"], found["crowding"]] == approx(
        [log10(share), log(1 + 2 * share)], 0.01
    )
    assert found["shuts_out"] == (1 if first_w > second_w else 0.5)
    uncapped_share = named(free, free.reset(seed=0)[0], 0)["power"]
    assert named(env, observation)["power_room"] == approx(uncapped_share / share, 0.01)
