"""Where episodes come from, and the workload that plays windows of a log."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import format_duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.windows import Windows
from rackgym.sim.facility import power
from rackgym.sim.facility.state import JOB, NEVER
from rackgym.sim.facility.system import System
from rackgym.sim.facility.trace import Log, drawn_w

DEFAULT_NUM_JOBS = 1000


class Draw(NamedTuple):
    """One episode's demand."""

    jobs: Array  # JOB records: the carried ones, then the others in order of submission
    origin_s: int  # time 0 on the wall clock
    begin_s: int
    stop_s: int = NEVER
    num_carried: int = 0


@dataclass(frozen=True)
class Selection:
    """Which jobs an episode has, and when they come. None leaves it to the workload."""

    num_jobs: int | None = None
    first_job: int | None = None
    job_id: str | None = None
    start_s: int | None = None
    """On the wall clock."""
    fast_forward_s: int | None = None
    duration_s: int | None = None
    drains: bool = False
    """Jobs arrive for `duration_s`, and the episode goes on until they have ended."""
    is_poisson: bool = False
    load: float | None = None

    def stop_s(self, begin_s: int) -> int:
        """When the clock stops."""
        return NEVER if self.duration_s is None or self.drains else begin_s + self.duration_s


class Workload(ABC):
    """A machine, and the jobs of each episode."""

    use_meters = False
    has_recorded_starts = False
    varies = True
    """Whether one episode differs from another."""

    def __init__(self, system: System, cap_w: float | None) -> None:
        self.system, self.sample_period_s = system, system.sample_period_s
        self.samples_w: Array = np.zeros(0)
        """What one node adds at each sample, for jobs that have more than one."""
        idle_w = power.idle_w(system)
        if cap_w is not None and cap_w < idle_w:
            raise UserError(f"the power cap is below the idle power of {idle_w / 1e6:.4g} MW")
        self.room_w = NEVER if cap_w is None else math.floor(cap_w - idle_w)

    @abstractmethod
    def draw(self, episode: Episode) -> Draw:
        """The episode's jobs. Each fits the empty machine."""

    @abstractmethod
    def log(self, episode: Episode) -> Log:
        """The log that the `row` of those jobs points into."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Sentences about the jobs."""


def new_jobs(columns: Mapping[str, Array], first_w: Array, highest_w: Array) -> Array:
    """JOB records, given what one node adds at each job's first and highest sample."""
    jobs = np.zeros(len(first_w), JOB)
    for name in ("submit_s", "run_s", "nodes", "priority"):
        jobs[name] = columns[name]
    jobs["estimate_s"], jobs["row"] = columns["limit_s"], np.arange(len(jobs))
    jobs["start_s"] = jobs["recorded_start_s"] = NONE
    jobs["num_samples"] = 1
    jobs["added_w"] = jobs["nodes"] * first_w
    jobs["peak_w"] = np.ceil(jobs["nodes"] * highest_w.clip(min=0))
    return jobs


def describe_load(load: float) -> str:
    """A sentence on node-seconds asked for over node-seconds there are."""
    warning = " The queue can only grow." if load >= 1 else ""
    return f"Offered load: {100 * load:,.1f} % of the nodes.{warning}"


