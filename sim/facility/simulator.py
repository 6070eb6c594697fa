"""The batched facility simulator: it loads episodes into slots."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.simulator import LoadingSimulator, SlotRows
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power
from rackgym.sim.facility.dynamics import carry_over, decide, follow_new_run_times
from rackgym.sim.facility.queue import SHELF_SIZE, waiting
from rackgym.sim.facility.signals import Signal
from rackgym.sim.facility.state import BOX, HEAD, JOB, NEVER, READING, STEP, State, facility_at
from rackgym.sim.facility.workload import Draw, FacilityWorkload, Past


class FacilitySimulator(LoadingSimulator[Draw]):
    """Machines that each stand at a decision: start one of the queued jobs, or wait."""

    state: State
    shared_fields = ("steps", "samples_w")

    def __init__(
        self,
        workload: FacilityWorkload,
        num_slots: int,
        *,
        age_limit_s: int,
        reserves: bool,
        queue_window: int = 0,
    ) -> None:
        super().__init__(num_slots)
        self.workload, self.hides_future = workload, workload.hides_future
        self._idle_head = _idle_head(workload)
        self._idle_head["age_limit_s"], self._idle_head["reserves"] = age_limit_s, reserves
        readings, steps = _tabulate(workload.site.signals)
        self.state = State(
            self._idle_head.repeat(num_slots),
            np.tile(readings, (num_slots, 1)),
            np.zeros((num_slots, 0), JOB),
            np.zeros((num_slots, 0), np.int32),
            np.zeros((num_slots, 0), np.int32),
            np.zeros((num_slots, 0), BOX),
            np.zeros((num_slots, 0), EVENT),
            np.zeros((num_slots, 0), np.int32),
            np.zeros((num_slots, 0), EVENT),
            np.zeros((num_slots, queue_window), np.int64),
            steps,
            workload.samples_w,
        )
        self.state.heads["finished"] = True
        self._job_copies: dict[int, Array] = {}
        self._most_jobs = -1  # that a slot has room for

    def draw(self, episode: Episode) -> Draw:
        return self.workload.draw(episode)

    def load(self, slot: int, draw: Draw) -> None:
        self._make_way(slot, max(len(draw.jobs), 1))
        first_s = draw.origin_s + draw.begin_s - draw.lead_in_s
        zeros_s = tuple(int(signal.zero_for(first_s)) for signal in self.workload.site.signals)
        _begin(self.state, int(slot), self._idle_head, draw, zeros_s)

    def live(self, slot: int) -> Mapping[str, slice]:
        head = self.state.heads[slot]
        running, shelves = head["num_running"], head["num_shelves"]
        return {
            "jobs": slice(head["num_jobs"]),
            "queue": waiting(head),
            "shelves": slice(SHELF_SIZE * shelves),
            "boxes": slice(2 * shelves),
            "by_size": slice(0),
            "running": slice(running),
            "events": slice(running),
        }

    def lasting_jobs(self, slot: int) -> Array:
        """A copy of the slot's jobs that outlives the episode, but shows no later start."""
        if slot not in self._job_copies:
            jobs = self.state.jobs[slot, : self.state.heads[slot]["num_jobs"]]
            self._job_copies[slot] = jobs.view(np.uint8).copy().view(JOB)
        return self._job_copies[slot]

    def write_slot(self, slot: int, source: SlotRows) -> None:
        super().write_slot(slot, source)
        self._make_way(slot, int(self.state.heads[slot]["num_jobs"]))

    def redraw(self, slot: int, episode: Episode) -> None:
        facility = facility_at(self.state, slot)
        head, jobs = facility.head, facility.jobs[: facility.head["num_jobs"]]
        unfinished = np.r_[
            facility.queue[waiting(facility.head)], facility.running[: head["num_running"]]
        ]
        past = Past(head["origin_s"], head["now_s"], jobs[unfinished], len(jobs) - head["next_job"])
        jobs[head["next_job"] :], jobs["run_s"][unfinished] = self.workload.future(past, episode)
        if head["window_end_s"] != NEVER:  # Its edges are arrivals.
            for edge, number in (("begin_s", "first_counted"), ("window_end_s", "end_counted")):
                if head["next_job"] <= (first_after := min(head[number], len(jobs) - 1)):
                    head[edge] = jobs[first_after]["submit_s"]
        head["num_shelves"] = 0  # They were dealt out by the old jobs' sizes.
        self._job_copies.pop(slot, None)
        follow_new_run_times(self.state, int(slot))

    def _make_way(self, slot: int, num_jobs: int) -> None:
        self._job_copies.pop(slot, None)
        if num_jobs <= self._most_jobs:
            return
        self._most_jobs = num_jobs
        at_once, shelves = min(num_jobs, self.workload.system.num_nodes), num_jobs // SHELF_SIZE + 1
        self.make_room(jobs=num_jobs, queue=num_jobs, running=at_once, events=at_once)
        self.make_room(shelves=SHELF_SIZE * shelves, boxes=2 * shelves, by_size=num_jobs)


@kernel
def _begin(state: State, slot: int, idle: Array, draw: Draw, zeros_s: tuple[int, ...]) -> None:
    """From the head `idle[0]`. `zeros_s` says when each signal begins on the wall clock."""
    state.heads[slot] = idle[0]
    facility, now_s = facility_at(state, slot), draw.begin_s - draw.lead_in_s
    head = facility.head
    for number, job in enumerate(draw.jobs):
        facility.jobs[number] = job
    head["origin_s"], head["stop_s"] = draw.origin_s, draw.stop_s
    head["begin_s"], head["now_s"] = draw.begin_s, now_s
    head["num_jobs"], head["num_carried"] = len(draw.jobs), draw.num_carried
    head["first_counted"] = draw.num_carried + draw.num_earlier
    head["end_counted"] = len(draw.jobs) - draw.num_later
    head["window_end_s"], head["unrunnable_jobs"] = draw.window_end_s, draw.num_unrunnable
    for signal, reading in enumerate(facility.readings):
        reading["zero_s"], reading["until_s"] = zeros_s[signal] - draw.origin_s, now_s
    carry_over(facility)
    decide(state, slot, int(NONE), now_s)


def _idle_head(workload: FacilityWorkload) -> Array:
    system, head = workload.system, np.zeros(1, HEAD)
    head["num_nodes"] = head["free_nodes"] = system.num_nodes
    head["room_w"] = head["free_w"] = workload.room_w
    head["idle_w"], head["full_w"] = power.idle_w(system), power.peak_w(system)
    head["pumps_w"], head["sample_period_s"] = power.pumps_w(system), workload.sample_period_s
    head["lowest_w"], head["overdue"] = math.inf, NONE
    return head


def _tabulate(signals: Sequence[Signal]) -> tuple[Array, Array]:
    """The signals' READING records, and their steps laid end to end."""
    edges = np.cumsum([0, *(len(signal.values) for signal in signals)])
    readings, steps = np.zeros(len(signals), READING), np.zeros(edges[-1], STEP)
    readings["first_step"], readings["end_step"] = edges[:-1], edges[1:]
    readings["period_s"] = [signal.period_s for signal in signals]
    readings["mean"] = [signal.mean for signal in signals]
    steps["time_s"] = np.concatenate([signal.times_s for signal in signals])
    steps["value"] = np.concatenate([signal.values for signal in signals])
    return readings, steps
