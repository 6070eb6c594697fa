"""Job traces in the formats that users bring. Each becomes a `Trace`."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import MAX_JOBS, Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.logs import stray_times
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.sacct import is_sacct, parse_sacct
from rackgym.sim.io.tables import (
    Header,
    Table,
    column_name,
    parse_rows,
    parse_table,
    possible_headers,
)

FIELDS = (
    *("gpus", "cpus", "memory_gib", "nodes", "models"),
    *("submit", "duration", "start", "end", "estimate"),
)
_MAX_AMOUNT = 1e6
_STRAY = "is over a year from the other jobs' times; correct it, or leave it empty"
_PAI_TASK_COLUMNS = [
    *("job_name", "task_name", "inst_num", "status", "start_time", "end_time"),
    *("plan_cpu", "plan_mem", "plan_gpu", "gpu_type"),
]
_PAI_JOB_COLUMNS = ["job_name", "inst_id", "user", "status", "start_time", "end_time"]
_PAI_STATUSES = ("terminated", "failed", "running", "waiting")


class Format(NamedTuple):
    """A kind of table, known by its columns."""

    description: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    read: Callable[[Table], Trace]


def read_trace(path: Path, columns: Mapping[str, str] | None = None) -> Trace:
    """A trace in any known format, or any table whose `columns` are named by field."""
    text = read_text(path)
    if columns:
        return _from_format(path, text, _mapped("a table with the given columns", columns))
    if re.match(r"\s*\[\s*\{", text):
        description = "Philly job log (JSON): whole GPUs by attempt, dates; no CPU or memory"
        return replace(_philly(path, text), format=description)
    if is_sacct(text):
        description = "Slurm sacct: GPUs, cores and memory from AllocTRES, dates"
        return replace(_sacct(path, text), format=description)
    headers = list(possible_headers(text))

    def missing(kind: Format) -> list[str]:
        lacking = ([n for n in kind.required if n not in header.names] for header in headers)
        return min(lacking, key=len, default=list(kind.required))

    closest = min(FORMATS, key=lambda kind: len(missing(kind)) / len(kind.required))
    if not missing(closest):
        return _from_format(path, text, closest)
    if own := next((header.names for header in headers if "gpus" in header.names), None):
        fields = {field: field for field in FIELDS if field in own}
        return _from_format(path, text, _mapped("a table with the fields' own names", fields))
    if header := _pai_header(headers, _PAI_TASK_COLUMNS):
        trace = _pai_tasks(parse_rows(path, text, header, header.names))
        return replace(trace, format=_PAI_TASKS.description)
    raise UserError(
        f"{path} has no column {', '.join(missing(closest))}; if it is not "
        f"{closest.description.partition(':')[0]}, name its columns, as in --columns gpus=ngpu"
    )


def _from_format(path: Path, text: str, kind: Format) -> Trace:
    trace = kind.read(parse_table(path, text, kind.required, kind.optional))
    return replace(trace, format=kind.description)


def _from_totals(
    name: str,
    gpus: Array,
    cores: Array | float = 0.0,
    memory_mib: Array | float = 0.0,
    nodes: Array | float = 1.0,
    **others: Any,
) -> Trace:
    """Jobs from their totals over `nodes` nodes. More than one GPU rounds up to whole ones."""
    if len(gpus) > MAX_JOBS:
        raise UserError(f"{name} has {len(gpus):,} jobs; the limit is {MAX_JOBS:,}")
    nodes = np.maximum(np.nan_to_num(nodes, nan=1), 1)
    gpus, cores, memory_mib = (np.nan_to_num(each) / nodes for each in (gpus, cores, memory_mib))
    sizes = {
        "devices": np.ceil(gpus),
        "share": np.ceil(np.round(np.minimum(gpus, 1) * WHOLE, 6)),
        "cpu": np.ceil(np.round(cores * 1000, 6)),
        "memory": np.ceil(memory_mib),
        "num_nodes": nodes,
    }
    whole = {key: np.broadcast_to(size, gpus.shape).astype(np.int64) for key, size in sizes.items()}
    return replace(Trace.of(name, **whole, **others), can_span=True)


def _amounts(table: Table, column: str | None, high: float = _MAX_AMOUNT) -> Array:
    if column is None or column not in table:
        return np.full(len(table), np.nan)
    return table.numbers(column, low=0, high=high, optional=True)


def _times_s(table: Table, column: str | None) -> Array:
    if column is None or column not in table:
        return np.full(len(table), np.nan)
    is_clock = table.cells[column].str.fullmatch(r"\d{1,2}:\d\d.*")
    table.refuse(is_clock, column, "is a time of day without its date; put both in one column")
    times_s = table.instants_s(column, optional=True)
    table.refuse(stray_times(times_s), column, _STRAY)
    return times_s


def _elapsed_s(table: Table, start: str | None, end: str | None) -> Array:
    elapsed_s: Array = _times_s(table, end) - _times_s(table, start)
    table.refuse(elapsed_s < 0, str(end), f"is before {start}")
    return elapsed_s


def _openb(table: Table) -> Trace:
    devices = table.integers("num_gpu", low=0, high=_MAX_AMOUNT)
    share = table.integers("gpu_milli", low=0, high=WHOLE)
    table.refuse((devices > 0) != (share > 0), "gpu_milli", "must be 0 exactly when num_gpu is")
    table.refuse((devices > 1) & (share < WHOLE), "gpu_milli", "must be 1000 for several GPUs")
    return Trace.of(
        table.path.name,
        cpu=table.integers("cpu_milli", low=0),
        memory=table.integers("memory_mib", low=0),
        devices=devices,
        share=share,
        models=table.text("gpu_spec") if "gpu_spec" in table else "",
        submit_s=_times_s(table, "creation_time"),
        duration_s=_elapsed_s(table, "scheduled_time", "deletion_time"),
        estimate_s=_amounts(table, "estimate_s", np.inf),
    )


def _mapped(description: str, columns: Mapping[str, str]) -> Format:
    """A format that only renames `FIELDS`."""
    for field in columns.keys() - set(FIELDS):
        raise unknown("field in columns", field, FIELDS)
    is_half_a_run = ("start" in columns) != ("end" in columns) and "duration" not in columns
    if "gpus" not in columns or is_half_a_run:
        raise UserError("the columns must include gpus, and start and end only together")
    names = {field: column_name(heading) for field, heading in columns.items()}

    def read(table: Table) -> Trace:
        if "duration" in names:
            duration_s = _amounts(table, names["duration"], np.inf)
        else:
            duration_s = _elapsed_s(table, names.get("start"), names.get("end"))
        return _from_totals(
            table.path.name,
            table.numbers(names["gpus"], low=0, high=_MAX_AMOUNT),
            _amounts(table, names.get("cpus")),
            _amounts(table, names.get("memory_gib")) * 1024,
            np.ceil(_amounts(table, names.get("nodes"))),
            models=table.text(names["models"]) if "models" in names else "",
            submit_s=_times_s(table, names.get("submit")),
            duration_s=duration_s,
            estimate_s=_amounts(table, names.get("estimate"), np.inf),
        )

    return Format(description, tuple(names.values()), (), read)


def _pai_header(headers: list[Header], names: list[str]) -> Header | None:
    """PAI's tables have no header row, so they are known by their width and status column."""
    for line, separator, cells in headers:
        if len(cells) in (len(names), len(names) + 1) and cells[3] in _PAI_STATUSES:
            return Header(line - 1, separator, names)
    return None


