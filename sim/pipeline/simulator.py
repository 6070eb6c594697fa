"""A batch of training steps, each scheduled decision by decision or by a whole schedule."""

import os
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.simulator import LoadingSimulator
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline import state as records
from rackgym.sim.pipeline.dynamics import decide, home_memory, home_work
from rackgym.sim.pipeline.ops import GB, GF, LLM, MEMORY_SIGN, OP, PART_OF, VB, VF, Shape, chain
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.state import State, pipeline_at
from rackgym.sim.pipeline.timeline import Timeline, lower_bound, peak_memory, run
from rackgym.sim.pipeline.workload import Past, PipelineWorkload, Work, link_means

_OP_FIELDS = list(OP.names or ())


class Draw(NamedTuple):
    """An episode's work, and what follows from it."""

    weights: Array
    times: Array
    by_weight: Array
    cap: float
    lower_bound: float


class PipelineSimulator(LoadingSimulator[Draw]):
    """Stage s of the LLM is on rank s mod `pp_size`."""

    state: State
    shared_fields = ("links",)
    live_lengths = {"log": "num_started"}

    def __init__(self, workload: PipelineWorkload, num_slots: int) -> None:
        super().__init__(num_slots)
        self.workload, shape = workload, workload.shape
        self.stage_ranks = np.tile(np.arange(shape.pp_size), shape.vpp_size)
        self.state = _new_state(shape, _links(workload), num_slots)
        links = self.state.links
        self._part_times = np.bincount(links["part"], links["mean"])
        self.blank = np.zeros(1, records.HEAD)
        """The head that every episode begins from."""
        self.blank["reorders"], self.blank["latency"] = workload.reorders, workload.costs.latency
        self.blank["first_link"] = 0 if workload.has_encoder else 1
        self.blank["time_unit"] = self._part_times[LLM] / shape.pp_size
        self.blank["rank"], self.blank["heaviest"] = NONE, shape.num_microbatches - 1
        self._sizes = workload.costs.sizes(1 / shape.vpp_size)
        self._cap_setter_ops = _cap_setter_ops(workload)
        self._scratch = np.zeros((3, len(self.stage_ranks)))
        self.hides_future = workload.has_noise

    def draw(self, episode: Episode) -> Draw:
        work = self.workload.draw(episode)
        by_weight = work.weights.dot(self._part_times).argsort(kind="stable")
        cap = self.workload.cap or peak_memory(self._cap_setter_ops, work.weights * self._sizes)
        return Draw(work.weights, work.times, by_weight, cap, self._lower_bound(work.times))

    def load(self, slot: int, draw: Draw) -> None:
        state = self.state
        state.weights[slot], state.times[slot], state.by_weight[slot], cap, bound = draw
        begin(state, slot, self.blank, cap, bound)

    def redraw(self, slot: int, episode: Episode) -> None:
        """Only the noise on durations is hidden."""
        pipe = pipeline_at(self.state, slot)
        head, log = pipe.head, pipe.log[: pipe.head["num_started"]]
        if head["finished"]:
            return
        unstarted, links = pipe.microbatches["link"][:, None], np.arange(len(pipe.links))
        ended = np.where((links < unstarted) | (unstarted == NONE), pipe.times, np.nan)
        busy = np.flatnonzero(pipe.ranks["microbatch"] != NONE)
        running = pipe.ranks["microbatch"][busy], pipe.ranks["link"][busy]
        ended[running] = np.nan
        starts = np.array([log["start"][log["rank"] == rank][-1] for rank in busy])
        ages = list(zip(*running, head["now"] - starts, strict=True))
        pipe.times[:] = self.workload.future(Past(pipe.weights, ended, ages), episode)
        head["lower_bound"] = self._lower_bound(pipe.times)
        events = pipe.events[: head["num_events"]]
        events.sort(order="item")
        events["time"][: len(busy)] = np.maximum(starts + pipe.times[running], head["now"])
        events.sort(order=["time", "item"])  # A sorted array is a heap.

    def _lower_bound(self, times: Array) -> float:
        num_ranks = self.workload.shape.pp_size
        return lower_bound(times, self.stage_ranks, num_ranks, 0.0, self._scratch)

    def work(self, slot: int) -> Work:
        """The slot's microbatches, with their true durations."""
        weights, times = self.state.weights[slot].copy(), self.state.times[slot].copy()
        return Work(self.workload.costs, weights, times, self.workload.shape.pp_size)

    def follow(self, slot: int, timeline: Timeline) -> None:
        """End the slot's episode with a whole schedule's run on its `work`, whatever it holds."""
        head = self.state.heads[slot]
        head["now"] = head["outlook"] = timeline.makespan
        head["compute"], head["peak_memory"] = timeline.durations.sum(), timeline.peak_memory
        head["finished"] = head["follows_schedule"] = True
        schedule = timeline.schedule
        head["schedule_name"] = os.fsencode(schedule.name)
        head["schedule_is_chunked"], head["num_started"] = schedule.is_chunked, len(schedule.ops)
        self.make_room(log=len(schedule.ops))
        log = self.state.log[slot, : len(schedule.ops)]
        log["start"], log[_OP_FIELDS] = timeline.starts, schedule.ops

    def timeline(self, slot: int) -> Timeline:
        """The ops that have started."""
        head, shape, work = self.state.heads[slot], self.workload.shape, self.work(slot)
        log = self.state.log[slot, : head["num_started"]]
        log = log[np.argsort(log["rank"], kind="stable")]
        ops = log[_OP_FIELDS].astype(OP)
        if head["follows_schedule"]:
            name, is_chunked = os.fsdecode(head["schedule_name"]), bool(head["schedule_is_chunked"])
            return run(Schedule.from_ops(name, ops, shape.pp_size, is_chunked=is_chunked), work)
        sizes = shape.pp_size, shape.num_microbatches, tuple(self.stage_ranks.tolist())
        schedule = Schedule("pipeline-v0", ops, *sizes, is_chunked=shape.vpp_size > 1)
        return Timeline(schedule, work, log["start"], work.times[ops["microbatch"], schedule.links])


