"""The workload that plays a log: windows of it, a stretch of time, or one job alone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.backlogs import independent_samples
from rackgym.sim.core.durations import DAY_S, format_duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.windows import Window, Windows, span_s
from rackgym.sim.facility import power
from rackgym.sim.facility.rules import EASY, FCFS, Rule, play_rule
from rackgym.sim.facility.simulator import FacilitySimulator
from rackgym.sim.facility.state import NEVER
from rackgym.sim.facility.trace import Log, drawn_w
from rackgym.sim.facility.workload import (
    Draw,
    FacilityWorkload,
    Selection,
    Site,
    describe_load,
    new_jobs,
)


class LogWorkload(FacilityWorkload):
    """A window starts with what EASY would be running and queueing, had it played the whole log.

    A job that can never run keeps its place in the log, so that no setting moves the windows.
    """

    def __init__(self, log: Log, site: Site, selection: Selection, use_meters: bool) -> None:
        super().__init__(site, selection)
        if use_meters and np.isnan(log.samples["metered_w"]).all():
            raise UserError(" ".join([f"{log.name} has no metered node power.", *log.notes]))
        self._log, self.use_meters, self.sample_period_s = log, use_meters, log.sample_period_s
        self.samples_w = power.added_w(log.system, drawn_w(log.system, log.samples, use_meters))
        self.jobs = self._records(log)
        self._can_run = self.can_run(self.jobs)
        self._notes = self._describe_unrunnable()
        if not self._can_run.any():
            raise UserError(f"{log.name} has no usable job. {' '.join(self._notes)}")
        is_recorded = bool((self.jobs["recorded_start_s"] != NONE).any())
        self.has_recorded_starts = is_recorded and not selection.is_poisson
        everything = range(len(self.jobs))
        recorded_load = self._load(everything)
        self._offered = selection.load or recorded_load
        mean_gap_s = max(span_s(self.jobs["submit_s"], everything), 1) / len(self.jobs)
        self._mean_gap_s = mean_gap_s * recorded_load / self._offered
        self._fixed = self._one_job() or self._stretch_of_time(is_recorded) or self._from_empty()
        self.varies = self._fixed is None or selection.is_poisson
        if self._fixed is None:
            if selection.is_poisson:  # Once, so that its windows are those of one log.
                self._retime(self.jobs, self.jobs["submit_s"][0], np.random.default_rng(0))
            self.windows = Windows(self.jobs["submit_s"], selection.num_jobs, None)
            self._notes += self.windows.describe(self._describe_load)
            _ = self._easy_start_s  # Now, so that it travels to the workers.

    def draw(self, episode: Episode) -> Draw:
        if self._fixed is None:
            return self._window(self.windows.draw(episode))
        draw, jobs = self._fixed, self._fixed.jobs.copy()
        if self.selection.is_poisson:
            self._retime(jobs[draw.num_carried :], draw.begin_s, episode.generator("gaps"))
        jobs = jobs[jobs["submit_s"] < draw.begin_s + (self.selection.duration_s or NEVER)]
        return draw._replace(jobs=jobs, stop_s=self.selection.stop_s(draw.begin_s))

    def likely_jobs(self, clock_s: int, count: int, generator: np.random.Generator) -> Array:
        known = self._fixed.jobs if self._fixed else self._runnable(self.windows.ranges["train"])
        known = known if len(known) else self.jobs[self._can_run]
        ahead_s = (self._log.origin_s + known["submit_s"] - clock_s) % DAY_S
        first = generator.choice(np.argsort(ahead_s, kind="stable")[: len(known) // 12 + 1])
        gaps_s = np.diff(known["submit_s"], prepend=known["submit_s"][0] - self._mean_gap_s).clip(0)
        rows = (first + np.arange(count)) % len(known)
        jobs: Array = known[rows]
        jobs["submit_s"], jobs["start_s"] = gaps_s[rows].cumsum() - gaps_s[first], NONE
        return jobs

    def samples(self, split: Split) -> Array | None:
        if self._fixed is not None:
            return super().samples(split)
        return independent_samples(
            self.windows.edges(split), self.jobs["submit_s"], self._easy_start_s
        )

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        chosen = ("num_jobs", "first_job", "job_id", "start", "fast_forward", "duration")
        return [dict.fromkeys(chosen) | {"drain": False}]

    def job_keys(self, split: Split) -> Array:
        keys = self._log.job_keys()
        if self._fixed is None:
            return keys[self.windows.ranges[split].start : self.windows.ranges[split].stop]
        return np.asarray(keys[self._fixed.counted["row"]])

    def log(self, episode: Episode) -> Log:
        return self._log

    def describe(self) -> list[str]:
        lines = self._log.describe()
        if len(self.jobs) > 1:
            lines.append(f"Offered load over the whole log: {describe_load(self._offered)}.")
        if self.selection.is_poisson:
            lines.append(f"Arrivals are re-timed as Poisson, {self._mean_gap_s:,.4g} s apart.")
        return lines + self._notes

    @cached_property
    def _easy_start_s(self) -> Array:
        """When EASY starts each job of the whole log; NaN for one that can never run."""
        jobs = self.jobs[self._can_run]
        simulator = FacilitySimulator(self, 1, age_limit_s=DAY_S, reserves=False)
        simulator.load(0, Draw(jobs, self._log.origin_s, int(jobs["submit_s"][0])))
        play_rule(simulator.state, np.arange(1), Rule(FCFS, EASY))
        start_s = np.full(len(self.jobs), np.nan)
        start_s[self._can_run] = simulator.state.jobs["start_s"][0, : len(jobs)]
        return start_s

    def _window(self, window: Window) -> Draw:
        (lead_in, counted, later), submit_s = window, self.jobs["submit_s"]
        takeover_s, begin_s = submit_s[[lead_in.start, counted.start]].tolist()
        start_s = self._easy_start_s[: lead_in.start]
        running = self._running_at(takeover_s, start_s)
        queued = self.jobs[: lead_in.start][start_s >= takeover_s]
        leading, own, following = map(self._runnable, window)
        return Draw(
            np.concatenate([running, queued, leading, own, following]),
            self._log.origin_s,
            begin_s,
            num_carried=len(running),
            num_earlier=len(queued) + len(leading),
            num_later=len(following),
            num_unrunnable=len(counted) - len(own),
            window_end_s=int(submit_s[later.start if later else counted[-1]]),
            lead_in_s=begin_s - takeover_s,
        )

    def _runnable(self, rows: range) -> Array:
        return np.asarray(self.jobs[rows.start : rows.stop][self._can_run[rows.start : rows.stop]])

    def _running_at(self, time_s: int, start_s: Array) -> Array:
        """Those of the first jobs that run then, if they start at `start_s`."""
        jobs = self.jobs[: len(start_s)]
        is_running = (start_s < time_s) & (start_s + jobs["run_s"] > time_s)
        running: Array = jobs[is_running]
        running["start_s"] = start_s[is_running]
        return running

    def _from_empty(self) -> Draw | None:
        if self.selection.first_job is None:
            return None
        windows = Windows(self.jobs["submit_s"], self.selection.num_jobs, self.selection.first_job)
        rows = windows.ranges["evaluate"]
        jobs = self._runnable(rows)
        if not len(jobs):
            raise UserError(f"no job from number {rows.start:,} to {rows[-1]:,} can ever run")
        self._notes += windows.describe(self._describe_load)
        left_out = len(rows) - len(jobs)
        return Draw(jobs, self._log.origin_s, int(jobs["submit_s"][0]), num_unrunnable=left_out)

    def _one_job(self) -> Draw | None:
        job_id = self.selection.job_id
        if job_id is None:
            return None
        jobs = self.jobs[(self._log.column("id") == job_id) & self._can_run]
        if not len(jobs):
            raise UserError(f"{self._log.name} has no usable job with the id {job_id!r}")
        jobs["submit_s"] = np.maximum(jobs["submit_s"], jobs["recorded_start_s"])
        jobs = jobs[np.argsort(jobs["submit_s"], kind="stable")]
        self._notes.append(f"Only job {job_id} runs, from its recorded start.")
        return Draw(jobs, self._log.origin_s, int(jobs["submit_s"][0]))

    def _stretch_of_time(self, is_recorded: bool) -> Draw | None:
        """What was running or queued at the chosen moment, and all that came later."""
        selection, jobs, origin_s = self.selection, self.jobs, self._log.origin_s
        if selection.start_s is not None:
            begin_s = selection.start_s - origin_s
        elif selection.fast_forward_s is not None:
            begin_s = int(jobs["submit_s"][0]) + selection.fast_forward_s
        elif selection.duration_s is not None and selection.first_job is None:
            begin_s = int(jobs["submit_s"][0])
        else:
            return None
        recorded_s = np.where(jobs["recorded_start_s"] == NONE, np.nan, jobs["recorded_start_s"])
        start_s = recorded_s if is_recorded else self._easy_start_s
        running = self._running_at(begin_s, np.where(self._can_run, start_s, np.nan))
        carried = running[
            (running["nodes"].cumsum() <= self.system.num_nodes)
            & (running["peak_w"].cumsum() <= self.room_w)
        ]
        asked = jobs[np.fmax(jobs["submit_s"], start_s) >= begin_s][: selection.num_jobs]
        asked = asked[asked["submit_s"] < begin_s + (selection.duration_s or NEVER)]
        coming = asked[self.can_run(asked)]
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
        draw = Draw(np.concatenate([carried, coming]), origin_s, begin_s, NEVER, len(carried))
        return draw._replace(num_unrunnable=len(asked) - len(coming))

    def _retime(self, jobs: Array, begin_s: int, generator: np.random.Generator) -> None:
        gaps_s = generator.exponential(self._mean_gap_s, len(jobs))
        jobs["submit_s"], jobs["recorded_start_s"] = begin_s + np.cumsum(gaps_s) - gaps_s[:1], NONE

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

    def _load(self, rows: range, over_s: float = 0) -> float:
        jobs = self._runnable(rows)
        capacity = max(over_s or span_s(self.jobs["submit_s"], rows), 1) * self.system.num_nodes
        return float(jobs["nodes"] @ jobs["run_s"].astype(float) / capacity)

    def _describe_load(self, rows: range) -> str:
        if self.selection.is_poisson and self.selection.first_job is not None:
            load = self._load(rows, len(rows) * self._mean_gap_s)
            return f"{describe_load(load)}, re-timed in each episode"
        return describe_load(self._load(rows))

    def _describe_unrunnable(self) -> list[str]:
        too_wide = self.jobs["nodes"] > self.system.num_nodes
        reasons = {
            f"they need over {self.system.num_nodes:,} nodes": too_wide.sum(),
            "they alone break the power cap": (~self._can_run & ~too_wide).sum(),
        }
        return [f"{n:,} of its jobs can never run: {why}." for why, n in reasons.items() if n]
