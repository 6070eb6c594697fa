"""The steps of an explanation: fit on training episodes, choose on validation, then evaluate."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from rackgym.agents.contender import resolve
from rackgym.agents.linear import LinearRule, linear_name
from rackgym.agents.policy import Policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.recipe import recipe_for
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation import MAX_EPISODES
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.episodes import episodes_of, play
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.evaluation.results import Evaluation
from rackgym.explanation.blinding import Input, inputs_of, without
from rackgym.explanation.budget import Budget
from rackgym.explanation.decisions import Decision, sample_decisions
from rackgym.explanation.departures import Departures, departures_in
from rackgym.explanation.findings import Explanation, Loss, gains_over, negated
from rackgym.explanation.imitation import Imitation
from rackgym.explanation.race import Racecourse, Rule
from rackgym.explanation.search import RuleSearch
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import RETURN
from rackgym.sim.core.streams import Split
from rackgym.terminal import log, progress
from rackgym.workers import Workers


class Explainer:
    """Checks the policies at once, so that a mistake costs no wait."""

    def __init__(
        self, setup: EnvSetup, policy: str, against: str | None, seed: int, effort: float
    ) -> None:
        self.setup, self.seed = setup, seed
        spec = resolve(setup.env_id, policy)
        if spec.search:
            raise UserError(f"{spec.name} decides by search; explain it without +search")
        self._spec, self._is_rival_named = spec.tuned(setup), bool(against)
        self._policy = self._spec.bind(setup)
        self._own_setup = replace(setup, options=self._spec.options_in(setup))
        add_ons, own = setup.task_type.add_ons.items(), self._spec.add_on.items()
        self._suffix = "".join(f"+{name}" for name, values in add_ons if values.items() <= own)
        self._rivals = self._possible_rivals(against)
        recipe, task = recipe_for(setup.env_id), self._policy.task
        prior = recipe.defaults(recipe.agent).get("prior", {})
        self._prior = {name: prior[name] for name in task.candidate_features if name in prior}
        self._budget = Budget.measure(setup, LinearRule(task, self._prior), effort)

    def explain(self, max_terms: int, keep: float, episodes: int | None) -> Explanation:
        """`episodes` is for the evaluations. Their number never depends on a result."""
        spec, budget = replace(self._spec, untrained=None), self._budget
        for line in self._policy.task.describe():
            log.info(line)
        rival = self._rivals[0]
        if len(self._rivals) > 1:
            log.info("Finding the best baseline.")
            count = budget.episodes(5 / len(self._rivals), 5, 50)
            rival = self._compare(self._rivals, count, "validate").best_baseline.specs[0]
        if rival.name == spec.name:
            rival = replace(rival, name=f"{rival.name} #2")

        log.info("Searching for rules.")
        decisions, departures = self._watch(rival)
        rules = self._search(decisions, max_terms)
        lineup = [
            spec,
            rival,
            *(
                resolve(self.setup.env_id, name)
                for name in rules
                if name not in (spec.name, rival.name)
            ),
        ]
        count = budget.episodes(1.0, 16, 250, spec.runs_user_code)
        validation = self._compare(lineup, count, "validate")
        chosen, mark, is_enough = _shortest(validation, spec.name, rival.name, list(rules), keep)

        log.info("Evaluating the rules, and the policy without each feature.")
        count = budget.episodes(1.5, 20, 500, spec.runs_user_code)
        count = count if self.setup.samples("evaluate") is None else MAX_EPISODES
        evaluation = self._compare(lineup, episodes or count, "evaluate")
        inputs = inputs_of(self._policy, decisions)
        return Explanation(
            spec.name,
            rival.name,
            rules,
            chosen,
            mark,
            is_enough,
            evaluation,
            inputs,
            *self._losses(inputs, episodes),
            departures,
        )

    def _possible_rivals(self, against: str | None) -> list[PolicySpec]:
        """Baselines get the policy's add-ons, so that it is not credited with their gain."""
        setup = self.setup
        if against:
            named = replace(resolve(setup.env_id, against), untrained=None).tuned(setup)
            named.bind(setup)
            return [named]
        names = [
            each.name + self._suffix for each in fitting_baselines(setup) if not each.is_oracle
        ]
        if not (others := [name for name in names if name != self._spec.name]):
            raise UserError(f"{setup.env_id} has no other baseline; name a policy with --against")
        return [resolve(setup.env_id, name) for name in others]

    def _compare(self, lineup: Sequence[PolicySpec], count: int, split: Split) -> Evaluation:
        windows = self.setup.samples(split)
        count = count if windows is None else min(count, len(windows))
        said = self.setup.task().describe()
        return compare_policies(self.setup, lineup, Workers(), count, self.seed, split, said)

    def _watch(self, rival: PolicySpec) -> tuple[list[Decision], Departures | None]:
        """If it does not pick among the candidates, the decisions are those of the env's prior."""
        spec, task = self._spec, self._policy.task
        sample = partial(sample_decisions, self.setup, budget=self._budget, seed=self.seed)
        for name, adviser in self._advisers(rival):
            with suppress(UserError):  # One of the two does not pick among the candidates.
                if decisions := sample(spec, adviser):
                    return decisions, departures_in(decisions, task, name)
        with suppress(UserError):
            if decisions := sample(spec, None):
                return decisions, None
        stand_in = replace(spec, build=partial(LinearRule, weights=self._prior))
        return sample(stand_in, None), None

    def _advisers(self, rival: PolicySpec) -> list[tuple[str, Callable[[Task], Policy]]]:
        """Whom to compare its choices with, by preference."""
        start, metadata = self._spec.untrained, self._spec.metadata
        if start and metadata and metadata.teacher:
            return [(f"its teacher, {metadata.teacher}", start.build)]
        named = [(rival.name, rival.build)]
        untrained = [("its untrained self", start.build)] if start else []
        return named + untrained if self._is_rival_named else untrained + named

    def _search(self, decisions: Sequence[Decision], max_terms: int) -> dict[str, Rule]:
        """By the names that play them with the policy's method and add-ons."""
        generator, task = np.random.default_rng(self.seed), self._policy.task
        if not (decisions and (imitation := Imitation(decisions, generator)).features):
            raise UserError("there is nothing to explain: no decision had candidates that differ")
        course = Racecourse(self._own_setup, self.seed, self._budget.steps)
        search = RuleSearch(list(task.candidate_features), imitation, course, generator)
        plays = self._budget.episodes(7.0, 40, 20_000)
        with progress("Rules", max_terms) as show:
            rules = search.rules(max_terms, [self._policy.prior, self._prior], plays, show)
        changed = self._own_setup.options.changed()
        method = {name: changed[name] for name in task.method_options if name in changed}
        return {linear_name(rule, method) + self._suffix: rule for rule in rules}

    def _losses(self, inputs: Sequence[Input], episodes: int | None) -> tuple[list[Loss], int]:
        """And the number of episodes behind them."""
        # It meets only itself, so it does not matter whether it was trained on these jobs.
        spec = replace(self._spec, untrained=None, metadata=None)
        probes = episodes_of(self.setup, "train", self.seed, 2)[0]
        seeing, unseeing = (
            [results[RETURN.name] for results in play(each.bind(self.setup), probes)]
            for each in (spec, without(spec, "blind", inputs))
        )
        if seeing == unseeing:
            return [], 0
        count = self._budget.episodes(15 / len(inputs), 5, 500, spec.runs_user_code)
        blinded = [without(spec, f"{spec.name} {at}", [each]) for at, each in enumerate(inputs)]
        evaluation, losses = self._compare([spec, *blinded], episodes or count, "evaluate"), []
        for hidden, blind in zip(inputs, blinded, strict=True):
            found = evaluation.compare(blind.name, spec.name, RETURN.name)
            in_ranking = evaluation.compare(blind.name, spec.name)
            losses.append(Loss(hidden, negated(found.difference), found.verdict, in_ranking))
        return sorted(losses, key=lambda each: -each.lost.mean), evaluation.num_episodes


def _shortest(
    validation: Evaluation, policy: str, rival: str, rules: Sequence[str], keep: float
) -> tuple[str, float, bool]:
    """The first rule that keeps that share of the gain, or without a proven gain is as good as
    the policy. Failing that it is the best, and false."""
    gain, *gains = (np.nanmean(gains_over(validation, name, rival)) for name in (policy, *rules))
    mark = keep if validation.compare(policy, rival).verdict == "better" else 1.0
    for rule, own in zip(rules, gains, strict=True):
        if own >= mark * gain:
            return rule, mark, True
    return rules[int(np.argmax(gains))], mark, False
