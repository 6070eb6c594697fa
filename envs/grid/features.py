"""What a learner sees. Like OFO, it knows the fits and the sensitivities, not the true plant.

Every feature is a share, a ratio or a squashed voltage, so none grows with the feeder or fleet.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.grid.forecast import Extra, Swing, added_violation, forecast
from rackgym.envs.grid.gains import Reward, compressed, compressed_net, prices_per_w, service_gains
from rackgym.envs.grid.shortlists import Shortlists, Swings, new_shortlists, shortlist
from rackgym.envs.scaling import squash
from rackgym.envs.task import feature_record
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.core.transpose import SIDE, write_tile
from rackgym.sim.grid.state import RECENT_TICKS, Shared, Site, State, prefetch_site, site_at
from rackgym.sim.physics.profiles import LOWEST_LOG2, NUM_RUNGS
from rackgym.sim.simd import WIDTH, Floats, gather, if_less, lesser, load, spread, store

CANDIDATE_FEATURES = {
    "rung": "log2(batch size / 8) / 6: 0 for batch 8, up to 1 for batch 512",
    "is_current": "1 for the batch size in force",
    "rungs_moved": "Doublings or halvings from the batch size in force",
    "token_share": "The model's tokens at this size, over those at 512",
    "token_gain": "The change in tokens, over the initial fleet's at 512; squashed at 0.1",
    "efficiency": "log10 of the tokens/s that one more watt buys at this size",
    "fitted_latency": "The latency at this size by the model's fitted curve, over the deadline; "
    "at most 3",
    "observed_latency": "The model's last latency, over the deadline; at most 3",
    "expected_latency": "The model's last latency over the deadline, times the fitted latency at "
    "this size over that at the present one; at most 3",
    "voltage_change": "The predicted change in the lowest voltage, squashed at 0.003 pu. "
    "Predictions add the fitted change in power times the voltages' sensitivity",
    "low_margin": "The predicted lowest voltage (see `voltage_change`) above the band's bottom, "
    "squashed at 0.01 pu",
    "worst_low_margin": "As `low_margin` in the worst of the last 20 s, but squashed at 0.003 pu",
    "high_margin": "The predicted highest voltage (see `voltage_change`) below the band's top, "
    "squashed at 0.01 pu",
    "violation_change": "The predicted change (see `voltage_change`) in violation, summed over "
    "the nodes; squashed at 0.003 pu",
    "joint_low_margin": "`low_margin` with every model at this size",
    "late_share": "The model's seconds over its deadline at this size so far, over 20 plus all its "
    "seconds at this size",
    "service_gain": "The change x in a second's reward for tokens and deadlines, with "
    "`late_share` as the chance of missing the deadline; compressed as sign(x) ((1 + abs(x) / "
    "0.002)^0.25 - 1)",
    "own_gain": "`service_gain`, with the cost of the predicted change in violation taken from x "
    "before it is compressed. For that, all voltages are shifted so that the lowest is at its "
    "mean of the last 20 s. They are taken to vary evenly, by 2 of its standard deviations plus "
    "0.0001 pu to either side",
    "shared_gain": "Like `own_gain`, as if all servers changed their power as this model's do, "
    "and the model paid its servers' share of the violation. It uses the mean of the last 5 s",
    "trade_gain": "`service_gain`, with the change in fitted power priced before it is compressed. "
    "A watt more costs the least that any model would lose for each watt by halving its batch, and "
    "a watt less earns the most that any would gain by doubling it; both at least 0",
}
CONTEXT_FEATURES = {
    "present_low_margin": "The lowest voltage above the band's bottom, squashed at 0.01 pu",
    "present_high_margin": "The highest voltage below the band's top, squashed at 0.01 pu",
    "mean_low_margin": "The lowest voltage above the band's bottom, averaged over the last 20 s "
    "as if the batch sizes had been as now; squashed at 0.01 pu",
    "trend": "The margin of `mean_low_margin` in the last 5 s, less that in the last 20 s; "
    "squashed at 0.003 pu",
    "volatility": "The standard deviation of the margin of `mean_low_margin`, squashed at 0.003 pu",
    "smallest_low_margin": "`low_margin` with every model at batch 8",
    "largest_low_margin": "`low_margin` with every model at batch 512",
    "fleet_token_share": "Tokens now, over those of the present replicas at 512",
    "fleet_size": "The present replicas' tokens at 512, over the initial ones'",
}
_ROWS = record_type(**dict.fromkeys(CANDIDATE_FEATURES, (np.float32, WIDTH)))
_CONTEXT = feature_record(CONTEXT_FEATURES)
_MARGIN_PU, _CHANGE_PU, _TOKEN_GAIN = 0.01, 0.003, 0.1
_LARGEST_RATIO = 3.0
_TREND_TICKS = 5
_DEVIATIONS, _LEAST_REACH_PU = 2.0, 1e-4
_NUM_FEATURES = len(CANDIDATE_FEATURES)
_CURVES = ("log2_batch", "tokens_per_s", "fitted_power_w", "fitted_latency_s")
_LADDER = record_type(**dict.fromkeys(_CURVES, (np.float64, WIDTH)))


class Workspace(NamedTuple):
    """What `observe` needs besides the simulator's arrays."""

    reward: Reward
    ladders: Array  # Each model's curves, ready to load as `Floats`.
    rows: Array  # Each model's features, with a lane for each rung. Some never change.
    rungs: Array
    gains: Array  # Scratch space: [model, lane].
    nodes: Shortlists  # Scratch space.


