"""What the readers of logs with calendar dates share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.facility.system import System
from rackgym.sim.facility.trace import SAMPLE, Log, job_table
from rackgym.sim.io.tables import Table


def dated_log(
    path: Path,
    format: str,
    system: System,
    columns: Mapping[str, Any],
    period_s: int,
    utc_offset_s: int | None,
    **rest: Any,
) -> Log:
    """A log without power, whose times count from its first submission, on the clock they show."""
    jobs = job_table(columns)
    first_s, shift_s = int(np.nan_to_num(jobs["submit_s"].min())), utc_offset_s or 0
    jobs[["submit_s", "start_s"]] -= first_s
    clock: dict[str, Any] = {"utc_offset_s": utc_offset_s, "stamp_shift_s": shift_s}
    samples = np.zeros(0, SAMPLE)
    return Log(
        path.name, format, system, jobs, samples, period_s, first_s + shift_s, **clock, **rest
    )


def labels(table: Table, **columns: str) -> dict[str, Any]:
    """Those of the text columns that the table has, under our names."""
    return {ours: table.text(theirs) for ours, theirs in columns.items() if theirs in table}


def numbers(table: Table, column: str) -> Array:
    """NaN where the cell is empty or the column absent."""
    return table.numbers(column, optional=True) if column in table else np.full(len(table), np.nan)


def instants_s(table: Table, column: str) -> Array:
    """The same for dates."""
    if column not in table:
        return np.full(len(table), np.nan)
    return table.instants_s(column, optional=True)
