"""Each policy's answer to a question."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rackgym.agents.policy_spec import PolicySpec
from rackgym.evaluation.fairness import explain_rows
from rackgym.evaluation.lineup import by_row
from rackgym.evaluation.results import Evaluation
from rackgym.planning.question import Question
from rackgym.planning.search import cheapest_that_meets, first_that_meets
from rackgym.planning.trials import Judge, Trial
from rackgym.sim.core.errors import UserError
from rackgym.terminal import log, progress


@dataclass(frozen=True)
class Answer:
    """One policy's."""

    policy: str
    trials: Sequence[Trial]
    chosen: Trial | None
    """None if nothing meets the targets."""

    @property
    def evaluation(self) -> Evaluation | None:
        """That of the chosen value."""
        return self.chosen.evaluation if self.chosen else None

    @property
    def label(self) -> str:
        """The policy's name, with anything that a reader must not miss."""
        return self.evaluation.rows[0].label if self.evaluation else self.policy


@dataclass(frozen=True)
class Plan:
    """A question and its answers."""

    question: Question
    answers: Sequence[Answer]
    seed: int
    never_run: int
    """Jobs that no value can run."""


def make_plan(judge: Judge) -> Plan:
    """Search for each policy by itself."""
    rows = by_row(judge.question.lineup)
    answers = [_answer(judge, name, runs) for name, runs in rows.items()]
    for evaluation in [each.evaluation for each in answers if each.evaluation][:1]:
        log.info("At the first answer:")
        for line in evaluation.setup.task().describe():
            log.info(line)
    return Plan(judge.question, answers, judge.seed, judge.never_run)


def _answer(judge: Judge, name: str, runs: Sequence[PolicySpec]) -> Answer:
    question, search = judge.question, judge.question.search
    places = {value: place for place, value in enumerate(search.values)}
    with progress(name, len(places)) as show:

        def attempt(value: Any) -> Trial:
            show(places.get(value, len(places)))
            return judge.trial(name, runs, value)

        if search.cost:
            found = cheapest_that_meets(search.values, attempt, search.cost, search.neighbours)
        else:
            found = first_that_meets(search.values, attempt, question.targets, question.may_skip)
    chosen, trials = found
    if all(trial.outcome == "cannot run" for trial in trials):
        raise UserError(trials[-1].reason)
    if chosen and chosen.evaluation:
        explain_rows(chosen.evaluation.rows, chosen.evaluation.setup, "evaluate")
    return Answer(name, trials, chosen)


@contextmanager
def without_tuning_notices() -> Iterator[None]:
    """A baseline is tuned anew for every value, and the notes give the settings that count."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.module != "tuning"

    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)
