"""Reading a feeder from an OpenDSS script. OpenDSS parses it once, and takes no further part."""

import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, missing_extra
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.wiring import Skeleton, Wiring
from rackgym.sim.io.inputs import note_input
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.io.notes import counted
from rackgym.sim.physics.feeder import (
    CONSTANT_CURRENT,
    CONSTANT_IMPEDANCE,
    CONSTANT_POWER,
    EXPONENTIAL,
    GROUND,
    MAX_LOAD_BRANCHES,
    MAX_NODES,
    PHASES,
    TAP_STEP,
    Feeder,
    LoadBranch,
    Meter,
    Stamp,
    Transformer,
    bus_of,
)
from rackgym.sim.physics.power_flow import PowerFlow

_LINEAR = ("line", "capacitor", "reactor")
_WITHOUT_CURRENT = ("energymeter", "monitor", "sensor", "fuse", "relay", "recloser")
_LOAD_MODELS = (CONSTANT_POWER, CONSTANT_IMPEDANCE, EXPONENTIAL, CONSTANT_CURRENT)
_SOURCE = "vsource.source"
_DEAD_V = 1e-3
_OPEN_S = 1e-9
_MOST_BASE_MISMATCH, _MOST_RATING_MISMATCH = 0.10, 0.12
_AGREEMENT_PU = 1e-4
_COMMENT = re.compile(r"(!|//).*")
_NEW_CIRCUIT = re.compile(r"""\bnew\s+(?:object\s*=\s*)?["']?circuit\.([^\s"']+)""", re.IGNORECASE)
_NAMED_FILE = re.compile(
    r"""\b(?:(redirect|compile)\s+|\w+coords\s+|\w*file\s*=\s*)(?:file\s*=\s*)?"""
    r"""(?:["'(\[]([^"')\]]+)|([^\s,)\]]+))""",
    re.IGNORECASE,
)


class _Finding(Enum):
    """What the reader drops or assumes: a sentence, and the noun that it counts."""

    CIRCUITS = "the file defines {}, and the last is used", "circuit"
    LINE_TO_LINE = "voltages are line to line at {} with no neutral to serve", "bus", "buses"
    DISABLED = "left out: {}", "disabled element"
    CUT_OFF = "cut off from the source, or on no phase, and not judged: {}", "node"
    DEAD_LOADS = "without a supply: {}", "load"
    REGULATORS = "taps stay where they are set as the file loads by {}", "regulator control"
    PASSIVE = (
        "no effect comes from {}",
        "meter or protective device",
        "meters or protective devices",
    )
    SHAPES = "load shapes are not followed by {}", "load"
    TO_GROUND = "connected to the ground at a line-to-line bus: {}", "load"
    RATINGS = "rated far from the supply's voltage, so drawing another power: {}", "load"
    REBASED = "another of the VoltageBases than OpenDSS chose fits {}", "bus", "buses"
    OFF_BASE = "transformer ratios are over 2 % off the base voltage at {}", "bus", "buses"


def load_feeder(source: str | Path) -> Feeder:
    """An embedded feeder by name, or that of the user's file."""
    if not isinstance(source, Path):
        return ieee13(standard=source == "ieee13-standard")
    refuse_misspelt_name("feeder", source, ("ieee13", "ieee13-standard", "a .dss file"))
    return read_feeder(source)


def read_feeder(path: Path) -> Feeder:
    """The circuit of a `.dss` file, with its taps where its own regulators leave them."""
    try:
        import opendssdirect
    except ImportError:
        raise missing_extra("dss", "reading a .dss file") from None
    if not path.is_file():
        raise UserError(f"there is no feeder file {path}")
    circuits = _NEW_CIRCUIT.findall("\n".join(_scripts(path.resolve(), set())))
    # Or else a new engine moves the process to the folder in which OpenDSS was imported.
    opendssdirect.Basic.AllowChangeDir(False)
    engine = opendssdirect.NewContext()
    engine.Basic.AllowEditor(False)
    try:
        # Reports that the script asks for land in a folder of their own.
        with tempfile.TemporaryDirectory() as reports:
            engine.Basic.DataPath(reports)
            engine.Text.Command(f'redirect "{path.resolve()}"')
            return _Circuit(engine, path.name, circuits).checked_feeder()
    except opendssdirect.DSSException as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None


