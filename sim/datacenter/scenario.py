"""A site's scenario: grid-v0's, with training pools, a daily demand and the grid's events."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from rackgym.sim.cluster.inventory import NodeSize
from rackgym.sim.cluster.limits import MAX_NODES
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import unknown
from rackgym.sim.core.options import Options
from rackgym.sim.grid.fields import Name
from rackgym.sim.grid.scenario import MAX_MODELS, Deployment, Scenario, Span, as_list, as_pair
from rackgym.sim.io.inputs import read_toml
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.physics.profiles import LADDER, Profile, measured_profiles

BUILT_IN = ("peak-day",)
START_H = 6
"""The time of day at which episodes begin."""
MAX_POOLS = 16
MAX_CAPS = 31

_CAP_SHARES = (0.25, 0.5, 0.625, 0.75, 0.875, 1.0)
# Power over the rating, and speed, at those caps: means of Emerald AI's sweep on A100 GPUs.
MEASURED_CURVES = {
    "pretrain": (
        (0.254, 0.492, 0.613, 0.728, 0.843, 0.955),
        (0.186, 0.629, 0.784, 0.867, 0.923, 1),
    ),
    "finetune": (
        (0.250, 0.489, 0.605, 0.717, 0.797, 0.861),
        (0.234, 0.796, 0.891, 0.944, 0.974, 1),
    ),
}

_PER_CAP = Field(min_length=1, max_length=MAX_CAPS)
Watts = Annotated[float, Field(gt=0, le=1e5)]
WetBulb = Annotated[float, Field(ge=-60, le=50)]


class Curve(Options):
    """What a busy GPU draws and achieves under each power cap, from the lowest cap up."""

    cap_w: Annotated[tuple[Watts, ...], _PER_CAP]
    power_w: Annotated[tuple[Watts, ...], _PER_CAP]
    speed: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], _PER_CAP]
    """Over the speed at which jobs take their recorded time."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not len(self.cap_w) == len(self.power_w) == len(self.speed):
            raise ValueError("cap_w, power_w and speed must be equally long")
        if (np.diff(self.cap_w) <= 0).any() or (np.diff(self.speed) < 0).any():
            raise ValueError("cap_w must rise, and speed may not fall")
        return self


class Pool(Options):
    """Training nodes of eight GPUs, with one queue and one power cap."""

    name: str = Field(min_length=1, max_length=100)
    nodes: int = Field(ge=1, le=MAX_NODES)
    load: float = Field(0.8, gt=0, le=10)
    """The share of its GPUs that jobs ask for, at full speed."""
    curve: Curve | Literal["pretrain", "finetune"] = "pretrain"
    trace: Path | None = None
    """Its own jobs, relative to the scenario file. Default: the env's."""
    columns: dict[str, str] = {}
    """How to read that file, as in cluster-v0."""
    cores_per_node: int = Field(NodeSize().cores, ge=1, le=100_000)
    memory_gib_per_node: int = Field(NodeSize().memory_gib, ge=1, le=1_000_000)

    @field_validator("curve", mode="before")
    @classmethod
    def _is_a_curve(cls, value: Any) -> Any:
        """So that an error is about the one form that was meant."""
        if not isinstance(value, str):
            return Curve.parse(value) if isinstance(value, dict) else value
        if (name := value.strip().lower()) not in MEASURED_CURVES:
            raise unknown("curve", value, MEASURED_CURVES)
        return name

    def curve_for(self, rating_w: float) -> Curve:
        """Its own curve, or a measured one carried over to GPUs of this rating."""
        if isinstance(self.curve, Curve):
            return self.curve
        power, speed = MEASURED_CURVES[self.curve]
        cap_w, power_w = (tuple(rating_w * x for x in shares) for shares in (_CAP_SHARES, power))
        return Curve(cap_w=cap_w, power_w=power_w, speed=speed)


class Model(Deployment):
    """One model that the site serves. `replicas` are those wanted at full demand."""

    initial_batch: Annotated[tuple[int, ...], BeforeValidator(as_list)] = Field((), max_length=16)
    """Default: its best."""

    @model_validator(mode="after")
    def _begins_on_the_ladder(self) -> Self:
        if not set(self.initial_batch) <= set(LADDER):
            raise ValueError(f"initial_batch must be among {LADDER}")
        best = LADDER[best_rung(self.profile or measured_profiles()[self.name])]
        object.__setattr__(self, "initial_batch", self.initial_batch or (best,))
        return self


class Demand(Options):
    """The share of the replicas that is wanted: a daily cosine with noise, and at most 1."""

    mean: float = Field(gt=0, le=1)
    swing: float = Field(0.0, ge=0, le=1)
    peak_h: float = Field(15.0, ge=0, le=24)
    noise: float = Field(0.0, ge=0, le=1)
    """Its standard deviation, as a share of the cosine's value."""
    correlation_s: float = Field(1800.0, gt=0)


