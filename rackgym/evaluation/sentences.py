"""Each policy's result in one sentence, which says no more than the episodes support."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rackgym.evaluation.statistics import FEWEST_SAMPLES, Comparison, Estimate
from rackgym.sim.core.metrics import RETURN, Metric
from rackgym.sim.core.options import as_flags

if TYPE_CHECKING:
    from rackgym.evaluation.results import Evaluation, Row

_MOST_NAMED = 3


def sentence(evaluation: "Evaluation", row: "Row") -> str:
    """Whom it meets, its gain with the interval, what it made worse, and what else beats it."""
    ranking, comparison = evaluation.ranking, evaluation.against_rival(row)
    if comparison is None:
        clauses = [_as_the_rival(evaluation, row)]
    elif not comparison.has_interval:
        found = describe_difference(comparison, ranking)
        clauses = [f"{row.label} gets no verdict against {comparison.against} ({found})"]
        # The baselines need not each repeat the reason that the other rows give.
        if row.kind != "baseline" or all(each.kind == "baseline" for each in evaluation.rows):
            clauses.append(_why_no_verdict(evaluation, row, evaluation.row(comparison.against)))
    else:
        clauses = [_standing(evaluation, row, comparison), *_asides(evaluation, row, comparison)]
    return "; ".join([*clauses, *_beaten_by_add_on(evaluation, row)]) + "."


def _as_the_rival(evaluation: "Evaluation", row: "Row") -> str:
    """The row that the others meet has the best mean, among rows of its kind."""
    name, mean = evaluation.ranking.name, evaluation.estimate(row.name).mean
    if math.isnan(mean):
        return f"{row.label} has no {name}, since no episode defines it"
    others = [each for each in evaluation.rows if each is not row and each.kind == row.kind]
    ahead = [each for each in others if evaluation.rows.index(each) < evaluation.rows.index(row)]
    is_shared = any(evaluation.estimate(each.name).mean == mean for each in others)
    among = "of the baselines" if row.kind == "baseline" else "here, with no baseline to meet"
    limits = {_what_it_lacks(each, row) for each in ahead}
    among = " ".join([among, *sorted(limits)])
    return (
        f"{row.label} {'shares' if is_shared else 'has'} the best {name} {among} ({figure(mean)})"
    )


def _what_it_lacks(ahead: "Row", rival: "Row") -> str:
    """Of the rows that can be rivals, where one with a better mean cannot."""
    if ahead.specs[0].is_oracle:
        return "that are no oracles"
    return "that keep the rules" if ahead.flags else f"without {_further_flags(ahead, rival)}"


def _further_flags(row: "Row", other: "Row") -> str:
    """The add-ons that only the first row has, as they are typed."""
    further = {name: value for name, value in row.add_ons.items() if name not in other.add_ons}
    search = ["+search"] * further.pop("search", False)  # It is no option of the env.
    return " ".join([*as_flags(further), *search])


def _standing(evaluation: "Evaluation", row: "Row", comparison: Comparison) -> str:
    """The verdict on the ranking metric."""
    name, rival = evaluation.ranking.name, comparison.against
    gain, unit = _gain(comparison, evaluation.ranking)
    if comparison.verdict == "same":
        if not any(gain):
            mean = evaluation.estimate(row.name).mean
            return f"{row.label} has exactly the {name} of {rival} ({figure(mean)})"
        return f"{row.label} is the same as {rival} in {name}, to within 0.05 %"
    if comparison.verdict == "unclear":
        return (
            f"{row.label} could be better or worse than {rival} in {name}: these episodes put its "
            f"gain at {_with_interval(gain, unit, '+')}"
        )
    verb = "beats" if comparison.verdict == "better" else "loses to"
    return f"{row.label} {verb} {rival} in {name} by {_with_interval(_size(gain), unit)}"


def describe_difference(comparison: Comparison, metric: Metric) -> str:
    """The difference that was found, and its interval if it has one."""
    gain, unit = _gain(comparison, metric)
    if not gain.mean or math.isnan(gain.mean):
        return f"its {metric.name} here is {'undefined' if gain.mean else 'equal'}"
    direction = "better" if gain.mean > 0 else "worse"
    size = f"{figure(abs(gain.mean))}{unit}"
    size = _with_interval(_size(gain), unit) if comparison.has_interval else size
    return f"its {metric.name} here is {direction} by {size}"


def _why_no_verdict(evaluation: "Evaluation", *rows: "Row") -> str:
    """The reason, and what would give one."""
    cure = spelled_as_flags(evaluation.for_a_verdict)
    if leaked := next((row for row in rows if row.jobs_trained_on), None):
        who = "it" if leaked is rows[0] else leaked.name
        reason = f"{who} was trained on {leaked.jobs_trained_on:,} of these jobs"
        return f"{reason}, so evaluate on others{cure and f': run {cure}'}"
    if evaluation.num_samples >= FEWEST_SAMPLES:
        return "too few episodes define it"
    if not evaluation.is_short_of_windows:
        return "it needs more episodes"
    return (
        f"that takes {FEWEST_SAMPLES} independent windows and this log gives "
        f"{evaluation.num_samples}, so use a longer log{cure and f', or run {cure}'}"
    )


def figure(value: float) -> str:
    """To three significant digits, or to the unit."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _gain(comparison: Comparison, metric: Metric) -> tuple[Estimate, str]:
    """Positive where it is better: in percent of the rival's mean, unless that is 0."""
    if comparison.change is None:
        (mean, low, high), unit = comparison.difference, ""
    else:
        (mean, low, high), unit = (100 * each for each in comparison.change), " %"
    return Estimate(mean, low, high) if metric.sign > 0 else Estimate(-mean, -high, -low), unit


