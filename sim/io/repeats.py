"""Exports overlap and snapshots repeat, so a log may hold one run of a job several times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array

REPEATED = "they repeat a job that another row has"


def superseded(
    ids: Array, same: Sequence[Array], start_s: Array, progress: Sequence[Array]
) -> Array:
    """Which rows tell of a run that another row tells of at least as fully.

    A job is its id with the `same` columns, and each start is a run of its own, so requeued runs
    all count. Of one run's rows the one with the most `progress` stays, whatever their order.
    """
    names = pd.Series(ids)
    rows = np.flatnonzero(names.duplicated(keep=False) & (names != ""))
    repeats = np.zeros(len(names), bool)
    if not rows.size:
        return repeats
    rows = rows[np.lexsort([np.nan_to_num(each[rows], nan=-np.inf) for each in progress[::-1]])]
    keys = pd.DataFrame(dict(enumerate(column[rows] for column in (ids, *same))))
    job = keys.groupby(list(keys), dropna=False, sort=False).ngroup()
    runs = pd.DataFrame({"job": job, "start_s": start_s[rows]})
    started_later = runs["start_s"].isna() & job.isin(job[runs["start_s"].notna()])
    repeats[rows] = runs.duplicated(keep="last") | started_later
    return repeats
