"""A list of jobs with their power, whatever it was read from."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rackgym.sim.core.arrays import Array, record_type
from rackgym.sim.core.durations import MAX_DURATION_S, MAX_RUN_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.logs import peak_use, stray_times, timed_job_keys
from rackgym.sim.facility import power
from rackgym.sim.facility.system import MAX_JOBS, MAX_NODES, System
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.repeats import REPEATED, superseded

_MOST_NAMED = 5
_FEWEST_TO_DOUBT, _FAR_PAST_LIMIT = 3, 10
SAMPLE = record_type(  # One node of a job, for one period.
    cpu_util=np.float32,
    gpu_util=np.float32,
    metered_w=np.float32,  # NaN if no meter read it
    is_meter_only=np.bool_,  # nothing read its CPUs and GPUs, so the model cannot do better
)
PRIVATE = ("name", "user", "account")
LABELS = ("id", *PRIVATE, "state")
DEFAULTS: dict[str, Any] = dict.fromkeys(LABELS, "") | {
    "submit_s": np.nan,
    "start_s": np.nan,
    "run_s": np.nan,
    "limit_s": np.nan,
    "nodes": np.nan,
    "priority": 0.0,
    "first_sample": 0,
    "num_samples": 0,
    "first_node_id": 0,
    "num_node_ids": 0,
}
"""The columns of `Log.jobs`, and what stands for "not known" in each."""


@dataclass(frozen=True)
class Log:
    """Jobs in order of submission, each with at least one power sample."""

    name: str
    format: str
    system: System
    jobs: pd.DataFrame
    samples: Array
    sample_period_s: int
    origin_s: int = 0
    """When the jobs' time 0 was, in wall-clock seconds since 1970."""
    node_ids: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    dropped: Mapping[str, int] = field(default_factory=dict)
    """Rows left out, by reason."""
    notes: tuple[str, ...] = ()
    names_its_size: bool = True
    """Whether the file, or its format, says how many nodes the machine has."""
    utc_offset_s: int | None = None
    """How far its wall clock is ahead of UTC, if the file says."""
    stamp_shift_s: int = 0
    """What was added to the file's instants to put them on that clock."""

    def column(self, name: str) -> Array:
        """One column of the jobs."""
        return np.asarray(self.jobs[name])

    def without(self, unusable: Array | pd.Series, reason: str) -> "Log":
        """Drop some jobs and remember why. Dropping the last one is an error."""
        count = int(unusable.sum())
        dropped = {**self.dropped, reason: self.dropped.get(reason, 0) + count}
        log = replace(self, jobs=self.jobs[~unusable], dropped=dropped) if count else self
        if not len(log.jobs):
            raise UserError(f"{self.name} has no usable job. {' '.join(log.describe()[1:])}")
        return log

    def without_repeats(self) -> "Log":
        """With each run of a job once."""
        ids, submit_s, start_s, run_s, nodes = map(
            self.column, ("id", "submit_s", "start_s", "run_s", "nodes")
        )
        return self.without(superseded(ids, [submit_s, nodes], start_s, [run_s]), REPEATED)

    def noting(self, cases: Mapping[str, Any]) -> "Log":
        """With the `count_notes` of these cases."""
        return replace(self, notes=(*self.notes, *count_notes(cases)))

    def job_keys(self) -> Array:
        """Each job's identity. Stored policies have these from the file's own instants."""
        submit_s = self.origin_s - self.stamp_shift_s + self.column("submit_s")
        return timed_job_keys(submit_s, self.column("run_s"))

    def describe(self) -> list[str]:
        """Sentences on what was read and what was not."""
        drops = (
            f"Dropped {n:,} of its rows because {why}." for why, n in self.dropped.items() if n
        )
        return [f"{self.name} ({self.format}): {len(self.jobs):,} jobs.", *drops, *self.notes]

    def sized_for_peak(self) -> "Log":
        """On as many nodes as it ever used at once. A job with no recorded start counts at once."""
        start_s = np.asarray(self.jobs["start_s"].fillna(self.jobs["submit_s"]))
        peak = int(peak_use(start_s, self.column("run_s"), self.column("nodes")))
        if peak > MAX_NODES:
            raise UserError(f"the peak of {self.name} is over {MAX_NODES:,} nodes; give num_nodes")
        note = (
            f"Neither it nor num_nodes gives a size, so the machine has its peak of {peak:,} nodes."
        )
        return replace(self, system=self.system.resized(peak), notes=(*self.notes, note))

    def anonymized(self, key: bytes) -> "Log":
        """With job names, users and accounts replaced by their HMAC-SHA-256 under `key`."""
        hashed = {}
        for column in PRIVATE:
            codes, names = pd.factorize(self.jobs[column])
            digests = [
                name and hmac.digest(key, name.encode(), hashlib.sha256).hex() for name in names
            ]
            hashed[column] = np.array(digests, object)[codes]
        return replace(self, jobs=self.jobs.assign(**hashed))


def job_table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """The columns of `Log.jobs`, from those that a source has."""
    table = pd.DataFrame({name: columns.get(name, unknown) for name, unknown in DEFAULTS.items()})
    return table.astype(dict.fromkeys(LABELS, str)).reset_index(drop=True)


