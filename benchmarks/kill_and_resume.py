"""Kill one training run at ten random moments, and resume it each time."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rackgym.agents.learned.policy_file import load_arrays, load_policy

KILLS, STEPS = 10, 400_000


def start(*flags):
    """Start training, and return once it has begun to write."""
    command = [sys.executable, "-m", "rackgym", "train", *map(str, flags)]
    training = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    next(line for line in training.stderr if line.startswith("Training"))
    return training


with tempfile.TemporaryDirectory() as name:
    folder, moments = Path(name) / "run", random.Random(0)
    flags = ["--env", "cluster-fill-v0", "--steps", STEPS, "--out", folder]
    flags += ["--num-envs", 32, "--validations", 100]
    for kill in range(1, KILLS + 1):
        with start(*flags) as training:
            time.sleep(moments.uniform(0, 3))
            assert training.poll() is None, "it ended before the kill"
            training.kill()
        checkpoint, flags = folder / "checkpoint.safetensors", ["--resume", folder]
        steps = load_arrays(checkpoint)[1]["steps"] if checkpoint.exists() else 0
        best = load_policy(folder / "policy.safetensors")[1].steps
        print(f"kill {kill}: checkpoint at step {steps:,}, policy of step {best:,}", flush=True)
    subprocess.run([sys.executable, "-m", "rackgym", "train", "--resume", folder], check=True)
    assert load_arrays(checkpoint)[1]["steps"] >= STEPS
    print(f"Resumed after all {KILLS} kills, and finished.")
