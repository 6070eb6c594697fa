"""Invented logs, and plain statements of what a whole play of one gives."""

from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.agents.contender import resolve
from rackgym.envs.report import Report
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.streams import Episode
from tests.cluster import plain
from tests.support import shared_file

INPUTS = Path(__file__).parent / "inputs"
COLUMNS = "gpus=ngpu,submit=ts,duration=secs"
QUICK_ES = ["--agent", "es", "--steps", "1", "--pairs", "1", "--validations", "1"]


def openb():
    return shared_file("cluster", "data", "openb_pod_list_default.csv")


def philly():
    return shared_file("cluster", "data", "philly_103959.csv")


def kth():
    return shared_file("facility", "data", "KTH-SP2.swf")


def busy_log(path, count=600, seed=0, gap_s=900):
    """Whole-GPU jobs that keep two nodes about 80 % busy. A few run for days."""
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "gpus": draw.choice([1, 1, 1, 2, 4, 8], count),
            "submit": draw.exponential(gap_s, count).cumsum().round(),
            "duration": draw.lognormal(7, 1.3, count).round() + 1,
        }
    )
    table.loc[10::150, ["gpus", "duration"]] = 1, 300_000
    table.to_csv(path, index=False)
    return path


def sparse_log(path, count=500):
    """Every ten jobs are a burst that overfills one node, and has drained before the next."""
    draw, rows = np.random.default_rng(0), np.arange(count)
    columns = {"gpus": draw.choice([1, 2, 4], count), "duration": draw.integers(100, 999, count)}
    pd.DataFrame(columns | {"submit": rows // 10 * 100_000 + rows % 10}).to_csv(path, index=False)
    return path


def plain_waits(path, num_nodes, choose=plain.best_fit):
    """Each job's wait when the whole log is played on empty nodes of 8 GPUs."""
    rows = pd.read_csv(path)[["gpus", "submit", "duration"]].to_numpy(int).tolist()
    jobs = [plain.Job(0, 0, gpus, 1000, "", submit, run) for gpus, submit, run in rows]
    plain.simulate([plain.Node(96_000, 0, [1000] * 8) for _ in range(num_nodes)], jobs, choose)
    return np.array([job.wait for job in jobs])


def windows_of(env_id, policy, split="evaluate", count=None, **options):
    """Each episode's metrics and job table; by default of all the split's windows."""
    setup = EnvSetup.load(env_id, options)
    bound = resolve(env_id, policy).bind(setup, record=True)
    for number in range(count or len(setup.workload.samples(split))):
        bound.task.reset(0, Episode(split, 0, number))
        bound.play(bound.task.all_slots)
        yield bound.task.results(0), Report(bound.task).tables()["jobs"].set_index("log_row")
