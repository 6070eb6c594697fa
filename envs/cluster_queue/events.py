"""What happens in a step of cluster-queue-v0, to the jobs that the episode counts."""

import numpy as np

from rackgym.envs.cluster_queue.task import SchedulingTask
from rackgym.envs.columns import Column, Columns, pick, spans
from rackgym.envs.events import Items, Step
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.state import ENDED, State
from rackgym.sim.core.arrays import Array


def event_totals(task: SchedulingTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    heads = task.simulator.state.heads.take(slots)
    return {
        "wait_s": Column(
            "Time that jobs lost to waits, restarts and slow runs, times their weights",
            heads["wait_s"],
        ),
        "capacity_gpu_s": Column(
            "Installed GPU time, while counted jobs arrive",
            heads["arriving_s"] * heads["gpu"] / WHOLE,
        ),
        "allocated_gpu_s": Column(
            "Allocated GPU time, while they arrive", heads["allocated_gpu_s"]
        ),
    }


def before_step(task: SchedulingTask, slots: Array) -> tuple[Array, Array, Array]:
    """The time, and the running jobs with their rows."""
    state = task.simulator.state
    rows, places = spans(0 * slots, state.heads["num_running"][slots])
    return state.heads["now_s"][slots], rows, state.running[slots[rows], places]


def after_step(task: SchedulingTask, step: Step) -> dict[str, Column | Items]:
    """Only the action starts or pre-empts a job, and only one that ran can have ended."""
    state, slots, (then_s, running_rows, running) = task.simulator.state, step.slots, step.before
    heads = state.heads.take(slots)
    rows = np.flatnonzero(step.has_acted & (step.actions < state.offers.shape[1]))
    offers = pick(state.offers, slots[rows], step.actions[rows])
    widths = state.kinds["shape"]["num_nodes"][state.jobs["kind"][slots[rows], offers["job"]]]
    owners, places = spans(offers["first_item"] + widths, offers["num_victims"])
    victims = state.plan_items[slots[rows[owners]], places]
    ran_rows, ran = np.append(running_rows, rows), np.append(running, offers["job"])
    has_ended = state.jobs["status"][slots[ran_rows], ran] == ENDED
    return {
        "elapsed_s": Column("Simulated time", heads["now_s"] - then_s),
        "free_gpus": Column("Free GPUs afterwards", heads["gpu_free"] / WHOLE),
        "waiting_jobs": Column("Jobs that wait afterwards, counted or not", heads["num_waiting"]),
        "started": _jobs(
            "Jobs that started or restarted", state, slots, rows, offers["job"], then_s
        ),
        "preempted": _jobs(
            "Jobs that were pre-empted", state, slots, rows[owners], victims, then_s
        ),
        "ended": _jobs("Jobs that ended", state, slots, ran_rows[has_ended], ran[has_ended]),
    }


def _jobs(
    meaning: str, state: State, slots: Array, rows: Array, numbers: Array, at_s: Array | None = None
) -> Items:
    """Without `at_s`, they have ended."""
    is_counted = state.jobs["wait_weight"][slots[rows], numbers] > 0
    rows, numbers = rows[is_counted], numbers[is_counted]
    jobs = pick(state.jobs, slots[rows], numbers)
    age_s = (jobs["since_s"] if at_s is None else at_s[rows]) - jobs["submit_s"]
    columns = {
        "job": Column("Its place among the arrivals", numbers),
        "gpus": Column("Its GPUs, on all its nodes", state.kinds["gpu"][jobs["kind"]] / WHOLE),
        "user": Column("A number for its user", jobs["user"]),
        "weight": Column("The weight of its wait, by its priority", jobs["wait_weight"]),
        "age_s": Column("The time since it was submitted", age_s),
    }
    if at_s is None:
        columns["run_s"] = Column("Its run time, had nothing held it up", jobs["duration_s"])
        columns["wait_s"] = Column("`age_s` less that", (age_s - jobs["duration_s"]).clip(0))
    return Items(meaning, rows, columns)
