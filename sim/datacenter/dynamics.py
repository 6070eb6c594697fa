"""One tick: models serve, pools train, the plant cools, and the feeder answers with voltages.

A decision follows each tick, and first shows in the next.
"""

import math

import numpy as np

from rackgym.sim.cluster.state import State as Clusters
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.streams import normal
from rackgym.sim.datacenter.pools import WARM_UP_S, busy_gpus, run_pool, waiting_gpus
from rackgym.sim.datacenter.state import KEPT_SHARES, PAUSE, Shared, Site, State, site_at
from rackgym.sim.grid.events import training_w_per_gpu, wanted_replicas
from rackgym.sim.physics.cooling import LIQUID_SHARE, plant_share
from rackgym.sim.physics.power_flow import against_band, solve
from rackgym.sim.physics.serving import (
    GPUS_PER_SERVER,
    draw_power_w,
    power_draw,
    replicas_on,
    serve,
    servers_for,
)

SERVER_NOISE = 0.12
"""The standard deviation of a training server's GPU power, as a share of it."""
_PROBE_KW = 10.0
_MOST_BUDGET = 2.0  # Connections. Any budget above one is no constraint.
_SWING_MEMORY, _UNSTEERED_MEMORY, _POWER_SWING_TICKS = 0.9, 0.75, 60


@kernel
def take_plans(
    shared: Shared, state: State, clusters: Clusters, slots: Array, choices: Array
) -> None:
    """In each unfinished slot, put the chosen one of its `plans` in force and run a tick."""
    for row, slot in enumerate(slots):
        site, num_pools = site_at(state, slot), len(shared.caps)
        if site.head["finished"]:
            continue
        last_kw, changes = site.reading["power_kw"], 0
        for index, load in enumerate(site.loads):
            point = state.plans[slot, choices[row], index]
            changes += load["point"] != point
            load["point"] = point
        site.head["point_changes"] += changes
        begin_tick(shared, site)
        meter_models(shared, site)
        for pool in range(num_pools):
            _train(shared, site, clusters, slot * num_pools + pool, pool)
        if supply(shared, site):
            if site.head["tick"] == 0:
                _measure_drops(shared, site)
            settle(shared, site)
            _follow_meter(site.head, site.reading, last_kw, changes)


@subkernel
def begin_tick(shared: Shared, site: Site) -> None:
    """Move the clock on, and find what the neighbours draw and the models want."""
    settings = shared.settings[0]
    head = site.head
    head["tick"] += 1
    head["time_s"] = head["tick"] * settings["tick_s"]
    now, peaks_kw = site.conditions[head["tick"]], site.peaks_kw
    for phase in range(3):
        for neighbour, peak_kw in enumerate(peaks_kw):
            share = shared.shapes[head["tick"], neighbour]
            site.attached_kw[3 + 3 * neighbour + phase] = peak_kw * share
        site.attached_kw[3 + 3 * len(peaks_kw) + phase] = now["sag_kw"]
    site.reading["limit_kw"], demand_share = now["limit_kw"], _demand_share(shared, site)
    for index, service in enumerate(site.services):
        replicas = round(demand_share * wanted_replicas(service, head["time_s"]))
        service["wanted_servers"] = servers_for(shared.models[index], replicas)
        site.loads[index]["gpus"] = GPUS_PER_SERVER * service["wanted_servers"]


@subkernel
def meter_models(shared: Shared, site: Site) -> None:
    """Begin the reading with the fixed loads, and the models at their points.

    Over a tick the scatter of latency averages out, so each model has its mean.
    """
    head, reading, settings = site.head, site.reading, shared.settings[0]
    reading["training_kw"] = head["training_gpus"] * training_w_per_gpu(settings, head) / 1000
    reading["base_kw"], reading["inference_kw"], reading["steered_kw"] = settings["floor_kw"], 0, 0
    for index, service in enumerate(site.services):
        load, wanted = site.loads[index], service["wanted_servers"]
        service["point"], point = load["point"], shared.points[index, load["point"]]
        serve(shared.models[index], point, service, kept_servers(wanted, load["point"]), 0.0)
        load["lost_gpus"] = load["gpus"] * lost_share(shared, index, wanted, load["point"])
        gpus = GPUS_PER_SERVER * service["servers"]
        reading["base_kw"] -= gpus * settings["idle_w"] / 1000
        reading["steered_kw"] += gpus * (point["gpu_power_w"] - settings["idle_w"]) / 1000
    for phase in range(3):
        draw = power_draw(head["noise_key"], head["time_s"], len(site.services), phase)
        watts = draw_power_w(shared.points, site.services, phase, draw * settings["noise"])
        site.serving_kw[phase] = watts / 1000
        reading["inference_kw"] += watts / 1000


