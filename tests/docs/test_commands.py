"""Every command in the manual has options that rackgym accepts, and names policies that exist.

A command is stopped once it has parsed its flags, since most read a user's files or take minutes.
"""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from rackgym.agents import policy_name
from rackgym.agents.contender import resolve_group
from rackgym.agents.learned.options import AGENT_OPTIONS, TEACHERS
from rackgym.agents.linear import LINEAR
from rackgym.agents.recipe import recipe_for
from rackgym.agents.user import load_from_file
from rackgym.cli import COMMANDS, main
from rackgym.commands import flags, inspection
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.grid.settings import parse_axes
from rackgym.planning.targets import Target
from tests.docs.pages import blocks, pages_with
from tests.support import ROOT, quick_options

SHELLS = ("sh", "bash", "")
SCRIPTS = {"train.py": "train", "evaluate.py": "evaluate"}
OWN_FILES = re.compile(r"\b(runs|results)/|(?<![\w/])\w+\.py:")
"""What a reader would bring, as in runs/mine or mine.py:Mine."""


class Parsed(BaseException):
    """Carries a command's groups of options, and what its flags gave, out of the command."""


def lines_of(page):
    for block in blocks(page, *SHELLS):
        for line in block.code.replace("\\\n", " ").splitlines():
            if re.match(r"(python|rackgym) ", line := line.strip()):
                yield line


@pytest.fixture(autouse=True)
def stop_after_parsing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")

    def parse(command, typed, groups, defaults=None):
        raise Parsed(groups, flags.parse(command, typed, groups, defaults))

    names = (f"rackgym.commands.{command.replace('-', '_')}" for command in COMMANDS)
    for module in (*map(importlib.import_module, names), inspection):
        if hasattr(module, "parse"):
            monkeypatch.setattr(module, "parse", parse)


@pytest.mark.parametrize("page", [page for page in pages_with(*SHELLS) if any(lines_of(page))])
def test_every_command_is_accepted(page):
    for line in lines_of(page):
        try:
            check(*shlex.split(line, comments=True))
        except Exception as error:
            error.add_note(f"{page}: {line}")
            raise


def check(program, first, *rest):
    if program == "python" and first not in SCRIPTS:
        assert first.startswith("-") or (ROOT / first).is_file()
        return
    command = SCRIPTS.get(first, first)
    if "--resume" in rest:  # The folder would hold all other options.
        rest = flags.without_flag(rest, "resume")
    try:
        assert main([command, *rest]) == 0  # Only help gets this far.
    except SystemExit as stop:
        assert stop.code == 0
    except Parsed as parsed:
        check_values(command, *parsed.args)


def check_values(command, groups, given):
    own_type = next(iter(groups.values()))
    own_type.parse(flags.pick(given, own_type))
    axes = parse_axes([*given.get("grid", ()), *given.get("vary", ())])
    assert axes.keys() <= {name for group in groups.values() for name in group.model_fields}
    for name in given.get("network"), given.get("reward"):
        if name and not OWN_FILES.search(name):
            file, member = policy_name.split_file(policy_name.split_settings(name)[0])
            load_from_file(Path(file), member)
    if command == "data":
        return  # Which env's options it takes depends on the file.
    for env_id in groups.keys() & REGISTRY.keys():
        groups[env_id].parse(flags.pick(given, groups[env_id]), env_id)
        for agent in groups.keys() & AGENT_OPTIONS.keys():
            recipe = recipe_for(env_id, "vary" in given)
            recipe.agent_options(agent, flags.pick(given, groups[agent]))
        check_names(env_id, given)


def check_names(env_id, given):
    """Of policies, of the features that a linear rule weighs, and of the metrics in targets."""
    setup = EnvSetup.load(env_id, quick_options(env_id))
    typed = given.get("policy", [])
    names = [*([typed] if isinstance(typed, str) else typed), given.get("against")]
    names += [given[role] for role in TEACHERS if given.get(role) not in (None, "none")]
    for name in names:
        if name and not OWN_FILES.search(name):
            for spec in resolve_group(env_id, name):
                if name.startswith(f"{LINEAR}("):
                    spec.bind(setup)
    if targets := {Target.parse(text).metric for text in given.get("target", ())}:
        assert targets <= {metric.name for metric in setup.task().metrics}
