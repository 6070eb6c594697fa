"""Each env's tuned defaults, from `recipes/<env id>.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rackgym.agents.learned.options import AGENT_OPTIONS, AgentOptions
from rackgym.sim.core.errors import unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml

RECIPES = Path(__file__).parent / "recipes"


class Recipe(Options):
    """How to train on an env, and what its default table adds."""

    agent: str = "ppo"
    """The default agent."""
    also_compare: list[str] = []
    """Rows of the default table, beside the baselines and pretrained policies."""
    method: dict[str, Any] = {}
    """The env's method options for learned policies, unless the user gives others."""
    every_agent: dict[str, Any] = {}
    ppo: dict[str, Any] = {}
    drr: dict[str, Any] = {}
    """DRR also inherits from `ppo`."""
    es: dict[str, Any] = {}
    family: dict[str, Any] = {}
    """What replaces any of the above under `--vary`, option by option."""
    branches: list[dict[str, Any]] = []
    """The default family. Each gives env options as `--vary` does, for an equal share of it."""

    def defaults(self, agent: str) -> dict[str, Any]:
        """The recipe's values of an agent's options."""
        if agent not in AGENT_OPTIONS:
            raise unknown("agent", agent, AGENT_OPTIONS)
        inherited = self.ppo if agent == "drr" else {}
        known = AGENT_OPTIONS[agent].model_fields
        usable = {name: value for name, value in inherited.items() if name in known}
        own: dict[str, Any] = getattr(self, agent)
        return self.every_agent | usable | own

    def agent_options(self, agent: str, given: Mapping[str, Any]) -> AgentOptions:
        """The user's values over the recipe's."""
        defaults = self.defaults(agent)
        values = defaults | dict(given)
        if values.get("teacher") == "none":
            values["teacher"] = None
        # A prior ranks candidates as one teacher does, and could outvote another.
        if values.get("teacher") != defaults.get("teacher") and "prior" not in given:
            values["prior"], values["teacher_prior"] = {}, given.get("teacher_prior", 0)
            values["teacher_bonus"] = given.get("teacher_bonus", AgentOptions().teacher_bonus)
        return AGENT_OPTIONS[agent].parse(values, agent)


def recipe_for(env_id: str, varies: bool = False) -> Recipe:
    """An env's recipe, for one workload or for a family; plain PPO if it has none."""
    path = RECIPES / f"{env_id}.toml"
    values = read_toml(path) if path.is_file() else {}
    for name, value in values.get("family", {}).items() if varies else ():
        values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    return Recipe.parse(values, path)
