"""The options of pipeline-v0."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from rackgym.sim.core.errors import unknown
from rackgym.sim.core.options import Pairs
from rackgym.sim.pipeline.ops import MAX_CHUNKS, MAX_DURATION, MAX_MICROBATCHES, TIMED_KINDS, Shape

DEFAULT_DURATIONS = {"F": 1.0, "B": 2.0, "VF": 2.0, "VB": 4.0, "GF": 0.6, "GB": 0.7}
DEFAULT_SPREADS = {"llm_spread": 0.0, "encoder_spread": 0.6, "generator_spread": 0.6}

_Time = Annotated[float, Field(ge=0, le=MAX_DURATION)]


class PipelineOptions(Shape):
    """Times are in any one unit. Memory is in microbatches through one rank's LLM layers."""

    vpp_size: int = Field(1, ge=1, le=MAX_CHUNKS)
    """Chunks of the LLM on each rank."""
    num_microbatches: int = Field(16, ge=1, le=MAX_MICROBATCHES)
    """Microbatches in a step."""
    include_encoder: bool = True
    """The model has an encoder before its LLM."""
    include_generator: bool = False
    """The model also has a generator after its LLM. That needs the encoder."""
    durations: Pairs[_Time] = DEFAULT_DURATIONS
    """Mean times of the ops at weight 1, in any one unit, as in F=1,VF=2. F and B are for one
    rank's share of the LLM."""
    variances: Pairs[_Time] = {}
    """Variances of normal noise on the ops' times, as in VF=0.01. No policy sees it ahead."""
    min_duration: _Time = 0.0
    """A time at weight 1 that falls below this is raised to it."""
    latency: _Time = 0.0
    """Time for a result to reach another rank."""
    weight_grad_share: float = Field(0.5, ge=0, le=1)
    """The share of B that is the weight gradient, for schedules that split it."""
    llm_spread: float | None = Field(None, ge=0, le=2)
    """Sigma of the log-normal weight on a microbatch's LLM time and memory. Weights have mean 1,
    and are rounded to tenths and kept from 0.1 to 4. Default: 0."""
    encoder_spread: float | None = Field(None, ge=0, le=2)
    """Like llm_spread, for the encoder. Default: 0.6."""
    generator_spread: float | None = Field(None, ge=0, le=2)
    """Like llm_spread, for the generator. Default: 0.6."""
    weights: Path | None = None
    """A table to draw microbatches from: llm_weight, encoder_weight or generator_weight."""
    encoder_memory: float = Field(0.5, ge=0, le=1000)
    """The memory that an encoder forward of weight 1 holds until its backward, in microbatches
    through one rank's LLM layers."""
    generator_memory: float = Field(0.5, ge=0, le=1000)
    """Like encoder_memory, for the generator."""
    memory_cap: float | None = Field(None, gt=0, le=1e12)
    """The most memory that a rank may hold. Default: in each episode, the peak of the usual
    schedule for the model, such as 1F1B or BigMac."""
    reorder: bool = True
    """Policies and baselines may change the order of the microbatches."""
    schedule_file: Path | None = None
    """A PyTorch schedule CSV, which becomes the baseline `csv`."""

    @field_validator("durations", "variances")
    @classmethod
    def _has_known_kinds(cls, given: dict[str, float]) -> dict[str, float]:
        values = {kind.upper(): value for kind, value in given.items()}
        for kind in values.keys() - TIMED_KINDS:
            raise unknown("op type", kind, TIMED_KINDS)
        return values

    @field_validator("durations")
    @classmethod
    def _fill_in_defaults(cls, given: dict[str, float]) -> dict[str, float]:
        values = DEFAULT_DURATIONS | given
        if values["F"] + values["B"] == 0:
            raise ValueError("F and B cannot both be 0")
        return values

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        if self.include_generator and not self.include_encoder:
            raise ValueError("include_generator needs include_encoder")
        if self.schedule_file and self.include_encoder:
            raise ValueError("a schedule_file holds LLM ops only; give --no-include-encoder")
        for name in DEFAULT_SPREADS:
            if self.weights and getattr(self, name) is not None:
                raise ValueError(f"{name} has no effect together with weights")
        return self
