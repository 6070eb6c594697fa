"""A supercomputer's jobs and signals as tables in real units."""

import numpy as np

from rackgym.envs.columns import SIGNED, Column, Columns, leading, marked, pick
from rackgym.envs.facility.task import FacilityTask
from rackgym.envs.observers import Table, scalars
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import DAY_S, HOUR_S
from rackgym.sim.facility.state import CARBON, NEVER, PRICE, WEATHER, State


def raw_tables(task: FacilityTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """Nodes are all alike, so they are only counted."""
    state, heads = task.simulator.state, task.simulator.state.heads
    waiting = leading(slots, heads["num_waiting"][slots], obs_rows)
    queued = state.queue[waiting.slots, heads["queue_start"][waiting.slots] + waiting.places]
    meaning = "A waiting job, by its place among the arrivals; oldest first"
    return {
        "actions": _actions(task, slots),
        "scalars": scalars(slots, _scalars(heads.take(slots), state.readings.take(slots, axis=0))),
        "queue": Table(waiting.mask, _waiting_columns(state, waiting.slots, queued, meaning)),
        "running": _running(state, slots, obs_rows),
    }


def _actions(task: FacilityTask, slots: Array) -> Table:
    state, legal = task.simulator.state, marked(slots, task.action_mask[slots])
    is_job = legal.places < state.offered.shape[1]
    numbers = np.where(is_job, state.offered[legal.slots, legal.places * is_job], 0)
    columns = _waiting_columns(state, legal.slots, numbers, "")
    columns = {name: each._replace(values=each.values * is_job) for name, each in columns.items()}
    job = Column("The job that it starts, or -1 to wait", np.where(is_job, numbers, NONE), NONE)
    is_wait = Column("1 for the last action, which starts no job", ~is_job)
    return Table(legal.mask, columns | {"job": job, "is_wait": is_wait})


def _request_columns(jobs: Array) -> Columns:
    return {
        "nodes": Column("Its nodes", jobs["nodes"]),
        "limit_s": Column("Its time limit", jobs["estimate_s"]),
        "peak_kw": Column("The most that it adds to the machine's power", jobs["peak_w"] / 1000),
    }


def _waiting_columns(state: State, slots: Array, numbers: Array, meaning: str) -> Columns:
    jobs = pick(state.jobs, slots, numbers)
    return {
        "job": Column(meaning, numbers),
        **_request_columns(jobs),
        "waited_s": Column(
            "How long it has waited", state.heads["now_s"][slots] - jobs["submit_s"]
        ),
        "priority": Column("Its priority in the log", jobs["priority"], SIGNED),
    }


def _running(state: State, slots: Array, length: int) -> Table:
    running = leading(slots, state.heads["num_running"][slots], length)
    numbers = running.of(state.running)
    jobs = pick(state.jobs, running.slots, numbers)
    columns = {
        "job": Column("A running job, the nearest time limit first", numbers),
        **_request_columns(jobs),
        "age_s": Column(
            "Time since its start", state.heads["now_s"][running.slots] - jobs["start_s"]
        ),
        "power_kw": Column("What it adds now", jobs["added_w"] / 1000, SIGNED),
    }
    return Table(running.mask, columns)


def _scalars(heads: Array, readings: Array) -> Columns:
    has_cap, price, now_s = heads["room_w"] != NEVER, readings[:, PRICE], heads["now_s"]
    return {
        "hour": Column("The time of day", (heads["origin_s"] + now_s) % DAY_S / HOUR_S),
        "nodes": Column("The machine's nodes", heads["num_nodes"]),
        "free_nodes": Column("Its free nodes", heads["free_nodes"]),
        "power_kw": Column("Its IT power", (heads["idle_w"] + heads["added_w"]) / 1000),
        "has_cap": Column("1 if that is capped", has_cap),
        "free_kw": Column(
            "What the cap leaves for more jobs", has_cap * heads["free_w"] / 1000, SIGNED
        ),
        "usd_per_kwh": Column("The price of energy", price["value"], SIGNED),
        "next_usd_per_kwh": Column("The next price", price["next_value"], SIGNED),
        "price_left_s": Column(
            "Time until that, up to a day", np.minimum(price["until_s"] - now_s, DAY_S)
        ),
        "t_per_mwh": Column("Carbon intensity", readings["value"][:, CARBON], SIGNED),
        "wet_bulb_c": Column("Wet-bulb temperature", readings["value"][:, WEATHER], SIGNED),
        "age_limit_s": Column("The wait after which a job is overdue", heads["age_limit_s"]),
        "queue_length": Column("The rows that `queue` would need", heads["num_waiting"]),
        "running_length": Column("The rows that `running` would need", heads["num_running"]),
    }
