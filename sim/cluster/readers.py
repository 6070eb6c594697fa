"""Job traces in the formats that users bring."""

from pathlib import Path

import numpy as np

from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.tables import Table, read_table

_OPENB_REQUIRED = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_OPENB_OPTIONAL = ("gpu_spec", "creation_time", "scheduled_time", "deletion_time", "estimate_s")


def read_trace(path: Path) -> Trace:
    """An openb pod list (Alibaba, 2023)."""
    table = read_table(path, _OPENB_REQUIRED, _OPENB_OPTIONAL)
    devices = table.integers("num_gpu", low=0, high=100_000)
    share = table.integers("gpu_milli", low=0, high=WHOLE)
    table.refuse((devices > 0) != (share > 0), "gpu_milli", "must be 0 exactly when num_gpu is")
    table.refuse((devices > 1) & (share < WHOLE), "gpu_milli", "must be 1000 for several GPUs")
    duration_s = _times_s(table, "deletion_time") - _times_s(table, "scheduled_time")
    table.refuse(duration_s < 0, "deletion_time", "is before scheduled_time")
    has_estimates = "estimate_s" in table
    return Trace.of(
        path.name,
        cpu=table.integers("cpu_milli", low=0),
        memory=table.integers("memory_mib", low=0),
        devices=devices,
        share=share,
        models=table.text("gpu_spec") if "gpu_spec" in table else "",
        submit_s=_times_s(table, "creation_time"),
        duration_s=duration_s,
        estimate_s=table.numbers("estimate_s", low=0, optional=True) if has_estimates else np.nan,
    )


def _times_s(table: Table, column: str) -> Array:
    if column not in table:
        return np.full(len(table), np.nan)
    return table.instants_s(column, optional=True)
