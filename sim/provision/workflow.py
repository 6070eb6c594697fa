"""What a user describes: GPU types, model profiles and a chain of stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options

MAX_GPUS = 100_000
MAX_STAGES = 256
MAX_PARTS = 4

Figure = Annotated[float, Field(ge=1e-9, le=1e9)]
GpuCount = Annotated[int, Field(ge=1, le=MAX_GPUS)]


class Gpu(Options):
    """A GPU type."""

    price_per_hour: Figure
    """US dollars for one GPU."""
    idle_w: float = Field(ge=0, le=1e9)
    server_size: GpuCount = 8
    """GPUs are billed in whole servers of this size."""


class Profile(Options):
    """One model on one GPU type. Each list has an entry for each of `devices`."""

    devices: list[GpuCount] = Field(min_length=1)
    """The widths that a replica may have, ascending."""
    latency_s: list[Figure]
    power_w: list[Figure]
    """Of the whole replica."""
    first_latency_s: list[Figure] | None = None
    """For a first unit that differs, such as an LLM's prefill."""
    first_power_w: list[Figure] | None = None

    @model_validator(mode="after")
    def _lists_line_up(self) -> Self:
        if self.devices != sorted(set(self.devices)):
            raise ValueError("devices must ascend, with none twice")
        for name, values in self:
            if values is not None and len(values) != len(self.devices):
                raise ValueError(
                    f"{name} has {len(values)} entries, but devices has {len(self.devices)}"
                )
        return self


class Part(Options):
    """One model's work in a stage."""

    profile: str
    units: int = Field(ge=1, le=10**9)
    """Pieces of work, which replicas share."""
    scale: Figure = 1.0
    """A unit takes this many times the profile's latency."""
    first_units: Figure = 1.0
    """Units that the first output needs."""
    fixed_devices: GpuCount | None = None
    """Read the latency at this width, whatever the replica's."""


class Start(Options):
    """Where a stage stands before the first move."""

    pool: Literal["first", "last"] = "last"
    """Which of the budget's GPU types."""
    devices: GpuCount | None = None
    """Default: the narrowest width."""
    replicas: GpuCount = 1


class Stage(Options):
    """Parts that run one after another on the same GPUs. The first gives widths and power."""

    name: str = Field(min_length=1, max_length=60)
    parts: list[Part] = Field(min_length=1, max_length=MAX_PARTS)
    max_replicas: int = Field(MAX_GPUS, ge=1, le=10**9)
    """1 allows one replica in all. Any other value is how far allocators grow one group."""
    priority: int = Field(0, ge=0, le=10**9)
    """FIFO and HexGen serve the lowest first."""
    start: Start = Start()

    @model_validator(mode="after")
    def _start_is_allowed(self) -> Self:
        if self.start.replicas > self.max_replicas:
            raise ValueError(f"{self.name} starts with more replicas than its max_replicas")
        return self


class Workflow(Options):
    """Stages that run one after another."""

    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    playback_s: float = Field(0.0, ge=0, le=1e9)
    """How long the output plays."""
    frames_after_first: int = Field(1, ge=1)
    """Frames after the first chunk, for the time between frames."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [stage.name for stage in self.stages]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two stages are named {name!r}")
        return self

    @property
    def profile_names(self) -> list[str]:
        """The profiles that it runs."""
        return list(dict.fromkeys(part.profile for stage in self.stages for part in stage.parts))


Profiles = Mapping[str, Mapping[str, Profile]]
"""By model, then by GPU type."""


@dataclass(frozen=True)
class Catalog:
    """The GPU types that exist, and how each model runs on them."""

    gpus: Mapping[str, Gpu]
    profiles: Profiles

    def with_profiles(self, profiles: Profiles) -> "Catalog":
        """A copy in which these entries are added, or replace the old ones."""
        merged = {name: dict(entries) for name, entries in self.profiles.items()}
        for name, entries in profiles.items():
            named = {self.gpu_name(gpu): entry for gpu, entry in entries.items()}
            merged.setdefault(name, {}).update(named)
        return Catalog(self.gpus, merged)

    def gpu_name(self, spelling: str) -> str:
        """A GPU type's name, from any letter case."""
        for name in self.gpus:
            if name.lower() == spelling.lower():
                return name
        raise UserError(f"unknown GPU type {spelling!r}; the choices are: {', '.join(self.gpus)}")

    def profile(self, name: str, gpu: str) -> Profile:
        """One entry, or an error that names it."""
        if name not in self.profiles:
            raise unknown("profile", name, self.profiles)
        if gpu not in self.profiles[name]:
            raise UserError(f"profile {name!r} has no entry for {gpu}")
        return self.profiles[name][gpu]
