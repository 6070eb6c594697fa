"""The few nodes that a forecast needs. The rest would change nothing in it.

All the cases of an observation lie in a box of extra power, whose eight corners fill the lanes.
Forecasts are linear, so a node that stays between two others at every corner always does.
"""

from typing import NamedTuple

import numpy as np

from rackgym.envs.grid.forecast import NODE, Extra, Swing, apply_swing, moved
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.grid.state import Shared, Site
from rackgym.sim.physics.profiles import NUM_RUNGS
from rackgym.sim.simd import Floats, all_less, gather, greater, if_less, lesser

_ROUNDING_PU = 1e-9
_CORNERS = 2 * np.indices((2, 2, 2), float).reshape(3, -1) - 1


class Swings(NamedTuple):
    """For a model's own change, and for the like change on all servers."""

    own: Swing
    alike: Swing


class Shortlists(NamedTuple):
    """`NODE` records, in the feeder's order."""

    extreme: Array  # could be lowest, highest or out of band, as one model changes or all do
    own: Array  # These two could leave the band in the swing of the same name.
    alike: Array
    rows: Array  # among the monitored nodes: those that could be on any list


def new_shortlists(num_nodes: int) -> Shortlists:
    """Room for `shortlist`."""
    return Shortlists._make([*np.zeros((3, num_nodes), NODE), np.zeros(num_nodes, np.uint32)])


@subkernel
def shortlist(
    shared: Shared, site: Site, sensitivities: Array, servers: int, swings: Swings, room: Shortlists
) -> Shortlists:
    """For a datacenter of so many `servers`, with the swings applied."""
    settings, monitored, voltages = shared.settings[0], shared.monitored, site.voltages
    near, far = _boxes(shared, site, servers)
    band = settings["low_pu"], settings["high_pu"]
    own_band, alike_band = _safe_band(settings, swings.own), _safe_band(settings, swings.alike)
    every = max(band[0], own_band[0], alike_band[0]), min(band[1], own_band[1], alike_band[1])
    inner, count = _inside_extremes(shared, site, sensitivities, far, every), 0
    for row, node in enumerate(monitored):  # With no branch, which the processor could not guess.
        room.rows[np.uint64(count)] = row
        count += _leaves(inner, moved(voltages[np.uint64(node)], sensitivities[row], far))
    inner, extreme, own, alike = _inside_extremes(shared, site, sensitivities, near, band), 0, 0, 0
    for row in room.rows[:count]:
        voltage_pu, pu_per_kw = voltages[monitored[row]], sensitivities[row]
        _note(voltage_pu, pu_per_kw, room.extreme[extreme])
        _note(voltage_pu, pu_per_kw, room.own[own])
        _note(voltage_pu, pu_per_kw, room.alike[alike])
        then = moved(voltage_pu, pu_per_kw, near)
        extreme, own = extreme + _leaves(inner, then), own + _leaves(own_band, then)
        alike += _leaves(alike_band, moved(voltage_pu, pu_per_kw, far))
    apply_swing(settings, room.own[:own], swings.own)
    apply_swing(settings, room.alike[:alike], swings.alike)
    return Shortlists(room.extreme[:extreme], room.own[:own], room.alike[:alike], room.rows[:count])


@subkernel
def _boxes(shared: Shared, site: Site, servers: int) -> tuple[Extra, Extra]:
    """One around what any rungs would add, and one that also holds each as if on all `servers`."""
    least_w, most_w, skew_w, far_least_w, far_most_w, far_skew_w = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for index, service in enumerate(site.services):
        points, replicas = shared.points[index], service["phase_replicas"]
        now_w = points[service["point"]]["fitted_power_w"]
        # A logistic fit has its extremes at the ladder's ends.
        first_w, last_w = points[0]["fitted_power_w"], points[NUM_RUNGS - 1]["fitted_power_w"]
        down_w, up_w = min(first_w, last_w, now_w) - now_w, max(first_w, last_w, now_w) - now_w
        uneven_w = (replicas[0] - replicas[2]) * max(-down_w, up_w)  # A has the most, C the fewest.
        least_w, most_w = least_w + replicas[0] * down_w, most_w + replicas[0] * up_w
        skew_w += uneven_w
        times = max(servers, 1) / max(service["servers"], 1)
        far_least_w = min(far_least_w, least_w, times * replicas[0] * down_w)
        far_most_w = max(far_most_w, most_w, times * replicas[0] * up_w)
        far_skew_w = max(far_skew_w, skew_w, times * uneven_w)
    return _corners(least_w, most_w, skew_w), _corners(far_least_w, far_most_w, far_skew_w)


@subkernel
def _corners(least_w: float, most_w: float, skew_w: float) -> Extra:
    """Phase A's power has this range, and those of B and C are within `skew_w` of it."""
    a_kw, skew_kw = if_less(gather(_CORNERS[0]), 0.0, 1e-3 * least_w, 1e-3 * most_w), 1e-3 * skew_w
    return Extra(a_kw, a_kw + skew_kw * gather(_CORNERS[1]), a_kw + skew_kw * gather(_CORNERS[2]))


@subkernel
def _safe_band(settings: Record, swing: Swing) -> tuple[float, float]:
    """The voltages that stay in band all through the swing."""
    shift_pu, reach_pu = swing
    return settings["low_pu"] - shift_pu + reach_pu, settings["high_pu"] - shift_pu - reach_pu


@subkernel
def _inside_extremes(
    shared: Shared, site: Site, sensitivities: Array, box: Extra, band: tuple[float, float]
) -> tuple[Floats, Floats]:
    """The part of `band` between the nodes that are now the lowest and the highest."""
    low, high = site.head["lowest_node"], site.head["highest_node"]
    lowest = moved(site.voltages[shared.monitored[low]], sensitivities[low], box)
    highest = moved(site.voltages[shared.monitored[high]], sensitivities[high], box)
    return greater(lowest, band[0]), lesser(highest, band[1])


@subkernel
def _leaves(band: tuple[Floats, Floats], voltages_pu: Floats) -> bool:
    return not all_less(_ROUNDING_PU, lesser(voltages_pu - band[0], band[1] - voltages_pu))


@subkernel
def _note(voltage_pu: float, pu_per_kw: Array, node: Record) -> None:
    node["voltage_pu"] = voltage_pu
    for phase in range(3):
        node["pu_per_kw"][phase] = pu_per_kw[phase]
