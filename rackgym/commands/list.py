"""`rackgym list`."""

import gc
from collections.abc import Sequence

from rich.table import Table

from rackgym.commands.flags import parse
from rackgym.envs.registry import REGISTRY, task_type
from rackgym.sim.core.options import Options
from rackgym.terminal import stdout


class ListOptions(Options):
    """List the envs and their policies."""

    env: list[str] = []
    """Only these envs."""


def run(flags: Sequence[str]) -> None:
    options = ListOptions.parse(parse("list", flags, {"list": ListOptions}))
    gc.disable()  # Loading every domain makes no garbage, and looking for it takes a third.
    try:
        for env_id in options.env or REGISTRY:
            _show(env_id)
    finally:
        gc.enable()


def _show(env_id: str) -> None:
    from rackgym.agents.baselines import baselines_of
    from rackgym.agents.contender import pretrained_files
    from rackgym.agents.learned.policy_file import load_policy

    console = stdout()
    task = task_type(env_id)
    summary = (task.__doc__ or "").splitlines()[0].removeprefix(f"{env_id}: ")
    console.print(f"{env_id}: {summary}", style="bold")
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for baseline in baselines_of(env_id).values():
        settings = ", ".join(baseline.settings_type.model_fields)
        table.add_row(baseline.name, baseline.summary + (settings and f" (settings: {settings})"))
    for name, path in pretrained_files(env_id).items():
        table.add_row(name, f"Pretrained by: {load_policy(path)[1].command}")
    table.add_row("linear(FEATURE=WEIGHT,...)", "The candidate with the highest weighted sum")
    for name, values in task.add_ons.items():
        meaning = ", ".join(f"{option}={value}" for option, value in values.items())
        table.add_row(f"NAME+{name}", f"Any policy, with {meaning}")
    table.add_row("NAME+search", "Any policy, after trying variations on forks (settings: budget)")
    console.print(table, "")
