"""Training from Python, with all that `rackgym train` takes."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from rackgym.agents.contender import resolve_run
from rackgym.agents.family import with_vary_as_typed
from rackgym.agents.learned.options import CODE_OPTIONS, OWN_PARTS, TEACHERS
from rackgym.agents.learned.policy_file import POLICY_FILE, load_policy
from rackgym.agents.own_code import CODE_OF_RUNS, OwnCode, name_of
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.recipe import recipe_for
from rackgym.commands.flags import pick
from rackgym.commands.train import (
    TrainOptions,
    fmus_among,
    plan,
    read_config_file,
    refuse_other_options,
)
from rackgym.envs.registry import registration
from rackgym.evaluation.python_call import python_call
from rackgym.sim.core.errors import UserError
from rackgym.training import session
from rackgym.training.config import read_config, require_named_fmus


def train(
    env: str | None = None,
    agent: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Path:
    """Train a policy on `env`, and return its run folder: `out`, or a dated one under `runs/`.

    `options` are those of `rackgym train`: the env's, the agent's, `seed`, `vary`, `config` and
    `resume`. `network` may also be a class, and `reward` a function. The folder stores only their
    names, so give them again beside `resume`, and to `load_run` in another process.

    >>> quick = {"steps": 2000, "num_node": 4, "validation_episodes": 4}
    >>> run = rackgym.train("cluster-fill-v0", "es", out="runs/mine", **quick)
    >>> result = rackgym.evaluate("cluster-fill-v0", [run, "fgd"], episodes=5, num_node=16)
    >>> result.row("mine").kind
    'learned'
    """
    asked = {"env": env and env.removeprefix("rackgym:"), "agent": agent, "out": out, **options}
    asked = {name: value for name, value in asked.items() if value is not None}
    in_file = asked.pop("config", None)
    given = with_vary_as_typed((read_config_file(Path(in_file)) if in_file else {}) | asked)
    if isinstance(given.get("network"), partial):
        raise UserError(
            "a run could not store a partial's arguments: give the network as a subclass, or as "
            "'file.py:Class(name=value)'"
        )
    if hasattr(given.get("network"), "state_dict") and not isinstance(given["network"], type):
        raise UserError("give the network's class, and not a module: each run builds its own")
    code = OwnCode(**{role: [given.get(role)] for role in CODE_OPTIONS})
    given |= {part: name_of(given[part]) for part in OWN_PARTS if part in given}
    given |= {name: str(given[name]) for name in TEACHERS if isinstance(given.get(name), Path)}
    own = TrainOptions.parse(pick(given, TrainOptions))
    if folder := own.resume:
        config = read_config(folder)
        refuse_other_options(given, config.flat)
        require_named_fmus([config], fmus_among(given))
        session.resume(folder, config, code)
    else:
        registration(own.env)
        suited = recipe_for(own.env, "vary" in given).agent_for(given, given.get("network"))
        given |= {"env": own.env, "agent": own.agent or suited}
        command = python_call("rackgym.train", **given | {"out": None})
        folder = session.train(plan(given, TrainOptions, command), own.out, code)
    CODE_OF_RUNS[folder.resolve()] = code
    return folder


def load_run(folder: str | os.PathLike[str], network: Any = None) -> PolicySpec:
    """A run's policy, for `evaluate` or `make_policy`, with the class of its own `network`.

    Other runs need no loading, and nor do those that this process trained: pass their folders.

    >>> class Linear(torch.nn.Module):
    ...     def __init__(self, space):
    ...         super().__init__()
    ...         self.rate = torch.nn.Linear(space["candidates"].shape[-1], 1)
    ...     def forward(self, observation):
    ...         return self.rate(observation["candidates"])[..., 0]  # (n, K, F) to (n, K)
    >>> quick = {"steps": 256, "num_envs": 2, "validation_episodes": 4, "num_node": 4}
    >>> run = rackgym.train("cluster-fill-v0", "ppo", network=Linear, **quick)
    >>> policy = rackgym.load_run(run, network=Linear)
    >>> env = gym.make("cluster-fill-v0", num_node=100)
    >>> rackgym.make_policy(policy, env)(env.reset(seed=0)[0]) in env.action_space
    True
    """
    path = Path(folder)
    metadata = load_policy(path / POLICY_FILE if path.is_dir() else path)[1]
    if network is not None and not metadata.network:
        raise UserError(f"{path} has no network of its own")
    return resolve_run(metadata.env, path, None if network is None else OwnCode(network=[network]))
