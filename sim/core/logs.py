"""What holds for any log of jobs: its split, its stray times, its peak and its jobs' identities."""

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import SPLITS, Split

_SPLIT_EDGES = (0.0, 0.6, 0.8, 1.0)
_FEWEST_TO_SPLIT = 5
_YEAR_S = 366 * DAY_S
_MOST_STRAYS_SHARE = 0.1


def split_rows(
    total: int, first_job: int | None = None, num_jobs: int | None = None
) -> dict[Split, range]:
    """Each split's rows: 60, 20 and 20 % in order, or for all three the jobs from `first_job`."""
    if first_job is not None:
        if first_job >= total:
            raise UserError(f"first_job is {first_job:,}, but there are only {total:,} jobs")
        return dict.fromkeys(SPLITS, range(first_job, total)[:num_jobs])
    if total < _FEWEST_TO_SPLIT:
        return dict.fromkeys(SPLITS, range(total))
    edges = [round(edge * total) for edge in _SPLIT_EDGES]
    return {split: range(*edges[at : at + 2]) for at, split in enumerate(SPLITS)}


def is_split(ranges: dict[Split, range]) -> bool:
    """Whether evaluation has jobs of its own."""
    return ranges["train"] != ranges["evaluate"]


def stray_times(times_s: Array) -> Array:
    """Which times lie, alone or with a few others, over a year from all the rest."""
    known = np.flatnonzero(~np.isnan(times_s))
    known = known[np.argsort(times_s[known], kind="stable")]
    groups = np.cumsum(np.diff(times_s[known], prepend=times_s[known[:1]]) > _YEAR_S)
    sizes = np.bincount(groups, minlength=1)
    is_small = (sizes <= max(1, _MOST_STRAYS_SHARE * len(known))) & (sizes < sizes.max())
    strays = np.zeros(len(times_s), bool)
    strays[known] = is_small[groups]
    return strays


def peak_use(start_s: Array, duration_s: Array, amounts: Array) -> float:
    """The most that jobs hold at once. One that ends makes room for one that starts then."""
    changes = np.concatenate([-amounts, amounts]).astype(float)
    order = np.argsort(np.concatenate([start_s + duration_s, start_s]), kind="stable")
    return float(max(changes[order].cumsum().max(), amounts.max()))


def timed_job_keys(submit_s: Array, duration_s: Array) -> Array:
    """Keys by which a job is known again in a copy, a cut or a later export of its log."""
    gaps_s = np.diff(submit_s, prepend=submit_s[:1])
    keys = hashed(submit_s, gaps_s, duration_s)
    return _mixed(keys + pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64))


def hashed(*columns: Array) -> Array:
    """A 64-bit key for each row. Policy files store these, so they may never change."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = _mixed(keys + np.nan_to_num(column.astype(float), nan=-1).view(np.uint64))
    return keys


def _mixed(keys: Array) -> Array:
    for _ in range(2):
        keys = (keys ^ (keys >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return keys
