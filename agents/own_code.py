"""A user's networks and rewards. A run stores only their names, and a stored name runs nothing."""

import inspect
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from rackgym.agents import policy_name
from rackgym.agents.learned.options import OWN_PARTS, TEACHERS
from rackgym.agents.user import explain_error, load_from_file
from rackgym.sim.core.errors import UserError

CODE_OF_RUNS: dict[Path, "OwnCode"] = {}
"""By their folders, the code that this process was given to train runs with."""


class OwnCode:
    """The classes and functions that the user has named, as objects or as `file.py:Name`."""

    def __init__(self, **named: Iterable[Any]) -> None:
        """By the `CODE_OPTIONS` that they were given for."""
        load = cache(_load)
        self._teachers = [each for role in TEACHERS for each in named.get(role, ())]
        self._by_name = {
            (role, name_of(each)): load(_place(name_of(each))) if isinstance(each, str) else each
            for role in OWN_PARTS
            for each in named.get(role, ())
            if each not in (None, "none")
        }

    def of_run(self, agent_options: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
        """The network and the reward, as far as a run has its own. Teachers must be named too."""
        for role in TEACHERS:
            if (
                policy_name.names_code(name := agent_options.get(role))
                and name not in self._teachers
            ):
                raise _unnamed("the run", "teacher", f"as in --{role} {shlex.quote(str(name))}")
        names = {role: agent_options.get(role) for role in OWN_PARTS}
        found = {
            role: self._find(role, name, "the run", f"--{role} {_place(name)}")
            for role, name in names.items()
            if name
        }
        if "reward" in found:
            found["reward"] = partial(_earn, found["reward"], names["reward"])
        return found

    def check_runs(self, runs: Sequence[Mapping[str, Any]]) -> None:
        """Stop unless each has its code. One class cannot stand for `a.py:Net` and `b.py:Net`."""
        for role in OWN_PARTS:
            stored = {_place(each[role]) for each in runs if each.get(role)}
            namesakes = Counter(map(_member, stored))
            for place in sorted(stored - {_place(n) for r, n in self._by_name if r == role}):
                if namesakes[_member(place)] > 1:
                    raise _unnamed("a run", role, f"as in --{role} {place}")
        for each in runs:
            self.of_run(each)

    def network_of(self, path: Path, stored: str) -> Callable[..., Any]:
        """That of the policy at `path`."""
        return self._find("network", stored, str(path), f"'{path}(network={_place(stored)})'")

    def _find(self, role: str, stored: str, who: str, spelled: str) -> Callable[..., Any]:
        """What a `stored` name stands for, with its settings. Its file may have moved since."""
        place, settings = _place(stored), _settings(stored)
        alike = [n for r, n in self._by_name if r == role and _member(_place(n)) == _member(place)]
        alike = [name for name in alike if _place(name) == place] or alike
        if len(set(map(_place, alike))) != 1:
            is_in_a_file = policy_name.names_code(place)
            cure = f"as in {spelled}" if is_in_a_file else f"by passing {place} in Python"
            raise _unnamed(who, role, cure)
        if not any(_settings(name) in ({}, settings) for name in alike):
            raise UserError(
                f"{who} keeps its {role} {short_name(stored)}, and cannot take "
                f"{short_name(alike[0])}; name it without settings"
            )
        found = self._by_name[role, alike[0]]
        return partial(found, **settings) if settings else found


def name_of(code: Any) -> str:
    """As a command would name it. What no file defines, as in a notebook, has its name alone."""
    if isinstance(code, str):
        return policy_name.checked(code)
    if not callable(code):
        raise UserError(f"{code!r:.40} is no class, function or 'file.py:Name'")
    named = code.func if isinstance(code, partial) else code
    named = named if hasattr(named, "__name__") else type(named)
    with suppress(TypeError, OSError):
        if named.__qualname__.isidentifier() and (file := Path(inspect.getfile(named))).is_file():
            return f"{os.path.relpath(file)}:{named.__name__}"
    return str(named.__name__)


def short_name(name: str) -> str:
    """Without its file."""
    return _member(place := _place(name)) + name.removeprefix(place)


def _earn(reward: Callable[[Any], float], name: Any, events: Any) -> float:
    try:
        return reward(events)
    except Exception as error:
        raise UserError(f"reward {name}: {explain_error(error)}") from error


def _unnamed(who: str, role: str, cure: str) -> UserError:
    return UserError(f"{who} needs its {role}'s code, which runs only when you name it, {cure}")


def _settings(name: str) -> dict[str, Any]:
    texts = policy_name.parse_settings(policy_name.split_settings(name)[1])
    return {setting: policy_name.literal(text) for setting, text in texts.items()}


def _place(name: str) -> str:
    return policy_name.split_settings(name)[0]


def _member(place: str) -> str:
    return place.rpartition(":")[2]


def _load(place: str) -> Any:
    file, member = policy_name.split_file(place)
    if not file:
        raise UserError(f"code is named as file.py:Name, not as {place!r}")
    if not callable(found := load_from_file(Path(file), member)):
        raise UserError(f"{place} is no class or function")
    return found
