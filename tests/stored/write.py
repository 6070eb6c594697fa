"""Write what a release leaves on a user's disk, for later releases to be tested on.

    PYTHONPATH=CHECKOUT python tests/stored/write.py tests/stored/VERSION [--few]

CHECKOUT holds that release. Run it once: a stored folder is never written again.
With --few, it writes only some runs and results of cluster-v0.
"""

import hashlib
import json
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

import rackgym
from rackgym.cli import main

NEUTRAL = "/STORED"
"""Stands for the folder itself, in the absolute paths that its files hold."""

SMALL = {
    "cluster-v0": "--num-node 8 --interarrival-time 70 --num-jobs 200",
    "cluster-fill-v0": "--num-node 8 --train-with num_node=8",
    "facility-v0": "--num-jobs 40",
    "grid-v0": "--duration-s 60",
    "pipeline-v0": "--pp-size 2 --num-microbatches 6",
    "provision-v0": "--workflow workflow.toml --budget A100=8,H100=8 --objective time_cost",
}
POLICIES = {
    "cluster-v0": ("drr", {"trace": "jobs.csv", "first_job": 0, "num_node": 6, "load": 0.9}),
    "cluster-fill-v0": ("drr", {"num_node": 32, "device_rule": "fgd"}),
    "facility-v0": ("es", {"num_jobs": 1000, "load": 2}),
    "grid-v0": ("ppo", {"duration_s": 900, "control_period_s": 5}),
    "pipeline-v0": ("es", {}),
    "provision-v0": ("es", {"budget": "A100=64,H100=64", "objective": "time_cost"}),
}
BRIEF = "--validations 2 --validation-episodes 2"
ES = f"{BRIEF} --agent es --pairs 2 --episodes-per-pair 1 --steps 2000"
GRADIENT = f"{BRIEF} --steps 512 --num-envs 4 --rollout-steps 32"
CLUSTER = f"--env cluster-v0 {SMALL['cluster-v0']}"
WORKFLOW = """\
playback_s = 60

[profiles.voice.A100]
devices = [1]
latency_s = [2.0]
power_w = [200]

[profiles.voice.H100]
devices = [1, 2]
latency_s = [1.0, 0.6]
power_w = [300, 560]

[[stages]]
name = "script"
max_replicas = 1
parts = [{ profile = "gemma", units = 10 }]

[[stages]]
name = "speech"
parts = [{ profile = "voice", units = 200 }]
"""


def relocate(folder, old, new):
    """Replace a path in every file that can hold one, and renew the checksums."""
    old, new = (json.dumps(str(each))[1:-1] for each in (old, new))
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(old, new))
    for path in folder.rglob("*.safetensors"):
        with safe_open(path, framework="numpy") as file:
            text = file.metadata()["rackgym"]
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
        if old in text:
            text = text.replace(old, new)
            parts = (name.encode() + array.tobytes() for name, array in arrays.items())
            digest = hashlib.sha256(b"".join([text.encode(), *parts])).hexdigest()
            save_file(arrays, path, {"rackgym": text, "sha256": digest})


def decisions(env_id, policy, options, most):
    """A policy's first choices in an episode."""
    env = gym.make(env_id, **options)
    act, (observation, _), actions = rackgym.make_policy(policy, env), env.reset(seed=0), []
    terminated = truncated = False
    while not (terminated or truncated) and len(actions) < most:
        actions.append(act(observation))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
    return np.array(actions).tolist()


def command(line):
    assert main(line.split()) == 0, line


def interrupted(line):
    """Stop a run as a kill would, just after its first checkpoint."""
    from rackgym.training.session import Session

    class KilledError(BaseException):
        pass

    def save_and_stop(session, folder, save=Session.save_checkpoint):
        save(session, folder)
        raise KilledError

    with mock.patch.object(Session, "save_checkpoint", save_and_stop), suppress(KilledError):
        command(line)


