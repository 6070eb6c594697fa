"""The nonlinear power flow: OpenDSS's load equations, iterated on a precomputed impedance matrix.

The network is linear, so the voltages u across the load branches are `u0 - M j`, where j is what
each branch draws beyond its nominal admittance. A solve repeats that from the last u until it
settles. Kernels see a complex vector as real and imaginary parts in turn.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.lanes import LANES
from rackgym.sim.dense import dense
from rackgym.sim.physics.feeder import (
    CONSTANT_CURRENT,
    CONSTANT_IMPEDANCE,
    EXPONENTIAL,
    GROUND,
    Feeder,
    LoadBranch,
    Meter,
)

TOLERANCE_PU = 1e-6
MAX_ITERATIONS = 100
MAX_MATRIX_BYTES = 2**30

_LIMITS = ("model", "min_pu", "max_pu", "collapse_pu", "watt_exponent", "var_exponent")
_BRANCH = record_type(watts=np.float64, vars=np.float64, **dict.fromkeys(_LIMITS, np.float64))


class Attachment(NamedTuple):
    """A three-phase load whose power is an input of each solve."""

    bus: str
    power_factor: float
    min_pu: float = 0.95


class Network(NamedTuple):
    """What a solve needs. The first axis of the voltages and matrices is the tap setting."""

    branches: Array  # The attached ones first, with the power of 1 kW.
    nominal_u: Array  # Across each branch, when every j is 0.
    u_per_current: Array
    nominal_v: Array  # At each meter.
    v_per_current: Array
    currents: Array  # This and the rest are scratch space.
    next_u: Array
    phasors: Array


class PowerFlow:
    """A feeder with attached loads, ready to solve at each of some tap settings."""

    def __init__(
        self,
        feeder: Feeder,
        attachments: Sequence[Attachment] = (),
        tap_settings: Sequence[Mapping[str, float]] = ({},),
        source_pu: float | None = None,
    ) -> None:
        self.feeder = feeder
        self.source_pu = feeder.source_pu if source_pu is None else source_pu
        attached = [branch for each in attachments for branch in _branches_of(feeder, each)]
        varying = [*attached, *(each for each in feeder.loads if each.model != CONSTANT_IMPEDANCE)]
        entries = len(tap_settings) * len(varying) * (len(varying) + len(feeder.nodes))
        if 32 * entries > MAX_MATRIX_BYTES:
            raise UserError(f"{len(tap_settings)} tap settings of {feeder.name} need over 1 GiB")
        reduced = [self._reduce(taps, varying) for taps in tap_settings]
        nominal_u, u_per_current, nominal_v, v_per_current = map(
            np.stack, zip(*reduced, strict=True)
        )
        rows = [
            (each.power_va.real, each.power_va.imag, *(getattr(each, name) for name in _LIMITS))
            for each in varying
        ]
        scratch = map(np.zeros, (2 * len(varying), nominal_u.shape[1], nominal_v.shape[1]))
        self.network = Network(
            np.array(rows, _BRANCH), nominal_u, u_per_current, nominal_v, v_per_current, *scratch
        )
        self._num_attached = len(attached)

    def voltages_pu(self, attached_kw: Sequence[float] | Array = (), setting: int = 0) -> Array:
        """Each meter's magnitude, with `attached_kw` on the three phases of each attachment."""
        loads = np.array(attached_kw, float).reshape(self._num_attached)
        u, voltages = self.network.nominal_u[setting].copy(), np.zeros(len(self.feeder.meters))
        if not solve(self.network, setting, loads, u, voltages):
            raise UserError(f"the power flow of {self.feeder.name} does not converge")
        return voltages

    def _reduce(self, taps: Mapping[str, float], varying: Sequence[LoadBranch]) -> list[Array]:
        feeder = self.feeder
        own, across = _incidence(feeder, feeder.loads), _incidence(feeder, varying)
        nominal = np.conj([load.power_va for load in feeder.loads])
        admittance = feeder.admittance(taps) + (own * nominal) @ own.T
        injected = np.column_stack([self.source_pu * feeder.source_current_a, -across])
        try:
            volts = np.linalg.solve(admittance, injected).T
        except np.linalg.LinAlgError:
            raise UserError(f"part of {feeder.name} has no path to the ground") from None
        return [*_as_real(volts @ across), *_as_real(volts @ _incidence(feeder, feeder.meters))]