def _pai_tasks(table: Table) -> Trace:
    submit_s, note = _times_s(table, "start_time"), "Launch times stand in for submission times."
    job_table = table.path.with_name(table.path.name.replace("task", "job"))
    if job_table != table.path and job_table.is_file():
        submitted = _pai_submissions_s(job_table).reindex(table.text("job_name")).to_numpy()
        submit_s = np.where(np.isnan(submitted), submit_s, submitted)
        note = f"Submission times are from {job_table.name}."
    gpus, cores = (_amounts(table, column) / 100 for column in ("plan_gpu", "plan_cpu"))
    trace = _from_totals(
        table.path.name,
        gpus,
        cores,
        _amounts(table, "plan_mem") * 1024,
        submit_s=submit_s,
        duration_s=_elapsed_s(table, "start_time", "end_time"),
    )
    instances = _each_instance(replace(trace, notes=(note,)), table, "inst_num")
    return instances.without(instances.column("cpu") == 0, "they have no request")


def _pai_submissions_s(path: Path) -> pd.Series:
    text = read_text(path)
    header = _pai_header(list(possible_headers(text)), _PAI_JOB_COLUMNS)
    columns = ("job_name", "start_time")
    jobs = parse_rows(path, text, header, columns) if header else parse_table(path, text, columns)
    return pd.Series(_times_s(jobs, "start_time"), jobs.text("job_name")).groupby(level=0).min()


def _pai_extract(table: Table) -> Trace:
    trace = _from_totals(
        table.path.name,
        _amounts(table, "num_gpu"),
        _amounts(table, "num_cpu"),
        submit_s=_times_s(table, "submit_time"),
        duration_s=_amounts(table, "duration", np.inf),
    )
    return _each_instance(trace, table, "num_inst")


