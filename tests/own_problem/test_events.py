"""`reward=` and `step_info=True`."""

import copy
import math
import pickle
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from rackgym import Episode, UserError
from rackgym.agents.contender import resolve
from rackgym.conformance import legal_action, trajectory
from rackgym.envs.registry import REGISTRY, task_type
from rackgym.envs.setup import EnvSetup
from rackgym.sb3 import make_vec_env
from rackgym.sim.facility.signals import FLAT_T_PER_MWH, FLAT_USD_PER_KWH
from tests.own_problem.rig import Log, every_case, make, steps
from tests.support import quick_options


def facility_reward(e, o):
    charges = (
        o.slowdown_weight * e.slowdown
        + o.wait_weight * e.wait_s / 3600
        + o.cost_weight * e.cost_usd / (FLAT_USD_PER_KWH * e.full_kw)
        + o.carbon_weight * e.co2_t / (FLAT_T_PER_MWH / 1000 * e.full_kw)
    )
    return -charges / e.episode_jobs


def datacenter_reward(e, o):
    site_s = (
        (o.token_weight * e.lost_gpu_s + o.delay_weight * e.delayed_gpu_s) / e.site_gpus
        + o.violation_weight * e.violation_pu_s
        + o.excess_weight * 3600 * e.excess_kwh / e.connection_kw
    )
    return -site_s / 60 - o.switching_weight * e.point_changes


DEFAULT_REWARDS = {
    "cluster-v0": lambda e, o: -e.wait_s / 3600 - e.rejected_gpus,
    "cluster-fill-v0": lambda e, o: (
        -e.fragmented_gpus_added - e.is_last * (e.free_gpus - e.fragmented_gpus)
    ),
    "cluster-queue-v0": lambda e, o: -e.wait_s / 3600,
    "datacenter-v0": datacenter_reward,
    "facility-v0": facility_reward,
    "grid-v0": lambda e, o: (
        e.tokens / e.full_tokens_per_s
        - 1000 * (e.under_pu_s + e.over_pu_s)
        - 0.2 * e.late_model_s
        - 0.1 * e.rungs_moved
    ),
    "pipeline-v0": lambda e, o: -e.added_time / e.lower_bound,
    "provision-v0": lambda e, o: math.log(e.previous_score / e.score),
}

METRICS = {  # From the sums of an episode's numbers, its joined lists, and its last events.
    "cluster-v0": lambda s, last: {
        "mean_wait_s": s.wait_s / s.num_started,
        "mean_wait_s by job": (s.started.wait_s.sum() + 60 * s.migrations) / s.num_started,
        "allocation_pct": 100 * s.allocated_gpu_s / s.capacity_gpu_s,
        "fragmented_pct": 100 * s.fragmented_gpu_s / s.capacity_gpu_s,
        "migrations": s.migrations,
    },
    "cluster-fill-v0": lambda s, last: {
        "allocation_pct": 100 * s.started.gpus.sum() / (s.started.gpus.sum() + last.free_gpus),
        "allocation_pct by rejections": 100
        / (1 + last.free_gpus / (s.arrived_gpus - s.rejected_gpus)),
        "fragmented_pct": 100 * last.fragmented_gpus / (s.started.gpus.sum() + last.free_gpus),
    },
    "cluster-queue-v0": lambda s, last: {
        "mean_wait_s": s.ended.wait_s.mean(),
        "mean_wait_s by rate": s.ended.wait_s.mean() * s.wait_s / (s.ended.wait_s @ s.ended.weight),
        "mean_jct_s": s.ended.age_s.mean(),
        "max_wait_s": s.ended.wait_s.max(),
        "preemptions_per_job": s.num_preempted / s.num_ended,
        "allocation_pct": 100 * s.allocated_gpu_s / s.capacity_gpu_s,
    },
    "datacenter-v0": lambda s, last: {
        "tokens_pct": 100 * (1 - s.lost_gpu_s / s.wanted_gpu_s),
        "tokens_per_s": s.tokens / s.elapsed_s,
        "breach_time_pct": 100 * s.breach_s / s.elapsed_s,
        "mean_delay_s": s.delayed_gpu_s / s.arrived_gpus,
        "energy_mwh": s.energy_kwh / 1000,
        "pue": s.energy_kwh / (s.energy_kwh - s.cooling_kwh),
        **{
            name: getattr(s, name) for name in ("excess_kwh", "violation_pu_s", "cost_usd", "co2_t")
        },
        "point_changes": s.point_changes,
    },
    "facility-v0": lambda s, last: {
        "mean_wait_s": s.wait_s / last.episode_jobs,
        "mean_wait_s by start": s.started.wait_s.sum() / last.episode_jobs,
        "mean_wait_s by end": s.ended.wait_s.sum() / last.episode_jobs,
        "mean_bsld": s.slowdown / last.episode_jobs,
        "mean_bsld by job": np.mean(
            ((s.ended.wait_s + s.ended.run_s) / s.ended.run_s.clip(10)).clip(1)
        ),
        "energy_mwh": s.it_kwh / 1000,
        "pue": 1 + s.cooling_kwh / s.it_kwh,
        **{name: getattr(s, name) for name in ("cost_usd", "co2_t", "overtakes")},
    },
    "grid-v0": lambda s, last: {
        "tokens_per_s": s.tokens / s.elapsed_s,
        "violation_pu_s": s.under_pu_s + s.over_pu_s,
        "violation_time_s": s.violation_time_s,
        "slo_miss_pct": 100 * s.late_model_s / s.served_model_s,
        "batch_changes": s.batch_changes,
    },
    "pipeline-v0": lambda s, last: {
        "makespan": s.elapsed,
        "makespan by delays": s.added_time,
        "bubble_pct": 100 * (1 - s.compute / (2 * s.elapsed)),
        "peak_memory": last.peak_memory,
    },
    "provision-v0": lambda s, last: {
        name: getattr(last, name) for name in ("score", "time_s", "ttff_s", "cost_usd", "energy_j")
    },
}


