"""Writes columns-and-events.md from the envs' own descriptions: python docs/make_columns.py"""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import gymnasium as gym

from rackgym.envs.registry import REGISTRY

PAGE = Path(__file__).with_name("columns-and-events.md")
_OPENING = """# Columns and events

The columns of `obs_mode="raw"`, in order, and all that a `reward=` can read. [Your own observations and reward](own-observations.md) says how to use them.
`python docs/make_columns.py` writes this page.
"""  # noqa: E501
_SHARED = ("is_last", "default_reward", "illegal_actions")


def page() -> str:
    """The whole text."""
    parts, shared = [], {}
    for env_id in sorted(REGISTRY):
        env: Any = gym.make(env_id, obs_mode="raw").unwrapped
        parts.append(f"## {env_id}\n")
        parts += [_table(f"`{name}`", columns) for name, columns in env.columns.items()]
        events = env.event_meanings
        shared = {name: events.pop(name) for name in _SHARED}
        parts.append(_table("Events", events))
    return "\n".join([_OPENING, _table("Events of every env", shared), *parts])


def _table(heading: str, meanings: Mapping[str, str]) -> str:
    """Neighbours with one meaning share a row."""
    lines = [f"| {heading} | Meaning |", "|---|---|"]
    for meaning, group in groupby(meanings, meanings.__getitem__):
        lines.append(f"| {', '.join(f'`{name}`' for name in group)} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
