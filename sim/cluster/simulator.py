"""The batched cluster simulator: it loads episodes into slots, and runs them to their start."""

import math
from dataclasses import dataclass

import numpy as np

from rackgym.sim.cluster.ahead import prefetch_for_deciding
from rackgym.sim.cluster.arrivals import redraw_run_times
from rackgym.sim.cluster.best_fit import best_fit_node
from rackgym.sim.cluster.dynamics import decide, occupy, run_to_offer
from rackgym.sim.cluster.node_columns import clear_columns, copy_to_columns
from rackgym.sim.cluster.nodes import device_bits, measure_fragments, tightest_device
from rackgym.sim.cluster.state import (
    DEVICE_RULES,
    HEAD,
    JOB,
    LINE,
    NODE,
    NODE_COLUMNS,
    PART,
    PLACEMENT,
    SAMPLE,
    SERIES_POINTS,
    WHOLE,
    Cluster,
    State,
    cluster_at,
)
from rackgym.sim.cluster.waiting import end_pass, join_queue, offer
from rackgym.sim.cluster.workload import ClusterWorkload, Draw
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.bits import MOST_BITS
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.loans import Loans
from rackgym.sim.core.simulator import Simulator, SlotRows
from rackgym.sim.core.streams import Episode


@dataclass(frozen=True)
class Rules:
    """How the cluster is run."""

    rejects: bool = False
    device_rule: str = "tightest"
    max_holds: int = 0
    re_time_s: float = np.inf
    re_num: int = 0
    util_threshold: float = 0.0
    pause_s: float = 0.0


class ClusterSimulator(Simulator):
    """Clusters that each stand at a decision: where should the job on offer go?"""

    state: State
    shared_fields = State._fields[State._fields.index("shapes") :]
    live_lengths = {
        "jobs": "num_drawn",
        "lines": "num_lines",
        "parts": "parts_used",
        "departures": "num_running",
        "series": "num_samples",
    }

    def __init__(self, workload: ClusterWorkload, rules: Rules, num_slots: int) -> None:
        super().__init__(num_slots)
        self.workload, self.rules = workload, rules
        self.state = State(
            np.zeros(num_slots, HEAD),
            np.zeros((num_slots, workload.num_nodes), NODE),
            np.zeros((num_slots, math.ceil(workload.num_nodes / MOST_BITS)), NODE_COLUMNS),
            np.zeros((num_slots, 0), JOB),
            np.zeros((num_slots, 0), LINE),
            np.zeros((num_slots, workload.num_nodes), np.uint32),
            np.zeros((num_slots, 0), PART),
            np.zeros((num_slots, 0), EVENT),
            np.zeros((num_slots, SERIES_POINTS), SAMPLE),
            workload.shapes,
            workload.pool,
            *workload.typical_tables,
        )
        self.state.heads["finished"] = True
        self.loans = Loans()

    def state_to_change(self) -> State:
        """`state`, once each queue that someone still holds has been copied out of it."""
        self.loans.settle()
        return self.state

    def start(self, slot: int, episode: Episode) -> None:
        draw = self.workload.draw(episode)
        self.load(int(slot), draw)
        self.state.heads[slot]["key"] = episode.key("choices")
        _let_best_fit_place(self.state, int(slot), draw.takeover_job, np.zeros(0, PLACEMENT))

    def write_slot(self, slot: int, source: SlotRows) -> None:
        self.state_to_change()
        super().write_slot(slot, source)
        self._make_room(self.state.heads[slot]["end_job"], self.state.heads[slot]["most_parts"])

    def redraw(self, slot: int, episode: Episode) -> None:
        head = self.state_to_change().heads[slot]
        future = self.workload.future(head, episode)
        head["key"], head["mix"] = episode.key("choices"), future.mix
        head["num_drawn"] = head["next_job"] + len(future.jobs)
        if future.run_times_s is not None:
            redraw_run_times(self.state, int(slot), future.run_times_s)
        elif not head["finished"]:
            head["end_counted"] = head["end_job"] = head["num_drawn"]
            head["most_parts"] += self.workload.shapes["num_nodes"][future.jobs["shape"]].sum()
            self._make_room(head["end_job"], head["most_parts"])
            self.state.jobs[slot, head["next_job"] : head["end_job"]] = future.jobs

    def record_best_fit(self, draw: Draw) -> Array:
        """Let BestFit play all of `draw` in slot 0, and return its placements in order."""
        self.load(0, draw)
        runnable = draw.jobs["shape"][draw.jobs["shape"] != NONE]
        placements = np.zeros(self.workload.shapes["num_nodes"][runnable].sum(), PLACEMENT)
        return placements[: _let_best_fit_place(self.state, 0, len(draw.jobs), placements)]

    def load(self, slot: int, draw: Draw) -> None:
        """Put `draw` into `slot`, with no event taken yet."""
        most_parts = _most_parts(draw.nodes, self.workload.shapes, draw.end_job)
        self._make_room(draw.end_job, most_parts)
        state = self.state_to_change()
        # As bytes, since NumPy copies records field by field.
        state.nodes[slot].view(np.uint8)[:] = draw.nodes.view(np.uint8)
        state.jobs[slot, : len(draw.jobs)].view(np.uint8)[:] = draw.jobs.view(np.uint8)
        state.heads[slot : slot + 1].view(np.uint8)[:] = 0
        head = state.heads[slot]
        rules = vars(self.rules) | {"device_rule": DEVICE_RULES[self.rules.device_rule]}
        for name, value in rules.items():
            head[name] = value
        head["typical"], head["mix"], head["num_drawn"] = draw.typical, draw.mix, len(draw.jobs)
        head["first_job"], head["end_counted"] = draw.counted.start, draw.counted.stop
        head["takeover_job"], head["end_job"] = draw.takeover_job, draw.end_job
        head["next_round_s"], head["unused_part"], head["most_parts"] = np.inf, NONE, most_parts
        _begin(state, slot, draw.running, min(draw.takeover_job, len(draw.jobs)))

    def _make_room(self, num_jobs: int, num_parts: int) -> None:
        num_lines = min(num_jobs, len(self.workload.shapes))
        self.make_room(jobs=num_jobs, lines=num_lines, parts=num_parts, departures=num_parts)


