"""Forks of envs with noise: what they keep, what they draw, and from which distribution."""

import importlib
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy import stats

import rackgym
from rackgym import Episode, UserError
from rackgym.agents.contender import resolve
from rackgym.conformance import legal_action, trajectory
from rackgym.envs.grid.task import GridOptions, GridTask, Scenario
from rackgym.envs.registry import REGISTRY
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from tests.support import ROOT, played

NOISE = {"variances": "F=0.1,B=0.3,VF=0.5,VB=0.5,GF=0.1", "pp_size": 2, "num_microbatches": 6}
EVERYTHING = NOISE | {"vpp_size": 2, "latency": 0.1, "include_generator": True, "min_duration": 0.5}
MODELS = [{"name": "Llama-3.1-8B", "replicas": 720}]
RANGES = {
    "ramp": {"start_s": [20, 60], "duration_s": [20, 60], "to_share": [0.5, 0.8]},
    "training": {"start_s": [20, 60], "duration_s": [20, 60], "gpus": [100, 900]},
}


@pytest.fixture
def example():
    """The module examples/new_env.py, registered as routing-v0."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        yield importlib.import_module("new_env")
    del REGISTRY["routing-v0"], gym.registry["routing-v0"], sys.modules["new_env"]


def grid_at(time_s, number=0, **scenario):
    scenario = Scenario.parse({"models": MODELS, "duration_s": 130} | scenario)
    task = GridTask(GridOptions(), 2, record=True, scenario=scenario)
    task.reset(0, Episode("train", 0, number))
    return played_on(task, 0, time_s)


def played_on(task, slot, seconds=130):
    for _ in range(seconds):
        task.act(slot, None)
    return task


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("pipeline-v0", NOISE),
        ("pipeline-v0", EVERYTHING),
        ("grid-v0", {"control_period_s": 100}),
        ("grid-v0", {"control_period_s": 100, "scenario": "fixed-hour"}),
    ],
)
def test_env_with_noise_and_events_conforms(env_id, options):
    rackgym.check_env(env_id, **options)


def test_pipelines_that_differ_only_in_noise_give_equal_forks():
    envs = [gym.make("pipeline-v0", **NOISE, encoder_spread=0).unwrapped for _ in range(2)]
    for seed, env in enumerate(envs):
        observation = env.step(env.reset(seed=seed)[0]["action_mask"][1:].argmax() + 1)[0]
    forks = [env.fork(5) for env in envs]
    assert_equal(*(trajectory(fork, observation=observation) for fork in forks))
    assert_equal(*(trajectory(fork) for fork in forks))
    assert len({trajectory(env, observation=observation)[-1][4]["makespan"] for env in envs}) == 2


@pytest.mark.parametrize("options", [NOISE, EVERYTHING])
def test_pipeline_forks_keep_the_past_and_are_as_likely_as_the_truth(options):
    task, totals = make_task("pipeline-v0", options, 2), []
    simulator, first = task.simulator, task.all_slots[:1]
    for number in range(400):
        task.reset(0, Episode("train", 0, number))
        for step in range(20):
            task.step(first, legal_action(task.observe(first), step))
        task.fork_slot(0, 1, number)
        now = simulator.state.heads["now"][0]
        true, forked = simulator.timeline(0), simulator.timeline(1)
        is_over = true.ends <= now * (1 + 1e-9)
        assert_equal(forked.durations[is_over], true.durations[is_over])
        assert (forked.ends[~is_over] >= now).all()
        totals += zip(true.ends[~is_over] - now, forked.ends[~is_over] - now, strict=True)
    assert stats.ks_2samp(*np.transpose(totals)).pvalue > 0.01


def test_grids_that_differ_only_in_events_to_come_give_equal_forks():
    tasks = [grid_at(10, number, noise=False, **RANGES) for number in range(2)]
    for task in tasks:
        task.fork_slot(0, 1, 3)
        played_on(played_on(task, 0), 1)
    assert tasks[0].results(1) == tasks[1].results(1)
    assert tasks[0].results(0) != tasks[1].results(0)


@pytest.mark.parametrize("time_s", [10, 45, 65, 125])
def test_grid_forks_keep_the_past_and_stay_within_the_scenario(time_s):
    task, ends = grid_at(time_s, **RANGES), set()
    heads, services = task.simulator.state.heads, task.simulator.state.services[:, 0]
    for seed in range(20):
        task.fork_slot(0, 1, seed)
        for events, name in ((heads, "training"), (services, "ramp")):
            times = np.array([events[f"{name}_start_s"], events[f"{name}_end_s"]])
            assert_equal(*np.minimum(times, time_s).T)
            assert 20 <= times[0, 1] <= 60
            assert 20 <= times[1, 1] - times[0, 1] <= 60
            ends.add(times[1, 1])
        tables = Report(played_on(task, 1), 1).tables()
        assert tables["series"][: time_s + 1].equals(Report(task, 0).tables()["series"])
        changes = np.diff(tables["models"]["replicas"])
        assert changes.max() <= 0
        assert 360 <= tables["models"]["replicas"].iloc[-1] <= 576
    assert (len(ends) > 2) == (time_s < 125)


def test_grid_fork_hides_when_the_training_job_will_stop_computing():
    task, ends = grid_at(35, training={"start_s": 0, "duration_s": 100, "gpus": 500}), set()
    heads = task.simulator.state.heads
    assert heads["training_stages"][0] == 1  # It lasts 35 to 40 s.
    for seed in range(20):
        task.fork_slot(0, 1, seed)
        ends.add(heads["stage_end_s"][1])
    assert len(ends) == 20
    assert 35 < min(ends) < max(ends) < 40


def test_grid_without_noise_or_ranges_hides_nothing():
    ramp = {"start_s": 20, "duration_s": 50, "to_share": 0.5}
    assert not grid_at(0, noise=False, ramp=ramp).simulator.hides_future
    assert grid_at(0, noise=False, **RANGES).simulator.hides_future
    task = grid_at(33, ramp=ramp)
    task.fork_slot(0, 1, 0)
    replicas = [Report(played_on(task, s), s).tables()["models"]["replicas"] for s in range(2)]
    assert_equal(*map(list, replicas))


def test_recorded_slot_goes_into_a_batch_that_keeps_no_log_but_not_back():
    task = grid_at(30)
    batch = task.new_batch(1)
    task.copy_slot(0, 0, into=batch)
    assert played_on(batch, 0).results(0) == played_on(task, 0).results(0)
    assert batch.simulator.state.voltage_log.size == 0
    with pytest.raises(ValueError, match="new_batch"):
        batch.copy_slot(0, 0, into=task)
    with pytest.raises(ValueError, match="new_batch"):
        task.copy_slot(0, 0, into=grid_at(0))


@pytest.mark.parametrize(
    ("env_id", "policy", "options"),
    [
        ("pipeline-v0", "best-named", {"include_encoder": False}),
        ("provision-v0", "random", {}),
        ("provision-v0", "marginal", {}),
    ],
)
def test_copied_slot_has_the_same_tables(env_id, policy, options):
    task = played(env_id, policy, **options)
    batch = task.new_batch(2)
    task.copy_slot(0, 1, into=batch)
    for name, table in Report(task).tables().items():
        assert table.equals(Report(batch, 1).tables()[name])


@pytest.mark.parametrize(
    ("env_id", "policy", "options"),
    [
        ("pipeline-v0", "random", {}),
        ("grid-v0", "ofo", {"duration_s": 300}),
        ("grid-v0", "rule", {"duration_s": 300, "load_scale": 1.3, "scenario": "fixed-hour"}),
    ],
)
def test_rollout_from_a_fork_depends_on_its_seed_and_not_on_earlier_ones(env_id, policy, options):
    task = make_task(env_id, options, 2)
    task.reset(0, Episode("train", 0, 0))
    for step in range(5):
        task.step(task.all_slots[:1], legal_action(task.observe(task.all_slots[:1]), step))
    bound, results = resolve(env_id, policy).build(task), []
    for seed in (1, 2, 1):
        task.fork_slot(0, 1, seed)
        bound.play(task.all_slots[1:])
        results.append(task.results(1))
    assert results[0] == results[2] != results[1]


def test_fork_of_generated_jobs_gives_no_tables_of_other_jobs():
    env = gym.make("facility-v0", num_jobs=20).unwrapped
    observation, _ = env.reset(seed=0)
    fork = env.fork(1)
    trajectory(fork, observation=observation)
    with pytest.raises(UserError, match="no log"):
        Report(fork.task).tables()
    trajectory(fork)
    assert len(Report(fork.task).tables()["jobs"]) == 20


def test_fork_needs_a_reset_and_gives_no_seed_away():
    env = gym.make("provision-v0", split="evaluate").unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.fork(0)
    env.reset(seed=11)
    fork = env.fork(3)
    assert fork.np_random_seed == 3
    fork.reset()
    assert fork.task.episodes[0].split == "train"


def test_example_conforms(example):
    rackgym.check_env("routing-v0", num_requests=20)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"redraw": lambda *_: None}, "fork_looks_the_same"),
        ({"redraw": lambda self, slot, episode: self.start(slot, episode)}, "fork_looks_the_same"),
        ({"redraw": lambda self, *_: self.work[:, -2:].__imul__(0.5)}, "fork_does_not_depend"),
        ({"arrays": property(lambda self: (self.work, self.routed))}, "remembered_start"),
    ],
)
def test_check_env_finds_a_fault(example, monkeypatch, fault, check):
    for name, value in fault.items():
        monkeypatch.setattr(example.Servers, name, value)
    with pytest.raises(AssertionError, match=check):
        rackgym.check_env("routing-v0", num_requests=20)


def test_env_without_redraw_or_report_says_so_and_still_runs(
    example, monkeypatch, rackgym_command, tmp_path
):
    monkeypatch.delattr(example.Servers, "redraw")
    for name in ("draw", "figures", "tables"):
        monkeypatch.delattr(example.RoutingTask, name)
    rackgym.check_env("routing-v0", num_requests=20)
    env = gym.make("routing-v0").unwrapped
    env.reset(seed=0)
    with pytest.raises(UserError, match="cannot be forked"):
        env.fork(0)
    with pytest.raises(UserError, match="cannot be rendered"):
        Report(env.task).draw()
    for command in (
        ("train", "--agent", "es", "--steps", 2000),
        ("evaluate", "--episodes", 2),
        ("simulate", "--verbose"),
    ):
        status, _, errors = rackgym_command(*command, "--env", "routing-v0", "--out", command[0])
        assert status == 0, errors
    assert [path.name for path in (tmp_path / "simulate").iterdir()] == ["summary.json"]
