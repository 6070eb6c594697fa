"""Alibaba's GPU traces: PAI (2020), openb (2023), DLRM (2025) and spot jobs (2026)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.cluster.columns import (
    MAX_AMOUNT,
    Format,
    amounts,
    elapsed_s,
    from_totals,
    labels,
    model_names,
    once_each,
    ranked,
    times_s,
    without_early_starts,
    without_repeats,
)
from rackgym.sim.cluster.limits import MAX_JOBS
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.tables import Header, Table, parse_rows, parse_table, possible_headers

PAI_TASK_COLUMNS = [
    *("job_name", "task_name", "inst_num", "status", "start_time", "end_time"),
    *("plan_cpu", "plan_mem", "plan_gpu", "gpu_type"),
]
_PAI_JOB_COLUMNS = ["job_name", "inst_id", "user", "status", "start_time", "end_time"]
_PAI_STATUSES = ("terminated", "failed", "running", "waiting")
_POD_TIMES = ("creation_time", "scheduled_time", "deletion_time")


def pai_header(headers: Sequence[Header], names: list[str]) -> Header | None:
    """PAI's tables have no header row, so they are known by their width and status column."""
    for line, separator, cells in headers:
        if len(cells) in (len(names), len(names) + 1) and cells[3] in _PAI_STATUSES:
            return Header(line - 1, separator, names)
    return None


def _openb(table: Table) -> Trace:
    devices = table.integers("num_gpu", low=0, high=MAX_AMOUNT)
    share = table.integers("gpu_milli", low=0, high=WHOLE)
    table.refuse((devices > 0) != (share > 0), "gpu_milli", "must be 0 exactly when num_gpu is")
    table.refuse((devices > 1) & (share < WHOLE), "gpu_milli", "must be 1000 for several GPUs")
    trace = Trace.of(
        table.path.name,
        cpu=table.integers("cpu_milli", low=0),
        memory=table.integers("memory_mib", low=0),
        devices=devices,
        share=share,
        models=model_names(table, "gpu_spec"),
        submit_s=times_s(table, "creation_time"),
        duration_s=elapsed_s(table, "scheduled_time", "deletion_time"),
        estimate_s=amounts(table, "estimate_s", np.inf),
        **ranked(table, "qos", "ls"),
    )
    trace = without_early_starts(trace, table, "scheduled_time")
    return once_each(trace, table, "name", "scheduled_time")


def _dlrm(table: Table) -> Trace:
    """An empty time lies outside the trace."""
    trace = from_totals(
        table.path.name,
        table.numbers("gpu_request", low=0, high=MAX_AMOUNT),
        amounts(table, "cpu_request"),
        amounts(table, "memory_request") * 1024,
        submit_s=times_s(table, "creation_time"),
        duration_s=elapsed_s(table, "scheduled_time", "deletion_time"),
    )
    trace = without_early_starts(trace, table, "scheduled_time")
    trace = once_each(replace(trace, can_span=False), table, "instance_sn", "scheduled_time")
    return trace.noting(
        {
            "{} instances began before the trace or outlast it, so their run time is unknown.": (
                trace.jobs["duration_s"].isna()
            ),
            "RDMA, disk and max_instance_per_node are not modelled.": True,
        }
    )


def _spot(table: Table) -> Trace:
    workers = table.integers("worker_num", low=1, high=MAX_AMOUNT)
    trace = from_totals(
        table.path.name,
        table.numbers("gpu_request", low=0, high=MAX_AMOUNT),
        amounts(table, "cpu_request"),
        models=model_names(table, "gpu_model"),
        submit_s=times_s(table, "submit_time"),
        duration_s=amounts(table, "duration", np.inf),
        **labels(table, group="organization"),
        **ranked(table, "job_type", "hp"),
    )
    trace = replace(trace, jobs=trace.jobs.assign(num_nodes=workers), may_pack=True)
    trace = once_each(trace, table, "job_name", None)
    note = "{} jobs have several workers, which start together, each on a node of its own."
    return trace.noting({note: trace.column("num_nodes") > 1})


