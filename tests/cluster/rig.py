"""Runs the compiled simulator on nodes and jobs that a test spells out."""

from types import SimpleNamespace

import numpy as np

from rackgym.sim.cluster.fragmentation import tabulate
from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.simulator import ClusterSimulator, take_decisions
from rackgym.sim.cluster.state import POOLED, cluster_at
from rackgym.sim.cluster.trace import Trace, to_shapes, typical_counts
from rackgym.sim.cluster.workload import Draw, new_jobs
from rackgym.sim.core.streams import Episode

SLOT = np.arange(1)


def trace_of(jobs):
    names = ("cpu", "memory", "devices", "share", "models", "num_nodes")
    return Trace.of("test", **{name: [getattr(job, name) for job in jobs] for name in names})


def inventory_of(nodes):
    rows = [(node.cpu, node.memory, len(node.free), node.model) for node in nodes]
    return Inventory.build(*map(np.array, zip(*rows, strict=True)))


class Rig:
    def __init__(self, nodes, jobs, rules, all_typical=False):
        trace, inventory = trace_of(jobs), inventory_of(nodes)
        times = [job.arrival for job in jobs], [job.duration for job in jobs]
        draw = Draw(
            inventory.nodes, new_jobs(trace.shape_index, *times, 0), range(len(jobs)), len(jobs)
        )
        shapes = to_shapes(trace.requests, inventory.models)
        counts = trace.counts if all_typical else typical_counts(trace.requests, trace.counts)
        workload = SimpleNamespace(
            shapes=shapes,
            pool=np.zeros(0, POOLED),
            typical_tables=(
                *tabulate(shapes, [counts], len(inventory.models)),
                counts.sum(keepdims=True),
            ),
            num_nodes=len(nodes),
            draw=lambda episode: draw,
        )
        self.simulator = ClusterSimulator(workload, rules, 1)
        self.simulator.reset(0, Episode("train", 0, 0))
        self.cluster = cluster_at(self.simulator.state, 0)
        self.head = self.cluster.head

    @property
    def offered(self):
        return int(self.head["offered_job"])

    def decide(self, node, device=-1):
        take_decisions(self.simulator.state_to_change(), device, SLOT, np.array([node]))
