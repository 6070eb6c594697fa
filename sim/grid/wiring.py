"""How each bus is wired: whether its customers are supplied phase to neutral, or line to line.

A file does not say. It shows in the feeder's *skeleton*: the transformers and reactors at neutral
taps, joined by ideal lines to the source, with no load and no capacitance to the ground.
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.physics.feeder import GROUND, PHASE_PAIRS, PHASES, Meter, Stamp

# Each node leaks a little, so that a delta has a solution. Admittances are in VA at base voltage.
_LEAK_VA, _GROUNDED_VA, _SOURCE_VA = 1.0, 1e3, 1e11
_FIRM_SOURCE_VA = 1e7
_UNFED_PU = 0.01
# Solid and reactance grounding keep Z0 / Z1 below this. Resistance grounding serves no neutral.
_MOST_ZERO_SEQUENCE_RATIO = 10
# Line-to-line over phase voltage is 1.73 in a wye, 2 in a split phase, and 1.15 beside a high leg.
_LEAST_STAR_RATIO = 1.5


class Skeleton(NamedTuple):
    """What decides the wiring."""

    base_v: Array
    """Each node's voltage, roughly."""
    ties: Sequence[tuple[int, int]]
    """The ends of each closed conductor."""
    windings: Sequence[Stamp]
    source: Stamp
    source_v: Array


class Wiring:
    """The solved skeleton."""

    def __init__(self, skeleton: Skeleton) -> None:
        self._base_v, size = skeleton.base_v, len(skeleton.base_v) + 1
        ends = np.reshape(np.array(skeleton.ties, int), (-1, 2)).T % size
        from scipy.sparse import coo_array, csgraph  # Slow to load, and only files need it.

        ties = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(size, size))
        count, self._junctions = csgraph.connected_components(ties, directed=False)
        base_v = np.ones(count)
        base_v[self._junctions[:GROUND]] = skeleton.base_v
        source = _idealised(skeleton.source, abs(skeleton.source_v[0]))
        admittance = np.diag(_LEAK_VA / base_v**2).astype(complex)
        for nodes, stamp in (source, *skeleton.windings):
            np.add.at(admittance, np.ix_(*[self._junctions[list(nodes)]] * 2), stamp)
        free = np.ix_(*[np.arange(count) != self._junctions[GROUND]] * 2)
        per_unit = np.outer(base_v, base_v)[free]
        self._ohms = np.zeros_like(admittance)
        self._ohms[free] = np.linalg.inv(admittance[free] * per_unit) * per_unit
        current_a = source.admittance[:, :3] @ skeleton.source_v
        self._volts = self._ohms[:, self._junctions[list(source.nodes)]] @ current_a

    def nominal_v(self, from_node: int, to_node: int) -> float:
        """The voltage that the transformers' ratios give between two nodes."""
        first, second = self._volts[self._junctions[[from_node, to_node]]]
        return float(abs(first - second))

    def meters(self, bus: str, phases: dict[str, int], neutrals: Collection[int]) -> list[Meter]:
        """A bus's supply voltages, each rated at its nominal value. `neutrals` are candidates."""
        fed = {
            phase: node
            for phase, node in phases.items()
            if self.nominal_v(node, GROUND) > _UNFED_PU * self._base_v[node]
        }
        nodes = list(fed.values())
        for neutral in (*neutrals, GROUND) if fed else ():
            if self._is_star(nodes, neutral):
                return [self._meter(f"{bus}.{phase}", fed[phase], neutral) for phase in sorted(fed)]
        if len(fed) == 2 and self._has_grounded_corner(*nodes):
            fed = dict.fromkeys(PHASES, GROUND) | phases
        return [
            self._meter(f"{bus}.{first}.{second}", fed[first], fed[second])
            for first, second in PHASE_PAIRS
            if first in fed and second in fed and self.nominal_v(fed[first], fed[second])
        ]

    def _meter(self, name: str, from_node: int, to_node: int) -> Meter:
        return Meter(name, from_node, to_node, self.nominal_v(from_node, to_node))

    def _is_star(self, nodes: Sequence[int], neutral: int) -> bool:
        """Whether `neutral` lies amid the phases, and stays there under a load."""
        if not all(self._carries_current(node, neutral) for node in nodes):
            return False
        phase_v = max(self.nominal_v(node, neutral) for node in nodes)
        zero_sequence = self._ohms_between(nodes, neutral) * len(nodes)
        return all(
            self.nominal_v(first, second) > _LEAST_STAR_RATIO * phase_v
            and zero_sequence < _MOST_ZERO_SEQUENCE_RATIO * self._ohms_between([first], second) / 2
            for first, second in combinations(nodes, 2)
            if self._junctions[first] != self._junctions[second]
        )

    def _has_grounded_corner(self, first: int, second: int) -> bool:
        """Whether the ground is the third corner of these two phases' delta."""
        sides_v = [self.nominal_v(*pair) for pair in combinations((first, second, GROUND), 2)]
        return self._carries_current(first, GROUND) and max(sides_v) < 1.1 * min(sides_v)

    def _carries_current(self, node: int, way_back: int) -> bool:
        return bool(self._ohms_between([node], way_back) < self._base_v[node] ** 2 / _GROUNDED_VA)

    def _ohms_between(self, nodes: Sequence[int], way_back: int) -> float:
        """The impedance that a current meets which enters by `nodes` in equal parts."""
        junctions = self._junctions[[*nodes, way_back]]
        shares = np.append(np.full(len(nodes), 1 / len(nodes)), -1)
        return float(abs(shares @ self._ohms[np.ix_(junctions, junctions)] @ shares))


def _idealised(source: Stamp, phase_v: float) -> Stamp:
    """A firmly grounded source may have any Z0 / Z1, as when a file gives only a huge MVAsc3."""
    if abs(source.admittance[:3, :3].sum() / 3) * phase_v**2 < _FIRM_SOURCE_VA:
        return source
    return Stamp(source.nodes, _SOURCE_VA / phase_v**2 * np.kron([[1, -1], [-1, 1]], np.eye(3)))
