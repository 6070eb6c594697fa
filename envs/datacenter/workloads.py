"""The site that the options of datacenter-v0 stand for."""

from pathlib import Path
from typing import Any

from rackgym.envs.datacenter.options import DatacenterOptions
from rackgym.sim.cluster.mix import MixWorkload
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.datacenter.conditions import Calendar
from rackgym.sim.datacenter.pools import PoolsWorkload, job_mix
from rackgym.sim.datacenter.scenario import BUILT_IN, SiteScenario, read_site_scenario
from rackgym.sim.datacenter.workload import SiteWorkload
from rackgym.sim.facility import signals
from rackgym.sim.grid.readers import load_feeder
from rackgym.sim.grid.workload import GridWorkload
from rackgym.sim.io.read_once import read_once
from rackgym.sim.physics.feeder import Feeder

MAX_TICKS = 1_000_000


def site_workload(options: DatacenterOptions) -> SiteWorkload:
    """Reads every file that the options name."""
    has_feeder = options.feeder != "none"
    feeder = load_feeder(options.feeder if has_feeder else "ieee13")
    scenario = _scenario(options, feeder)
    duration_s = options.days * DAY_S if options.days else scenario.duration_s
    if duration_s % options.tick_s or not 2 <= duration_s // options.tick_s <= MAX_TICKS:
        raise UserError(
            f"tick_s must divide the episode's {duration_s:,} s into 2 to {MAX_TICKS:,} ticks"
        )
    return SiteWorkload(
        GridWorkload(feeder, scenario, duration_s, f"Scenario {Path(options.scenario).name}"),
        PoolsWorkload(_job_mixes(options, scenario), duration_s),
        Calendar(scenario, _series(options), duration_s, options.tick_s),
        has_feeder,
    )


def _scenario(options: DatacenterOptions, feeder: Feeder) -> SiteScenario:
    scenario = read_site_scenario(options.scenario)
    if options.feeder == "none":
        scenario = scenario.off_the_feeder()
    elif options.scenario in BUILT_IN:
        scenario = scenario.moved_to(feeder, options.datacenter_bus)
    changes: dict[str, Any] = options.model_dump(include={"connection_kw"}, exclude_none=True)
    if not options.curtailment or options.limit is not None:
        changes["curtailment"] = None
    if not options.sags:
        changes["sag"] = None
    if options.demand is not None:
        changes["demand"] = {"mean": 1}
    return (
        scenario.connected_at(options.datacenter_bus).replace(**changes).scaled(options.site_scale)
    )


def _job_mixes(options: DatacenterOptions, scenario: SiteScenario) -> list[MixWorkload]:
    owned = [bool(pool.trace) for pool in scenario.pools]
    if options.trace and all(owned):
        raise UserError("trace has no effect, as the scenario has no pool without a log of its own")
    if options.first_job is not None and not (options.trace or any(owned)):
        raise UserError("first_job needs a trace")
    common = read_once(read_trace, options.trace, options.columns) if options.trace else None
    return [
        job_mix(
            pool,
            read_once(read_trace, pool.trace, pool.columns) if pool.trace else common,
            options.first_job,
        )
        for pool in scenario.pools
    ]


def _series(options: DatacenterOptions) -> dict[str, signals.Signal]:
    given = {
        "limit_kw": (signals.LIMIT, options.limit),
        "demand_share": (signals.DEMAND, options.demand),
        "wet_bulb_c": (signals.WEATHER, options.weather),
        "usd_per_kwh": (signals.PRICE, options.price),
        "t_per_mwh": (signals.CARBON, options.carbon),
    }
    series = {
        field: kind.load(source, options.time_zone)
        for field, (kind, source) in given.items()
        if source is not None or kind in (signals.PRICE, signals.CARBON)
    }
    if options.time_zone and not any(each.is_zoned for each in series.values()):
        raise UserError("time_zone has no effect, as no table names a zone")
    if not options.time_zone:
        signals.refuse_mixed_zones(given.values())
    return series
