"""A feeder as plain data, in volts, siemens and volt-amperes. A node is one phase of a bus."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, unknown

GROUND = -1
PHASES = "123"
PHASE_PAIRS = (("1", "2"), ("2", "3"), ("3", "1"))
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


class Meter(NamedTuple):
    """A voltage that customers are supplied with, and by which a bus is judged."""

    name: str
    """`671.2` for phase B to neutral, or `701.2.3` for B to C."""
    from_node: int
    to_node: int
    rated_v: float

    @property
    def is_line_to_line(self) -> bool:
        """Whether its bus has no neutral to serve."""
        return self.name.count(".") == 2


@dataclass(frozen=True)
class Feeder:
    """The network and its own loads."""

    name: str
    nodes: Sequence[str]
    """Lower-case names, such as `671.2` for phase B of bus 671."""
    meters: Sequence[Meter]
    stamps: Sequence[Stamp]
    transformers: Mapping[str, Transformer]
    loads: Sequence[LoadBranch]
    source_current_a: Array
    """The source's Norton current into each node, at 1 pu."""
    source_pu: float
    taps: Mapping[str, float]
    """Each transformer's tap, where a scenario sets none."""
    regulated_buses: Sequence[str]
    """The source's bus and those of the regulators, unless they have a load."""
    notes: Sequence[str] = ()
    """Sentences about what its reader dropped or assumed."""
    wrong_bases: Mapping[str, str] = field(default_factory=dict)
    """The buses that cannot be judged, each with the reason."""

    @property
    def meter_names(self) -> list[str]:
        """The names of the voltages that a power flow gives."""
        return [meter.name for meter in self.meters]

    @property
    def buses(self) -> list[str]:
        """Every bus that is supplied, in the order of the meters."""
        return list(dict.fromkeys(map(bus_of, self.meter_names)))

    @property
    def three_phase_buses(self) -> set[str]:
        """Those where a datacenter can connect."""
        counts = Counter(map(bus_of, self.meter_names))
        return {bus for bus, count in counts.items() if count == len(PHASES)}

    @property
    def loaded_buses(self) -> set[str]:
        """Those with a load of the feeder's own."""
        ends = {node for load in self.loads for node in (load.from_node, load.to_node)}
        return {bus_of(self.nodes[node]) for node in ends - {GROUND}}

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

    def three_phases(self, bus: str) -> list[Meter]:
        """Where a three-phase load connects: A, B and C to neutral, or AB, BC and CA."""
        self._require_bus(bus)
        self._require_bases([bus])
        if bus not in self.three_phase_buses:
            raise UserError(f"bus {bus} of {self.name} lacks a phase, and three are needed")
        return sorted(meter for meter in self.meters if bus_of(meter.name) == bus)

    def monitored(self, unmonitored: Sequence[str] | None, customers: Collection[str]) -> Array:
        """The meters of all buses but the given ones; by default, but the regulated ones.

        That default spares the buses of `customers`, whom a scenario adds to the feeder's own.
        """
        for bus in unmonitored or ():
            self._require_bus(bus)
        by_default = set(self.regulated_buses) - set(customers)
        kept = set(self.buses) - (by_default if unmonitored is None else set(unmonitored))
        if not kept:
            raise UserError(f"no node of {self.name} is left to monitor")
        self._require_bases(kept)
        return np.flatnonzero([bus_of(name) in kept for name in self.meter_names])

    def _require_bus(self, bus: str) -> None:
        if bus not in self.buses:
            raise UserError(f"{self.name} has no bus {bus!r} with a supply")

    def _require_bases(self, buses: Collection[str]) -> None:
        for bus in (bus for bus in self.wrong_bases if bus in buses):
            raise UserError(f"{self.name}: {self.wrong_bases[bus]}")


def bus_of(name: str) -> str:
    """`671` for the node or meter `671.2`."""
    return name.partition(".")[0]


def phases_of(name: str) -> str:
    """`B` for the meter `671.2`, and `BC` for `701.2.3`."""
    return name.partition(".")[2].translate(str.maketrans(PHASES, "ABC", "."))
