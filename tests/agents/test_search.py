"""The add-on `+search` and `plan(observation, fork)`: what they gain, and what they cannot see."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import rackgym
from rackgym import Episode, UserError
from rackgym.agents import search
from rackgym.agents.contender import resolve
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import make_task
from tests.support import ROOT, played, quick_options

NOISY = {"variances": "F=0.04,B=0.16,VF=0.16,VB=0.5", "pp_size": 2, "num_microbatches": 4}
FILL = {"num_node": 4}
Rollout = runpy.run_path(ROOT / "examples" / "rollout_planner.py")["Rollout"]


def last_legal(observation):
    return np.flatnonzero(observation["action_mask"])[-1]


def twins(env_id, options):
    """Two slots that an operator could not tell apart, with different true futures."""
    task = make_task(env_id, options, 2)
    task.reset(0, Episode("evaluate", 0, 0))
    task.fork_slot(0, 1, 12345)
    task.episodes[1] = task.episodes[0]
    return task


@pytest.mark.parametrize("env_id", REGISTRY)
def test_search_runs_in_every_env_and_gives_one_result_by_any_batch(env_id):
    options, name = quick_options(env_id), "random+search(budget=3000)"
    alone, together = (played(env_id, name, count, **options) for count in (1, 2))
    assert together.simulator.finished().all()
    assert_equal(alone.results(0), together.results(0))


@pytest.mark.parametrize("policy", ["random", f"{__file__}:last_legal"])
def test_cluster_search_improves_a_weak_policy(policy):
    names = {"plain": policy, "search": f"{policy}+search(budget=6000)"}
    options = FILL | {"device_rule": "tightest"}
    result = rackgym.evaluate("cluster-fill-v0", names, episodes=4, **options)
    assert result.compare("search", "plain").difference.mean > 0


def test_cluster_search_does_not_depend_on_the_true_future(monkeypatch):
    task, seen, tried = (
        twins("cluster-fill-v0", FILL | {"device_rule": "fgd"}),
        [],
        search.VariationSearch._returns,
    )
    monkeypatch.setattr(
        search.VariationSearch, "_returns", lambda *given: seen.append(tried(*given)) or seen[-1]
    )
    resolve("cluster-fill-v0", "es+search(budget=4000)").build(task).play(task.all_slots)
    assert len(seen) == 8
    assert_equal(seen[:4], seen[4:])
    assert task.results(0) != task.results(1)


def test_cluster_search_keeps_to_its_budget_and_plays_alike_step_by_step(monkeypatch):
    batches, forks = [], search.VariationSearch._forks
    monkeypatch.setattr(
        search.VariationSearch,
        "_forks",
        lambda *given: batches.append(forks(*given)) or batches[-1],
    )
    name = "gpu-clustering+search(budget=9000)"
    task = played("cluster-fill-v0", name, **FILL)
    tries = sum(len(each.all_slots) for each in batches)
    assert 0.9 * 9000 < tries * batches[0].steps[0] <= 9000
    assert played("cluster-fill-v0", name, by_candidates=True, **FILL).results(0) == task.results(0)


def test_provision_search_meets_a_baseline_that_searches_too():
    names = ["marginal", "naive+search(budget=2000)", "es", "es+search(budget=2000)"]
    result = rackgym.evaluate("provision-v0", names, episodes=3)
    rivals = {row.name: result.against_rival(row) for row in result.rows}
    assert rivals[names[3]].against == names[1]
    assert rivals[names[1]].against == rivals["es"].against == "marginal"
    assert "searches 2,000 steps" in " ".join(result.row(names[1]).notes)


def test_cluster_search_survives_tuning_and_another_add_on():
    setup = gym.make("cluster-v0", **quick_options("cluster-v0")).unwrapped.batch.setup
    spec = resolve("cluster-v0", "reserve+search(budget=7)+reschedule").with_settings({"spoils": 4})
    policy = spec.bind(setup)
    assert (policy.budget, policy.task.options.use_rescheduling) == (7, True)


@pytest.mark.parametrize(
    ("env_id", "name", "message"),
    [
        ("pipeline-v0", "greedy+search(budget=0)", "budget"),
        ("pipeline-v0", "greedy+search(buget=9)", "budget"),
        ("pipeline-v0", "greedy+serach", "search"),
        ("pipeline-v0", "greedy+search+search", "searches already"),
        ("pipeline-v0", "GPipe+search", "cannot run here"),
        ("cluster-queue-v0", "fifo+search", "fifo cannot search"),
    ],
)
def test_a_mistake_is_explained(env_id, name, message):
    with pytest.raises(UserError, match=message):
        rackgym.evaluate(env_id, [name], episodes=1, **quick_options(env_id))


def test_pipeline_planner_cannot_see_the_noise():
    task, values = twins("pipeline-v0", NOISY), []

    class Watched(Rollout):
        def value(self, action, fork):
            values.append(super().value(action, fork))
            return values[-1]

    resolve("pipeline-v0", Watched).build(task).choose(task.all_slots, task.observe(task.all_slots))
    assert_equal(*np.split(np.array(values), 2))
    assert len(set(values)) > 1
    resolve("pipeline-v0", "greedy").build(task).play(task.all_slots)
    assert task.results(0) != task.results(1)


def test_pipeline_planner_without_noise_is_never_behind_the_policy_that_it_rolls_out():
    options = {"pp_size": 2, "num_microbatches": 4}
    rule = "greedy(ranking=B>F>VF>VB,window=1,urgent=next,filling=none,leave_room=false)"
    plain, planned = (
        played("pipeline-v0", policy, 2, **options).returns() for policy in (rule, Rollout(rule, 1))
    )
    assert (planned > plain).all()


def test_provision_fork_is_a_gymnasium_env_whose_rewards_count_from_the_present():
    class Checker:
        def plan(self, observation, fork):
            env, stepped = fork(0), fork(0)
            action = last_legal(observation) if observation["context"][7] < 0.5 else 0
            assert isinstance(env, gym.Env)
            assert_allclose(env.step(action)[1], observation["candidates"][action, 0], atol=1e-6)
            assert_equal(stepped.action_masks(), observation["action_mask"])
            return action

    assert played("provision-v0", Checker, max_moves=6).steps[0] == 4


def test_provision_policy_may_have_a_helper_named_plan():
    class Stays:
        def plan(self, view):
            return view.allocation

        def decide(self, view):
            return self.plan(view)

    assert played("provision-v0", Stays).returns()[0] == 0
