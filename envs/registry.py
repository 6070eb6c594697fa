"""The env ids. Each package in `envs/` lists `TASKS` and `OPTIONS`, and loads only when used."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym

from rackgym.sim.core.errors import unknown

if TYPE_CHECKING:
    from rackgym.envs.task import Task
    from rackgym.sim.core.options import Options


@dataclass(frozen=True)
class Registration:
    """Where an env's parts live."""

    task: str
    """`module:Class` of its task."""
    baselines: str | None
    """The module that lists its baselines as `BASELINES`."""
    options: str
    """`module:Class` of its options."""


REGISTRY: dict[str, Registration] = {}


def register(
    env_id: str, task: str, baselines: str | None = None, options: str | None = None
) -> None:
    """Make an env known to Gymnasium and to every rackgym command.

    Naming the task's `options` lets a command check its flags before it loads the task.

    >>> rackgym.register("my-fill-v0", task="rackgym.envs.cluster.task:FillTask")
    >>> gym.make("my-fill-v0", num_node=8).action_space
    Discrete(8)
    """
    REGISTRY[env_id] = Registration(task, baselines, options or f"{task}.options_type")
    gym.register(
        env_id,
        entry_point="rackgym.envs.single:Env",
        vector_entry_point="rackgym.envs.vector:VectorEnv",
        kwargs={"env_id": env_id},
    )


def register_domains() -> None:
    """Register the envs that ship with rackgym."""
    for domain in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if domain.ispkg:
            package = importlib.import_module(f"rackgym.envs.{domain.name}")
            for env_id, class_name in package.TASKS.items():
                task = f"{package.__name__}.task:{class_name}"
                options = f"{package.__name__}.options:{package.OPTIONS[env_id]}"
                register(env_id, task, f"rackgym.agents.baselines.{domain.name}", options)


def registration(env_id: str) -> Registration:
    """What an id stands for."""
    if env_id not in REGISTRY:
        raise unknown("env", env_id, REGISTRY)
    return REGISTRY[env_id]


def task_type(env_id: str) -> "type[Task]":
    """The task class behind an id."""
    found: type[Task] = pkgutil.resolve_name(registration(env_id).task)
    return found


def options_type(env_id: str) -> "type[Options]":
    """The options of an id, which load far sooner than its task."""
    found: type[Options] = pkgutil.resolve_name(registration(env_id).options)
    return found
