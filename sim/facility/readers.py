"""Users' job logs. The format is told from the content."""

from pathlib import Path

import numpy as np

from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import meters
from rackgym.sim.facility.dated import dated_log
from rackgym.sim.facility.frontier import read_frontier
from rackgym.sim.facility.pm100 import read_pm100
from rackgym.sim.facility.snapshot import is_snapshot, load_snapshot
from rackgym.sim.facility.swf import is_swf, parse_swf
from rackgym.sim.facility.system import FRONTIER, MARCONI100, System
from rackgym.sim.facility.trace import Log, cleaned
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.parquet import ParquetFiles, is_parquet, readable
from rackgym.sim.io.sacct import is_sacct, parse_sacct, refuse_other_sacct_output
from rackgym.sim.io.tables import possible_headers


def read_log(
    path: Path,
    system: System | None = None,
    profile: Path | None = None,
    procs_per_node: int | None = None,
) -> Log:
    """A cleaned log. Without a `system` it is on the machine that its format comes from."""
    log = _read(path, system, profile, procs_per_node)
    if profile and log.format != "Frontier":
        raise UserError(f"profile goes with Frontier's job table, but {path} is {log.format}")
    if procs_per_node and log.format != "SWF":
        raise UserError(f"procs_per_node goes with SWF, but {path} is {log.format}")
    return cleaned(log)


def is_frontier(text: str) -> bool:
    """Whether `text` has the header of Frontier's job table."""
    return any("allocation_id" in header.names for header in possible_headers(text))


def _read(path: Path, system: System | None, profile: Path | None, procs: int | None) -> Log:
    if is_parquet(path):
        files = ParquetFiles.open(path)
        if path in files.schemas and is_snapshot(files.schemas[path]):
            with readable(path):
                return load_snapshot(path, system)
        if "allocation_id" not in files:
            return read_pm100(files, system or MARCONI100)
    else:
        text = read_free_text(path)
        if is_sacct(text):
            return _parse_sacct(path, text, system or FRONTIER)
        if not is_frontier(text):
            if is_swf(text):
                return parse_swf(path, text, system or FRONTIER, procs)
            refuse_other_sacct_output(path, text)
            raise UserError(
                f"{path} is not SWF (rows of 18 numbers), sacct -P output with NNodes, "
                "a PM100 or Frontier job table, or a snapshot"
            )
    return read_frontier(path, profile, system or FRONTIER)


def _parse_sacct(path: Path, text: str, system: System) -> Log:
    """A job's energy gives its mean node power. The log does not say what its nodes are."""
    jobs, dropped, notes, offset_s = parse_sacct(path, text)
    rest = {"dropped": dropped, "notes": notes, "names_its_size": False}
    log = dated_log(path, "sacct", system, jobs, FRONTIER.sample_period_s, offset_s, **rest)
    input_w = np.asarray(jobs["energy_j"] / (jobs["nodes"] * jobs["run_s"]))
    is_metered = ~np.isnan(input_w)
    # Slurm's meters sit before the node's converter.
    node_w = input_w[is_metered] * system.sivoc_efficiency - system.sivoc_loss_w
    most_w, unread = max(meters.most_node_w(system), meters.ANY_NODE_MOST_W), node_w * np.nan
    return meters.with_readings(log, is_metered * 1, most_w, node_w, unread, unread)
