"""What generated and recorded workloads share."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.workload import Workload
from rackgym.sim.facility import power
from rackgym.sim.facility.signals import Signal
from rackgym.sim.facility.state import JOB, NEVER
from rackgym.sim.facility.system import MAX_NODES, System
from rackgym.sim.facility.trace import Log
from rackgym.sim.physics.cooling import Plant

DEFAULT_NUM_JOBS = 1000
_FEWEST_LIKELY, _NEIGHBOURS = 1000, 64


class Draw(NamedTuple):
    """One episode's demand."""

    jobs: Array  # JOB records: the carried ones, then the others in order of submission
    origin_s: int  # time 0 on the wall clock
    begin_s: int
    stop_s: int = NEVER
    num_carried: int = 0  # they are running, and do not count
    num_earlier: int = 0  # nor do these, which follow them and come before the window
    num_later: int = 0  # nor the last ones, which arrive only while a counted job waits
    num_unrunnable: int = 0  # left out
    window_end_s: int = NEVER
    lead_in_s: int = 0  # how long before `begin_s` the policy takes over

    @property
    def counted(self) -> Array:
        """The jobs that the reward and the metrics are about."""
        return self.jobs[self.num_carried + self.num_earlier : len(self.jobs) - self.num_later]


class Past(NamedTuple):
    """What an operator knows that bears on the rest of an episode."""

    origin_s: int
    now_s: int
    unfinished: Array  # JOB records, whose `run_s` may not be read
    num_to_come: int


class Site(NamedTuple):
    """A machine and its surroundings."""

    system: System
    cap_w: float | None
    signals: tuple[Signal, Signal, Signal]  # price, carbon intensity and wet-bulb temperature
    plant: Plant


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
    job_cap_w: float | None = None
    """Jobs that alone would break this cap are left out, whatever the site's own is."""

    def stop_s(self, begin_s: int) -> int:
        """When the clock stops."""
        return NEVER if self.duration_s is None or self.drains else begin_s + self.duration_s


class FacilityWorkload(Workload[Draw]):
    """A site, and the jobs of each episode."""

    use_meters = False
    hides_future = True
    has_recorded_starts = False

    def __init__(self, site: Site, selection: Selection) -> None:
        system, cap_w = site.system, site.cap_w
        self.site, self.selection = site, selection
        self.system, self.sample_period_s = system, system.sample_period_s
        self.samples_w: Array = np.zeros(0)
        """What one node adds at each sample, for jobs that have more than one."""
        idle_w = power.idle_w(system)
        if cap_w is not None and cap_w < idle_w:
            raise UserError(f"the power cap is below the idle power of {idle_w / 1e6:.4g} MW")
        self.room_w = NEVER if cap_w is None else math.floor(cap_w - idle_w)
        self.job_room_w = self.room_w
        if selection.job_cap_w is not None:
            self.job_room_w = min(self.room_w, math.floor(selection.job_cap_w - idle_w))

    @abstractmethod
    def likely_jobs(self, clock_s: int, count: int, generator: np.random.Generator) -> Array:
        """`count` runnable JOB records as training meets them, from a like time of day, at 0 s."""

    def future(self, past: Past, episode: Episode) -> tuple[Array, Array]:
        """The jobs to come, and new run times for the unfinished ones."""
        generator = episode.generator("future")
        count = 1 + max(past.num_to_come, _FEWEST_LIKELY)
        likely = self.likely_jobs(past.origin_s + past.now_s, count, generator)
        coming = likely[1 : 1 + past.num_to_come]
        coming["submit_s"] += past.now_s + 1
        coming["recorded_start_s"] = NONE
        return coming, _run_times_s(past, likely, generator)

    def samples(self, split: Split) -> Array | None:
        return None if self.varies else np.zeros(1, int)

    def can_run(self, jobs: Array) -> Array:
        """Which JOB records fit the empty machine, in nodes and under the power cap."""
        return np.asarray(
            (jobs["nodes"] <= self.system.num_nodes) & (jobs["peak_w"] <= self.job_room_w)
        )

    @abstractmethod
    def log(self, episode: Episode) -> Log:
        """The log that the `row` of those jobs points into."""


def new_jobs(columns: Mapping[str, Array], first_w: Array, highest_w: Array) -> Array:
    """JOB records, given what one node adds at each job's first and highest sample."""
    jobs = np.zeros(len(first_w), JOB)
    for name in ("submit_s", "run_s", "priority"):
        jobs[name] = columns[name]
    jobs["nodes"] = np.minimum(columns["nodes"], MAX_NODES + 1)
    jobs["estimate_s"], jobs["row"] = columns["limit_s"], np.arange(len(jobs))
    jobs["start_s"] = jobs["recorded_start_s"] = NONE
    jobs["num_samples"] = 1
    jobs["added_w"] = jobs["nodes"] * first_w
    jobs["peak_w"] = np.ceil(jobs["nodes"] * highest_w.clip(min=0))
    return jobs


def _run_times_s(past: Past, likely: Array, generator: np.random.Generator) -> Array:
    """Each uses a share of its time limit as a job with a like limit did, and outlasts its age."""
    jobs, likely = past.unfinished, likely[np.argsort(likely["estimate_s"], kind="stable")]
    age_s = np.where(jobs["start_s"] == NONE, 0, past.now_s - jobs["start_s"])
    low, high = (
        likely["estimate_s"].searchsorted(jobs["estimate_s"], side) for side in ("left", "right")
    )
    reach = np.maximum(_NEIGHBOURS - (high - low), 0) // 2
    low, high = np.maximum(low - reach, 0), np.minimum(high + reach, len(likely))
    picks = generator.integers(low, high, (_NEIGHBOURS, len(jobs)))
    tries_s = np.ceil((likely["run_s"] / likely["estimate_s"])[picks] * jobs["estimate_s"])
    tries_s = np.vstack([np.minimum(tries_s, jobs["estimate_s"]), jobs["estimate_s"]])
    return np.asarray(tries_s[(tries_s > age_s).argmax(axis=0), np.arange(len(jobs))])


def describe_load(load: float) -> str:
    """Node-seconds asked for over node-seconds there are, in words."""
    return f"{100 * load:,.1f} % of the nodes{', an overload' if load >= 1 else ''}"
