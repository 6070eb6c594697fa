"""A scenario: where the datacenter is, what it runs, and what happens around it.

These classes are the schema of a scenario file. A `Span` is a number, or `[low, high]` for a
value that each episode draws uniformly.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.grid.fields import MAX_DURATION_S, Name, SourcePu, Tap
from rackgym.sim.grid.shapes import NUM_LOAD_SHAPES, NUM_PV_SHAPES
from rackgym.sim.io.inputs import read_toml
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.physics.feeder import Feeder
from rackgym.sim.physics.profiles import LADDER, Profile, measured_profiles

BUILT_IN = ("random-hour", "fixed-hour")
MAX_MODELS = 64
MAX_BATCH = 2048
MAX_REPLICAS = 1_000_000
MAX_NEIGHBOURS = 32
MAX_TAP_CHANGES = 100


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= span[0] <= span[1] <= 1e7:
        raise ValueError("must be from 0 to 1e7, and a range must be [low, high]")
    return span


Span = Annotated[tuple[float, float], BeforeValidator(as_pair), AfterValidator(_ordered)]
Batch = Annotated[int, Field(ge=LADDER[0], le=MAX_BATCH)]


class Ramp(Options):
    """A straight change in the number of replicas."""

    start_s: Span | None = None
    """Default: anywhere in the wider of the gaps before and after the training job."""
    duration_s: Span
    to_share: Span
    """Replicas afterwards, over those before."""

    @model_validator(mode="after")
    def _stays_in_bounds(self) -> Self:
        if self.to_share[1] > 100:
            raise ValueError("to_share must be at most 100")
        return self


class Deployment(Options):
    """One model that the datacenter serves."""

    name: str = Field(min_length=1, max_length=100)
    replicas: int = Field(ge=1, le=MAX_REPLICAS)
    initial_batch: Annotated[tuple[Batch, ...], BeforeValidator(as_list)] = Field(
        (128,), min_length=1, max_length=16
    )
    """A size, or sizes to draw from. It need not be on the ladder."""
    ramp: Ramp | None = None
    """Default: the scenario's."""
    profile: Profile | None = None
    """Default: that of the measured model of this name."""

    @model_validator(mode="after")
    def _has_a_profile(self) -> Self:
        if self.profile is None and self.name not in measured_profiles():
            raise unknown("model without a profile", self.name, measured_profiles())
        return self

    @property
    def measurements(self) -> Profile:
        """Its own profile, or the one that ships with rackgym."""
        return self.profile or measured_profiles()[self.name]


class Training(Options):
    """A training job in the same datacenter, which no controller can slow down."""

    gpus: Span
    start_s: Span | None = None
    """Default: anywhere that it fits."""
    duration_s: Span
    constant_w_per_gpu: float | None = Field(None, gt=0, le=1e5)
    """Default: alternate between computing and communicating, at 253 W on average."""


class Neighbour(Options):
    """A three-phase solar plant or load elsewhere on the feeder."""

    bus: Name
    peak_kw_per_phase: Span
    shape: (
        Annotated[int, Field(ge=0)]
        | Annotated[tuple[Annotated[float, Field(ge=0, le=100)], ...], Field(min_length=1)]
    ) = 0
    """The number of a built-in shape, or shares of the peak spread evenly over the scenario."""
    min_pu: float = Field(0.95, gt=0.5, le=1)
    """Below this voltage its power falls."""


class TapChange(Options):
    """New taps, which first show in the tick after `time_s`."""

    time_s: float = Field(ge=0)
    taps: dict[Name, Tap]


