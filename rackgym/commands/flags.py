"""Flags and `--help`, made from option models. Values stay text until the models check them."""

import argparse
import shlex
import types
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options, format_pairs


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def peek(flags: Sequence[str], *names: str) -> dict[str, list[str]]:
    """The values of the flags that decide which other flags exist."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    for name in names:
        parser.add_argument(f"--{name}", nargs="+", action="extend", default=[])
    return vars(parser.parse_known_args(flags)[0])


def parse(
    command: str,
    flags: Sequence[str],
    groups: Mapping[str, type[Options]],
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The options that were given, by name. `defaults` only changes what `--help` shows."""
    summary = next(iter(groups.values())).__doc__
    parser = _Parser(
        f"rackgym {command}", "%(prog)s [options]", description=summary, allow_abbrev=False
    )
    known: dict[str, str] = {}
    for title, model in groups.items():
        group = parser.add_argument_group(title)
        for name, info in model.model_fields.items():
            if name not in known.values():
                known[flag_for(name)] = name
                default = (defaults or {}).get(name, info.default)
                group.add_argument(flag_for(name), dest=name, **_argument(info, default))
    given, strays = parser.parse_known_args([_with_hyphens(flag) for flag in flags])
    for stray in strays:
        if not stray.startswith("--"):
            raise UserError(f"unexpected argument {stray!r}")
        error = unknown("option", stray.partition("=")[0], known)
        raise UserError(str(error).partition("; the choices")[0] + " (see --help)")
    return vars(given)


def pick(given: Mapping[str, Any], model: type[Options]) -> dict[str, Any]:
    """Those of the `given` options that `model` declares."""
    return {name: value for name, value in given.items() if name in model.model_fields}


def flag_for(name: str) -> str:
    """How an option is spelled on the command line."""
    return "--" + name.replace("_", "-")


def command_line(command: str, flags: Sequence[str]) -> str:
    """What to type to run it again."""
    return shlex.join(["rackgym", command, *flags])


def without_flag(flags: Sequence[str], name: str) -> list[str]:
    """The flags, less each `--name` and `--name=VALUE`, and a value that follows the first."""
    unwanted = flag_for(name)
    return [
        flag
        for flag, before in zip(flags, ["", *flags], strict=False)
        if _with_hyphens(flag).partition("=")[0] != unwanted
        and (_with_hyphens(before) != unwanted or flag.startswith("--"))
    ]


def _with_hyphens(flag: str) -> str:
    name, equals, value = flag.partition("=")
    return name.replace("_", "-") + equals + value if flag.startswith("--") else flag


def _argument(info: FieldInfo, default: Any) -> dict[str, Any]:
    kind: Any = info.annotation
    if get_origin(kind) in (Union, types.UnionType):
        kind = get_args(kind)[0]
    if isinstance(default, dict):
        default = format_pairs(default)
    shown = "" if info.is_required() or default in (None, "", []) else f" [{default}]"
    text = f"{info.description or ''}{shown}".replace("%", "%%")
    argument: dict[str, Any] = {"default": argparse.SUPPRESS, "help": text}
    if kind is bool:
        return argument | {"action": argparse.BooleanOptionalAction}
    if get_origin(kind) is list:
        count = "*" if info.default is None else "+"  # There, no values differ from no flag.
        return argument | {"nargs": count, "action": "extend", "metavar": "X"}
    if get_origin(kind) is Literal:
        return argument | {"metavar": "|".join(map(str, get_args(kind)))}
    return argument | {"metavar": {int: "N", float: "X"}.get(kind, "VALUE")}
