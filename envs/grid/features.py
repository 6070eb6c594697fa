"""What a learner sees. Like OFO, it knows the fits and the sensitivities, not the true plant.

Every feature is a share, a ratio or a squashed voltage, so none grows with the feeder or fleet.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import squash
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.grid.state import RECENT_TICKS, Shared, Site, State, site_at
from rackgym.sim.physics.power_flow import against_band
from rackgym.sim.physics.profiles import LOWEST_LOG2, NUM_RUNGS
from rackgym.sim.physics.serving import phase_share
from rackgym.sim.simd import (
    Floats,
    all_less,
    gather,
    greater,
    if_less,
    lesser,
    root,
    scatter,
    spread,
)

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
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)
_MARGIN_PU, _CHANGE_PU, _TOKEN_GAIN = 0.01, 0.003, 0.1
_LARGEST_RATIO = 3.0
_TREND_TICKS = 5
_BENEFIT_OF_DOUBT_S, _SMALL_GAIN = 20.0, 0.002
_DEVIATIONS, _LEAST_REACH_PU = 2.0, 1e-4


class Reward(NamedTuple):
    """What a second pays. The weights are the options of the same names."""

    full_tokens_per_s: float
    token_weight: float
    violation_weight: float
    slo_weight: float


class _Swing(NamedTuple):
    """How voltages are taken to vary: evenly, within `reach_pu` of the present plus `shift_pu`."""

    shift_pu: float
    reach_pu: float


@kernel
def observe(
    shared: Shared,
    state: State,
    reward: Reward,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Write the slots' features. A model's rungs are worked out side by side, as `Floats`."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    low_pu, high_pu = shared.settings[0]["low_pu"], shared.settings[0]["high_pu"]
    full_tokens_per_s = reward.full_tokens_per_s
    mask.fill(1)
    for row, slot in enumerate(slots):
        site = site_at(state, slot)
        head, sensitivities = site.head, state.sensitivities[slot]
        under_pu, over_pu, _, _, _ = against_band(site.voltages, shared.monitored, low_pu, high_pu)
        mean, worst, trend, deviation = _look_back(head, state.recent[slot], sensitivities)
        capacity, joint_a, joint_b, joint_c = 0.0, spread(0.0), spread(0.0), spread(0.0)
        for index, service in enumerate(site.services):
            points, out = shared.points[index], rows[row, index]
            capacity += service["replicas"] * points[NUM_RUNGS - 1]["tokens_per_s"]
            _describe_sizes(shared.models[index], service, points, full_tokens_per_s, out)
            a, b, c = _extra_kw(service, points)
            joint_a, joint_b, joint_c = joint_a + a, joint_b + b, joint_c + c
            min_pu, max_pu, violation_pu = _forecast(shared, site, sensitivities, a, b, c)
            change_pu = min_pu - head["min_pu"]
            scatter(out["voltage_change"], squash(change_pu, _CHANGE_PU))
            scatter(out["low_margin"], squash(min_pu - low_pu, _MARGIN_PU))
            scatter(
                out["worst_low_margin"],
                squash(head["min_pu"] + worst + change_pu - low_pu, _CHANGE_PU),
            )
            scatter(out["high_margin"], squash(high_pu - max_pu, _MARGIN_PU))
            scatter(
                out["violation_change"], squash(violation_pu - (under_pu + over_pu), _CHANGE_PU)
            )
        reach_pu = _DEVIATIONS * deviation + _LEAST_REACH_PU
        swings = _Swing(mean, reach_pu), _Swing(mean + trend, reach_pu)
        _describe_gains(shared, state, slot, reward, swings, rows[row])
        joint_pu, _, _ = _forecast(shared, site, sensitivities, joint_a, joint_b, joint_c)
        joint_margin = squash(joint_pu - low_pu, _MARGIN_PU)
        for index in range(len(site.services)):
            scatter(rows[row, index]["joint_low_margin"], joint_margin)
        site_out = contexts[row]
        site_out["present_low_margin"] = squash(head["min_pu"] - low_pu, _MARGIN_PU)
        site_out["present_high_margin"] = squash(high_pu - head["max_pu"], _MARGIN_PU)
        site_out["mean_low_margin"] = squash(head["min_pu"] + mean - low_pu, _MARGIN_PU)
        site_out["trend"] = squash(trend, _CHANGE_PU)
        site_out["volatility"] = squash(deviation, _CHANGE_PU)
        site_out["smallest_low_margin"] = rows[row, 0, 0]["joint_low_margin"]
        site_out["largest_low_margin"] = rows[row, 0, NUM_RUNGS - 1]["joint_low_margin"]
        site_out["fleet_token_share"] = _ratio(head["tokens_per_s"], capacity)
        site_out["fleet_size"] = _ratio(capacity, full_tokens_per_s)


@subkernel
def _describe_sizes(
    model: Record, service: Record, points: Array, full_tokens_per_s: float, out: Array
) -> None:
    """The features that do not depend on the feeder."""
    current, largest = points[service["point"]], points[NUM_RUNGS - 1]
    log2_batch, tokens_per_s = gather(points["log2_batch"]), gather(points["tokens_per_s"])
    latency_s, moved = gather(points["fitted_latency_s"]), abs(log2_batch - current["log2_batch"])
    gain = service["replicas"] * (tokens_per_s - current["tokens_per_s"])
    observed = service["latency_s"] / model["deadline_s"] if service["replicas"] else 0.0
    scatter(out["rung"], (log2_batch - LOWEST_LOG2) / (NUM_RUNGS - 1))
    scatter(out["is_current"], if_less(0.0, moved, 0.0, 1.0))
    scatter(out["rungs_moved"], moved)
    scatter(out["token_share"], _ratios(tokens_per_s, largest["tokens_per_s"]))
    scatter(out["token_gain"], squash(gain, _TOKEN_GAIN * full_tokens_per_s))
    scatter(out["efficiency"], gather(points["log10_tokens_per_watt"]))
    scatter(out["fitted_latency"], _ratios(latency_s, model["deadline_s"]))
    scatter(out["observed_latency"], min(observed, _LARGEST_RATIO))
    scatter(out["expected_latency"], _ratios(observed * latency_s, current["fitted_latency_s"]))


@subkernel
def _describe_gains(
    shared: Shared,
    state: State,
    slot: int,
    reward: Reward,
    swings: tuple[_Swing, _Swing],
    rows: Array,
) -> None:
    """In the reward's units, which mean the same whatever the number of nodes or replicas."""
    site, sensitivities, servers = site_at(state, slot), state.sensitivities[slot], 0
    buying, selling = _prices_per_w(shared, site, state.lateness[slot], reward)
    for service in site.services:
        servers += service["servers"]
    for index, service in enumerate(site.services):
        points, lateness, out = shared.points[index], state.lateness[slot, index], rows[index]
        late = gather(lateness["late_s"]) / (gather(lateness["served_s"]) + _BENEFIT_OF_DOUBT_S)
        gain = _pay(reward, service["replicas"] * gather(points["tokens_per_s"]), late)
        gain = gain - _pay_at(reward, service, points, lateness, service["point"])
        a, b, c = _extra_kw(service, points)
        traded = 1000 * (a + b + c) * if_less(0.0, a + b + c, buying, selling)
        times = max(servers, 1) / max(service["servers"], 1)
        own = _added_violation(shared, site, sensitivities, swings[0], a, b, c)
        alike = _added_violation(
            shared, site, sensitivities, swings[1], times * a, times * b, times * c
        )
        scatter(out["late_share"], late)
        scatter(out["service_gain"], _compressed(gain))
        scatter(out["trade_gain"], _compressed(gain - traded))
        scatter(out["own_gain"], _compressed(gain - reward.violation_weight * own))
        scatter(out["shared_gain"], _compressed(gain - reward.violation_weight / times * alike))


