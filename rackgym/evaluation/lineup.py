"""Who is in a comparison."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import pretrained_files, resolve, resolve_group
from rackgym.agents.learned.policy_file import CONFIG_FILE, POLICY_FILE, load_policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.recipe import recipe_for
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.stored import read_json
from rackgym.terminal import log

_ALIKE_IN_A_ROW = {"agent", "teacher", "env_options", "network", "reward"}
_NO_PART_OF_A_METHOD = ("threads", "device")


def fitting_baselines(setup: EnvSetup) -> list[PolicySpec]:
    """The env's baselines that can run under its options."""
    task = setup.task()
    fitting = [name for name, each in baselines_of(setup.env_id).items() if not each.unfit(task)]
    return [resolve(setup.env_id, name) for name in fitting]


def default_lineup(setup: EnvSetup) -> list[PolicySpec]:
    """Every fitting baseline and pretrained policy, and the rows that the env's recipe adds."""
    names = [*pretrained_files(setup.env_id), *recipe_for(setup.env_id).also_compare]
    return [*fitting_baselines(setup), *usable(setup, names)]


def usable(setup: EnvSetup, policies: Sequence[Any]) -> list[PolicySpec]:
    """Those of the policies that can run. The user did not name them, so the rest get a notice."""
    specs = []
    for policy in policies:
        try:
            spec = resolve(setup.env_id, policy)
            spec.bind(setup)
            specs.append(spec)
        except UserError as error:
            log.info("Leaving out %s: %s", getattr(policy, "name", policy), error)
    return specs


def usable_in_all(
    setups: Iterable[EnvSetup], lineup: list[PolicySpec], is_named: bool
) -> list[PolicySpec]:
    """Those that can run in every setup. It is an error if one that the user named cannot."""
    for setup in setups:
        lineup = named_lineup(setup, lineup) if is_named else usable(setup, lineup)
    return lineup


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


def named_lineup(setup: EnvSetup, policies: Sequence[Any] | Mapping[str, Any]) -> list[PolicySpec]:
    """The given policies, checked. A mapping names its rows; repeated names are numbered."""
    named = []
    for policy in [policies] if isinstance(policies, Mapping) else policies:
        if isinstance(policy, Mapping):
            named += [run for row in policy.items() for run in _named_row(setup.env_id, *row)]
        else:
            named += resolve_group(setup.env_id, policy)
    seen: Counter[str] = Counter()
    specs = []
    for spec in named:
        spec.bind(setup)
        seen[name := spec.name] += 1
        specs.append(replace(spec, name=f"{name} #{seen[name]}") if seen[name] > 1 else spec)
    for label, runs in by_row(specs).items():
        _refuse_unlike_runs(label, runs)
    return specs


def by_row(lineup: Sequence[PolicySpec]) -> dict[str, list[PolicySpec]]:
    """Each row's runs."""
    rows = defaultdict(list)
    for spec in lineup:
        rows[spec.group or spec.name].append(spec)
    return dict(rows)


def _named_row(env_id: str, name: str, policies: Any) -> list[PolicySpec]:
    """One policy, or several that differ in their training seed."""
    if not isinstance(name, str):
        raise UserError(f"a row's name must be text, not {name!r:.40}")
    members = policies if isinstance(policies, list) else [policies]
    if not members:
        raise UserError(f"the row {name} has no policy")
    runs = [resolve(env_id, member) for member in members]
    if len(runs) == 1:
        return [replace(runs[0], name=name, group=None)]
    if len(set(map(_seed_or_identity, members))) < len(members):
        raise UserError(f"the row {name} must be runs with different seeds")
    return [
        replace(run, name=f"{name}/{run.name if run.metadata else number}", group=name)
        for number, run in enumerate(runs)
    ]


def _seed_or_identity(policy: Any) -> Any:
    if isinstance(policy, str):
        return policy
    seed = getattr(policy, "seed", None) if hasattr(policy, "predict") else None  # An SB3 model's.
    return seed if isinstance(seed, int) else id(policy)


def _refuse_unlike_runs(label: str, runs: Sequence[PolicySpec]) -> None:
    """A row's interval covers training seeds, so its runs may differ in nothing else."""
    if len(runs) == 1:
        return
    if baseline := next((run for run in runs if run.kind == "baseline"), None):
        raise UserError(f"{baseline.name} is a baseline, which has no seed to share a row by")
    recipes = [_how_trained(run) for run in runs]
    for run, recipe in zip(runs, recipes, strict=True):
        if differing := sorted(n for n in recipe.keys() & recipes[0] if recipe[n] != recipes[0][n]):
            raise UserError(
                f"the runs of {label} must differ only in their seed, but {runs[0].name} and "
                f"{run.name} differ in {', '.join(differing)}"
            )
    seeds = [run.metadata.seed for run in runs if run.metadata]
    if len(set(seeds)) < len(seeds):
        raise UserError(f"the row {label} must be runs with different seeds")


def _how_trained(run: PolicySpec) -> dict[str, Any]:
    recipe = {"kind": run.kind, "policy options": dict(run.method), "suffixes": dict(run.add_on)}
    if run.metadata is None:
        return recipe
    recipe |= run.metadata.model_dump(include=_ALIKE_IN_A_ROW) | {"sizes": run.metadata.shapes}
    if run.source and (run.source / CONFIG_FILE).is_file():
        recipe |= read_json(run.source / CONFIG_FILE).get("agent_options", {})
    return {name: value for name, value in recipe.items() if name not in _NO_PART_OF_A_METHOD}
