"""The one exception that means "the input is wrong", and help with wording it."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class UserError(ValueError):
    """A mistake that the user can fix. Commands print it as one line and exit with status 2.

    >>> try:
    ...     rackgym.evaluate("cluster-v0", num_nodes=8)
    ... except rackgym.UserError as error:
    ...     print(error)
    cluster-v0: unknown option 'num_nodes'; did you mean 'num_node'?
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`."""
    choices = list(known)
    if close := get_close_matches(str(name), choices, n=1, cutoff=0.75):
        return UserError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    return UserError(f"unknown {kind} {name!r}; the choices are: {', '.join(choices) or 'none'}")


def whole_number(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    """An argument from Python, checked as a flag would be."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        upper = f" to {most:,}" if most < math.inf else ""
        raise UserError(f"{name} must be a whole number from {least}{upper}, not {value!r:.40}")
    return int(value)


def missing_extra(extra: str, purpose: str) -> UserError:
    """The error for an optional dependency that is not installed."""
    return UserError(
        f"{purpose} needs the {extra!r} extra: run pip install '.[{extra}]' in a rackgym clone"
    )
