"""Finds the data, and plays policies on it."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackgym import UserError
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.lineup import default_lineup, named_lineup
from rackgym.evaluation.results import Evaluation
from rackgym.sim.core.options import as_flags
from rackgym.workers import Workers

REPOSITORY = Path(__file__).parents[2]


def find(data: Path, name: str) -> Path:
    """The one file of that name, anywhere under `data`."""
    found = list(data.rglob(name))
    if len(found) != 1:
        raise UserError(f"{data} must hold one file named {name}, and holds {len(found)}")
    return found[0]


def flags(options: Mapping[str, Any]) -> str:
    """The options as they are typed, with no folder that is only on this machine."""
    return shlex.join(as_flags({name: _portable(value) for name, value in options.items()}))


def _portable(value: Any) -> Any:
    if not isinstance(value, Path):
        return value
    return f"examples/{value.name}" if value.parent == REPOSITORY / "examples" else value.name


def play(
    env: str,
    policies: Sequence[str],
    episodes: int | None,
    *,
    untrained: Collection[str] = (),
    **options: Any,
) -> Evaluation:
    """As `evaluate.py` does, but only the policies in `untrained` also play untrained.

    No `policies` means all that the env has, and no `episodes` means all windows of a log.
    """
    setup = EnvSetup.load(env, options)
    lineup = named_lineup(setup, policies) if policies else default_lineup(setup)
    lineup = [each if each.name in untrained else replace(each, untrained=None) for each in lineup]
    with Workers(1) as workers:  # Threads would slow each other, and some tables give CPU time.
        result = compare_policies(setup, lineup, workers, episodes)
    typed = flags({"env": env, **options, "episodes": episodes, "policy": list(policies) or None})
    result.command = f"python evaluate.py {typed}"
    return result


def play_each(
    env: str, policies: Sequence[str], episodes: int | None, workloads: Sequence[Mapping[str, Any]]
) -> dict[str, Evaluation]:
    """By each workload's label."""
    return {
        f"`{flags(options)}`" if options else "Default": play(env, policies, episodes, **options)
        for options in workloads
    }
