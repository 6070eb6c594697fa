"""Users' job logs. The format is told from the content."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import power
from rackgym.sim.facility.snapshot import is_snapshot, list_spans, list_values, load_snapshot
from rackgym.sim.facility.swf import is_swf, parse_swf
from rackgym.sim.facility.system import FRONTIER, MARCONI100, System
from rackgym.sim.facility.trace import Log, cleaned, job_table, new_samples, ragged
from rackgym.sim.io.inputs import note_input, read_text
from rackgym.sim.io.sacct import is_sacct, parse_sacct, refuse_spreadsheet_forms
from rackgym.sim.io.tables import Table, possible_headers, read_table

MAX_SAMPLES = 200_000_000
_PM100_TRACES = ("node_power_consumption", "cpu_power_consumption", "mem_power_consumption")
_FRONTIER_JOBS = ("allocation_id", "node_count", "time_submission", "time_start", "time_end")
_FRONTIER_PROFILE = ("allocation_id", "timestamp", "sum_cpu0_power", "sum_gpu_power")


def read_log(
    path: Path,
    system: System | None = None,
    profile: Path | None = None,
    procs_per_node: int | None = None,
) -> Log:
    """A cleaned log. Without a `system` it is on the machine that its format comes from."""
    for file in filter(None, (path, profile)):
        if _is_parquet(file):
            note_input(file)
    try:
        log = _read(path, system, profile, procs_per_node)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"cannot read {path}: {str(error).splitlines()[0]}") from None
    if profile and log.format != "Frontier":
        raise UserError(f"profile goes with Frontier's job table, but {path} is {log.format}")
    if procs_per_node and log.format != "SWF":
        raise UserError(f"procs_per_node goes with SWF, but {path} is {log.format}")
    return cleaned(log)


def _read(path: Path, system: System | None, profile: Path | None, procs: int | None) -> Log:
    if _is_parquet(path):
        schema = pq.read_schema(path)
        _check_size(path)
        if is_snapshot(schema):
            return load_snapshot(path, system)
        if "allocation_id" not in schema.names:
            return _read_pm100(path, system or MARCONI100)
    else:
        text = read_text(path)
        if is_sacct(text):
            return _parse_sacct(path, text, system or FRONTIER)
        if is_swf(text):
            return parse_swf(path, text, system or FRONTIER, procs)
        if not any("allocation_id" in names for _, _, names in possible_headers(text)):
            raise UserError(
                f"{path} is not SWF (rows of 18 numbers), sacct -P output with NNodes, "
                "a PM100 or Frontier job table, or a snapshot"
            )
    return _read_frontier(path, profile, system or FRONTIER)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _check_size(path: Path) -> None:
    """Refuse a huge file from its footer, before any of it is unpacked."""
    footer = pq.read_metadata(path)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    for column in range(footer.num_columns):
        if sum(group.column(column).num_values for group in groups) > MAX_SAMPLES:
            raise UserError(f"{path} has more than the limit of {MAX_SAMPLES:,} samples")


def _table(path: Path, required: Sequence[str], optional: Sequence[str]) -> Table:
    """Columns of a text or Parquet table, as text, so that both get the same checks."""
    if not _is_parquet(path):
        return read_table(path, required, optional)
    _check_size(path)
    names = pq.read_schema(path).names
    if missing := [name for name in required if name not in names]:
        raise UserError(f"{path} has no column {', '.join(missing)}")
    table = pq.read_table(path, columns=[name for name in (*required, *optional) if name in names])
    texts = {name: table[name].cast(pa.string()).fill_null("") for name in table.column_names}
    return Table(path, pa.table(texts).to_pandas().set_axis(range(1, len(table) + 1)))


def _optional(table: Table, **columns: str) -> dict[str, Array]:
    return {ours: table.text(theirs) for ours, theirs in columns.items() if theirs in table}


def _numbers(table: Table, column: str) -> Array:
    """NaN where the cell is empty or the column absent."""
    return table.numbers(column, optional=True) if column in table else np.full(len(table), np.nan)


def _dated_log(
    path: Path, format: str, system: System, columns: Mapping[str, Any], samples: Array, **rest: Any
) -> Log:
    """A log whose times count from its first submission."""
    jobs = job_table(columns)
    origin_s = int(np.nan_to_num(jobs["submit_s"].min()))
    jobs[["submit_s", "start_s"]] -= origin_s
    period_s = (MARCONI100 if format == "PM100" else FRONTIER).sample_period_s
    return Log(path.name, format, system, jobs, samples, period_s, origin_s, **rest)


def _parse_sacct(path: Path, text: str, system: System) -> Log:
    """A job's energy gives its mean node power, and the one utilisation that would draw it."""
    jobs, dropped = parse_sacct(path, text)
    mean_w = np.asarray(jobs["energy_j"] / (jobs["nodes"] * jobs["run_s"]))
    util = power.share_of_range(mean_w, power.node_w(system, 0, 0), power.node_w(system, 1, 1))
    jobs = jobs.assign(first_sample=np.arange(len(jobs)), num_samples=np.isfinite(mean_w) * 1)
    samples = new_samples(util, util, mean_w)
    return _dated_log(path, "sacct", system, jobs, samples, dropped=dropped, names_its_size=False)


