"""The nodes and jobs that the cluster envs' options describe."""

from typing import Any

from rackgym.envs.cluster.options import (
    NODE_SIZE_OPTIONS,
    ClusterOptions,
    FillOptions,
    QueueOptions,
)
from rackgym.sim.cluster.drawn_mix import drawn_trace
from rackgym.sim.cluster.inflation import InflatedWorkload
from rackgym.sim.cluster.inventory import (
    Inventory,
    NodeSize,
    alibaba_like_nodes,
    read_nodes,
    uniform_nodes,
)
from rackgym.sim.cluster.mix import MixWorkload
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.cluster.recorded import RecordedWorkload, nodes_for_peak
from rackgym.sim.cluster.synthetic import embedded_trace
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import Estimates, TimedWorkload
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.read_once import read_once

DEFAULT_NODES, DEFAULT_FILL_NODES = 64, 32


def timed_workload(options: QueueOptions) -> TimedWorkload:
    """That of cluster-v0."""
    trace = _trace(options)
    is_retimed = options.interarrival_time is not None or options.max_duration_s is not None
    timing = options.timing or ("recorded" if trace.has_times and not is_retimed else "mix")
    inventory = _inventory(options, trace if timing == "recorded" else None)
    error = 1.0 if options.estimate_error is None else options.estimate_error
    estimates = Estimates(
        options.estimates == "trace", error if options.estimates == "noisy" else None
    )
    shared: dict[str, Any] = options.model_dump(include={"num_jobs", "first_job", "load"})
    if timing == "recorded":
        rejects = options.when_full == "reject"
        shared["sizing"] = {} if options.nodes or options.num_node else _as_options(inventory)
        return RecordedWorkload(trace, inventory, estimates, rejects=rejects, **shared)
    shared |= {"mean_gap_s": options.interarrival_time, "max_duration_s": options.max_duration_s}
    return MixWorkload(trace, inventory, estimates, **shared)


def inflated_workload(options: FillOptions) -> InflatedWorkload:
    """That of cluster-fill-v0."""
    trace = _trace(options)
    inventory = read_nodes(options.nodes) if options.nodes else alibaba_like_nodes()
    if trace.can_span and not options.nodes:  # The default nodes' models are openb's.
        trace = trace.for_any_of(inventory.models)
    return InflatedWorkload(
        trace,
        inventory,
        num_nodes=options.num_node or (None if options.nodes else DEFAULT_FILL_NODES),
        demand=options.demand,
        num_mixes=options.mix_variations,
        held_out=options.held_out,
    )


def _as_options(uniform: Inventory) -> dict[str, int]:
    node = uniform.nodes[0]
    size = NodeSize(int(node["devices"]), int(node["cpu"]) // 1000, int(node["memory"]) // 1024)
    named = zip(NODE_SIZE_OPTIONS, size, NodeSize(), strict=True)
    unusual = {name: amount for name, amount, usual in named if amount != usual}
    return {"num_node": len(uniform.nodes)} | unusual


def _trace(options: ClusterOptions) -> Trace:
    if options.trace and options.mix_seed is not None:
        raise UserError("mix_seed has no effect together with a trace")
    if options.trace:
        return read_once(read_trace, options.trace, options.columns, options.shards_per_gpu)
    if options.shards_per_gpu:
        raise UserError("shards_per_gpu needs a trace")
    return embedded_trace() if options.mix_seed is None else drawn_trace(options.mix_seed)


def _inventory(options: QueueOptions, recorded: Trace | None) -> Inventory:
    if options.nodes:
        return read_nodes(options.nodes).sample(options.num_node)
    given = (options.num_gpus_per_node, options.num_cpus_per_node, options.memory_gib_per_node)
    size = NodeSize(*(amount or usual for amount, usual in zip(given, NodeSize(), strict=True)))
    if options.num_node is None and recorded is not None:
        return nodes_for_peak(recorded, size, may_grow=not any(given))
    return uniform_nodes(options.num_node or DEFAULT_NODES, size)
