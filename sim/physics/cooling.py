"""A reduced-order cooling plant: racks, CDU loops, a facility loop and evaporative towers.

It is our own approximation. Its constants were chosen to fall within the published ranges of
Frontier's plant and were not fitted to a time series; for other machines it is merely scaled.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel

LIQUID_SHARE = 0.945
"""Of the racks' power, the share that reaches the coolant."""
FACILITY_SETPOINT_C, RACK_SETPOINT_C = 21.0, 30.0
FACILITY_RISE_K, RACK_RISE_K = 16.8, 14.6  # at design heat and full flow
EXCHANGER_APPROACH_K, TOWER_APPROACH_K = 2.0, 4.0  # at design heat and full fan speed
EFFECTIVENESS = 0.85  # of a CDU's heat exchanger
FLOW_PER_LOAD, LEAST_FLOW, LEAST_FAN = 1.4, 0.5, 0.2
FIXED_SHARE, PUMP_SHARE, FAN_SHARE = 0.017, 0.0095, 0.0105  # of design heat
HEAT_LAG_S, SUPPLY_LAG_S = 70.0, 300.0

COOLING = record_type(
    plant_kw=np.float64,
    facility_supply_c=np.float64,
    facility_return_c=np.float64,
    rack_supply_c=np.float64,  # of the warmest CDU
    rack_return_c=np.float64,
)


class Plant(Protocol):
    """Anything that turns heat and weather into temperatures and its own power."""

    def run(self, heat_kw: Array, wet_bulb_c: Array, step_s: Array) -> Array:
        """A COOLING record for the end of each step, given `heat_kw[step, CDU]`."""
        ...


@dataclass(frozen=True)
class ReducedPlant:
    """The built-in plant. It starts in the steady state of its first step."""

    design_kw: float

    def run(self, heat_kw: Array, wet_bulb_c: Array, step_s: Array) -> Array:
        states = np.zeros(len(heat_kw), COOLING)
        _run(self.design_kw, heat_kw, wet_bulb_c, step_s, heat_kw[0].copy(), states)
        return states


@subkernel
def flow_share(load: float) -> float:
    """The facility pumps' speed at a `load` (heat over design heat). It holds a 12 K rise."""
    return min(max(FLOW_PER_LOAD * load, LEAST_FLOW), 1.0)


@subkernel
def fan_share(load: float, wet_bulb_c: float) -> float:
    """The lowest fan speed that holds the supply at its setpoint, or full speed."""
    margin_k = FACILITY_SETPOINT_C - wet_bulb_c - EXCHANGER_APPROACH_K * load
    if margin_k <= TOWER_APPROACH_K * load:
        return 1.0
    return max(LEAST_FAN, _fan_for(TOWER_APPROACH_K * load / margin_k))


@subkernel
def _cooling_at(fan: float) -> float:
    """What the towers do at a fan speed, each as a share of the most."""
    return math.pow(fan, 0.8)


@subkernel
def _fan_for(cooling: float) -> float:
    """The reverse: the power 1.25, by roots, which cost far less than `pow`."""
    return cooling * math.sqrt(math.sqrt(cooling))


@subkernel
def plant_share(load: float, wet_bulb_c: float) -> float:
    """The plant's power over its design heat."""
    pumps, fans = flow_share(load) ** 3, fan_share(load, wet_bulb_c) ** 3
    return FIXED_SHARE + PUMP_SHARE * pumps + FAN_SHARE * fans


@subkernel
def _steady_supply_c(load: float, wet_bulb_c: float) -> float:
    tower_k = TOWER_APPROACH_K * load / _cooling_at(fan_share(load, wet_bulb_c))
    return max(FACILITY_SETPOINT_C, wet_bulb_c + EXCHANGER_APPROACH_K * load + tower_k)


@kernel
def _run(
    design_kw: float,
    heat_kw: Array,
    wet_bulb_c: Array,
    step_s: Array,
    lagged_kw: Array,
    states: Array,
) -> None:
    supply_c = _steady_supply_c(lagged_kw.sum() / design_kw, wet_bulb_c[0])
    for step, state in enumerate(states):
        closed = -math.expm1(-step_s[step] / HEAT_LAG_S)
        for cdu in range(len(lagged_kw)):
            lagged_kw[cdu] += closed * (heat_kw[step, cdu] - lagged_kw[cdu])
        load = lagged_kw.sum() / design_kw
        closed = -math.expm1(-step_s[step] / SUPPLY_LAG_S)
        supply_c += closed * (_steady_supply_c(load, wet_bulb_c[step]) - supply_c)
        state["plant_kw"] = design_kw * plant_share(load, wet_bulb_c[step])
        state["facility_supply_c"] = supply_c
        state["facility_return_c"] = supply_c + FACILITY_RISE_K * load / flow_share(load)
        _set_rack_temperatures(state, lagged_kw, design_kw)


@subkernel
def _set_rack_temperatures(state: Record, heat_kw: Array, design_kw: float) -> None:
    supply_c = state["facility_supply_c"]
    facility_rise_k = state["facility_return_c"] - supply_c
    state["rack_supply_c"] = state["rack_return_c"] = max(RACK_SETPOINT_C, supply_c)
    for cdu_kw in heat_kw:
        if cdu_kw > 0:
            rise_k = RACK_RISE_K * len(heat_kw) * cdu_kw / design_kw
            # The exchanger is limited by the side with less flow, which has the larger rise.
            hot_c = supply_c + max(rise_k, facility_rise_k) / EFFECTIVENESS
            inlet_c = max(RACK_SETPOINT_C, hot_c - rise_k)
            state["rack_supply_c"] = max(state["rack_supply_c"], inlet_c)
            state["rack_return_c"] = max(state["rack_return_c"], inlet_c + rise_k)