def new_workspace(shared: Shared, reward: Reward) -> Workspace:
    """For one task."""
    lanes = shared.points[:, np.minimum(np.arange(WIDTH), NUM_RUNGS - 1)]
    ladders = np.zeros(len(lanes), _LADDER)
    for name in _CURVES:
        ladders[name] = lanes[name]
    rows = _new_rows(lanes, shared.models["deadline_s"])
    nodes = new_shortlists(len(shared.monitored))
    rungs = np.arange(NUM_RUNGS, dtype=np.uint32)
    return Workspace(reward, ladders, rows, rungs, np.zeros(lanes.shape), nodes)


def _new_rows(points: Array, deadlines_s: Array) -> Array:
    rows = np.zeros(len(points), _ROWS)
    token_share = points["tokens_per_s"] / points["tokens_per_s"][:, -1:]
    latency = points["fitted_latency_s"] / deadlines_s[:, None]
    rows["rung"] = (points["log2_batch"] - LOWEST_LOG2) / (NUM_RUNGS - 1)
    rows["token_share"] = np.minimum(token_share, _LARGEST_RATIO)
    rows["efficiency"] = points["log10_tokens_per_watt"]
    rows["fitted_latency"] = np.minimum(latency, _LARGEST_RATIO)
    return rows


class _Past(NamedTuple):
    """The recent lowest voltages, less the present one."""

    mean_pu: float
    worst_pu: float
    trend_pu: float
    deviation_pu: float