@kernel
def _most_parts(nodes: Array, shapes: Array, num_jobs: int) -> int:
    """An upper bound on the parts that can run at once."""
    most = 0
    for needs_gpu in (True, False):
        widest, least_gpu, least_cpu = 0, 2**31, 2**31
        for shape in shapes:
            if (shape["gpu"] > 0) == needs_gpu:
                widest = max(widest, int(shape["num_nodes"]))
                least_gpu, least_cpu = min(least_gpu, shape["gpu"]), min(least_cpu, shape["cpu"])
        if widest > 0:
            bound = min(num_jobs * widest, _times_within(nodes["gpu_free"], least_gpu))
            most += min(bound, _times_within(nodes["cpu_free"], least_cpu))
    return most


@subkernel
def _times_within(free: Array, asked: int) -> int:
    if asked == 0:
        return 2**62
    times = 0
    for amount in free:
        times += amount // asked
    return times


@kernel
def _begin(state: State, slot: int, running: Array, num_carried: int) -> None:
    _carry_over(cluster_at(state, slot), running, num_carried)


@subkernel
def _carry_over(cluster: Cluster, running: Array, num_carried: int) -> None:
    """Of the first jobs, those in `running` take their nodes, and the others wait."""
    head = cluster.head
    clear_columns(cluster.columns)
    for node in cluster.nodes:
        head["most_devices"] = max(head["most_devices"], node["devices"])
    for index, node in enumerate(cluster.nodes):
        copy_to_columns(cluster, index, node)
        head["cpu"] += node["cpu"]
        head["gpu"] += node["devices"] * WHOLE
        measure_fragments(head, cluster.typical, node)
    head["cpu_free"], head["gpu_free"] = head["cpu"], head["gpu"]
    for part in running:
        occupy(cluster, part["job"], part["node"], part["device_bits"], part["start_s"])
    for job in range(num_carried):
        if cluster.jobs[job]["node"] == NONE:
            join_queue(cluster, job)
    end_pass(cluster)
    head["next_job"] = num_carried
    if head["num_drawn"] > 0:
        head["now_s"] = cluster.jobs[num_carried]["arrival_s"]


@kernel
def _let_best_fit_place(state: State, slot: int, num_arrivals: int, placements: Array) -> int:
    """Until more than `num_arrivals` jobs have come. Fill `placements`, and say how far."""
    cluster = cluster_at(state, slot)
    head, count = cluster.head, 0
    run_to_offer(cluster)
    while not head["finished"] and head["next_job"] <= num_arrivals:
        job, shape = offer(cluster)
        node = best_fit_node(cluster)
        device = tightest_device(cluster.nodes[node], shape["share"])
        if count < len(placements):
            _note(
                placements[count], head, job, node, device_bits(cluster.nodes[node], shape, device)
            )
            count += 1
        decide(cluster, node, device)
    return count


@subkernel
def _note(placement: Record, head: Record, job: int, node: int, bits: int) -> None:
    placement["job"], placement["node"], placement["device_bits"] = job, node, bits
    placement["arrivals"], placement["start_s"] = head["next_job"], head["now_s"]


@kernel
def take_decisions(state: State, device: int, slots: Array, nodes: Array) -> None:
    """One decision in each unfinished slot. Any index past the last node means hold."""
    for row, slot in enumerate(slots):
        prefetch_for_deciding(state, slots[row + 1 :], nodes[row + 1 :])
        cluster = cluster_at(state, slot)
        if not cluster.head["finished"]:
            decide(cluster, nodes[row] if nodes[row] < len(cluster.nodes) else NONE, device)


def counted_jobs(cluster: Cluster) -> Array:
    """The counted jobs that have arrived and can run. One that has not started has no wait."""
    head = cluster.head
    jobs = cluster.jobs[head["first_job"] : min(head["next_job"], head["end_counted"])]
    runnable: Array = jobs[jobs["shape"] != NONE]
    return runnable