def _size(gain: Estimate) -> Estimate:
    return gain if gain.mean > 0 else Estimate(-gain.mean, -gain.high, -gain.low)


def _with_interval(gain: Estimate, unit: str, sign: str = "") -> str:
    # An end that rounds to 0 would seem to contradict the verdict.
    smallest = min((abs(each) for each in (*gain[1:], gain.high - gain.low) if each), default=1)
    decimals = min(max(-math.floor(math.log10(smallest)), 0 if smallest >= 10 else 1), 4)
    mean, low, high = (f"{each:{sign},.{decimals}f}" for each in gain)
    return f"{mean}{unit} (95 % interval {low} to {high}{unit})"


def _asides(evaluation: "Evaluation", row: "Row", comparison: Comparison) -> list[str]:
    clauses, worse = [], []
    for metric in evaluation.metrics[1:]:
        other = evaluation.compare(row.name, comparison.against, metric.name)
        if metric.better and metric != RETURN and other.verdict == "worse":
            gain, unit = _gain(other, metric)
            whose = "a window's " * (metric in evaluation.pooled)
            worse.append(f"{whose}{metric.name} by {figure(-gain.mean)}{unit}")
    if worse:
        clauses.append(f"it is worse in {listed(worse)}")
    elif comparison.verdict == "better":
        clauses.append("no other metric is measurably worse")
    if comparison.verdict != "better" and row.kind != "baseline":
        beaten = [
            each.name
            for each in evaluation.rows
            if each.kind == "baseline"
            and each.add_ons == row.add_ons
            and evaluation.compare(row.name, each.name).verdict == "better"
        ]
        others = len(beaten) - _MOST_NAMED
        names = [*beaten[:_MOST_NAMED], f"{others} weaker ones"] if others > 1 else beaten
        clauses += [f"it beats {listed(names)}"] * bool(beaten)
    return clauses


def _beaten_by_add_on(evaluation: "Evaluation", row: "Row") -> list[str]:
    for other in evaluation.rows:
        if len(other.add_ons) > len(row.add_ons):
            comparison = evaluation.compare(other.name, row.name)
            if comparison.verdict == "better":
                gain, unit = _gain(comparison, evaluation.ranking)
                flags = _further_flags(other, row)
                return [f"with {flags}, {other.name} beats it by {figure(gain.mean)}{unit}"]
    return []


def listed(items: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def spelled_as_flags(changes: Mapping[str, Any]) -> str:
    """Such as `with --timing mix and without --first-job`."""
    given = " ".join(as_flags(changes))
    dropped = " ".join(f"--{name.replace('_', '-')}" for name in changes if changes[name] is None)
    return " and ".join(filter(None, (given and f"with {given}", dropped and f"without {dropped}")))
