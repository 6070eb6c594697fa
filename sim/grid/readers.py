"""Reading a feeder from an OpenDSS script. OpenDSS parses it once, and takes no further part."""

import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, missing_extra
from rackgym.sim.grid.feeder import (
    CONSTANT_CURRENT,
    CONSTANT_IMPEDANCE,
    CONSTANT_POWER,
    EXPONENTIAL,
    GROUND,
    MAX_LOAD_BRANCHES,
    MAX_NODES,
    TAP_STEP,
    Feeder,
    LoadBranch,
    Stamp,
    Transformer,
    bus_of,
)
from rackgym.sim.grid.power_flow import PowerFlow
from rackgym.sim.io.inputs import note_input

_LINEAR = ("line", "capacitor", "reactor")
_WITHOUT_CURRENT = ("regcontrol", "energymeter", "monitor", "sensor", "fuse", "relay", "recloser")
_LOAD_MODELS = (CONSTANT_POWER, CONSTANT_IMPEDANCE, EXPONENTIAL, CONSTANT_CURRENT)
_SOURCE = "vsource.source"
_DEAD_V = 1e-3
_AGREEMENT_PU = 1e-4
_COMMENT = re.compile(r"(!|//).*")
_NAMED_FILE = re.compile(
    r"""\b(?:(redirect|compile)\s+|\w+coords\s+|\w*file\s*=\s*)(?:file\s*=\s*)?"""
    r"""(?:["'(\[]([^"')\]]+)|([^\s,)\]]+))""",
    re.IGNORECASE,
)


def read_feeder(path: Path) -> Feeder:
    """The circuit of a `.dss` file, with its taps where its own regulators leave them."""
    try:
        import opendssdirect
    except ImportError:
        raise missing_extra("dss", "reading a .dss file") from None
    if not path.is_file():
        raise UserError(f"there is no feeder file {path}")
    _note_script(path.resolve(), set())
    engine = opendssdirect.NewContext()
    engine.Basic.AllowChangeDir(False)
    engine.Basic.AllowEditor(False)
    try:
        # Reports that the script asks for land in a folder of their own.
        with tempfile.TemporaryDirectory() as reports:
            engine.Basic.DataPath(reports)
            engine.Text.Command(f'redirect "{path.resolve()}"')
            return _Circuit(engine, path.name).checked_feeder()
    except opendssdirect.DSSException as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None


def describe_feeder(path: Path) -> list[str]:
    """Sentences about the circuit of a `.dss` file."""
    feeder = read_feeder(path)
    return [f"{feeder.name}: {len(feeder.buses):,} buses with {len(feeder.nodes):,} nodes."]