class LogWorkload(Workload):
    """A stretch of a log: by job numbers, by time, or one job alone."""

    def __init__(
        self, log: Log, selection: Selection, cap_w: float | None = None, use_meters: bool = False
    ) -> None:
        super().__init__(log.system, cap_w)
        if use_meters and np.isnan(log.samples["metered_w"]).all():
            raise UserError(f"{log.name} has no metered node power")
        self.selection, self.use_meters = selection, use_meters
        self.sample_period_s = log.sample_period_s
        self.samples_w = power.added_w(log.system, drawn_w(log.system, log.samples, use_meters))
        too_wide = log.column("nodes") > log.system.num_nodes
        log = log.without(too_wide, f"they need over {log.system.num_nodes:,} nodes")
        jobs = self._records(log)
        too_hot = jobs["peak_w"] > self.room_w
        self._log, self._jobs = (
            log.without(too_hot, "they alone break the power cap"),
            jobs[~too_hot],
        )
        self._jobs["row"] = np.arange(len(self._jobs))
        self._notes: list[str] = []
        self._exact = self._one_job() or self._stretch_of_time()
        self._windows = None if self._exact else self._windows_of_jobs()
        is_recorded = (self._jobs["recorded_start_s"] != NONE).any()
        self.has_recorded_starts = bool(is_recorded) and not selection.is_poisson
        self.varies = selection.is_poisson or not (self._windows is None or self._windows.is_exact)
        span_s = max(int(np.ptp(self._jobs["submit_s"])), 1)
        node_s = self._jobs["nodes"] @ self._jobs["run_s"].astype(float)
        recorded_load = node_s / (span_s * log.system.num_nodes)
        self._load = selection.load or recorded_load
        self._mean_gap_s = span_s / len(self._jobs) * recorded_load / self._load

    def draw(self, episode: Episode) -> Draw:
        draw = self._exact
        if self._windows is not None:
            rows = self._windows.draw(episode)
            jobs = self._jobs[rows.start : rows.stop]
            draw = Draw(jobs, self._log.origin_s, int(jobs["submit_s"][0]))
        assert draw is not None
        if self.selection.is_poisson:
            draw = self._retimed(draw, episode)
        stop_s = draw.begin_s + (self.selection.duration_s or NEVER)
        jobs = draw.jobs[draw.jobs["submit_s"] < stop_s]
        return draw._replace(jobs=jobs, stop_s=self.selection.stop_s(draw.begin_s))

    def log(self, episode: Episode) -> Log:
        return self._log

    def describe(self) -> list[str]:
        lines = self._log.describe()
        if len(self._jobs) > 1:
            lines.append(describe_load(self._load))
        if self.selection.is_poisson:
            lines.append(f"Arrivals are re-timed as Poisson, {self._mean_gap_s:,.4g} s apart.")
        return lines + self._notes

    def _records(self, log: Log) -> Array:
        firsts, counts = log.column("first_sample"), log.column("num_samples")
        # Of the slices between all these edges, every other one is a job's samples.
        order = np.argsort(firsts)
        edges = np.column_stack([firsts, firsts + counts])[order].ravel()
        highest_w = np.empty(len(firsts))
        highest_w[order] = np.maximum.reduceat(np.append(self.samples_w, 0), edges)[::2]
        jobs = new_jobs(log.jobs, self.samples_w[firsts], highest_w)
        jobs["first_sample"], jobs["num_samples"] = firsts, counts
        jobs["recorded_start_s"] = np.nan_to_num(log.column("start_s"), nan=NONE)
        return jobs

    def _windows_of_jobs(self) -> Windows:
        first_job, num_jobs = self.selection.first_job, self.selection.num_jobs
        num_jobs = num_jobs or (DEFAULT_NUM_JOBS if first_job is None else len(self._jobs))
        windows = Windows(self._jobs["submit_s"], num_jobs, first_job)
        self._notes += windows.describe()
        if first_job is None:
            self._notes.append(
                f"An episode is up to {num_jobs:,} jobs in a row; first_job=0 plays the whole log."
            )
        return windows

    def _one_job(self) -> Draw | None:
        job_id = self.selection.job_id
        if job_id is None:
            return None
        jobs = self._jobs[self._log.column("id") == job_id]
        if not len(jobs):
            raise UserError(f"{self._log.name} has no usable job with the id {job_id!r}")
        jobs["submit_s"] = np.maximum(jobs["submit_s"], jobs["recorded_start_s"])
        jobs = jobs[np.argsort(jobs["submit_s"], kind="stable")]
        self._notes.append(f"Only job {job_id} runs, from its recorded start.")
        return Draw(jobs, self._log.origin_s, int(jobs["submit_s"][0]))

    def _stretch_of_time(self) -> Draw | None:
        """What was running or queued at the chosen moment, and all that came later."""
        selection, jobs, origin_s = self.selection, self._jobs, self._log.origin_s
        if selection.start_s is not None:
            begin_s = selection.start_s - origin_s
        elif selection.fast_forward_s is not None:
            begin_s = int(jobs["submit_s"][0]) + selection.fast_forward_s
        elif selection.duration_s is not None and selection.first_job is None:
            begin_s = int(jobs["submit_s"][0])
        else:
            return None
        recorded_s = jobs["recorded_start_s"]
        is_running = (recorded_s != NONE) & (recorded_s < begin_s)
        is_running &= recorded_s + jobs["run_s"] > begin_s
        running = jobs[is_running]
        running["start_s"] = running["recorded_start_s"]
        carried = running[
            (running["nodes"].cumsum() <= self.system.num_nodes)
            & (running["peak_w"].cumsum() <= self.room_w)
        ]
        coming = jobs[np.maximum(jobs["submit_s"], recorded_s) >= begin_s][: selection.num_jobs]
        coming = coming[coming["submit_s"] < begin_s + (selection.duration_s or NEVER)]
        first, last, begin = (
            np.datetime64(int(origin_s + time_s), "s")
            for time_s in (*jobs["submit_s"][[0, -1]], begin_s)
        )
        if begin_s < 0 or not len(carried) + len(coming):
            raise UserError(f"{self._log.name} has no job at {begin}; it covers {first} to {last}")
        length = f" for {format_duration(selection.duration_s)}" if selection.duration_s else ""
        self._notes.append(
            f"Training and evaluation both use the log from {begin}{length}: {len(carried):,} "
            f"jobs already running and {len(coming):,} to start."
        )
        if left_out := len(running) - len(carried):
            self._notes.append(
                f"{left_out:,} running jobs exceed the nodes or cap and are left out."
            )
        return Draw(np.concatenate([carried, coming]), origin_s, begin_s, NEVER, len(carried))

    def _retimed(self, draw: Draw, episode: Episode) -> Draw:
        jobs = draw.jobs.copy()
        coming = jobs[draw.num_carried :]
        gaps_s = episode.generator("gaps").exponential(self._mean_gap_s, len(coming))
        coming["submit_s"] = draw.begin_s + np.cumsum(gaps_s) - gaps_s[:1]
        coming["recorded_start_s"] = NONE
        return draw._replace(jobs=jobs)
