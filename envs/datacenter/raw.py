"""A site's loads, their operating points and the plans on offer as tables in real units."""

import numpy as np

from rackgym.envs.columns import SIGNED, Column, Columns, Entries, leading, marked, pick
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.envs.observers import Table, scalars
from rackgym.sim.core.arrays import Array
from rackgym.sim.datacenter.state import KEPT_SHARES, Shared
from rackgym.sim.physics.serving import GPUS_PER_SERVER


def raw_tables(task: DatacenterTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """A load is a model or a pool. `plans[a]` has the point that action a gives each load."""
    shared, state = task.simulator.shared, task.simulator.state
    legal, count = marked(slots, task.action_mask[slots]), len(shared.fleets)
    plans, loads = legal.of(state.plans), leading(slots, count, count)
    is_planned = np.repeat(legal.mask[:, :, None], count, axis=2)
    point = Column("The point that the action gives the load", plans.ravel())
    planned = _point_columns(shared, np.tile(np.arange(count), len(plans)), plans.ravel())
    return {
        "actions": Table(legal.mask, _actions(task, legal, plans, planned)),
        "scalars": scalars(slots, _scalars(task, slots)),
        "loads": Table(loads.mask, _loads(task, loads)),
        "plans": Table(is_planned, {"point": point, **planned}),
    }


def _point_columns(shared: Shared, loads: Array, points: Array) -> Columns:
    is_model = loads < len(shared.models)
    at_models = loads[is_model], points[is_model]
    at_pools = loads[~is_model] - len(shared.models), points[~is_model]

    def either(of_models: Array | float, of_pools: Array | float) -> Array:
        values = np.zeros(len(loads))
        values[is_model], values[~is_model] = of_models, of_pools
        return values

    rungs, caps = shared.points[at_models], shared.caps[at_pools]
    return {
        "gpu_w": Column("A busy GPU's power at it", either(rungs["gpu_power_w"], caps["power_w"])),
        "batch": Column("A model's batch size", either(rungs["batch"], 0)),
        "kept_share": Column(
            "The share of its servers not parked", either(KEPT_SHARES[at_models[1]], 0)
        ),
        "tokens_per_s": Column("The throughput of one replica", either(rungs["tokens_per_s"], 0)),
        "latency_s": Column("Its mean latency", either(rungs["latency_s"], 0)),
        "speed": Column("A pool's speed, from 0 for a pause to 1", either(0, caps["speed"])),
    }


def _actions(task: DatacenterTask, legal: Entries, plans: Array, planned: Columns) -> Columns:
    shared, state = task.simulator.shared, task.simulator.state
    at = {name: column.values.reshape(plans.shape) for name, column in planned.items()}
    loads, count = state.loads.take(legal.slots, axis=0), len(shared.models)
    wanted = state.services["wanted_servers"][legal.slots]
    serving = GPUS_PER_SERVER * np.ceil(wanted * at["kept_share"][:, :count] - 1e-9)
    tokens = serving // shared.models["gpus_per_replica"] * at["tokens_per_s"][:, :count]
    is_in_time = at["latency_s"][:, :count] <= shared.models["deadline_s"]
    busy = np.hstack([serving, loads["gpus"][:, count:]])
    added_w = busy * (at["gpu_w"] - shared.settings[0]["idle_w"])
    return {
        "loads_changed": Column("The loads that it moves", (plans != loads["point"]).sum(axis=1)),
        "added_kw": Column(
            "What the loads would add to the idle site, at their present sizes",
            added_w.sum(axis=1) / 1000,
            SIGNED,
        ),
        "tokens_per_s": Column(
            "What the models would serve in time", (tokens * is_in_time).sum(axis=1)
        ),
        "working_gpus": Column(
            "The pools' busy GPUs times their speed", (busy * at["speed"]).sum(axis=1)
        ),
    }


def _loads(task: DatacenterTask, every: Entries) -> Columns:
    shared, loads = task.simulator.shared, every.of(task.simulator.state.loads)
    deadlines_s = np.append(shared.models["deadline_s"], np.zeros(len(shared.caps)))
    return {
        "is_pool": Column("0 for a model and 1 for a pool", every.places >= len(shared.models)),
        "gpus": Column("Its installed GPUs", shared.fleets["gpus"][every.places]),
        "busy_gpus": Column("GPUs that a model wants, or that a pool's jobs hold", loads["gpus"]),
        "waiting_gpus": Column("GPUs that a pool's waiting jobs ask for", loads["waiting_gpus"]),
        "restart_left_s": Column("Time until a pool works again", loads["restart_left_s"]),
        "deadline_s": Column("A model's latency deadline", deadlines_s[every.places]),
        "point": Column("Its operating point", loads["point"]),
        **_point_columns(shared, every.places, loads["point"]),
    }


def _scalars(task: DatacenterTask, slots: Array) -> Columns:
    state, settings = task.simulator.state, task.simulator.shared.settings[0]
    ticks, meters = state.heads["tick"][slots], state.readings.take(slots)
    now = pick(state.conditions, slots, ticks)
    following = pick(state.conditions, slots, np.minimum(ticks + 1, state.conditions.shape[1] - 1))
    has_feeder = len(task.simulator.shared.monitored) > 0
    budget_kw, min_pu = (
        meters[name] if has_feeder else 0 for name in ("voltage_budget_kw", "min_voltage_pu")
    )
    return {
        "hour": Column("The time of day", task.workload.calendar.hours[ticks]),
        "power_kw": Column("The site's power in the last tick", meters["power_kw"]),
        "cooling_kw": Column("The cooling's part of that", meters["cooling_kw"]),
        "added_kw": Column("The part that the loads' points add", meters["steered_kw"], SIGNED),
        "connection_kw": Column("The size of the connection", settings["connection_kw"]),
        "limit_kw": Column("The limit in the next tick", following["limit_kw"]),
        "announced_limit_kw": Column("The lowest that has been announced", now["announced_kw"]),
        "event_left_s": Column("Time until that is lifted", now["event_left_s"]),
        "has_feeder": Column("1 if voltages matter; else the next two are 0", has_feeder),
        "min_voltage_pu": Column("The lowest voltage", min_pu),
        "voltage_budget_kw": Column(
            "The power at which one would leave the band", budget_kw, SIGNED
        ),
        "usd_per_kwh": Column("The price of energy", now["usd_per_kwh"], SIGNED),
        "t_per_mwh": Column("Carbon intensity", now["t_per_mwh"], SIGNED),
        "wet_bulb_c": Column("Wet-bulb temperature", now["wet_bulb_c"], SIGNED),
    }
