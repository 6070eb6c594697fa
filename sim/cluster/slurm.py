"""A cluster's jobs from Slurm's accounting log."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.cluster.columns import STRAY, from_totals
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import stray_times
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.sacct import parse_sacct

DESCRIPTION = "Slurm sacct: GPUs, cores and memory from AllocTRES, dates"


def parse_slurm(path: Path, text: str, shards_per_gpu: int | None) -> Trace:
    """Shards, MPS and MIG instances are shares of a GPU."""
    jobs, dropped, read_notes, _ = parse_sacct(path, text)
    drops = tuple(f"Dropped {count:,} rows: {reason}." for reason, count in dropped.items())
    if jobs["gpus"].isna().all():
        problem = f"{path} has no finished job with AllocTRES, which holds the GPU counts"
        raise UserError(". ".join([problem, " ".join(drops)]).rstrip(". "))
    for line in jobs.index[stray_times(jobs["submit_s"].to_numpy())]:
        raise UserError(f"{path}, line {line}: its submission {STRAY}")
    gpus = _gpus(path, jobs, shards_per_gpu)
    if not (gpus > 0).any():
        raise UserError(
            f"{path} has no finished job with gres/gpu in its AllocTRES. Slurm records GPUs only "
            "if slurm.conf has AccountingStorageTRES=gres/gpu"
        )
    totals = (jobs[name].to_numpy(float) for name in ("cpus", "memory_mib", "nodes"))
    ours = {"submit_s": "submit_s", "duration_s": "run_s", "estimate_s": "limit_s"}
    ours |= {"user": "user", "group": "account"}
    columns = {name: jobs[theirs].to_numpy() for name, theirs in ours.items()}
    if jobs["priority"].notna().any():
        columns["priority"] = jobs["priority"].astype(str).where(jobs["priority"].notna(), "").array
    trace = from_totals(path.name, gpus, *totals, models=jobs["gpu_model"].to_numpy(), **columns)
    shares = {
        f"{{}} jobs hold shards, at {shards_per_gpu} to a GPU.": jobs["shards"] > 0,
        "{} jobs hold gres/mps, at 100 to a GPU.": jobs["mps_pct"] > 0,
        "{} jobs hold MIG instances, which count as their share of a GPU.": jobs["mig_gpus"] > 0,
    }
    return replace(trace, notes=(*read_notes, *drops, *count_notes(shares), *trace.notes))


def _gpus(path: Path, jobs: pd.DataFrame, shards_per_gpu: int | None) -> Array:
    for line in jobs.index[(jobs["shards"] > 0) & (shards_per_gpu is None)]:
        raise UserError(
            f"{path}, line {line}: the job holds gres/shard, and the log does not say how many "
            "make a GPU; give shards_per_gpu, as gres.conf has it"
        )
    parts = jobs["shards"] / (shards_per_gpu or 1) + jobs["mps_pct"] / 100
    gpus = jobs["gpus"] + jobs["mig_gpus"] + parts.where(jobs["gpus"] == 0, 0)
    # Down to whole milli-GPUs, so that seven sevenths still fit one device.
    milli = np.floor(np.round(gpus / jobs["nodes"] * WHOLE, 6)).clip(lower=1)
    return np.asarray(gpus.mask(gpus % 1 > 0, milli * jobs["nodes"] / WHOLE))
