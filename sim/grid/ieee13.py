"""The IEEE 13-node test feeder (Kersting, "Radial distribution test feeders", 2001).

The figures are those of EPRI's OpenDSS model. The datacenter variant is OpenG2G's: lighter loads,
all at constant power, none at bus 671, and no capacitors.
"""

import math
from collections.abc import Sequence

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.physics.feeder import (
    CONSTANT_CURRENT,
    CONSTANT_IMPEDANCE,
    CONSTANT_POWER,
    GROUND,
    PHASES,
    Feeder,
    LoadBranch,
    Meter,
    Stamp,
    Transformer,
)

_PRIMARY_V, _SECONDARY_V = 4160 / math.sqrt(3), 480 / math.sqrt(3)
_FEET_PER_MILE = 5280
_SWITCH_S = 1e7
_REGULATORS = ("reg1a", "reg1b", "reg1c")

# Lower triangles of resistance and reactance in ohm/mile, and of capacitance in nF/mile.
_OVERHEAD_NF = (2.8, -0.6, 2.8, -0.6, -0.6, 2.8)
_LINE_CODES = {
    601: (
        (0.3465, 0.1560, 0.3375, 0.1580, 0.1535, 0.3414),
        (1.0179, 0.5017, 1.0478, 0.4236, 0.3849, 1.0348),
        _OVERHEAD_NF,
    ),
    602: (
        (0.7526, 0.1580, 0.7475, 0.1560, 0.1535, 0.7436),
        (1.1814, 0.4236, 1.1983, 0.5017, 0.3849, 1.2112),
        _OVERHEAD_NF,
    ),
    603: ((1.3238, 0.2066, 1.3294), (1.3569, 0.4591, 1.3471), _OVERHEAD_NF[:3]),
    605: ((1.3292,), (1.3475,), _OVERHEAD_NF[:1]),
    606: (
        (0.791721, 0.318476, 0.781649, 0.283450, 0.318476, 0.791721),
        (0.438352, 0.0276838, 0.396697, -0.0184204, 0.0276838, 0.438352),
        (383.948, 0, 383.948, 0, 0, 383.948),
    ),
    607: ((1.3425,), (0.5124,), (236,)),
}
_LINES = (  # from, to, phases, code, feet
    ("rg60", "632", "123", 601, 2000),
    ("632", "633", "123", 602, 500),
    ("632", "645", "32", 603, 500),
    ("645", "646", "32", 603, 300),
    ("632", "670", "123", 601, 667),
    ("670", "671", "123", 601, 1333),
    ("671", "680", "123", 601, 1000),
    ("671", "684", "13", 603, 300),  # Code 604 has the figures of 603.
    ("684", "611", "3", 605, 300),
    ("684", "652", "1", 607, 800),
    ("692", "675", "123", 606, 500),
)
_LOADS = (  # bus, phases, rated volts, standard model, standard kVA, datacenter variant's kVA
    ("671", "12", 4160, CONSTANT_POWER, 385 + 220j, 0),
    ("671", "23", 4160, CONSTANT_POWER, 385 + 220j, 0),
    ("671", "31", 4160, CONSTANT_POWER, 385 + 220j, 0),
    ("634", "1", 277, CONSTANT_POWER, 160 + 110j, 80 + 50j),
    ("634", "2", 277, CONSTANT_POWER, 120 + 90j, 80 + 40j),
    ("634", "3", 277, CONSTANT_POWER, 120 + 90j, 60 + 40j),
    ("645", "2", 2400, CONSTANT_POWER, 170 + 125j, 170 + 125j),
    ("646", "23", 4160, CONSTANT_IMPEDANCE, 230 + 132j, 230 + 132j),
    ("692", "31", 4160, CONSTANT_CURRENT, 170 + 151j, 170 + 151j),
    ("675", "1", 2400, CONSTANT_POWER, 485 + 190j, 85 + 30j),
    ("675", "2", 2400, CONSTANT_POWER, 68 + 60j, 68 + 20j),
    ("675", "3", 2400, CONSTANT_POWER, 290 + 212j, 90 + 65j),
    ("611", "3", 2400, CONSTANT_CURRENT, 170 + 80j, 140 + 80j),
    ("652", "1", 2400, CONSTANT_IMPEDANCE, 128 + 86j, 128 + 86j),
    ("670", "1", 2400, CONSTANT_POWER, 17 + 10j, 117 + 68j),
    ("670", "2", 2400, CONSTANT_POWER, 66 + 38j, 86 + 38j),
    ("670", "3", 2400, CONSTANT_POWER, 117 + 68j, 57 + 30j),
)
_CAPACITORS = (("675", "123", _PRIMARY_V, 200e3), ("611", "3", 2400, 100e3))  # var on each phase