def summed(env, log):
    totals = {}
    for name in (name for name in env.event_meanings if "." not in name):
        each = [getattr(events, name) for events in log]
        totals[name] = np.concatenate(each).view(np.recarray) if np.ndim(each[0]) else sum(each)
    return SimpleNamespace(**totals)


@every_case
def test_events_give_the_metrics_and_the_default_reward(case, tmp_path):
    env_id, log = case.split()[0], Log()
    env, plain = make(case, tmp_path, reward=log), trajectory(make(case, tmp_path), seed=0)
    own = trajectory(env, seed=0)
    assert_equal([step[0] for step in own], [step[0] for step in plain])
    rewards = [step[1] for step in plain]
    assert_allclose([step[1] for step in own], rewards, atol=1e-9)
    assert_allclose([DEFAULT_REWARDS[env_id](e, env.task.options) for e in log], rewards, atol=1e-9)
    assert [events.is_last for events in log] == [0] * (len(log) - 1) + [1]
    for name, value in METRICS[env_id](summed(env, log), log[-1]).items():
        assert value == pytest.approx(plain[-1][4][name.split()[0]], rel=1e-6, abs=1e-9), name


@pytest.mark.parametrize("env_id", REGISTRY)
def test_a_batch_has_the_single_envs_events_and_the_same_keys_at_every_step(env_id):
    short = {"num_jobs": 40} if env_id == "cluster-v0" else {}
    batched, alone = Log(), [Log(), Log()]
    vector = make(env_id, num_envs=2, reward=batched, step_info=True, **short)
    singles = [make(env_id, reward=log, step_info=True, **short) for log in alone]
    observations, first = vector.reset(seed=3)
    single_keys = [list(env.reset(seed=3 + index)[1]) for index, env in enumerate(singles)]
    has_ended, step, episodes = np.zeros(2, bool), 0, 0
    while episodes < 2 or has_ended.any():
        actions = legal_action(observations, step := step + 1)
        observations, rewards, terminated, truncated, info = vector.step(actions)
        assert (list(info), list(info["events"])) == (list(first), list(first["events"]))
        for index, env in enumerate(singles):
            if has_ended[index]:
                reward, told = 0, env.reset()[1]
            else:
                _, reward, _, _, told = env.step(actions[index])
                assert repr(batched.pop(0)) == repr(alone[index].pop())
            assert (reward, list(told)) == (rewards[index], single_keys[index])
            assert told["events"] == {name: info["events"][name][index] for name in told["events"]}
        has_ended = terminated | truncated
        episodes += has_ended.sum()
    assert batched == []


