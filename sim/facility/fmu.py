"""A user's FMI 2.0 co-simulation model as the cooling plant, through FMPy."""

import io
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError, missing_extra
from rackgym.sim.core.options import Options
from rackgym.sim.facility.system import System
from rackgym.sim.io.inputs import note_input, read_toml
from rackgym.sim.physics.cooling import COOLING

_ZERO_C_IN_K = 273.15
_MAX_FIXED_STEPS = 2_000_000
_OVER_CDUS: dict[str, Callable[..., Array]] = {
    "plant_kw": np.sum,
    "facility_supply_c": np.mean,
    "facility_return_c": np.mean,
    "rack_supply_c": np.max,
    "rack_return_c": np.max,
}


class Link(Options):
    """A variable of the FMU. A value that crosses is multiplied by `scale`, then `offset` added."""

    variable: str
    """A name with `{i}` stands for one variable per CDU, counting from 1."""
    scale: float = 1.0
    offset: float = 0.0


class Input(Link):
    """What the FMU is told. Heat is each CDU's, or their sum for a name without `{i}`."""

    quantity: Literal["heat_kw", "wet_bulb_c"]


class Output(Link):
    """What is read back. Several variables may give one quantity."""

    quantity: Literal[
        "plant_kw", "facility_supply_c", "facility_return_c", "rack_supply_c", "rack_return_c"
    ]


class VariableMap(Options):
    """How to talk to one FMU."""

    inputs: list[Input] = Field(min_length=1)
    outputs: list[Output] = Field(min_length=1)


class _Wire(NamedTuple):
    link: Any
    cdu: int | None
    reference: int


def exadigit_map(system: System) -> VariableMap:
    """The names in ExaDigiT's cooling models, as RAPS uses them."""
    cabinet = "simulator_1_datacenter_1_computeBlock_{i}_cabinet_1_sources_"
    tower = "simulator_1_centralEnergyPlant_1_coolingTowerLoop_1_sources_"
    cdu = "simulator[1].datacenter[1].computeBlock[{i}].cdu[1].summary."
    plant = "simulator[1].centralEnergyPlant[1]."
    has_air = system.name in ("marconi100", "lassen")
    weather = [f"{tower}T_ext", f"{cabinet}T_Air"] if has_air else [f"{tower}Towb"]
    outputs = {
        f"{cdu}T_prim_s_C": "facility_supply_c",
        f"{cdu}T_prim_r_C": "facility_return_c",
        f"{cdu}T_sec_s_C": "rack_supply_c",
        f"{cdu}T_sec_r_C": "rack_return_c",
        f"{plant}hotWaterLoop[1].summary.W_flow_HTWP_kW": "plant_kw",
        f"{plant}coolingTowerLoop[1].summary.W_flow_CTWP_kW": "plant_kw",
        f"{plant}coolingTowerLoop[1].summary.W_flow_CT_kW": "plant_kw",
    }
    if not system.cdu_pump_w:  # Otherwise the IT power has them already.
        outputs[f"{cdu}W_flow_CDUP_kW"] = "plant_kw"
    per_rack_w = 1000 / system.racks_per_cdu
    inputs = [
        Input(quantity="heat_kw", variable=f"{cabinet}Q_flow_total", scale=per_rack_w),
        *(Input(quantity="wet_bulb_c", variable=name, offset=_ZERO_C_IN_K) for name in weather),
    ]
    links = [{"variable": name, "quantity": quantity} for name, quantity in outputs.items()]
    return VariableMap.parse({"inputs": inputs, "outputs": links})


