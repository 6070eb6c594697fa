"""Filling in a cluster's observation. `feature_names.py` says what each feature means."""

from typing import NamedTuple

import numpy as np

from rackgym.envs.cluster import feature_names as names
from rackgym.envs.cluster import node_rows
from rackgym.envs.cluster.context import (
    Known,
    Survey,
    describe_filling,
    describe_job_and_use,
    describe_queue,
)
from rackgym.envs.task import feature_record
from rackgym.sim import simd
from rackgym.sim.cluster.ahead import prefetch_for_observing
from rackgym.sim.cluster.best_fit import best_fit_node
from rackgym.sim.cluster.dynamics import can_hold
from rackgym.sim.cluster.fragmentation import fragments_saved
from rackgym.sim.cluster.nodes import device_by_rule
from rackgym.sim.cluster.state import Cluster, State, cluster_at
from rackgym.sim.cluster.waiting import offer
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.references import by_reference
from rackgym.sim.core.transpose import SIDE, write_tile

_QUEUE_NODE = feature_record(names.QUEUE_NODE_FEATURES)
_NODE_END = len(names.NODE_FEATURES)
_QUEUE_NODE_END = _NODE_END + len(names.QUEUE_NODE_FEATURES)
_ALL_END = _QUEUE_NODE_END + len(names.ESTIMATE_NODE_FEATURES)
_SAVED, _DEVICE_FREE = range(2)


@by_reference
class Scratch(NamedTuple):
    """Room for `observe` to work in."""

    lanes: Array  # one `LANES` record
    trials: Array  # [`_SAVED` or `_DEVICE_FREE`, place among the takers]
    every_node: Array

    @classmethod
    def of(cls, num_nodes: int) -> "Scratch":
        """For a cluster of this size."""
        trials = np.zeros((2, num_nodes + simd.WIDTH))
        return cls(np.zeros(1, node_rows.LANES), trials, np.arange(num_nodes, dtype=np.uint32))


@kernel
def observe(
    state: State,
    known: Known,
    scratch: Scratch,
    legal_only: bool,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Fill the observation. The arrays' shapes say which groups of features are wanted."""
    for row, slot in enumerate(slots):
        prefetch_for_observing(state, slots[row + 1 :])
        cluster, survey = cluster_at(state, slot), Survey(0.0, 0.0, 0, 0, NONE)
        has_queue = mask.shape[1] > len(cluster.nodes)
        _try_takers(cluster, scratch.trials, mask[row])
        describe_job_and_use(cluster, context[row])
        if has_queue:
            survey = describe_queue(cluster, known, context[row])
        else:
            describe_filling(cluster.head, context[row])
            if not legal_only:  # A critic needs to see every node.
                _describe_every_node(cluster, scratch, candidates[row])
        width = min(candidates.shape[2], _ALL_END) if has_queue else _NODE_END
        _describe_takers(cluster, survey, scratch, width, candidates[row])
        if has_queue and not cluster.head["finished"] and can_hold(cluster):
            mask[row, -1] = 1
            _hold(candidates[row, best_fit_node(cluster)], survey.queue_length, candidates[row, -1])


@subkernel
def _try_takers(cluster: Cluster, trials: Array, mask: Array) -> None:
    """The part that needs look-ups, and so goes one node at a time."""
    head, typical, (_, shape) = cluster.head, cluster.typical, offer(cluster)
    mask[0] = head["num_takers"] == 0
    for place in range(head["num_takers"]):
        index = cluster.takers[place]
        node, mask[index] = cluster.nodes[index], 1
        device = device_by_rule(head, typical, node, shape)
        trials[_SAVED, place] = fragments_saved(typical, node, shape, device)
        trials[_DEVICE_FREE, place] = 0 if device == NONE else node["share_free"][device]


@subkernel
def _describe_takers(
    cluster: Cluster, survey: Survey, scratch: Scratch, width: int, candidates: Array
) -> None:
    (job, shape), now_s, total = offer(cluster), cluster.head["now_s"], cluster.typical.total
    out, count = scratch.lanes[0], cluster.head["num_takers"]
    for first in range(0, count, simd.WIDTH):
        takers = cluster.takers[first:count]
        nodes = node_rows.eight_of(cluster.nodes, takers)
        gains = simd.load(scratch.trials[_SAVED], first) / total
        node_rows.effects(nodes, shape, gains, simd.load(scratch.trials[_DEVICE_FREE], first), out)
        node_rows.resources(nodes, len(cluster.nodes), total, out)
        if width > _NODE_END:
            node_rows.ages(nodes, now_s, out)
            node_rows.spoiling(nodes, shape, survey, out)
            node_rows.delays(nodes, now_s, shape, survey, out)
        if width > _QUEUE_NODE_END:
            left_s = simd.take(cluster.nodes["expected_end_s"], takers) - now_s
            node_rows.estimates(nodes, left_s, cluster.jobs[job]["estimate_s"], out)
        for column in range(0, width, SIDE):
            write_tile(
                scratch.lanes.view(np.float32), min(column, width - SIDE), takers, candidates
            )


@subkernel
def _describe_every_node(cluster: Cluster, scratch: Scratch, candidates: Array) -> None:
    for first in range(0, len(cluster.nodes), simd.WIDTH):
        indices = scratch.every_node[first:]
        nodes = node_rows.eight_of(cluster.nodes, indices)
        node_rows.resources(nodes, len(cluster.nodes), cluster.typical.total, scratch.lanes[0])
        write_tile(scratch.lanes.view(np.float32), 0, indices, candidates)


@subkernel
def _hold(tightest: Array, queue_length: float, row: Array) -> None:
    for column in range(len(row)):
        row[column] = tightest[column]
    out = row[_NODE_END:_QUEUE_NODE_END].view(_QUEUE_NODE)[0]
    out["spoils"] = out["spoils_for_waiting"] = 0.0
    out["delays_drain"] = out["delays_waiting"] = out["delays_soonest"] = 0.0
    out["is_hold"], out["hold_backlog"] = 1.0, queue_length
