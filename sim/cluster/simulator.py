"""The batched cluster simulator: it loads episodes into slots and warms them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rackgym.sim.cluster.best_fit import best_fit_node
from rackgym.sim.cluster.dynamics import decide, offer, run_to_offer
from rackgym.sim.cluster.fragmentation import tabulate
from rackgym.sim.cluster.nodes import measure_fragments, tightest_device
from rackgym.sim.cluster.state import (
    DEVICE_RULES,
    HEAD,
    JOB,
    NODE,
    PART,
    SAMPLE,
    SERIES_POINTS,
    WAITING,
    WHOLE,
    Cluster,
    State,
    cluster_at,
)
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.growth import with_room
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.simulator import Simulator
from rackgym.sim.core.streams import Episode


class Draw(NamedTuple):
    """One episode's supply and demand."""

    nodes: Array  # empty NODE records, in tie-breaking order
    jobs: Array  # JOB records, in order of arrival
    warm_up_jobs: int = 0
    mix: int = 0


class Workload(Protocol):
    """Where episodes come from."""

    shapes: Array
    typical_counts: Sequence[Array]  # by shape, for each mix
    models: Sequence[str]
    num_nodes: int

    def draw(self, episode: Episode) -> Draw: ...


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

    def __init__(self, workload: Workload, rules: Rules, num_slots: int) -> None:
        super().__init__(num_slots)
        self.workload, self.rules = workload, rules
        counts = workload.typical_counts
        self.state = State(
            np.zeros(num_slots, HEAD),
            np.zeros((num_slots, workload.num_nodes), NODE),
            np.zeros((num_slots, 0), JOB),
            np.zeros((num_slots, 0), WAITING),
            np.zeros((num_slots, 0), PART),
            np.zeros((num_slots, 0), EVENT),
            np.zeros((num_slots, SERIES_POINTS), SAMPLE),
            workload.shapes,
            *tabulate(workload.shapes, counts, len(workload.models)),
            np.array([mix.sum() for mix in counts], np.int64),
        )
        self.state.heads["finished"] = True

    @property
    def arrays(self) -> Sequence[Array]:
        return self.state[:7]

    def finished(self) -> Array:
        return self.state.heads["finished"]

    def start(self, slot: int, episode: Episode) -> None:
        draw = self.workload.draw(episode)
        self._make_room(len(draw.jobs), _most_parts(draw, self.workload.shapes))
        state = self.state
        state.nodes[slot] = draw.nodes
        state.jobs[slot, : len(draw.jobs)] = draw.jobs
        state.parts[slot]["next"] = np.arange(1, state.parts.shape[1] + 1)
        state.heads[slot] = np.zeros((), HEAD)
        head = state.heads[slot]
        rules = vars(self.rules) | {"device_rule": DEVICE_RULES[self.rules.device_rule]}
        for name, value in rules.items():
            head[name] = value
        head["key"], head["mix"] = episode.key("choices"), draw.mix
        head["first_job"] = draw.warm_up_jobs
        _warm_up(state, slot, len(draw.jobs))

    def _make_room(self, num_jobs: int, num_parts: int) -> None:
        had = self.state.parts.shape[1]
        self.state = with_room(
            self.state, jobs=num_jobs, queue=num_jobs, parts=num_parts, departures=num_parts
        )
        # The last unused part already points at the first new one.
        self.state.parts["next"][:, had:] = np.arange(had, self.state.parts.shape[1]) + 1


def _most_parts(draw: Draw, shapes: Array) -> int:
    """An upper bound on the parts that can run at once."""
    most = int(shapes["num_nodes"][draw.jobs["shape"]].sum())
    if shapes["cpu"].min() > 0:
        most = min(most, int((draw.nodes["cpu"] // shapes["cpu"].min()).sum()))
    return most


@kernel
def _warm_up(state: State, slot: int, num_jobs: int) -> None:
    """Let BestFit place the warm-up jobs, then run to the episode's first offer."""
    cluster = cluster_at(state, slot)
    head = cluster.head
    for node in cluster.nodes:
        head["cpu"] += node["cpu"]
        head["gpu"] += node["devices"] * WHOLE
        measure_fragments(head, cluster.typical, node)
    head["cpu_free"], head["gpu_free"] = head["cpu"], head["gpu"]
    head["now_s"] = cluster.jobs[0]["arrival_s"]
    head["next_round_s"], head["end_job"] = np.inf, head["first_job"]
    run_to_offer(cluster)
    while not head["finished"]:
        job, shape = offer(cluster)
        node = best_fit_node(cluster.nodes, shape, job)
        decide(cluster, node, tightest_device(cluster.nodes[node], shape["share"]))
    _begin_measuring(cluster)
    head["finished"], head["end_job"] = False, num_jobs
    run_to_offer(cluster)


@subkernel
def _begin_measuring(cluster: Cluster) -> None:
    head = cluster.head
    head["start_s"], head["start_fragments"] = head["now_s"], head["fragments"]
    head["next_round_s"] = head["now_s"] + head["re_time_s"]
    head["wait_s"] = head["allocated_gpu_s"] = head["fragmented_gpu_s"] = 0.0
    head["arrived_gpu"] = head["rejected_gpu"] = head["rejected_jobs"] = 0
    for job in cluster.jobs[: head["first_job"]]:
        job["wait_s"] = np.nan


@kernel
def take_decisions(state: State, slots: Array, nodes: Array, device: int) -> None:
    """One decision in each unfinished slot. Any index past the last node means hold."""
    for row, slot in enumerate(slots):
        cluster = cluster_at(state, slot)
        if not cluster.head["finished"]:
            decide(cluster, nodes[row] if nodes[row] < len(cluster.nodes) else NONE, device)


def waits_s(cluster: Cluster) -> Array:
    """Each job's wait since the warm-up, so far. NaN if it started earlier or was rejected."""
    head = cluster.head
    jobs = cluster.jobs[: head["next_job"]]
    waits = jobs["wait_s"].astype(np.float64)
    waiting = cluster.queue["job"][: head["num_waiting"]]
    waits[waiting] = head["now_s"] - np.maximum(jobs["arrival_s"][waiting], head["start_s"])
    return waits
