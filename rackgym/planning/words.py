"""A plan as sentences and tables."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from rackgym.evaluation.layout import Cell, Grid
from rackgym.evaluation.sentences import listed
from rackgym.evaluation.tables import interval
from rackgym.planning.plan import Answer, Plan
from rackgym.planning.question import Question
from rackgym.planning.trials import Trial
from rackgym.sim.core.options import as_flags

_MOST_ROWS = 25
_MARKS = {"met": "better", "missed": "worse"}


def heading(question: Question) -> str:
    """Such as `cluster-v0: the fewest nodes with mean_wait_s<=600`."""
    targets = listed([str(target) for target in question.targets])
    return f"{question.reference.env_id}: the {question.search.goal} with {targets}"


def sentence(question: Question, answer: Answer) -> str:
    """The answer, why the value before it is none, and whatever else a buyer should know."""
    chosen, option = answer.chosen, question.option
    if chosen is None:
        return (
            f"{answer.label}: nothing meets the {_targets(question)}{_why_not(question, answer)}."
        )
    beside = ", ".join(f"{name} {value:,.12g}" for name, value in chosen.beside.items())
    found = f"{answer.label}: {option} {chosen.value}{beside and f' ({beside})'}"
    clauses = [f"{found}, where {_figures(question, chosen)}"]
    if not question.search.cost:
        place = answer.trials.index(chosen)
        if place:
            before = answer.trials[place - 1]
            clauses.append(f"at {before.value}, {_why_no_answer(question, before)}")
        else:
            clauses.append("the search begins there")
        if later := [str(t.value) for t in answer.trials[place:] if t.outcome != "met"]:
            verb = "do" if len(later) > 1 else "does"
            clauses.append(f"beware that {listed(later)} {verb} not meet the {_targets(question)}")
    return "; ".join(clauses) + "."


def notes(plan: Plan) -> list[str]:
    """How the search went, and how each policy ran."""
    question, search = plan.question, plan.question.search
    lines = [*question.notes, f"{_describe_values(question)} {search.note}".strip()]
    if left_out := plan.never_run:
        lines.append(f"{left_out:,} of the jobs can run at no value, and no figure counts them.")
    for answer in plan.answers:
        if failed := [trial for trial in answer.trials if trial.outcome == "cannot run"]:
            lines.append(
                f"{answer.policy}: {len(failed):,} of the values cannot run, such as "
                f"{failed[-1].value}: {failed[-1].reason.rstrip('.')}."
            )
        if answer.evaluation:
            lines += [f"{answer.policy}: {note}." for note in answer.evaluation.rows[0].notes]
    return lines


def answers(plan: Plan) -> Grid:
    """A row for each policy, and how its answer stands to the first one's."""
    question, first = plan.question, plan.answers[0]
    beside = next((list(each.chosen.beside) for each in plan.answers if each.chosen), [])
    headings = ["policy", question.option, *beside, *question.metrics, "episodes"]
    rows = [
        [Cell(each.label), *_cells(question, each.chosen, beside)]
        if each.chosen
        else [Cell(each.label), Cell("none", "worse"), *[Cell("-")] * (len(headings) - 2)]
        for each in plan.answers
    ]
    if len(rows) > 1 and (base := _amount(question, first.chosen)) > 0:
        headings.append(f"against {first.policy}")
        for row, each in zip(rows, plan.answers, strict=True):
            change = _amount(question, each.chosen) / base - 1
            row.append(
                Cell("-" if each is first or math.isnan(change) else f"{100 * change:+.1f} %")
            )
    return Grid("Answers", headings, rows)


def tried(question: Question, answer: Answer) -> Grid:
    """The trials nearest to the answer."""
    trials = [trial for trial in answer.trials if trial.estimates]
    if cost := question.search.cost:
        trials.sort(key=lambda trial: (trial.outcome != "met", trial.estimates[cost].mean))
    shown = trials[:_MOST_ROWS] if cost else trials[-_MOST_ROWS:]
    beside = list(shown[0].beside) if shown else []
    rows = [
        [*_cells(question, trial, beside), Cell(trial.outcome, _MARKS.get(trial.outcome, ""))]
        for trial in shown
    ]
    title = f"{answer.policy}: {len(shown):,} of the {len(answer.trials):,} values that were tried"
    return Grid(title, [question.option, *beside, *question.metrics, "episodes", "outcome"], rows)


def flags_of(answer: Answer) -> str | None:
    """The env's options at the answer, as `evaluate` and `simulate` take them."""
    return shlex.join(as_flags(answer.evaluation.options)) if answer.evaluation else None


def _describe_values(question: Question) -> str:
    search = question.search
    if search.cost:
        more = ", and then those around the cheapest" * bool(search.neighbours)
        return f"The search tries {len(search.values):,} values of {question.option}{more}."
    return f"The search goes from {question.option} {search.values[0]} to {search.values[-1]}."


def _targets(question: Question) -> str:
    return "targets" if len(question.targets) > 1 else "target"


def _why_not(question: Question, answer: Answer) -> str:
    def shortfall(trial: Trial) -> float:
        gaps = (
            0.0 if target.allows(mean) else abs(mean - target.limit) / (abs(target.limit) or 1)
            for target in question.targets
            for mean in [trial.estimates[target.metric].mean]
        )
        return math.inf if math.isnan(total := sum(gaps)) else total

    played = [trial for trial in answer.trials if trial.outcome in ("missed", "unproven")]
    if not played:
        drops = [trial for trial in answer.trials if trial.outcome == "drops jobs"]
        most_room = min(drops, key=lambda trial: trial.dropped_jobs)
        return f"; even at {most_room.value}, {most_room.reason}"
    nearest = min(played, key=shortfall)
    return f"; it comes nearest at {nearest.value}, where {_why_no_answer(question, nearest)}"


def _why_no_answer(question: Question, trial: Trial) -> str:
    if trial.reason:
        return trial.reason.rstrip(".")
    words = _figures(question, trial)
    if trial.outcome != "unproven":
        return words
    if any(math.isnan(estimate.low) for estimate in trial.estimates.values()):
        return f"{words}, but the episodes give too few independent samples for an interval"
    return f"{words}, but the interval reaches past the target"


def _figures(question: Question, trial: Trial) -> str:
    return listed(
        [
            f"{name} is {'undefined' if math.isnan(estimate.mean) else interval(estimate, metric)}"
            for name, metric in question.metrics.items()
            for estimate in [trial.estimates[name]]
        ]
    )


def _cells(question: Question, trial: Trial, beside: Sequence[str]) -> list[Cell]:
    texts = [
        str(trial.value),
        *(f"{trial.beside[name]:,.12g}" for name in beside),
        *(interval(trial.estimates[name], metric) for name, metric in question.metrics.items()),
        f"{trial.episodes:,}",
    ]
    return [Cell(text) for text in texts]


def _amount(question: Question, trial: Trial | None) -> float:
    """What answers are compared by: the cost, or else the figure beside the value, or the value."""
    if trial is None:
        return math.nan
    if question.search.cost:
        return trial.estimates[question.search.cost].mean
    amount: Any = next(iter(trial.beside.values()), trial.value)
    return amount if type(amount) in (int, float) else math.nan