@kernel
def begin(state: State, slot: int, blank: Array, cap: float, bound: float) -> None:
    """Clear the slot's progress, from the head `blank[0]`, and run to its first decision."""
    state.heads[slot] = blank[0]
    pipe = pipeline_at(state, slot)
    head, llm_work = pipe.head, 0.0
    head["cap"], head["lower_bound"] = cap, bound
    first = pipe.links[head["first_link"]]
    for microbatch, each in enumerate(pipe.microbatches):
        weights = pipe.weights[microbatch]
        each["place"], each["link"] = NONE, head["first_link"]
        each["is_ready"] = each["is_finished"] = False
        each["expected"] = first["mean"] * weights[first["part"]]
        claim = weights[LLM] + home_memory(pipe.links, weights)
        head["largest_claim"] = max(head["largest_claim"], claim)
        head["outlook"] += home_work(pipe.links, weights) / len(pipe.ranks)
        llm_work += head["time_unit"] * weights[LLM]
    head["outlook"] += llm_work
    for number, rank in enumerate(pipe.ranks):
        rank["microbatch"], rank["work_left"] = NONE, llm_work
        rank["memory"] = rank["encoder_memory"] = 0.0
        rank["expected_free"] = rank["ready_work"] = rank["ready_vb_work"] = 0.0
        for lane in range(pipe.served.shape[1]):
            state.served[slot, number, lane] = 0
    decide(state, slot, NONE)


def _links(workload: PipelineWorkload) -> Array:
    p, v = workload.shape.pp_size, workload.shape.vpp_size
    kinds, stages = chain(p * v)
    parts = PART_OF[kinds]
    links = np.zeros(len(kinds), records.LINK)
    links["kind"], links["part"], links["stage"] = kinds, parts, stages
    links["rank"] = np.where(parts == LLM, stages % p, NONE)
    links["lane"] = np.select(
        [kinds == kind for kind in (VF, VB, GF, GB)],
        [records.NEXT_IN_LINE, records.VB_LANE, records.GF_LANE, records.GB_LANE],
        records.FIRST_LLM_LANE + 2 * (stages // p) + kinds,
    )
    present = np.flatnonzero(workload.has_part[parts])
    links["next"][present] = [*present[1:], NONE]
    links["mean"] = link_means(workload.costs, p * v, p)
    llm_means = links["mean"] * (parts == LLM)
    links["llm_before"] = llm_means.cumsum() - llm_means
    links["memory"] = MEMORY_SIGN[kinds] * workload.costs.sizes(1 / v)[parts]
    return links


def _new_state(shape: Shape, links: Array, num_slots: int) -> State:
    p, m = shape.pp_size, shape.num_microbatches
    num_lanes = records.FIRST_LLM_LANE + 2 * shape.vpp_size

    def each_slot(dtype: np.typing.DTypeLike, *sizes: int) -> Array:
        return np.zeros((num_slots, *sizes), dtype)

    return State(
        heads=each_slot(records.HEAD),
        ranks=each_slot(records.RANK, p),
        microbatches=each_slot(records.MICROBATCH, m),
        weights=each_slot(float, m, 3),
        times=each_slot(float, m, len(links)),
        by_weight=each_slot(np.int32, m),
        admitted=each_slot(np.int32, m),
        housed=each_slot(np.int32, p, m),
        served=each_slot(np.int32, p, num_lanes),
        shares=each_slot(records.SHARE, p, m),
        offers=each_slot(np.int32, num_lanes),
        events=each_slot(EVENT, p + m),
        log=each_slot(records.STARTED, m * len(links)),
        links=links,
    )


def _cap_setter_ops(workload: PipelineWorkload) -> Array:
    """A step that ends in a partial group is cut out of one that fills it."""
    p, m = workload.shape.pp_size, workload.shape.num_microbatches
    whole = workload.shape.model_copy(update={"num_microbatches": -(-m // p) * p})
    ops = workload.cap_setter.schedule(whole).ops
    return np.asarray(ops[ops["microbatch"] < m])
