"""The options of grid-v0, and the workload that they stand for."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options, parse_pairs
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.readers import read_feeder
from rackgym.sim.grid.scenario import (
    BUILT_IN,
    MAX_DURATION_S,
    Name,
    Scenario,
    SourcePu,
    Tap,
    read_scenario,
)
from rackgym.sim.grid.workload import GridWorkload
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.physics.feeder import Feeder


class GridOptions(Options):
    """The options of grid-v0."""

    scenario: Literal["random-hour", "fixed-hour"] | Path = "random-hour"
    """One of these, or a TOML file."""
    feeder: Literal["ieee13", "ieee13-standard"] | Path = "ieee13"
    """One of these, or an OpenDSS file. Such a file is a script: load only ones that you trust."""
    datacenter_bus: Name | None = None
    """Where the datacenter is connected. Default: the scenario's."""
    taps: Annotated[dict[Name, Tap], BeforeValidator(parse_pairs)] = {}
    """Initial taps, as transformer=steps,... Default: the scenario's, else the feeder's."""
    source_pu: SourcePu | None = None
    """The source's voltage. Default: the scenario's, else the feeder's."""
    load_scale: float = Field(1.0, gt=0, le=1000)
    """Multiplies the scenario's replicas, base load, training GPUs, PV and extra loads."""
    duration_s: int | None = Field(None, ge=1, le=MAX_DURATION_S)
    """End the episode after this many seconds. Default: the scenario's duration."""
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


def grid_workload(
    options: GridOptions, scenario: Scenario | None = None, feeder: Feeder | None = None
) -> GridWorkload:
    """Read what the options name. A `scenario` or `feeder` takes the place of the named one."""
    title = "Scenario" if scenario else f"Scenario {Path(options.scenario).name}"
    feeder = feeder or _chosen_feeder(options)
    scenario = _chosen_scenario(options, feeder, scenario)
    return GridWorkload(feeder, scenario, options.duration_s or scenario.duration_s, title)


def _chosen_feeder(options: GridOptions) -> Feeder:
    """The embedded feeder, or that of the user's file."""
    if not isinstance(options.feeder, Path):
        return ieee13(standard=options.feeder == "ieee13-standard")
    refuse_misspelt_name("feeder", options.feeder, ("ieee13", "ieee13-standard", "a .dss file"))
    return read_feeder(options.feeder)


def _chosen_scenario(options: GridOptions, feeder: Feeder, given: Scenario | None) -> Scenario:
    """The `given` scenario or else the named one, with the options' changes."""
    scenario = given or read_scenario(options.scenario)
    if given is None and options.scenario in BUILT_IN:
        scenario = _moved_to(feeder, scenario, options.datacenter_bus)
    changes = options.model_dump(include={"datacenter_bus", "source_pu"}, exclude_none=True)
    if scenario.unmonitored:  # That list was not written for the datacenter's new place.
        changes["unmonitored"] = [b for b in scenario.unmonitored if b != options.datacenter_bus]
    taps = scenario.taps | options.taps
    return scenario.replace(**changes, taps=taps).scaled(options.load_scale)


def _moved_to(feeder: Feeder, scenario: Scenario, bus: str | None) -> Scenario:
    """The built-in scenarios name parts of IEEE 13. On another feeder, all goes to one bus."""
    if scenario.customer_buses <= set(feeder.buses):
        has_taps = scenario.taps.keys() <= feeder.transformers.keys()
        return scenario if has_taps else scenario.replace(taps={})
    if bus is None:
        raise UserError(
            f"say where the datacenter is on {feeder.name}: give datacenter_bus (with load_scale "
            "to size it), or a scenario file such as examples/grid_ieee34.toml"
        )
    neighbours: dict[str, Any] = {
        kind: [each.replace(bus=bus) for each in getattr(scenario, kind)]
        for kind in ("pv", "loads")
    }
    return scenario.replace(taps={}, source_pu=None, **neighbours)
