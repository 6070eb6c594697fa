"""`rackgym data inspect`: what a file is, and what its reader drops, merges or assumes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

from rackgym.commands.flags import flag_for, parse
from rackgym.envs.cluster.options import QueueOptions
from rackgym.envs.cluster.workloads import timed_workload
from rackgym.envs.cluster_queue.options import SchedulingOptions
from rackgym.envs.facility.options import FacilityOptions
from rackgym.envs.facility.workloads import named_zone
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.statistics import FEWEST_SAMPLES
from rackgym.sim.cluster.inventory import is_node_list, read_nodes
from rackgym.sim.cluster.synthetic import KINDS, kinds_of
from rackgym.sim.cluster.trace import LABELS, Trace
from rackgym.sim.cluster_queue.logs import LogWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.facility import signals
from rackgym.sim.facility.readers import is_frontier
from rackgym.sim.facility.swf import is_swf
from rackgym.sim.grid.readers import describe_feeder
from rackgym.sim.io.inputs import read_free_text
from rackgym.sim.io.notes import counted
from rackgym.sim.io.parquet import is_parquet
from rackgym.sim.io.sacct import sacct_header
from rackgym.terminal import stdout

_CLUSTER, _FACILITY, _QUEUE = "cluster-v0", "facility-v0", "cluster-queue-v0"
_ENVS: dict[str, type[Options]] = {_CLUSTER: QueueOptions, _FACILITY: FacilityOptions}
_ALL_ENVS = _ENVS | {_QUEUE: SchedulingOptions}


class InspectOptions(Options):
    """Show how a job log, node list, series or feeder is read. A log takes its env's options."""

    env: str | None = None
    """cluster-v0, cluster-queue-v0 or facility-v0, for a log. Default: what its format is for."""


def run(names: Sequence[str], flags: Sequence[str]) -> None:
    given = parse("data inspect FILE", flags, {"inspect": InspectOptions, **_ALL_ENVS})
    if len(names) != 1 or "trace" in given:
        raise UserError("inspect takes one file")
    path, env_id = Path(names[0]), given.pop("env", None)
    is_feeder = path.suffix.lower() == ".dss"
    text = "" if is_feeder or is_parquet(path) else read_free_text(path)
    lines = describe_feeder(path) if is_feeder else []
    if text and not env_id and "columns" not in given:
        lines = _node_list(path, text)
        if not lines and (lines := _series(path, text, given.get("time_zone"))):
            given.pop("time_zone", None)
    if lines:
        for name in [*given, *["env"] * bool(env_id)]:
            raise UserError(f"{flag_for(name)} goes with a job log, which {path} is not")
        _show(lines)
        return
    env_id = env_id or _env_for(path, text, given)
    if env_id not in _ALL_ENVS:
        raise unknown("env for a log", env_id, _ALL_ENVS)
    given["trace"] = path
    if env_id == _CLUSTER:
        _cluster_log(QueueOptions.parse(given, env_id))
    else:
        setup = EnvSetup.load(env_id, given)
        if isinstance(setup.workload, LogWorkload):
            _queue_log(setup.workload)
        _show_run(env_id, setup.task().describe(), setup.samples("evaluate"))


def _env_for(path: Path, text: str, given: Iterable[str]) -> str:
    """A sacct log serves both, so the options or its GPUs decide."""
    if header := sacct_header(text):
        takers = [env for env, kind in _ENVS.items() if set(given) <= kind.model_fields.keys()]
        has_nodes = not {"nnodes", "allocnodes"}.isdisjoint(header.names)
        has_gpus = "alloctres" in header.names and ("gres/" in text or not has_nodes)
        return takers[0] if len(takers) == 1 else _CLUSTER if has_gpus else _FACILITY
    is_facility = is_parquet(path) or is_swf(text) or is_frontier(text)
    return _FACILITY if is_facility and "columns" not in given else _CLUSTER


