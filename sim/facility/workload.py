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
from rackgym.sim.facility.cooling import Plant
from rackgym.sim.facility.signals import Signal
from rackgym.sim.facility.state import JOB, NEVER
from rackgym.sim.facility.system import MAX_NODES, System
from rackgym.sim.facility.trace import Log

DEFAULT_NUM_JOBS = 1000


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

    def stop_s(self, begin_s: int) -> int:
        """When the clock stops."""
        return NEVER if self.duration_s is None or self.drains else begin_s + self.duration_s


class FacilityWorkload(Workload[Draw]):
    """A site, and the jobs of each episode."""

    use_meters = False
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

    def samples(self, split: Split) -> Array | None:
        return None if self.varies else np.zeros(1, int)

    def can_run(self, jobs: Array) -> Array:
        """Which JOB records fit the empty machine, in nodes and under the power cap."""
        return np.asarray(
            (jobs["nodes"] <= self.system.num_nodes) & (jobs["peak_w"] <= self.room_w)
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


def describe_load(load: float) -> str:
    """Node-seconds asked for over node-seconds there are, in words."""
    return f"{100 * load:,.1f} % of the nodes{', an overload' if load >= 1 else ''}"
