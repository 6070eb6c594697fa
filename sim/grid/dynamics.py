"""One tick: the datacenter draws power, the feeder answers with voltages, and both are scored.

A decision follows the tick at time t, and first shows in the tick at t + 1.
"""

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.grid.datacenter import draw_power, serve_models
from rackgym.sim.grid.state import RECENT_TICKS, Shared, Site, State, prefetch_site, site_at
from rackgym.sim.physics.power_flow import against_band, solve

KEEP = NONE
"""In place of a rung: leave the batch size as it is, even if it is not on the ladder."""


@subkernel
def draw_loads(shared: Shared, state: State, slot: int, time_s: int, is_seen: bool) -> None:
    """Begin the tick at `time_s`. Unless it `is_seen`, no one will read its latencies."""
    site, attached_kw = site_at(state, slot), state.attached_kw[slot]
    site.head["time_s"] = time_s
    serve_models(shared, site, state.lateness[slot], is_seen)
    draw_power(shared, site, attached_kw, state.recent[slot, time_s % RECENT_TICKS]["fitted_kw"])
    for neighbour, peak_kw in enumerate(state.peaks_kw[slot]):
        for phase in range(3):
            attached_kw[3 + 3 * neighbour + phase] = peak_kw * shared.shapes[time_s, neighbour]


@subkernel
def answer_loads(shared: Shared, state: State, slot: int) -> bool:
    """Solve for the voltages and score them. False, and the episode is over, if that diverges."""
    site, attached_kw = site_at(state, slot), state.attached_kw[slot]
    head = site.head
    if not solve(shared.network, head["tap_setting"], attached_kw, state.u[slot], site.voltages):
        head["diverged"] = head["finished"] = True
        return False
    _score_voltages(shared, site)
    state.recent[slot, head["time_s"] % RECENT_TICKS]["min_pu"] = head["min_pu"]
    return True


@subkernel
def move_taps(shared: Shared, head: Record) -> None:
    """End a tick."""
    changes_s = shared.tap_times_s
    while head["tap_setting"] < len(changes_s) and changes_s[head["tap_setting"]] <= head["time_s"]:
        head["tap_setting"] += 1


@subkernel
def decide(shared: Shared, state: State, slot: int, rungs: Array) -> None:
    """Set each model's batch size, and run to the next decision. The first follows tick 0."""
    head, settings, is_logged = state.heads[slot], shared.settings[0], state.tick_log.shape[1] > 0
    next_decision_s = head["time_s"] + settings["control_period_s"] if head["time_s"] >= 0 else 0
    if head["time_s"] + 1 < settings["duration_s"]:
        _set_batches(shared, site_at(state, slot), rungs)
    last_s = min(next_decision_s, settings["duration_s"] - 1)
    for time_s in range(head["time_s"] + 1, last_s + 1):
        draw_loads(shared, state, slot, time_s, is_logged or time_s == last_s)
        if not answer_loads(shared, state, slot):
            return
        if is_logged:
            _log(shared, state, slot)
        move_taps(shared, head)
    head["finished"] = next_decision_s >= settings["duration_s"]


@kernel
def take_decisions(shared: Shared, state: State, slots: Array, rungs: Array) -> None:
    """Decide in each slot that has not finished."""
    for row, slot in enumerate(slots):
        if row + 1 < len(slots):
            prefetch_site(state, slots[row + 1])
            prefetch(state.u[slots[row + 1]])
        if not state.heads[slot]["finished"]:
            decide(shared, state, slot, rungs[row])


@kernel
def measure_sensitivities(
    shared: Shared, state: State, slot: int, probe_kw: float, out: Array
) -> None:
    """Write [monitored node, phase]: how voltage follows the datacenter's power, in pu per kW."""
    head, attached_kw, u = state.heads[slot], state.attached_kw[slot], shared.probe_u
    for part in range(len(u)):
        u[part] = state.u[slot, part]
    converged = solve(shared.network, head["tap_setting"], attached_kw, u, shared.probe_v[0])
    for phase in range(3):
        drawn_kw = attached_kw[phase]
        attached_kw[phase] += probe_kw
        converged &= solve(shared.network, head["tap_setting"], attached_kw, u, shared.probe_v[1])
        attached_kw[phase] = drawn_kw
        for row, node in enumerate(shared.monitored):
            out[row, phase] = (shared.probe_v[1, node] - shared.probe_v[0, node]) / probe_kw
    if not converged:
        head["diverged"] = head["finished"] = True


@subkernel
def _set_batches(shared: Shared, site: Site, rungs: Array) -> None:
    for index, service in enumerate(site.services):
        rung, points = rungs[index], shared.points[index]
        if rung != KEEP and rung != service["point"]:
            moved = points[rung]["log2_batch"] - points[service["point"]]["log2_batch"]
            site.head["batch_changes"] += 1
            site.head["rungs_moved"] += abs(moved)
            service["point"] = rung


@subkernel
def _score_voltages(shared: Shared, site: Site) -> None:
    head, settings = site.head, shared.settings[0]
    now = against_band(site.voltages, shared.monitored, settings["low_pu"], settings["high_pu"])
    head["min_pu"], head["lowest_node"] = now.min_pu, now.lowest
    head["max_pu"], head["highest_node"] = now.max_pu, now.highest
    head["violation_pu"] = now.under_pu + now.over_pu
    head["under_pu_s"] += now.under_pu
    head["over_pu_s"] += now.over_pu
    head["violation_time_s"] += head["violation_pu"] > 0
    head["lowest_pu"] = min(head["lowest_pu"], now.min_pu)
    head["highest_pu"] = max(head["highest_pu"], now.max_pu)


@subkernel
def _log(shared: Shared, state: State, slot: int) -> None:
    site = site_at(state, slot)
    time_s = site.head["time_s"]
    entry = state.tick_log[slot, time_s]
    entry["tokens_per_s"] = site.head["tokens_per_s"]
    for phase in range(3):
        entry["power_kw"][phase] = state.attached_kw[slot, phase]
    for index, service in enumerate(site.services):
        logged = state.service_log[slot, time_s, index]
        logged["batch"] = shared.points[index, service["point"]]["batch"]
        logged["replicas"], logged["latency_s"] = service["replicas"], service["latency_s"]
    for node, voltage in enumerate(site.voltages):
        state.voltage_log[slot, time_s, node] = voltage