class _Nodes(dict[str, int]):
    """Numbers the nodes as they are first named."""

    def of(self, bus: str, phases: str = PHASES) -> list[int]:
        return [self.setdefault(f"{bus}.{phase}", len(self)) for phase in phases]

    def between(self, first: str, second: str, phases: str = PHASES) -> list[int]:
        return self.of(first, phases) + self.of(second, phases)


def ieee13(*, standard: bool = False) -> Feeder:
    """The datacenter variant, or the published case."""
    nodes = _Nodes()
    source = Stamp(nodes.of("650"), np.linalg.inv(_source_impedance()))
    regulator = _windings(2400, 2400, 1666e3, 1e-4 + 1e-4j)
    regulators = {
        name: Transformer(Stamp(nodes.between("650", "rg60", phase), regulator), np.arange(2), 0)
        for name, phase in zip(_REGULATORS, PHASES, strict=True)
    }
    stamps = [source]
    for first, second, phases, code, feet in _LINES:
        stamps.append(Stamp(nodes.between(first, second, phases), _line(code, feet)))
    step_down = _windings(_PRIMARY_V, _SECONDARY_V, 500e3 / 3, 0.011 + 0.02j)
    stamps.append(Stamp(nodes.between("633", "634"), np.kron(step_down, np.eye(3))))
    stamps.append(Stamp(nodes.between("671", "692"), _in_series(_SWITCH_S * np.eye(3))))
    for bus, phases, rated_v, var in _CAPACITORS if standard else ():
        stamps.append(Stamp(nodes.of(bus, phases), 1j * var / rated_v**2 * np.eye(len(phases))))

    loads = []
    for bus, phases, rated_v, model, standard_kva, datacenter_kva in _LOADS:
        start, end, *_ = *nodes.of(bus, phases), GROUND
        if standard:
            loads.append(LoadBranch(start, end, rated_v, 1000 * standard_kva, model))
        elif datacenter_kva:
            loads.append(LoadBranch(start, end, rated_v, 1000 * datacenter_kva))

    current_a = np.zeros(len(nodes), complex)
    current_a[:3] = source.admittance @ (_PRIMARY_V * np.exp(-2j * np.pi / 3 * np.arange(3)))
    return Feeder(
        name="ieee13-standard" if standard else "ieee13",
        nodes=list(nodes),
        meters=[
            Meter(name, node, GROUND, _SECONDARY_V if "634" in name else _PRIMARY_V)
            for name, node in nodes.items()
        ],
        stamps=stamps,
        transformers=regulators,
        loads=loads,
        source_current_a=current_a,
        source_pu=1.0001 if standard else 1.0,
        taps=dict(zip(_REGULATORS, (10, 8, 11) if standard else (14, 6, 15), strict=True)),
        regulated_buses=("650", "rg60"),
    )


def _source_impedance() -> Array:
    """The 115 kV source and the substation, whose delta winding stops zero-sequence current."""
    substation = (1e-5 + 8e-5j) * 4.16**2 / 5
    grid = 4.16**2 / 20_000 * (1 + 4j) / math.sqrt(17)
    return np.asarray(substation * np.eye(3) + grid * (np.eye(3) - 1 / 3))


def _windings(first_v: float, second_v: float, rated_va: float, impedance_pu: complex) -> Array:
    per_volt = np.array([1 / first_v, -1 / second_v])
    return np.asarray(rated_va / impedance_pu * np.outer(per_volt, per_volt))


def _line(code: int, feet: float) -> Array:
    resistance, reactance, nanofarads = (
        _symmetric(triangle) * feet / _FEET_PER_MILE for triangle in _LINE_CODES[code]
    )
    shunt = 2j * np.pi * 60 * 1e-9 * nanofarads
    series = _in_series(np.linalg.inv(resistance + 1j * reactance))
    return np.asarray(series + np.kron(np.eye(2), shunt / 2))


def _in_series(admittance: Array) -> Array:
    return np.asarray(np.kron([[1, -1], [-1, 1]], admittance))


def _symmetric(lower_triangle: Sequence[float]) -> Array:
    size = math.isqrt(2 * len(lower_triangle))
    matrix = np.zeros((size, size))
    matrix[np.tril_indices(size)] = lower_triangle
    return matrix + np.tril(matrix, -1).T
