"""Frontier's job table, which is a series of snapshots of the queue, and its power profiles."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import MINUTE_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.dated import dated_log, instants_s, labels, numbers
from rackgym.sim.facility.meters import most_node_w, refuse_other_units, with_readings
from rackgym.sim.facility.system import FRONTIER, System
from rackgym.sim.facility.trace import Log, ragged
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.parquet import MAX_VALUES, read_any_table
from rackgym.sim.io.repeats import REPEATED, superseded
from rackgym.sim.io.sacct import UNFINISHED_STATES, refuse_spreadsheet_forms

_TIMES = ("time_submission", "time_start", "time_end")
_LABELS = {"id": "job_id", "name": "name", "account": "account", "state": "state_current"}
_PROFILE = ("allocation_id", "timestamp", "sum_cpu0_power", "sum_gpu_power")


def read_frontier(path: Path, profile: Path | None, system: System) -> Log:
    """Each run as its last snapshot shows it, with the power of the profile table if given."""
    optional = ("time_limit", "time_snapshot", *_LABELS.values())
    required = ("allocation_id", "node_count", *_TIMES)
    table = read_any_table(path, required, optional, ("allocation_id", *_LABELS.values()))
    refuse_spreadsheet_forms(table, _TIMES, ("node_count", "time_limit"))
    submit_s, start_s, end_s = (instants_s(table, name) for name in _TIMES)
    columns = labels(table, **_LABELS) | {
        "submit_s": submit_s,
        "start_s": start_s,
        "run_s": end_s - start_s,
        "limit_s": numbers(table, "time_limit") * MINUTE_S,
        "nodes": numbers(table, "node_count"),
    }
    offset_s = table.first_utc_offset_s("time_submission")
    period_s = FRONTIER.sample_period_s
    log = dated_log(path, "Frontier", system, columns, period_s, offset_s, notes=table.notes)
    allocations, states = table.text("allocation_id"), log.jobs["state"].str.upper()
    # Until a job has ended, Slurm's times for its start and end are only plans.
    is_pending, is_running = (
        states.isin(each).to_numpy() for each in (["PENDING"], UNFINISHED_STATES)
    )
    progress = [~is_pending & ~is_running & (end_s > start_s), instants_s(table, "time_snapshot")]
    repeats = superseded(
        np.where(log.column("id") == "", allocations, log.column("id")),
        [submit_s],
        np.where(is_pending, np.nan, start_s),
        [each.astype(float) for each in (*progress, end_s)],
    )
    reasons = {
        REPEATED: repeats,
        "they never started": is_pending,
        "they had not ended": is_running,
    }
    for reason, applies in reasons.items():
        log = log.without(applies[log.jobs.index], reason)
    if profile is None:
        return log
    return _with_profile(log, profile, allocations[log.jobs.index], start_s[log.jobs.index])


def _with_profile(log: Log, path: Path, allocations: Array, start_s: Array) -> Log:
    """A sample is the reading nearest to its period's start."""
    readings, job_codes, notes = _readings(path, allocations)
    run_s, nodes, period_s = log.column("run_s"), log.column("nodes"), log.sample_period_s
    is_read = np.isin(job_codes, readings["code"]) & (run_s > 0) & (nodes > 0)
    if not is_read.any():
        raise UserError(f"{path} has no reading for any allocation_id of the job table")
    counts = np.where(is_read, np.ceil(run_s / period_s), 0).astype(int)
    if counts.sum() > MAX_VALUES:
        raise UserError(f"{path} would give more than the limit of {MAX_VALUES:,} samples")
    owners, places, _ = ragged(counts, counts)
    times_s = start_s[owners] + places * period_s
    wanted = pd.DataFrame({"code": job_codes[owners], "time_s": times_s}).sort_values("time_s")
    found = pd.merge_asof(
        wanted,
        readings.assign(read_s=readings["time_s"]),
        on="time_s",
        by="code",
        direction="nearest",
    )
    found = found.set_axis(wanted.index).sort_index()
    reporting = np.where(found["reporting"].isna(), nodes[owners], found["reporting"])
    cpu_w, gpu_w = (np.asarray(found[name]) / reporting for name in ("cpu_w", "gpu_w"))
    node_w = np.asarray(found["node_w"])
    refuse_other_units(
        str(path), np.where(np.isnan(cpu_w + gpu_w), node_w, cpu_w + gpu_w), log.system
    )
    log = replace(log, notes=(*log.notes, *notes)).noting(
        {
            "{} power samples come from only some of their job's nodes.": reporting < nodes[owners],
            "{} power samples take a reading that is over a minute away.": (
                (found["read_s"] - found["time_s"]).abs() > MINUTE_S
            ),
        }
    )
    return with_readings(log, counts, most_node_w(log.system), node_w, cpu_w, gpu_w)


def _readings(path: Path, allocations: Array) -> tuple[pd.DataFrame, Array, list[str]]:
    """The usable readings in time order, the jobs' codes among them, and notes on the others."""
    table = read_any_table(path, _PROFILE, ["mean_node_power", "reporting_node_count"])
    refuse_spreadsheet_forms(table, ["timestamp"], ["reporting_node_count"])
    ids = pd.Series(np.concatenate([allocations, table.text("allocation_id")]), dtype=str)
    codes = pd.factorize(ids.str.removesuffix(".0"))[0]  # One table may hold them as decimals.
    job_codes = codes[: len(allocations)]
    readings = pd.DataFrame(
        {
            "code": codes[len(allocations) :],
            "time_s": instants_s(table, "timestamp"),
            "cpu_w": numbers(table, "sum_cpu0_power"),
            "gpu_w": numbers(table, "sum_gpu_power"),
            "node_w": numbers(table, "mean_node_power"),
            "reporting": numbers(table, "reporting_node_count"),
        }
    )
    readings = readings.sort_values(["time_s", "reporting", "cpu_w", "gpu_w"], na_position="first")
    is_foreign = ~readings["code"].isin(job_codes)
    is_empty = readings["time_s"].isna() | (readings["reporting"] <= 0)
    is_empty |= readings["node_w"].isna() & (readings["cpu_w"] + readings["gpu_w"]).isna()
    usable = readings[~is_foreign & ~is_empty]
    is_repeat = usable.duplicated(["code", "time_s"], keep="last")
    drops = {
        "Dropped {} readings: they belong to no job of the table.": is_foreign,
        "Dropped {} readings: they are empty.": is_empty & ~is_foreign,
        "Dropped {} readings: another has the same job and time.": is_repeat,
    }
    notes = [f"{path.name}: {note}" for note in (*table.notes, *count_notes(drops))]
    return usable[~is_repeat], job_codes, notes