def _each_instance(trace: Trace, table: Table, column: str) -> Trace:
    """PAI's instances may share a node, so each becomes a job of its own."""
    counts = np.nan_to_num(_amounts(table, column), nan=1).astype(int)
    if counts.sum() > MAX_JOBS:
        raise UserError(f"{trace.name} has {counts.sum():,} instances; the limit is {MAX_JOBS:,}")
    note = f"Each of the {counts.sum():,} instances of its {len(trace):,} rows is one job."
    jobs = trace.jobs.loc[trace.jobs.index.repeat(counts)].reset_index(drop=True)
    return replace(trace, jobs=jobs, notes=(*trace.notes, note))


def _philly(path: Path, text: str) -> Trace:
    """A job takes its last attempt's GPUs and servers, for the time of all its attempts."""
    try:
        jobs = json.loads(text)
        attempts = [job.get("attempts") or [] for job in jobs]
        servers = [(each[-1].get("detail") or []) if each else [] for each in attempts]
        gpus = np.array([sum(len(server["gpus"]) for server in each) for each in servers], float)
        submit_s = _philly_seconds([job.get("submitted_time") for job in jobs])
        start_s, end_s = (
            _philly_seconds([attempt.get(key) for each in attempts for attempt in each])
            for key in ("start_time", "end_time")
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a Philly job log: {error!r:.200}") from None
    owner = np.repeat(np.arange(len(jobs)), [len(each) for each in attempts])
    run_s = pd.Series(end_s - start_s).clip(lower=0).groupby(owner).sum(min_count=1)
    times = {"submit_s": submit_s, "duration_s": run_s.reindex(range(len(jobs))).to_numpy()}
    for places, times_s in ((np.arange(len(jobs)), submit_s), (owner, start_s), (owner, end_s)):
        for place in places[stray_times(times_s)]:
            raise UserError(f"{path}: a time of its job number {place + 1:,} {_STRAY}")
    trace = _from_totals(path.name, gpus, nodes=np.array([len(each) for each in servers]), **times)
    return trace.without(gpus == 0, "they never got a GPU")


def _philly_seconds(texts: list[str | None]) -> Array:
    dates = pd.to_datetime([None if text == "None" else text for text in texts], format="ISO8601")
    return np.asarray((dates - pd.Timestamp(0)).total_seconds())


def _sacct(path: Path, text: str) -> Trace:
    jobs, dropped = parse_sacct(path, text)
    if jobs["gpus"].isna().all():
        raise UserError(f"{path} has no finished job with AllocTRES, which holds the GPU counts")
    for line in jobs.index[stray_times(jobs["submit_s"].to_numpy())]:
        raise UserError(f"{path}, line {line}: its submission {_STRAY}")
    totals = (jobs[name].to_numpy(float) for name in ("gpus", "cpus", "memory_mib", "nodes"))
    times = {"submit_s": "submit_s", "duration_s": "run_s", "estimate_s": "limit_s"}
    trace = _from_totals(path.name, *totals, **{k: jobs[v].to_numpy() for k, v in times.items()})
    notes = tuple(f"Dropped {count:,} rows: {reason}." for reason, count in dropped.items())
    return replace(trace, notes=notes)


_PAI_TASKS = Format(
    "a PAI task table: CPU and GPU in percent and memory in GB, per instance; seconds",
    ("inst_num", "start_time", "end_time", "plan_cpu", "plan_mem", "plan_gpu", "job_name"),
    (),
    _pai_tasks,
)
FORMATS = (
    Format(
        "an openb pod list: milli-cores, MiB, milli-GPUs per device; seconds",
        ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
        ("gpu_spec", "creation_time", "scheduled_time", "deletion_time", "estimate_s"),
        _openb,
    ),
    _PAI_TASKS,
    Format(
        "a PAI extract: cores and GPUs per instance; seconds",
        ("num_inst", "submit_time", "num_cpu", "num_gpu", "duration"),
        (),
        _pai_extract,
    ),
    _mapped(
        "a Helios log: GPUs and cores per job, over its nodes; dates and seconds",
        {"gpus": "gpu_num", "cpus": "cpu_num", "nodes": "node_num"}
        | {"submit": "submit_time", "duration": "duration"},
    ),
    _mapped(
        "a Philly table: whole GPUs per job; seconds; no CPU or memory",
        {"gpus": "num_gpu", "submit": "submit_time", "duration": "duration"},
    ),
)
