"""Which evaluated jobs a policy has met before, and which options would allow it a verdict."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.statistics import FEWEST_SAMPLES
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import SPLITS, Split


def count_trained_on(runs: Sequence[PolicySpec], setup: EnvSetup) -> int:
    """How many of the log's evaluated jobs any of the runs met in training."""
    if not (setup.files and any(run.metadata for run in runs)):
        return 0
    trained = np.concatenate([trained_jobs(run, setup) for run in runs])
    return int(np.isin(setup.job_keys(["evaluate"]), trained).sum())


def trained_jobs(run: PolicySpec, setup: EnvSetup) -> Array:
    """The keys of the jobs that it trained on.

    A policy file of version 1 names only its log. If that has moved, `setup`'s log of the same
    name stands in for it.
    """
    if run.metadata and run.metadata.unlisted_splits and "trace" in run.metadata.env_options:
        options, now = run.metadata.env_options, getattr(setup.options, "trace", None)
        for trace in (Path(options["trace"]), now):
            if trace and trace.name == Path(options["trace"]).name:
                with suppress(UserError):
                    earlier = EnvSetup.load(run.metadata.env, options | {"trace": trace})
                    was_a_mix = earlier.samples("train") is None
                    return earlier.job_keys(SPLITS if was_a_mix else run.metadata.unlisted_splits)
    return run.trained_jobs


def changes_for_a_verdict(
    setup: EnvSetup, split: Split, leaked: Sequence[PolicySpec] = ()
) -> dict[str, Any]:
    """The first of the workload's suggestions that gives enough samples, of jobs that none of the
    `leaked` runs has met."""
    for suggested in setup.workload.for_a_verdict if setup.workload else []:
        changes = {n: value for n, value in suggested.items() if getattr(setup.options, n) != value}
        if changes.get("timing") == "mix" and not leaked:
            return changes  # A mix has any number of samples, so the log need not be read again.
        with suppress(UserError):
            other = setup.varied(changes)
            samples = other.samples(split)
            is_enough = samples is None or len(np.unique(samples)) >= FEWEST_SAMPLES
            if is_enough and not count_trained_on(leaked, other):
                return changes
    return {}
