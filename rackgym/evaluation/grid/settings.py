"""From the options to vary, to the env in each combination of their values."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_origin

from pydantic import create_model

from rackgym.envs.planning import same_demand, sizes_among
from rackgym.envs.registry import options_type, task_type
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options, format_pairs
from rackgym.sim.io.read_once import keeping_what_is_read

MAX_SETTINGS = 200


@dataclass(frozen=True)
class Settings:
    """Each combination of the axes' values, with the last axis changing first."""

    axes: Mapping[str, Sequence[Any]]
    """Each option's values, as JSON would hold them."""
    setups: Mapping[tuple[Any, ...], EnvSetup]
    notes: Sequence[str]


def spelled(setting: Mapping[str, Any]) -> str:
    """Such as `load=0.7, num_node=32`."""
    return ", ".join(f"{name}={spelled_value(value)}" for name, value in setting.items())


def spelled_value(value: Any) -> str:
    """As `--grid` takes it."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def parse_axes(typed: Sequence[str], flag: str = "--grid") -> dict[str, list[str]]:
    """From `load=0.7,0.8`. Values that hold commas themselves are parted by semicolons."""
    axes: dict[str, list[str]] = {}
    for axis in typed:
        name, equals, values = axis.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name in axes:
            raise UserError(f"{flag} takes each option once, as name=value,value, not {axis!r}")
        parts = values.removesuffix(";").split(";") if ";" in values else values.split(",")
        # A shell expands only the first value's `~`, and `Path` would rewrite what is no path.
        axes[name] = [os.path.expanduser(each.strip()) for each in parts]  # noqa: PTH111
    return axes


@keeping_what_is_read()
def load_settings(env_id: str, given: Mapping[str, Any], grid: Mapping[str, Any]) -> Settings:
    """Check every setting and read its files. The `grid` takes the place of `given` values."""
    axes = _checked_axes(env_id, grid)
    first = {name: values[0] for name, values in axes.items()}
    first_sizes = sizes_among(task_type(env_id), first)
    references: dict[str, EnvSetup] = {}
    setups, notes = {}, []
    for values in itertools.product(*axes.values()):
        setting = dict(zip(axes, values, strict=True))
        # Its demand is that at the size that the user gave, or else at the grid's first.
        sizes = {name: given.get(name, size) for name, size in first_sizes.items()}
        options = {**given, **setting, **sizes}
        if repr(options) not in references:
            references[repr(options)] = EnvSetup.load(env_id, options)
        reference = references[repr(options)]
        if all(setting[name] == size for name, size in sizes.items()):
            setups[values] = reference
            continue
        held, note = _held(reference, setting, sizes)
        setups[values] = reference.varied(setting | held)
        notes += [note] * bool(note)
    return Settings(axes, setups, list(dict.fromkeys(notes)))


def _held(
    reference: EnvSetup, setting: Mapping[str, Any], sizes: Mapping[str, Any]
) -> tuple[dict[str, Any], str]:
    """The options that keep the demand, unless the user's own tie it to the size, and a note."""
    held, names = same_demand(reference, setting), " and ".join(sizes)
    if held is None:
        return {}, f"The jobs are drawn to suit {names}, so they differ between its values."
    if tied := [name for name in held if getattr(reference.options, name) is not None]:
        return {}, f"As {tied[0]} is given, jobs arrive at a rate that follows {names}."
    return held, f"At every {names}, jobs arrive as they do with {spelled(sizes)}." * bool(held)


def _checked_axes(env_id: str, grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not (isinstance(grid, Mapping) and grid):
        raise UserError('grid maps options to their values, as in {"load": [0.7, 0.8]}')
    known, listed = options_type(env_id).model_fields, {}
    for name, values in grid.items():
        if name not in known:
            raise unknown(f"{env_id} option", name, known)
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise UserError(f"the grid's {name} must be a list of values, not {values!r:.40}")
        listed[name] = list(itertools.islice(values, MAX_SETTINGS + 1))
    if not 0 < math.prod(map(len, listed.values())) <= MAX_SETTINGS:
        raise UserError(f"a grid must have from 1 to {MAX_SETTINGS} settings")
    axes = {name: [_checked(env_id, name, each) for each in listed[name]] for name in listed}
    for name, values in axes.items():
        if len(set(values)) < len(values):
            raise UserError(f"the grid gives {name} the same value twice")
    return axes


def _checked(env_id: str, name: str, value: Any) -> Any:
    """The value in the option's own type. Whether it suits the other options shows later."""
    model = options_type(env_id)
    if value == "none" and model.model_fields[name].default is None:
        return None
    if get_origin(model.model_fields[name].annotation) is list:  # A setting gives it one entry.
        return str(value)
    field: Any = (model.model_fields[name].annotation, model.model_fields[name])
    alone = create_model(env_id, __base__=Options, **{name: field})
    plain = alone.parse({name: value}, env_id).model_dump(mode="json")[name]
    return format_pairs(plain) if isinstance(plain, dict) else plain