def new_samples(
    cpu_util: Array,
    gpu_util: Array,
    metered_w: Array | float = np.nan,
    is_meter_only: Array | bool = False,
) -> Array:
    """SAMPLE records."""
    samples = np.empty(len(cpu_util), SAMPLE)
    samples["cpu_util"], samples["gpu_util"], samples["metered_w"] = cpu_util, gpu_util, metered_w
    samples["is_meter_only"] = is_meter_only
    return samples


def is_metered(samples: Array, use_meters: bool) -> Array:
    """Where the meter counts instead of the model."""
    return np.asarray((samples["is_meter_only"] | use_meters) & ~np.isnan(samples["metered_w"]))


def drawn_w(system: System, samples: Array, use_meters: bool) -> Array:
    """What a node draws at each sample: by the model, or by its meter."""
    cpu_util, gpu_util = (samples[name].astype(float) for name in ("cpu_util", "gpu_util"))
    modelled_w: Array = power.node_w(system, cpu_util, gpu_util)
    return np.where(is_metered(samples, use_meters), samples["metered_w"], modelled_w)


def ragged(firsts: Array, counts: Array) -> tuple[Array, Array, Array]:
    """For runs of `counts` items from `firsts`: each item's run, its place there and its index."""
    runs = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
    return runs, places, firsts[runs] + places


def cleaned(log: Log) -> Log:
    """Whole seconds, usable jobs only, in order of submission, and power for each."""
    if len(log.jobs) > MAX_JOBS:
        raise UserError(f"{log.name} has more than the limit of {MAX_JOBS:,} jobs")
    jobs = log.jobs
    log = log.without(~(jobs["submit_s"] >= 0), "they have no submission time")
    log = log.without(~(log.jobs["run_s"] > 0), "they have no run time")
    log = log.without(~(log.jobs["nodes"] > 0), "they have no node count")
    latest_s = log.jobs[["submit_s", "start_s", "run_s"]].max(axis=1)
    log = log.without(latest_s > MAX_DURATION_S, "their times lie over 100 years out")
    log = log.without(log.jobs["run_s"] > MAX_RUN_S, "they claim to have run for over ten years")
    log = _without_strays(log)
    jobs = log.jobs.sort_values("submit_s", kind="stable")
    run_s, has_limit = np.ceil(jobs["run_s"]), jobs["limit_s"] > 0
    num_far_past = (has_limit & (run_s > _FAR_PAST_LIMIT * jobs["limit_s"])).sum()
    if num_far_past >= _FEWEST_TO_DOUBT and 2 * num_far_past > has_limit.sum():
        raise UserError(
            f"{num_far_past:,} jobs of {log.name} ran for over {_FAR_PAST_LIMIT} times their time "
            f"limit, so its limits are not in the unit of {log.format}"
        )
    starts_early = jobs["start_s"] < jobs["submit_s"]
    limit_s = np.ceil(jobs["limit_s"]).where(has_limit, run_s).clip(upper=MAX_DURATION_S)
    jobs = jobs.assign(
        submit_s=np.floor(jobs["submit_s"]),
        start_s=np.floor(np.maximum(jobs["start_s"], jobs["submit_s"])),
        run_s=np.minimum(run_s, limit_s),
        limit_s=limit_s,
        nodes=np.ceil(jobs["nodes"]),
        priority=jobs["priority"].fillna(0.0),
    )
    counts = {
        "start before their submission, and are moved to it": starts_early.sum(),
        "ran past their time limit and are cut to it": (run_s > limit_s).sum(),
        "have no time limit, so policies see their true run time": (~has_limit).sum(),
        "have no power data, so their utilisation is drawn": (jobs["num_samples"] == 0).sum(),
    }
    notes = tuple(f"{count:,} of its jobs {what}." for what, count in counts.items() if count)
    return _with_drawn_power(replace(log, jobs=jobs, notes=log.notes + notes))


def _without_strays(log: Log) -> Log:
    strays = stray_times(log.column("submit_s")) | stray_times(
        np.fmax(log.column("start_s"), log.column("submit_s"))
    )
    if not strays.any():
        return log
    ids = [name or f"number {row + 1}" for row, name in log.jobs["id"][strays].items()]
    named = f"job {', '.join(ids[:_MOST_NAMED])}{' and others' * (len(ids) > _MOST_NAMED)}"
    log = log.without(strays, f"their times lie over a year from the rest ({named})")
    shift_s = int(log.jobs["submit_s"].min()) if log.format != "SWF" else 0
    times = {name: log.jobs[name] - shift_s for name in ("submit_s", "start_s")}
    return replace(log, jobs=log.jobs.assign(**times), origin_s=log.origin_s + shift_s)


def _with_drawn_power(log: Log) -> Log:
    """A job gets the same utilisation in every episode, as it would from a log that had one."""
    missing = log.column("num_samples") == 0
    drawn = new_samples(*np.random.default_rng(0).random((missing.sum(), 2)).T)
    firsts = np.where(missing, len(log.samples) + missing.cumsum() - 1, log.column("first_sample"))
    jobs = log.jobs.assign(first_sample=firsts, num_samples=log.column("num_samples") + missing)
    return replace(log, jobs=jobs, samples=np.concatenate([log.samples, drawn]))
