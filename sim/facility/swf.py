"""The Standard Workload Format of the Parallel Workloads Archive."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.system import MAX_NODES, System
from rackgym.sim.facility.trace import SAMPLE, Log, job_table
from rackgym.sim.io.notes import count_notes

# A text has only one way to match these, so a line that fails does so in linear time.
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_ROW = rf"{_NUMBER}(?:[ \t]+{_NUMBER}){{17}}(?:[ \t;].*)?"
_FIELDS = {"id": 0, "submit": 1, "wait": 2, "run": 3, "allocated": 4, "requested": 7, "limit": 8}
_FIELDS |= {"status": 10, "user": 11, "account": 12, "name": 13}
_STATES = {0: "FAILED", 1: "COMPLETED", 5: "CANCELLED"}
_PARTIAL_RUNS = (2, 3, 4)  # A job that was swapped out has these rows beside that of its whole run.
_OPENING_CHARACTERS = 2**18
_LONGEST_ZONE = 64


@dataclass(frozen=True)
class SwfLog(Log):
    """A log whose header may name its site's time zone."""

    zone: ZoneInfo | None = None


def is_swf(text: str) -> bool:
    """Whether one of the first lines begins with 18 numbers."""
    return re.search(rf"(?m)^[ \t]*{_ROW}$", text[:_OPENING_CHARACTERS]) is not None


def parse_swf(path: Path, text: str, system: System, procs_per_node: int | None) -> Log:
    """The log's jobs, on `system` resized to the log's own size if its header gives one."""
    lines = pd.Series(text.replace("\0", "").split("\n"), dtype=str).str.strip(" \t\ufeff")
    is_header = lines.str.startswith(";")
    is_row = lines.str.fullmatch(_ROW)
    pairs = lines[is_header].str.extract(r"^;\s*(\w+)\s*:\s*(\S+)").dropna()
    header = dict(zip(pairs[0].str.lower(), pairs[1], strict=True))
    origins = pairs[1][pairs[0].str.lower() == "unixstarttime"].drop_duplicates()
    for line in origins.index[1:]:
        raise UserError(f"{path}, line {line + 1}: a log with another UnixStartTime begins")
    rows = np.loadtxt(lines[is_row], usecols=list(_FIELDS.values()), ndmin=2)
    known = np.isfinite(rows) & (rows >= 0)
    fields = dict(zip(_FIELDS, np.where(known, rows, np.nan).T, strict=True))
    is_unsized = not (procs_per_node or header.keys() & {"maxprocs", "maxnodes"})
    procs_per_node, num_nodes = _size(path, header, procs_per_node)
    procs = np.where(fields["requested"] > 0, fields["requested"], fields["allocated"])
    columns = {
        **{name: _as_text(fields[name]) for name in ("id", "name", "user", "account")},
        "state": pd.Series(fields["status"]).map(_STATES).fillna(""),
        "submit_s": fields["submit"],
        "start_s": fields["submit"] + fields["wait"],
        "run_s": fields["run"],
        "limit_s": fields["limit"],
        "nodes": procs / procs_per_node,
    }
    start_s = max(_whole(header, "unixstarttime"), 0)
    zone = _named_zone(header)
    offset_s, clock_notes = _utc_offset_s(header, zone, start_s)
    assumed = {
        f"{procs_per_node} processors count as one node.": procs_per_node > 1,
        "The header gives no size of a node, so each processor counts as one.": is_unsized,
        "{} of its rows have fields after the 18th, which are not read.": lines[is_row].str.match(
            r"(?:[^ \t]+[ \t]+){18}"
        ),
    }
    log: Log = SwfLog(
        path.name,
        "SWF",
        system.resized(num_nodes),
        job_table(columns),
        np.zeros(0, SAMPLE),
        system.sample_period_s,
        start_s + (offset_s or 0),
        dropped={"they are not 18 numbers": int((~is_row & ~is_header & (lines != "")).sum())},
        notes=(*count_notes(assumed), *clock_notes),
        utc_offset_s=offset_s,
        names_its_size=num_nodes is not None,
        zone=zone,
    )
    log = log.without(np.isin(fields["status"], _PARTIAL_RUNS), "they are parts of a job")
    return log.without_repeats()


def _as_text(numbers: np.typing.NDArray[np.float64]) -> pd.Series:
    return pd.Series(np.floor(numbers.clip(max=2**53))).astype("Int64").astype(str).fillna("")


def _whole(header: dict[str, str], name: str) -> int:
    text = header.get(name, "")
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,11}", text) else 0


def _size(path: Path, header: dict[str, str], procs_per_node: int | None) -> tuple[int, int | None]:
    """Processors on a node, and the number of nodes if the header tells."""
    procs, nodes = (max(_whole(header, name), 0) for name in ("maxprocs", "maxnodes"))
    procs_per_node = procs_per_node or (math.ceil(procs / nodes) if procs and nodes else 1)
    nodes = math.ceil(procs / procs_per_node) or nodes
    if nodes > MAX_NODES:
        raise UserError(f"{path} has over {MAX_NODES:,} nodes; give procs_per_node")
    return procs_per_node, nodes or None


def _named_zone(header: dict[str, str]) -> ZoneInfo | None:
    with suppress(ValueError, OSError, ZoneInfoNotFoundError):
        return ZoneInfo(header.get("timezonestring", "")[:_LONGEST_ZONE])
    return None


def _utc_offset_s(
    header: dict[str, str], zone: ZoneInfo | None, start_s: int
) -> tuple[int | None, list[str]]:
    """How far the log's wall clock is ahead of UTC at its start, and what had to be assumed."""
    if zone:
        offset = datetime.fromtimestamp(start_s, zone).utcoffset()
        return int(offset.total_seconds() if offset else 0), []
    if "timezone" in header and abs(offset_s := _whole(header, "timezone")) < DAY_S:
        return offset_s, []
    if start_s:
        return 0, ["The header names no known time zone, so its clock is UTC."]
    return None, []