class FmuPlant:
    """Checks the FMU against the map at once, and runs a fresh instance for each episode."""

    def __init__(self, path: Path, map_path: Path | None, system: System) -> None:
        try:
            import fmpy
        except ImportError:
            raise missing_extra("fmu", "a cooling FMU") from None
        self.path = path
        note_input(path)
        links = VariableMap.parse(read_toml(map_path), map_path) if map_path else None
        links = links or exadigit_map(system)
        if not any(link.quantity == "plant_kw" for link in links.outputs):
            raise UserError(f"{map_path} has no output with the quantity plant_kw")
        with self._blamed("cannot be read as an FMU"):
            model = fmpy.read_model_description(str(path), validate=False)
            platforms = fmpy.supported_platforms(str(path))
            self._archive = path.read_bytes()  # Workers need no copy of the file.
        if model.fmiVersion != "2.0" or model.coSimulation is None:
            raise UserError(f"{path} is not an FMI 2.0 co-simulation model")
        if fmpy.platform not in platforms:
            others = ", ".join(platforms) or "none"
            raise UserError(f"{path} has no binary for {fmpy.platform}; it has: {others}")
        self._identity = {"guid": model.guid, "modelIdentifier": model.coSimulation.modelIdentifier}
        self._has_fixed_step = not model.coSimulation.canHandleVariableCommunicationStepSize
        self._own_step_s = float(getattr(model.defaultExperiment, "stepSize", None) or 0)
        reals = {v.name: v.valueReference for v in model.modelVariables if v.type == "Real"}
        self._inputs = list(self._wires(links.inputs, reals, len(system.cdu_nodes)))
        self._outputs = list(self._wires(links.outputs, reals, len(system.cdu_nodes)))

    def run(self, heat_kw: Array, wet_bulb_c: Array, step_s: Array) -> Array:
        """A COOLING record for each step. A temperature that the map leaves out is NaN."""
        sent = []
        for link, cdu, _ in self._inputs:
            heat = heat_kw.sum(axis=1) if cdu is None else heat_kw[:, cdu]
            values = heat if link.quantity == "heat_kw" else wet_bulb_c
            sent.append(values * link.scale + link.offset)
        step = self._in_fixed_steps if self._has_fixed_step else self._step_through
        with self._blamed("failed"):
            read = step(np.column_stack(sent), step_s)
        links = [wire.link for wire in self._outputs]
        read = read * [link.scale for link in links] + [link.offset for link in links]
        if not np.isfinite(read).all():
            raise UserError(f"{self.path} returned a value that is not finite")
        states = np.zeros(len(step_s), COOLING)
        for quantity, combine in _OVER_CDUS.items():
            columns = read[:, [link.quantity == quantity for link in links]]
            states[quantity] = combine(columns, axis=1) if columns.size else np.nan
        return states

    def _wires(self, links: Sequence[Link], reals: dict[str, int], cdus: int) -> Iterator[_Wire]:
        for link in links:
            for cdu in range(cdus) if "{i}" in link.variable else [None]:
                name = link.variable.replace("{i}", str((cdu or 0) + 1))
                if name not in reals:
                    raise UserError(f"{self.path} has no real variable {name}; see fmu_map")
                yield _Wire(link, cdu, reals[name])

    def _in_fixed_steps(self, sent: Array, step_s: Array) -> Array:
        """Each of its steps gets the mean inputs, and each of ours the mean outputs."""
        own_s, ends_s = self._own_step_s or float(step_s[0]), step_s.cumsum(dtype=float)
        count = math.ceil(round(ends_s[-1] / own_s, 6))
        if count > _MAX_FIXED_STEPS:
            raise ValueError(f"it would take over {_MAX_FIXED_STEPS:,} of its steps of {own_s:g} s")
        own_ends_s = np.minimum(own_s * np.arange(1, count + 1), ends_s[-1])
        read = self._step_through(_resampled(sent, ends_s, own_ends_s), np.full(count, own_s))
        return _resampled(read, own_ends_s, ends_s)

    def _step_through(self, sent: Array, step_s: Array) -> Array:
        from fmpy import extract
        from fmpy.fmi2 import FMU2Slave

        inputs = [wire.reference for wire in self._inputs]
        outputs = [wire.reference for wire in self._outputs]
        read, now_s = np.zeros((len(sent), len(outputs))), 0.0
        with tempfile.TemporaryDirectory() as folder:
            extract(io.BytesIO(self._archive), folder)
            model = FMU2Slave(unzipDirectory=folder, instanceName="plant", **self._identity)
            model.instantiate()
            try:
                model.setupExperiment(startTime=now_s)
                model.enterInitializationMode()
                model.setReal(inputs, sent[0].tolist())
                model.exitInitializationMode()
                for step, length_s in enumerate(step_s.tolist()):
                    model.setReal(inputs, sent[step].tolist())
                    model.doStep(now_s, length_s)
                    read[step] = model.getReal(outputs)
                    now_s += length_s
                model.terminate()
            finally:
                with suppress(Exception):
                    model.freeInstance()
        return read

    @contextmanager
    def _blamed(self, problem: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # FMPy raises plain exceptions.
            raise UserError(f"{self.path} {problem}: {' '.join(str(error).split())}") from None


def _resampled(values: Array, ends_s: Array, new_ends_s: Array) -> Array:
    """The means of `values[step, variable]` over other steps, which also begin at 0."""
    edges_s, new_edges_s = np.r_[0, ends_s], np.r_[0, new_ends_s]
    totals = [np.r_[0, (column * np.diff(edges_s)).cumsum()] for column in values.T]
    new_totals = np.column_stack([np.interp(new_edges_s, edges_s, each) for each in totals])
    return np.asarray(np.diff(new_totals, axis=0) / np.diff(new_edges_s)[:, None])