@subkernel
def _prices_per_w(
    shared: Shared, site: Site, lateness: Array, reward: Reward
) -> tuple[float, float]:
    """The least at which a model would give up power, and the most that one would pay for it."""
    least, most = np.inf, 0.0
    for index, service in enumerate(site.services):
        points, late, now = shared.points[index], lateness[index], service["point"]
        for rung in range(max(now - 1, 0), min(now + 2, NUM_RUNGS) * (now < NUM_RUNGS)):
            watts = service["replicas"] * (
                points[rung]["fitted_power_w"] - points[now]["fitted_power_w"]
            )
            gain = _pay_at(reward, service, points, late, rung)
            gain -= _pay_at(reward, service, points, late, now)
            if watts < 0:
                least = min(least, gain / watts)
            elif watts > 0:
                most = max(most, gain / watts)
    return max(least, 0.0) if least < np.inf else 0.0, most


@subkernel
def _pay(reward: Reward, tokens_per_s: Floats, late_share: Floats) -> Floats:
    return (
        reward.token_weight / reward.full_tokens_per_s * tokens_per_s
        - reward.slo_weight * late_share
    )


@subkernel
def _pay_at(reward: Reward, service: Record, points: Array, lateness: Array, point: int) -> float:
    late = lateness[point]["late_s"] / (lateness[point]["served_s"] + _BENEFIT_OF_DOUBT_S)
    return float(_pay(reward, service["replicas"] * points[point]["tokens_per_s"], late))


