"""A parsed log as one Parquet file of plain arrays, which loads without pickle."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.meters import ANY_NODE_MOST_W, most_node_w
from rackgym.sim.facility.system import System
from rackgym.sim.facility.trace import DEFAULTS, Log, job_table, new_samples, ragged
from rackgym.sim.io.stored import check_format_version, write_atomically

FORMAT_VERSION = 2
_HEADER_KEY = b"rackgym facility snapshot"
_POINTERS = ("first_sample", "num_samples", "first_node_id", "num_node_ids")
_TRACES = ("cpu_util", "gpu_util", "metered_w")


def is_snapshot(schema: pa.Schema) -> bool:
    """Whether a Parquet file is one of ours."""
    return _HEADER_KEY in (schema.metadata or {})


def save_snapshot(log: Log, path: Path) -> None:
    """One row per job, with its samples and nodes as lists."""
    table = pa.Table.from_pandas(log.jobs.drop(columns=list(_POINTERS)), preserve_index=False)
    for name in (*_TRACES, "is_meter_only"):
        trace = _lists(log.samples[name], log.column("first_sample"), log.column("num_samples"))
        table = table.append_column(name, trace)
    node_ids = _lists(log.node_ids, log.column("first_node_id"), log.column("num_node_ids"))
    header = {
        "format_version": FORMAT_VERSION,
        "system": log.system.model_dump(mode="json"),
        "sample_period_s": log.sample_period_s,
        "origin_s": log.origin_s,
        "utc_offset_s": log.utc_offset_s,
        "stamp_shift_s": log.stamp_shift_s,
    }
    table = table.append_column("node_ids", node_ids)
    content = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({_HEADER_KEY: json.dumps(header)}), content)
    write_atomically(path, content.getvalue().to_pybytes())


def load_snapshot(path: Path, system: System | None) -> Log:
    """The saved jobs, on the saved system unless another is given."""
    table = pq.read_table(path)
    try:
        header = json.loads(table.schema.metadata[_HEADER_KEY])
        check_format_version(path, header, FORMAT_VERSION)
        columns = {name: table[name].to_pandas() for name in DEFAULTS if name not in _POINTERS}
        columns["first_sample"], columns["num_samples"] = list_spans(table["cpu_util"])
        columns["first_node_id"], columns["num_node_ids"] = list_spans(table["node_ids"])
        samples = new_samples(*(list_values(table[name]) for name in _TRACES))
        if not all(((samples[name] >= 0) & (samples[name] <= 1)).all() for name in _TRACES[:2]):
            raise ValueError("a utilisation is outside 0 to 1")
        if header["format_version"] > 1:
            samples["is_meter_only"] = list_values(table["is_meter_only"])
        system = system or System.parse(header["system"], path)
        metered_w, most_w = samples["metered_w"], max(most_node_w(system), ANY_NODE_MOST_W)
        is_absurd = (metered_w < 0) | (metered_w > most_w)
        metered_w[is_absurd] = np.nan
        offset_s = header.get("utc_offset_s")
        return Log(
            path.name,
            "snapshot",
            system,
            job_table(columns),
            samples,
            max(1, int(header["sample_period_s"])),
            int(header["origin_s"]),
            list_values(table["node_ids"]),
            utc_offset_s=None if offset_s is None else int(offset_s),
            stamp_shift_s=int(header.get("stamp_shift_s", 0)),
        ).noting({"Ignored {} meter readings that no node could give.": is_absurd})
    except UserError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def list_spans(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Where each of a column's lists begins in `list_values`, and how long it is."""
    counts = column.combine_chunks().value_lengths().fill_null(0).to_numpy().astype(np.int64)
    return np.cumsum(counts) - counts, counts


def list_values(column: pa.ChunkedArray) -> Array:
    """A column's lists, laid end to end."""
    return np.asarray(column.combine_chunks().flatten().to_numpy(zero_copy_only=False))


def _lists(values: Array, firsts: Array, counts: Array) -> pa.LargeListArray:
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return pa.LargeListArray.from_arrays(offsets, values[ragged(firsts, counts)[2]])
