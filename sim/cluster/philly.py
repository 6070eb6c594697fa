"""Microsoft's Philly trace as it was published: a JSON list of jobs with their attempts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.cluster.columns import STRAY, from_totals
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import stray_times
from rackgym.sim.io.notes import undecodable
from rackgym.sim.io.repeats import REPEATED, superseded
from rackgym.sim.io.tables import Table

DESCRIPTION = "Philly job log (JSON): whole GPUs by attempt, dates; no CPU or memory"


def parse_philly(path: Path, text: str) -> Trace:
    """A job takes its last attempt's GPUs and servers, for the time of all its attempts."""
    try:
        jobs = json.loads(text)
        ids, users, groups = (
            np.array([str(job.get(key) or "") for job in jobs], object)
            for key in ("jobid", "user", "vc")
        )
        attempts = [job.get("attempts") or [] for job in jobs]
        details = [(each[-1].get("detail") or []) if each else [] for each in attempts]
        held = [[len(server["gpus"]) for server in each if server["gpus"]] for each in details]
        submitted = [job.get("submitted_time") for job in jobs]
        starts, ends = (
            [attempt.get(key) for each in attempts for attempt in each]
            for key in ("start_time", "end_time")
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is not a Philly job log: {error!r:.200}") from None
    counts = np.array([len(each) for each in attempts])
    owners = np.repeat(np.arange(len(jobs)), counts)
    submit_s = _instants_s(path, "submitted_time", submitted, np.arange(len(jobs)))
    start_s = _instants_s(path, "start_time", starts, owners)
    lengths_s = _instants_s(path, "end_time", ends, owners) - start_s
    is_timed, is_last = lengths_s >= 0, np.diff(owners, append=-1) != 0
    run_s = np.bincount(owners, np.where(is_timed, lengths_s, 0), len(jobs)).astype(float)
    run_s[owners[is_last & ~is_timed]] = np.nan
    gpus, servers = (np.array([measure(each) for each in held], float) for measure in (sum, len))
    trace = from_totals(
        path.name,
        gpus,
        nodes=servers,
        submit_s=submit_s,
        duration_s=run_s,
        user=users,
        group=groups,
    )
    repeats = superseded(ids, [submit_s], np.zeros(len(jobs)), [counts, run_s])
    trace = trace.without(repeats, REPEATED)
    trace = trace.without(trace.column("devices") == 0, "they never got a GPU")
    notes = {
        **dict.fromkeys(undecodable(text), 1),
        "{} jobs had several attempts, whose times are added.": counts[trace.jobs.index] > 1,
        "{} earlier attempts have no usable times, and add nothing.": ~is_timed & ~is_last,
        "{} jobs' last attempts lack a start or an end, so their run time is unknown.": (
            trace.jobs["duration_s"].isna()
        ),
    }
    return trace.noting(notes)


def _instants_s(path: Path, key: str, texts: list[object], owners: Array) -> Array:
    cells = pd.DataFrame({key: [str(text).strip() for text in texts]}, owners + 1, dtype=str)
    table = Table(path, cells, row_noun="job number")
    instants_s = table.instants_s(key, optional=True)
    table.refuse(stray_times(instants_s), key, STRAY)
    return instants_s
