"""The options of facility-v0, and the further flags of `rackgym simulate`."""

import secrets
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rackgym.envs.report import Outputs
from rackgym.sim.core.durations import DAY_S, Duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.facility.system import MAX_JOBS, MAX_NODES
from rackgym.sim.io.inputs import read_text

_FIRST_THAT_FITS: Any = Field(None, union_mode="left_to_right")
_FOR_TRACES = (
    "profile",
    "procs_per_node",
    "first_job",
    "job_id",
    "fast_forward",
    "poisson_arrivals",
    "metered_power",
)
_WINDOW_STARTS = ("first_job", "job_id", "start", "fast_forward")
_MAX_KEY_BYTES = 2**20


def _iso_8601(value: Any) -> Any:
    """Unlike pydantic, read 20240301 as a date and not as seconds since 1970."""
    return datetime.fromisoformat(value) if isinstance(value, str) else value


class FacilityOptions(Options):
    """The options of facility-v0."""

    system: Literal["frontier", "marconi100", "lassen"] | Path | None = _FIRST_THAT_FITS
    """A built-in machine, or a TOML file. Default: frontier, or marconi100 for a PM100 log."""
    num_nodes: int | None = Field(None, ge=1, le=MAX_NODES)
    """Resize the system. Default: its own size, that in an SWF header, or a log's peak."""
    workload: Literal["default", "random", "benchmark", "peak", "idle"] = "default"
    """Which jobs are generated, if there is no trace."""
    trace: Path | None = None
    """A log: SWF, sacct -P output, a PM100 or Frontier job table or folder, or a snapshot."""
    profile: Path | None = None
    """Frontier's table of power profiles, beside its job table."""
    procs_per_node: int | None = Field(None, ge=1)
    """SWF processors that make a node. Default: MaxProcs over MaxNodes, else 1."""
    metered_power: bool = False
    """Take node power from the log's meters instead of the model."""
    num_jobs: int | None = Field(None, ge=1, le=MAX_JOBS)
    """Jobs that an episode counts. Default: 1,000 generated ones, or a twentieth of a log's
    evaluation range. With first_job, start, fast_forward or duration, a log plays all that
    follow."""
    first_job: int | None = Field(None, ge=0)
    """Play the log from this job (counting from 0), on an empty machine. 0 plays all of it."""
    job_id: str | None = Field(None, coerce_numbers_to_str=True)
    """Play only this job of the log."""
    start: Annotated[datetime, BeforeValidator(_iso_8601)] | None = None
    """When the episode begins, such as 2024-03-01T08:00."""
    fast_forward: Duration | None = None
    """Begin this long after the log's first job, such as 7d, with what was running then."""
    duration: Annotated[Duration, Field(ge=1)] | None = None
    """Stop the clock after this long, such as 27m, 3h or 1-12:00:00."""
    drain: bool = False
    """At the end of `duration` stop only the arrivals, and run until all jobs have ended."""
    poisson_arrivals: bool = False
    """Give the log's jobs new, Poisson arrival times."""
    load: float | None = Field(None, ge=0.001, le=100)
    """Share of the nodes that jobs ask for, in the default workload or with Poisson arrivals.
    Default: 0.686, or the log's own."""
    power_cap_mw: float | None = Field(None, gt=0, le=1e6)
    """The most IT power that running jobs may draw together. A job that alone breaks it is left
    out, and counts in unrunnable_jobs."""
    job_cap_mw: float | None = Field(None, gt=0, le=1e6)
    """Leave out the jobs that this power cap could never run, without capping the others."""
    price: float | Path | None = _FIRST_THAT_FITS
    """$/kWh, or a table with time and usd_per_kwh. Default: 0.141 from 09:00 to 21:00, and
    otherwise 0.047."""
    carbon: float | Path | None = _FIRST_THAT_FITS
    """t/MWh, or a table with time and t_per_mwh. Default: 0.3866 ± 25 %, highest at 19:00."""
    weather: float | Path | None = _FIRST_THAT_FITS
    """Wet-bulb °C, or a table with time and wet_bulb_c. Default: 12, ± 10 by season and ± 2 by
    hour."""
    time_zone: str | None = None
    """The site's time zone, such as Europe/Oslo, for a log that names none or only an offset.
    Default: the zone that a series names."""
    fmu: Path | None = None
    """An FMI 2.0 co-simulation model that takes the place of the built-in cooling plant."""
    fmu_map: Path | None = None
    """A TOML file that names the FMU's variables. Default: ExaDigiT's names."""
    age_limit: Annotated[Duration, Field(ge=1, le=365 * DAY_S)] = DAY_S
    """The oldest job gets a reservation once it has waited this long, in seconds or as 12h."""
    reserve_overdue: bool = True
    """Enforce the age limit. The textbook baselines run without it unless this is given."""
    queue_window: int = Field(32, ge=1, le=4096)
    """How many of the jobs that can start are candidates, oldest first."""
    slowdown_weight: float = Field(1.0, ge=0)
    """Return lost for each unit of mean bounded slowdown."""
    wait_weight: float = Field(10.0, ge=0)
    """Return lost for each hour of mean wait."""
    cost_weight: float = Field(100.0, ge=0)
    """Return lost if each job costs what an hour of peak power does at 0.094 $/kWh."""
    carbon_weight: float = Field(50.0, ge=0)
    """Return lost if each job emits what an hour of peak power does at 0.3866 t/MWh."""

    def start_s(self, zone: tzinfo | None) -> int | None:
        """`start` in wall-clock seconds since 1970: in the jobs' `zone`, or as it is written."""
        if self.start is None:
            return None
        start = self.start.astimezone(zone) if zone and self.start.tzinfo else self.start
        return int(start.replace(tzinfo=UTC).timestamp())

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        fields = type(self).model_fields
        given = {name for name, value in self if value != fields[name].default}
        needs = dict.fromkeys(_FOR_TRACES, "trace")
        needs |= {"drain": "duration", "fmu_map": "fmu"}
        needs |= {"load": "poisson_arrivals"} if self.trace else {}
        for name, needed in needs.items():
            if name in given and needed not in given:
                raise ValueError(f"{name} needs {needed}")
        for group in (_WINDOW_STARTS, ("trace", "workload"), ("workload", "load")):
            if len(clashing := [name for name in group if name in given]) > 1:
                raise ValueError(f"give only one of {' and '.join(clashing)}")
        return self