class Curtailment(Options):
    """A daily cut in what the site may draw."""

    start_h: Span
    duration_h: Span
    depth: Span
    """As a share of the connection."""

    @model_validator(mode="after")
    def _fits_a_day(self) -> Self:
        if max(*self.start_h, *self.duration_h) > 24 or self.depth[1] > 1:
            raise ValueError("start_h and duration_h must be at most 24, and depth at most 1")
        return self


class Sag(Options):
    """A neighbour's daily, unannounced surge."""

    bus: Name
    start_h: Span
    duration_s: Span
    kw_per_phase: Span

    @model_validator(mode="after")
    def _fits_a_day(self) -> Self:
        if self.start_h[1] > 24 or self.duration_s[1] > DAY_S:
            raise ValueError(f"start_h must be at most 24, and duration_s at most {DAY_S:,}")
        return self


class SiteScenario(Scenario):
    """Everything about a site's episode but the feeder's own network and loads."""

    duration_s: int = Field(DAY_S, ge=2, le=DAY_S)
    base_kw_per_phase: float = Field(0.0, ge=0, le=1e7)
    """What the site draws besides its servers and their cooling."""
    models: tuple[Model, ...] = Field((), max_length=MAX_MODELS)
    pools: tuple[Pool, ...] = Field((), max_length=MAX_POOLS)
    connection_kw: float = Field(4000.0, gt=0, le=1e7)
    gpu_rating_w: Watts = 700.0
    host_w_per_gpu: float = Field(312.5, ge=0, le=1e5)
    """What the rest of a server draws, busy or not."""
    idle_w_per_gpu: float = Field(110.0, ge=0, le=1e5)
    restart_s: float = Field(300.0, ge=0, le=DAY_S)
    """How long a pool makes no progress after a pause."""
    demand: Demand = Demand(mean=1)
    curtailment: Curtailment | None = None
    sag: Sag | None = None
    wet_bulb_c: Annotated[tuple[WetBulb, WetBulb], BeforeValidator(as_pair)] = (15.0, 25.0)
    daylight_h: Span | None = None
    """Sunrise and sunset. Between them a half sine multiplies the PV plants' shapes."""

    @model_validator(mode="after")
    def _is_a_site(self) -> Self:
        names = self.load_names
        sunrise_h, sunset_h = self.daylight_h or (0, 24)
        problems = {
            "a site needs models or pools": not names,
            "two loads have the same name": len(set(names)) < len(names),
            "screen is for grid-v0 only: a site meets every day that is drawn": self.screen,
            "daylight_h must be [sunrise, sunset]": not sunrise_h < sunset_h <= 24,
            "wet_bulb_c must be [low, high]": self.wet_bulb_c[0] > self.wet_bulb_c[1],
        }
        for problem, applies in problems.items():
            if applies:
                raise ValueError(problem)
        for pool in self.pools:
            if (watts := min(pool.curve_for(self.gpu_rating_w).power_w)) < self.idle_w_per_gpu:
                raise ValueError(
                    f"a busy GPU of pool {pool.name} draws {watts:.4g} W under a cap, less than "
                    f"an idle one's {self.idle_w_per_gpu:g} W; lower idle_w_per_gpu"
                )
        return self

    @property
    def load_names(self) -> list[str]:
        """The models', and then the pools'."""
        return [model.name for model in self.models] + [pool.name for pool in self.pools]

    @property
    def customer_buses(self) -> set[str]:
        return super().customer_buses | ({self.sag.bus} if self.sag else set())

    def _neighbours_at(self, bus: str) -> dict[str, Any]:
        return super()._neighbours_at(bus) | {"sag": self.sag and self.sag.replace(bus=bus)}

    def off_the_feeder(self) -> Self:
        """Without all that names a part of one."""
        of_a_feeder = {"datacenter_bus", "pv", "loads", "sag", "taps", "tap_changes", "unmonitored"}
        return self.parse(self.model_dump(exclude=of_a_feeder))

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the site. Its neighbours stay as they are."""
        pools = [each.replace(nodes=max(1, round(factor * each.nodes))) for each in self.pools]
        return super().scaled(factor).replace(pools=pools, pv=self.pv, loads=self.loads)


def best_rung(profile: Profile) -> int:
    """That of the largest batch that meets the deadline."""
    in_time = [rung for rung, ms in enumerate(profile.latency_ms) if ms <= profile.deadline_ms]
    if not in_time:
        raise ValueError("no batch size meets its deadline")
    return in_time[-1]


def read_site_scenario(source: str | Path) -> SiteScenario:
    """A built-in scenario by name, or that of a TOML file."""
    path = Path(__file__).with_name(f"{source}.toml") if source in BUILT_IN else Path(source)
    refuse_misspelt_name("scenario", path, (*BUILT_IN, "a TOML file"))
    scenario = SiteScenario.parse(read_toml(path), path)
    pools = [each.replace(trace=each.trace and path.parent / each.trace) for each in scenario.pools]
    return scenario.replace(pools=pools)
