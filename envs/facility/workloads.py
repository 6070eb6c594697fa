"""The site and the jobs that facility-v0's options describe."""

from dataclasses import replace
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rackgym.envs.facility.options import FacilityOptions
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import signals
from rackgym.sim.facility.cooling import Plant, ReducedPlant, design_heat_kw
from rackgym.sim.facility.fmu import FmuPlant
from rackgym.sim.facility.readers import read_log
from rackgym.sim.facility.recorded import LogWorkload
from rackgym.sim.facility.synthetic import WORKLOADS
from rackgym.sim.facility.system import FRONTIER, System, load_system
from rackgym.sim.facility.trace import Log
from rackgym.sim.facility.workload import FacilityWorkload, Selection, Site


def facility_workload(options: FacilityOptions) -> FacilityWorkload:
    """Reads every file that the options name."""
    system = load_system(options.system) if options.system else None
    log = None
    if options.trace:
        log = read_log(options.trace, system, options.profile, options.procs_per_node)
    zone = _zone(options.time_zone, log)
    selection = Selection(
        num_jobs=options.num_jobs,
        first_job=options.first_job,
        job_id=options.job_id,
        start_s=options.start_s(zone),
        fast_forward_s=options.fast_forward,
        duration_s=options.duration,
        drains=options.drain,
        is_poisson=options.poisson_arrivals,
        load=options.load,
    )
    if log is None:
        name, site = options.workload, _site(options, system or FRONTIER, zone)
        return WORKLOADS[name](name, site, selection)
    if not (system or options.num_nodes or log.names_its_size):
        log = log.sized_for_peak()
    site = _site(options, log.system, zone)
    return LogWorkload(replace(log, system=site.system), site, selection, options.metered_power)


def _zone(name: str | None, log: Log | None) -> tzinfo | None:
    """That of the jobs' clock, if it is known."""
    if log and log.utc_offset_s is not None:
        if name:
            raise UserError(f"time_zone has no effect, as {log.name} sets its own clock")
        return timezone(timedelta(seconds=log.utc_offset_s))
    try:
        return ZoneInfo(name) if name else None
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise UserError(f"unknown time_zone {name!r}; give one such as Europe/Oslo") from None


def _site(options: FacilityOptions, system: System, zone: tzinfo | None) -> Site:
    system = system.resized(options.num_nodes)
    plant: Plant = ReducedPlant(design_heat_kw(system))
    if options.fmu:
        plant = FmuPlant(options.fmu, options.fmu_map, system)
    series = (
        signals.PRICE.load(options.price, zone),
        signals.CARBON.load(options.carbon, zone),
        signals.WEATHER.load(options.weather, zone),
    )
    is_start_zoned = options.start and options.start.tzinfo
    if options.time_zone and not (is_start_zoned or any(each.is_zoned for each in series)):
        raise UserError("time_zone has no effect, as neither a series nor start names a zone")
    return Site(system, options.power_cap_mw and options.power_cap_mw * 1e6, series, plant)
