"""Generated jobs: the standard workloads of RAPS, and our own in the shape of the KTH SP2 log."""

import math
from abc import abstractmethod
from typing import TypeAlias

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import kth_like, power
from rackgym.sim.facility.fmu import FmuPlant
from rackgym.sim.facility.system import MAX_JOBS
from rackgym.sim.facility.trace import Log, job_table, new_samples
from rackgym.sim.facility.workload import (
    DEFAULT_NUM_JOBS,
    Draw,
    FacilityWorkload,
    Selection,
    Site,
    describe_load,
    new_jobs,
)

Columns: TypeAlias = dict[str, Array]

NEW_YEAR_S = 1_672_531_200  # 1 January 2023
MAX_PRIORITY = 500_000
PHASES = {  # Whole-machine jobs in turn: name, seconds, CPU and GPU utilisation.
    "idle": [("idle", 10_800, 0.0, 0.0)],
    "peak": [("peak", 10_800, 1.0, 1.0)],
    "benchmark": [
        ("peak", 10_800, 1.0, 1.0),
        ("OpenMxP", 3600, 0.0, 1.0),
        ("HPL", 3600, 0.33, 0.79),
        ("idle", 3600, 0.0, 0.0),
    ],
}
_END_STATES = {"COMPLETED": 0.63, "FAILED": 0.13, "CANCELLED": 0.12, "TIMEOUT": 0.11}
_END_STATES |= {"NODE_FAIL": 0.01}
_RANDOM_MAX_NODES = 3000
_SAMPLE_JOBS = 20_000


class SyntheticWorkload(FacilityWorkload):
    """Jobs of constant utilisation, drawn anew for each episode."""

    mean_gap_s = math.inf

    def __init__(self, name: str, site: Site, selection: Selection) -> None:
        super().__init__(site, selection)
        self.name = name

    @abstractmethod
    def columns(self, generator: np.random.Generator, count: int, origin_s: int) -> Columns:
        """Up to `count` jobs, the first at time 0: log columns, `cpu_util` and `gpu_util`."""

    @abstractmethod
    def about(self) -> list[str]:
        """Sentences about what is drawn."""

    def labels(self, generator: np.random.Generator, count: int) -> Columns:
        """Columns that only outputs show."""
        return {}

    def describe(self) -> list[str]:
        sample = self._records(self.columns(np.random.default_rng(0), _SAMPLE_JOBS, 0))
        share = (sample["peak_w"] > self.job_room_w).mean()
        rejected = f"About {100 * share:.3g} % of jobs alone break the power cap and can never run."
        return self.about() + [rejected] * bool(share)

    def draw(self, episode: Episode) -> Draw:
        origin_s, columns = self._drawn(episode)
        asked = self._records(columns)
        jobs = asked if (runnable := self.can_run(asked)).all() else asked[runnable]
        if not len(jobs):
            raise UserError(f"each job of the workload {self.name} alone breaks the power cap")
        return Draw(
            jobs, origin_s, 0, self.selection.stop_s(0), num_unrunnable=len(asked) - len(jobs)
        )

    def likely_jobs(self, clock_s: int, count: int, generator: np.random.Generator) -> Array:
        if isinstance(self.site.plant, FmuPlant):
            raise UserError("generated jobs cannot be forked together with an FMU; use a snapshot")
        drawn = count
        while True:
            jobs = self._records(self.columns(generator, drawn, clock_s))
            if len(jobs := jobs[self.can_run(jobs)]) >= count:
                return np.asarray(jobs[:count])
            drawn *= 2

    def log(self, episode: Episode) -> Log:
        origin_s, columns = self._drawn(episode)
        rows = np.arange(len(columns["nodes"]))
        columns |= {"id": rows + 1, "first_sample": rows, "num_samples": np.ones_like(rows)}
        jobs = job_table(columns | self.labels(episode.generator("labels"), len(rows)))
        samples = new_samples(columns["cpu_util"], columns["gpu_util"])
        return Log(
            self.name, "generated", self.system, jobs, samples, self.sample_period_s, origin_s
        )

    def count(self) -> int:
        """How many jobs to draw: for a duration, far more than can be expected in it."""
        selection = self.selection
        if selection.num_jobs or selection.duration_s is None:
            return selection.num_jobs or DEFAULT_NUM_JOBS
        expected = (selection.duration_s + DAY_S) / self.mean_gap_s
        if expected > MAX_JOBS:
            raise UserError(f"that duration would pass the limit of {MAX_JOBS:,} jobs")
        return math.ceil(expected + 8 * math.sqrt(expected) + 20)

    def _records(self, columns: Columns) -> Array:
        node_w = power.node_w(self.system, columns["cpu_util"], columns["gpu_util"])
        added_w = power.added_w(self.system, node_w)
        return new_jobs(columns, added_w, added_w)

    def _drawn(self, episode: Episode) -> tuple[int, Columns]:
        generator, selection = episode.generator("jobs"), self.selection
        origin_s = NEW_YEAR_S + self.varies * int(generator.integers(365 * DAY_S))
        if selection.start_s is not None:
            origin_s = selection.start_s
        columns = self.columns(generator, self.count(), origin_s)
        for name in ("cpu_util", "gpu_util"):  # As exact as a snapshot keeps them.
            columns[name] = columns[name].astype(np.float32).astype(float)
        if not selection.duration_s:
            return origin_s, columns
        count = np.searchsorted(columns["submit_s"], selection.duration_s)
        return origin_s, {name: values[:count] for name, values in columns.items()}

    def _describe_arrivals(self, what: str, load: float) -> list[str]:
        count = f"{self.count():,} jobs" if self.selection.duration_s is None else "jobs"
        return [
            f"Workload {self.name}: {count} {what}, {self.mean_gap_s:,.0f} s apart on average.",
            f"Offered load: {describe_load(load)}.",
        ]


