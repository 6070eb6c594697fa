"""What earlier releases wrote, and the scripts that they taught, work as they did."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file

import rackgym
from rackgym.agents.learned.policy_file import load_arrays
from tests.stored.write import NEUTRAL, POLICIES, SMALL, decisions, relocate
from tests.support import quick_options, shared_file
from tests.web.rig import serving

STORED = Path(__file__).parent / "0.1.0"
LOG = "--trace jobs.csv --num-jobs 200"


@pytest.fixture
def release():
    return STORED.name


@pytest.fixture
def command(rackgym_command, tmp_path, release):
    """Runs a command that must succeed in a copy of the stored folder, and returns its notices."""
    shutil.copytree(STORED.with_name(release), tmp_path, dirs_exist_ok=True)
    relocate(tmp_path, NEUTRAL, tmp_path)

    def run(line, *more):
        status, _, notices = rackgym_command(*line.split(), *more)
        assert status == 0, notices
        return " ".join(notices.split())

    return run


def read(*parts):
    return json.loads(Path(*parts).read_text())


def rows_of(folder):
    (env,) = read(folder, "summary.json")["envs"].values()
    return env["policies"]


def evaluated(command, env_id, flags, *policies):
    command(f"evaluate --env {env_id} {flags} --episodes 2 --out new --policy", *policies)
    return rows_of("new")


def resumed(command, run):
    """Finish an interrupted run, check that it went on from its checkpoint, and give notices."""
    total = read(run, "config.json")["agent_options"]["steps"]
    stopped_at = load_arrays(Path(run, "checkpoint.safetensors"))[1]["steps"]
    notices = command(f"train --resume {run}")
    assert f"Resuming at step {stopped_at:,}" in notices
    assert 0 < stopped_at < total <= read(run, "validation.json")["validations"][-1]["steps"]
    return notices


@pytest.mark.parametrize("env_id", POLICIES)
def test_policy_decides_as_it_did(env_id, monkeypatch):
    monkeypatch.chdir(STORED)
    pinned = read(STORED, "policies", f"{env_id}.json")
    policy, expected = STORED / "policies" / f"{env_id}.safetensors", pinned["decisions"]
    assert decisions(env_id, policy, pinned["options"], len(expected)) == expected


@pytest.mark.parametrize("env_id", SMALL)
def test_interrupted_es_run_is_evaluated_and_resumed(command, env_id):
    run, flags = f"interrupted/{env_id}-es", SMALL[env_id].partition(" --train-with")[0]
    rows = evaluated(command, env_id, flags, run, f"policies/{env_id}.safetensors")
    assert [row["kind"] for row in rows.values()] == ["learned"] * 2
    resumed(command, run)


@pytest.mark.parametrize(("release", "updates"), [("0.1.0", 2), ("0.2.0", 1)])
def test_interrupted_drr_run_goes_on_with_its_optimiser(command, updates):
    run = Path("interrupted/cluster-v0-drr")
    before = load_file(run / "checkpoint.safetensors")
    resumed(command, run)
    after = load_file(run / "checkpoint.safetensors")
    assert (before["adam.0.step"], after["adam.0.step"]) == (updates, 4)
    assert run.name in evaluated(command, "cluster-v0", SMALL["cluster-v0"], run)


@pytest.mark.parametrize(
    ("run", "flags", "timing"),
    [
        ("bare-trace", LOG, r"mix.* 8 s apart"),
        ("trace-with-load", f"{LOG} --load 0.9", r"as recorded.* 0\.02625"),
    ],
)
def test_run_on_a_log_keeps_its_workload(command, run, flags, timing):
    assert run in evaluated(command, "cluster-v0", flags, f"interrupted/{run}")
    notices = resumed(command, f"interrupted/{run}")
    assert "64 nodes with 512 GPUs" in notices
    assert re.search(timing, notices)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_run_on_a_mix_resumes_and_a_result_opens(command, tmp_path):
    assert "8 nodes" in resumed(command, "interrupted/cluster-v0-es")
    with serving(tmp_path) as client:
        entries = client.get("/api/results").json()["results"]
        replies = [client.get(f"/api/results/{each['id']}").status_code for each in entries]
    assert replies == [200] * 3


def test_finished_run_is_evaluated_and_resuming_keeps_its_policy(command):
    assert "finished" in evaluated(command, "cluster-v0", SMALL["cluster-v0"], "finished")
    command("simulate --env cluster-v0 --policy finished --out one", *SMALL["cluster-v0"].split())
    command("train --resume finished")
    old, new = (load_file(each / "finished/policy.safetensors") for each in (STORED, Path()))
    assert all((old[name] == new[name]).all() for name in old)


def test_sweep_trains_its_missing_run_and_compares_all(command):
    assert "Training 1 of 4 runs" in command("sweep --resume sweep")
    (results,) = Path("sweep").glob("results*")
    assert [rows_of(results)[name]["runs"] for name in ("sigma=0.1", "sigma=0.2")] == [2, 2]


def test_results_runs_and_sweeps_open_in_the_browsers_api(command, tmp_path):
    with serving(tmp_path) as client:
        entries = client.get("/api/results").json()["results"]
        replies = {each["path"]: client.get(f"/api/results/{each['id']}") for each in entries}
    runs = [f"interrupted/{run.name}" for run in (STORED / "interrupted").iterdir()]
    expected = dict.fromkeys(["results/queue", "results/fill", "sweep", "finished", *runs], 200)
    assert {path: reply.status_code for path, reply in replies.items()} == expected
    shown = replies["results/queue"].json()["envs"]["cluster-v0"]["policies"]
    assert shown["fgd"]["metrics"] == rows_of(STORED / "results/queue")["fgd"]["metrics"]
    assert len(replies["sweep"].json()["curves"]) == 3


def test_a_results_command_gives_it_again(command):
    command(read("results/fill/summary.json")["command"].removeprefix("rackgym"), "--out", "new")
    old, new = (
        pd.read_csv(f"{folder}/episodes.csv").set_index(["policy", "episode", "metric"])["value"]
        for folder in ("results/fill", "new")
    )
    assert new[old.index].to_dict() == pytest.approx(old.to_dict())


def test_facility_snapshot_plays_as_its_log_did(command):
    flags = "--trace snapshot.parquet --first-job 0 --policy easy"
    command(f"simulate --env facility-v0 {flags} --out new")
    old, new = read("simulated/snapshot/summary.json"), read("new/summary.json")
    for name in ("jobs_completed", "mean_wait_s", "max_wait_s", "makespan_s", "energy_mwh"):
        assert new[name] == pytest.approx(old[name]), name


def test_provision_workflow_gives_the_same_figures(command):
    command(f"simulate --env provision-v0 {SMALL['provision-v0']} --policy marginal --out new")
    old, new = read("simulated/workflow/summary.json"), read("new/summary.json")
    for name in ("score", "time_s", "ttff_s", "cost_usd", "energy_j", "gpus"):
        assert new[name] == pytest.approx(old[name]), name


@pytest.mark.parametrize(
    ("env_id", "policy", "twin"),
    [
        ("cluster-v0", "cluster_policy.py:BestFit", "best-fit"),
        ("facility-v0", "facility_policy.py:SmallestFirst", "saf(backfill=greedy)"),
        ("grid-v0", "grid_policy.py:Thermostat", None),
        ("pipeline-v0", "pipeline_policy.py:LongestFirst", None),
        ("provision-v0", "provision_policy.py:OneMore", None),
    ],
)
def test_example_policy_runs(env_id, policy, twin):
    policies = {"own": f"{STORED / 'examples' / policy}"} | ({"twin": twin} if twin else {})
    evaluation = rackgym.evaluate(env_id, policies, episodes=2, **quick_options(env_id))
    own = evaluation.row("own")
    assert (own.kind, own.values("illegal_actions").sum()) == ("user", 0)
    assert own.values("return").all()
    if twin:
        assert own.values("return") == pytest.approx(evaluation.row("twin").values("return"))


@pytest.mark.parametrize("name", ["grid_own_models", "grid_ieee34", "grid_ieee123"])
def test_example_scenario_runs(command, name):
    feeder, nodes = "ieee13", name.partition("ieee")[2]
    if nodes:
        feeder = shared_file("grid", f"data/feeders/datacenter/ieee{nodes}/IEEE{nodes}Bus.dss")
    flags = f"--env grid-v0 --scenario examples/{name}.toml --duration-s 20 --policy ofo"
    command(f"simulate {flags} --out new --feeder", feeder)
    assert read("new/summary.json")["tokens_per_s"] > 0


def test_example_provision_workflow_runs(command):
    flags = "--workflow examples/provision_workflow.toml --budget L40S=8,H100=16"
    command(f"simulate --env provision-v0 {flags} --objective ttff_cost --out new")
    assert 0 < read("new/summary.json")["gpus"] <= 24


def test_example_facility_plant_runs(command):
    build = [sys.executable, "-m", "pythonfmu", "build", "-f", "examples/facility_plant.py"]
    subprocess.run(build, check=True)
    flags = "--workload peak --duration 10m --fmu ToyPlant.fmu"
    command(f"simulate --env facility-v0 {flags} --fmu-map examples/facility_plant.toml --out new")
    assert read("new/summary.json")["pue"] == pytest.approx(1.04, abs=0.005)


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("stock_sb3.py", "MaskablePPO trained for 256 steps"),
        ("maskable_ppo.py", "50 paired episodes"),
        ("single_file_ppo.py", "50 paired episodes"),
    ],
)
def test_example_trainer_runs(script, ending, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, "256"])
    runpy.run_path(STORED / "examples" / script)
    assert ending in capsys.readouterr().out


def test_example_env_trains_evaluates_and_simulates(tmp_path):
    shutil.copy(STORED / "examples" / "new_env.py", tmp_path)
    lines = (
        "train --agent es --steps 3000 --out runs/learned",
        "evaluate --episodes 4 --out result",
        "simulate --out one",
    )
    # In a process of its own, so that the env stays out of this one's registry.
    code = "import sys, new_env; sys.exit(any(new_env.main(x.split()) for x in sys.argv[1:]))"
    arguments = [f"{line} --env routing-v0" for line in lines]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)
    assert rows_of(tmp_path / "result").keys() == {"least-backlog", "random", "learned"}
    assert {"backlog.png", "servers.parquet"} <= {each.name for each in tmp_path.glob("one/*")}
