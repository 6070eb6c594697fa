"""A family of workloads: the env options of each member, drawn from ranges and lists."""

import itertools
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options, format_pairs

_NUMBER = r"-?+\d{1,18}+(?:\.\d++)?+(?:e-?\d{1,2})?+"
_RANGE = re.compile(rf"(?<![^=,])({_NUMBER})\.\.({_NUMBER})(?![^,])")
"""A whole value, or one of a table's, as in `A100=8..64,H100=8`."""
_OWN_FILES = "workloads/"


def as_typed(vary: Any) -> Any:
    """Python and TOML may also give a table of values, or `True` for the default family."""
    if isinstance(vary, Mapping):
        return [f"{name}={_spelled_values(values)}" for name, values in vary.items()]
    if isinstance(vary, bool):
        return [] if vary else None
    return vary.split() if isinstance(vary, str) else vary


def with_vary_as_typed(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with `vary` as a run stores it, and left out if it is off."""
    vary = as_typed(options.get("vary"))
    rest = {name: value for name, value in options.items() if name != "vary"}
    return rest if vary is None else rest | {"vary": vary}


def _spelled_values(values: Any) -> str:
    """As `--vary` takes them. From Python, a list holds choices and a `range` whole numbers."""
    if isinstance(values, range) and values.step == 1:
        return f"{values.start}..{values.stop - 1}"
    choices = values if isinstance(values, list | tuple | range) else [values]
    texts = [format_pairs(each) if isinstance(each, Mapping) else str(each) for each in choices]
    return ";".join(texts) + ";" * (len(texts) == 1 and "," in texts[0])


def draw_family(
    options_type: type[Options],
    branches: Sequence[Mapping[str, Any]],
    count: int,
    given: Mapping[str, Any],
    folder: Path | None = None,
    trim: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> list[dict[str, Any]]:
    """Up to `count` different members, from each branch in turn, and the same on every call.

    A branch gives each option a value or a list of them, and a value may be a range `low..high`.
    Its own files are named from `folder`, and `trim` may take options away from a member.
    """
    generator, members = random.Random(0), {}
    drawn = [_draw(each, math.ceil(count / len(branches)), generator) for each in branches]
    for values in itertools.chain.from_iterable(itertools.zip_longest(*drawn)):
        if values is not None:
            member = _checked(options_type, trim(_meant(options_type, values, folder)), given)
            members[repr(sorted(member.items()))] = member
    return list(members.values())[:count]


def _draw(branch: Mapping[str, Any], count: int, generator: random.Random) -> list[dict[str, Any]]:
    """Every combination if there are few, and else a Latin hypercube, so that none is left out."""
    axes = {name: each if isinstance(each, list) else [each] for name, each in branch.items()}
    has_ranges = any(_RANGE.search(str(each)) for values in axes.values() for each in values)
    if not has_ranges and math.prod(map(len, axes.values())) <= count:
        return [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    members: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, choices in axes.items():
        for member, place in zip(members, generator.sample(range(count), count), strict=True):
            rest = (place + generator.random()) * len(choices) / count % 1
            member[name] = _pick(choices[place * len(choices) // count], rest, generator)
    return members


def _pick(value: Any, quantile: float, generator: random.Random) -> Any:
    """The value with each of its ranges drawn: the first at `quantile`."""
    quantiles = itertools.chain([quantile], iter(generator.random, None))
    if not isinstance(value, str):
        return value
    return _RANGE.sub(lambda found: _between(found[1], found[2], next(quantiles)), value)


def _between(low: str, high: str, quantile: float) -> str:
    """Whole numbers give one. A range wider than fourfold is even in the logarithm."""
    is_whole = low.isdigit() and high.isdigit()
    first, last = float(low), float(high)
    if first > last:
        raise UserError(f"a range runs from low to high, not {low}..{high}")
    end = last + is_whole
    is_wide = 0 < 4 * first < last
    value = first * (end / first) ** quantile if is_wide else first + (end - first) * quantile
    return str(min(int(value), int(last))) if is_whole else f"{min(value, last):.4g}"


def _meant(
    options_type: type[Options], values: Mapping[str, Any], folder: Path | None
) -> dict[str, Any]:
    fields, chosen = options_type.model_fields, {}
    for name, value in values.items():
        if name not in fields:
            raise unknown("option to vary", name, fields)
        is_own_file = folder is not None and str(value).startswith(_OWN_FILES)
        is_unset = str(value).lower() == "none" and fields[name].default is None
        chosen[name] = folder / value if folder and is_own_file else None if is_unset else value
    return chosen


def _checked(
    options_type: type[Options], chosen: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """In their options' own types, and with paths that hold from any working folder."""
    portable = options_type.parse({**given, **chosen}, "--vary").portable()
    return {name: portable[name] for name in chosen}


def with_short_paths(member: Mapping[str, Any]) -> dict[str, Any]:
    """For a policy file, which may be shared: each file by its name alone."""

    def short(value: Any) -> Any:
        if isinstance(value, list):
            return [short(each) for each in value]
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return {name: short(value) for name, value in member.items()}
