"""The FGD paper's protocol: jobs that never leave fill an empty cluster to 130 % demand."""

from collections.abc import Sequence

import numpy as np

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.simulator import Draw
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster.synthetic import vary_mix
from rackgym.sim.cluster.trace import Trace, to_shapes, typical_counts
from rackgym.sim.cluster.workload import drop_unplaceable, new_jobs
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode


class InflatedWorkload:
    """The shuffled trace, cut or extended until it asks for `demand` times the cluster's GPUs."""

    def __init__(
        self,
        trace: Trace,
        inventory: Inventory,
        *,
        num_nodes: int | None = None,
        demand: float = 1.3,
        num_mixes: int = 1,
    ) -> None:
        self.trace = trace = drop_unplaceable(trace, inventory)
        self.inventory, self.demand = inventory, demand
        self.models: Sequence[str] = inventory.models
        self.num_nodes = num_nodes or len(inventory.nodes)
        requests, self.mixes = trace.requests, [trace.counts]
        if num_mixes > 1:
            gpus = np.bincount(inventory.nodes["model"], inventory.nodes["devices"])
            requests, self.mixes = vary_mix(trace, self.models, gpus / gpus.sum(), num_mixes)
        self.shapes = to_shapes(requests, self.models)
        self.typical_counts: Sequence[Array] = [typical_counts(requests, mix) for mix in self.mixes]

    def describe(self) -> list[str]:
        """Sentences about the nodes, the jobs and the load."""
        nodes = self.inventory.sample(self.num_nodes)
        sampled = "" if nodes is self.inventory else ", sampled anew for each episode"
        varied = f", in {len(self.mixes)} variations" if len(self.mixes) > 1 else ""
        return [
            f"{nodes.describe()}{sampled}; jobs from {self.trace.name}{varied}.",
            f"Timing: none, since jobs never leave. Offered load: {100 * self.demand:g} % of GPUs.",
            *self.trace.notes,
        ]

    def draw(self, episode: Episode) -> Draw:
        generator = episode.generator("inflation")
        mix = int(generator.integers(len(self.mixes)))
        nodes = self.inventory.sample(self.num_nodes, generator.random()).nodes
        target = self.demand * WHOLE * nodes["devices"].sum()
        gpu = self.shapes["gpu"].astype(np.int64) * self.shapes["num_nodes"]

        original = np.repeat(np.arange(len(gpu)), self.mixes[mix])
        order = generator.permutation(original)
        while gpu[order].sum() < target:
            order = np.concatenate([order, generator.choice(original, len(original))])
        order = order[: max(1, np.searchsorted(np.cumsum(gpu[order]), target, side="right"))]
        jobs = new_jobs(order, np.arange(len(order)), np.inf)
        return Draw(nodes[generator.permutation(len(nodes))], jobs, mix=mix)
