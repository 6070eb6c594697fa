"""The kinds of value that scenario files and options share."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

MAX_DURATION_S = 86_400


def _as_name(value: Any) -> Any:
    return str(value).strip().lower() if isinstance(value, int | str) else value


Name = Annotated[str, BeforeValidator(_as_name)]
"""Of a bus or transformer. As in OpenDSS, letter case does not count."""
Tap = Annotated[int, Field(ge=-32, le=32)]
SourcePu = Annotated[float, Field(ge=0.5, le=1.5)]