def write_inputs():
    """Invented logs and a workflow."""
    draw, now_s = random.Random(0), 0
    pods = ["cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time"]
    for _ in range(200):
        now_s += draw.randrange(1, 600)
        gpus, share = draw.choice([(1, 500), (1, 1000), (1, 1000), (2, 1000), (8, 1000)])
        end_s = now_s + draw.randrange(60, 3000)
        pods.append(f"{8000 * gpus},{32768 * gpus},{gpus},{share},{now_s},{now_s},{end_s}")
    jobs = ["; MaxProcs: 16"]
    for number in range(1, 31):
        run_s, size = draw.randrange(60, 3000), draw.choice([1, 2, 4, 12])
        jobs.append(
            f"{number} {300 * number} -1 {run_s} {size} -1 -1 {size} 3600 -1 1 1 1 -1 -1 -1 -1 -1"
        )
    Path("jobs.csv").write_text("\n".join([*pods, ""]))
    Path("jobs.swf").write_text("\n".join([*jobs, ""]))
    Path("workflow.toml").write_text(WORKFLOW)


def write_runs():
    for env_id, flags in SMALL.items():
        interrupted(f"train --env {env_id} {flags} {ES} --out interrupted/{env_id}-es")
    interrupted(f"train {CLUSTER} {GRADIENT} --agent drr --out interrupted/cluster-v0-drr")
    log = f"--env cluster-v0 --trace jobs.csv --num-jobs 200 {ES}"
    interrupted(f"train {log} --out interrupted/bare-trace")
    interrupted(f"train {log} --load 0.9 --out interrupted/trace-with-load")
    command(f"train {CLUSTER} {GRADIENT} --agent ppo --out finished")
    command(f"sweep {CLUSTER} {ES} --seeds 2 --episodes 2 --grid sigma=0.1,0.2 --out sweep")
    for path in (*Path("sweep").glob("results*"), *Path("sweep").glob("2-*-seed1")):
        shutil.rmtree(path)


def write_results():
    policies = "--policy best-fit fgd --episodes 3"
    command(f"evaluate --env cluster-v0 {SMALL['cluster-v0']} {policies} --out results/queue")
    command(f"evaluate --env cluster-fill-v0 --num-node 8 {policies} --out results/fill")
    whole = "--trace jobs.swf --first-job 0 --policy easy"
    command(f"simulate --env facility-v0 {whole} --save-snapshot --out simulated/snapshot")
    Path("simulated/snapshot/snapshot.parquet").rename("snapshot.parquet")
    provision = f"--env provision-v0 {SMALL['provision-v0']} --policy marginal"
    command(f"simulate {provision} --out simulated/workflow")


def write_policies(checkout):
    Path("policies").mkdir()
    for env_id, (agent, options) in POLICIES.items():
        path = Path("policies", f"{env_id}.safetensors")
        shutil.copy(checkout / "agents" / "pretrained" / env_id / f"{agent}.safetensors", path)
        pinned = {"options": options, "decisions": decisions(env_id, path, options, 150)}
        path.with_suffix(".json").write_text(json.dumps(pinned) + "\n")


def write_all(checkout):
    shutil.copytree(checkout / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
    write_runs()
    write_results()
    write_policies(checkout)


def write_few():
    interrupted(f"train {CLUSTER} {GRADIENT} --agent drr --out interrupted/cluster-v0-drr")
    log = "--env cluster-v0 --trace jobs.csv --timing mix --num-jobs 200"
    interrupted(f"train {log} --num-node 8 --load 0.9 {ES} --out interrupted/cluster-v0-es")
    policies = "--policy reserve interrupted/cluster-v0-drr --episodes 3"
    command(f"evaluate {CLUSTER} {policies} --out results/queue")
    for unread in ("jobs.swf", "workflow.toml"):
        Path(unread).unlink()


def drop_what_is_never_read():
    """Curves and pictures are large, and a curve's name holds that of the machine."""
    patterns = "**/events.*", "results/*/*", "simulated/*/*"
    for path in [path for pattern in patterns for path in Path().glob(pattern)]:
        if path.name not in ("summary.json", "episodes.csv"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in list(Path().rglob("baselines")):
        shutil.rmtree(path)


if __name__ == "__main__":
    checkout, folder = Path(rackgym.__file__).parents[1], Path(sys.argv[1]).resolve()
    folder.mkdir()
    os.chdir(folder)
    write_inputs()
    if "--few" in sys.argv:
        write_few()
    else:
        write_all(checkout)
    drop_what_is_never_read()
    relocate(folder, folder, NEUTRAL)
