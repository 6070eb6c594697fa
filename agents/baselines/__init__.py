"""The heuristics: one module per domain, each with a tuple `BASELINES`."""

import importlib
from typing import Any

from rackgym.agents.baselines.uniform import RANDOM
from rackgym.agents.policy import Baseline, Benchmark
from rackgym.envs.registry import registration


def baselines_of(env_id: str) -> dict[str, Baseline]:
    """An env's baselines by name. Every env has `random`, and a domain may bring its own."""
    listed = _listed(env_id, "BASELINES")
    found = {each.name: each for each in listed if each.env_id in (None, env_id)}
    return found | {RANDOM.name: found.get(RANDOM.name, RANDOM)}


def benchmarks_of(env_id: str) -> list[Benchmark]:
    """What `rackgym bench` measures on an env, besides its steps."""
    return [each for each in _listed(env_id, "BENCHMARKS") if each.env_id == env_id]


def _listed(env_id: str, name: str) -> tuple[Any, ...]:
    module = registration(env_id).baselines
    return tuple(getattr(importlib.import_module(module), name, ())) if module else ()
