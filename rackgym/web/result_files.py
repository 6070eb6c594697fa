"""The parts of stored results that the page relies on. Further parts pass through."""

import html
import re
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from rackgym import planning
from rackgym.evaluation import report
from rackgym.records import Meaning, read_record
from rackgym.sim.io.inputs import read_text
from rackgym.web.result_folders import COMMAND_FILE, REPORT_FILE, SUMMARY_FILE

_HEAD_CHARACTERS = 10_000


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Estimate(_Part):
    mean: float | None
    low: float | None
    high: float | None


class _Comparison(_Part):
    against: str
    verdict: str
    difference: _Estimate


class _Policy(_Part):
    kind: str
    sentence: str = ""
    flags: list[str]
    notes: list[str]
    metrics: dict[str, _Estimate]
    against_best_baseline: dict[str, _Comparison | None]

    @property
    def is_marked_baseline(self) -> bool:
        return self.kind == "baseline" and bool(self.flags)


class _Table(_Part):
    env: str | None = None
    """Earlier releases gave it only where the table has another name."""
    metrics: dict[str, Meaning] = {}
    episodes: int
    workload: list[str]
    ranked_by: str
    policies: dict[str, _Policy] = Field(min_length=1)


class _Standing(_Part):
    score_pct: _Estimate
    won: int
    undecided: int
    lost: int


class _Suite(_Part):
    entries: dict[str, _Standing] = Field(min_length=1)


class Summary(BaseModel):
    """An evaluation's."""

    created: AwareDatetime | None = None
    version: str | None = None
    command: str
    envs: dict[str, _Table] = Field(min_length=1)
    suite: _Suite | None = None

    @classmethod
    def read(cls, folder: Path) -> "Summary":
        """That of a folder."""
        return read_record(folder / SUMMARY_FILE, cls, report.FORMAT_VERSION)


class _Answer(_Part):
    sentence: str


class StoredPlan(BaseModel):
    """What `rackgym plan` found."""

    created: AwareDatetime | None = None
    version: str | None = None
    command: str
    env: str
    heading: str
    find: str
    answers: dict[str, Any] = Field(min_length=1)
    policies: dict[str, _Answer]
    notes: list[str]

    @classmethod
    def read(cls, folder: Path) -> "StoredPlan":
        """That of a folder."""
        return read_record(folder / planning.PLAN_FILE, cls, planning.FORMAT_VERSION)


class ReportHead(BaseModel):
    """What any report says of itself."""

    created: AwareDatetime | None
    title: str

    @classmethod
    def read(cls, folder: Path) -> "ReportHead":
        """That of a folder."""
        with (folder / REPORT_FILE).open(encoding="utf-8", errors="replace") as file:
            head = file.read(_HEAD_CHARACTERS)
        date = re.search(r'<meta name="date" content="([^"]*)">', head)
        title = re.search(r"<title>([^<]*)</title>", head)
        text = html.unescape(title[1]) if title else ""
        return cls.model_validate({"created": date and date[1], "title": text})


def read_command(folder: Path) -> str:
    """The one that wrote a folder."""
    return read_text(folder / COMMAND_FILE).strip()