def _pai_tasks(table: Table) -> Trace:
    table, num_zeros = _without_zero_times(table)
    start_s = times_s(table, "start_time")
    submit_s, sources = start_s, {"Launch times stand in for submission times.": 1}
    owners = {}
    job_table = table.path.with_name(table.path.name.replace("task", "job"))
    if job_table != table.path and job_table.is_file():
        jobs = _pai_jobs(job_table).reindex(table.text("job_name"))
        submitted = jobs.pop("submit_s").to_numpy()
        owners = {label: jobs[label].fillna("").to_numpy(object) for label in jobs}
        submit_s = np.where(np.isnan(submitted), start_s, submitted)
        sources = {
            f"Submission times are from {job_table.name}.": 1,
            "{} tasks have none there, so their launch stands in.": np.isnan(submitted).sum(),
        }
    gpus, cores = (np.nan_to_num(amounts(table, name)) / 100 for name in ("plan_gpu", "plan_cpu"))
    trace = from_totals(
        table.path.name,
        gpus,
        cores,
        amounts(table, "plan_mem") * 1024,
        submit_s=submit_s,
        duration_s=elapsed_s(table, "start_time", "end_time"),
        **owners,
    ).noting(sources | {"{} times are 0, which marks them as unknown.": num_zeros})
    if "task_name" in table:
        ids = table.text("job_name") + "/" + table.text("task_name")
        trace = without_repeats(trace, ids, start_s)
    instances = _each_instance(trace, table, "inst_num")
    return instances.without(instances.column("cpu") == 0, "they have no request")


def _without_zero_times(table: Table) -> tuple[Table, int]:
    times = table.cells.filter(["start_time", "end_time"])
    is_zero = times.apply(lambda cells: cells.str.fullmatch(r"0+(?:[.,]0*)?"))
    cells = table.cells.assign(**times.mask(is_zero, ""))
    return replace(table, cells=cells), int(is_zero.sum().sum())


def _pai_jobs(path: Path) -> pd.DataFrame:
    """Each job's first submission and its user, by name."""
    text = read_free_text(path)
    header = pai_header(list(possible_headers(text)), _PAI_JOB_COLUMNS)
    columns = ("job_name", "start_time")
    if header:
        jobs = parse_rows(path, text, header, (*columns, "user"), columns[:1])
    else:
        jobs = parse_table(path, text, columns, ["user"], columns[:1], ["user"])
    submit_s = times_s(_without_zero_times(jobs)[0], "start_time")
    table = pd.DataFrame({"submit_s": submit_s} | labels(jobs, user="user"), jobs.text("job_name"))
    return table.sort_values("submit_s").groupby(level=0).first()


def _pai_extract(table: Table) -> Trace:
    trace = from_totals(
        table.path.name,
        amounts(table, "num_gpu"),
        amounts(table, "num_cpu"),
        submit_s=times_s(table, "submit_time"),
        duration_s=amounts(table, "duration", np.inf),
        **labels(table, user="user"),
    )
    trace = once_each(trace, table, "job_id", None)
    trace = trace.without(
        trace.column("cpu") + trace.column("devices") == 0, "they have no request"
    )
    return _each_instance(trace, table, "num_inst")


def _each_instance(trace: Trace, table: Table, column: str) -> Trace:
    """PAI's instances may share a node, so each becomes a job of its own."""
    given = amounts(table, column)[trace.jobs.index]
    counts = np.nan_to_num(given, nan=1).astype(int)
    if counts.sum() > MAX_JOBS:
        raise UserError(f"{trace.name} has {counts.sum():,} instances; the limit is {MAX_JOBS:,}")
    notes = {
        f"Each of the {counts.sum():,} instances of its {len(trace):,} rows is one job.": 1,
        f"{{}} rows have no {column}, and count as one instance.": np.isnan(given),
        "Dropped {} rows: they have no instances.": counts == 0,
    }
    jobs = trace.jobs.loc[trace.jobs.index.repeat(counts)].reset_index(drop=True)
    return replace(trace, jobs=jobs).noting(notes)


OPENB = Format(
    "an openb pod list: milli-cores, MiB, milli-GPUs per device; seconds",
    ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
    ("name", "gpu_spec", *_POD_TIMES, "estimate_s"),
    _openb,
    ("name",),
    ("qos",),
)
PAI_TASKS = Format(
    "a PAI task table: CPU and GPU in percent and memory in GB, per instance; seconds",
    ("inst_num", "start_time", "end_time", "plan_cpu", "plan_mem", "plan_gpu", "job_name"),
    ("task_name",),
    _pai_tasks,
    ("job_name",),
)
PAI_EXTRACT = Format(
    "a PAI extract: cores and GPUs per instance; seconds",
    ("num_inst", "submit_time", "num_cpu", "num_gpu", "duration"),
    ("job_id",),
    _pai_extract,
    ("job_id",),
    ("user",),
)
DLRM = Format(
    "Alibaba's 2025 DLRM trace: cores, GPUs and GiB per instance; seconds",
    ("cpu_request", "gpu_request", "memory_request", *_POD_TIMES),
    ("instance_sn",),
    _dlrm,
    ("instance_sn",),
)
SPOT = Format(
    "Alibaba's 2026 spot trace: cores and GPUs per worker; seconds; no memory",
    ("cpu_request", "gpu_request", "worker_num", "submit_time", "duration"),
    ("job_name", "gpu_model"),
    _spot,
    ("job_name",),
    ("organization", "job_type"),
)
