"""Slurm's accounting log, as `sacct --parsable2` prints it. Columns are found by name."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, HOUR_S, MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.tables import Table, parse_table, possible_headers

_SIZES = ("nnodes", "allocnodes", "alloctres")
_TIMES = ("submit", "start", "end", "elapsed", "elapsedraw", "timelimit", "timelimitraw")
_LABELS = ("jobidraw", "jobid", "jobname", "user", "account", "state")
_OTHERS = ("priority", "consumedenergyraw", "ncpus", "alloccpus")
_DURATION = r"^(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)$"
_AMOUNT = r"^(\d+(?:\.\d+)?)([kmgtp]?)$"
_SUFFIX_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_NOT_METERED_J = 2.0**63  # Slurm prints "no value" as a number just below 2**64.


class Accounting(NamedTuple):
    """The jobs that ran to an end, and how many other rows there were, by reason."""

    jobs: pd.DataFrame
    """Indexed by line number. What the log does not say is NaN, or "" for text.

    Text: id, name, user, account, state, gpu_model. Wall-clock seconds since 1970: submit_s,
    start_s. Others: run_s, limit_s, priority and, summed over the job's nodes, nodes, cpus,
    memory_mib, gpus and energy_j.
    """
    dropped: dict[str, int]


def is_sacct(text: str) -> bool:
    """Whether `text` has a header that only sacct writes."""
    return _size_column(text) is not None


def parse_sacct(path: Path, text: str) -> Accounting:
    """Read a log that has NNodes or AllocTRES, and Elapsed or both Start and End."""
    size = _size_column(text)
    if size is None:
        raise UserError(f"{path} has no column NNodes or AllocTRES; write it with sacct -P")
    table = parse_table(path, text, [size], (*_SIZES, *_TIMES, *_LABELS, *_OTHERS))
    if not ("elapsed" in table or "elapsedraw" in table or ("start" in table and "end" in table)):
        raise UserError(f"{path} needs the column Elapsed, or both Start and End")
    counts = ("nnodes", "allocnodes", "elapsedraw", "timelimitraw", *_OTHERS)
    refuse_spreadsheet_forms(table, dates=("submit", "start", "end"), counts=counts)
    jobs = pd.DataFrame(_labels(table) | _times(table) | _amounts(table), index=table.cells.index)
    reasons = {
        "they are steps of a job": jobs["id"].str.contains(".", regex=False),
        "they never started": (jobs["state"] == "PENDING")
        | (jobs["start_s"].isna() & ("start" in table)),
        "they had not ended": jobs["state"].isin(("RUNNING", "SUSPENDED")),
        "they have no run time": ~(jobs["run_s"] > 0),
        "they have no node count": ~(jobs["nodes"] > 0),
    }
    keep, dropped = np.ones(len(jobs), bool), {}
    for reason, applies in reasons.items():
        if count := int((keep & applies).sum()):
            dropped[reason] = count
        keep &= ~applies.to_numpy(bool)
    return Accounting(jobs[keep], dropped)


def refuse_spreadsheet_forms(table: Table, dates: Sequence[str], counts: Sequence[str]) -> None:
    """Stop at cells that a spreadsheet has turned into what would pass for other numbers."""
    forms = (
        (dates, r"[0-9]{5}([.,][0-9]+)?", "is a spreadsheet's day number; save it as a date"),
        (counts, r"[0-9]{1,3}([^0-9][0-9]{3})+", "has a thousands separator; save it without"),
    )
    for columns, pattern, problem in forms:
        for column in filter(table.__contains__, columns):
            table.refuse(table.cells[column].str.fullmatch(pattern), column, problem)


def _size_column(text: str) -> str | None:
    headers = (names for _, _, names in possible_headers(text))
    return next((size for names in headers for size in _SIZES if size in names), None)


def _cells(table: Table, *columns: str) -> pd.Series:
    """The first of the columns that the table has; empty cells if it has none."""
    found = (table.cells[column] for column in columns if column in table)
    return next(found, pd.Series("", index=table.cells.index, dtype=str))


def _labels(table: Table) -> dict[str, pd.Series]:
    return {
        "id": _cells(table, "jobidraw", "jobid"),
        "name": _cells(table, "jobname"),
        "user": _cells(table, "user"),
        "account": _cells(table, "account"),
        "state": _cells(table, "state").str.upper().str.replace(r" BY .*", "", regex=True),
    }


def _times(table: Table) -> dict[str, Array]:
    submit_s, start_s, end_s = (_instants_s(table, name) for name in ("submit", "start", "end"))
    # Elapsed comes first, because it stays right when the clocks change.
    run_s = _first_known(
        _each(_cells(table, "elapsedraw"), _amount),
        _each(_cells(table, "elapsed"), _duration_s),
        end_s - start_s,
    )
    limit_s = _first_known(
        _each(_cells(table, "timelimitraw"), _amount) * MINUTE_S,
        _each(_cells(table, "timelimit"), _duration_s),
    )
    submit_s = _first_known(submit_s, start_s)
    return {"submit_s": submit_s, "start_s": start_s, "run_s": run_s, "limit_s": limit_s}


def _amounts(table: Table) -> dict[str, Array]:
    tres = _cells(table, "alloctres")

    def allocated(name: str) -> Array:
        return _each(tres, lambda texts: _amount(texts.str.extract(f"(?:^|,){name}=([^,]*)")[0]))

    nodes = _first_known(_each(_cells(table, "nnodes", "allocnodes"), _amount), allocated("node"))
    cpus = _first_known(allocated("cpu"), _each(_cells(table, "alloccpus", "ncpus"), _amount))
    energy_j = _each(_cells(table, "consumedenergyraw"), _number)
    return {
        "nodes": np.round(nodes),
        "cpus": np.round(cpus),
        "memory_mib": _each(tres, _memory_mib),
        # The plain count already includes the typed ones.
        "gpus": np.where(
            tres == "", np.nan, _first_known(allocated("gres/gpu"), _each(tres, _typed_gpus))
        ),
        "gpu_model": _each(tres, _gpu_model),
        "priority": _each(_cells(table, "priority"), _number),
        "energy_j": np.where((energy_j > 0) & (energy_j < _NOT_METERED_J), energy_j, np.nan),
    }


def _instants_s(table: Table, column: str) -> Array:
    cells = _cells(table, column)
    dates = pd.DataFrame({column: cells.where(cells.str.contains(r"\d"), "")})
    return Table(table.path, dates).instants_s(column, optional=True)


def _each(cells: pd.Series, read: Callable[[pd.Series], pd.Series]) -> Array:
    """Apply `read` to each distinct cell, in lower case, once: logs repeat themselves."""
    codes, distinct = pd.factorize(cells)
    return np.asarray(np.asarray(read(pd.Series(distinct).str.lower()))[codes])


def _first_known(*columns: Array) -> Array:
    known = columns[0]
    for column in columns[1:]:
        known = np.where(np.isnan(known), column, known)
    return known


def _number(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts, errors="coerce").astype(float)


def _amount(texts: pd.Series) -> pd.Series:
    """Slurm writes 2048 as 2K."""
    parts = texts.str.extract(_AMOUNT)
    return parts[0].astype(float) * 1024.0 ** parts[1].map(_SUFFIX_POWERS).astype(float)


def _duration_s(texts: pd.Series) -> pd.Series:
    parts = texts.str.extract(_DURATION).astype(float)
    return parts[0].fillna(0) * DAY_S + parts[1].fillna(0) * HOUR_S + parts[2] * MINUTE_S + parts[3]


def _memory_mib(tres: pd.Series) -> pd.Series:
    texts = tres.str.extract(r"(?:^|,)mem=([^,]*)")[0]
    return _amount(texts.str.replace(r"(\d)$", r"\1m", regex=True)) / 2**20


def _typed_gpus(tres: pd.Series) -> pd.Series:
    return tres.str.findall(r"gres/gpu:[^=,]+=(\d+)").map(lambda found: sum(map(float, found)))


def _gpu_model(tres: pd.Series) -> pd.Series:
    """The type of the job's GPUs, if they are all of one."""
    models = tres.str.findall(r"gres/gpu:([^=,]+)=")
    return models.map(lambda found: found[0] if len(found) == 1 else "")
