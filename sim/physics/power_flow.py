"""The nonlinear power flow: OpenDSS's load equations, iterated on a precomputed impedance matrix.

The network is linear, so the voltages u across the load branches are `u0 - M j`, where j is what
each branch draws beyond its nominal admittance. A solve repeats that from the last u until it
settles. Kernels see a complex vector in blocks: `WIDTH` real parts, then their imaginary parts.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.physics.feeder import (
    CONSTANT_CURRENT,
    CONSTANT_IMPEDANCE,
    EXPONENTIAL,
    GROUND,
    Feeder,
    LoadBranch,
    Meter,
)
from rackgym.sim.simd import (
    WIDTH,
    Floats,
    all_less,
    gather,
    if_less,
    lesser,
    load,
    plus_product,
    root,
    scatter,
    spread,
    store,
)

TOLERANCE_PU = 1e-6
MAX_ITERATIONS = 100
MAX_MATRIX_BYTES = 2**30

_BLOCK = 2 * WIDTH
_LINE_BYTES = 64
_FLOATS = (np.float64, WIDTH)
_BRANCHES = record_type(  # A block of load branches.
    watts=_FLOATS,  # of an attached one: for 1 kW
    vars=_FLOATS,
    is_own=_FLOATS,  # 1 for the feeder's own loads, whose nominal admittance the matrices hold
    is_current=_FLOATS,
    min_pu=_FLOATS,
    max_pu=_FLOATS,
    collapse_pu=_FLOATS,
    shedding=_FLOATS,  # how its current falls with the voltage, between the last two
    plain_squared_pu=_FLOATS,  # above which it is a plain load of constant power, up to `max_pu`
)
_EXPONENTIAL = record_type(index=np.int64, watt_exponent=np.float64, var_exponent=np.float64)


class Attachment(NamedTuple):
    """A three-phase load whose power is an input of each solve."""

    bus: str
    power_factor: float
    min_pu: float = 0.95


class Network(NamedTuple):
    """What a solve needs. The first axis of the voltages and matrices is the tap setting."""

    branches: Array  # The attached ones first.
    exponential: Array  # Those of that model.
    nominal_u: Array  # Across each branch, when every j is 0.
    u_per_current: Array  # [block, a block for each branch's current]
    nominal_v: Array  # At each meter.
    v_per_current: Array
    scales: Array  # Scratch space: an attached branch's kW in the last solve; 1 for the others.
    currents: Array  # Scratch space: [real or imaginary, branch].


class Standing(NamedTuple):
    """Some meters' voltages against a band."""

    under_pu: float  # in all
    over_pu: float
    min_pu: float
    max_pu: float
    lowest: int  # among those meters
    highest: int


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
        if 16 * entries > MAX_MATRIX_BYTES:
            raise UserError(f"{len(tap_settings)} tap settings of {feeder.name} need over 1 GiB")
        reduced = [self._reduce(taps, varying) for taps in tap_settings]
        nominal_u, u_per_current, nominal_v, v_per_current = map(
            np.stack, zip(*reduced, strict=True)
        )
        exponential = [
            (index, each.watt_exponent, each.var_exponent)
            for index, each in enumerate(varying)
            if each.model == EXPONENTIAL
        ]
        scratch = np.ones(nominal_u.shape[1] // 2), np.zeros((2, nominal_u.shape[1] // 2))
        arrays = (nominal_u, u_per_current, nominal_v, v_per_current, *scratch)
        self.network = Network(
            _aligned(_in_blocks(varying, len(attached))),
            np.array(exponential, _EXPONENTIAL),
            *map(_aligned, arrays),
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


def impedances_pu_per_kw(network: Network) -> Array:
    """For each attached branch: the most that a kW's current alone moves any meter."""
    count = network.v_per_current.shape[2] // _BLOCK
    parts = network.v_per_current.reshape(*network.v_per_current.shape[:2], count, 2, WIDTH)
    largest = np.linalg.norm(parts, axis=3).max(axis=(0, 1, 3))
    per_kw = np.hypot(network.branches["watts"], network.branches["vars"]).ravel()
    return np.asarray(largest * per_kw[:count])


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
    """The offset and matrix with which `_phasors` gives `rows[0] + currents @ rows[1:]`."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WIDTH)))
    padded[0, rows.shape[1] :] = 1  # At 0 pu, padding would count as a collapsed load.
    blocks = padded.reshape(len(padded), -1, WIDTH)
    parts = np.concatenate([blocks.real, blocks.imag], axis=2)
    by_block = parts[1:].swapaxes(0, 1).reshape(parts.shape[1], _BLOCK * (len(parts) - 1))
    return parts[0].ravel(), np.ascontiguousarray(by_block)


def _aligned(array: Array) -> Array:
    """A copy that begins on a cache line, so that no vector load spans two."""
    room = np.zeros(array.nbytes + _LINE_BYTES, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % _LINE_BYTES)
    copy[...] = array
    return copy


def _in_blocks(branches: Sequence[LoadBranch], num_attached: int) -> Array:
    padded = [*branches, *[LoadBranch(GROUND, GROUND, 1.0, 0j)] * (-len(branches) % WIDTH)]
    rows = []
    for index, each in enumerate(padded):
        is_current, low, collapse = each.model == CONSTANT_CURRENT, each.min_pu, each.collapse_pu
        shedding = (
            ((1 if is_current else 1 / low) - collapse) / (low - collapse) if low > collapse else 0
        )
        kinds = index >= num_attached, is_current
        power = each.power_va.real, each.power_va.imag
        plain = np.inf if is_current else max(low, collapse) ** 2 * (1 + 1e-12)
        rows.append((*power, *kinds, low, each.max_pu, collapse, shedding, plain))
    blocks = np.array(rows).reshape(-1, WIDTH, len(_BRANCHES.names or ())).swapaxes(1, 2)
    return np.array([tuple(block) for block in blocks], _BRANCHES)


@kernel
def solve(network: Network, setting: int, attached_kw: Array, u: Array, voltages: Array) -> bool:
    """Iterate from `u`, and write each meter's magnitude. False if it does not converge."""
    for index, kw in enumerate(attached_kw):
        network.scales[index] = kw
    for _ in range(MAX_ITERATIONS):
        _draw_currents(network, u)
        settled = True
        for block in range(len(network.branches)):
            first, matrix = _BLOCK * block, network.u_per_current[setting, block]
            real, imaginary = _phasors(network.nominal_u[setting], first, matrix, network.currents)
            settled &= all_less(abs(real - load(u, first)), TOLERANCE_PU)
            settled &= all_less(abs(imaginary - load(u, first + WIDTH)), TOLERANCE_PU)
            store(u, first, real)
            store(u, first + WIDTH, imaginary)
        if settled:
            _read_meters(network, setting, voltages)
            return True
    for part in range(len(u)):
        u[part] = network.nominal_u[setting, part]
    return False


@subkernel
def against_band(voltages: Array, monitored: Array, low_pu: float, high_pu: float) -> Standing:
    """Sum up the voltages of the `monitored` meters."""
    under, over, lowest, highest, lowest_row, highest_row = 0.0, 0.0, np.inf, 0.0, 0, 0
    for row, node in enumerate(monitored):
        voltage = voltages[np.uint64(node)]
        lowest_row = row if voltage < lowest else lowest_row
        highest_row = row if voltage > highest else highest_row
        lowest, highest = min(lowest, voltage), max(highest, voltage)
    if lowest < low_pu or highest > high_pu:
        for node in monitored:
            under += max(low_pu - voltages[node], 0.0)
            over += max(voltages[node] - high_pu, 0.0)
    return Standing(under, over, lowest, highest, lowest_row, highest_row)


@subkernel
def _read_meters(network: Network, setting: int, voltages: Array) -> None:
    for block in range(network.v_per_current.shape[1]):
        first, matrix = _BLOCK * block, network.v_per_current[setting, block]
        real, imaginary = _phasors(network.nominal_v[setting], first, matrix, network.currents)
        scatter(voltages[WIDTH * block :], root(real * real + imaginary * imaginary))


@subkernel
def _phasors(nominal: Array, first: int, matrix: Array, currents: Array) -> tuple[Floats, Floats]:
    """One block of voltages. Its four sums are kept apart, so that none waits for another."""
    real, imaginary = load(nominal, first), load(nominal, first + WIDTH)
    real_less, imaginary_more = spread(0.0), spread(0.0)
    for branch in range(len(matrix) // _BLOCK):
        resistance, reactance = load(matrix, _BLOCK * branch), load(matrix, _BLOCK * branch + WIDTH)
        real = plus_product(real, currents[0, branch], resistance)
        real_less = plus_product(real_less, currents[1, branch], reactance)
        imaginary = plus_product(imaginary, currents[0, branch], reactance)
        imaginary_more = plus_product(imaginary_more, currents[1, branch], resistance)
    return real - real_less, imaginary + imaginary_more


@subkernel
def _draw_currents(network: Network, u: Array) -> None:
    currents = network.currents
    for block, branches in enumerate(network.branches):
        first = _BLOCK * block
        real, imaginary = load(u, first), load(u, first + WIDTH)
        share = _admittance_share(branches, real * real + imaginary * imaginary)
        share = share * load(network.scales, WIDTH * block) - gather(branches["is_own"])
        watts, reactive = share * gather(branches["watts"]), share * gather(branches["vars"])
        store(currents[0], WIDTH * block, watts * real + reactive * imaginary)
        store(currents[1], WIDTH * block, watts * imaginary - reactive * real)
    for branch in network.exponential:
        _follow_exponents(network, branch, u)


@subkernel
def _admittance_share(branches: Record, squared_pu: Floats) -> Floats:
    """Each branch's admittance at a voltage, over that at its rated voltage."""
    low, high = gather(branches["min_pu"]), gather(branches["max_pu"])
    if all_less(gather(branches["plain_squared_pu"]), squared_pu):  # Spares the square root.
        return 1.0 / lesser(squared_pu, high * high)
    collapse, magnitude = gather(branches["collapse_pu"]), root(squared_pu)
    limited = if_less(
        0.0,
        gather(branches["is_current"]),
        lesser(magnitude, high),
        lesser(squared_pu, high * high),
    )
    # Below the band the current falls in a straight line, so the load sheds power.
    current = collapse + gather(branches["shedding"]) * (magnitude - collapse)
    share = if_less(low, magnitude, 1.0, current) / if_less(low, magnitude, limited, magnitude)
    return if_less(collapse, magnitude, share, 1.0)


@subkernel
def _follow_exponents(network: Network, branch: Record, u: Array) -> None:
    """Within its band. Outside it, such a load is one of constant power."""
    block, lane = divmod(branch["index"], WIDTH)
    branches, place = network.branches[block], _BLOCK * block + lane
    real, imaginary = u[place], u[place + WIDTH]
    squared_pu, low_pu = real * real + imaginary * imaginary, branches["min_pu"][lane]
    if (
        max(low_pu, branches["collapse_pu"][lane]) ** 2
        < squared_pu
        <= branches["max_pu"][lane] ** 2
    ):
        watts = branches["watts"][lane] * (squared_pu ** (branch["watt_exponent"] / 2 - 1) - 1)
        reactive = branches["vars"][lane] * (squared_pu ** (branch["var_exponent"] / 2 - 1) - 1)
        network.currents[0, branch["index"]] = watts * real + reactive * imaginary
        network.currents[1, branch["index"]] = watts * imaginary - reactive * real
