"""From a request of the gpu2grid websocket protocol to a grid-v0 episode, and on to its rows."""

# ruff: noqa: N815

import math
from collections.abc import Iterator
from typing import Self

from pydantic import Field

from rackgym.envs.grid import live
from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.task import GridTask
from rackgym.envs.grid.workloads import grid_workload
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.fields import MAX_DURATION_S, SourcePu
from rackgym.sim.grid.scenario import MAX_REPLICAS, Batch, Scenario
from rackgym.sim.physics.profiles import measured_profiles
from rackgym.web import one_model
from rackgym.web.grid_catalog import TAP_SCHEDULE, Catalog, max_duration_s
from rackgym.web.messages import Document, named

_KVAR_PER_KW = 0.329
_ROW_TICKS, _COLUMN_TICKS = 16, 256  # A hop to a thread costs more than a tick.


class StreamRequest(Options):
    """A client's one message, in the protocol's own spelling."""

    topology: str = "ieee13"
    targetBus: int = 9
    modelLabel: str = one_model.MODEL
    numGpus: int = 1
    maxNumSeqs: Batch = one_model.BATCH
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
    columns: bool = False

    @classmethod
    def among(cls, fields: Document) -> Self:
        """The protocol ignores fields that it does not know."""
        return cls.parse({name: fields[name] for name in fields.keys() & cls.model_fields.keys()})

    @property
    def mode(self) -> str:
        """`controlMode`, unless a switch overrides it."""
        return "ppo" if self.ppoEnabled else "ofo" if self.ofoEnabled else self.controlMode


class Run:
    """One episode. Its noise depends on `episode` alone, so every mode meets the same."""

    def __init__(self, catalog: Catalog, request: StreamRequest) -> None:
        self.request = request
        feeder = named("topology", request.topology, catalog.feeders)
        spec = named("controlMode", request.mode, catalog.policies)
        self.buses = catalog.buses(request.topology)
        if request.scenario is None:
            scenario = _one_model(request, self.buses)
        else:
            scenario = named("scenario", request.scenario, catalog.scenarios)
        if request.mode == "tap_schedule":
            scenario = scenario.replace(tap_changes=TAP_SCHEDULE)
        duration_s = request.durationS or scenario.duration_s
        if duration_s > (most := max_duration_s(feeder)):
            raise UserError(f"durationS must be at most {most:,} on {request.topology}")
        options = GridOptions.parse(spec.env_options({"duration_s": duration_s}))
        workload = grid_workload(options, scenario, feeder)
        self.task = GridTask(options, record=True, workload=workload)
        self.task.reset(0, Episode("evaluate", 0, request.episode))
        self._choose = None if spec.name == "none" else spec.build(self.task).choose
        models = [model.measurements for model in scenario.models]
        batches = self.task.simulator.state.service_log[0, 0]["batch"].tolist()
        self._gpus_per_replica = [model.gpus_per_replica for model in models]
        self._initial_gpu_kw = [
            model.at(batch).gpu_power_w / 1000 for model, batch in zip(models, batches, strict=True)
        ]

    def stretches(self) -> Iterator[list[tuple[int, Document]]]:
        """Some ticks at a time: their messages, each with the simulated time when it is due."""
        request, count = self.request, _ROW_TICKS
        if request.columns:  # Ten messages a second look smooth.
            count = math.ceil(min((request.speed or math.inf) / 10, _COLUMN_TICKS))
        for stretch in _batched(live.play(self.task, self._choose), count):
            times_s = [time_s for time_s in stretch if time_s % request.sampleInterval == 0]
            if request.columns and times_s:
                yield [(times_s[-1], self._columns(times_s))]
            else:
                yield [(time_s, self._row(time_s)) for time_s in times_s]

    def ending(self) -> Document:
        """The message after the last row."""
        metrics = {"metrics": self.task.results(0)} if self.request.withMetrics else {}
        return {"done": True, **metrics}

    def _columns(self, times_s: list[int]) -> Document:
        series = live.series_at(self.task, times_s)
        return {
            "time": times_s,
            "gpu_power_kW": series.power_kw.tolist(),
            "batch_size_by_model": {n: sizes.tolist() for n, sizes in series.batch_sizes.items()},
            "target_bus_voltage": series.datacenter_voltage_pu.tolist(),
            "min_monitored_voltage": series.min_voltage_pu.tolist(),
            "max_monitored_voltage": series.max_voltage_pu.tolist(),
            "tokens_per_s": series.tokens_per_s.tolist(),
        }

    def _row(self, time_s: int) -> Document:
        reading = live.reading_at(self.task, time_s)
        gpus = self.task.simulator.state.service_log[0, time_s]["replicas"] * self._gpus_per_replica
        by_bus = reading.bus_voltages_pu
        voltages = [by_bus[bus] for bus in self.buses]
        return {
            "time": float(reading.time_s),
            "gpu_power_kW": reading.power_kw,
            "gpu_power_W": 1000 * reading.power_kw,
            "total_load_kW": reading.power_kw,
            "gpu_reactive_kVAR": _KVAR_PER_KW * reading.power_kw,
            "gpu_power_raw_kW": gpus @ self._initial_gpu_kw,
            "active_gpus": int(gpus.sum()),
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
    gpus = named("modelLabel", request.modelLabel, measured_profiles()).gpus_per_replica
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
        "base_kw_per_phase": one_model.BASE_KW_PER_PHASE,
        "source_pu": request.substationVoltage,
        "duration_s": one_model.DURATION_S,
    }
    return Scenario.parse(values)


def _batched(ticks: Iterator[int], count: int) -> Iterator[list[int]]:
    """The ticks before a failure still come, since they show what led to it."""
    stretch: list[int] = []
    try:
        for time_s in ticks:
            stretch.append(time_s)
            if len(stretch) == count:
                yield stretch
                stretch = []
    except UserError:
        yield stretch
        raise
    yield stretch
