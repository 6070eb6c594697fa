"""A run's `validation.json`: how it did as it learned, and the baselines on the same episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, Field, field_validator

from rackgym.agents.learned.policy_file import CONFIG_FILE, VALIDATION_FILE
from rackgym.agents.policy_spec import PolicySpec
from rackgym.records import Meaning, read_record
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.stored import read_json, write_json

FORMAT_VERSION = 2
Means = Mapping[str, int | float | None]


class Validations(BaseModel):
    """Releases before 0.3.0 stored no `metrics` and no `baselines`."""

    format_version: int = FORMAT_VERSION
    validations: Sequence[Means] = Field(min_length=1)
    """Each one's `steps`, and then its mean metrics, the ranking one first."""
    metrics: dict[str, Meaning] = {}
    baselines: Mapping[str, Means] = {}
    """The best comes first."""

    @field_validator("validations")
    @classmethod
    def _have_steps(cls, rows: Sequence[Means]) -> Sequence[Means]:
        if any(row.get("steps") is None or len(row) < 2 for row in rows):
            raise ValueError("a validation has steps and a metric")
        return rows

    @classmethod
    def read(cls, folder: Path) -> "Validations":
        """Those of a run folder."""
        return read_record(folder / VALIDATION_FILE, cls, FORMAT_VERSION)

    def write(self, folder: Path) -> None:
        """Into a run folder."""
        write_json(folder / VALIDATION_FILE, self)

    @property
    def ranking(self) -> str:
        """The metric by which the run chose what to keep."""
        return next(name for name in (*self.metrics, *self.validations[0]) if name != "steps")

    @property
    def steps(self) -> int:
        """Those of the last one."""
        return int(self.validations[-1]["steps"] or 0)


def training_of(spec: PolicySpec) -> tuple[Validations, bool] | None:
    """If a policy came from a run folder that still tells: its validations, and if they are all."""
    if spec.source is None:
        return None
    try:
        stored, config = Validations.read(spec.source), read_json(spec.source / CONFIG_FILE)
        return stored, stored.steps >= config["agent_options"]["steps"]
    except (UserError, KeyError, TypeError):
        return None
