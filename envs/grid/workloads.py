"""The workload that the options of grid-v0 stand for."""

from pathlib import Path

from rackgym.envs.grid.options import GridOptions
from rackgym.sim.grid.readers import load_feeder
from rackgym.sim.grid.scenario import (
    BUILT_IN,
    Scenario,
    read_scenario,
)
from rackgym.sim.grid.workload import GridWorkload
from rackgym.sim.physics.feeder import Feeder


def grid_workload(
    options: GridOptions, scenario: Scenario | None = None, feeder: Feeder | None = None
) -> GridWorkload:
    """Read what the options name. A `scenario` or `feeder` takes the place of the named one."""
    title = "Scenario" if scenario else f"Scenario {Path(options.scenario).name}"
    feeder = feeder or load_feeder(options.feeder)
    scenario = _chosen_scenario(options, feeder, scenario)
    return GridWorkload(feeder, scenario, options.duration_s or scenario.duration_s, title)


def _chosen_scenario(options: GridOptions, feeder: Feeder, given: Scenario | None) -> Scenario:
    """The `given` scenario or else the named one, with the options' changes."""
    scenario = given or read_scenario(options.scenario)
    if given is None and options.scenario in BUILT_IN:
        scenario = scenario.moved_to(feeder, options.datacenter_bus)
    changes = options.model_dump(include={"source_pu"}, exclude_none=True)
    scenario = scenario.connected_at(options.datacenter_bus)
    return scenario.replace(**changes, taps=scenario.taps | options.taps).scaled(options.load_scale)
