"""Marconi100's job table. Its traces are watts summed over a job's nodes."""

import numpy as np
import pyarrow as pa

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import MINUTE_S
from rackgym.sim.facility.dated import dated_log, instants_s, labels, numbers
from rackgym.sim.facility.meters import most_node_w, refuse_other_units, with_readings
from rackgym.sim.facility.snapshot import list_spans, list_values
from rackgym.sim.facility.system import MARCONI100, System
from rackgym.sim.facility.trace import Log, ragged
from rackgym.sim.io.parquet import ParquetFiles

_LABELS = {"id": "job_id", "user": "user_id", "state": "job_state"}
_TRACES = ("node_power_consumption", "cpu_power_consumption", "mem_power_consumption")
_NUMBER_LISTS = pa.large_list(pa.float32())


def read_pm100(files: ParquetFiles, system: System) -> Log:
    """A job without CPU and memory traces keeps its node trace."""
    optional = ("start_time", "time_limit", "priority", *_LABELS.values())
    table = files.table(("submit_time", "run_time", "num_nodes_alloc"), optional)
    nodes, node_lists = numbers(table, "num_nodes_alloc"), files.column("nodes", _NUMBER_LISTS)
    columns = labels(table, **_LABELS) | {
        "submit_s": instants_s(table, "submit_time"),
        "start_s": instants_s(table, "start_time"),
        "run_s": numbers(table, "run_time"),
        "limit_s": numbers(table, "time_limit") * MINUTE_S,
        "priority": numbers(table, "priority"),
        "nodes": nodes,
    }
    columns["first_node_id"], columns["num_node_ids"] = list_spans(node_lists)
    log = dated_log(
        files.path,
        "PM100",
        system,
        columns,
        MARCONI100.sample_period_s,
        table.first_utc_offset_s("submit_time"),
        node_ids=np.nan_to_num(list_values(node_lists), nan=-1).astype(np.int32),
        notes=table.notes,
    )
    return _with_traces(log, files, nodes).without_repeats()


def _with_traces(log: Log, files: ParquetFiles, nodes: Array) -> Log:
    system, traces = log.system, [files.column(name, _NUMBER_LISTS) for name in _TRACES]
    firsts, lengths = zip(*map(list_spans, traces), strict=True)
    shortest = np.min(lengths, axis=0)
    counts = np.where(shortest > 0, shortest, lengths[0]) * (nodes > 0)
    has_parts, sharing = (
        np.repeat(shortest > 0, counts),
        np.repeat(nodes, counts).astype(np.float32),
    )
    node_w, cpu_w, memory_w = (
        np.append(list_values(trace), np.float32("nan"))[
            np.where(has_parts | (trace is traces[0]), ragged(first, counts)[2], -1)
        ]
        / sharing
        for trace, first in zip(traces, firsts, strict=True)
    )
    refuse_other_units(str(files.path), node_w, system)
    most_w = most_node_w(system)
    gpu_w = node_w - cpu_w - memory_w - system.nics_per_node * system.nic_w - system.nvme_w
    gaps = np.flatnonzero(np.isnan(np.where(has_parts, gpu_w, node_w)))
    # The GPUs get what is left of the node's reading, so they are as wrong as any of the three.
    is_sound = (node_w <= most_w) & (memory_w >= 0) & (cpu_w + memory_w <= node_w)
    gpu_w = np.where(is_sound | np.isnan(gpu_w), gpu_w.clip(min=0), np.inf)
    log = with_readings(log, counts, most_w, node_w, cpu_w, gpu_w).noting(
        {
            "{} of its jobs have power traces of unequal length, cut to the shortest.": (
                (shortest > 0) & (shortest < np.max(lengths, axis=0))
            )
        }
    )
    has_gap = np.isin(np.arange(len(counts)), np.searchsorted(np.cumsum(counts), gaps, "right"))
    return log.without(has_gap, "their power traces have gaps")
