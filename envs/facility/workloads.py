"""The site and the jobs that facility-v0's options describe."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rackgym.envs.facility.options import FacilityOptions
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import signals
from rackgym.sim.facility.fmu import FmuPlant
from rackgym.sim.facility.power import design_heat_kw
from rackgym.sim.facility.readers import read_log
from rackgym.sim.facility.recorded import LogWorkload
from rackgym.sim.facility.swf import SwfLog
from rackgym.sim.facility.synthetic import WORKLOADS
from rackgym.sim.facility.system import FRONTIER, System, load_system
from rackgym.sim.facility.trace import Log
from rackgym.sim.facility.workload import FacilityWorkload, Selection, Site
from rackgym.sim.io.read_once import read_once
from rackgym.sim.physics.cooling import Plant, ReducedPlant

_OVERRUN_S = 366 * DAY_S  # A policy may finish long after the log's own schedule did.


def facility_workload(options: FacilityOptions) -> FacilityWorkload:
    """Reads every file that the options name."""
    system = load_system(options.system) if options.system else None
    log = None
    if options.trace:
        log = read_once(read_log, options.trace, system, options.profile, options.procs_per_node)
    zone: tzinfo | None = named_zone(options.time_zone)
    local = None
    if log and log.utc_offset_s is not None:
        log, local = _localized(log, zone, options)
        zone = _clock(log)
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
        job_cap_w=options.job_cap_mw and options.job_cap_mw * 1e6,
    )
    if log is None:
        name, site = options.workload, _site(options, system or FRONTIER, zone, local)
        return WORKLOADS[name](name, site, selection)
    if not (system or options.num_nodes or log.names_its_size):
        log = log.sized_for_peak()
    site = _site(options, log.system, zone, local)
    return LogWorkload(replace(log, system=site.system), site, selection, options.metered_power)


def named_zone(name: str | None) -> ZoneInfo | None:
    """What the option `time_zone` stands for."""
    try:
        return ZoneInfo(name) if name else None
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise UserError(f"unknown time_zone {name!r}; give one such as Europe/Oslo") from None


def _clock(log: Log) -> timezone:
    return timezone(timedelta(seconds=log.utc_offset_s or 0))


def _localized(
    log: Log, given: tzinfo | None, options: FacilityOptions
) -> tuple[Log, signals.LocalTime | None]:
    """A log that has an offset from UTC, on its site's clock, and the site's zone if known."""
    own = log.zone if isinstance(log, SwfLog) else None
    start_s = log.origin_s - (log.utc_offset_s or 0)
    if given and (own or not start_s):
        raise UserError(f"time_zone has no effect, as {log.name} sets its own clock")
    if not start_s:  # Without a date, the season is not known.
        return log, None
    if given:
        log = _moved(log, given, start_s)
    if zone := own or given:
        end_s = (log.jobs[["submit_s", "start_s"]].max(axis=1) + log.jobs["run_s"]).max()
        first_s, last_s = log.origin_s - DAY_S, log.origin_s + int(end_s) + _OVERRUN_S
        return log, signals.LocalTime(zone, _clock(log), first_s, last_s)
    has_table = any(
        isinstance(each, Path) for each in (options.price, options.carbon, options.weather)
    )
    notes = {
        "Its times are taken on UTC; give time_zone for the site's clock.": not log.utc_offset_s
        and log.format != "SWF",
        f"Its clock has the fixed offset {_clock(log)}; give time_zone for summer time.": has_table
        and bool(log.utc_offset_s),
    }
    return log.noting(notes), None


def _moved(log: Log, zone: tzinfo, start_s: int) -> Log:
    """Epoch seconds and UTC say nothing of where a site is. Any other offset must fit `zone`."""
    offset = datetime.fromtimestamp(start_s, zone).utcoffset() or timedelta()
    offset_s = int(offset.total_seconds())
    if log.utc_offset_s not in (0, offset_s):
        raise UserError(f"{log.name} begins on {_clock(log)}, which is not the time in {zone}")
    shift_s = start_s + offset_s - log.origin_s
    return replace(
        log,
        origin_s=log.origin_s + shift_s,
        stamp_shift_s=log.stamp_shift_s + shift_s,
        utc_offset_s=offset_s,
        notes=(*log.notes, f"Its clock is {timezone(offset)}, as in {zone} at its start."),
    )


def _site(
    options: FacilityOptions, system: System, zone: tzinfo | None, local: signals.LocalTime | None
) -> Site:
    system = system.resized(options.num_nodes)
    plant: Plant = ReducedPlant(design_heat_kw(system))
    if options.fmu:
        plant = FmuPlant(options.fmu, options.fmu_map, system)
    sources = (
        (signals.PRICE, options.price),
        (signals.CARBON, options.carbon),
        (signals.WEATHER, options.weather),
    )
    if zone is None:
        signals.refuse_mixed_zones(sources)
    price, carbon, weather = (kind.load(source, zone, local) for kind, source in sources)
    series = price, carbon, weather
    is_start_zoned = options.start and options.start.tzinfo
    if options.time_zone and not (local or is_start_zoned or any(each.is_zoned for each in series)):
        raise UserError("time_zone has no effect, as neither a series nor start names a zone")
    return Site(system, options.power_cap_mw and options.power_cap_mw * 1e6, series, plant)
