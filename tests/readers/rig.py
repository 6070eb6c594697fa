"""Invented files, each with a fault that real logs have."""

from pathlib import Path

import numpy as np

from rackgym.envs.setup import make_task

INPUTS = Path(__file__).parent / "inputs"


def saved(folder, text, name="log.txt"):
    (path := folder / name).write_text(text, encoding="utf-8")
    return path


def gpus(trace):
    """Each job's total."""
    return (trace.jobs.eval("devices * share * num_nodes") / 1000).tolist()


def assert_column(log, name, expected):
    np.testing.assert_equal(log.column(name).tolist(), expected)


def described(env_id, **options):
    return "\n".join(make_task(env_id, options).describe())
