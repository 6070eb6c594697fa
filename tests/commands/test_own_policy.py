import runpy
import sys

import numpy as np
import pytest

import rackgym
from rackgym import UserError
from tests.support import ROOT, played, quick_options, shared_file

FILL, OPTIONS = "cluster-fill-v0", quick_options("cluster-fill-v0")
BEST_FIT = f"{ROOT / 'examples' / 'cluster_policy.py'}:BestFit"


def first_legal(observation):
    return observation["action_mask"].argmax()


class FirstLegalInBatches:
    def act_on_batch(self, observations):
        return observations["action_mask"].argmax(axis=1)


class FirstThatFits:
    def decide(self, cluster):
        return cluster.fits.argmax()


class RoundRobin:
    def __init__(self, stride=1):
        self.turn, self.stride = 0, stride

    def __call__(self, observation):
        legal = np.flatnonzero(observation["action_mask"])
        self.turn += self.stride
        return legal[self.turn % len(legal)]


def returns(policy, episodes=3):
    return (
        rackgym.evaluate(FILL, {"it": policy}, episodes=episodes, **OPTIONS)
        .row("it")
        .values("return")[0]
    )


@pytest.mark.parametrize("env_id", ["cluster-v0", FILL])
def test_best_fit_in_plain_python_equals_the_kernel(env_id):
    evaluation = rackgym.evaluate(
        env_id, ["best-fit", BEST_FIT], episodes=3, **quick_options(env_id)
    )
    ours, theirs = (evaluation.row(name).played[0].results for name in ("best-fit", "BestFit"))
    np.testing.assert_equal(theirs, ours)


def test_every_form_plays_alike():
    expected = returns(first_legal)
    for form in (FirstLegalInBatches, FirstLegalInBatches(), FirstThatFits):
        np.testing.assert_equal(returns(form), expected)


def test_state_starts_afresh_in_each_episode():
    together = played(FILL, RoundRobin, 3, by_candidates=True, **OPTIONS)
    np.testing.assert_equal(returns(RoundRobin()), together.returns())
    np.testing.assert_equal(returns(f"{__file__}:RoundRobin(stride=0)"), returns(first_legal))


class Oversteps:
    def decide(self, cluster):
        return 999


def fails_later(observation):
    return first_legal(observation) if observation["context"][-2] < 0.5 else 1 / 0


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (fails_later, r"policy fails_later, episode 0, step [1-9]\d*: ZeroDivisionError"),
        (lambda observation: "left", "episode 0, step 0: returned 'left'"),
        (lambda observation: 12, "returned 12, not a whole number from 0 to 11"),
        (Oversteps, "policy Oversteps, episode 0, step 0: the job does not fit on node 999"),
    ],
)
def test_errors_name_policy_episode_and_step(policy, message):
    with pytest.raises(UserError, match=message):
        rackgym.evaluate(FILL, [policy], episodes=2, **OPTIONS)


def test_own_policy_can_teach_but_a_policy_file_never_runs_it_unasked(rackgym_command):
    env = ["--env", FILL, "--num-node", "8"]
    training = ["--agent", "es", "--steps", "1", "--pairs", "1", "--validation-episodes", "1"]
    assert rackgym_command("train", *env, *training, "--teacher", BEST_FIT, "--out", "run")[0] == 0
    status, _, errors = rackgym_command("simulate", *env, "--policy", "run")
    assert (status, "teacher=" in errors) == (2, True)
    assert rackgym_command("simulate", *env, "--policy", f"run(teacher={BEST_FIT})")[0] == 0


def run_example(name, steps, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, str(steps)])
    return runpy.run_path(str(ROOT / "examples" / name))


def test_stock_sb3_agents_train(monkeypatch, tmp_path, capsys):
    run_example("stock_sb3.py", 256, monkeypatch, tmp_path)
    assert capsys.readouterr().out.count("PPO trained for 256 steps") == 2


@pytest.mark.parametrize(
    ("name", "steps"), [("maskable_ppo.py", 25_000), ("single_file_ppo.py", 8000)]
)
@pytest.mark.slow
def test_own_trainers_run_and_are_evaluated(name, steps, monkeypatch, tmp_path, capsys):
    run_example(name, steps, monkeypatch, tmp_path)
    output = capsys.readouterr().out
    assert "50 paired episodes" in output
    assert "illegal_actions" not in output
    if name == "maskable_ppo.py":
        assert "better" in output.split("\n", 2)[2]
        assert len(list(tmp_path.glob("runs/*/baselines/*/events*"))) == 1


def test_a_philly_log_runs_through_inspect_train_and_evaluate(rackgym_command):
    log = shared_file("cluster", "data", "philly_103959.csv")
    status, output, _ = rackgym_command("data", "inspect", log)
    assert (status, "Philly" in output, "No job is dropped" in output) == (0, True, True)
    env = ["--env", "cluster-v0", "--trace", log, "--num-node", "8", "--load", "0.9"]
    training = ["--steps", "1000", "--num-envs", "8", "--validation-episodes", "2"]
    assert rackgym_command("train", *env, *training, "--out", "runs/mine")[0] == 0
    status, output, errors = rackgym_command("evaluate", *env, "--episodes", "2")
    assert (status, "mine" in output, "Dropped" in errors) == (0, True, False)
    assert "evaluate on jobs 701 to 875" in errors