def _branches_of(feeder: Feeder, attachment: Attachment) -> list[LoadBranch]:
    per_kw = 1000 * complex(1, math.tan(math.acos(min(attachment.power_factor, 0.999999))))
    return [
        LoadBranch(each.from_node, each.to_node, each.rated_v, per_kw, min_pu=attachment.min_pu)
        for each in feeder.three_phases(attachment.bus)
    ]


def _incidence(feeder: Feeder, branches: Sequence[LoadBranch | Meter]) -> Array:
    """[node, branch]: turns node voltages into branch voltages, in per unit of their ratings."""
    with_ground = np.zeros((len(feeder.nodes) + 1, len(branches)))
    for column, branch in enumerate(branches):
        with_ground[branch.from_node, column] += 1 / branch.rated_v
        with_ground[branch.to_node, column] -= 1 / branch.rated_v
    return with_ground[:GROUND]


def _as_real(rows: Array) -> tuple[Array, Array]:
    """The offset and matrix with which `dense` gives `rows[0] + currents @ rows[1:]`."""
    padded = np.ascontiguousarray(np.pad(rows, ((0, 0), (0, -rows.shape[1] % (LANES // 2)))))
    matrix = np.repeat(padded[1:], 2, axis=0)
    matrix[1::2] *= 1j
    return padded[0].view(float), matrix.view(float)


@kernel
def solve(network: Network, setting: int, attached_kw: Array, u: Array, voltages: Array) -> bool:
    """Iterate from `u`, and write each meter's magnitude. False if it does not converge."""
    currents, next_u, phasors = network.currents, network.next_u, network.phasors
    for _ in range(MAX_ITERATIONS):
        _draw_currents(network.branches, attached_kw, u, currents)
        dense(currents, network.u_per_current[setting], network.nominal_u[setting], next_u)
        settled = True
        for part in range(len(u)):
            settled &= abs(next_u[part] - u[part]) < TOLERANCE_PU
            u[part] = next_u[part]
        if settled:
            dense(currents, network.v_per_current[setting], network.nominal_v[setting], phasors)
            for meter in range(len(voltages)):
                voltages[meter] = math.sqrt(phasors[2 * meter] ** 2 + phasors[2 * meter + 1] ** 2)
            return True
    for part in range(len(u)):
        u[part] = network.nominal_u[setting, part]
    return False


@subkernel
def _draw_currents(branches: Array, attached_kw: Array, u: Array, currents: Array) -> None:
    for index, branch in enumerate(branches):
        real, imaginary = u[2 * index], u[2 * index + 1]
        watt_share, var_share = _admittance_shares(branch, real * real + imaginary * imaginary)
        if index < len(attached_kw):
            watt_share, var_share = watt_share * attached_kw[index], var_share * attached_kw[index]
        else:  # The matrices already hold the nominal admittance of the feeder's own loads.
            watt_share, var_share = watt_share - 1, var_share - 1
        watts, reactive = branch["watts"] * watt_share, branch["vars"] * var_share
        currents[2 * index] = watts * real + reactive * imaginary
        currents[2 * index + 1] = watts * imaginary - reactive * real


@subkernel
def _admittance_shares(branch: Record, squared_pu: float) -> tuple[float, float]:
    """A branch's conductance and susceptance at a voltage, over those at its rated voltage."""
    low, high, collapse = branch["min_pu"], branch["max_pu"], branch["collapse_pu"]
    is_current = branch["model"] == CONSTANT_CURRENT
    if squared_pu <= collapse * collapse:
        share = 1.0
    elif squared_pu <= low * low:  # The current falls in a straight line, so the load sheds power.
        magnitude, current_at_low = math.sqrt(squared_pu), 1.0 if is_current else 1 / low
        slope = (current_at_low - collapse) / (low - collapse)
        share = (collapse + slope * (magnitude - collapse)) / magnitude
    elif branch["model"] == EXPONENTIAL and squared_pu <= high * high:
        return (
            squared_pu ** (branch["watt_exponent"] / 2 - 1),
            squared_pu ** (branch["var_exponent"] / 2 - 1),
        )
    else:
        limited = min(squared_pu, high * high)
        share = 1 / (math.sqrt(limited) if is_current else limited)
    return share, share
