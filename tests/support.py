"""Helpers that tests of several domains use."""

import json
from functools import cache
from pathlib import Path

import pytest

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
PINNED = ROOT / "tests" / "pinned"
NEEDS_DATA = "needs the data at"


def shared_file(*parts):
    """A public data file beside the checkout, which we may not ship; the test skips without it."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{NEEDS_DATA} ../shared/{'/'.join(parts)}")
    return path


@cache
def reference(domain):
    """The published systems' cases. tests/reference/README.md says where they come from."""
    return json.loads((ROOT / "tests" / "reference" / f"{domain}.json").read_text())


def quick_options(env_id):
    """Options that make an env's episodes short."""
    return json.loads((PINNED / f"{env_id}.json").read_text())["options"]


def as_flags(options):
    """Options as command-line flags."""
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", str(value)]
    return flags


def played(env_id, policy, episodes=1, by_candidates=False, **options):
    """The task after `policy` has played its first evaluation episodes, one in each slot."""
    spec = resolve(env_id, policy)
    task = make_task(env_id, spec.env_options(options), episodes, record=True)
    for slot in range(episodes):
        task.reset(slot, Episode("evaluate", 0, slot))
    bound = spec.build(task)
    (bound.play_by_candidates if by_candidates else bound.play)(task.all_slots)
    return task
