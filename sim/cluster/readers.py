"""Job traces in the formats that users bring. Each becomes a `Trace`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from rackgym.sim.cluster import alibaba, philly, slurm
from rackgym.sim.cluster.columns import (
    MAX_AMOUNT,
    Format,
    amounts,
    elapsed_s,
    from_totals,
    labels,
    model_names,
    once_each,
    times_s,
    without_early_starts,
)
from rackgym.sim.cluster.trace import LABELS, Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import MAX_RUN_S
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.notes import counted
from rackgym.sim.io.sacct import is_sacct, refuse_other_sacct_output
from rackgym.sim.io.tables import Table, column_name, parse_rows, parse_table, possible_headers

FIELDS = (
    *("gpus", "cpus", "memory_gib", "nodes", "models"),
    *("submit", "duration", "start", "end", "estimate", "id"),
    *LABELS,
)
_USUAL_IDS = ("job_id", "jobid", "jobidraw", "id")


def read_trace(
    path: Path, columns: Mapping[str, str] | None = None, shards_per_gpu: int | None = None
) -> Trace:
    """A trace in any known format, or any table whose `columns` are named by field."""
    text = read_free_text(path)
    if not columns and re.match(r"\s*+\[\s*+\{", text):
        trace = replace(philly.parse_philly(path, text), format=philly.DESCRIPTION)
    elif not columns and is_sacct(text):
        trace = replace(slurm.parse_slurm(path, text, shards_per_gpu), format=slurm.DESCRIPTION)
    else:
        kind, table = _table(path, text, columns)
        trace = kind.read(table)
        trace = replace(trace, format=kind.description, notes=(*table.notes, *trace.notes))
    if shards_per_gpu and trace.format != slurm.DESCRIPTION:
        raise UserError(f"shards_per_gpu goes with a sacct log, which {path} is not")
    if not len(trace):
        raise UserError(f"{path} has no usable job. {' '.join(trace.notes)}")
    return _with_possible_lengths(trace)


def _table(path: Path, text: str, columns: Mapping[str, str] | None) -> tuple[Format, Table]:
    def parsed(kind: Format) -> tuple[Format, Table]:
        optional = (*kind.optional, *kind.labels)
        return kind, parse_table(path, text, kind.required, optional, kind.ids, kind.labels)

    headers = list(possible_headers(text))
    if columns:
        present = {name for header in headers for name in header.names}
        return parsed(_mapped("a table with the given columns", _with_own_times(columns, present)))

    def missing(kind: Format) -> list[str]:
        lacking = ([n for n in kind.required if n not in header.names] for header in headers)
        return min(lacking, key=len, default=list(kind.required))

    closest = min(FORMATS, key=lambda kind: len(missing(kind)) / len(kind.required))
    if not missing(closest):
        return parsed(closest)
    if own := next((header.names for header in headers if "gpus" in header.names), None):
        # A column that merely happens to be called id may be that of a whole array of jobs.
        fields = {field: field for field in FIELDS if field in own and field != "id"}
        kind, table = parsed(_mapped("a table with the fields' own names", fields))
        unread = [name for name in own if name and name not in (*fields, *_USUAL_IDS)]
        note = f"Not read: {counted('column', unread)}; --columns can name them as fields."
        return kind, replace(table, notes=(*table.notes, *[note] * bool(unread)))
    if header := alibaba.pai_header(headers, alibaba.PAI_TASK_COLUMNS):
        return alibaba.PAI_TASKS, parse_rows(path, text, header, header.names, header.names[:1])
    refuse_other_sacct_output(path, text)
    raise UserError(
        f"{path} has no column {', '.join(missing(closest))}; if it is not "
        f"{closest.description.partition(':')[0]}, name its columns, as in --columns gpus=ngpu"
    )


def _with_own_times(columns: Mapping[str, str], headings: set[str]) -> dict[str, str]:
    """Times that a table has under their own names are read, rather than invented."""
    fields = {"submit"} if {"start", "end"} & columns.keys() else {"submit", "duration"}
    unclaimed = headings - set(map(column_name, columns.values()))
    return {field: field for field in sorted(fields & unclaimed)} | dict(columns)


def _with_possible_lengths(trace: Trace) -> Trace:
    lengths_s = trace.jobs[["duration_s", "estimate_s"]]
    is_absurd = lengths_s > MAX_RUN_S
    note = "{} run times or estimates are over ten years, and count as unknown."
    jobs = trace.jobs.assign(**lengths_s.mask(is_absurd))
    return replace(trace, jobs=jobs).noting({note: is_absurd.to_numpy()})


def _mapped(description: str, columns: Mapping[str, str], **if_present: str) -> Format:
    """A format that only renames `FIELDS`."""
    for field in columns.keys() - set(FIELDS):
        raise unknown("field in columns", field, FIELDS)
    is_half_a_run = ("start" in columns) != ("end" in columns) and "duration" not in columns
    if "gpus" not in columns or is_half_a_run:
        raise UserError("the columns must include gpus, and start and end only together")
    required = {field: column_name(heading) for field, heading in columns.items()}
    own_labels = {label: label for label in LABELS if label not in required.values()}
    names = own_labels | required | if_present
    ids = (names["id"],) if "id" in names else _USUAL_IDS

    def read(table: Table) -> Trace:
        submit_s = times_s(table, names.get("submit"))
        duration_s, includes_wait = _run_times_s(table, names, submit_s)
        nodes = np.ceil(amounts(table, names.get("nodes")))
        memory_gib = amounts(table, names.get("memory_gib"))
        if "node_memory_gib" in names:
            memory_gib = amounts(table, names["node_memory_gib"]) * np.fmax(nodes, 1)
        trace = from_totals(
            table.path.name,
            table.numbers(names["gpus"], low=0, high=MAX_AMOUNT),
            amounts(table, names.get("cpus")),
            memory_gib * 1024,
            nodes,
            models=model_names(table, names.get("models")),
            submit_s=submit_s,
            duration_s=duration_s,
            estimate_s=amounts(table, names.get("estimate"), np.inf),
            **labels(table, **{label: names.get(label) for label in LABELS}),
        ).noting({"{} durations include the wait, which is taken off.": includes_wait})
        if "duration" not in names:
            trace = without_early_starts(trace, table, names.get("start"))
        if "id" not in names and (usual := [name for name in ids if name in table]):
            note = f"{{}} rows repeat a {usual[0]} and count as jobs; to merge them, name it as id."
            return trace.noting({note: table.cells[usual[0]].duplicated()})
        return once_each(
            trace, table, names.get("id"), names.get("start") if "id" in names else None
        )

    texts = tuple(names[label] for label in LABELS if label in names)
    optional = (*if_present.values(), *ids)
    return Format(description, tuple(required.values()), optional, read, ids, texts)


def _run_times_s(table: Table, names: Mapping[str, str], submit_s: Array) -> tuple[Array, Array]:
    """And where a duration is the time from submission to end, as on Acme's Kalos."""
    if "duration" not in names:
        return elapsed_s(table, names.get("start"), names.get("end")), np.zeros(0, bool)
    duration_s = amounts(table, names["duration"], np.inf)
    start_s, end_s = (times_s(table, names.get(field)) for field in ("start", "end"))
    includes_wait = (duration_s == end_s - submit_s) & (submit_s < start_s) & (start_s <= end_s)
    return np.where(includes_wait, end_s - start_s, duration_s), includes_wait


