"""What a learner sees. Like OFO, it knows the fits and the sensitivities, not the true plant.

Every feature is a share, a ratio or a squashed voltage, so none grows with the feeder or fleet.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import squash
from rackgym.envs.task import feature_record
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.grid.state import RECENT_TICKS, Shared, Site, State, site_at
from rackgym.sim.physics.profiles import LOWEST_LOG2, NUM_RUNGS
from rackgym.sim.physics.serving import phase_share

CANDIDATE_FEATURES = {
    "rung": "0 for batch 8, up to 1 for batch 512",
    "is_current": "1 for the batch size in force",
    "rungs_moved": "Doublings or halvings from the batch size in force",
    "token_share": "The model's tokens at this size, over those at 512",
    "token_gain": "The change in tokens, over the initial fleet's at 512; squashed at 0.1",
    "efficiency": "log10 of the tokens/s that one more watt buys at this size",
    "fitted_latency": "The fit's latency at this size, over the deadline",
    "observed_latency": "The model's last latency, over the deadline",
    "expected_latency": "That, scaled by the fit to this size",
    "voltage_change": "The predicted change in the lowest voltage",
    "low_margin": "The predicted lowest voltage, above the band's bottom",
    "worst_low_margin": "The same in the worst of the last 20 s",
    "high_margin": "The predicted highest voltage, below the band's top",
    "violation_change": "The predicted change in violation, summed over the nodes",
    "joint_low_margin": "The predicted low margin with every model at this size",
}
CONTEXT_FEATURES = {
    "present_low_margin": "The lowest voltage, above the band's bottom",
    "present_high_margin": "The highest voltage, below the band's top",
    "mean_low_margin": "The low margin over the last 20 s, had the batch sizes been as now",
    "trend": "That margin in the last 5 s, less its mean",
    "volatility": "Its standard deviation",
    "smallest_low_margin": "The predicted low margin with every model at 8",
    "largest_low_margin": "The predicted low margin with every model at 512",
    "fleet_token_share": "Tokens now, over those of the present replicas at 512",
    "fleet_size": "The present replicas' tokens at 512, over the initial ones'",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)
_MARGIN_PU, _CHANGE_PU, _TOKEN_GAIN = 0.01, 0.003, 0.1
_LARGEST_RATIO = 3.0
_TREND_TICKS = 5


class Forecast(NamedTuple):
    """Scratch space with an entry for each candidate, then one for each rung taken by all."""

    extra_kw: Array  # [phase, entry]
    min_pu: Array
    max_pu: Array
    violation_pu: Array


def new_forecast(num_models: int) -> Forecast:
    """Room for one slot's forecast."""
    entries = (num_models + 1) * NUM_RUNGS
    entries += -entries % 8  # Whole vector registers.
    return Forecast(np.zeros((3, entries)), *np.zeros((3, entries)))


