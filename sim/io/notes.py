"""Wording what a reader dropped or assumed."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_MOST_NAMED = 6


def counted(noun: str, names: Iterable[object], plural: str = "") -> str:
    """`2 columns (id, date)`. A long list is cut short, and its count is not."""
    words = [str(name)[:40] for name in names]
    shown = words[:_MOST_NAMED] + ["..."] * (len(words) > _MOST_NAMED)
    return (
        f"{len(words):,} {noun if len(words) == 1 else plural or noun + 's'} ({', '.join(shown)})"
    )


def count_notes(cases: Mapping[str, Any]) -> tuple[str, ...]:
    """Each sentence that applies, with its count for `{}`. A value is a count or a mask."""
    counts = {sentence: int(np.sum(applies)) for sentence, applies in cases.items()}
    return tuple(text.replace("{}", f"{count:,}", 1) for text, count in counts.items() if count)


def undecodable(text: str) -> tuple[str, ...]:
    """The note on what `read_free_text` replaced."""
    return count_notes({"{} characters are not UTF-8 and were replaced.": text.count("\ufffd")})