@subkernel
def meter_pool(shared: Shared, site: Site, pool: int, gpus: float) -> None:
    """Add a pool at its point to the reading."""
    reading, point = site.reading, site.loads[len(site.services) + pool]["point"]
    power_w, idle_w = shared.caps[pool, point]["power_w"], shared.settings[0]["idle_w"]
    draw = 0.0 if point == PAUSE else _site_draw(shared, site.head, 1 + pool)
    noise_gpus = draw * SERVER_NOISE * math.sqrt(gpus * GPUS_PER_SERVER)
    reading["training_kw"] += max(gpus + noise_gpus, 0.0) * power_w / 1000
    reading["base_kw"] -= gpus * idle_w / 1000
    reading["steered_kw"] += gpus * (power_w - idle_w) / 1000


@subkernel
def supply(shared: Shared, site: Site) -> bool:
    """Cool the IT power as read, and solve the feeder. False ends the episode: it diverged."""
    settings = shared.settings[0]
    reading, tick = site.reading, site.head["tick"]
    it_kw = reading["inference_kw"] + reading["training_kw"] + reading["base_kw"]
    if settings["has_cooling"]:
        share = plant_share(it_kw / settings["rated_kw"], site.conditions[tick]["wet_bulb_c"])
        reading["cooling_kw"] = LIQUID_SHARE * settings["rated_kw"] * share
    reading["power_kw"] = it_kw + reading["cooling_kw"]
    even_kw = reading["power_kw"] - site.serving_kw[0] - site.serving_kw[1] - site.serving_kw[2]
    for phase in range(3):
        site.attached_kw[phase] = site.serving_kw[phase] + even_kw / 3
    if len(shared.monitored) == 0:
        reading["min_voltage_pu"] = reading["max_voltage_pu"] = np.nan
        return True
    if not solve(
        shared.network, shared.tap_settings[tick], site.attached_kw, site.u, site.voltages
    ):
        site.head["diverged"] = site.head["finished"] = True
        return False
    band = against_band(site.voltages, shared.monitored, settings["low_pu"], settings["high_pu"])
    reading["under_pu"], reading["over_pu"] = band.under_pu, band.over_pu
    reading["min_voltage_pu"], reading["max_voltage_pu"] = band.min_pu, band.max_pu
    return True


@subkernel
def settle(shared: Shared, site: Site) -> None:
    """Add the tick to the episode's totals and logs."""
    tick_s = shared.settings[0]["tick_s"]
    head, reading = site.head, site.reading
    _update_voltage_budget(shared, site)
    reading["tokens_per_s"] = 0.0
    for index, load in enumerate(site.loads):
        load["lost_gpu_s"] += tick_s * load["lost_gpus"]
        if index < len(site.services) and load["gpus"] > 0:
            load["wanted_gpu_s"] += tick_s * load["gpus"]
            wanted = _wanted_tokens_per_s(shared, index, site.services[index]["wanted_servers"])
            reading["tokens_per_s"] += wanted * (1 - load["lost_gpus"] / load["gpus"])
    now, kwh = site.conditions[head["tick"]], reading["power_kw"] * tick_s / HOUR_S
    excess_kw = max(reading["power_kw"] - reading["limit_kw"], 0.0)
    head["tokens"] += tick_s * reading["tokens_per_s"]
    head["violation_pu_s"] += tick_s * (reading["under_pu"] + reading["over_pu"])
    head["excess_kwh"] += excess_kw * tick_s / HOUR_S
    head["breach_s"] += tick_s * (excess_kw > 0 or reading["under_pu"] > 0)
    head["energy_kwh"] += kwh
    head["cooling_kwh"] += reading["cooling_kw"] * tick_s / HOUR_S
    head["cost_usd"] += kwh * now["usd_per_kwh"]
    head["co2_t"] += kwh * now["t_per_mwh"] / 1000
    head["finished"] = head["tick"] + 1 == len(site.conditions)
    if len(site.reading_log):
        site.reading_log[head["tick"]] = reading
        for index, load in enumerate(site.loads):
            site.load_log[head["tick"], index] = load


@subkernel
def kept_servers(wanted: int, point: int) -> int:
    """Those of a model's `wanted` servers that its point does not park."""
    return math.ceil(float(wanted * KEPT_SHARES[point]) - 1e-9)


@subkernel
def lost_share(shared: Shared, model: int, wanted: int, point: int) -> float:
    """Of the tokens of `wanted` servers at the best batch size: those not served in time."""
    if wanted == 0 or shared.points[model, point]["latency_s"] > shared.models[model]["deadline_s"]:
        return 1.0
    replicas = replicas_on(shared.models[model], kept_servers(wanted, point))
    served = replicas * shared.points[model, point]["tokens_per_s"]
    return float(max(1 - served / _wanted_tokens_per_s(shared, model, wanted), 0.0))


@subkernel
def _wanted_tokens_per_s(shared: Shared, model: int, servers: int) -> float:
    best = shared.points[model, shared.fleets[model]["best"]]
    return float(replicas_on(shared.models[model], servers) * best["tokens_per_s"])


