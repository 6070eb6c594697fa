"""Options are declared once; flags, keywords, TOML keys and stored configs all come from them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from rackgym.sim.core.errors import UserError, unknown

Value = TypeVar("Value")


class Options(BaseModel):
    """A frozen, checked set of options. A field's docstring is its help text.

    >>> class RoutingOptions(rackgym.Options):
    ...     num_servers: int = 4
    >>> RoutingOptions.parse({"num_servers": "8"})
    RoutingOptions(num_servers=8)
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str | Path = "") -> Self:
        """Check `values`, raising a one-line error that names the option and its `source`."""
        prefix = f"{source}: " if source else ""
        for name in values.keys() - cls.model_fields.keys():
            raise UserError(f"{prefix}{unknown('option', name, cls.model_fields)}")
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise UserError(prefix + _first_problem(error)) from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with other values."""
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    def portable(self) -> dict[str, Any]:
        """Every value as JSON, with paths that hold from any working folder."""
        paths = {name: str(value.resolve()) for name, value in self if isinstance(value, Path)}
        return self.model_dump(mode="json") | paths

    def changed(self) -> dict[str, Any]:
        """Like `portable`, for the values that are not the defaults."""
        differing = self.model_dump(exclude_defaults=True)
        return {name: value for name, value in self.portable().items() if name in differing}


def _first_problem(error: ValidationError) -> str:
    # A misspelt key also makes the right one missing, and says more.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    message = problem["msg"].removeprefix("Value error, ")
    name = ".".join(map(str, problem["loc"]))
    if not name:
        return message
    if isinstance(problem["input"], dict | list):
        return f"{name}: {message}"
    return f"{name}={problem['input']!r}: {message}"


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The options as they are typed on a command line. None is not given."""
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, Mapping):
            flags += [f"--{flag}", format_pairs(value)]
        elif isinstance(value, list):
            flags += [f"--{flag}", *map(str, value)]
        elif value is not None:
            flags += (
                [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]
            )
    return flags


def format_pairs(pairs: Mapping[str, Any]) -> str:
    """What `parse_pairs` reads."""
    return ",".join(f"{name}={value}" for name, value in pairs.items())


def parse_pairs(value: Any) -> Any:
    """Read `a=1,b=2` as a dict of strings; anything but a string passes through."""
    if not isinstance(value, str):
        return value
    pairs: dict[str, str] = {}
    for pair in filter(str.strip, value.split(",")):
        name, equals, text = map(str.strip, pair.partition("="))
        if not equals:
            raise UserError(f"expected name=value, not {pair.strip()!r}")
        if name in pairs:
            raise UserError(f"{name!r} is given twice")
        pairs[name] = text
    return pairs


Pairs = Annotated[dict[str, Value], BeforeValidator(parse_pairs)]
"""An option that is a table in TOML, a dict in Python and `a=1,b=2` on the command line."""