class OutputOptions(Outputs):
    """What `rackgym simulate` shows and writes for facility-v0."""

    series_step: Annotated[Duration, Field(ge=1)] | None = None
    """Time between rows of the series. Default: the sample period, widened to keep within 20,000
    rows."""
    uncertainty: bool = False
    """Draw one-sigma bands around power and loss."""
    live: bool = False
    """Play the episode back as a terminal dashboard of jobs, power and cooling."""
    live_seconds: float = Field(20.0, gt=0, le=86_400)
    """How long the playback takes."""
    save_snapshot: bool = False
    """Also write the parsed jobs as snapshot.parquet, which `--trace` reads."""
    anonymize: bool = False
    """Replace job names, users and accounts by their HMAC-SHA-256 in every output."""
    key_file: Path | None = None
    """A text file with the key for `anonymize`, which it switches on. Default: a random key."""

    @cached_property
    def key(self) -> bytes | None:
        """The key for hashing names, if they are hashed."""
        if self.key_file is None:
            return secrets.token_bytes(32) if self.anonymize else None
        if key := read_text(self.key_file, _MAX_KEY_BYTES).strip():
            return key.encode()
        raise UserError(f"{self.key_file} is empty")

    @model_validator(mode="after")
    def _read_the_key_early(self) -> Self:
        _ = self.key
        return self
