"""What happens in a step of a cluster, to the jobs that the episode counts."""

import numpy as np

from rackgym.envs.cluster.task import ClusterTask, QueueTask
from rackgym.envs.columns import Column, Columns, pick
from rackgym.envs.events import Items, Step
from rackgym.sim.cluster.state import WHOLE, State
from rackgym.sim.core.arrays import Array


def event_totals(task: ClusterTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    state = task.simulator.state
    heads = state.heads.take(slots)
    totals = {
        "arrived_gpus": Column("GPUs that arriving jobs asked for", heads["arrived_gpu"] / WHOLE),
        "rejected_gpus": Column("GPUs that rejected jobs asked for", heads["rejected_gpu"] / WHOLE),
        "rejected_jobs": Column("Jobs that were rejected", heads["rejected_jobs"]),
    }
    if not isinstance(task, QueueTask):
        rise = _in_gpus(state, heads, heads["fragments"] - heads["start_fragments"])
        return totals | {"fragmented_gpus_added": Column("The rise in fragmented GPUs", rise)}
    return totals | {
        "elapsed_s": Column("Simulated time", heads["now_s"] - heads["takeover_s"]),
        "wait_s": Column("Time that jobs spent waiting or paused, summed", heads["wait_s"]),
        "capacity_gpu_s": Column(
            "Installed GPU time, while counted jobs arrive",
            heads["arriving_s"] * heads["gpu"] / WHOLE,
        ),
        "allocated_gpu_s": Column(
            "Allocated GPU time, while they arrive", heads["allocated_gpu_s"]
        ),
        "fragmented_gpu_s": Column(
            "Fragmented GPU time, while they arrive", heads["fragmented_gpu_s"]
        ),
        "migrations": Column("Jobs that the rescheduler moved", heads["migrations"]),
    }


def before_step(task: ClusterTask, slots: Array) -> Array:
    """The heads."""
    return task.simulator.state.heads.take(slots)


def after_step(task: ClusterTask, step: Step) -> dict[str, Column | Items]:
    """Only the job on offer can start, once it has its last node."""
    state = task.simulator.state
    heads = state.heads.take(step.slots)
    has_placed = step.has_acted & (step.actions < task.workload.num_nodes)
    rows = np.flatnonzero(has_placed & (heads["nodes_taken"] == 0))
    started = _jobs("Jobs that started", task, step, rows, step.before["offered_job"][rows])
    told: dict[str, Column | Items] = {
        "free_gpus": Column("Free GPUs afterwards", heads["gpu_free"] / WHOLE),
        "fragmented_gpus": Column(
            "Fragmented GPUs afterwards", _in_gpus(state, heads, heads["fragments"])
        ),
        "started": started,
    }
    if isinstance(task, QueueTask):
        released = step.before["num_running"] + has_placed - heads["num_running"]
        rows, numbers = _ended(state, step.slots, released)
        told["ended"] = _jobs("Jobs that ended", task, step, rows, numbers, have_ended=True)
        told["waiting_jobs"] = Column("Jobs that wait afterwards", heads["counted_waiting"])
    return told


def _ended(state: State, slots: Array, released: Array) -> tuple[Array, Array]:
    """The parts that a step released lead the list of unused ones. One speaks for each job."""
    rows, places, following = [], [], state.parts["next"]
    for row in np.flatnonzero(released).tolist():
        place = state.heads["unused_part"][slots[row]]
        for _ in range(released[row]):
            rows.append(row)
            places.append(place)
            place = following[slots[row], place]
    owners = np.array(rows, int)
    parts = pick(state.parts, slots[owners], np.array(places, int))
    is_first = parts["node"] == state.jobs["node"][slots[owners], parts["job"]]
    speaks = is_first | (state.shapes["num_nodes"][parts["shape"]] == 1)  # That may have moved.
    return owners[speaks], parts["job"][speaks]


def _jobs(
    meaning: str,
    task: ClusterTask,
    step: Step,
    rows: Array,
    numbers: Array,
    have_ended: bool = False,
) -> Items:
    state, before = task.simulator.state, step.before
    is_counted = (before["first_job"][rows] <= numbers) & (numbers < before["end_counted"][rows])
    rows, numbers = rows[is_counted], numbers[is_counted]
    jobs = pick(state.jobs, step.slots[rows], numbers)
    shapes = state.shapes.take(jobs["shape"])
    columns = {
        "job": Column("Its place among the arrivals", numbers),
        "gpus": Column("Its GPUs, on all its nodes", shapes["gpu"] / WHOLE * shapes["num_nodes"]),
        "cores": Column("Its cores, likewise", shapes["cpu"] / 1000 * shapes["num_nodes"]),
    }
    if isinstance(task, QueueTask):
        columns["wait_s"] = Column("Its wait, with any pauses so far", jobs["wait_s"])
    if have_ended:
        columns["run_s"] = Column("Its run time", jobs["duration_s"])
    return Items(meaning, rows, columns)


def _in_gpus(state: State, heads: Array, fragments: Array) -> Array:
    return np.asarray(fragments / (state.typical_counts[heads["typical"]] * WHOLE))
