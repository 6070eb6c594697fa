"""From a request of the gpu2grid websocket protocol to a grid-v0 episode, and on to its rows."""

# ruff: noqa: N815

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self, TypeVar

from pydantic import Field

from rackgym.agents.contender import resolve
from rackgym.envs.grid.live import Reading, readings
from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.task import GridTask
from rackgym.envs.grid.workloads import grid_workload
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.fields import MAX_DURATION_S, SourcePu
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.readers import read_feeder
from rackgym.sim.grid.scenario import (
    MAX_REPLICAS,
    Batch,
    Scenario,
    TapChange,
    read_scenario,
)
from rackgym.sim.physics.feeder import Feeder
from rackgym.sim.physics.profiles import measured_profiles
from rackgym.web.messages import Document

Value = TypeVar("Value")

MAX_NODE_SECONDS = 2**23
"""A run keeps every node's voltage at every tick: this many take 64 MiB."""
IEEE13_BUSES = [
    str(bus) for bus in (650, 632, 633, 645, 646, 671, 684, 611, 634, 675, 652, 680, 692)
]
_SCENARIOS = {"fixed-hour": "fixed-hour", "random-hour": "random-hour"}
_POLICIES = {
    "baseline": "none",
    **{name: name for name in ("ofo", "ppo", "ofo-tuned", "rule")},
    "tap_schedule": "none",
}
_TAP_SCHEDULE = (
    TapChange(time_s=75, taps={"reg1a": 16, "reg1b": 6, "reg1c": 17}),
    TapChange(time_s=200, taps={"reg1a": 10, "reg1b": 6, "reg1c": 10}),
)
_ONE_MODEL_DURATION_S = 300
_ONE_MODEL_BASE_KW_PER_PHASE = 5
_KVAR_PER_KW = 0.329


class StreamRequest(Options):
    """A client's one message, in the protocol's own spelling."""

    topology: str = "ieee13"
    targetBus: int = 9
    modelLabel: str = "Llama-3.1-8B"
    numGpus: int = 1
    maxNumSeqs: Batch = 128
    numReplicas: int = Field(1, le=MAX_REPLICAS)
    substationVoltage: SourcePu = 1.05
    durationS: int | None = Field(None, ge=1, le=MAX_DURATION_S)
    sampleInterval: int = Field(1, ge=1, le=MAX_DURATION_S)
    controlMode: str = "baseline"
    ofoEnabled: bool = False
    ppoEnabled: bool = False
    # The rest are rackgym's own.
    scenario: str | None = None
    episode: int = Field(0, ge=0, lt=2**31)
    speed: float | None = Field(None, ge=1)
    withMetrics: bool = False

    @classmethod
    def among(cls, fields: Document) -> Self:
        """The protocol ignores fields that it does not know."""
        return cls.parse({name: fields[name] for name in fields.keys() & cls.model_fields.keys()})

    @property
    def mode(self) -> str:
        """`controlMode`, unless a switch overrides it."""
        return "ppo" if self.ppoEnabled else "ofo" if self.ofoEnabled else self.controlMode


class Catalog:
    """The feeders, scenarios and policies that a request may name. Files are read only here."""

    def __init__(
        self,
        feeders: Mapping[str, Path],
        scenarios: Mapping[str, Path],
        policies: Mapping[str, str],
    ) -> None:
        for built_in, given in (
            (["ieee13"], feeders),
            (_SCENARIOS, scenarios),
            (_POLICIES, policies),
        ):
            for name in given.keys() & built_in:
                raise UserError(f"the name {name!r} is built in; choose another")
        self.feeders = {"ieee13": ieee13()} | {n: read_feeder(path) for n, path in feeders.items()}
        sources: dict[str, str | Path] = {**_SCENARIOS, **scenarios}
        self.scenarios = {name: read_scenario(source) for name, source in sources.items()}
        self.policies = {n: resolve("grid-v0", p) for n, p in {**_POLICIES, **policies}.items()}
        for name, path in scenarios.items():
            if not any(
                _belongs_on(self.scenarios[name], feeder) for feeder in self.feeders.values()
            ):
                raise UserError(
                    f"no feeder has the buses and taps of {path}; add one with --feeder"
                )

    def buses(self, topology: str) -> list[str]:
        """A feeder's buses, in the order that `targetBus` counts them."""
        return IEEE13_BUSES if topology == "ieee13" else self.feeders[topology].buses

    def describe(self) -> Document:
        """What the grid page offers."""
        feeders = [
            {
                "name": name,
                "buses": [
                    {"name": bus, "has_three_phases": bus in feeder.three_phase_buses}
                    for bus in self.buses(name)
                ],
                "scenarios": [n for n, each in self.scenarios.items() if _belongs_on(each, feeder)],
                "max_duration_s": _max_duration_s(feeder),
            }
            for name, feeder in self.feeders.items()
        ]
        return {
            "feeders": feeders,
            "scenarios": {
                name: {"duration_s": each.duration_s, "band_pu": each.band_pu}
                for name, each in self.scenarios.items()
            },
            "gpus_by_model": {n: each.gpus_per_replica for n, each in measured_profiles().items()},
            "control_modes": list(self.policies),
        }