@subkernel
def _site_draw(shared: Shared, head: Record, purpose: int) -> float:
    """Purpose 0 is the demand, and the rest are the pools. The models' draws count upwards."""
    if not shared.settings[0]["noise"]:
        return 0.0
    return normal(head["noise_key"], -1 - head["tick"] * (1 + len(shared.caps)) - purpose)


@subkernel
def _demand_share(shared: Shared, site: Site) -> float:
    head, settings = site.head, shared.settings[0]
    memory = settings["demand_memory"] if head["tick"] else 0.0
    fresh = settings["demand_noise"] * math.sqrt(1 - memory**2) * _site_draw(shared, head, 0)
    head["demand_noise"] = memory * head["demand_noise"] + fresh
    share = site.conditions[head["tick"]]["demand_share"] * (1 + head["demand_noise"])
    return float(min(max(share, 0.0), 1.0))


@subkernel
def _train(shared: Shared, site: Site, clusters: Clusters, cluster: int, pool: int) -> None:
    """Delayed GPUs are those that wait, and the share of busy ones that the speed falls short."""
    settings, load = shared.settings[0], site.loads[len(site.services) + pool]
    cap, tick_s = shared.caps[pool, load["point"]], float(settings["tick_s"])
    stalled_s = min(load["restart_left_s"], tick_s)
    is_paused = load["point"] == PAUSE
    load["restart_left_s"] = (
        settings["restart_s"] if is_paused else load["restart_left_s"] - stalled_s
    )
    now_s, busy_gpu_s, delayed_gpu_s = float(WARM_UP_S + site.head["time_s"]), 0.0, 0.0
    for to_s, speed in ((now_s + stalled_s, 0.0), (now_s + tick_s, cap["speed"])):
        if to_s > now_s:
            busy, waiting, arrived = run_pool(clusters, cluster, now_s, to_s, speed)
            now_s, busy_gpu_s = to_s, busy_gpu_s + busy
            delayed_gpu_s += waiting + busy * (1 - speed)
            site.head["arrived_gpus"] += arrived
    head = clusters.heads[cluster]
    load["gpus"], load["waiting_gpus"] = busy_gpus(head), waiting_gpus(head)
    load["lost_gpus"] = delayed_gpu_s / tick_s
    meter_pool(shared, site, pool, busy_gpu_s / tick_s)


@subkernel
def _measure_drops(shared: Shared, site: Site) -> None:
    """By a small extra load, even over the phases."""
    if len(shared.monitored) == 0:
        return
    for part in range(len(site.u)):
        shared.probe_u[part] = site.u[part]
    for phase in range(3):
        site.attached_kw[phase] += _PROBE_KW / 3
    solve(shared.network, shared.tap_settings[0], site.attached_kw, shared.probe_u, shared.probe_v)
    for phase in range(3):
        site.attached_kw[phase] -= _PROBE_KW / 3
    for row, node in enumerate(shared.monitored):
        site.drops_pu_per_kw[row] = (site.voltages[node] - shared.probe_v[node]) / _PROBE_KW


@subkernel
def unsteered_kw(reading: Record) -> float:
    """The part of the last meter reading that no point changes."""
    return float(reading["power_kw"] - reading["steered_kw"])


@subkernel
def _follow_meter(head: Record, reading: Record, last_kw: float, changes: int) -> None:
    """Learn how far a reading can be trusted."""
    memory = _UNSTEERED_MEMORY if head["tick"] else 0.0
    head["usual_unsteered_kw"] += (1 - memory) * (
        unsteered_kw(reading) - head["usual_unsteered_kw"]
    )
    if head["tick"] and not changes:
        head["steady_ticks"] += 1
        surprise_kw = abs(reading["power_kw"] - last_kw) - head["power_swing_kw"]
        head["power_swing_kw"] += surprise_kw / min(head["steady_ticks"], _POWER_SWING_TICKS)


@subkernel
def _update_voltage_budget(shared: Shared, site: Site) -> None:
    head, reading, settings = site.head, site.reading, shared.settings[0]
    budget_kw = _MOST_BUDGET * settings["connection_kw"]
    for row, node in enumerate(shared.monitored):
        if site.drops_pu_per_kw[row] > 0:
            room_kw = (site.voltages[node] - settings["low_pu"]) / site.drops_pu_per_kw[row]
            budget_kw = min(budget_kw, max(reading["power_kw"] + room_kw, 0.0))
    change_kw = budget_kw - reading["voltage_budget_kw"] if head["tick"] else 0.0
    head["budget_swing_kw"] += (1 - _SWING_MEMORY) * (abs(change_kw) - head["budget_swing_kw"])
    head["budget_change_kw"], reading["voltage_budget_kw"] = change_kw, budget_kw
