"""A feeder as plain data, in volts, siemens and volt-amperes. A node is one phase of a bus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown

GROUND = -1
PHASES = "123"
TAP_STEP = 0.00625
MAX_NODES = 2000
MAX_LOAD_BRANCHES = 1000

# How a load depends on its voltage, by OpenDSS's model numbers.
CONSTANT_POWER, CONSTANT_IMPEDANCE, EXPONENTIAL, CONSTANT_CURRENT = 1, 2, 4, 5


class Stamp(NamedTuple):
    """One element's admittance matrix, and the nodes that its conductors join."""

    nodes: Sequence[int]
    admittance: Array


class Transformer(NamedTuple):
    """An element whose second winding has taps."""

    stamp: Stamp
    is_tapped: Array
    """For each conductor, whether it belongs to the second winding."""
    stamped_tap: float

    def at(self, tap: float) -> Stamp:
        """Its stamp at another tap."""
        ratio = (1 + TAP_STEP * self.stamped_tap) / (1 + TAP_STEP * tap)
        scale = np.where(self.is_tapped, ratio, 1.0)
        return Stamp(self.stamp.nodes, self.stamp.admittance * np.outer(scale, scale))


class LoadBranch(NamedTuple):
    """One phase of a load. Its limits are in per unit of its own rating."""

    from_node: int
    to_node: int
    rated_v: float
    power_va: complex
    model: int = CONSTANT_POWER
    min_pu: float = 0.95
    max_pu: float = 1.05
    collapse_pu: float = 0.5
    watt_exponent: float = 1.0
    var_exponent: float = 2.0


@dataclass(frozen=True)
class Feeder:
    """The network and its own loads."""

    name: str
    nodes: Sequence[str]
    """Lower-case names, such as `671.2` for phase B of bus 671."""
    base_v: Array
    stamps: Sequence[Stamp]
    transformers: Mapping[str, Transformer]
    loads: Sequence[LoadBranch]
    source_current_a: Array
    """The source's Norton current into each node, at 1 pu."""
    source_pu: float
    taps: Mapping[str, float]
    """Each transformer's tap, where a scenario sets none."""
    regulated_buses: Sequence[str]
    """The source's bus and those of the regulators, which no customer is connected to."""

    @property
    def buses(self) -> list[str]:
        """Every bus, in the order of the nodes."""
        return list(dict.fromkeys(map(bus_of, self.nodes)))

    def admittance(self, taps: Mapping[str, float]) -> Array:
        """The network's Y matrix, without the loads."""
        for name in sorted(taps.keys() - self.transformers.keys()):
            raise UserError(f"{self.name}: {unknown('transformer', name, self.transformers)}")
        tapped = [
            each.at(taps.get(name, self.taps[name])) for name, each in self.transformers.items()
        ]
        with_ground = np.zeros((len(self.nodes) + 1,) * 2, complex)
        for nodes, admittance in (*self.stamps, *tapped):
            np.add.at(with_ground, np.ix_(nodes, nodes), admittance)
        return with_ground[:GROUND, :GROUND]

    def three_phases(self, bus: str) -> list[int]:
        """The nodes of phases A, B and C of a bus."""
        self._require_bus(bus)
        names = [f"{bus}.{phase}" for phase in PHASES]
        if not set(names) <= set(self.nodes):
            raise UserError(f"bus {bus} of {self.name} lacks a phase, and three are needed")
        return [self.nodes.index(name) for name in names]

    def monitored(self, unmonitored: Sequence[str] | None) -> Array:
        """The phase nodes of all buses but the given ones; by default, but the regulated ones."""
        for bus in unmonitored or ():
            self._require_bus(bus)
        skipped = set(self.regulated_buses if unmonitored is None else unmonitored)
        is_kept = [
            bus_of(node) not in skipped and node.rpartition(".")[2] in set(PHASES)
            for node in self.nodes
        ]
        if not any(is_kept):
            raise UserError(f"no node of {self.name} is left to monitor")
        return np.flatnonzero(is_kept)

    def _require_bus(self, bus: str) -> None:
        if bus not in self.buses:
            raise UserError(f"{self.name} has no bus {bus!r}")


def bus_of(node: str) -> str:
    """`671` for `671.2`."""
    return node.rpartition(".")[0]
