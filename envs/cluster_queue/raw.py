"""A scheduler's nodes, jobs and plans as tables in real units."""

import numpy as np

from rackgym.envs.cluster.raw import node_columns, request_columns
from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.envs.columns import Column, Columns, Entries, leading, listed, marked, pick, spans
from rackgym.envs.observers import Table, scalars
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.cohorts import list_waiting
from rackgym.sim.cluster_queue.dynamics import DOWN
from rackgym.sim.cluster_queue.state import RUNNING, State
from rackgym.sim.cluster_queue.workload import _VARIED_NODES
from rackgym.sim.core.arrays import NONE, Array


def raw_tables(task: SchedulingTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """Ranks, estimates and merits are the baselines' own work, and are left out."""
    state, legal = task.simulator.state, marked(slots, task.action_mask[slots])
    starts = marked(slots, task.action_mask[slots, :-1])
    offers = starts.of(state.offers)
    widths = _shapes(state, starts.slots, offers["job"])["num_nodes"]
    nodes = _plan_items(state, starts, offers["first_item"], widths)
    victims = _plan_items(state, starts, offers["first_item"] + widths, offers["num_victims"])
    return {
        "actions": Table(legal.mask, _actions(state, legal, starts, nodes, victims)),
        "scalars": scalars(slots, _scalars(state.heads.take(slots))),
        "nodes": _nodes(task, slots),
        "queue": _queue(state, slots, obs_rows),
        "running": _running(state, slots, obs_rows),
        "plan_nodes": _by_action(starts, nodes, obs_rows, "node", "A row of `nodes` that it takes"),
        "plan_victims": _by_action(starts, victims, obs_rows, "job", "A job that it pre-empts"),
    }


def _job_columns(state: State, slots: Array, numbers: Array, meaning: str) -> Columns:
    jobs, arrivals = pick(state.jobs, slots, numbers), pick(state.arrivals, slots, numbers)
    now_s, is_running = state.heads["now_s"][slots], jobs["status"] == RUNNING
    past_restart_s = (now_s - jobs["since_s"]) * is_running - jobs["debt_s"]
    progress_s = jobs["progress_s"] + past_restart_s.clip(0) / jobs["slowdown"]
    last_s = state.profiles["last_duration_s"][slots, jobs["profile"]]
    return {
        "job": Column(meaning, numbers),
        **request_columns(state.kinds["shape"][jobs["kind"]]),
        "user": Column("A number for its user", jobs["user"]),
        "group": Column("A number for its group", arrivals["group"]),
        "priority": Column("Its priority; higher is more urgent", arrivals["priority"]),
        "age_s": Column("Time since it was submitted", now_s - jobs["submit_s"]),
        "progress_s": Column("How much of its run time it has behind it", progress_s),
        "restart_left_s": Column("What it must spend to go on", (-past_restart_s).clip(0)),
        "preemptions": Column("How often it has been pre-empted", jobs["preemptions"]),
        "last_run_s": Column("The run time of its user's last job of its size class, or 0", last_s),
    }


def _shapes(state: State, slots: Array, numbers: Array) -> Array:
    return np.asarray(state.kinds["shape"][state.jobs["kind"][slots, numbers]])


def _plan_items(state: State, starts: Entries, first: Array, counts: Array) -> tuple[Array, Array]:
    """Nodes or victims: the entry of `starts` that each belongs to, and its index."""
    owners, places = spans(first, counts)
    return owners, state.plan_items[starts.slots[owners], places]


def _actions(
    state: State,
    legal: Entries,
    starts: Entries,
    nodes: tuple[Array, Array],
    victims: tuple[Array, Array],
) -> Columns:
    def total(items: tuple[Array, Array], weights: Array | None = None) -> Array:
        return np.bincount(items[0], weights, len(starts.slots))

    numbers, is_wait = starts.of(state.offers)["job"], legal.places == legal.mask.shape[1] - 1
    stopped = _job_columns(state, starts.slots[victims[0]], victims[1], "")
    stopped_gpus = stopped["gpus"].values * stopped["num_nodes"].values
    free_gpus = state.nodes["gpu_free"][starts.slots[nodes[0]], nodes[1]] / WHOLE
    columns = {
        **_job_columns(state, starts.slots, numbers, "The job that it starts, or -1 to wait"),
        "free_gpus": Column("GPUs that are free now on its nodes", total(nodes, free_gpus)),
        "victims": Column("How many jobs it pre-empts", total(victims)),
        "victim_gpus": Column("Their GPUs", total(victims, stopped_gpus)),
        "victim_progress_s": Column(
            "Their progress, summed", total(victims, stopped["progress_s"].values)
        ),
    }
    for name, column in columns.items():
        padded = np.full(len(is_wait), NONE if name == "job" else 0, column.values.dtype)
        padded[~is_wait] = column.values
        columns[name] = Column(column.meaning, padded, NONE if name == "job" else 0)
    return columns | {"is_wait": Column("1 for the last action, which starts no job", is_wait)}


def _by_action(
    starts: Entries, items: tuple[Array, Array], length: int, name: str, meaning: str
) -> Table:
    rows = starts.mask.nonzero()[0][items[0]]
    counts = np.bincount(rows, minlength=len(starts.mask))
    is_kept = spans(0 * counts, counts)[1] < length
    columns = {
        "action": Column("A legal action", starts.places[items[0][is_kept]]),
        name: Column(meaning, items[1][is_kept]),
    }
    return Table(np.arange(length) < counts[:, None], columns)


def _scalars(heads: Array) -> Columns:
    return {
        "time_s": Column("The workload's clock", heads["now_s"]),
        "gpus": Column(
            "GPUs that are not under repair", (heads["gpu"] - heads["gpu_down"]) / WHOLE
        ),
        "free_gpus": Column("Free GPUs", heads["gpu_free"] / WHOLE),
        "waiting_gpus": Column("GPUs that the waiting jobs ask for", heads["gpu_waiting"] / WHOLE),
        "queue_length": Column("The rows that `queue` would need", heads["num_waiting"]),
        "running_length": Column("The rows that `running` would need", heads["num_running"]),
        "restart_s": Column("What a pre-emption costs its victim", heads["rules"]["restart_s"]),
    }


def _nodes(task: SchedulingTask, slots: Array) -> Table:
    state, most_nodes = task.simulator.state, len(task.workload.inventory.nodes)
    if task.options.variety:
        most_nodes = round(most_nodes * _VARIED_NODES[1])
    every = leading(slots, state.heads["num_nodes"][slots], most_nodes)
    nodes = every.of(state.nodes)
    is_down, columns = nodes["cpu_free"] == DOWN, node_columns(nodes)
    for name, column in columns.items():
        if name.startswith(("free_", "idle_")):
            columns[name] = column._replace(values=column.values * ~is_down)
    columns["rack"] = Column("Its rack", every.places // task.options.nodes_per_rack)
    columns["is_down"] = Column("1 while it is under repair, and has nothing free", is_down)
    return Table(every.mask, columns)


def _queue(state: State, slots: Array, length: int) -> Table:
    def oldest(slot: int) -> Array:
        head = state.heads[slot]
        found = np.zeros(head["num_waiting"], np.int64)
        list_waiting(state.cohorts[slot, : head["num_cohorts"]], state.jobs[slot], found)
        return np.sort(found)

    waiting = listed(slots, map(oldest, slots), length)
    meaning = "A waiting job, by its place among the arrivals; oldest first"
    return Table(waiting.mask, _job_columns(state, waiting.slots, waiting.places, meaning))


def _running(state: State, slots: Array, length: int) -> Table:
    running = leading(slots, state.heads["num_running"][slots], length)
    numbers = running.of(state.running)
    jobs = pick(state.jobs, running.slots, numbers)
    protected_s = jobs["protected_until_s"] - state.heads["now_s"][running.slots]
    nodes = state.parts["node"][running.slots, jobs["first_part"]]
    columns = {
        **_job_columns(state, running.slots, numbers, "A running job, oldest first"),
        "node": Column("The first of its rows of `nodes`", nodes),
        "protected_s": Column("Time until it may be pre-empted", protected_s.clip(0)),
        "slowdown": Column("How many times slower it runs for spanning racks", jobs["slowdown"]),
    }
    return Table(running.mask, columns)