def _read_pm100(path: Path, system: System) -> Log:
    """Marconi100's job table. Its traces are watts summed over a job's nodes."""
    labels = {"id": "job_id", "user": "user_id", "state": "job_state"}
    optional = ("start_time", "time_limit", "priority", *labels.values())
    table = _table(path, ("submit_time", "run_time", "num_nodes_alloc"), optional)
    nodes = _numbers(table, "num_nodes_alloc")
    columns: dict[str, Any] = _optional(table, **labels) | {
        "submit_s": table.instants_s("submit_time", optional=True),
        "start_s": table.instants_s("start_time", optional=True)
        if "start_time" in table
        else np.nan,
        "run_s": _numbers(table, "run_time"),
        "limit_s": _numbers(table, "time_limit") * MINUTE_S,
        "priority": _numbers(table, "priority"),
        "nodes": nodes,
    }
    lists = {name: _list_column(path, name, len(table)) for name in (*_PM100_TRACES, "nodes")}
    spans = [list_spans(lists[name]) for name in _PM100_TRACES]
    counts = np.min([lengths for _, lengths in spans], axis=0) * (nodes > 0)
    sharing = np.repeat(nodes, counts).astype(np.float32)
    node_w, cpu_w, memory_w = (
        list_values(lists[name])[ragged(firsts, counts)[2]].astype(np.float32) / sharing
        for name, (firsts, _) in zip(_PM100_TRACES, spans, strict=True)
    )
    gpu_w = node_w - cpu_w - memory_w - system.nics_per_node * system.nic_w - system.nvme_w
    samples = new_samples(*power.utilisations(system, cpu_w, gpu_w), node_w)
    columns["first_sample"], columns["num_samples"] = np.cumsum(counts) - counts, counts
    columns["first_node_id"], columns["num_node_ids"] = list_spans(lists["nodes"])
    node_ids = np.nan_to_num(list_values(lists["nodes"]), nan=-1).astype(np.int32)
    log = _dated_log(path, "PM100", system, columns, samples, node_ids=node_ids)
    unreadable = np.flatnonzero(~(np.isfinite(gpu_w) & (node_w >= 0)))
    has_gap = np.isin(
        np.arange(len(counts)), np.searchsorted(np.cumsum(counts), unreadable, "right")
    )
    return log.without(has_gap, "their power traces have gaps")


def _list_column(path: Path, name: str, rows: int) -> pa.ChunkedArray:
    numbers = pa.large_list(pa.float32())
    if name not in pq.read_schema(path).names:
        return pa.chunked_array([pa.nulls(rows, numbers)])
    return pq.read_table(path, columns=[name])[name].cast(numbers, safe=False)


def _read_frontier(path: Path, profile: Path | None, system: System) -> Log:
    """Frontier's job table, with the power of its profile table if that is given."""
    labels = {"id": "job_id", "name": "name", "account": "account", "state": "state_current"}
    table = _table(path, _FRONTIER_JOBS, ("time_limit", *labels.values()))
    refuse_spreadsheet_forms(table, _FRONTIER_JOBS[2:], ("node_count", "time_limit"))
    start_s = table.instants_s("time_start", optional=True)
    columns: dict[str, Any] = _optional(table, **labels) | {
        "submit_s": table.instants_s("time_submission", optional=True),
        "start_s": start_s,
        "run_s": table.instants_s("time_end", optional=True) - start_s,
        "limit_s": _numbers(table, "time_limit"),
        "nodes": _numbers(table, "node_count"),
    }
    samples = new_samples(np.zeros(0), np.zeros(0))
    if profile is not None:
        counts, samples = _sampled_profile(profile, table.text("allocation_id"), columns, system)
        columns["first_sample"], columns["num_samples"] = np.cumsum(counts) - counts, counts
    return _dated_log(path, "Frontier", system, columns, samples)


def _sampled_profile(
    path: Path, allocations: Array, jobs: Mapping[str, Array], system: System
) -> tuple[Array, Array]:
    """Each job's number of samples, and the samples: the reading nearest to each period's start."""
    if not path.is_file():
        raise UserError(f"cannot read {path}: there is no such file")
    table = _table(path, _FRONTIER_PROFILE, ["mean_node_power"])
    refuse_spreadsheet_forms(table, ["timestamp"], [])
    codes = pd.factorize(np.concatenate([allocations, table.text("allocation_id")]))[0]
    job_codes = codes[: len(allocations)]
    readings = pd.DataFrame(
        {
            "code": codes[len(allocations) :],
            "time_s": table.instants_s("timestamp", optional=True),
            "cpu_w": _numbers(table, "sum_cpu0_power"),
            "gpu_w": _numbers(table, "sum_gpu_power"),
            "node_w": _numbers(table, "mean_node_power").clip(min=0),
        }
    ).dropna(subset=["time_s", "cpu_w", "gpu_w"])
    is_read = np.isin(job_codes, readings["code"]) & (jobs["run_s"] > 0) & (jobs["nodes"] > 0)
    if not is_read.any():
        raise UserError(f"{path} has no reading for any allocation_id of the job table")
    counts = np.where(is_read, np.ceil(jobs["run_s"] / FRONTIER.sample_period_s), 0).astype(int)
    if counts.sum() > MAX_SAMPLES:
        raise UserError(f"{path} would give more than the limit of {MAX_SAMPLES:,} samples")
    owners, places, _ = ragged(counts, counts)
    times_s = jobs["start_s"][owners] + places * FRONTIER.sample_period_s
    wanted = pd.DataFrame({"code": job_codes[owners], "time_s": times_s}).sort_values("time_s")
    found = pd.merge_asof(
        wanted, readings.sort_values("time_s"), on="time_s", by="code", direction="nearest"
    )
    found = found.set_axis(wanted.index).sort_index()
    cpu_w, gpu_w = (np.asarray(found[name]) / jobs["nodes"][owners] for name in ("cpu_w", "gpu_w"))
    return counts, new_samples(*power.utilisations(system, cpu_w, gpu_w), found["node_w"])
