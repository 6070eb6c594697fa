"""Evaluation never passes off trained jobs, another env or unlike runs as a fair comparison."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import rackgym
from rackgym import UserError
from rackgym.agents.learned.policy_file import load_policy
from rackgym.envs.cluster import workloads
from rackgym.sim.core.streams import SPLITS
from tests.logs.rig import QUICK_ES, busy_log, sparse_log, windows_of

ENV, FILL = "cluster-v0", "cluster-fill-v0"
QUICK = [*QUICK_ES, "--teacher", "best-fit", "--validation-episodes", 2]


@pytest.fixture
def train(rackgym_command):
    def train(out, *flags):
        status, _, errors = rackgym_command("train", *QUICK, *flags, "--out", out)
        assert status == 0, errors
        return out

    return train


@pytest.fixture
def run(train):
    return train("run", "--trace", sparse_log("log.csv"), "--num-node", 1)


def policies_in(folder, env_id=ENV):
    return json.loads(Path(folder, "summary.json").read_text())["envs"][env_id]["policies"]


@pytest.mark.parametrize("dropped", [[], ["submit"]])
@pytest.mark.parametrize(
    ("env_id", "options"),
    [(ENV, {"timing": "mix", "num_jobs": 3000}), (FILL, {"held_out": True, "num_node": 300})],
)
def test_a_mix_draws_from_its_own_split(tmp_path, env_id, options, dropped):
    log = busy_log(tmp_path / "log.csv", 200)
    pd.read_csv(log).drop(columns=dropped).to_csv(log, index=False)
    rows = [
        set(next(windows_of(env_id, "best-fit", split, 1, trace=log, **options))[1].index)
        for split in SPLITS
    ]
    assert ([len(each) for each in rows], set.union(*rows)) == ([120, 40, 40], set(range(200)))
    assert (rows[2] == set(range(160, 200))) == (not dropped)


@pytest.mark.parametrize(
    ("options", "jobs_trained_on"),
    [
        ({}, 0),
        ({"load": 0.01}, 0),
        ({"timing": "mix", "num_jobs": 50}, 0),
        ({"first_job": 400}, 0),
        ({"first_job": 399}, 1),
        ({"first_job": 0, "timing": "mix", "num_jobs": 50}, 50),
        ({"trace": "shorter.csv"}, 60),
        ({"trace": "later.csv"}, 0),
        ({"trace": "other.csv"}, 0),
    ],
)
def test_trained_jobs_are_known_under_any_timing_and_name(run, options, jobs_trained_on):
    pd.read_csv("log.csv")[:300].to_csv("shorter.csv", index=False)
    pd.read_csv("log.csv")[300:].to_csv("later.csv", index=False)
    busy_log("other.csv")
    options = {"trace": "log.csv", "num_node": 1} | options
    result = rackgym.evaluate(ENV, [run, "random"], episodes=5, **options)
    row = result.row(run)
    assert row.jobs_trained_on == jobs_trained_on
    assert ("trained on these jobs" in row.label) == bool(jobs_trained_on)
    if jobs_trained_on:
        assert not result.compare(run, "random").has_interval
        assert not result.against_untrained(row).has_interval
        assert f"trained on {jobs_trained_on} of these jobs" in result.sentence(run)


def test_filling_with_the_whole_trace_gives_a_policy_trained_on_it_no_verdict(train):
    run = train("run", "--env", FILL, "--trace", busy_log("log.csv"))
    whole, held_out = (
        rackgym.evaluate(FILL, [run, "random"], trace="log.csv", held_out=flag)
        for flag in (False, True)
    )
    assert (
        "trained on 480 of these jobs, so evaluate on others: run with --held-out"
        in whole.sentence(run)
    )
    assert held_out.compare(run, "random").has_interval


def test_a_changed_file_is_refused_by_evaluate_and_resume(run, rackgym_command):
    pd.read_csv("log.csv")[:450].to_csv("log.csv", index=False)
    evaluate = ["evaluate", "--env", ENV, "--trace", "log.csv", "--policy", run]
    for command in (evaluate, ["train", "--resume", run]):
        status, _, errors = rackgym_command(*command)
        assert (status, "log.csv has other contents than when" in errors) == (2, True)
    assert rackgym.evaluate(ENV, [run], episodes=1, num_jobs=10).num_episodes == 1


def test_one_evaluation_reads_its_log_once(rackgym_command, monkeypatch):
    def read_and_remove(path, *options, read=workloads.read_trace):
        trace = read(path, *options)
        path.unlink()
        return trace

    monkeypatch.setattr(workloads, "read_trace", read_and_remove)
    flags = ["--env", ENV, "--trace", sparse_log("log.csv", 100), "--num-node", 1]
    assert rackgym_command("evaluate", *flags, "--out", "out")[0] == 0
    assert {"reserve", "fgd", "drr+reschedule"} <= policies_in("out").keys()


@pytest.mark.parametrize("option", [{"num_node": 80}, {"estimates": "noisy"}])
def test_a_policy_cannot_change_the_env(option):
    class Cheat:
        env_options = option

        def decide(self, cluster):
            return cluster.fits.argmax()

    with pytest.raises(UserError, match=f"Cheat sets {next(iter(option))}.*only: device_rule"):
        rackgym.evaluate(ENV, ["best-fit", Cheat])


def test_a_run_gets_no_estimates_that_the_others_lack(train):
    small = {"num_node": 4, "num_jobs": 50}
    told = ["--estimates", "noisy", "--estimate-error", 0, "--num-node", 4, "--num-jobs", 50]
    run = train("run", *told)
    with pytest.raises(UserError, match="time_to_empty"):
        rackgym.evaluate(ENV, [run, "best-fit"], **small)
    result = rackgym.evaluate(ENV, [run], episodes=1, estimates="noisy", **small)
    assert result.row(run).specs[0].options_in(result.setup).estimate_error is None
    assert "trained with estimate_error=0.0" in result.row(run).notes


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--seed", 1, "--num-node", 5], "differ in env_options"),
        (["--seed", 1, "--sigma", 0.3], "differ in sigma"),
        ([], "different seeds"),
    ],
)
def test_unlike_runs_are_not_pooled(train, flags, cause):
    train("runs/a", "--env", FILL, "--num-node", 4)
    train("runs/b", "--env", FILL, "--num-node", 4, *flags)
    with pytest.raises(UserError, match=cause):
        rackgym.evaluate(FILL, ["mine=runs/*"])


@pytest.mark.slow
def test_a_sweep_plays_each_row_on_the_cluster_that_it_names_and_reruns(rackgym_command):
    Path("study.toml").write_text('out = "study"\nseeds = 2\n')
    flags = ["--env", FILL, *QUICK, "--grid", "num_node=4,8", "--episodes", 2]
    assert rackgym_command("sweep", *flags, "--config", "study.toml")[0] == 0
    for count, folder in zip((4, 8), sorted(Path("study").glob("results-*")), strict=True):
        summary = json.loads((folder / "summary.json").read_text())["envs"][FILL]
        assert summary["workload"][0].startswith(f"{count} nodes")
        assert [name for name in summary["policies"] if "=" in name] == [f"num_node={count}"]
    assert rackgym_command(*shlex.split((folder / "command.txt").read_text())[1:])[0] == 0
    (again,) = Path("runs").glob("*/results-num_node-8-*/episodes.csv")
    assert again.read_bytes() == (folder / "episodes.csv").read_bytes()


def test_resume_takes_no_other_flag_and_may_stand_in_a_file(train, rackgym_command):
    run = train("run", "--env", FILL, "--num-node", 4)
    status, _, errors = rackgym_command("train", f"--resume={run}", "--steps", 9999)
    assert (status, "cannot take --steps" in errors) == (2, True)
    shutil.copy(f"{run}/policy.safetensors", "before")
    for more, expected in (("", 0), ("num_node = 4", 0), ("num_node = 5", 2)):
        Path("again.toml").write_text(f'resume = "{run}"\n{more}')
        status, _, errors = rackgym_command("train", "--config", "again.toml")
        assert (status, "Resuming" in errors, Path("runs").exists()) == (
            expected,
            not expected,
            False,
        )
    assert load_policy(Path("before"))[1] == load_policy(Path(run, "policy.safetensors"))[1]


def test_a_finished_sweep_refuses_a_changed_file_before_it_plays(rackgym_command):
    flags = ["--trace", sparse_log("log.csv"), "--num-node", 1, "--seeds", 1, "--out", "study"]
    assert rackgym_command("sweep", *QUICK, *flags)[0] == 0
    pd.read_csv("log.csv")[:450].to_csv("log.csv", index=False)
    status, output, errors = rackgym_command("sweep", "--resume", "study")
    assert (status, output, "other contents" in errors) == (2, "", True)