def _node_list(path: Path, text: str) -> list[str]:
    """Sentences on a node list; none for anything else."""
    if is_node_list(text):
        inventory = read_nodes(path)
        gpus = np.bincount(inventory.nodes["model"], inventory.nodes["devices"])
        models = zip(inventory.models, gpus, strict=True)
        kinds = ", ".join(f"{count:,.0f} {name or 'unnamed'}" for name, count in models if count)
        return [f"A node list: {inventory.describe()}.", f"GPUs: {kinds or 0}.", *inventory.notes]
    return []


def _series(path: Path, text: str, time_zone: str | None) -> list[str]:
    """Sentences on each series in a table, for jobs in `time_zone`."""
    lines = []
    for kind in signals.KINDS:
        if kind.is_in(text):
            signal = kind.load(path, named_zone(time_zone))
            if time_zone and not signal.is_zoned:
                raise UserError(f"time_zone has no effect, as {path} names no zone")
            lines += [
                f"A {kind.name} series: {signal.label}.",
                f"{len(signal.values):,} values from {signal.values.min():.4g} to "
                f"{signal.values.max():.4g} {kind.unit}, with a mean of {signal.mean:.4g}.",
                *signal.notes,
            ]
    return lines


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        stdout().print(line, soft_wrap=True, markup=False)


def _show_run(env_id: str, lines: list[str], windows: Array | None) -> None:
    if not any("Dropped" in line or "never run" in line for line in lines):
        lines = [*lines, "No job is dropped."]
    if windows is not None:
        count = len(np.unique(windows))
        enough = "enough" if count >= FEWEST_SAMPLES else "too few"
        lines = [*lines, f"Independent windows to evaluate on: {count}, {enough} for an interval."]
    _show([f"With these options, {env_id} would run:", *(f"  {line}" for line in lines)])


def _cluster_log(options: QueueOptions) -> None:
    workload = timed_workload(options)
    trace = workload.trace
    _show([f"Format: {trace.format}."])
    submit_s = trace.column("submit_s")
    if (span_s := np.ptp(np.nan_to_num(submit_s, nan=np.fmin.reduce(submit_s)))) > 0:
        gpu, cpu = workload.offered_load(range(len(trace)), span_s / len(trace))
        recorded = (
            f"As recorded: {len(trace):,} jobs over {span_s / DAY_S:,.1f} days, which would offer "
            f"these nodes {100 * gpu:.1f} % GPU load and {100 * cpu:.1f} % CPU load."
        )
        _show([recorded])
    stdout().print("", _job_mix(trace), "", sep="\n")
    _show_run(_CLUSTER, workload.describe(), workload.samples("evaluate"))


def _queue_log(workload: LogWorkload) -> None:
    (trace,) = workload.traces
    _show([f"Format: {trace.format}."])
    for label, plural in zip(LABELS, ("users", "groups", "priorities"), strict=True):
        names = sorted(set(trace.jobs.get(label, ())) - {""})
        _show([f"It has {counted(label, names, plural) if names else f'no {plural}'}."])
    stdout().print("", _job_mix(trace), "", sep="\n")


def _job_mix(trace: Trace) -> Table:
    jobs = trace.jobs.eval("gpus = devices * share * num_nodes / 1000")
    jobs = jobs.eval("cores = cpu * num_nodes / 1000")
    kinds = np.where(jobs["num_nodes"] > 1, len(KINDS), kinds_of(jobs))
    table = Table("kind", box=None)
    for name in ("jobs", "% of jobs", "% of GPUs asked for", "mean cores", "median run, s"):
        table.add_column(name, justify="right")
    for kind, group in jobs.groupby(kinds):
        run_s = group["duration_s"].dropna()
        table.add_row(
            (*KINDS, "multi-node")[kind],
            f"{len(group):,}",
            f"{100 * len(group) / len(jobs):.1f}",
            f"{100 * group['gpus'].sum() / jobs['gpus'].sum():.1f}",
            f"{group['cores'].mean():.1f}",
            f"{run_s.median():,.0f}" if len(run_s) else "-",
        )
    return table
