"""Lengths of time as people type them: 90, 27m, 1h30m, 01:30:00 or Slurm's 1-12:00:00."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rackgym.sim.core.errors import UserError

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
MAX_DURATION_S = 36_500 * DAY_S
MAX_RUN_S = 3650 * DAY_S
"""No job has run longer. A counter that overflowed, or a start in 1970, says so."""

_UNITS_S = (DAY_S, HOUR_S, MINUTE_S, 1)
_NUMBER = r"(\d++(?:\.\d++)?|\.\d++)"
_WITH_UNITS = re.compile("".join(rf"(?:{_NUMBER} ?{unit} ?)?" for unit in "dhms"))
_CLOCK = re.compile(r"(?:(\d++)-)?(\d++):([0-5]\d):([0-5]\d)")


def parse_duration_s(text: str) -> int:
    """A duration in whole seconds. A bare number is seconds."""
    spelled = text.strip().lower()
    if re.fullmatch(r"\d+:\d+", spelled):
        raise UserError("that could be minutes or hours; write it as 30m, 30h or 00:30:00")
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    match = _CLOCK.fullmatch(spelled) or _WITH_UNITS.fullmatch(spelled)
    if not (spelled and match):
        raise UserError("expected a duration such as 90s, 27m, 3h, 7d or 1-12:00:00")
    seconds = sum(float(n or 0) * unit for n, unit in zip(match.groups(), _UNITS_S, strict=True))
    if seconds > MAX_DURATION_S:
        raise UserError("a duration may be at most 100 years")
    return round(seconds)


def format_duration(seconds: float) -> str:
    """Such as `1d12h`, which `parse_duration_s` reads back."""
    text, rest = "", round(seconds)
    for letter, unit_s in zip("dhms", _UNITS_S, strict=True):
        count, rest = divmod(rest, unit_s)
        text += f"{count}{letter}" if count else ""
    return text or "0s"


def _from_text(value: Any) -> Any:
    return parse_duration_s(value) if isinstance(value, str) else value


Duration = Annotated[int, BeforeValidator(_from_text), Field(ge=0, le=MAX_DURATION_S)]
"""An option in whole seconds, which may be given in any of the spellings."""
