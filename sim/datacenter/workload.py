"""All that a site's episodes share, read once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rackgym.sim.cluster.workload import describe_load
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S, format_duration
from rackgym.sim.core.streams import Episode, Split
from rackgym.sim.core.workload import Workload
from rackgym.sim.datacenter.conditions import Calendar
from rackgym.sim.datacenter.pools import PoolsWorkload
from rackgym.sim.datacenter.scenario import START_H, SiteScenario
from rackgym.sim.grid.scenario import Span
from rackgym.sim.grid.workload import Events, GridWorkload, neighbour_shapes
from rackgym.sim.physics.serving import GPUS_PER_SERVER

_SERIES_NAMES = {
    "limit_kw": "Limit",
    "demand_share": "Demand",
    "wet_bulb_c": "Weather",
    "usd_per_kwh": "Price",
    "t_per_mwh": "Carbon",
}


@dataclass(frozen=True, eq=False)
class SiteWorkload(Workload[Events]):
    """One site: its models and neighbours as in grid-v0, its pools, and its days."""

    grid: GridWorkload
    pools: PoolsWorkload
    calendar: Calendar
    has_feeder: bool
    """Without one, voltage is no concern."""

    @property
    def scenario(self) -> SiteScenario:
        """With the options' changes."""
        return self.calendar.scenario

    @cached_property
    def load_gpus(self) -> list[int]:
        """What is installed for each model, and then for each pool."""
        scenario, servers = self.scenario, []
        for model in scenario.models:
            ramp = model.ramp or scenario.ramp
            replicas = round(model.replicas * max(1, ramp.to_share[1] if ramp else 1))
            servers.append(-(-replicas * model.measurements.gpus_per_replica // GPUS_PER_SERVER))
        return [GPUS_PER_SERVER * each for each in (*servers, *(x.nodes for x in scenario.pools))]

    @property
    def num_gpus(self) -> int:
        """Installed."""
        return sum(self.load_gpus)

    @property
    def offered_gpus(self) -> float:
        """What the pools' jobs would hold on average, at full speed."""
        return sum(pool.load * pool.nodes * GPUS_PER_SERVER for pool in self.scenario.pools)

    @property
    def mean_demand_share(self) -> float:
        """Of the models' replicas."""
        series = self.calendar.signals.get("demand_share")
        return series.mean if series else self.scenario.demand.mean

    @property
    def rated_kw(self) -> float:
        """IT power with every GPU at its rating. The cooling plant is sized for it."""
        scenario = self.scenario
        fixed_gpus = scenario.training.gpus[1] if scenario.training else 0
        watts = self.num_gpus * scenario.host_w_per_gpu
        watts += (self.num_gpus + fixed_gpus) * scenario.gpu_rating_w
        return 3 * scenario.base_kw_per_phase + watts / 1000

    @cached_property
    def shapes(self) -> Array:
        """[tick, neighbour]: what each PV plant and load draws, as a share of its peak."""
        scenario, calendar = self.scenario, self.calendar
        shapes = neighbour_shapes(scenario, calendar.times_s % scenario.duration_s)
        if scenario.daylight_h:
            sun = np.sin(np.interp(calendar.hours, scenario.daylight_h, (0, np.pi)))
            shapes[:, : len(scenario.pv)] *= sun[:, None]
        return shapes

    def draw(self, episode: Episode) -> Events:
        return next(self.grid.draw(episode))

    def job_keys(self, split: Split) -> Array:
        return self.pools.job_keys(split)

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        return [{"first_job": None}]

    def describe(self) -> list[str]:
        scenario, calendar = self.scenario, self.calendar
        serving = sum(self.load_gpus[: len(scenario.models)])
        lines = [
            f"{self.grid.title}: {format_duration(calendar.duration_s)} from {START_H:02}:00, in "
            f"ticks of {calendar.tick_s} s. {self.num_gpus:,} GPUs, of which {serving:,} serve "
            f"models, on a connection of {scenario.connection_kw:,.0f} kW."
        ]
        for pool, mix in zip(scenario.pools, self.pools.mixes, strict=True):
            gap_s = mix.mean_gap_s("evaluate")
            load = mix.offered_load(mix.ranges["evaluate"], gap_s, mix.max_duration_s)
            lines.append(
                f"Pool {pool.name}: {pool.nodes:,} nodes. Jobs drawn from {mix.trace.name} come "
                f"{gap_s:,.3g} s apart, run for at most a day, and ask for {describe_load(*load)}."
            )
        return [*lines, *self.pools.describe(), *self._describe_grid(), *self._describe_series()]

    def _describe_grid(self) -> list[str]:
        cut, sag, lines = self.scenario.curtailment, self.scenario.sag, []
        if cut:
            lines.append(
                f"Each day the limit falls by {_range(cut.depth, 100)} % for "
                f"{_range(cut.duration_h)} h, from hour {_range(cut.start_h)}."
            )
        if not self.has_feeder:
            return [*lines, "There is no feeder, so voltage sets no limit."]
        if sag:
            lines.append(
                f"Each day a neighbour at bus {sag.bus} surges by {_range(sag.kw_per_phase)} kW "
                f"a phase, for {_range(sag.duration_s)} s."
            )
        place = f"The site is at bus {self.scenario.datacenter_bus} of {self.grid.feeder.name}."
        return [place, *self.grid.describe_feeder(), *lines]

    def _describe_series(self) -> list[str]:
        signals, leading = self.calendar.signals, self.calendar.leading
        lines = [" ".join(f"{_SERIES_NAMES[name]}: {x.label}." for name, x in signals.items())]
        if leading:
            name = leading.label.partition(", from ")[0]
            lines.append(
                f"Episodes begin on the {leading.period_s // DAY_S:,} days of {name}. Training "
                "and evaluation share those days."
            )
        if "limit_kw" in signals and signals["limit_kw"].values.max() > self.scenario.connection_kw:
            lines.append("Where the limit is above connection_kw, the connection holds.")
        return [*lines, *(note for each in signals.values() for note in each.notes)]


def _range(span: Span, factor: float = 1) -> str:
    return " to ".join(dict.fromkeys(f"{factor * end:,g}" for end in span))
