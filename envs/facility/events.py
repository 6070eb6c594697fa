"""What happens in a step of facility-v0, as far as the episode is charged for it."""

from typing import NamedTuple

import numpy as np

from rackgym.envs.columns import Column, Columns, pick, spans
from rackgym.envs.events import Items, Step
from rackgym.envs.facility.task import FacilityTask
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.facility.state import State


class Before(NamedTuple):
    """What a step's lists are found from."""

    now_s: Array
    oldest: Array  # No earlier job has yet to start.
    running: Array  # as `_keys`


def event_totals(task: FacilityTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    heads = task.simulator.state.heads.take(slots)
    return {
        "wait_s": Column("Time that jobs spent waiting, summed", heads["wait_s"]),
        "slowdown": Column("The rise in the sum of the jobs' bounded slowdowns", heads["slowdown"]),
        "busy_node_s": Column("Node time that jobs used", heads["busy_node_s"]),
        "it_kwh": Column("IT energy", heads["it_kwh"]),
        "cooling_kwh": Column("Cooling energy", heads["plant_kwh"]),
        "cost_usd": Column(
            "The cost of IT and cooling energy", heads["it_usd"] + heads["plant_usd"]
        ),
        "co2_t": Column("The emissions of that energy", heads["it_co2_t"] + heads["plant_co2_t"]),
        "overtakes": Column("Starts that could delay an overdue job", heads["overtakes"]),
    }


def before_step(task: FacilityTask, slots: Array) -> Before:
    """What `after_step` needs."""
    state = task.simulator.state
    rows, places = spans(0 * slots, state.heads["num_running"][slots])
    running = _keys(rows, state.running[slots[rows], places])
    return Before(state.heads["now_s"][slots], _oldest(state, slots), running)


def after_step(task: FacilityTask, step: Step) -> dict[str, Column | Items]:
    """Only a job that ran before the step, or started in it, can have ended."""
    state, slots = task.simulator.state, step.slots
    heads, started = state.heads.take(slots), _started(state, step)
    ran = np.union1d(started, step.before.running)
    rows, numbers = ran >> 32, ran & 0xFFFFFFFF
    end_s = state.jobs["start_s"][slots[rows], numbers] + state.jobs["run_s"][slots[rows], numbers]
    return {
        "elapsed_s": Column("Simulated time", heads["now_s"] - step.before.now_s),
        "power_kw": Column("IT power afterwards", (heads["idle_w"] + heads["added_w"]) / 1000),
        "waiting_jobs": Column("Jobs that wait afterwards", heads["counted_waiting"]),
        "full_kw": Column("A constant: IT power at full use", heads["full_w"] / 1000),
        "episode_jobs": Column(
            "A constant: the jobs that the episode counts",
            heads["end_counted"] - heads["first_counted"],
        ),
        "started": _jobs("Jobs that started", state, slots, started),
        "ended": _jobs(
            "Jobs that ended", state, slots, ran[end_s <= heads["now_s"][rows]], have_ended=True
        ),
    }


def _started(state: State, step: Step) -> Array:
    """The chosen job, and overdue ones, which start by themselves once they are the oldest.

    Every job runs for a second at least, so one that an earlier step started just now still ran.
    """
    slots, before = step.slots, step.before
    first = np.where(step.is_first, 0, before.oldest)
    rows, numbers = spans(first, _oldest(state, slots) - first)
    passed, is_first = _keys(rows, numbers), step.is_first[rows]
    start_s = state.jobs["start_s"][slots[rows], numbers]
    is_new = (start_s >= before.now_s[rows]) & ~np.isin(passed, before.running)
    rows = np.flatnonzero(step.has_acted & (step.actions < state.offered.shape[1]))
    chosen = _keys(rows, state.offered[slots[rows], step.actions[rows]])
    return np.union1d(chosen, passed[(is_new | is_first) & (start_s != NONE)])


def _oldest(state: State, slots: Array) -> Array:
    heads = state.heads.take(slots)
    has_queue, oldest = heads["num_waiting"] > 0, heads["next_job"].copy()
    oldest[has_queue] = state.queue[slots[has_queue], heads["queue_start"][has_queue]]
    return np.asarray(oldest)


def _keys(rows: Array, numbers: Array) -> Array:
    return np.asarray((rows << 32) + numbers)


def _jobs(meaning: str, state: State, slots: Array, keys: Array, have_ended: bool = False) -> Items:
    rows, numbers = keys >> 32, keys & 0xFFFFFFFF
    heads = state.heads.take(slots[rows])
    is_counted = (heads["first_counted"] <= numbers) & (numbers < heads["end_counted"])
    rows, numbers = rows[is_counted], numbers[is_counted]
    jobs = pick(state.jobs, slots[rows], numbers)
    columns = {
        "job": Column("Its place among the arrivals", numbers),
        "nodes": Column("Its nodes", jobs["nodes"]),
        "limit_s": Column("Its time limit", jobs["estimate_s"]),
        "wait_s": Column("Its wait", jobs["start_s"] - jobs["submit_s"]),
    }
    if have_ended:
        columns["run_s"] = Column("Its run time", jobs["run_s"])
    return Items(meaning, rows, columns)
