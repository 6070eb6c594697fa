"""The batched facility simulator: it loads episodes into slots."""

import math
from collections.abc import Sequence

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.growth import with_room
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power
from rackgym.sim.facility.dynamics import carry_over, decide
from rackgym.sim.facility.signals import Signal
from rackgym.sim.facility.state import HEAD, JOB, READING, STEP, State
from rackgym.sim.facility.workload import Draw, FacilityWorkload


class FacilitySimulator(Simulator):
    """Machines that each stand at a decision: start one of the queued jobs, or wait."""

    state: State

    def __init__(
        self, workload: FacilityWorkload, num_slots: int, *, age_limit_s: int, reserves: bool
    ) -> None:
        super().__init__(num_slots)
        self.workload = workload
        self._idle_head = _idle_head(workload)
        self._idle_head["age_limit_s"], self._idle_head["reserves"] = age_limit_s, reserves
        readings, steps = _tabulate(workload.site.signals)
        self.state = State(
            np.full(num_slots, self._idle_head),
            np.tile(readings, (num_slots, 1)),
            np.zeros((num_slots, 0), JOB),
            np.zeros((num_slots, 0), np.int32),
            np.zeros((num_slots, 0), np.int32),
            np.zeros((num_slots, 0), EVENT),
            steps,
            workload.samples_w,
        )
        self.state.heads["finished"] = True

    @property
    def arrays(self) -> Sequence[Array]:
        return self.state[:6]

    def finished(self) -> Array:
        return self.state.heads["finished"]

    def start(self, slot: int, episode: Episode) -> None:
        self.load(slot, self.workload.draw(episode))

    def load(self, slot: int, draw: Draw) -> None:
        """Put `draw` into `slot` and run it to its first decision."""
        self._make_room(max(len(draw.jobs), 1))
        state = self.state
        state.jobs[slot, : len(draw.jobs)] = draw.jobs
        state.heads[slot] = self._idle_head
        head = state.heads[slot]
        head["origin_s"], head["stop_s"] = draw.origin_s, draw.stop_s
        now_s = draw.begin_s - draw.lead_in_s
        head["begin_s"], head["now_s"] = draw.begin_s, now_s
        head["num_jobs"], head["num_carried"] = len(draw.jobs), draw.num_carried
        head["first_counted"] = draw.num_carried + draw.num_earlier
        head["end_counted"] = len(draw.jobs) - draw.num_later
        head["window_end_s"], head["unrunnable_jobs"] = draw.window_end_s, draw.num_unrunnable
        for reading, signal in zip(state.readings[slot], self.workload.site.signals, strict=True):
            reading["zero_s"] = signal.zero_for(draw.origin_s + now_s) - draw.origin_s
            reading["until_s"] = now_s
        if draw.num_carried:
            carry_over(state, int(slot))
        decide(state, int(slot), NONE, now_s)

    def _make_room(self, num_jobs: int) -> None:
        at_once = min(num_jobs, self.workload.system.num_nodes)
        self.state = with_room(
            self.state, jobs=num_jobs, queue=num_jobs, running=at_once, events=at_once
        )


def _idle_head(workload: FacilityWorkload) -> Array:
    system, head = workload.system, np.zeros((), HEAD)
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
