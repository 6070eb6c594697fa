"""The parts of what a user types for a policy: `label=file.py:Name(a=1)+add-on`.

Each is cut off at one sign, so no text takes more than a pass.
"""

import ast
import re
import warnings
from contextlib import suppress
from itertools import accumulate
from typing import Any

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import parse_pairs

_MAX_CHARACTERS, _MAX_PLUS_SIGNS = 4096, 64


def checked(text: str) -> str:
    """Without the space around it."""
    if len(text) > _MAX_CHARACTERS or text.count("+") > _MAX_PLUS_SIGNS or "\0" in text:
        raise UserError(f"{text[:40]!r}... is no policy name or path")
    return text.strip()


def split_label(text: str) -> tuple[str, str]:
    """`mine=runs/*` as its label, which may be empty, and the rest."""
    label, _, rest = text.partition("=")
    return (label, rest) if rest and re.fullmatch(r"[\w.+-]++", label) else ("", text)


def split_add_on(text: str) -> tuple[str, str]:
    """`best-fit+search(budget=9)` as the rest and its last add-on, which may be empty."""
    rest, _, add_on = text.rpartition("+")
    is_one = rest and re.fullmatch(r"[\w-]++(\([^()]*+\))?", add_on)
    return (rest, add_on) if is_one else (text, "")


def split_settings(text: str) -> tuple[str, str]:
    """`sjf(backfill=easy)` as its name and its settings, which may be empty."""
    opening = text.find("(", 1)
    if opening < 0 or not text.endswith(")"):
        return text, ""
    return text[:opening], text[opening + 1 : -1]


def parse_settings(pairs: str) -> dict[str, str]:
    """`a=1,sizes=(8,8)` by name. A comma within brackets belongs to its value."""
    depths = accumulate((each in "([{") - (each in ")]}") for each in pairs)
    marked = ("\0" if c == "," and depth > 0 else c for c, depth in zip(pairs, depths, strict=True))
    return {name: text.replace("\0", ",") for name, text in parse_pairs("".join(marked)).items()}


def names_code(text: str | None) -> bool:
    """Whether resolving it would run a file, be that for one of its settings."""
    return ".py:" in (text or "")


def split_file(name: str) -> tuple[str, str]:
    """`mine.py:Mine` as its file, which is empty for any other name, and the name in it."""
    file, _, member = name.rpartition(":")
    return (file, member) if file.endswith(".py") and member.isidentifier() else ("", name)


def literal(text: str) -> Any:
    """A setting as the Python value that it spells, or else as text."""
    errors = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    return text