@subkernel
def _added_violation(
    shared: Shared,
    site: Site,
    sensitivities: Array,
    swing: _Swing,
    a_kw: Floats,
    b_kw: Floats,
    c_kw: Floats,
) -> Floats:
    """The mean over the swing, summed over the nodes, of so much more on each phase."""
    low_pu, high_pu = shared.settings[0]["low_pu"], shared.settings[0]["high_pu"]
    middle_pu, half_band_pu, added = (low_pu + high_pu) / 2, (high_pu - low_pu) / 2, spread(0.0)
    for row, node in enumerate(shared.monitored):
        a, b, c = sensitivities[row, 0], sensitivities[row, 1], sensitivities[row, 2]
        off_pu = site.voltages[node] + swing.shift_pu - middle_pu
        then_pu = abs(off_pu + a * a_kw + b * b_kw + c * c_kw) - half_band_pu
        if not all_less(then_pu, -swing.reach_pu) or abs(off_pu) > half_band_pu - swing.reach_pu:
            now = _mean_excess(spread(abs(off_pu) - half_band_pu), swing.reach_pu)
            added = added + (_mean_excess(then_pu, swing.reach_pu) - now)
    return added


@subkernel
def _mean_excess(centres: Floats, reach: float) -> Floats:
    """The mean of max(x, 0), for x spread evenly within `reach` of each centre."""
    inside = lesser(greater(centres, -reach), reach) + reach
    return inside * inside * (0.25 / reach) + greater(centres - reach, 0.0)


@subkernel
def _compressed(gains: Floats) -> Floats:
    """Much as a logarithm would, for which there is no vector instruction."""
    size = lesser(root(root(1 + abs(gains) * (1 / _SMALL_GAIN))) - 1, FEATURE_LIMIT)
    return if_less(gains, 0.0, 0.0 - size, size)


@subkernel
def _extra_kw(service: Record, points: Array) -> tuple[Floats, Floats, Floats]:
    """What each rung would add to phases A, B and C."""
    watts = gather(points["fitted_power_w"]) - points[service["point"]]["fitted_power_w"]
    return (
        phase_share(service, 0) * service["replicas"] / 1000 * watts,
        phase_share(service, 1) * service["replicas"] / 1000 * watts,
        phase_share(service, 2) * service["replicas"] / 1000 * watts,
    )


@subkernel
def _forecast(
    shared: Shared, site: Site, sensitivities: Array, a_kw: Floats, b_kw: Floats, c_kw: Floats
) -> tuple[Floats, Floats, Floats]:
    """The lowest voltage, the highest and the violation, with so much more on each phase."""
    low_pu, high_pu = shared.settings[0]["low_pu"], shared.settings[0]["high_pu"]
    min_pu, max_pu, violation_pu = spread(np.inf), spread(0.0), spread(0.0)
    for row, node in enumerate(shared.monitored):
        a, b, c = sensitivities[row, 0], sensitivities[row, 1], sensitivities[row, 2]
        then = site.voltages[node] + a * a_kw + b * b_kw + c * c_kw
        min_pu, max_pu = lesser(min_pu, then), greater(max_pu, then)
        violation_pu = violation_pu + greater(greater(low_pu - then, then - high_pu), 0.0)
    return min_pu, max_pu, violation_pu


@subkernel
def _look_back(
    head: Record, recent: Array, sensitivities: Array
) -> tuple[float, float, float, float]:
    """Mean, least, trend and deviation of the recent lowest voltages, less the present one.

    Each is first corrected for the inference power of its tick, which leaves what the controller
    did not cause.
    """
    now, slopes = recent[head["time_s"] % RECENT_TICKS], sensitivities[head["lowest_node"]]
    count = min(head["time_s"] + 1, RECENT_TICKS)
    total, squares, least, latest = 0.0, 0.0, 0.0, 0.0
    for age in range(count):
        past = recent[(head["time_s"] - age) % RECENT_TICKS]
        offset = past["min_pu"] - now["min_pu"]
        for phase in range(3):
            offset += slopes[phase] * (now["fitted_kw"][phase] - past["fitted_kw"][phase])
        total, squares, least = total + offset, squares + offset * offset, min(least, offset)
        if age < _TREND_TICKS:
            latest = total / (age + 1)
    mean = total / count
    return mean, least, latest - mean, math.sqrt(max(squares / count - mean * mean, 0.0))


@subkernel
def _ratio(value: float, whole: float) -> float:
    return min(value / whole, _LARGEST_RATIO) if whole > 0 else 0.0


@subkernel
def _ratios(values: Floats, whole: float) -> Floats:
    return lesser(values / whole, _LARGEST_RATIO) if whole > 0 else spread(0.0)