class Run:
    """One episode. Its noise depends on `episode` alone, so every mode meets the same."""

    def __init__(self, catalog: Catalog, request: StreamRequest) -> None:
        self.request = request
        feeder = _named("topology", request.topology, catalog.feeders)
        spec = _named("controlMode", request.mode, catalog.policies)
        self.buses = catalog.buses(request.topology)
        if request.scenario is None:
            scenario = _one_model(request, self.buses)
        else:
            scenario = _named("scenario", request.scenario, catalog.scenarios)
        if request.mode == "tap_schedule":
            scenario = scenario.replace(tap_changes=_TAP_SCHEDULE)
        duration_s = request.durationS or scenario.duration_s
        if duration_s > (most := _max_duration_s(feeder)):
            raise UserError(f"durationS must be at most {most:,} on {request.topology}")
        options = GridOptions.parse(spec.env_options({"duration_s": duration_s}))
        workload = grid_workload(options, scenario, feeder)
        self.task = GridTask(options, record=True, workload=workload)
        self.task.reset(0, Episode("evaluate", 0, request.episode))
        self._choose = None if spec.name == "none" else spec.build(self.task).choose

    def ticks(self) -> Iterator[Document | None]:
        """For each simulated second, its row; None between samples."""
        models = [model.measurements for model in self.task.simulator.scenario.models]
        gpus_per_replica = [model.gpus_per_replica for model in models]
        services = self.task.simulator.state.service_log[0]
        initial_gpu_kw = [
            model.at(batch).gpu_power_w / 1000
            for model, batch in zip(models, services[0]["batch"].tolist(), strict=True)
        ]
        for reading in readings(self.task, self._choose):
            if reading.time_s % self.request.sampleInterval:
                yield None
                continue
            gpus = services[reading.time_s]["replicas"] * gpus_per_replica
            nameplate = {"active_gpus": int(gpus.sum()), "gpu_power_raw_kW": gpus @ initial_gpu_kw}
            yield self._row(reading) | nameplate

    def ending(self) -> Document:
        """The message after the last row."""
        metrics = {"metrics": self.task.results(0)} if self.request.withMetrics else {}
        return {"done": True, **metrics}

    def _row(self, reading: Reading) -> Document:
        by_bus = reading.bus_voltages_pu
        voltages = [by_bus[bus] for bus in self.buses]
        return {
            "time": float(reading.time_s),
            "gpu_power_kW": reading.power_kw,
            "gpu_power_W": 1000 * reading.power_kw,
            "total_load_kW": reading.power_kw,
            "gpu_reactive_kVAR": _KVAR_PER_KW * reading.power_kw,
            "batch_size_by_model": reading.batch_sizes,
            "batch_by_model": reading.batch_sizes,
            "voltages": voltages,
            "min_voltage": min(voltages),
            "max_voltage": max(voltages),
            "target_bus_voltage": by_bus[self.task.simulator.scenario.datacenter_bus],
            "min_monitored_voltage": reading.min_voltage_pu,
            "max_monitored_voltage": reading.max_voltage_pu,
            "tokens_per_s": reading.tokens_per_s,
        }


def _one_model(request: StreamRequest, buses: list[str]) -> Scenario:
    if not 1 <= request.targetBus <= len(buses):
        raise UserError(f"targetBus must be from 1 to {len(buses)}, not {request.targetBus}")
    gpus = _named("modelLabel", request.modelLabel, measured_profiles()).gpus_per_replica
    if request.numGpus != gpus:
        raise UserError(f"{request.modelLabel} takes numGpus {gpus}, not {request.numGpus}")
    model = {
        "name": request.modelLabel,
        "replicas": max(request.numReplicas, 1),
        "initial_batch": request.maxNumSeqs,
    }
    values = {
        "models": [model],
        "datacenter_bus": buses[request.targetBus - 1],
        "base_kw_per_phase": _ONE_MODEL_BASE_KW_PER_PHASE,
        "source_pu": request.substationVoltage,
        "duration_s": _ONE_MODEL_DURATION_S,
    }
    return Scenario.parse(values)


def _named(kind: str, name: str, known: Mapping[str, Value]) -> Value:
    if name not in known:
        raise unknown(kind, name, known)
    return known[name]


def _max_duration_s(feeder: Feeder) -> int:
    return min(MAX_DURATION_S, MAX_NODE_SECONDS // len(feeder.meters))


def _belongs_on(scenario: Scenario, feeder: Feeder) -> bool:
    has_buses = scenario.customer_buses <= set(feeder.buses)
    return has_buses and scenario.taps.keys() <= feeder.transformers.keys()
