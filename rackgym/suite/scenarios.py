"""The suite's scenarios, from `scenarios.toml`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rackgym.agents.family import with_short_paths
from rackgym.agents.learned.policy_file import PolicyMetadata
from rackgym.envs.registry import options_type
from rackgym.sim.core.errors import unknown
from rackgym.sim.io.inputs import read_toml

_FOLDER = Path(__file__).parent
_LISTED = read_toml(_FOLDER / "scenarios.toml")
VERSION: int = _LISTED.pop("version")


class Scenario(NamedTuple):
    """A workload, and how many of its evaluation episodes count."""

    env: str
    name: str
    options: Mapping[str, Any]
    episodes: int

    def __str__(self) -> str:
        return f"{self.env}/{self.name}"

    def was_trained_on(self, policy: PolicyMetadata) -> bool:
        """Whether it is the policy's workload, or a member of its family."""
        model = options_type(self.env)
        own = _workload(model.parse(self.options).changed())
        usual = {name: field.default for name, field in model.model_fields.items()}
        trained = (policy.env_options | member for member in policy.family or [{}])
        return any(
            own == _workload({n: value for n, value in each.items() if value != usual.get(n)})
            for each in trained
        )


def scenarios_of(envs: Collection[str] = ()) -> list[Scenario]:
    """Those of these envs; by default all."""
    for env in set(envs) - _LISTED.keys():
        raise unknown("env of the suite", env, _LISTED)
    return [
        Scenario(env, name, _options(listed), listed["episodes"])
        for env in envs or _LISTED
        for name, listed in _LISTED[env].items()
    ]


def _options(listed: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _FOLDER / value if str(value).startswith("files/") else value
        for name, value in listed.items()
        if name != "episodes"
    }


def _workload(options: Mapping[str, Any]) -> dict[str, Any]:
    """A longer or shorter episode is the same workload, and so is a copy of its file."""
    return {name: value for name, value in with_short_paths(options).items() if name != "num_jobs"}
