"""A cluster's nodes and jobs as tables in real units."""

import numpy as np

from rackgym.envs.cluster.task import ClusterTask, QueueTask
from rackgym.envs.columns import Column, Columns, leading, listed, marked, pick
from rackgym.envs.observers import Table, scalars
from rackgym.sim.cluster.state import ANY_MODEL, WHOLE, State
from rackgym.sim.cluster.waiting import list_oldest
from rackgym.sim.core.arrays import NONE, Array


def raw_tables(task: ClusterTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """Jobs that never leave have no times and no queue."""
    state, count = task.simulator.state, task.workload.num_nodes
    legal, every = marked(slots, task.action_mask[slots]), leading(slots, count, count)
    is_node, nodes = legal.places < count, every.of(state.nodes)
    room = room_columns(pick(state.nodes, legal.slots, legal.places % count))
    actions = {
        "node": Column(
            "The row of `nodes` that takes the job, or -1 to hold it",
            np.where(is_node, legal.places, NONE),
            NONE,
        ),
        **{name: each._replace(values=each.values * is_node) for name, each in room.items()},
    }
    tables = {
        "actions": Table(legal.mask, actions),
        "scalars": scalars(slots, _scalars(state, slots)),
        "nodes": Table(every.mask, node_columns(nodes)),
    }
    if isinstance(task, QueueTask):
        actions["is_hold"] = Column("1 for the last action, which holds the job", ~is_node)
        tables["scalars"].columns.update(_queue_scalars(state, slots))
        age_s = state.heads["now_s"][every.slots] - nodes["oldest_start_s"]
        tables["nodes"].columns["oldest_age_s"] = Column(
            "How long its oldest job has run", np.where(nodes["num_parts"] > 0, age_s, 0)
        )
        tables["queue"] = _queue(state, slots, obs_rows)
        tables["running"] = _running(state, slots, obs_rows)
    return tables


def request_columns(shapes: Array) -> Columns:
    """What jobs ask for."""
    return {
        "gpus": Column("GPUs on each of its nodes; below 1 it shares one", shapes["gpu"] / WHOLE),
        "cores": Column("Cores on each of its nodes", shapes["cpu"] / 1000),
        "memory_gib": Column("Memory on each of its nodes", shapes["memory"] / 1024),
        "num_nodes": Column("How many nodes it needs", shapes["num_nodes"]),
        "needs_model": Column("1 if only some GPU models will do", shapes["models"] != ANY_MODEL),
    }


def room_columns(nodes: Array) -> Columns:
    """What nodes have left."""
    return {
        "free_gpus": Column("The node's free GPUs, with fractions", nodes["gpu_free"] / WHOLE),
        "idle_gpus": Column("Its wholly free GPUs", nodes["idle_devices"]),
        "free_cores": Column("Its free cores", nodes["cpu_free"] / 1000),
        "free_memory_gib": Column("Its free memory", nodes["memory_free"] / 1024),
        "jobs": Column("The jobs that run on it", nodes["num_parts"]),
    }


def node_columns(nodes: Array) -> Columns:
    """All that there is to say of nodes."""
    shares = enumerate(nodes["share_free"].T / WHOLE)
    return {
        **room_columns(nodes),
        "gpus": Column("Its installed GPUs", nodes["devices"]),
        "cores": Column("Its installed cores", nodes["cpu"] / 1000),
        "memory_gib": Column("Its installed memory", nodes["memory"] / 1024),
        "model": Column("A number for its GPU model", nodes["model"]),
        **{f"free_gpu_{at}": Column("The free share of that GPU", free) for at, free in shares},
    }


def _scalars(state: State, slots: Array) -> Columns:
    heads = state.heads.take(slots)
    request = request_columns(state.shapes.take(heads["offered_shape"]))
    return {
        "job": Column("The job on offer, by its place among the arrivals", heads["offered_job"]),
        **{f"job_{name}": column for name, column in request.items()},
        "job_nodes_taken": Column("How many nodes it has been given", heads["nodes_taken"]),
        "gpus": Column("The cluster's GPUs", heads["gpu"] / WHOLE),
        "free_gpus": Column("Its free GPUs", heads["gpu_free"] / WHOLE),
        "cores": Column("The cluster's cores", heads["cpu"] / 1000),
        "free_cores": Column("Its free cores", heads["cpu_free"] / 1000),
    }


def _queue_scalars(state: State, slots: Array) -> Columns:
    heads = state.heads.take(slots)
    waiting = _waiting_columns(pick(state.jobs, slots, heads["offered_job"]), heads["now_s"])
    return {
        **{f"job_{name}": column for name, column in waiting.items()},
        "max_holds": Column("How often a job may be held", heads["max_holds"]),
        "time_s": Column("Time since the policy took over", heads["now_s"] - heads["takeover_s"]),
        "waiting_gpus": Column("GPUs that the waiting jobs ask for", heads["gpu_waiting"] / WHOLE),
        "queue_length": Column("The rows that `queue` would need", heads["num_waiting"]),
        "running_length": Column("The rows that `running` would need", heads["num_running"]),
    }


def _waiting_columns(jobs: Array, now_s: Array) -> Columns:
    return {
        "waited_s": Column("How long the job has waited", now_s - jobs["arrival_s"]),
        "holds": Column("How often it has been held", jobs["holds"]),
        "estimate_s": Column("Its estimated run time; 0 without `estimates`", jobs["estimate_s"]),
    }


def _queue(state: State, slots: Array, length: int) -> Table:
    def oldest(slot: int) -> Array:
        head = state.heads[slot]
        found = np.empty(head["num_waiting"], np.int32)
        count = list_oldest(state.lines[slot, : head["num_lines"]], state.jobs[slot], length, found)
        return np.sort(found[:count])

    waiting = listed(slots, map(oldest, slots), length)
    jobs = waiting.of(state.jobs)
    columns = {
        "job": Column("A waiting job, oldest first; the one on offer is one", waiting.places),
        **request_columns(state.shapes.take(jobs["shape"])),
        **_waiting_columns(jobs, state.heads["now_s"][waiting.slots]),
    }
    return Table(waiting.mask, columns)


def _running(state: State, slots: Array, length: int) -> Table:
    items, counts = state.departures["item"], state.heads["num_running"]
    part_jobs, part_nodes = state.parts["job"], state.parts["node"]

    def oldest(slot: int) -> Array:
        """The heap's own order would tell which job ends first."""
        live = items[slot, : counts[slot]]
        order = (part_jobs[slot][live].astype(np.int64) << 32) + part_nodes[slot][live]
        return np.asarray(live[order.argsort()])

    running = listed(slots, map(oldest, slots), length)
    parts = running.of(state.parts)
    estimates_s = state.jobs["estimate_s"][running.slots, parts["job"]]
    columns = {
        "job": Column("A running job, oldest first, with a row for each node", parts["job"]),
        "node": Column("That row of `nodes`", parts["node"]),
        **request_columns(state.shapes.take(parts["shape"])),
        "age_s": Column(
            "Time since its start", state.heads["now_s"][running.slots] - parts["start_s"]
        ),
        "estimate_s": Column("Its estimated run time; 0 without `estimates`", estimates_s),
    }
    return Table(running.mask, columns)
