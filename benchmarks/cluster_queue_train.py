"""Train cluster-queue-v0's shipped policy, `general`, on six public logs and on generated jobs.

    python benchmarks/cluster_queue_train.py LOGS general.safetensors

It keeps the last weights and plays no validation episode, so that the later 40 % of each log stay
unseen. docs/cluster-queue-v0.md says what the folder LOGS must hold.
"""

import sys
from pathlib import Path

from rackgym.agents.learned.es import EvolutionStrategies
from rackgym.agents.learned.policy_file import save_policy
from rackgym.training.config import plan_run
from rackgym.training.session import Session

ENV = "cluster-queue-v0"
TRAINING_LOGS = (
    *("venus_vcWoR.csv", "venus_vcvGl.csv", "venus_vcHvQ.csv", "venus_vc8Gr.csv"),
    *("philly_6214e9.csv", "philly_11cb48.csv"),
)
STAGES = (
    {"steps": 40_000_000, "log_offset": 200, "train_with": {"num_jobs": 400, "variety": True}},
    # Longer windows, in turns with the default family of generated jobs.
    {"steps": 85_000_000, "log_offset": 3000, "train_with": {"num_jobs": 1000}, "vary": []}
    | {"lr": 0.016, "clip": 0.15, "pairs": 48},
)
COMMAND = "python benchmarks/cluster_queue_train.py LOGS general.safetensors"


def planned(seed, stage, logs):
    if "vary" not in stage:
        return plan_run(ENV, "es", seed, logs, stage, COMMAND)
    config = plan_run(ENV, "es", seed, {}, stage, COMMAND)
    on_logs = logs | {"trace": list(map(str, logs["trace"])), "variety": True}
    return config.replace(family=[each for made in config.family for each in (on_logs, made)])


def train(folder, out):
    scorer, steps = None, 0
    logs = {"trace": [folder / name for name in TRAINING_LOGS], "load": 0.9}
    for seed, stage in enumerate(STAGES):
        session = Session(planned(seed, stage, logs).replace(seen_splits=["train"]))
        start = scorer or session.start
        learner = EvolutionStrategies(session.learner.training, session.options, start)
        learner.learn(lambda values: None)
        scorer, steps = learner.scorer(), steps + learner.steps
    family = list({repr(each): each for each in session.metadata.family}.values())
    metadata = session.metadata.replace(steps=steps, seed=0, family=family)
    save_policy(out, scorer, metadata, session.trained_jobs)


if __name__ == "__main__":
    train(*map(Path, sys.argv[1:]))
