"""Each env's tuned defaults, from `recipes/<env id>.toml`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from rackgym.agents.learned.options import AGENT_OPTIONS, AgentOptions, DRROptions, GradientOptions
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml

RECIPES = Path(__file__).parent / "recipes"
_FEWEST_UPDATES, _SHORTEST_ROLLOUT, _MOST_NETWORK_ROLLOUT = 8, 32, 2**15
_STARTS_FROM_A_RULE = ("prior", "teacher_prior", "teacher_bonus", "critic_warm_up")
_SUITS_ONLY = {
    "network": ("train_with", "output_scale", "lr_actor"),
    "reward": ("reward_scale", "compress_below", "log_offset", "clip", "gain"),
}
"""What a recipe has tuned for our own network or reward, and so does not give to a user's."""
_NO_EFFECT_WITH = {
    "network": ("hidden_size", "mix_size", "use_attn"),
    "reward": ("log_offset", "reward_scale"),
}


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

    def agent_for(self, given: Collection[str], network: Any = None) -> str:
        """The default agent, unless only another has the `given` options or can train `network`."""
        fields = {name: set(model.model_fields) for name, model in AGENT_OPTIONS.items()}
        wanted = set().union(*fields.values()).intersection(given)
        in_order = [self.agent, *["drr"] * bool(self.teaches), "ppo", "drr", "es"]
        able = [agent for agent in in_order if agent != "es" or network in (None, "none")]
        return next((agent for agent in able if wanted <= fields[agent]), able[0])

    @property
    def teaches(self) -> bool:
        """Whether every agent has a teacher, which `drr` can imitate."""
        return bool(self.every_agent.get("teacher"))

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
        """The user's values over the recipe's. `none` unsets an optional one."""
        recipe, fields = self.defaults(agent), AGENT_OPTIONS[agent].model_fields
        optional = {name for name, field in fields.items() if field.default is None}
        given = {n: None if n in optional and v == "none" else v for n, v in given.items()}
        own = [role for role in _SUITS_ONLY if given.get(role)]
        _refuse_what_would_be_ignored(agent, own, given)
        unsuited = [name for role in own for name in _SUITS_ONLY[role]]
        starts_from_nothing = "network" in own and "teacher" not in given
        unsuited += _STARTS_FROM_A_RULE * starts_from_nothing
        defaults = {n: value for n, value in recipe.items() if n not in unsuited}
        if defaults.get("teacher") == "none":
            defaults["teacher"] = None
        values = defaults | given
        # A prior ranks candidates as one teacher does, and could outvote another.
        if values.get("teacher") != defaults.get("teacher") and "prior" not in given:
            values["prior"], values["teacher_prior"] = {}, given.get("teacher_prior", 0)
            values["teacher_bonus"] = given.get("teacher_bonus", AgentOptions().teacher_bonus)
        options = AGENT_OPTIONS[agent].parse(values, agent)
        if isinstance(options, GradientOptions) and "rollout_steps" not in given:
            options = _with_affordable_rollouts(options, keeps_batch_size="batch_size" in given)
        if starts_from_nothing and isinstance(options, DRROptions) and options.use_imitation:
            options = options.replace(imitate=options.imitate or options.teacher)
        return options.replace(teacher=None) if starts_from_nothing else options


def _with_affordable_rollouts(options: GradientOptions, keeps_batch_size: bool) -> GradientOptions:
    """A short run still needs several updates, and a user's network keeps every masked row too."""
    most_steps = options.steps // _FEWEST_UPDATES
    most_steps = min(most_steps, _MOST_NETWORK_ROLLOUT) if options.network else most_steps
    length = min(options.rollout_steps, max(most_steps // options.num_envs, _SHORTEST_ROLLOUT))
    share = 1 if keeps_batch_size else length / options.rollout_steps
    return options.replace(rollout_steps=length, batch_size=max(2, int(options.batch_size * share)))


def _refuse_what_would_be_ignored(agent: str, own: Sequence[str], given: Mapping[str, Any]) -> None:
    if agent == "es" and "network" in own:
        raise UserError("es trains only the scorer; for your own network, use ppo or drr")
    for role in own:
        for name in given.keys() & _NO_EFFECT_WITH[role]:
            raise UserError(f"{name} has no effect together with your own {role}")


def recipe_for(env_id: str, varies: bool = False) -> Recipe:
    """An env's recipe, for one workload or for a family; plain PPO if it has none."""
    path = RECIPES / f"{env_id}.toml"
    values = read_toml(path) if path.is_file() else {}
    for name, value in values.get("family", {}).items() if varies else ():
        values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    return Recipe.parse(values, path)
