"""Training keeps its start unless validation shows that a checkpoint is better."""

import numpy as np
import pytest

from rackgym.agents.learned.policy_file import load_policy
from rackgym.envs.setup import EnvSetup
from rackgym.training.trial import Trial
from rackgym.training.validation import Validator
from tests.logs.rig import QUICK_ES, sparse_log

FILL = "cluster-fill-v0"


@pytest.mark.parametrize(("last", "expected"), [(False, [0, 0, 2, 2, 4]), (True, [0, 1, 2, 3, 4])])
def test_a_checkpoint_needs_the_interval_over_the_start_and_the_mean_over_the_kept(
    monkeypatch, last, expected
):
    validator = Validator(Trial(EnvSetup.load(FILL, {}), None, 0, 4, threads=2), keeps_last=last)
    monkeypatch.setattr(
        validator.trial, "play", lambda gains: [{"allocation_pct": 80 + g} for g in gains]
    )
    gains = [(0, 0, 0, 0), (9, -2, 9, -2), (1, 1.1, 1, 1.1), (0.5, 0.6, 0.5, 0.6), (2, 3, 2, 3)]
    kept = []
    for steps, each in enumerate(gains):
        validator.validate(np.array(each), steps)
        kept.append(validator.kept_steps)
    assert kept == expected


@pytest.mark.parametrize(("teacher", "is_behind"), [("dot-prod", True), ("fgd", False)])
def test_it_says_when_what_it_kept_is_behind_the_best_baseline(rackgym_command, teacher, is_behind):
    flags = ["--env", FILL, *QUICK_ES, "--lr", "1e-9", "--teacher", teacher, "--num-node", 200]
    errors = rackgym_command("train", *flags, "--validation-episodes", 5)[2]
    assert "the untrained policy is kept" in errors
    assert ("behind the best baseline, fgd: its allocation_pct" in errors) == is_behind


def test_cluster_training_starts_from_reserve_and_says_when_a_log_is_too_short(
    rackgym_command, tmp_path
):
    flags = ["--trace", sparse_log("log.csv", 100), "--num-node", 1, *QUICK_ES, "--out", "run"]
    errors = rackgym_command("train", *flags)[2]
    assert (
        "only the untrained policy can be kept; use a longer log, or run with --timing mix"
        in errors
    )
    metadata = load_policy(tmp_path / "run" / "policy.safetensors")[1]
    assert (metadata.teacher, metadata.steps, "spoils" in metadata.teacher_settings) == (
        "reserve",
        0,
        True,
    )