class PhaseWorkload(SyntheticWorkload):
    """`idle`, `peak` and `benchmark`."""

    varies = hides_future = False

    def columns(self, generator: np.random.Generator, count: int, origin_s: int) -> Columns:
        names, run_s, cpu_util, gpu_util = map(np.array, zip(*PHASES[self.name], strict=True))
        return {
            "name": names,
            "submit_s": np.cumsum(run_s) - run_s,
            "run_s": run_s,
            "limit_s": run_s,
            "nodes": np.full(len(names), self.system.num_nodes),
            "priority": np.zeros(len(names)),
            "cpu_util": cpu_util,
            "gpu_util": gpu_util,
        }

    def about(self) -> list[str]:
        phases = ", then ".join(f"{name} for {run_s:,} s" for name, run_s, *_ in PHASES[self.name])
        return [f"Workload {self.name}: all nodes run {phases}."]


class RandomWorkload(SyntheticWorkload):
    """`random`, which asks for many times what the machine can do."""

    def __init__(self, name: str, site: Site, selection: Selection) -> None:
        super().__init__(name, site, selection)
        self.mean_gap_s = self.system.random_gap_s

    def columns(self, generator: np.random.Generator, count: int, origin_s: int) -> Columns:
        gaps_s = generator.exponential(self.mean_gap_s, count)
        run_s = self._normal_above(self.system.random_min_run_s, generator.random(count))
        limit_s = self._normal_above(run_s, generator.random(count))
        most_nodes = min(_RANDOM_MAX_NODES, self.system.num_nodes)
        return _any_use(generator, count) | {
            "submit_s": np.floor(np.cumsum(gaps_s) - gaps_s[0]),
            "run_s": np.maximum(run_s // HOUR_S, 1) * HOUR_S,
            "limit_s": np.maximum(limit_s // HOUR_S, 1) * HOUR_S,
            "nodes": generator.integers(1, most_nodes + 1, count),
        }

    def labels(self, generator: np.random.Generator, count: int) -> Columns:
        return {"state": generator.choice(list(_END_STATES), count, p=list(_END_STATES.values()))}

    def about(self) -> list[str]:
        sample = self.columns(np.random.default_rng(0), _SAMPLE_JOBS, 0)
        node_s = (sample["nodes"] * sample["run_s"]).mean()
        load = node_s / (self.mean_gap_s * self.system.num_nodes)
        return self._describe_arrivals("of whole hours", load)

    def _normal_above(self, low_s: Array | int, quantiles: Array) -> Array:
        """The run range's normal distribution, cut to between `low_s` and the range's end."""
        from scipy.special import ndtr, ndtri

        least_s, most_s = self.system.random_min_run_s, self.system.random_max_run_s
        mean_s, sigma_s = (least_s + most_s) / 2, (most_s - least_s) / 6
        low, high = ndtr((low_s - mean_s) / sigma_s), ndtr((most_s - mean_s) / sigma_s)
        return np.asarray(
            np.maximum(mean_s + sigma_s * ndtri(low + quantiles * (high - low)), low_s)
        )


class KthLikeWorkload(SyntheticWorkload):
    """`default`: the sizes, run times, time limits and daily rhythm of the KTH log."""

    def __init__(self, name: str, site: Site, selection: Selection) -> None:
        super().__init__(name, site, selection)
        self.load, num_nodes = selection.load or kth_like.LOAD, self.system.num_nodes
        self.mean_gap_s = kth_like.mean_node_s(num_nodes) / (num_nodes * self.load)

    def columns(self, generator: np.random.Generator, count: int, origin_s: int) -> Columns:
        nodes, run_s, limit_s, submit_s = np.zeros((4, count))
        kth_like.shape_jobs(
            generator.random((4, count)), self.system.num_nodes, nodes, run_s, limit_s
        )
        use, gaps_s = _any_use(generator, count), generator.exponential(self.mean_gap_s, count)
        kth_like.time_arrivals(gaps_s, int(origin_s % DAY_S), submit_s)
        return use | {"submit_s": submit_s, "run_s": run_s, "limit_s": limit_s, "nodes": nodes}

    def about(self) -> list[str]:
        return self._describe_arrivals("like those of the KTH SP2 log", self.load)


def _any_use(generator: np.random.Generator, count: int) -> Columns:
    cpu_util, gpu_util = generator.random((2, count))
    priority = generator.integers(MAX_PRIORITY + 1, size=count)
    return {"cpu_util": cpu_util, "gpu_util": gpu_util, "priority": priority}


WORKLOADS: dict[str, type[SyntheticWorkload]] = {
    "default": KthLikeWorkload,
    "random": RandomWorkload,
    **dict.fromkeys(PHASES, PhaseWorkload),
}
