"""Plays the suite's entries, and each scenario's baselines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from rackgym.agents.contender import resolve
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.lineup import fitting_baselines, named_lineup
from rackgym.sim.core.errors import UserError
from rackgym.suite import scratch
from rackgym.suite.results import Outcome, SuiteResult
from rackgym.suite.scenarios import Scenario, scenarios_of
from rackgym.terminal import log, quiet
from rackgym.workers import Workers

_SEARCHED_ENVS = ("provision-v0", "pipeline-v0")
_HEAT_SHARE, _FEWEST_IN_HEAT, _FEWEST_FINALISTS = 8, 8, 2
_Entry = Callable[[Scenario, EnvSetup], list[PolicySpec]]
"""Gives the runs of its row; none where it does not take part."""


def evaluate_suite(
    policies: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    envs: Sequence[str] = (),
    train: str | scratch.Trainer | None = None,
    workers: int | Workers | None = None,
) -> SuiteResult:
    """Score `policies` on the frozen scenarios of `envs`: by default `general`, on all of them.

    Policies are as for `evaluate`, and each plays the envs that it can. One may also be a dict
    with a policy for each env. With `train`, the entry instead learns each scenario from nothing:
    `train(env, options, seed, steps)` returns a policy. It may also name one of our agents.

    >>> def last_legal(observation):
    ...     return observation["action_mask"].nonzero()[0][-1]
    >>> result = rackgym.evaluate_suite([last_legal], envs=["pipeline-v0"])
    >>> result.tally("last_legal")
    Tally(won=0, undecided=0, lost=4)
    """
    scenarios = scenarios_of([envs] if isinstance(envs, str) else list(dict.fromkeys(envs)))
    if train is not None and policies is not None:
        raise UserError("the suite takes either policies or a way to train them, not both")
    entries = _entries(policies) if train is None else _learner(train)
    setups = [EnvSetup.load(each.env, each.options) for each in scenarios]
    if train is None:
        _refuse_idle_entries(entries, scenarios, setups)
    outcomes = []
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        for number, (scenario, setup) in enumerate(zip(scenarios, setups, strict=True), start=1):
            rows = {}
            for name, entry in entries.items():
                with suppress(_CannotPlayError), quiet():
                    rows[name] = entry(scenario, setup)
            if rows:
                log.info("Scenario %d of %d: %s", number, len(scenarios), scenario)
                with quiet():
                    outcomes.append(_play(scenario, setup, rows, pool))
    return SuiteResult(outcomes, list(entries), from_scratch=train is not None)


class _CannotPlayError(UserError):
    """An entry is not for this env."""


def _entries(policies: Any) -> dict[str, _Entry]:
    if policies is None:
        shipped = {each.env: "general" for each in scenarios_of()}
        policies = {"general": shipped | dict.fromkeys(_SEARCHED_ENVS, "general+search")}
    if isinstance(policies, Mapping):
        return {name: partial(_runs, name, policy) for name, policy in policies.items()}
    if isinstance(policies, str) or not isinstance(policies, Iterable):
        policies = [policies]
    names = [_name_of(policy) for policy in policies]
    if len(set(names)) < len(names) or not names:
        raise UserError("the suite needs at least one policy, and a name of its own for each")
    return {name: partial(_runs, None, each) for name, each in zip(names, policies, strict=True)}


def _name_of(policy: Any) -> str:
    is_named = isinstance(policy, str) or hasattr(policy, "__fspath__")
    return str(policy) if is_named else getattr(policy, "__name__", type(policy).__name__)


def _runs(name: str | None, policy: Any, scenario: Scenario, setup: EnvSetup) -> list[PolicySpec]:
    if isinstance(policy, Mapping):
        if scenario.env not in policy:
            raise _CannotPlayError(f"it names no policy for {scenario.env}")
        policy = policy[scenario.env]
    keeps_name = name is None or isinstance(policy, str)
    try:
        return named_lineup(setup, [policy] if keeps_name else {str(name): policy})
    except UserError as error:
        raise _CannotPlayError(error) from None


def _learner(method: str | scratch.Trainer) -> dict[str, _Entry]:
    name, train = scratch.trainer_for(method)
    return {name: lambda scenario, _: scratch.trained_runs(scenario, name, train)}


def _refuse_idle_entries(
    entries: Mapping[str, _Entry], scenarios: Sequence[Scenario], setups: Sequence[EnvSetup]
) -> None:
    """An entry may sit out an env, but neither all of them nor part of one."""
    for name, entry in entries.items():
        reasons: dict[str, list[str]] = {each.env: [] for each in scenarios}
        for scenario, setup in zip(scenarios, setups, strict=True):
            try:
                with quiet():
                    entry(scenario, setup)
                reasons[scenario.env].append("")
            except _CannotPlayError as error:
                reasons[scenario.env].append(f"{name} cannot play {scenario}: {error}")
        played = [found for found in reasons.values() if not all(found)]
        for reason in filter(
            None, (each for found in played or reasons.values() for each in found)
        ):
            raise UserError(reason)


def _play(
    scenario: Scenario, setup: EnvSetup, rows: Mapping[str, list[PolicySpec]], workers: Workers
) -> Outcome:
    ranked = _ranked_baselines(scenario, setup, workers)
    own = [spec for runs in rows.values() for spec in runs]
    rivals = [
        spec
        for place, (spec, is_close) in enumerate(ranked)
        if is_close or place < _FEWEST_FINALISTS
    ]
    if any(spec.search for spec in own):
        rivals += _best_that_searches(setup, [spec for spec, _ in ranked])
    taken = {spec.name for spec in own}
    lineup = [*(spec for spec in rivals if spec.name not in taken), *own]
    evaluation = compare_policies(setup, lineup, workers, scenario.episodes)
    return Outcome(
        scenario, evaluation, {n: each[0].group or each[0].name for n, each in rows.items()}
    )


def _ranked_baselines(
    scenario: Scenario, setup: EnvSetup, workers: Workers
) -> list[tuple[PolicySpec, bool]]:
    """After the first few episodes, each with whether it may yet be the best."""
    count = max(scenario.episodes // _HEAT_SHARE, _FEWEST_IN_HEAT)
    lineup = [spec for spec in fitting_baselines(setup) if not spec.is_oracle]
    heat = compare_policies(setup, lineup, workers, count)
    best = heat.best_baseline.name
    return [
        (row.specs[0], heat.compare(row.name, best).verdict != "worse")
        for row in heat.rows
        if not row.flags
    ]


def _best_that_searches(setup: EnvSetup, ranked: Sequence[PolicySpec]) -> list[PolicySpec]:
    for baseline in ranked:
        with suppress(UserError):
            spec = resolve(setup.env_id, f"{baseline.name}+search")
            spec.bind(setup)
            return [spec]
    return []
