"""The options of datacenter-v0."""

from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from rackgym.sim.core.options import Options, Pairs
from rackgym.sim.grid.fields import Name

_FIRST_THAT_FITS: Any = Field(None, union_mode="left_to_right")


class DatacenterOptions(Options):
    """The options of datacenter-v0."""

    scenario: Literal["peak-day"] | Path = "peak-day"
    """The built-in scenario, or a TOML file."""
    feeder: Literal["ieee13", "ieee13-standard", "none"] | Path = "ieee13"
    """A built-in feeder, or an OpenDSS file; such a file is a script, so load only ones that you
    trust. With none, voltage sets no limit. IEEE 13 carries only about 4 MW."""
    datacenter_bus: Name | None = None
    """Where the site is connected. Default: the scenario's."""
    site_scale: float = Field(1.0, gt=0, le=1000)
    """Multiplies the site's GPUs, demand and jobs, but not its neighbours."""
    connection_kw: float | None = Field(None, gt=0, le=1e7)
    """The most that the site may ever draw. Default: the scenario's, 4,000 in peak-day."""
    days: int | None = Field(None, ge=1, le=366)
    """An episode's length, from 06:00. Default: the scenario's duration, a day."""
    tick_s: int = Field(60, ge=1, le=3600)
    """Seconds in a tick. A decision follows each."""
    curtailment: bool = True
    """Draw the scenario's curtailments, in which the utility cuts the site's limit."""
    sags: bool = True
    """Draw the scenario's surges of a neighbour's load, which sag the voltage."""
    parking: bool = True
    """Let policies park inference servers, which then draw idle power."""
    cooling: bool = True
    """Count the cooling plant's power."""
    trace: Path | None = None
    """A log in any of cluster-v0's formats, whose GPU jobs are drawn for each pool that names no
    log of its own. Default: multi-GPU jobs like Alibaba's."""
    columns: Pairs[str] = {}
    """Read `trace` as any table, as in cluster-v0: gpus=ngpu,duration=seconds."""
    first_job: int | None = Field(None, ge=0)
    """Draw from a log's jobs from this one on, with no split. 0 uses all of them."""
    limit: float | Path | None = _FIRST_THAT_FITS
    """kW, or a table with time and limit_kw. It replaces the drawn curtailments."""
    demand: float | Path | None = _FIRST_THAT_FITS
    """The share of the replicas that is wanted, or a table with time and demand_share. Default:
    the scenario's daily cycle."""
    weather: float | Path | None = _FIRST_THAT_FITS
    """Wet-bulb °C, or a table with time and wet_bulb_c. Default: drawn from the scenario's."""
    price: float | Path | None = _FIRST_THAT_FITS
    """$/kWh, or a table with time and usd_per_kwh. Default: a day and night tariff."""
    carbon: float | Path | None = _FIRST_THAT_FITS
    """t/MWh, or a table with time and t_per_mwh. Default: a daily cycle."""
    time_zone: ZoneInfo | None = None
    """The site's time zone, such as Europe/Oslo, for tables whose times name a zone. Default: their
    own."""
    token_weight: float = Field(1.0, ge=0)
    """Reward lost for a minute in which the tokens of as many GPUs as the site has are lost."""
    delay_weight: float = Field(1.0, ge=0)
    """Reward lost for a minute in which the jobs on as many GPUs as the site has are delayed."""
    violation_weight: float = Field(1000.0, ge=0)
    """Reward lost for each pu·minute outside the band, summed over the nodes."""
    excess_weight: float = Field(100.0, ge=0)
    """Reward lost for a minute over the limit by as much as the connection."""
    switching_weight: float = Field(0.002, ge=0)
    """Reward lost each time that a load changes its operating point."""

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        if self.columns and self.trace is None:
            raise ValueError("columns needs a trace")
        if self.feeder == "none" and self.datacenter_bus:
            raise ValueError("datacenter_bus needs a feeder")
        return self
