import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import LocalCluster

from rackgym.agents.learned.policy_file import load_arrays, load_policy
from tests.support import ROOT

FILL = ["--env", "cluster-fill-v0"]
TRACE = "cpu_milli,memory_mib,num_gpu,gpu_milli\n4000,64,1,300\n9000,64,1,1000\n2000,64,1,600\n"
DYING_POLICY = """
import contextlib, os

def first_legal(observation):
    if observation["context"][-2] > 0.5:
        with contextlib.suppress(FileNotFoundError):
            os.unlink({fuse!r})
            os.kill(os.getpid(), 9)
    return observation["action_mask"].argmax()
"""


@pytest.fixture(scope="module")
def dask_address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster.scheduler_address


def test_episodes_are_identical_however_they_are_spread(rackgym_command, tmp_path, dask_address):
    fuse = tmp_path / "fuse"
    (tmp_path / "dying.py").write_text(DYING_POLICY.format(fuse=str(fuse)))
    (tmp_path / "jobs.csv").write_text(TRACE)
    flags = [*FILL, "--trace", "jobs.csv", "--num-node", "8", "--episodes", "5"]
    flags += ["--policy", "fgd", "drr", "random", "dying.py:first_legal"]
    assert rackgym_command("evaluate", *flags, "--out", "one")[0] == 0
    for name, spread in (("two", ["--workers", "2"]), ("dask", ["--dask-address", dask_address])):
        fuse.touch()
        assert rackgym_command("evaluate", *flags, *spread, "--out", name)[0] == 0
        assert not fuse.exists(), "a worker should have died"
        ours, theirs = (tmp_path / each / "episodes.csv" for each in ("one", name))
        assert theirs.read_bytes() == ours.read_bytes()


@pytest.mark.slow
def test_sweep_resumes_without_redoing_finished_runs(rackgym_command, tmp_path, dask_address):
    (tmp_path / "jobs.csv").write_text(TRACE)
    training = ["--agent", "es", "--steps", "3000", "--pairs", "2", "--validations", "1"]
    flags = [*FILL, "--trace", "jobs.csv", *training, "--seeds", "2", "--grid", "sigma=0.1,0.2"]
    assert rackgym_command("sweep", *flags, "--episodes", "3", "--out", "sweep")[0] == 0
    lost, *kept = sorted((tmp_path / "sweep").glob("*/policy.safetensors"))
    weights_and_metadata, written = load_arrays(lost), [path.stat().st_mtime_ns for path in kept]
    shutil.rmtree(lost.parent)

    status, _, errors = rackgym_command(
        "sweep", "--resume", "sweep", "--dask-address", dask_address
    )
    assert (status, "Training 1 of 4 runs" in errors) == (0, True)
    np.testing.assert_equal(load_arrays(lost), weights_and_metadata)
    assert [path.stat().st_mtime_ns for path in kept] == written
    summary = json.loads(max((tmp_path / "sweep").glob("results-*/summary.json")).read_text())
    rows = summary["envs"]["cluster-fill-v0"]["policies"]
    assert [rows[name]["runs"] for name in ("sigma=0.1", "sigma=0.2", "fgd")] == [2, 2, 1]


@pytest.mark.parametrize(
    "fatal", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_interrupted_training_loads_and_resumes(rackgym_command, tmp_path, fatal):
    flags = ["--steps", "20000", "--num-envs", "16", "--validations", "9", "--out", "run"]
    checkpoint = tmp_path / "run" / "checkpoint.safetensors"
    # A test runner may ignore Ctrl-C, and its children would inherit that.
    code = "import signal, sys, rackgym.cli as c; signal.signal(2, signal.default_int_handler); "
    command = [sys.executable, "-c", code + "sys.exit(c.main())", "train", *FILL, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training:
        while training.poll() is None and not checkpoint.exists():
            time.sleep(0.01)
        training.send_signal(fatal)
        assert "Traceback" not in training.communicate()[1]
    load_policy(tmp_path / "run" / "policy.safetensors")
    before, header = load_arrays(checkpoint)
    assert 0 < header["steps"] < 20_000

    assert rackgym_command("train", "--resume", "run")[0] == 0
    after, header = load_arrays(checkpoint)
    assert header["steps"] == 20_480
    assert after["adam.0.step"] == 20 > before["adam.0.step"]
    assert len(header["validations"]) == 10


@pytest.mark.slow
def test_a_new_env_needs_no_edit_to_rackgym(tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "examples" / "new_env.py", *arguments]
        subprocess.run([*command, "--env", "routing-v0"], cwd=tmp_path, check=True)

    run("train", "--agent", "es", "--steps", "100000", "--lr", "0.1", "--out", "runs/learned")
    run("evaluate", "--out", "result")
    rows = json.loads((tmp_path / "result" / "summary.json").read_text())["envs"]["routing-v0"]
    assert rows["policies"].keys() == {"least-backlog", "random", "learned"}
    assert rows["policies"]["learned"]["against_untrained"]["verdict"] == "better"
