"""Who is in a comparison."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import Contender, pretrained_files, resolve, resolve_group
from rackgym.agents.learned.policy_file import POLICY_FILE, load_policy
from rackgym.agents.recipe import recipe_for
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.terminal import log


def fitting_baselines(env_id: str, options: Mapping[str, Any]) -> list[Contender]:
    """The env's baselines that can run under `options`."""
    task = make_task(env_id, options)
    fitting = [name for name, each in baselines_of(env_id).items() if not each.unfit(task)]
    return [resolve(env_id, name) for name in fitting]


def default_lineup(env_id: str, options: Mapping[str, Any]) -> list[Contender]:
    """Every fitting baseline and pretrained policy, and the rows that the env's recipe adds."""
    names = [*pretrained_files(env_id), *recipe_for(env_id).also_compare]
    return [*fitting_baselines(env_id, options), *usable(env_id, names, options)]


def usable(env_id: str, policies: Sequence[Any], options: Mapping[str, Any]) -> list[Contender]:
    """Those of the policies that can run. The user did not name them, so the rest get a notice."""
    contenders = []
    for policy in policies:
        try:
            contender = resolve(env_id, policy)
            contender.build(make_task(env_id, contender.env_options(options)))
            contenders.append(contender)
        except UserError as error:
            log.info("Leaving out %s: %s", policy, error)
    return contenders


def latest_run(env_id: str, runs: Path = Path("runs")) -> list[Path]:
    """The env's run under `runs` whose policy was saved last, if there is one."""
    files = sorted(runs.glob(f"*/{POLICY_FILE}"), key=lambda path: -path.stat().st_mtime_ns)
    for file in files:
        try:
            if load_policy(file)[1].env == env_id:
                return [file.parent]
        except UserError as error:
            log.info("Leaving out %s: %s", file.parent, error)
    return []


def named_lineup(env_id: str, policies: Sequence[Any] | Mapping[str, Any]) -> list[Contender]:
    """The given policies. A mapping gives their names; repeated names are numbered."""
    if isinstance(policies, Mapping):
        return [replace(resolve(env_id, each), name=name) for name, each in policies.items()]
    seen: Counter[str] = Counter()
    contenders = []
    for contender in (each for policy in policies for each in resolve_group(env_id, policy)):
        seen[name := contender.name] += 1
        contenders.append(
            replace(contender, name=f"{name} #{seen[name]}") if seen[name] > 1 else contender
        )
    return contenders
