"""`rackgym data`: list and download the public openb files, or inspect a cluster log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

from rackgym.commands.flags import parse, pick
from rackgym.envs.cluster.options import QueueOptions
from rackgym.envs.cluster.workloads import timed_workload
from rackgym.evaluation.statistics import FEWEST_SAMPLES
from rackgym.sim.cluster.synthetic import KINDS, kinds_of
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml
from rackgym.terminal import stdout

USAGE = """usage: rackgym data list [--folder DIR]
       rackgym data download [NAME ...] [--folder DIR] [--source URL]
       rackgym data inspect FILE [options of cluster-v0]"""


class DataOptions(Options):
    """List or download the public files of Alibaba's 2023 GPU cluster trace."""

    folder: Path = Path("data")
    """Where the files are kept."""
    source: str | None = None
    """The URL of a mirror. Default: Alibaba's repository on GitHub."""


def run(flags: Sequence[str]) -> None:
    action, *rest = flags or ["list"]
    count = next((index for index, flag in enumerate(rest) if flag.startswith("-")), len(rest))
    names, rest = rest[:count], rest[count:]
    if action in ("-h", "--help"):
        print(USAGE)
    elif action == "inspect":
        given = parse("data inspect FILE", rest, {"cluster-v0": QueueOptions})
        if len(names) != 1:
            raise UserError("inspect takes one file")
        _inspect(QueueOptions.parse(given | {"trace": names[0]}))
    elif action in ("list", "download"):
        given = parse(f"data {action}", rest, {"data": DataOptions})
        _fetch(names, DataOptions.parse(pick(given, DataOptions)), download=action == "download")
    else:
        raise unknown("action", action, ("list", "download", "inspect"))


def _fetch(names: Sequence[str], options: DataOptions, *, download: bool) -> None:
    import pooch

    catalogue = read_toml(Path(__file__).with_name("openb.toml"))
    digests, url = catalogue["sha256"], (options.source or catalogue["url"]).rstrip("/")
    for name in set(names) - digests.keys():
        raise unknown("file", name, digests)
    pooch.get_logger().setLevel("WARNING")
    for name in names or digests:
        path = options.folder / name
        if download and not path.exists():
            try:
                pooch.retrieve(f"{url}/{name}", digests[name], name, options.folder)
            except ValueError:
                raise UserError(
                    f"{url}/{name} has the wrong checksum, so it was not kept"
                ) from None
            except OSError as error:
                raise UserError(f"cannot download {url}/{name}: {error}") from None
        is_sound = path.exists() and pooch.file_hash(str(path)) == digests[name]
        if download and not is_sound:
            raise UserError(f"{path} differs from the published file; move it away first")
        status = "verified" if is_sound else "changed" if path.exists() else "not downloaded"
        print(f"{status:<16}{path}")


def _inspect(options: QueueOptions) -> None:
    workload, console = timed_workload(options), stdout()
    trace = workload.trace
    console.print(f"Format: {trace.format}.", soft_wrap=True)
    submit_s = trace.column("submit_s")
    if (span_s := np.ptp(np.nan_to_num(submit_s, nan=np.fmin.reduce(submit_s)))) > 0:
        gpu, cpu = workload.offered_load(range(len(trace)), span_s / len(trace))
        console.print(
            f"As recorded: {len(trace):,} jobs over {span_s / DAY_S:,.1f} days, which would offer "
            f"these nodes {100 * gpu:.1f} % GPU load and {100 * cpu:.1f} % CPU load.",
            soft_wrap=True,
        )
    console.print("", _job_mix(trace), "", "With these options, cluster-v0 would run:", sep="\n")
    for line in workload.describe():
        console.print(f"  {line}", soft_wrap=True)
    if not any("Dropped" in note or "never run" in note for note in workload.notes()):
        console.print("  No job is dropped.")
    if (windows := workload.samples("evaluate")) is not None:
        count = len(np.unique(windows))
        enough = "enough" if count >= FEWEST_SAMPLES else "too few"
        console.print(f"  Independent windows to evaluate on: {count}, {enough} for an interval.")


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