@kernel
def observe(
    shared: Shared,
    state: State,
    forecast: Forecast,
    full_tokens_per_s: float,
    slots: Array,
    candidates: Array,
    context: Array,
) -> None:
    """Write the slots' features."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    low_pu, high_pu = shared.settings[0]["low_pu"], shared.settings[0]["high_pu"]
    joint = len(shared.models) * NUM_RUNGS
    for row, slot in enumerate(slots):
        site = site_at(state, slot)
        head, sensitivities = site.head, state.sensitivities[slot]
        _forecast_power(shared, site, forecast.extra_kw)
        violation_pu = _forecast_voltages(shared, site, sensitivities, forecast)
        mean, worst, trend, deviation = _look_back(head, state.recent[slot], sensitivities)
        capacity = 0.0
        for index, service in enumerate(site.services):
            points = shared.points[index]
            capacity += service["replicas"] * points[NUM_RUNGS - 1]["tokens_per_s"]
            for rung in range(NUM_RUNGS):
                out, entry = rows[row, index, rung], index * NUM_RUNGS + rung
                _describe_size(shared.models[index], service, points, rung, full_tokens_per_s, out)
                change_pu = forecast.min_pu[entry] - head["min_pu"]
                out["voltage_change"] = squash(change_pu, _CHANGE_PU)
                out["low_margin"] = squash(forecast.min_pu[entry] - low_pu, _MARGIN_PU)
                out["worst_low_margin"] = squash(
                    head["min_pu"] + worst + change_pu - low_pu, _CHANGE_PU
                )
                out["high_margin"] = squash(high_pu - forecast.max_pu[entry], _MARGIN_PU)
                out["violation_change"] = squash(
                    forecast.violation_pu[entry] - violation_pu, _CHANGE_PU
                )
                out["joint_low_margin"] = squash(forecast.min_pu[joint + rung] - low_pu, _MARGIN_PU)
        out = contexts[row]
        out["present_low_margin"] = squash(head["min_pu"] - low_pu, _MARGIN_PU)
        out["present_high_margin"] = squash(high_pu - head["max_pu"], _MARGIN_PU)
        out["mean_low_margin"] = squash(head["min_pu"] + mean - low_pu, _MARGIN_PU)
        out["trend"] = squash(trend, _CHANGE_PU)
        out["volatility"] = squash(deviation, _CHANGE_PU)
        out["smallest_low_margin"] = squash(forecast.min_pu[joint] - low_pu, _MARGIN_PU)
        out["largest_low_margin"] = squash(
            forecast.min_pu[joint + NUM_RUNGS - 1] - low_pu, _MARGIN_PU
        )
        out["fleet_token_share"] = _ratio(head["tokens_per_s"], capacity)
        out["fleet_size"] = _ratio(capacity, full_tokens_per_s)


@subkernel
def _describe_size(
    model: Record, service: Record, points: Array, rung: int, full_tokens_per_s: float, out: Record
) -> None:
    """The features that do not depend on the feeder."""
    point, current = points[rung], points[service["point"]]
    gain = service["replicas"] * (point["tokens_per_s"] - current["tokens_per_s"])
    observed = service["latency_s"] / model["deadline_s"] if service["replicas"] else 0.0
    out["rung"] = (point["log2_batch"] - LOWEST_LOG2) / (NUM_RUNGS - 1)
    out["is_current"] = rung == service["point"]
    out["rungs_moved"] = abs(point["log2_batch"] - current["log2_batch"])
    out["token_share"] = _ratio(point["tokens_per_s"], points[NUM_RUNGS - 1]["tokens_per_s"])
    out["token_gain"] = squash(gain, _TOKEN_GAIN * full_tokens_per_s)
    out["efficiency"] = point["log10_tokens_per_watt"]
    out["fitted_latency"] = _ratio(point["fitted_latency_s"], model["deadline_s"])
    out["observed_latency"] = min(observed, _LARGEST_RATIO)
    out["expected_latency"] = _ratio(
        observed * point["fitted_latency_s"], current["fitted_latency_s"]
    )


@subkernel
def _forecast_power(shared: Shared, site: Site, extra_kw: Array) -> None:
    joint = len(site.services) * NUM_RUNGS
    for phase in range(3):
        for rung in range(NUM_RUNGS):
            extra_kw[phase, joint + rung] = 0.0
        for index, service in enumerate(site.services):
            points = shared.points[index]
            kw_per_replica_w = phase_share(service, phase) * service["replicas"] / 1000
            for rung in range(NUM_RUNGS):
                watts = points[rung]["fitted_power_w"] - points[service["point"]]["fitted_power_w"]
                extra_kw[phase, index * NUM_RUNGS + rung] = kw_per_replica_w * watts
                extra_kw[phase, joint + rung] += kw_per_replica_w * watts


@subkernel
def _forecast_voltages(
    shared: Shared, site: Site, sensitivities: Array, forecast: Forecast
) -> float:
    """Fill in the forecast from its `extra_kw`, and return the present violation."""
    low_pu, high_pu = shared.settings[0]["low_pu"], shared.settings[0]["high_pu"]
    extra_kw, min_pu, max_pu, violation_pu = forecast
    for entry in range(len(min_pu)):
        min_pu[entry], max_pu[entry], violation_pu[entry] = np.inf, 0.0, 0.0
    present = 0.0
    for row, node in enumerate(shared.monitored):
        now = site.voltages[node]
        a, b, c = sensitivities[row, 0], sensitivities[row, 1], sensitivities[row, 2]
        present += max(low_pu - now, now - high_pu, 0.0)
        for entry in range(len(min_pu)):
            then = now + a * extra_kw[0, entry] + b * extra_kw[1, entry] + c * extra_kw[2, entry]
            min_pu[entry], max_pu[entry] = min(min_pu[entry], then), max(max_pu[entry], then)
            violation_pu[entry] += max(low_pu - then, then - high_pu, 0.0)
    return present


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
