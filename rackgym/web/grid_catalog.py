"""What the grid's websocket can run, and which of it goes together."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import pretrained_files, resolve
from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.fields import MAX_DURATION_S
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.readers import read_feeder
from rackgym.sim.grid.scenario import Scenario, TapChange, read_scenario
from rackgym.sim.physics.feeder import Feeder
from rackgym.sim.physics.profiles import measured_profiles
from rackgym.sim.physics.serving import GPUS_PER_SERVER
from rackgym.web import one_model
from rackgym.web.messages import Document

MAX_NODE_SECONDS = 2**23
"""A run keeps every node's voltage at every tick: this many take 64 MiB."""
IEEE13_BUSES = [
    str(bus) for bus in (650, 632, 633, 645, 646, 671, 684, 611, 634, 675, 652, 680, 692)
]
TAP_SCHEDULE = (
    TapChange(time_s=75, taps={"reg1a": 16, "reg1b": 6, "reg1c": 17}),
    TapChange(time_s=200, taps={"reg1a": 10, "reg1b": 6, "reg1c": 10}),
)
_ENV = "grid-v0"
_SCENARIOS = {"fixed-hour": "fixed-hour", "random-hour": "random-hour"}
_FIXED_MODES = ("baseline", "ofo", "ppo", "ofo-tuned", "rule", "tap_schedule")
"""Clients count on these. A user's policy may take the name of any other that grid-v0 ships."""


class Catalog:
    """The feeders, scenarios and policies that a request may name. Files are read only here."""

    def __init__(
        self,
        feeders: Mapping[str, Path],
        scenarios: Mapping[str, Path],
        policies: Mapping[str, str],
    ) -> None:
        for built_in, given in (
            (["ieee13"], feeders),
            (_SCENARIOS, scenarios),
            (_FIXED_MODES, policies),
        ):
            for name in given.keys() & built_in:
                raise UserError(f"the name {name!r} is built in; choose another")
        self.feeders = {"ieee13": ieee13()} | {n: read_feeder(path) for n, path in feeders.items()}
        sources: dict[str, str | Path] = {**_SCENARIOS, **scenarios}
        self.scenarios = {name: read_scenario(source) for name, source in sources.items()}
        self._learned = [name for name in pretrained_files(_ENV) if name not in policies]
        self._heuristics = {
            name: each.summary
            for name, each in baselines_of(_ENV).items()
            if name not in ("none", "random", *policies) and not each.is_oracle
        }
        shipped = {name: name for name in (*self._heuristics, *self._learned)}
        every = {"baseline": "none", **shipped, "tap_schedule": "none", **policies}
        self.policies = {name: resolve(_ENV, policy) for name, policy in every.items()}
        for name, path in scenarios.items():
            if not any(_belongs_on(self.scenarios[name], each) for each in self.feeders.values()):
                raise UserError(
                    f"no feeder has the buses and taps of {path}; add one with --feeder"
                )

    def buses(self, topology: str) -> list[str]:
        """A feeder's buses, in the order that `targetBus` counts them."""
        return IEEE13_BUSES if topology == "ieee13" else self.feeders[topology].buses

    @cached_property
    def offer(self) -> Document:
        """What the grid page offers. It takes some power flows to find."""
        scenario_fields = {"duration_s", "band_pu", "datacenter_bus"}
        return {
            "feeders": [self._describe(name, feeder) for name, feeder in self.feeders.items()],
            "scenarios": {
                name: each.model_dump(include=scenario_fields)
                for name, each in self.scenarios.items()
            },
            "one_model": {
                "duration_s": one_model.DURATION_S,
                "band_pu": one_model.BAND_PU,
                "model": one_model.MODEL,
                "batch": one_model.BATCH,
            },
            "gpus_by_model": {n: each.gpus_per_replica for n, each in measured_profiles().items()},
            "gpus_per_server": GPUS_PER_SERVER,
            "control_modes": list(self.policies),
            "heuristics": self._heuristics,
            "learned_modes": self._learned,
        }

    def _describe(self, name: str, feeder: Feeder) -> Document:
        three_phase = feeder.three_phase_buses
        has_taps = TAP_SCHEDULE[0].taps.keys() <= feeder.transformers.keys()
        return {
            "name": name,
            "buses": [
                {"name": bus, "has_three_phases": bus in three_phase} for bus in self.buses(name)
            ],
            "scenarios": [n for n, each in self.scenarios.items() if _belongs_on(each, feeder)],
            "control_modes": [mode for mode in self.policies if has_taps or mode != "tap_schedule"],
            "max_duration_s": max_duration_s(feeder),
            "one_model": one_model.opening_case(feeder, self.buses(name))._asdict(),
        }


def max_duration_s(feeder: Feeder) -> int:
    """The longest run that fits in `MAX_NODE_SECONDS`."""
    return min(MAX_DURATION_S, MAX_NODE_SECONDS // len(feeder.meters))


def _belongs_on(scenario: Scenario, feeder: Feeder) -> bool:
    _, tap_settings = scenario.tap_schedule()
    return (
        scenario.customer_buses <= feeder.three_phase_buses
        and set(scenario.unmonitored or ()) <= set(feeder.buses)
        and tap_settings[-1].keys() <= feeder.transformers.keys()
    )