@kernel
def observe(
    shared: Shared,
    state: State,
    work: Workspace,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Write the slots' features. A model's rungs are worked out side by side, as `Floats`."""
    contexts = context.view(_CONTEXT)[..., 0]
    mask.fill(1)
    for row, slot in enumerate(slots):
        if row + 1 < len(slots):
            prefetch_site(state, slots[row + 1])
            prefetch(state.recent[slots[row + 1]])
            prefetch(state.sensitivities[slots[row + 1]])
        site, sensitivities = site_at(state, slot), state.sensitivities[slot]
        past = _look_back(site.head, state.recent[slot], sensitivities)
        _describe_sizes(shared, site, state.lateness[slot], work)
        _describe_effects(shared, site, sensitivities, past, work)
        _describe_context(shared, site, past, work.reward, work.rows[0], contexts[row])
        for index in range(len(work.rows)):
            columns, out = work.rows[index : index + 1].view(np.float32), candidates[row, index]
            for first in range(0, _NUM_FEATURES, SIDE):
                write_tile(columns, min(first, _NUM_FEATURES - SIDE), work.rungs, out)


@subkernel
def _describe_sizes(shared: Shared, site: Site, lateness: Array, work: Workspace) -> None:
    """The features that depend on neither the feeder nor other models. Fills `work.gains`."""
    for index, service in enumerate(site.services):
        points, ladder, out = shared.points[index], work.ladders[index], work.rows[index]
        current = points[service["point"]]
        moved = abs(gather(ladder["log2_batch"]) - current["log2_batch"])
        out["is_current"], out["rungs_moved"] = if_less(0.0, moved, 0.0, 1.0), moved
        tokens_per_s, latency_s = gather(ladder["tokens_per_s"]), gather(ladder["fitted_latency_s"])
        tokens = service["replicas"] * (tokens_per_s - current["tokens_per_s"])
        deadline_s = shared.models[index]["deadline_s"]
        observed = service["latency_s"] / deadline_s if service["replicas"] else 0.0
        gains, late = service_gains(work.reward, service, points, tokens_per_s, lateness[index])
        store(work.gains[index], 0, gains)
        out["token_gain"] = squash(tokens, _TOKEN_GAIN * work.reward.full_tokens_per_s)
        out["observed_latency"] = spread(min(observed, _LARGEST_RATIO))
        out["expected_latency"] = _ratios(observed * latency_s, current["fitted_latency_s"])
        out["late_share"] = late


@subkernel
def _describe_effects(
    shared: Shared, site: Site, sensitivities: Array, past: _Past, work: Workspace
) -> None:
    """The features that follow from a change in power."""
    settings, weight, servers = shared.settings[0], work.reward.violation_weight, 0
    for service in site.services:
        servers += service["servers"]
    reach_pu = _DEVIATIONS * past.deviation_pu + _LEAST_REACH_PU
    swings = Swings(Swing(past.mean_pu, reach_pu), Swing(past.mean_pu + past.trend_pu, reach_pu))
    nodes = shortlist(shared, site, sensitivities, servers, swings, work.nodes)
    buying, selling = prices_per_w(shared, site, work.gains)
    joint = Extra(spread(0.0), spread(0.0), spread(0.0))
    for index, service in enumerate(site.services):
        out, gains = work.rows[index], load(work.gains[index], 0)
        a, b, c = extra = _extra_kw(service, shared.points[index], work.ladders[index])
        joint = Extra(joint.a + a, joint.b + b, joint.c + c)
        _describe_voltages(settings, site.head, past, nodes.extreme, extra, out)
        alone, times = compressed(gains), max(servers, 1) / max(service["servers"], 1)
        traded = 1000 * (a + b + c) * if_less(0.0, a + b + c, buying, selling)
        out["service_gain"] = alone
        out["trade_gain"] = compressed(gains - traded)
        own = added_violation(settings, nodes.own, swings.own, extra)
        out["own_gain"] = compressed_net(gains, weight * own, alone)
        on_all = Extra(times * a, times * b, times * c)
        alike = added_violation(settings, nodes.alike, swings.alike, on_all)
        out["shared_gain"] = compressed_net(gains, weight / times * alike, alone)
    joint_pu, _, _ = forecast(settings, nodes.extreme, joint)
    joint_margin = squash(joint_pu - settings["low_pu"], _MARGIN_PU)
    for index in range(len(site.services)):
        work.rows[index]["joint_low_margin"] = joint_margin


@subkernel
def _describe_voltages(
    settings: Record, head: Record, past: _Past, nodes: Array, extra: Extra, out: Record
) -> None:
    min_pu, max_pu, violation_pu = forecast(settings, nodes, extra)
    low_pu, change_pu = settings["low_pu"], min_pu - head["min_pu"]
    worst_margin_pu = head["min_pu"] + past.worst_pu + change_pu - low_pu
    out["voltage_change"] = squash(change_pu, _CHANGE_PU)
    out["low_margin"] = squash(min_pu - low_pu, _MARGIN_PU)
    out["worst_low_margin"] = squash(worst_margin_pu, _CHANGE_PU)
    out["high_margin"] = squash(settings["high_pu"] - max_pu, _MARGIN_PU)
    out["violation_change"] = squash(violation_pu - head["violation_pu"], _CHANGE_PU)


@subkernel
def _describe_context(
    shared: Shared, site: Site, past: _Past, reward: Reward, rungs: Record, out: Record
) -> None:
    """`rungs` are any model's finished rows."""
    head, low_pu, capacity = site.head, shared.settings[0]["low_pu"], 0.0
    for index, service in enumerate(site.services):
        capacity += service["replicas"] * shared.points[index, NUM_RUNGS - 1]["tokens_per_s"]
    out["present_low_margin"] = squash(head["min_pu"] - low_pu, _MARGIN_PU)
    out["present_high_margin"] = squash(shared.settings[0]["high_pu"] - head["max_pu"], _MARGIN_PU)
    out["mean_low_margin"] = squash(head["min_pu"] + past.mean_pu - low_pu, _MARGIN_PU)
    out["trend"] = squash(past.trend_pu, _CHANGE_PU)
    out["volatility"] = squash(past.deviation_pu, _CHANGE_PU)
    out["smallest_low_margin"] = rungs["joint_low_margin"][0]
    out["largest_low_margin"] = rungs["joint_low_margin"][NUM_RUNGS - 1]
    out["fleet_token_share"] = _ratio(head["tokens_per_s"], capacity)
    out["fleet_size"] = _ratio(capacity, reward.full_tokens_per_s)


@subkernel
def _extra_kw(service: Record, points: Array, ladder: Record) -> Extra:
    """What each rung would add."""
    watts = gather(ladder["fitted_power_w"]) - points[service["point"]]["fitted_power_w"]
    replicas = service["phase_replicas"]
    return Extra(replicas[0] / 1000 * watts, replicas[1] / 1000 * watts, replicas[2] / 1000 * watts)


@subkernel
def _look_back(head: Record, recent: Array, sensitivities: Array) -> _Past:
    """Each tick is corrected for its inference power, leaving what the controller did not cause."""
    place = head["time_s"] % RECENT_TICKS
    now, slopes = recent[place], sensitivities[head["lowest_node"]]
    count = min(head["time_s"] + 1, RECENT_TICKS)
    total, squares, least, latest = 0.0, 0.0, 0.0, 0.0
    for age in range(count):
        past = recent[place - age]  # A negative index counts from the end.
        offset = past["min_pu"] - now["min_pu"]
        for phase in range(3):
            offset += slopes[phase] * (now["fitted_kw"][phase] - past["fitted_kw"][phase])
        total, squares, least = total + offset, squares + offset * offset, min(least, offset)
        if age < _TREND_TICKS:
            latest = total / (age + 1)
    mean = total / count
    return _Past(mean, least, latest - mean, math.sqrt(max(squares / count - mean * mean, 0.0)))


@subkernel
def _ratio(value: float, whole: float) -> float:
    return min(value / whole, _LARGEST_RATIO) if whole > 0 else 0.0


@subkernel
def _ratios(values: Floats, whole: float) -> Floats:
    return lesser(values / whole, _LARGEST_RATIO) if whole > 0 else spread(0.0)
