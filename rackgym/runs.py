"""Training from Python, with all that `rackgym train` takes."""

import os
from pathlib import Path
from typing import Any

from rackgym.agents.contender import resolve
from rackgym.agents.learned.policy_file import POLICY_FILE, load_policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.recipe import recipe_for
from rackgym.commands.train import TrainOptions, plan
from rackgym.training import session


def train(
    env: str, agent: str | None = None, out: str | os.PathLike[str] | None = None, **options: Any
) -> Path:
    """Train a policy on `env`, and return its run folder."""
    env_id = env.removeprefix("rackgym:")
    given = options | {"env": env_id, "agent": agent or recipe_for(env_id).agent}
    return session.train(plan(given, TrainOptions, ""), None if out is None else Path(out))


def load_run(folder: str | os.PathLike[str]) -> PolicySpec:
    """A run folder's policy, for `evaluate` or `make_policy`."""
    return resolve(load_policy(Path(folder) / POLICY_FILE)[1].env, folder)
