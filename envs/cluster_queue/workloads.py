"""The nodes, jobs and rules that the options of cluster-queue-v0 describe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rackgym.envs.cluster_queue.options import SchedulingOptions
from rackgym.sim.cluster.inventory import Inventory, NodeSize, read_nodes, uniform_nodes
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.cluster.recorded import known_durations_s, nodes_for_peak
from rackgym.sim.cluster.trace import Trace
from rackgym.sim.cluster.workload import with_times
from rackgym.sim.cluster_queue.logs import DEFAULT_LOAD, Log, LogWorkload
from rackgym.sim.cluster_queue.recorded import RecordedWorkload
from rackgym.sim.cluster_queue.state import RULES
from rackgym.sim.cluster_queue.synthetic import SyntheticWorkload
from rackgym.sim.cluster_queue.workload import Demand, QueueWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.read_once import read_once

DEFAULT_NODES = 8
_MOST_FAILURES_PER_ATTEMPT, _RESTART_WEIGHT = 5, 10


def queue_workload(options: SchedulingOptions) -> QueueWorkload:
    """Read every file that the options name."""
    paths = dict.fromkeys(path.resolve() for path in options.trace)
    if len(paths) < len(options.trace):
        raise UserError("trace names a log twice")
    traces = [
        read_once(read_trace, path, options.columns, options.shards_per_gpu)
        for path in options.trace
    ]
    untimed = [trace.name for trace in traces if not trace.has_times]
    if untimed and options.timing == "recorded":
        raise UserError(f"{untimed[0]} has no different submission times, so none can be kept")
    is_scaled = bool(options.timing == "scaled" or options.load or untimed or not traces)
    if options.variety and not is_scaled:
        raise UserError("variety has no effect at a log's recorded times; give load")
    demand = Demand(
        load=options.load or DEFAULT_LOAD if is_scaled else None,
        **{name: getattr(options, name) for name in Demand.__annotations__ if name != "load"},
    )
    logs = [_log(trace, options) for trace in traces]
    inventory = _inventory(options, [] if is_scaled else logs)
    if not logs:
        return SyntheticWorkload(inventory, demand)
    starts_empty = is_scaled or options.first_job is not None
    return (LogWorkload if starts_empty else RecordedWorkload)(logs, inventory, demand)


def rules_of(options: SchedulingOptions, workload: QueueWorkload) -> Array:
    """The RULES record."""
    rules, failures = np.zeros((), RULES), options.failures_per_1000_node_days
    derived = {"mean_uptime_s": 1000 * DAY_S / failures if failures else np.inf}
    for name in RULES.names or ():
        rules[name] = derived[name] if name in derived else getattr(options, name)
    # Restarts add up, so they must be far rarer than failures for a job ever to end.
    unsaved_s = min(options.checkpoint_s, options.max_duration_s) * options.cross_rack_slowdown
    attempt_s = unsaved_s + options.repair_s + _RESTART_WEIGHT * options.restart_s
    widest = workload.kinds["shape"]["num_nodes"].max()
    if widest * attempt_s > _MOST_FAILURES_PER_ATTEMPT * rules["mean_uptime_s"]:
        raise UserError(
            f"with so many failures a job on {widest:,} nodes might never end; lower "
            "failures_per_1000_node_days, checkpoint_s, repair_s or restart_s"
        )
    return rules


def _log(trace: Trace, options: SchedulingOptions) -> Log:
    trace = with_times(trace)
    if options.first_job is not None:
        trace = trace.by_row()
    keys, jobs = trace.job_keys(), trace.jobs.assign(duration_s=known_durations_s(trace))
    if not trace.has_times:
        jobs["submit_s"] = np.random.default_rng(0).exponential(300, len(jobs)).cumsum()
    notes = {
        "{} jobs have no run time, and take their kind's median.": trace.jobs["duration_s"].isna(),
        "It has no submission times, so jobs arrive at random.": not trace.has_times,
    }
    return Log(replace(trace, jobs=jobs).noting(notes), keys)


def _inventory(options: SchedulingOptions, recorded: Sequence[Log]) -> Inventory:
    if options.nodes:
        return read_nodes(options.nodes).sample(options.num_node)
    given = (options.num_gpus_per_node, options.num_cpus_per_node, options.memory_gib_per_node)
    size = NodeSize(*(amount or usual for amount, usual in zip(given, NodeSize(), strict=True)))
    if options.num_node or not recorded:
        return uniform_nodes(options.num_node or DEFAULT_NODES, size)
    traces = [_capped(log.trace, options.max_duration_s) for log in recorded]
    sized = [nodes_for_peak(trace, size, may_grow=not any(given)) for trace in traces]
    if len(sized) > 1:  # One log may need larger nodes, and another more of them.
        nodes = np.concatenate([inventory.nodes[:1] for inventory in sized])
        gpus, cpu, memory = (int(nodes[name].max()) for name in ("devices", "cpu", "memory"))
        size = NodeSize(gpus, cpu // 1000, memory // 1024)
        sized = [nodes_for_peak(trace, size, may_grow=False) for trace in traces]
    return max(sized, key=lambda inventory: len(inventory.nodes))


def _capped(trace: Trace, max_duration_s: float) -> Trace:
    duration_s = trace.jobs["duration_s"].clip(0, max_duration_s)
    return replace(trace, jobs=trace.jobs.assign(duration_s=duration_s))