class Scenario(Options):
    """Everything about an episode but the feeder's own network and loads."""

    duration_s: int = Field(3600, ge=1, le=MAX_DURATION_S)
    noise: bool = True
    """Whether power and latency scatter around their means."""
    screen: bool = False
    """Redraw episodes that sag by 1 pu·s or more even with every batch size at 8."""
    datacenter_bus: Name = "671"
    base_kw_per_phase: float = Field(500.0, ge=0, le=1e7)
    """What the datacenter draws besides its GPUs."""
    models: tuple[Deployment, ...] = Field(min_length=1, max_length=MAX_MODELS)
    ramp: Ramp | None = None
    training: Training | None = None
    pv: tuple[Neighbour, ...] = Field((), max_length=MAX_NEIGHBOURS)
    loads: tuple[Neighbour, ...] = Field((), max_length=MAX_NEIGHBOURS)
    source_pu: SourcePu | None = None
    """Default: the feeder's own."""
    taps: dict[Name, Tap] = {}
    """Steps of 0.625 % by transformer. Those left out stay at the feeder's own."""
    tap_changes: tuple[TapChange, ...] = Field((), max_length=MAX_TAP_CHANGES)
    band_pu: Span = (0.95, 1.05)
    unmonitored: tuple[Name, ...] | None = None
    """Buses whose voltage does not count. Default: regulated ones that have no customer."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({model.name for model in self.models}) < len(self.models):
            raise ValueError("two models have the same name")
        if self.band_pu[0] == self.band_pu[1]:
            raise ValueError("band_pu must be [low, high]")
        for kind, count in (("pv", NUM_PV_SHAPES), ("loads", NUM_LOAD_SHAPES)):
            if any(isinstance(n.shape, int) and n.shape >= count for n in getattr(self, kind)):
                raise ValueError(f"the built-in shapes of {kind} are 0 to {count - 1}")
        return self

    @property
    def customer_buses(self) -> set[str]:
        """Those of the datacenter, the PV plants and the loads."""
        return {self.datacenter_bus, *(each.bus for each in (*self.pv, *self.loads))}

    def tap_schedule(self) -> tuple[list[float], list[Mapping[str, int]]]:
        """When the taps change, and the taps at first and after each change."""
        changes = sorted(self.tap_changes, key=lambda change: change.time_s)
        settings: list[Mapping[str, int]] = [self.taps]
        for change in changes:
            settings.append({**settings[-1], **change.taps})
        return [change.time_s for change in changes], settings

    def connected_at(self, bus: str | None) -> Self:
        """With the datacenter at another bus, if one is given. Its voltage then counts."""
        if bus is None:
            return self
        unmonitored = self.unmonitored and [each for each in self.unmonitored if each != bus]
        return self.replace(datacenter_bus=bus, unmonitored=unmonitored)

    def moved_to(self, feeder: Feeder, bus: str | None) -> Self:
        """The built-in scenarios name parts of IEEE 13. On another feeder, all goes to one bus."""
        if self.customer_buses <= set(feeder.buses):
            has_taps = self.taps.keys() <= feeder.transformers.keys()
            return self if has_taps else self.replace(taps={})
        if bus is None:
            raise UserError(
                f"say where the datacenter is on {feeder.name}: give datacenter_bus (and scale "
                "the site to suit), or a scenario file such as examples/grid_ieee34.toml"
            )
        return self.replace(taps={}, source_pu=None, **self._neighbours_at(bus))

    def _neighbours_at(self, bus: str) -> dict[str, Any]:
        kinds = {"pv": self.pv, "loads": self.loads}
        return {kind: [each.replace(bus=bus) for each in group] for kind, group in kinds.items()}

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the replicas, base load, training GPUs, PV and loads."""
        values = self.model_dump()
        values["base_kw_per_phase"] *= factor
        for model in values["models"]:
            model["replicas"] = max(1, round(factor * model["replicas"]))
        for neighbour in (*values["pv"], *values["loads"]):
            neighbour["peak_kw_per_phase"] = [factor * kw for kw in neighbour["peak_kw_per_phase"]]
        if self.training:
            values["training"]["gpus"] = [factor * gpus for gpus in self.training.gpus]
        return self.parse(values)


def read_scenario(source: str | Path) -> Scenario:
    """A built-in scenario by name, or that of a TOML file."""
    path = Path(__file__).with_name(f"{source}.toml") if source in BUILT_IN else Path(source)
    refuse_misspelt_name("scenario", path, (*BUILT_IN, "a TOML file"))
    return Scenario.parse(read_toml(path), path)