def ops_ended(events):
    return events.num_ended


PIPELINE = "pipeline-v0"
NUM_OPS = 6 * (2 * 2 + 2)  # Six microbatches: F and B on two stages, then VF and VB.


def test_same_step_and_sb3_tell_the_events_of_the_episode_that_ended():
    vector = make(PIPELINE, num_envs=1, reward=ops_ended, step_info=True, autoreset_mode="SameStep")
    (observations, first), told, has_ended = vector.reset(seed=0), 0, False
    while not has_ended:
        observations, _, (has_ended,), _, info = vector.step(legal_action(observations, 0))
        assert list(info) == list(first)
        told += info["events"]["num_ended"][0]
    assert told == info["final_info"]["return"][0] == NUM_OPS

    env = make_vec_env(PIPELINE, 1, reward=ops_ended, step_info=True, **quick_options(PIPELINE))
    observations, infos, has_ended = env.reset(), [], False
    while not has_ended:
        observations, (reward,), (has_ended,), (info,) = env.step(legal_action(observations, 0))
        assert reward == info["events"]["num_ended"]
        infos.append(info)
    assert info["episode"]["r"] == NUM_OPS
    assert all(list(each) == list(infos[0]) and math.isnan(each["makespan"]) for each in infos[:-1])
    assert info.keys() - infos[0].keys() == {
        "episode",
        "terminal_observation",
        "TimeLimit.truncated",
    }


def test_copies_and_forks_go_on_earning():
    env = make(PIPELINE, reward=ops_ended, step_info=True, obs_mode="raw", variances="F=0.2")
    observation = next(islice(steps(env), 20, None))[2]
    so_far, other = env.task.returns()[0], make(PIPELINE, reward=ops_ended)
    batch = env.task.new_batch(2)
    env.task.fork_slot(0, 1, seed=0, into=batch)
    assert 0 < so_far == batch.returns()[1]
    assert type(other.task) is type(batch)
    for each in (copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env.fork(1), env):
        rest = trajectory(each, observation=observation)
        assert so_far + sum(step[1] for step in rest) == rest[-1][4]["return"] == NUM_OPS


def test_a_return_that_no_step_earned_is_nan():
    setup = replace(EnvSetup.load(PIPELINE, quick_options(PIPELINE)), reward=ops_ended)
    task = setup.varied({"latency": 0.1}).task(3)
    for slot in range(3):
        task.reset(slot, Episode("train", 0, slot))
    greedy = resolve(PIPELINE, "greedy").build(task)
    greedy.play(task.all_slots[:1])
    greedy.play_by_candidates(task.all_slots[1:2])
    resolve(PIPELINE, "es").build(task).play(task.all_slots[2:])
    assert_equal(task.returns(), [np.nan, NUM_OPS, NUM_OPS])


def test_a_masked_action_is_told_as_the_one_that_was_taken():
    env = make("cluster-queue-v0", reward=(log := Log()), obs_mode="raw")
    observation, _ = env.reset(seed=0)
    env.step(observation["action_mask"].argmin())
    first_legal = env.named(observation)["actions"][observation["action_mask"].argmax()]
    assert (log[0].illegal_actions, log[0].started.job.tolist()) == (1, [first_legal["job"]])


@pytest.mark.parametrize("env_id", REGISTRY)
def test_an_env_that_asks_for_no_events_has_its_plain_task(env_id):
    assert type(make(env_id, obs_mode="raw").task) is task_type(env_id)


MISTAKES = {
    "reward must be a function": {"reward": 3},
    "step_info must be True or False": {"step_info": "no"},
    "returned nan, not a finite number, for Events.is_last=": {"reward": lambda e: math.nan},
    "returned None": {"reward": lambda e: None},
    "returned array": {"reward": lambda e: e.started.duration},
    "did you mean 'elapsed'": {"reward": lambda e: e.elapsed_s},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((UserError, AttributeError), match=message):
        next(steps(make(PIPELINE, **MISTAKES[message])))
