"""Voltages under other batch sizes, by their sensitivity to the datacenter's power."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.simd import Floats, greater, least, lesser, spread

NODE = record_type(
    voltage_pu=np.float64,
    pu_per_kw=(np.float64, 3),
    off_pu=np.float64,  # This and the next are written by `apply_swing`.
    violation_pu=np.float64,
)


class Extra(NamedTuple):
    """More power on each phase, in kW: one case in each lane."""

    a: Floats
    b: Floats
    c: Floats


class Swing(NamedTuple):
    """How voltages are taken to vary: evenly, within `reach_pu` of the present plus `shift_pu`."""

    shift_pu: float
    reach_pu: float


@subkernel
def moved(voltage_pu: float, pu_per_kw: Array, extra: Extra) -> Floats:
    """One node's voltage."""
    return voltage_pu + pu_per_kw[0] * extra.a + pu_per_kw[1] * extra.b + pu_per_kw[2] * extra.c


@subkernel
def forecast(settings: Record, nodes: Array, extra: Extra) -> tuple[Floats, Floats, Floats]:
    """The lowest voltage, the highest and the violation."""
    low_pu, high_pu = settings["low_pu"], settings["high_pu"]
    min_pu, max_pu, violation_pu = spread(np.inf), spread(0.0), spread(0.0)
    for node in nodes:
        then = moved(node["voltage_pu"], node["pu_per_kw"], extra)
        min_pu, max_pu = lesser(min_pu, then), greater(max_pu, then)
        violation_pu = violation_pu + greater(greater(low_pu - then, then - high_pu), 0.0)
    return min_pu, max_pu, violation_pu


@subkernel
def apply_swing(settings: Record, nodes: Array, swing: Swing) -> None:
    """Note how far each node's swing is centred from the band's middle, and its mean violation."""
    middle_pu = (settings["low_pu"] + settings["high_pu"]) / 2
    for node in nodes:
        node["off_pu"] = node["voltage_pu"] + swing.shift_pu - middle_pu
        node["violation_pu"] = least(_mean_violation(settings, spread(node["off_pu"]), swing))


@subkernel
def added_violation(settings: Record, nodes: Array, swing: Swing, extra: Extra) -> Floats:
    """The mean over the swing that was applied, summed over the nodes."""
    added = spread(0.0)
    for node in nodes:
        off_pu = moved(node["off_pu"], node["pu_per_kw"], extra)
        added = added + (_mean_violation(settings, off_pu, swing) - node["violation_pu"])
    return added


@subkernel
def _mean_violation(settings: Record, off_pu: Floats, swing: Swing) -> Floats:
    """The mean of max(x, 0), for x spread evenly around the centre's distance beyond the band."""
    centres, reach = abs(off_pu) - (settings["high_pu"] - settings["low_pu"]) / 2, swing.reach_pu
    inside = lesser(greater(centres, -reach), reach) + reach
    return inside * inside * (0.25 / reach) + greater(centres - reach, 0.0)