def _note_script(path: Path, seen: set[Path]) -> None:
    """Declare a script and the files that it names, so that they reach remote workers."""
    seen.add(path)
    note_input(path)
    try:
        script = _COMMENT.sub("", path.read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    for runs_it, quoted, bare in _NAMED_FILE.findall(script):
        named = (path.parent / (quoted or bare).replace("\\", "/")).resolve()
        if named.is_file() and named not in seen:
            note_input(named)
            if runs_it:
                _note_script(named, seen)


class _Circuit:
    """A solved OpenDSS circuit."""

    def __init__(self, engine: Any, name: str) -> None:
        self.engine, self.name = engine, name
        for element in self._elements():
            kind = element.partition(".")[0]
            is_known = kind in (*_LINEAR, *_WITHOUT_CURRENT, "transformer", "load")
            if not (is_known or element == _SOURCE):
                raise UserError(f"{name}: {element} is not modelled; remove or disable it")
        engine.Text.Command("makebuslist")
        self._refuse_above(engine.Circuit.NumNodes(), MAX_NODES, "nodes")
        engine.Text.Command("set mode=snapshot tolerance=1e-8 maxiterations=200")
        engine.Text.Command("solve")
        if not engine.Solution.Converged():
            raise UserError(f"{name}: OpenDSS's own power flow does not converge")
        volts = np.abs(np.array(engine.Circuit.YNodeVArray()).view(complex))
        # A node that is cut off from the source is at 0 V, as the ground is.
        is_live = volts > _DEAD_V
        self.nodes = [str(node).lower() for node in np.array(engine.Circuit.YNodeOrder())[is_live]]
        self.volts = volts[is_live]
        self._node_by_number = np.append(GROUND, np.where(is_live, is_live.cumsum() - 1, GROUND))

    def checked_feeder(self) -> Feeder:
        """The feeder, if it solves as in OpenDSS. So no unread setting can change a result."""
        feeder = self._feeder()
        errors = np.abs(PowerFlow(feeder).voltages_pu() - self.volts / feeder.base_v)
        if not errors.max() < _AGREEMENT_PU:
            raise UserError(
                f"{self.name} uses a setting that is not modelled: the voltage at "
                f"{self.nodes[errors.argmax()]} differs from OpenDSS's by {errors.max():.2g} pu"
            )
        return feeder

    def _feeder(self) -> Feeder:
        engine = self.engine
        stamps, transformers, loads = [], {}, []
        for element in self._elements():
            kind, _, name = element.partition(".")
            if kind in _LINEAR:
                stamps.append(self._stamp())
            elif kind == "transformer":
                transformers[name] = self._transformer(name)
            elif kind == "load":
                loads += self._load_branches(name)
        self._refuse_above(len(loads), MAX_LOAD_BRANCHES, "load phases")
        source, current_a = self._source()
        regulators = [each.Transformer().lower() for each in engine.RegControls]
        regulated = [*source.nodes, *(n for r in regulators for n in transformers[r].stamp.nodes)]
        return Feeder(
            name=self.name,
            nodes=self.nodes,
            base_v=np.array([self._base_v(bus_of(node)) for node in self.nodes]),
            stamps=[source, *stamps],
            transformers=transformers,
            loads=loads,
            source_current_a=current_a,
            source_pu=engine.Vsources.PU(),
            taps={name: each.stamped_tap for name, each in transformers.items()},
            regulated_buses=sorted({bus_of(self.nodes[n]) for n in regulated if n != GROUND}),
        )

    def _elements(self) -> Iterator[str]:
        """Makes each enabled element the active one in turn."""
        for element in self.engine.Circuit.AllElementNames():
            self.engine.Circuit.SetActiveElement(element)
            if self.engine.CktElement.Enabled():
                yield element.lower()

    def _conductors(self) -> list[int]:
        return [int(self._node_by_number[number]) for number in self.engine.CktElement.NodeRef()]

    def _stamp(self) -> Stamp:
        nodes = self._conductors()
        columns = np.array(self.engine.CktElement.YPrim()).view(complex)
        return Stamp(nodes, columns.reshape(len(nodes), -1).T)

    def _source(self) -> tuple[Stamp, Array]:
        source = self.engine.Vsources
        source.Name(_SOURCE.partition(".")[2])
        if source.Phases() != 3:
            raise UserError(f"{self.name}: {_SOURCE} must have three phases")
        stamp = self._stamp()
        angles = np.radians(source.AngleDeg() - 120 * np.arange(3))
        volts = 1000 * source.BasekV() / math.sqrt(3) * np.exp(1j * angles)
        with_ground = np.zeros(len(self.nodes) + 1, complex)
        np.add.at(with_ground, stamp.nodes, stamp.admittance[:, :3] @ volts)
        return stamp, with_ground[:GROUND]

    def _transformer(self, name: str) -> Transformer:
        stamp, transformer = self._stamp(), self.engine.Transformers
        windings = np.arange(len(stamp.nodes)) // self.engine.CktElement.NumConductors()
        transformer.Name(name)
        transformer.Wdg(2)
        return Transformer(stamp, windings == 1, (transformer.Tap() - 1) / TAP_STEP)

    def _load_branches(self, name: str) -> list[LoadBranch]:
        engine, load = self.engine, self.engine.Loads
        load.Name(name)
        if (model := int(load.Model())) not in _LOAD_MODELS:
            raise UserError(f"{self.name}: load.{name} has model {model}, which is not modelled")
        nodes, phases, is_delta = self._conductors(), load.Phases(), load.IsDelta()
        rated_v = 1000 * load.kV() / (1 if is_delta or phases == 1 else math.sqrt(3))
        is_variable = int(load.Status()) == 0
        multiplier = engine.Solution.LoadMult() if is_variable else 1.0
        power_va = 1000 * multiplier * complex(load.kW(), load.kvar()) / phases
        limits = (load.Vminpu(), load.Vmaxpu(), float(engine.Properties.Value("vlowpu")))
        ends = [*nodes[1:], nodes[0]] if is_delta else [nodes[-1]] * phases
        rest = (rated_v, power_va, model, *limits, load.CVRwatts(), load.CVRvars())
        return [LoadBranch(nodes[phase], ends[phase], *rest) for phase in range(phases)]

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
