"""Wording what a reader dropped or assumed."""

from collections.abc import Iterable

_MOST_NAMED = 6


def counted(noun: str, names: Iterable[object], plural: str = "") -> str:
    """`2 columns (id, date)`. A long list is cut short, and its count is not."""
    words = [str(name)[:40] for name in names]
    shown = words[:_MOST_NAMED] + ["..."] * (len(words) > _MOST_NAMED)
    return (
        f"{len(words):,} {noun if len(words) == 1 else plural or noun + 's'} ({', '.join(shown)})"
    )
