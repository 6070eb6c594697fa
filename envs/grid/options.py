"""The options of grid-v0."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rackgym.sim.core.options import Options, parse_pairs
from rackgym.sim.grid.fields import MAX_DURATION_S, Name, SourcePu, Tap


class GridOptions(Options):
    """The options of grid-v0."""

    scenario: Literal["random-hour", "fixed-hour"] | Path = "random-hour"
    """A built-in scenario, or a TOML file."""
    feeder: Literal["ieee13", "ieee13-standard"] | Path = "ieee13"
    """IEEE 13 with OpenG2G's lighter loads, the same with its published loads and capacitors, or an
    OpenDSS file. Such a file is a script: load only ones that you trust."""
    datacenter_bus: Name | None = None
    """The three-phase bus at which the datacenter is connected. Default: the scenario's."""
    taps: Annotated[dict[Name, Tap], BeforeValidator(parse_pairs)] = {}
    """Initial taps in steps of 0.625 %, by transformer, as in reg1a=12,reg1b=8. Default: the
    scenario's, else the feeder's."""
    source_pu: SourcePu | None = None
    """The source's voltage. Default: the scenario's, else the feeder's."""
    load_scale: float = Field(1.0, gt=0, le=1000)
    """Multiplies the scenario's replicas, base load, training GPUs, PV and extra loads."""
    duration_s: int | None = Field(None, ge=1, le=MAX_DURATION_S)
    """End the episode after this many seconds, which moves no event. Default: the scenario's
    duration."""
    control_period_s: int = Field(1, ge=1, le=MAX_DURATION_S)
    """Seconds between decisions. The simulation always ticks each second."""
    token_weight: float = Field(1.0, ge=0)
    """Reward for a second of the tokens that the initial replicas serve at batch 512."""
    violation_weight: float = Field(1000.0, ge=0)
    """Reward lost for each pu·s outside the band, summed over the nodes."""
    slo_weight: float = Field(0.2, ge=0)
    """Reward lost for each second in which a model misses its latency deadline."""
    switching_weight: float = Field(0.1, ge=0)
    """Reward lost for each doubling or halving of a batch size."""