def describe_feeder(path: Path) -> list[str]:
    """Sentences about the circuit of a `.dss` file, and what reading it drops or assumes."""
    feeder = read_feeder(path)
    load_kw = sum(load.power_va.real for load in feeder.loads) / 1000
    lines = [
        f"{feeder.name}: {len(feeder.buses):,} buses, {len(feeder.three_phase_buses):,} with three "
        f"phases and {len(feeder.loaded_buses):,} with loads, which total {load_kw:,.0f} kW."
    ]
    if feeder.transformers:
        taps = (f"{name} {round(tap):+d}" for name, tap in feeder.taps.items())
        lines.append(f"Taps can be set on {counted('transformer', taps)}.")
    if feeder.regulated_buses:
        buses = counted("bus", feeder.regulated_buses, "buses")
        lines.append(f"With no customer, and by default not monitored: {buses}.")
    return [*lines, *feeder.notes]


def _scripts(path: Path, seen: set[Path]) -> Iterator[str]:
    """A script and those that it runs. All files that they name are declared as inputs."""
    seen.add(path)
    note_input(path)
    try:
        script = _COMMENT.sub("", path.read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    yield script
    for runs_it, quoted, bare in _NAMED_FILE.findall(script):
        written = Path((quoted or bare).replace("\\", "/"))
        named = (path.parent / written).resolve()
        if runs_it and written.is_file() and not named.is_file():
            raise UserError(
                f"{path} runs {written}, which is in the working folder but not its own"
            )
        if named.is_file() and named not in seen:
            note_input(named)
            if runs_it:
                yield from _scripts(named, seen)


class _Circuit:
    """A solved OpenDSS circuit."""

    def __init__(self, engine: Any, name: str, circuits: list[str]) -> None:
        self.engine, self.name = engine, name
        self._findings: dict[_Finding, list[str]] = {finding: [] for finding in _Finding}
        self._findings[_Finding.CIRCUITS] = circuits if len(circuits) > 1 else []
        self._wrong_bases: dict[str, str] = {}
        self._elements = self._modelled_elements()
        engine.Text.Command("makebuslist")
        self._refuse_above(engine.Circuit.NumNodes(), MAX_NODES, "nodes")
        engine.Text.Command("set mode=snapshot tolerance=1e-8 maxiterations=200")
        engine.Text.Command("solve")
        volts = np.array(engine.Circuit.YNodeVArray()).view(complex)
        if not (np.isfinite(volts).all() and np.abs(volts).max() > _DEAD_V):
            raise self._no_solution()
        self._all_nodes = [node.lower() for node in engine.Circuit.YNodeOrder()]
        # A node that is cut off from the source is at 0 V, as the ground is. So may a neutral be.
        is_live = np.abs(volts) > _DEAD_V
        live_buses = set(map(bus_of, compress(self._all_nodes, is_live)))
        is_live |= [bus_of(node) in live_buses and not _is_phase(node) for node in self._all_nodes]
        self.nodes = list(compress(self._all_nodes, is_live))
        self._volts = np.append(volts[is_live], 0)
        self._node_by_number = np.append(GROUND, np.where(is_live, is_live.cumsum() - 1, GROUND))

    def checked_feeder(self) -> Feeder:
        """The feeder, if it solves as in OpenDSS. So no unread setting can change a result."""
        feeder, volts = self._feeder(), self._volts
        expected = [abs(volts[m.from_node] - volts[m.to_node]) / m.rated_v for m in feeder.meters]
        errors = np.abs(PowerFlow(feeder).voltages_pu() - expected)
        if not errors.max() < _AGREEMENT_PU:
            # Not asked sooner: a solved delta's voltages to the ground may still wander.
            if not self.engine.Solution.Converged():
                raise self._no_solution()
            raise UserError(
                f"{self.name} uses a setting that is not modelled: the voltage at "
                f"{feeder.meters[errors.argmax()].name} differs from OpenDSS's by "
                f"{errors.max():.2g} pu"
            )
        return feeder

    def _no_solution(self) -> UserError:
        return UserError(f"{self.name}: OpenDSS's own power flow does not converge")

    def _modelled_elements(self) -> list[str]:
        elements = []
        for element in map(str.lower, self.engine.Circuit.AllElementNames()):
            self.engine.Circuit.SetActiveElement(element)
            kind = element.partition(".")[0]
            if not self.engine.CktElement.Enabled():
                self._findings[_Finding.DISABLED].append(element)
            elif kind in _WITHOUT_CURRENT:
                self._findings[_Finding.PASSIVE].append(element)
            elif kind in (*_LINEAR, "transformer", "regcontrol", "load") or element == _SOURCE:
                elements.append(element)
            else:
                raise UserError(f"{self.name}: {element} is not modelled; remove or disable it")
        return elements

    def _each(self, *kinds: str) -> Iterator[str]:
        """Makes each enabled element of these kinds the active one in turn, and gives its name."""
        for element in self._elements:
            kind, _, name = element.partition(".")
            if kind in kinds:
                self.engine.Circuit.SetActiveElement(element)
                yield name

    def _feeder(self) -> Feeder:
        source, source_v = self._source()
        current_a = np.zeros(len(self.nodes) + 1, complex)
        np.add.at(current_a, source.nodes, source.admittance[:, :3] @ source_v)
        stamps = [self._passive_stamp() for _ in self._each(*_LINEAR)]
        transformers = {name: self._transformer(name) for name in self._each("transformer")}
        loads = {name: self._load_branches(name) for name in self._each("load")}
        branches = [branch for each in loads.values() for branch in each]
        self._refuse_above(len(branches), MAX_LOAD_BRANCHES, "load phases")
        wiring = Wiring(self._skeleton(source, source_v))
        meters = self._meters(wiring)
        self._check_loads(loads, wiring, meters)
        regulated = [source]
        for name in self._each("regcontrol"):
            self._findings[_Finding.REGULATORS].append(name)
            if transformer := transformers.get(self.engine.Properties.Value("transformer").lower()):
                regulated.append(transformer.stamp)
        loaded = [node for branch in branches for node in (branch.from_node, branch.to_node)]
        regulated_buses = self._buses(node for stamp in regulated for node in stamp.nodes)
        return Feeder(
            name=self.name,
            nodes=self.nodes,
            meters=meters,
            stamps=[source, *stamps],
            transformers=transformers,
            loads=branches,
            source_current_a=current_a[:GROUND],
            source_pu=self.engine.Vsources.PU(),
            taps={name: each.stamped_tap for name, each in transformers.items()},
            regulated_buses=sorted(regulated_buses - self._buses(loaded)),
            notes=self._notes(),
            wrong_bases=self._wrong_bases,
        )

    def _notes(self) -> list[str]:
        notes = []
        for finding, names in self._findings.items():
            sentence, noun, *plural = finding.value
            if names:
                notes.append(sentence.format(counted(noun, names, *plural)))
        for reason in islice(self._wrong_bases.values(), 1):
            buses = counted("bus", self._wrong_bases, "buses")
            notes.append(f"{buses} cannot be monitored; {reason}")
        if (multiplier := self.engine.Solution.LoadMult()) != 1:
            notes.append(f"LoadMult scales the loads that are not fixed by {multiplier:g}")
        return [f"{self.name}: {note}." for note in notes]

    def _buses(self, nodes: Iterable[int]) -> set[str]:
        return {bus_of(self.nodes[node]) for node in nodes if node != GROUND}

    def _conductors(self) -> list[int]:
        return [int(self._node_by_number[number]) for number in self.engine.CktElement.NodeRef()]

    def _stamp(self) -> Stamp:
        nodes = self._conductors()
        columns = np.array(self.engine.CktElement.YPrim()).view(complex)
        return Stamp(nodes, columns.reshape(len(nodes), -1).T)

    def _passive_stamp(self) -> Stamp:
        stamp = self._stamp()
        if np.trace(stamp.admittance).real < -1e-6 * np.abs(stamp.admittance).max():
            element = self.engine.CktElement.Name().lower()
            raise UserError(f"{self.name}: {element} has a negative resistance or length")
        return stamp

    def _source(self) -> tuple[Stamp, Array]:
        """Its stamp, and its voltages at 1 pu."""
        source = self.engine.Vsources
        source.Name(_SOURCE.partition(".")[2])
        if source.Phases() != 3 or _SOURCE not in self._elements:
            raise UserError(f"{self.name}: {_SOURCE} must be enabled and have three phases")
        if not (0.5 <= source.PU() <= 1.5 and source.BasekV() > 0):
            raise UserError(
                f"{self.name}: {_SOURCE} is at {source.PU():g} pu of {source.BasekV():g} kV"
            )
        angles = np.radians(source.AngleDeg() - 120 * np.arange(3))
        return self._stamp(), 1000 * source.BasekV() / math.sqrt(3) * np.exp(1j * angles)

    def _transformer(self, name: str) -> Transformer:
        stamp, taps = self._passive_stamp(), self._tap_ratios(name)
        windings = np.arange(len(stamp.nodes)) // self.engine.CktElement.NumConductors()
        return Transformer(stamp, windings == 1, (taps[windings == 1][0] - 1) / TAP_STEP)

    def _tap_ratios(self, name: str) -> Array:
        """For each conductor of a transformer."""
        transformer, ratios = self.engine.Transformers, []
        transformer.Name(name)
        for winding in range(transformer.NumWindings()):
            transformer.Wdg(winding + 1)
            ratios.append(transformer.Tap())
        return np.repeat(ratios, self.engine.CktElement.NumConductors())

    def _load_branches(self, name: str) -> list[LoadBranch]:
        engine, load = self.engine, self.engine.Loads
        load.Name(name)
        if (model := int(load.Model())) not in _LOAD_MODELS:
            raise UserError(f"{self.name}: load.{name} has model {model}, which is not modelled")
        if not load.kV() > 0:
            raise UserError(f"{self.name}: load.{name} is rated at {load.kV():g} kV")
        if load.Daily() or load.Yearly() or load.Duty():
            self._findings[_Finding.SHAPES].append(name)
        nodes, phases, is_delta = self._conductors(), load.Phases(), load.IsDelta()
        rated_v = 1000 * load.kV() / (1 if is_delta or phases == 1 else math.sqrt(3))
        is_variable = int(load.Status()) == 0
        multiplier = engine.Solution.LoadMult() if is_variable else 1.0
        power_va = 1000 * multiplier * complex(load.kW(), load.kvar()) / phases
        limits = (load.Vminpu(), load.Vmaxpu(), float(engine.Properties.Value("vlowpu")))
        ends = [*nodes[1:], nodes[0]] if is_delta else [nodes[-1]] * phases
        rest = (rated_v, power_va, model, *limits, load.CVRwatts(), load.CVRvars())
        return [LoadBranch(nodes[phase], ends[phase], *rest) for phase in range(phases)]

    def _skeleton(self, source: Stamp, source_v: Array) -> Skeleton:
        ties: list[tuple[int, int]] = []
        windings = [self._stamp() for _ in self._each("reactor")]
        for name in self._each("transformer"):
            (nodes, admittance), taps = self._stamp(), self._tap_ratios(name)
            windings.append(Stamp(nodes, admittance * np.outer(taps, taps)))
        for _ in self._each("line", "capacitor"):
            element, (nodes, admittance) = self.engine.CktElement, self._stamp()
            if len({bus_of(bus) for bus in element.BusNames()}) > 1 or "Line." in element.Name():
                half = len(nodes) // 2
                is_closed = np.abs(admittance.diagonal(half)) > _OPEN_S
                ties += compress(zip(nodes[:half], nodes[half:], strict=True), is_closed)
        base_v = np.array([self._base_v(bus_of(node)) for node in self.nodes])
        return Skeleton(base_v, ties, windings, source, source_v)

    def _meters(self, wiring: Wiring) -> list[Meter]:
        served = {node for _ in self._each("line", "load") for node in self._conductors()}
        phases: dict[str, dict[str, int]] = {bus_of(node): {} for node in self.nodes}
        neutrals: dict[str, list[int]] = {bus: [] for bus in phases}
        for node, name in enumerate(self.nodes):
            if _is_phase(name):
                phases[bus_of(name)][name[-1]] = node
            elif node in served:
                neutrals[bus_of(name)].append(node)
        meters, judged = [], set()
        for bus in phases:
            if own := wiring.meters(bus, phases[bus], neutrals[bus]):
                base_v = self._checked_base_v(bus, own[0])
                meters += [meter._replace(rated_v=base_v) for meter in own]
                judged |= {f"{bus}.{phase}" for meter in own for phase in meter.name.split(".")[1:]}
                self._findings[_Finding.LINE_TO_LINE] += [bus] * own[0].is_line_to_line
        buses = set(map(bus_of, judged))
        self._findings[_Finding.CUT_OFF] = [
            node
            for node in self._all_nodes
            if node not in judged and (_is_phase(node) or bus_of(node) not in buses)
        ]
        return meters

    def _checked_base_v(self, bus: str, nominal: Meter) -> float:
        """OpenDSS chooses a base by one voltage to the ground, which misleads in a delta."""
        to_line_v = 1 if nominal.is_line_to_line else math.sqrt(3)
        line_kv, base_kv = nominal.rated_v * to_line_v / 1000, self._base_v(bus) * 3**0.5 / 1000

        def mismatch(kv: float) -> float:
            return max(line_kv / kv, kv / line_kv) - 1

        if mismatch(base_kv) > _MOST_BASE_MISMATCH:
            listed = [kv for kv in self.engine.Settings.VoltageBases() if kv > 0]
            nearest_kv = min([base_kv, *listed], key=mismatch)
            if mismatch(nearest_kv) > _MOST_BASE_MISMATCH:
                self._wrong_bases[bus] = (
                    f"bus {bus} is supplied at {nominal.rated_v:,.0f} V, but its base is "
                    f"{1000 * base_kv / to_line_v:,.0f} V; add {line_kv:.4g} to VoltageBases, "
                    "which are line to line"
                )
                return nominal.rated_v
            base_kv = nearest_kv
            self._findings[_Finding.REBASED].append(bus)
        self._findings[_Finding.OFF_BASE] += [bus] * (mismatch(base_kv) > 0.02)
        return 1000 * base_kv / to_line_v

    def _check_loads(
        self, loads: dict[str, list[LoadBranch]], wiring: Wiring, meters: list[Meter]
    ) -> None:
        """OpenDSS takes these slips without a word, and so they are modelled as written."""
        ungrounded = {meter.from_node for meter in meters if meter.is_line_to_line}
        for name, branches in loads.items():
            shares = [wiring.nominal_v(b.from_node, b.to_node) / b.rated_v for b in branches]
            if min(shares) < 0.01:
                self._findings[_Finding.DEAD_LOADS].append(name)
            elif max(abs(share - 1) for share in shares) > _MOST_RATING_MISMATCH:
                self._findings[_Finding.RATINGS].append(name)
            elif all(b.from_node in ungrounded and b.to_node == GROUND for b in branches):
                self._findings[_Finding.TO_GROUND].append(name)

    def _base_v(self, bus: str) -> float:
        self.engine.Circuit.SetActiveBus(bus)
        if not self.engine.Bus.kVBase():
            raise UserError(
                f"{self.name}: bus {bus} has no base voltage; "
                "end the file with Set VoltageBases=[...] and CalcVoltageBases"
            )
        return float(1000 * self.engine.Bus.kVBase())

    def _refuse_above(self, count: int, limit: int, what: str) -> None:
        if count > limit:
            raise UserError(f"{self.name} has {count:,} {what}; the limit is {limit:,}")


def _is_phase(node: str) -> bool:
    return node.partition(".")[2] in set(PHASES)
