"""From a table's columns to jobs: what the readers of all formats share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.cluster.limits import MAX_JOBS
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace, nearest_divisors
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import stray_times
from rackgym.sim.io.repeats import REPEATED, superseded
from rackgym.sim.io.sacct import CLOCK_CHANGE_S
from rackgym.sim.io.tables import MISSING, Table

MAX_AMOUNT = 1e6
STRAY = "is over a year from the other jobs' times; correct it, or leave it empty"
_ANY_MODEL = (*MISSING, "any", "all", "*")


class Format(NamedTuple):
    """A kind of table, known by its columns."""

    description: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    read: Callable[[Table], Trace]
    ids: tuple[str, ...] = ()
    """Columns that name a job, of which a file may have any."""
    labels: tuple[str, ...] = ()
    """Further optional columns, of free text."""


def from_totals(
    name: str,
    gpus: Array,
    cores: Array | float = 0.0,
    memory_mib: Array | float = 0.0,
    nodes: Array | float = 1.0,
    **others: Any,
) -> Trace:
    """Jobs from their totals over `nodes` nodes, or over fewer if that divides their GPUs."""
    if len(gpus) > MAX_JOBS:
        raise UserError(f"{name} has {len(gpus):,} jobs; the limit is {MAX_JOBS:,}")
    totals = np.array(np.broadcast_arrays(gpus, cores, memory_mib / 1024, nodes), float)
    is_unknown = np.isnan(totals) & ~np.isnan(totals).all(axis=1, keepdims=True)
    is_absurd = np.asarray((totals > MAX_AMOUNT).any(axis=0))
    gpus, cores, memory_gib, nodes = np.where(is_absurd, 0, np.nan_to_num(totals))
    asked_gpus, asked_nodes = np.round(gpus, 6), np.maximum(np.ceil(nodes), 1).astype(np.int64)
    shares = (asked_gpus < asked_nodes) & (asked_gpus % 1 > 0)
    gpus = np.where(shares, asked_gpus, np.ceil(asked_gpus))
    nodes = nearest_divisors(np.where(shares, 0, gpus).astype(np.int64), asked_nodes, below=True)
    sizes = {
        "devices": gpus / nodes,
        "share": np.minimum(gpus / nodes, 1) * WHOLE,
        "cpu": cores / nodes * 1000,
        "memory": memory_gib / nodes * 1024,
        "num_nodes": nodes,
    }
    whole = {key: np.ceil(np.round(size, 6)).astype(np.int64) for key, size in sizes.items()}
    trace = replace(Trace.of(name, **whole, **others), can_span=True).noting(
        {
            "{} jobs leave their GPUs, cores or memory empty, and get none.": is_unknown[:3].any(0),
            "{} jobs ask for a fraction above one GPU, which is rounded up.": gpus > asked_gpus,
            "{} jobs had uneven GPUs on their nodes, and keep their total on fewer.": nodes
            < asked_nodes,
        }
    )
    return trace.without(is_absurd, "they ask for over a million GPUs, cores, GiB or nodes")


def amounts(table: Table, column: str | None, high: float = MAX_AMOUNT) -> Array:
    """NaN where the cell is empty or the column absent."""
    if column is None or column not in table:
        return np.full(len(table), np.nan)
    return table.numbers(column, low=0, high=high, optional=True)


def times_s(table: Table, column: str | None) -> Array:
    """The same for instants."""
    if column is None or column not in table:
        return np.full(len(table), np.nan)
    is_clock = table.cells[column].str.fullmatch(r"\d{1,2}:\d\d.*")
    table.refuse(is_clock, column, "is a time of day without its date; put both in one column")
    instants_s = table.instants_s(column, optional=True)
    table.refuse(stray_times(instants_s), column, STRAY)
    return instants_s


def elapsed_s(table: Table, start: str | None, end: str | None) -> Array:
    """From one column's instants to another's."""
    lengths_s: Array = times_s(table, end) - times_s(table, start)
    table.refuse(lengths_s < 0, str(end), f"is before {start}")
    return lengths_s


def without_early_starts(trace: Trace, table: Table, start: str | None) -> Trace:
    """A start of 0, or one hours before its submission, marks an unknown start and run time."""
    start_s, submit_s = times_s(table, start)[trace.jobs.index], trace.column("submit_s")
    is_early = submit_s - start_s > np.where(start_s == 0, 0, CLOCK_CHANGE_S)
    jobs = trace.jobs.assign(duration_s=trace.jobs["duration_s"].mask(is_early))
    note = "{} jobs start before they are submitted, so their run time is unknown."
    return replace(trace, jobs=jobs).noting({note: is_early})


def model_names(table: Table, column: str | None) -> Array:
    """GPU models, which are empty where the table has a mark for "none" or "any"."""
    if column is None or column not in table:
        return np.full(len(table), "", object)
    cells = table.cells[column]
    return np.asarray(cells.mask(cells.str.lower().isin(_ANY_MODEL), ""), object)


def labels(table: Table, **columns: str | None) -> dict[str, Array]:
    """The labels whose columns the table has. A mark for "none" is empty."""
    found = {label: table.cells[name] for label, name in columns.items() if name and name in table}
    return {
        label: np.asarray(cells.mask(cells.str.lower().isin(MISSING), ""), object)
        for label, cells in found.items()
    }


def ranked(table: Table, column: str, high: str) -> dict[str, Array]:
    """The label `priority` from a column of classes, if there is one: 1 for `high`, else 0."""
    if column not in table:
        return {}
    return {"priority": np.where(table.cells[column].str.lower() == high, "1", "0").astype(object)}


def without_repeats(trace: Trace, ids: Array, start_s: Array) -> Trace:
    """Each run once. `ids` and `start_s` have an entry for each row that was read."""
    rows = trace.jobs.index
    same = [trace.column(name) for name in ("submit_s", "devices", "share", "cpu")]
    repeats = superseded(ids[rows], same, start_s[rows], [trace.column("duration_s")])
    return trace.without(repeats, REPEATED)


def once_each(trace: Trace, table: Table, id_column: str | None, start: str | None) -> Trace:
    """Like `without_repeats`. Without ids, equal rows may be the tasks of an array, and stay."""
    if id_column is not None and id_column in table:
        if table.cells[id_column].is_unique:
            return trace
        return without_repeats(trace, table.text(id_column), times_s(table, start))
    is_equal = pd.Series(False) if not trace.has_times else table.cells.duplicated()
    return trace.noting({"{} rows equal an earlier one; with no id, each is a job.": is_equal})
