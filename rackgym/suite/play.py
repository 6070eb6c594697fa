"""Plays the suite's entries, and each scenario's baselines."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any

from rackgym.agents import policy_name
from rackgym.agents.contender import resolve
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.episodes import play
from rackgym.evaluation.lineup import fitting_baselines, named_lineup
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.streams import Episode
from rackgym.suite import scratch
from rackgym.suite.results import Outcome, SuiteResult
from rackgym.suite.scenarios import Scenario, scenarios_of
from rackgym.terminal import log, quiet
from rackgym.workers import Workers

_SEARCHED_ENVS = ("provision-v0", "pipeline-v0")
_HEAT_SHARE, _FEWEST_IN_HEAT, _FEWEST_FINALISTS = 8, 8, 2
_Entry = Callable[[Scenario], list[PolicySpec]]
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
    if train is not None:
        scenarios = [scratch.shortened(each) for each in scenarios]
    workloads = [(each, EnvSetup.load(each.env, each.options)) for each in scenarios]
    if train is None:
        entries = {name: _admit(name, each, workloads) for name, each in _named(policies).items()}
    else:
        name, trainer = scratch.trainer_for(train)
        entries = {name: partial(scratch.trained_runs, name=name, train=trainer)}
    outcomes = []
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        for number, (scenario, setup) in enumerate(workloads, start=1):
            try:
                with quiet():
                    rows = {name: runs for name, of in entries.items() if (runs := of(scenario))}
                if rows:
                    log.info("Scenario %d of %d: %s", number, len(scenarios), scenario)
                    with quiet():
                        outcomes.append(_play(scenario, setup, rows, pool))
            except UserError as error:
                raise UserError(f"in {scenario}: {error}") from error
    return SuiteResult(outcomes, list(entries), from_scratch=train is not None)


class _CrashError(UserError):
    """A user's code failed in a trial episode."""


def _named(policies: Any) -> Mapping[str, Any]:
    if policies is None:
        shipped = {each.env: "general" for each in scenarios_of()}
        return {"general": shipped | dict.fromkeys(_SEARCHED_ENVS, "general+search")}
    if isinstance(policies, str) or not isinstance(policies, Iterable):
        policies = [policies]
    pairs = policies.items() if isinstance(policies, Mapping) else map(_with_name, policies)
    if not (listed := list(pairs)) or len(dict(listed)) < len(listed):
        raise UserError("the suite needs at least one policy, and a name of its own for each")
    return dict(listed)


def _with_name(policy: Any) -> tuple[str, Any]:
    if isinstance(policy, str):
        return policy_name.split_label(policy)[0] or policy, policy
    if isinstance(policy, PolicySpec):
        return policy.name, policy
    if hasattr(policy, "__fspath__"):
        return str(policy), policy
    return getattr(policy, "__name__", type(policy).__name__), policy


def _admit(name: str, policy: Any, workloads: Sequence[tuple[Scenario, EnvSetup]]) -> _Entry:
    """An entry may sit out an env, but not all of them, part of one, or one that it names."""
    by_env = policy if isinstance(policy, Mapping) else {each.env: policy for each, _ in workloads}
    for env in by_env.keys() - REGISTRY.keys():
        raise unknown("env", env, REGISTRY)
    runs, failures = {}, []
    for scenario, setup in workloads:
        if scenario.env in by_env:
            try:
                runs[scenario.env, scenario.name] = _runs(name, by_env[scenario.env], setup)
            except UserError as error:
                failures.append((scenario, error))
    played = {env for env, _ in runs}
    for scenario, failure in failures:
        if scenario.env in played or by_env is policy or not runs:
            raise UserError(f"{name} cannot play {scenario}: {failure}")
    if not runs:
        raise UserError(f"{name} names no policy for these envs")
    for env, failure in {each.env: failure for each, failure in reversed(failures)}.items():
        if isinstance(failure, _CrashError):
            log.info("%s sits out %s: %s", name, env, failure)
    return lambda scenario: runs.get((scenario.env, scenario.name), [])


def _runs(name: str, policy: Any, setup: EnvSetup) -> list[PolicySpec]:
    with quiet():
        runs = named_lineup(setup, [policy] if isinstance(policy, str) else {name: policy})
    for run in runs:
        for option in run.options_in(setup).changed().keys() & setup.task_type.add_on_options:
            raise UserError(f"the suite is frozen, so it takes no {option}")
    if runs[0].runs_user_code:  # Only playing shows whether it is made for this env.
        try:
            with quiet():
                play(runs[0].bind(setup), [Episode("train", 0, 0)])
        except UserError as error:
            raise _CrashError(error) from error
    return runs


def _play(
    scenario: Scenario, setup: EnvSetup, rows: Mapping[str, list[PolicySpec]], workers: Workers
) -> Outcome:
    ranked = _ranked_baselines(scenario, setup, workers)
    lineup = [
        spec
        for place, (spec, is_close) in enumerate(ranked)
        if is_close or place < _FEWEST_FINALISTS
    ]
    if any(run.search for runs in rows.values() for run in runs):
        lineup += _best_that_searches(setup, [spec for spec, _ in ranked])
    names = {}
    for entry, runs in rows.items():
        names[entry], own = _in_a_row_of_their_own(runs, {s.group or s.name for s in lineup})
        lineup += own
    return Outcome(scenario, compare_policies(setup, lineup, workers, scenario.episodes), names)


def _in_a_row_of_their_own(
    runs: Sequence[PolicySpec], taken: Collection[str]
) -> tuple[str, list[PolicySpec]]:
    """A free name, and the runs under it. Their untrained selves would only double the time."""
    wanted = runs[0].group or runs[0].name
    name = next(n for n in chain([wanted], (f"{wanted} #{k}" for k in count(2))) if n not in taken)
    return name, [
        replace(
            run, name=name + run.name.removeprefix(wanted), group=run.group and name, untrained=None
        )
        for run in runs
    ]


def _ranked_baselines(
    scenario: Scenario, setup: EnvSetup, workers: Workers
) -> list[tuple[PolicySpec, bool]]:
    """After the first few episodes, each with whether it may yet be the best."""
    episodes = max(scenario.episodes // _HEAT_SHARE, _FEWEST_IN_HEAT)
    lineup = [spec for spec in fitting_baselines(setup) if not spec.is_oracle]
    heat = compare_policies(setup, lineup, workers, episodes)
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
