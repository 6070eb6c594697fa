"""The FGD paper's protocol: jobs that never leave fill an empty cluster to 130 % demand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rackgym.sim.cluster.fragmentation import cpu_steps
from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.synthetic import vary_mix
from rackgym.sim.cluster.trace import Trace, to_shapes, typical_counts
from rackgym.sim.cluster.workload import ClusterWorkload, Draw, Future, new_jobs
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.logs import is_split
from rackgym.sim.core.streams import Episode


class InflatedWorkload(ClusterWorkload):
    """The shuffled jobs, cut or extended until they ask for `demand` times the cluster's GPUs.

    Training and validation keep to their splits. Evaluation takes the whole trace, as the paper
    does, unless it is `held_out`.
    """

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        *,
        num_nodes: int | None = None,
        demand: float = 1.3,
        num_mixes: int = 1,
        held_out: bool = False,
    ) -> None:
        super().__init__(trace.in_split_order(), inventory)
        self.num_nodes, self.demand = num_nodes or self.num_nodes, demand
        self.ranges = self.trace.split()
        self._is_split = is_split(self.ranges)
        if held_out and not self._is_split:
            raise UserError("held_out needs a trace that is long enough to split")
        if not held_out:
            self.ranges["evaluate"] = range(len(trace))
        self._num_mixes, self._distinct = num_mixes, list(dict.fromkeys(self.ranges.values()))
        requests, self.mixes = self.requests, [self.counts(rows) for rows in self._distinct]
        self._rows = [self._rows_by_shape(rows) for rows in self._distinct]
        if num_mixes > 1:
            typical = [typical_counts(requests, mix) for mix in self.mixes]
            # Refuse too many before the work of varying them.
            cpu_steps(self.shapes, typical, len(self.models), num_mixes * len(typical))
            gpus = np.bincount(inventory.nodes["model"], inventory.nodes["devices"])
            varied = [
                vary_mix(requests, counts, self.models, gpus / gpus.sum(), num_mixes)
                for counts in self.mixes
            ]
            requests, self.mixes = varied[0][0], [mix for _, mixes in varied for mix in mixes]
        self.shapes = to_shapes(requests, self.models)
        self.typical_counts = [typical_counts(requests, mix) for mix in self.mixes]

    def describe(self) -> list[str]:
        nodes = self.inventory.sample(self.num_nodes)
        sampled = "" if nodes is self.inventory else ", sampled anew for each episode"
        varied = f", in {self._num_mixes} variations" if self._num_mixes > 1 else ""
        counts = "; ".join(f"{split} on {len(rows):,}" for split, rows in self.ranges.items())
        return [
            f"{nodes.describe()}{sampled}; jobs from {self.trace.name}{varied}.",
            f"Timing: none, since jobs never leave. Offered load: {100 * self.demand:g} % of GPUs.",
            *[f"Of its {len(self.trace):,} jobs: {counts}."] * self._is_split,
            *self.notes(),
        ]

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        return [{"held_out": True}]

    def draw(self, episode: Episode) -> Draw:
        generator = episode.generator("inflation")
        mix = self._distinct.index(self.ranges[episode.split]) * self._num_mixes
        mix += int(generator.integers(self._num_mixes))
        nodes = self.inventory.sample(self.num_nodes, generator.random()).nodes
        jobs = self._jobs(mix, self.demand * WHOLE * nodes["devices"].sum(), generator, fewest=1)
        nodes = nodes.take(generator.permutation(len(nodes)))
        return Draw(nodes, jobs, range(len(jobs)), len(jobs), typical=mix)

    def future(self, past: Record, episode: Episode) -> Future:
        if past["finished"]:
            return Future()
        left = self.demand * past["gpu"] - past["arrived_gpu"]
        jobs = self._jobs(past["typical"], left, episode.generator("inflation"), fewest=0)
        jobs["arrival_s"] += past["next_job"]
        return Future(jobs)

    def _jobs(
        self, mix: int, asked_gpu: float, generator: np.random.Generator, fewest: int
    ) -> Array:
        gpu = self.shapes["gpu"].astype(np.int64) * self.shapes["num_nodes"]
        ends, total_gpu = self.mixes[mix].cumsum(), self.mixes[mix] @ gpu
        if not total_gpu:
            raise UserError(f"one split of {self.trace.name} has no GPU job that can run")
        order = generator.permutation(ends[-1])
        while total_gpu < asked_gpu:
            more = generator.choice(ends[-1], ends[-1])
            order = np.concatenate([order, more])
            total_gpu += gpu[ends.searchsorted(more, "right")].sum()
        shapes = np.empty_like(order)
        count = max(fewest, _shapes_within(order, ends, gpu, float(asked_gpu), shapes))
        rows = self._rows[mix][order[:count]] if self._num_mixes == 1 else NONE
        return new_jobs(shapes[:count], np.arange(count), np.inf, rows)

    def _rows_by_shape(self, rows: range) -> Array:
        jobs = self.pool[rows.start : rows.stop]
        jobs = jobs[jobs["shape"] != NONE]
        return np.asarray(jobs["row"][np.argsort(jobs["shape"], kind="stable")])


@kernel
def _shapes_within(order: Array, ends: Array, gpu: Array, asked_gpu: float, shapes: Array) -> int:
    """How many jobs ask for no more than that. Their shapes, and the next one's, go to `shapes`.

    Jobs are numbered shape by shape, and each shape's numbers stop at its entry of `ends`.
    """
    total_gpu = 0
    for count, job in enumerate(order):
        shapes[count] = np.searchsorted(ends, job, "right")
        total_gpu += gpu[shapes[count]]
        if total_gpu > asked_gpu:
            return count
    return len(order)
