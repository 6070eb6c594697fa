"""The track in which a method learns each scenario from nothing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from rackgym.agents import policy_name
from rackgym.agents.contender import resolve
from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.learned.policy_file import POLICY_FILE, save_policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.user import load_from_file
from rackgym.sim.core.errors import unknown
from rackgym.suite.scenarios import Scenario

STEPS, SEEDS = 2**18, (0, 1, 2)
_EPISODE_SHARE, _FEWEST_EPISODES = 5, 8
Trainer: TypeAlias = Callable[[str, dict[str, Any], int, int], Any]
"""Takes the env's id, its options, a seed and the steps that it may use, and returns a policy."""


class _OutOfStepsError(Exception):
    """Ends training."""


def trainer_for(method: str | Trainer) -> tuple[str, Trainer]:
    """One of our agents, `file.py:function` or a function, and its name."""
    if not isinstance(method, str):
        return getattr(method, "__name__", "trained"), method
    if method in AGENT_OPTIONS:
        return method, partial(_train, method)
    file, member = policy_name.split_file(method)
    if not file:
        raise unknown("agent", method, [*AGENT_OPTIONS, "file.py:function"])
    return member, load_from_file(Path(file), member)


def shortened(scenario: Scenario) -> Scenario:
    """Each seed plays the episodes, and a poor policy's can be many times as long."""
    return scenario._replace(episodes=max(scenario.episodes // _EPISODE_SHARE, _FEWEST_EPISODES))


def trained_runs(scenario: Scenario, name: str, train: Trainer) -> list[PolicySpec]:
    """One row, with a run for each seed."""
    policies = (train(scenario.env, dict(scenario.options), seed, STEPS) for seed in SEEDS)
    return [
        replace(resolve(scenario.env, policy), name=f"{name}/{seed}", group=name)
        for seed, policy in zip(SEEDS, policies, strict=True)
    ]


def _train(agent: str, env_id: str, options: Mapping[str, Any], seed: int, steps: int) -> Any:
    """The env's recipe with no teacher or prior. It keeps the last weights within the steps."""
    from rackgym.training.config import plan_run  # Torch is slow to load.
    from rackgym.training.session import Session

    settings: dict[str, Any] = {"steps": steps, "teacher": "none", "prior": {}}
    if agent == "drr":
        settings |= {"use_imitation": False, "imitate": None, "gain": {}}
    session = Session(plan_run(env_id, agent, seed, options, settings))
    learner, scorer, used = session.learner, session.start, 0

    def keep(values: Mapping[str, float]) -> None:
        nonlocal scorer, used
        if learner.steps > steps:
            raise _OutOfStepsError
        scorer, used = learner.scorer(), learner.steps

    with suppress(_OutOfStepsError):
        learner.learn(keep)
    with TemporaryDirectory(prefix="rackgym-") as folder:
        save_policy(path := Path(folder, POLICY_FILE), scorer, session.metadata.replace(steps=used))
        return replace(resolve(env_id, path), source=None)
