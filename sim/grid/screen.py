"""The screen: could a draw's voltages be held in band, with every batch size at 8?"""

import math
from collections.abc import Callable

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.grid.dynamics import answer_loads, draw_loads, move_taps
from rackgym.sim.grid.state import Shared, State
from rackgym.sim.grid.workload import SCREEN_PU_S
from rackgym.sim.physics.power_flow import impedances_pu_per_kw

# A draw is first judged on a sample of its ticks, and on all of them unless that is this clear.
_STRIDE_S, _CLEAR_FACTOR = 8, 2.5
# Loads draw more current as voltage falls. While every node, monitored or not, is above
# `_STIFF_PU`, that adds far less to a change than the change itself.
_FEEDBACK, _STIFF_PU = 2.0, 0.9
# A solve stops within 1e-6 pu, at a point that depends on the last solve. So skipping ticks moves
# an integral by some 1e-5 pu·s, and one that is this close to a limit is taken with none skipped.
_DOUBT = 0.002


class Screen:
    """Runs draws in a simulator's slots."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._pu_per_kw = _FEEDBACK * impedances_pu_per_kw(shared.network)

    def passes(self, state: State, slot: int, set_up: Callable[[], None]) -> bool:
        """Judge the draw that `set_up` writes into the slot."""

        def sag(stride_s: int, *limits: float) -> float:
            for skips in (True, False):
                set_up()
                enough_pu_s = max(limits) * (1 + 2 * _DOUBT)
                found = sag_pu_s(
                    self._shared, state, slot, stride_s, enough_pu_s, self._pu_per_kw, skips
                )
                if not any(math.isclose(found, limit, rel_tol=_DOUBT) for limit in limits):
                    break
            return found

        slight, grave = SCREEN_PU_S / _CLEAR_FACTOR, SCREEN_PU_S * _CLEAR_FACTOR
        estimate = sag(_STRIDE_S, slight, grave)
        return (sag(1, SCREEN_PU_S) if slight < estimate < grave else estimate) < SCREEN_PU_S


@kernel
def sag_pu_s(
    shared: Shared,
    state: State,
    slot: int,
    stride_s: int,
    enough_pu_s: float,
    pu_per_kw: Array,
    skips: bool,
) -> float:
    """Run an episode's every `stride_s`-th tick, until the under-voltage integral is `enough`.

    It `skips` the power flow while the loads stay so near the last one's that no node can sag.
    """
    head, settings, attached_kw = state.heads[slot], shared.settings[0], state.attached_kw[slot]
    solved_kw, solved_setting, margin_pu = shared.network.scales, 0, 0.0
    for time_s in range(0, settings["duration_s"], stride_s):
        draw_loads(shared, state, slot, time_s, False)
        drift_pu = 0.0
        for branch, kw in enumerate(attached_kw):
            drift_pu += pu_per_kw[branch] * abs(kw - solved_kw[branch])
        if not (skips and drift_pu < margin_pu and head["tap_setting"] == solved_setting):
            if not answer_loads(shared, state, slot):
                return np.inf
            if stride_s * head["under_pu_s"] >= enough_pu_s:
                break
            solved_setting = head["tap_setting"]
            margin_pu = _margin_pu(head["min_pu"] - settings["low_pu"], state.voltages[slot])
        move_taps(shared, head)
    return float(stride_s * head["under_pu_s"])


@subkernel
def _margin_pu(above_band_pu: float, voltages: Array) -> float:
    """How far all voltages could fall, with none leaving the band or near to collapse."""
    lowest_pu = np.inf
    for voltage_pu in voltages:
        lowest_pu = min(lowest_pu, voltage_pu)
    return min(above_band_pu, lowest_pu - _STIFF_PU)
