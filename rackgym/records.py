"""What the JSON files of runs and results share: a date, their metrics' meanings, and a check."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from rackgym import __version__
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.io.stored import check_format_version, read_json

Record = TypeVar("Record", bound=BaseModel)


class Meaning(BaseModel):
    """A metric as it is stored, so that a reader needs no env to explain it."""

    meaning: str
    better: Literal["lower", "higher"] | None = None


def meanings(metrics: Iterable[Metric]) -> dict[str, Meaning]:
    """By name, in the same order."""
    return {each.name: Meaning(meaning=each.meaning, better=each.better) for each in metrics}


def now() -> datetime:
    """With the local time zone."""
    return datetime.now().astimezone()


def stamp() -> dict[str, str]:
    """When, and by which release, something is written."""
    return {"created": now().isoformat(timespec="seconds"), "version": __version__}


def date_in_names(folder: Path) -> datetime | None:
    """For a folder that stores no date: the one in its name, or in those of its event files."""
    with suppress(ValueError):
        if dated := re.search(r"\d{8}-\d{6}", folder.name):
            return datetime.strptime(dated[0], "%Y%m%d-%H%M%S").astimezone()
    names = (path.name for depth in ("", "*/") for path in folder.glob(f"{depth}events.out.*"))
    times_s = [int(found[1]) for name in names if (found := re.search(r"\.(\d{10})\.", name))]
    return datetime.fromtimestamp(min(times_s)).astimezone() if times_s else None


def read_record(path: Path, model: type[Record], version: int) -> Record:
    """A stored file, of the given format version or an earlier one."""
    stored = read_json(path)
    check_format_version(path, stored, version)
    try:
        return model.model_validate(stored)
    except ValidationError:
        raise UserError(f"{path} is damaged: it lacks something that rackgym writes") from None
