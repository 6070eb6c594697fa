"""The workload that the options of grid-v0 stand for."""

from pathlib import Path
from typing import Any

from rackgym.envs.grid.options import GridOptions
from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.readers import read_feeder
from rackgym.sim.grid.scenario import (
    BUILT_IN,
    Scenario,
    read_scenario,
)
from rackgym.sim.grid.workload import GridWorkload
from rackgym.sim.io.names import refuse_misspelt_name
from rackgym.sim.physics.feeder import Feeder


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
