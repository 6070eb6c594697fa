"""Slurm's accounting log, as `sacct --parsable2` prints it. Columns are found by name."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, HOUR_S, MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.repeats import REPEATED, superseded
from rackgym.sim.io.sacct_records import parse_records
from rackgym.sim.io.tables import (
    HEADER_SEARCH_LINES,
    Header,
    Table,
    parse_rows,
    possible_headers,
    refuse_twin_columns,
)
from rackgym.sim.io.tres import Resources, parse_amount, parse_tres

UNFINISHED_STATES = ("RUNNING", "SUSPENDED", "CONFIGURING")
CLOCK_CHANGE_S = 2 * HOUR_S
"""More than summer time can put between two readings of a wall clock."""
_IDS = ("jobidraw", "jobid")
_SIZES = ("nnodes", "allocnodes", "alloctres")
_DATES = ("submit", "start", "end")
_LENGTHS = ("elapsed", "elapsedraw", "timelimit", "timelimitraw")
_LABELS = ("jobname", "user", "account", "state", "cluster", "partition")
_OTHERS = ("priority", "consumedenergyraw", "consumedenergy", "ncpus", "alloccpus")
_COLUMNS = (*_IDS, *_SIZES, *_DATES, *_LENGTHS, *_LABELS, *_OTHERS)
_EMPTY_FOR_STEPS = ("timelimit", "timelimitraw", "user", "partition", "priority")
_DURATION = re.compile(r"(?:([0-9]++)-)?(?:([0-9]++):)?([0-9]++):([0-9]++(?:\.[0-9]++)?)")
_ROUNDED_ID = r"\d(?:[.,]\d+)?[eE]\+?\d+"  # As a spreadsheet saves a long one.
_MOST_COLUMNS = 256
_NOT_METERED_J = 2.0**63  # Slurm prints "no value" as a number just below 2**64.
_COMMAND = (
    "sacct -a -X -D -P -S 2025-01-01 -o JobIDRaw,Submit,Start,Elapsed,Timelimit,AllocTRES,State"
)


class Accounting(NamedTuple):
    """The jobs that ran to an end, and what became of the other rows."""

    jobs: pd.DataFrame
    """Indexed by line number. What the log does not say is NaN, or "" for text.

    Text: id, name, user, account, state. Seconds since 1970: submit_s, start_s. Others: run_s,
    limit_s, priority, energy_j and the fields of `Resources`.
    """
    dropped: dict[str, int]
    notes: tuple[str, ...]
    utc_offset_s: int | None
    """If its times name a zone. Otherwise they are on the wall clock."""


def sacct_header(text: str) -> Header | None:
    """The header, if it is one that only sacct writes."""
    for header in possible_headers(text):
        header = header._replace(names=[name.replace("_", "") for name in header.names])
        names = set(header.names)
        if names.intersection(_SIZES) and names.intersection((*_IDS, *_DATES, *_LENGTHS)):
            return header
    return None


def is_sacct(text: str) -> bool:
    """Whether `text` has such a header."""
    return sacct_header(text) is not None


def refuse_other_sacct_output(path: Path, text: str) -> None:
    """For a file of no known format: if sacct wrote it, say which flags it lacked."""
    for line in text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]:
        spaced, barred = (set(line.lower().split(separator)) for separator in (None, "|"))
        if len(spaced.intersection(_COLUMNS)) > 1 and spaced.intersection((*_IDS, *_SIZES)):
            raise UserError(f"{path} is in sacct's fixed widths, which cut cells short; add -P")
        if len(barred.intersection(_COLUMNS)) > 1 and barred.intersection(_IDS):
            raise UserError(f"{path} has no column NNodes or AllocTRES; write it with {_COMMAND}")


def parse_sacct(path: Path, text: str) -> Accounting:
    """Read a log that has NNodes or AllocTRES, and Elapsed or both Start and End."""
    table = _table(path, text)
    jobs = pd.DataFrame(_labels(table) | _times(table) | _amounts(table), index=table.cells.index)
    is_unfinished = jobs["state"].isin(UNFINISHED_STATES)
    if "state" not in table and "end" in table:
        is_unfinished = table.cells["end"].str.lower() == "unknown"
    reasons = {
        "they are steps of a job": _steps(table, jobs),
        REPEATED: _repeats(table, jobs, is_unfinished),
        "they never started": (jobs["state"] == "PENDING")
        | (jobs["start_s"].isna() & ("start" in table)),
        "they had not ended": is_unfinished,
        "they have no run time": ~(jobs["run_s"] > 0),
        "they have no node count": ~(jobs["nodes"] > 0),
    }
    keep, dropped = np.ones(len(jobs), bool), {}
    for reason, applies in reasons.items():
        if count := int((keep & applies).sum()):
            dropped[reason] = count
        keep &= np.logical_not(np.asarray(applies))
    jobs = jobs[keep]
    assumed = {
        "{} jobs' Elapsed is longer than from Start to End, which stands in.": jobs.pop(
            "is_shortened"
        ),
        "{} jobs have no Submit, so their start stands in.": jobs["submit_s"].isna()
        & jobs["start_s"].notna(),
        "{} rows have no JobID, which would tell steps and repeats from jobs.": jobs["id"] == "",
        "{} runs of requeued jobs count as jobs of their own.": jobs["id"].duplicated()
        & (jobs["id"] != ""),
    }
    offsets_s = (_dates(table, name).first_utc_offset_s(name) for name in _DATES if name in table)
    jobs = jobs.assign(submit_s=jobs["submit_s"].fillna(jobs["start_s"]))
    return Accounting(jobs, dropped, (*table.notes, *count_notes(assumed)), next(offsets_s, None))


def refuse_spreadsheet_forms(table: Table, dates: Sequence[str], counts: Sequence[str]) -> None:
    """Stop at cells that a spreadsheet has turned into what would pass for other numbers."""
    forms = (
        (dates, r"[0-9]{5}([.,][0-9]+)?", "is a spreadsheet's day number; save it as a date"),
        (counts, r"[0-9]{1,3}([^0-9][0-9]{3})+", "has a thousands separator; save it without"),
    )
    for columns, pattern, problem in forms:
        for column in filter(table.__contains__, columns):
            table.refuse(table.cells[column].str.fullmatch(pattern), column, problem)


def _table(path: Path, text: str) -> Table:
    header = sacct_header(text)
    if header is None:
        refuse_other_sacct_output(path, text)
        raise UserError(f"{path} has no column NNodes or AllocTRES; write it with {_COMMAND}")
    names = set(header.names)
    if not (names & {"elapsed", "elapsedraw"} or names >= {"start", "end"}):
        raise UserError(f"{path} needs the column Elapsed, or both Start and End")
    if len(header.names) > _MOST_COLUMNS:
        raise UserError(f"{path} has {len(header.names):,} columns, more than sacct knows")
    refuse_twin_columns(path, header, _COLUMNS)
    # Other separators, and quotes in the header, come from a program that saved it as CSV.
    is_own = header.separator == "|" and '"' not in text.split("\n", header.line)[header.line - 1]
    table = (parse_records if is_own else parse_rows)(path, text, header, _COLUMNS)
    if not is_own and "jobname" in table:
        rest_of_a_record = rf"{re.escape(header.separator)}[\d-]*\d:\d\d.*\n"
        problem = "has a quote that takes in other jobs; export without --delimiter"
        table.refuse(table.cells["jobname"].str.contains(rest_of_a_record), "jobname", problem)
    counts = ("nnodes", "allocnodes", "elapsedraw", "timelimitraw", *_OTHERS)
    refuse_spreadsheet_forms(table, _DATES, counts)
    return table


def _steps(table: Table, jobs: pd.DataFrame) -> pd.Series:
    if any(column in table for column in _IDS):
        is_all_decimal = jobs["id"].str.endswith(".0").all()  # Otherwise 7.0 is a step of job 7.
        return jobs["id"].str.contains(".", regex=False) & (not is_all_decimal)
    is_empty = table.cells[[name for name in _EMPTY_FOR_STEPS if name in table]] == ""
    is_step = is_empty.all(axis=1) & ~is_empty.all(axis=None)
    if "jobname" in table:
        problem = "is a step of a job; add -X, or the column JobIDRaw"
        table.refuse(jobs["name"].isin(("batch", "extern")) & ~is_step, "jobname", problem)
    return is_step


def _repeats(table: Table, jobs: pd.DataFrame, is_unfinished: pd.Series) -> Array:
    run_s, start_s = jobs["run_s"].to_numpy(), jobs["start_s"].to_numpy()
    same = [_cells(table, "cluster").to_numpy(), jobs["submit_s"].to_numpy()]
    if "submit" not in table and "start" not in table:
        same.append(run_s)
    has_ended = (~is_unfinished & (jobs["state"] != "PENDING")).to_numpy(float)
    return superseded(jobs["id"].to_numpy(), same, start_s, [has_ended, run_s])


def _cells(table: Table, *columns: str) -> pd.Series:
    """The first of the columns that the table has; empty cells if it has none."""
    found = (table.cells[column] for column in columns if column in table)
    return next(found, pd.Series("", index=table.cells.index, dtype=str))


def _labels(table: Table) -> dict[str, pd.Series]:
    ids = _cells(table, *_IDS)
    return {
        "id": ids.mask(ids.str.fullmatch(_ROUNDED_ID), ""),
        "name": _cells(table, "jobname"),
        "user": _cells(table, "user"),
        "account": _cells(table, "account"),
        "state": _cells(table, "state").str.upper().str.replace(r" BY .*", "", regex=True),
    }


def _times(table: Table) -> dict[str, Array]:
    advice = "export with SLURM_TIME_FORMAT=standard"
    submit_s, start_s, end_s = (
        _dates(table, name).instants_s(name, optional=True, advice=advice) for name in _DATES
    )
    # Elapsed comes first, because it stays right when the clocks change.
    run_s = _first_known(
        _each(_cells(table, "elapsedraw"), parse_amount),
        _each(_cells(table, "elapsed"), _duration_s),
        end_s - start_s,
    )
    limit_s = _first_known(
        _each(_cells(table, "timelimitraw"), parse_amount) * MINUTE_S,
        _each(_cells(table, "timelimit"), _duration_s),
    )
    is_impossible = run_s > end_s - start_s + CLOCK_CHANGE_S
    run_s = np.where(is_impossible, end_s - start_s, run_s)
    times = {"submit_s": submit_s, "start_s": start_s, "run_s": run_s, "limit_s": limit_s}
    return times | {"is_shortened": is_impossible}


def _amounts(table: Table) -> dict[str, Array]:
    codes, distinct = pd.factorize(_cells(table, "alloctres"))
    lists = pd.DataFrame([parse_tres(text.lower()) for text in distinct], columns=Resources._fields)
    held = {name: lists[name].to_numpy()[codes] for name in lists}
    nodes = _first_known(_each(_cells(table, "nnodes", "allocnodes"), parse_amount), held["nodes"])
    cpus = _first_known(held["cpus"], _each(_cells(table, "alloccpus", "ncpus"), parse_amount))
    energy_j = _each(_cells(table, "consumedenergyraw", "consumedenergy"), _joules)
    return held | {
        "nodes": np.round(nodes),
        "cpus": np.round(cpus),
        "priority": _each(_cells(table, "priority"), _number),
        "energy_j": np.where((energy_j != 0) & (energy_j < _NOT_METERED_J), energy_j, np.nan),
    }


def _dates(table: Table, column: str) -> Table:
    """One column, in which words such as `Unknown` are empty cells."""
    cells = _cells(table, column)
    return replace(table, cells=pd.DataFrame({column: cells.where(cells.str.contains(r"\d"), "")}))


def _each(cells: pd.Series, read: Callable[[str], float]) -> Array:
    """Apply `read` to each distinct cell, in lower case, once: logs repeat themselves."""
    codes, distinct = pd.factorize(cells)
    return np.asarray(np.array([read(text.lower()) for text in distinct.tolist()], float)[codes])


def _first_known(*columns: Array) -> Array:
    known = columns[0]
    for column in columns[1:]:
        known = np.where(np.isnan(known), column, known)
    return known


def _number(text: str) -> float:
    try:
        return float(text) if math.isfinite(float(text)) else math.nan
    except ValueError:
        return math.nan


def _joules(text: str) -> float:
    """ConsumedEnergy has 900K for 900,000."""
    power = " kmgtp".find(text[-1:])
    return _number(text[:-1]) * 1000.0**power if power > 0 else _number(text)


def _duration_s(text: str) -> float:
    if not (match := _DURATION.fullmatch(text)):
        return math.nan
    parts = zip(match.groups("0"), (DAY_S, HOUR_S, MINUTE_S, 1), strict=True)
    return sum(float(count) * unit_s for count, unit_s in parts)