def _acme(kind: Format) -> Format:
    """Its `duration` includes the wait on Kalos. Only `type` tells it from Helios."""
    return kind._replace(required=(*kind.required, "type"))


_SENSETIME = {"gpus": "gpu_num", "cpus": "cpu_num", "nodes": "node_num", "submit": "submit_time"}
_OWNERS = {"user": "user", "group": "vc"}
FORMATS = (
    alibaba.OPENB,
    alibaba.PAI_TASKS,
    alibaba.PAI_EXTRACT,
    alibaba.DLRM,
    alibaba.SPOT,
    _acme(
        _mapped(
            "an Acme log: GPUs and cores per job, GB per node; run times from start to end",
            _SENSETIME | {"start": "start_time", "end": "end_time"},
            id="job_id",
            node_memory_gib="mem_per_pod_gb",
            **_OWNERS,
        )
    ),
    _mapped(
        "a Helios log: GPUs and cores per job, over its nodes; dates and seconds",
        _SENSETIME | {"duration": "duration"},
        id="job_id",
        start="start_time",
        end="end_time",
        node_memory_gib="mem_per_pod_gb",
        **_OWNERS,
    ),
    _mapped(
        "a Philly table: whole GPUs per job; seconds; no CPU or memory",
        {"gpus": "num_gpu", "submit": "submit_time", "duration": "duration"},
        id="job_id",
        **_OWNERS,
    ),
)
