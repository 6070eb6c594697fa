"""Windows of one or more logs, each of which starts on empty nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import describe_load
from rackgym.sim.cluster_queue.gangs import as_gangs, priorities
from rackgym.sim.cluster_queue.workload import HISTORY_JOBS, Demand, Draw, QueueWorkload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.windows import Window, Windows, span_s
from rackgym.sim.io.notes import count_notes

DEFAULT_LOAD = 0.9


class Log(NamedTuple):
    """A trace in split order, with every time and duration filled in."""

    trace: Trace
    keys: Array  # its jobs' identities, from before that


class _Source(NamedTuple):
    name: str
    rows: slice  # of the pool
    windows: Windows
    keys: Array
    notes: Sequence[str]


class LogWorkload(QueueWorkload):
    """Training draws a log, then a window. The other splits play each log's windows in turn."""

    def __init__(self, logs: Sequence[Log], inventory: Inventory, demand: Demand) -> None:
        self.sources: list[_Source] = []
        self.traces: list[Trace] = []
        tables: list[pd.DataFrame] = []
        shapes: list[Array] = []
        for trace, keys in logs:
            fitted, first = as_gangs(trace, inventory), sum(map(len, tables))
            levels, notes = priorities(trace, demand.priority_weight > 1)
            shape = np.where(fitted.shape == NONE, NONE, fitted.shape + sum(map(len, shapes)))
            columns = ["submit_s", "duration_s", "row", "user", "group"]
            jobs = trace.jobs.reindex(columns=columns, fill_value="")
            jobs["submit_s"] -= jobs["submit_s"].iloc[0]
            tables.append(jobs.assign(shape=shape, priority=levels))
            shapes.append(fitted.shapes)
            windows = Windows(jobs["submit_s"].to_numpy(), demand.num_jobs, demand.first_job)
            notes = [*fitted.trace.notes, *fitted.notes, *notes, *_notes(jobs, demand)]
            self.sources.append(
                _Source(trace.name, slice(first, first + len(jobs)), windows, keys, notes)
            )
            self.traces.append(fitted.trace)
        distinct, numbers = np.unique(np.concatenate(shapes), return_inverse=True)
        jobs = pd.concat(tables, ignore_index=True)
        jobs["shape"] = np.append(numbers, NONE)[jobs["shape"]]
        super().__init__(inventory, distinct, jobs, demand)
        self.varies = len(logs) > 1 or self.sources[0].windows.is_split

    def draw(self, episode: Episode) -> Draw:
        log, window = self.window(episode)
        jobs, rows = self.pool[self.sources[log].rows], window.counted
        before = jobs[max(rows.start - HISTORY_JOBS, 0) : rows.start]
        return self.starting_empty(before, jobs[rows.start : rows.stop], episode, log)

    def window(self, episode: Episode) -> tuple[int, Window]:
        """Which log the episode plays, and its rows there."""
        if episode.split == "train":
            log = int(episode.generator("log").integers(len(self.sources)))
        else:
            firsts = np.cumsum([0, *self._count_windows(episode.split)])
            number = episode.number % firsts[-1]
            log = int(firsts.searchsorted(number, "right")) - 1
            episode = episode._replace(number=int(number - firsts[log]))
        return log, self.sources[log].windows.draw(episode)

    def like_training(self, log: int, count: int, generator: np.random.Generator) -> Array:
        jobs, rows = self.pool[self.sources[log].rows], self.sources[log].windows.ranges["train"]
        usable = np.flatnonzero(jobs["kind"] != NONE)
        in_training = usable[(rows.start <= usable) & (usable < rows.stop)]
        usable = in_training if len(in_training) else usable
        first = generator.integers(len(usable))
        return jobs.take(usable[(first + np.arange(count)) % len(usable)])

    def samples(self, split: Split) -> Array:
        return np.arange(sum(self._count_windows(split)))

    def job_keys(self, split: Split) -> Array:
        ranges = ((each.keys, each.windows.ranges[split]) for each in self.sources)
        return np.concatenate([keys[rows.start : rows.stop] for keys, rows in ranges])

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        usual_windows = {"first_job": None, "num_jobs": None}
        scaled = {"timing": None, "load": self.demand.load or DEFAULT_LOAD}
        return [usual_windows, usual_windows | scaled]

    def describe(self) -> list[str]:
        names = ", ".join(source.name for source in self.sources)
        lines = [f"{self.inventory.describe()}; jobs from {names}.", self.describe_timing()]
        for source in self.sources:
            prefix = f"{source.name}: " * (len(self.sources) > 1)
            lines += [prefix + line for line in self._describe(source)]
        return [*lines, *self.inventory.notes, *self.describe_rules(), *self._describe_shortfall()]

    def describe_timing(self) -> str:
        """How windows begin, and when their jobs arrive."""
        load = self.demand.load
        times = f"gaps scaled to a load of {load:.0%}" if load else "the recorded times"
        return f"Each window starts empty, with {times}."

    def _count_windows(self, split: Split) -> list[int]:
        return [len(source.windows.edges(split)) - 1 for source in self.sources]

    def _describe(self, source: _Source) -> list[str]:
        jobs = self.pool[source.rows]
        work = jobs["duration_s"] * np.append(self.kinds["gpu"], 0)[jobs["kind"]] / WHOLE

        def recorded_load(rows: range) -> str:
            supply = span_s(jobs["submit_s"], rows) * self.inventory.nodes["devices"].sum()
            if not supply:
                return "all at once"
            load = describe_load(float(work[rows.start : rows.stop].sum() / supply), 0)
            return f"recorded at {load}" if self.demand.load else load

        return [*source.windows.describe(recorded_load), *source.notes]

    def _describe_shortfall(self) -> tuple[str, ...]:
        count = len(self.samples("evaluate")) if self.demand.load else 0
        draws = (self.draw(Episode("evaluate", 0, number)) for number in range(count))
        note = (
            "{} evaluation windows have too few jobs for that load, so theirs arrive at once; "
            "raise num_jobs or lower num_node."
        )
        return count_notes({note: sum(not draw.arrivals["submit_s"].any() for draw in draws)})


def _notes(jobs: pd.DataFrame, demand: Demand) -> tuple[str, ...]:
    return count_notes(
        {
            f"{{}} jobs are cut to max_duration_s, {demand.max_duration_s:,.0f} s.": (
                jobs["duration_s"] > demand.max_duration_s
            ),
            "It names no users, so all jobs predict each other.": (jobs["user"] == "").all(),
        }
    )
