"""cluster-queue-v0's test: windows of public logs on which `general` did not train."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from cluster_queue_train import TRAINING_LOGS

from rackgym.evaluation.episodes import Played
from rackgym.evaluation.results import Evaluation, Row
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.io.read_once import keeping_what_is_read

from . import playing
from .tables import gain_of, label, markdown

Window = tuple[Path, int]
"""A log, and the first job."""

_WINDOW_JOBS, _MOST_WINDOWS = 1000, 12
_OTHER_LOGS = (
    *("venus_vchbv.csv", "venus_vcKrE.csv", "venus_vcLTP.csv", "venus_late.csv"),
    *("philly_b436b2.csv", "philly_ee9e8c.csv", "pai_sample.csv"),
)


def windows(data: Path) -> tuple[list[Window], list[Window]]:
    """All that follow the training ranges, and a few, evenly spread, of each other log."""
    later: list[Window] = []
    other: list[Window] = []
    for name in (*TRAINING_LOGS, *_OTHER_LOGS):
        trace = read_trace(log := playing.find(data, name))
        first = trace.split()["train"].stop if name in TRAINING_LOGS else 0
        firsts = np.arange(first, len(trace) - _WINDOW_JOBS + 1, _WINDOW_JOBS)
        if name in _OTHER_LOGS and len(firsts) > _MOST_WINDOWS:
            firsts = firsts[np.linspace(0, len(firsts) - 1, _MOST_WINDOWS).round().astype(int)]
        (later if name in TRAINING_LOGS else other).extend((log, int(each)) for each in firsts)
    return later, other


def play(policies: Sequence[str], chosen: Sequence[Window], **options: Any) -> Evaluation:
    """One evaluation, with an episode for each window."""
    options |= {"num_jobs": _WINDOW_JOBS}
    with keeping_what_is_read():
        parts = [
            playing.play("cluster-queue-v0", policies, 1, trace=log, first_job=first, **options)
            for log, first in chosen
        ]
    rows = [_joined([part.row(name) for part in parts]) for name in policies]
    return replace(parts[0], rows=rows, windows=None, command="")


def _joined(rows: Sequence[Row]) -> Row:
    played = reduce(lambda a, b: Played(*map(operator.add, a, b)), (row.played[0] for row in rows))
    return replace(rows[0], played=[played], jobs_trained_on=sum(r.jobs_trained_on for r in rows))


def gains(title: str, rows: Mapping[str, tuple[Evaluation, str]], metrics: Sequence[str]) -> str:
    """`general`'s in each metric, for rows of an evaluation and a baseline."""
    metrics = ("mean_wait_s", *metrics)
    cells = (
        [name, str(result.num_episodes), *(gain_of(result, "general", over, m) for m in metrics)]
        for name, (result, over) in rows.items()
    )
    return markdown("", [title, "Episodes", *(label(m, unit=False) for m in metrics)], cells)
