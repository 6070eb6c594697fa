"""A user's networks and rewards. A run stores only their names, and a stored name runs nothing."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rackgym.agents import policy_name
from rackgym.agents.learned.options import OWN_PARTS
from rackgym.agents.user import explain_error, load_from_file
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import parse_pairs

CODE_OF_RUNS: dict[Path, "OwnCode"] = {}
"""By their folders, the code that this process was given to train runs with."""


class OwnCode:
    """The classes and functions that the user has named, as objects or as `file.py:Name`."""

    def __init__(self, *named: Any) -> None:
        self._by_place: dict[str, Any] = {}
        for each in named:
            if (
                each not in (None, "none")
                and (place := _place(name_of(each))) not in self._by_place
            ):
                self._by_place[place] = _load(place) if isinstance(each, str) else each

    def of_run(self, agent_options: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
        """The network and the reward, as far as a run has its own."""
        names = {role: agent_options.get(role) for role in OWN_PARTS}
        found = {
            role: self._find(name, f"the run needs its {role}", f"--{role} {_place(name)}")
            for role, name in names.items()
            if name
        }
        if "reward" in found:
            found["reward"] = partial(_earn, found["reward"], names["reward"])
        return found

    def network_of(self, path: Path, stored: str) -> Callable[..., Any]:
        """That of the policy at `path`."""
        spelled = f"'{path}(network={_place(stored)})'"
        return self._find(stored, f"{path} needs its network", spelled)

    def _find(self, stored: str, need: str, spelled: str) -> Callable[..., Any]:
        """What a `stored` name stands for, with its settings. Its file may have moved since."""
        place, pairs = policy_name.split_settings(stored)
        alike = [each for each in self._by_place if _member(each) == _member(place)]
        if place not in self._by_place and len(alike) != 1:
            cure = f"as in {spelled}" if ".py:" in place else f"by passing {place} in Python"
            raise UserError(f"{need}'s code, which runs only when you name it, {cure}")
        found = self._by_place.get(place, self._by_place[alike[0]])
        settings = {name: policy_name.literal(text) for name, text in parse_pairs(pairs).items()}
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
