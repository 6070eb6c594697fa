import csv
import json
import shlex
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import pretrained_files
from rackgym.agents.learned.policy_file import load_policy
from tests.support import ROOT

FILL = ["--env", "cluster-fill-v0"]
QUICK_ES = [*FILL, "--agent", "es", "--steps", "20000", "--validations", "2", "--pairs", "4"]


def curve(folder, tag):
    return [(each.step, each.value) for each in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def summary(folder, env_id="cluster-fill-v0"):
    return json.loads((folder / "summary.json").read_text())["envs"][env_id]["policies"]


def test_the_two_scripts_end_to_end(tmp_path):
    def run(script, *flags):
        command = [sys.executable, ROOT / script, *FILL, "--num-node", "16", *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert "Offered load" in done.stderr
        return done.stdout

    run("train.py", "--steps", "8000", "--rollout-steps", "64", "--validations", "2")
    (folder,) = (tmp_path / "runs").iterdir()
    config = json.loads((folder / "config.json").read_text())
    assert (config["agent"], config["env_options"]["num_node"]) == ("drr", 16)
    assert "torch" in config["versions"]
    validated = curve(folder, "1_score/cluster-fill-v0/allocation_pct")
    teacher = curve(folder / "baselines" / "fgd", "1_score/cluster-fill-v0/allocation_pct")
    assert teacher == [(step, validated[0][1]) for step in range(0, 8001, 800)]
    assert curve(folder, "4_train/cluster-fill-v0/value_loss")
    best_step = max(validated, key=lambda point: point[1])[0]
    assert load_policy(folder / "policy.safetensors")[1].steps == best_step

    table = run("evaluate.py", "--episodes", "3", "--out", "result")
    expected = {*baselines_of("cluster-fill-v0"), *pretrained_files("cluster-fill-v0"), folder.name}
    policies = summary(tmp_path / "result")
    assert policies.keys() == expected
    assert all(name in table for name in expected)
    with (tmp_path / "result" / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["env", "policy", "episode", "metric", "value"]
    values = [float(r["value"]) for r in rows if (r["policy"], r["metric"]) == ("fgd", "return")]
    assert policies["fgd"]["metrics"]["return"]["mean"] == pytest.approx(sum(values) / 3)
    report = (tmp_path / "result" / "report.html").read_text()
    assert "data:image/png" in report
    assert "http" not in report.replace("base64", "").split("data:image")[0]
    assert "\\toprule" in (tmp_path / "result" / "table.tex").read_text()
    assert (tmp_path / "result" / "figures" / "cluster-fill-v0-learning-curves.pdf").exists()


@pytest.mark.slow
def test_groups_labels_and_the_reproducing_command(rackgym_command, tmp_path):
    for seed in range(2):
        assert (
            rackgym_command("train", *QUICK_ES, "--seed", seed, "--out", f"runs/<i>{seed}")[0] == 0
        )
    policies = ["mine=runs/<i>*", "paper=fgd", "runs/<i>0"]
    flags = [*FILL, "--num-node", "8", "--episodes", "4", "--policy", *policies]
    assert rackgym_command("evaluate", *flags, "--out", "first")[0] == 0
    rows = summary(tmp_path / "first")
    assert {name: row["runs"] for name, row in rows.items()} == {"mine": 2, "paper": 1, "<i>0": 1}
    assert rows["<i>0"]["notes"] == ["played with device_rule=fgd", "trained with num_node=default"]
    assert "<i>" not in (tmp_path / "first" / "report.html").read_text()
    command = shlex.split((tmp_path / "first" / "command.txt").read_text())
    assert rackgym_command(*command[1:], "--out", "again", "--workers", "2")[0] == 0
    first, again = ((tmp_path / name / "episodes.csv").read_bytes() for name in ("first", "again"))
    assert first == again


def test_config_file_is_overridden_by_flags(rackgym_command, tmp_path):
    (tmp_path / "run.toml").write_text("sigma = 0.5\nlr = 0.25\nnum_node = 9\n")
    flags = ["--config", "run.toml", "--sigma", "0.125", "--out", "run"]
    assert rackgym_command("train", *QUICK_ES, *flags)[0] == 0
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert (config["agent_options"]["sigma"], config["agent_options"]["lr"]) == (0.125, 0.25)
    assert config["env_options"]["num_node"] == 9


def test_a_run_that_never_improves_is_labelled(rackgym_command):
    flags = ["--lr", "1e-12", "--out", "still"]
    assert rackgym_command("train", *QUICK_ES, *flags)[0] == 0
    output = rackgym_command("evaluate", *FILL, "--policy", "still", "fgd", "--episodes", "2")[1]
    assert "still (teacher, unchanged)" in output


def test_an_add_on_is_compared_with_the_same_add_on(rackgym_command, tmp_path):
    policies = ["best-fit", "best-fit+reschedule", "drr", "drr+reschedule"]
    flags = ["--env", "cluster-v0", "--num-jobs", "3000", "--episodes", "2", "--out", "out"]
    assert rackgym_command("evaluate", *flags, "--policy", *policies)[0] == 0
    rows = summary(tmp_path / "out", "cluster-v0")
    rivals = [rows[name]["against_best_baseline"]["mean_wait_s"] for name in policies]
    assert [rival and rival["against"] for rival in rivals] == [None, "best-fit", *policies[:2]]
    moves = [rows[name]["metrics"]["migrations"]["mean"] > 0 for name in policies]
    assert moves == [False, True, False, True]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trian"], "did you mean 'train'"),
        (["train", "--env", "clustre-v0"], "unknown env 'clustre-v0'"),
        (["train", "--agent", "dqn"], "unknown agent 'dqn'"),
        (["train", "--num-nodes", "3"], "did you mean '--num-node'"),
        (["train", "--gamma", "2"], "gamma='2'"),
        (["train", "--trace", "absent.csv"], "absent.csv: No such file"),
        (["train", "--resume", "absent"], "absent/config.json"),
        (["train", *FILL, "--device", "cuda:99"], "no device 'cuda:99'"),
        (["train", "--teacher", "oracle"], "policy 'oracle'"),
        (["evaluate", *FILL, "--num-node", "-1"], "num_node='-1'"),
        (["evaluate", *FILL, "--policy", "bestfit"], "did you mean 'best-fit'"),
        (["evaluate", *FILL, "--policy", "runs/absent"], "no run folder"),
        (["evaluate", *FILL, "--policy", "fgd(speed=2)"], "unknown option 'speed'"),
        (["evaluate", *FILL, "--policy", "fgd+reschedule"], "suffix 'reschedule'"),
        (["evaluate", *FILL, "--out", ROOT / "sim"], "is not empty"),
        (["evaluate", *FILL, "--out", ROOT / "LICENSE" / "out"], "cannot create"),
        (["simulate", "--episode"], "expected one argument"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(rackgym_command, tmp_path, arguments, cause):
    status, _, errors = rackgym_command(*arguments)
    assert status == 2
    assert errors.splitlines()[-1].startswith("error: ")
    assert cause in errors.splitlines()[-1]
    assert not any(tmp_path.iterdir())


def test_help_list_and_verbose(rackgym_command, capsys):
    with pytest.raises(SystemExit):
        rackgym_command("train", "--env", "cluster-v0", "--help")
    text = capsys.readouterr().out
    assert all(flag in text for flag in ("--num-node", "--gamma", "--no-use-attn"))
    assert "gpu-clustering" in rackgym_command("list")[1]
    errors = rackgym_command("simulate", *FILL, "--num-node", "2", "--verbose")[2]
    assert "step 0: job 0" in errors
