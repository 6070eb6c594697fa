"""What a script called, as text that a report can show."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np


def python_call(function: str, *arguments: Any, **keywords: Any) -> str:
    """As it could be typed again. An object stands by its name, and None is not given."""
    given = [f"{name}={_typed(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(_typed, arguments), *given])})"


def _typed(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{name!r}: {_typed(each)}' for name, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_typed, value))}]"
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, str | int | float | None):
        return repr(value)
    source = getattr(value, "source", None)  # Of what `load_run` gave.
    if isinstance(source, os.PathLike):
        return _typed(source)
    return str(getattr(value, "__name__", type(value).__name__))
