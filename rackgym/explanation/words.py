"""An explanation as sentences and tables, which say no more than the episodes support."""

import re

import numpy as np

from rackgym.evaluation.layout import Cell, Grid
from rackgym.evaluation.sentences import describe_difference, listed, spelled_as_flags
from rackgym.evaluation.statistics import Comparison, Estimate
from rackgym.evaluation.tables import interval
from rackgym.explanation.departures import Departures
from rackgym.explanation.findings import Explanation, Loss
from rackgym.sim.core.metrics import RETURN, Metric

_MOST_NAMED = 3


def sentences(explanation: Explanation) -> list[Cell]:
    """The findings. The rule comes last."""
    cells = [_gain(explanation), Cell(_needs(explanation))]
    if found := explanation.departures:
        share = f"{_percent(found.share)} of {found.decisions:,} sampled decisions"
        cells.append(Cell(f"In {share} it departs from {found.other}."))
    return [*cells, Cell(_rule(explanation))]


def notes(explanation: Explanation) -> list[str]:
    """What a reader must know about the rules' figures."""
    evaluation, lines = explanation.evaluation, []
    for name in (explanation.policy, explanation.rival):
        lines += [f"{name}: {note}." for note in evaluation.row(name).notes]
    setup = evaluation.setup
    if np.isin(setup.job_keys(["evaluate"]), setup.job_keys(["train", "validate"])).any():
        cure = " --held-out keeps them apart." * hasattr(setup.options, "held_out")
        lines.append(f"The rules were fitted on other draws from some of these very jobs.{cure}")
    return lines


def rules(explanation: Explanation) -> Grid:
    """The policy, its rival and the rule of each length."""
    evaluation, rival = explanation.evaluation, explanation.rival
    ranking, rows = evaluation.ranking, []
    for name in dict.fromkeys([explanation.policy, rival, *explanation.rules]):
        kept = explanation.kept(name) if name in explanation.rules else None
        rows.append(
            [
                Cell(label(explanation, name)),
                Cell(_share(kept) if kept else "-"),
                Cell("-")
                if name == rival
                else _difference(evaluation.compare(name, rival), ranking),
                Cell(interval(evaluation.estimate(name), ranking)),
            ]
        )
    headings = ["policy", "gain kept", f"against {rival}", ranking.name]
    if not explanation.kept(explanation.chosen):
        headings, rows = [headings[0], *headings[2:]], [[row[0], *row[2:]] for row in rows]
    return Grid(f"Rules by length ({ranking.better} is better)", headings, rows)


def metrics(explanation: Explanation) -> Grid:
    """Every metric of the chosen rule beside the policy's, marked by the verdict on the rival."""
    evaluation, rival = explanation.evaluation, explanation.rival
    names = list(dict.fromkeys([explanation.chosen, explanation.policy, rival]))

    def cell(name: str, metric: Metric) -> Cell:
        is_judged = metric.better and name != rival
        verdict = evaluation.compare(name, rival, metric.name).verdict if is_judged else ""
        return Cell(interval(evaluation.estimate(name, metric.name), metric), verdict)

    rows = [
        [Cell(metric.name), *(cell(name, metric) for name in names)]
        for metric in evaluation.metrics
        if any(evaluation.row(name).values(metric.name).any() for name in names)
    ]
    headings = ["metric", *("the rule" if name == explanation.chosen else name for name in names)]
    return Grid(f"All metrics, marked against {rival}", headings, rows)


def losses(explanation: Explanation, shown: list[Loss], title: str) -> Grid:
    """What the policy loses without each of these inputs."""
    ranking = explanation.evaluation.ranking
    headings = ["without", "return lost", *([f"change in {ranking.name}"] * (ranking != RETURN))]
    rows = [
        [
            Cell(loss.hidden.name),
            Cell(interval(loss.lost), loss.verdict),
            Cell(_difference(loss.in_ranking, ranking).text),
        ][: len(headings)]
        for loss in shown
    ]
    return Grid(title, headings, rows)


def situations(found: Departures) -> list[str]:
    """When it departs more often, or less."""
    return [
        f"Where {each.feature} is above {each.threshold:g}, it departs in "
        f"{_percent(each.share_above)} of decisions, and elsewhere in "
        f"{_percent(each.share_otherwise)}."
        for each in found.situations
    ]


def formula(explanation: Explanation) -> str:
    """The chosen rule as a line of code."""
    terms = [
        f"{'-' if weight < 0 else '+'} {abs(weight):g} * {name}"
        for name, weight in explanation.rules[explanation.chosen].items()
    ]
    return "score = (\n    " + "\n    ".join(terms).removeprefix("+ ") + "\n)"


def definitions(explanation: Explanation, names: list[str]) -> dict[str, str]:
    """Of these features, and of all that their descriptions refer to."""
    known = {each.name: each.meaning for each in reversed(explanation.inputs)}
    names = list(dict.fromkeys(names))
    for name in names:
        mentioned = dict.fromkeys(re.findall(r"`(\w+)`", known[name]))
        names += [each for each in mentioned if each in known and each not in names]
    return {name: known[name] for name in names}


def settings(explanation: Explanation) -> dict[str, str]:
    """The env's options that the chosen rule takes over from the policy, and what they mean."""
    evaluation = explanation.evaluation
    spec, fields = evaluation.row(explanation.chosen).specs[0], type(evaluation.setup.options)
    return {
        f"{name}={value}": fields.model_fields[name].description or ""
        for name, value in {**spec.method, **spec.add_on}.items()
    }


def label(explanation: Explanation, name: str) -> str:
    """A rule goes by its length."""
    row = explanation.evaluation.row(name)
    if name not in explanation.rules:
        return row.label
    marks = ["chosen"] * (name == explanation.chosen) + row.flags
    return _terms(len(explanation.rules[name])) + "".join(f" ({mark})" for mark in marks)


def _share(kept: Estimate) -> str:
    """Such as `85 % [70, 99]`."""
    if kept.high < 0:
        return "none"
    return f"{_percent(kept.mean)} [{100 * kept.low:,.0f}, {100 * kept.high:,.0f}]"


def _gain(explanation: Explanation) -> Cell:
    evaluation, policy, rival = explanation.evaluation, explanation.policy, explanation.rival
    comparison = evaluation.compare(policy, rival)
    found = describe_difference(comparison, evaluation.ranking)
    if not comparison.has_interval:
        cure = spelled_as_flags(evaluation.for_a_verdict)
        why = "so few independent episodes"
        if any(row.jobs_trained_on for row in evaluation.rows):
            why = "jobs that it was trained on"
        return Cell(
            f"Whether {policy} has a gain over {rival} cannot be told from {why}: {found}."
            + (cure and f" For a verdict, run {cure}.")
        )
    opening = {
        "better": f"{policy} beats {rival}",
        "worse": f"There is no gain to keep, since {policy} loses to {rival}",
        "same": f"There is no gain to keep, since {policy} is the same as {rival}",
        "unclear": f"There is no proven gain to keep, since {policy} could be better or worse than "
        f"{rival}",
    }
    return Cell(f"{opening[comparison.verdict]}: {found}.", comparison.verdict)


def _needs(explanation: Explanation) -> str:
    if not explanation.losses:
        return "It does not decide by the observation's features, so none can be taken from it."
    needed = [each.hidden.name for each in explanation.losses if each.verdict == "worse"]
    if not needed:
        count = explanation.blinded_episodes
        played = f"{count} episode{'s' * (count > 1)}"
        return f"No single feature's loss can be told from chance in {played}."
    return f"It loses most without {listed(needed[:_MOST_NAMED])}."


def _rule(explanation: Explanation) -> str:
    evaluation, chosen, policy = explanation.evaluation, explanation.chosen, explanation.policy
    size, longest = _terms(len(explanation.rules[chosen])), _terms(len(explanation.rules))
    mark = f"did as well as {policy}"
    if explanation.mark < 1:
        mark = f"kept {_percent(explanation.mark)} of its gain"
    opening = f"The shortest rule that {mark} on validation episodes has {size}."
    if not explanation.is_enough:
        opening = (
            f"No rule that was found, of up to {longest}, {mark} on validation episodes. "
            f"The closest has {size}."
        )
    if (kept := explanation.kept(chosen)) and kept.mean > 0:
        ends = f"95 % interval {100 * kept.low:,.0f} to {_percent(kept.high)}"
        return f"{opening} On fresh episodes it keeps {_percent(kept.mean)} of the gain ({ends})."
    against = (
        f"against {other}, "
        + describe_difference(evaluation.compare(chosen, other), evaluation.ranking)
        for other in (policy, explanation.rival)
    )
    none = " it keeps none of the gain:" if kept else ","
    return f"{opening} On fresh episodes{none} {'; '.join(against)}."


def _difference(comparison: Comparison, metric: Metric) -> Cell:
    if metric.geometric and comparison.ratio:
        return Cell(f"x {interval(comparison.ratio, metric)}", comparison.verdict)
    return Cell(interval(comparison.difference, sign="+"), comparison.verdict)


def _terms(count: int) -> str:
    return f"{count} term{'s' * (count > 1)}"


def _percent(share: float) -> str:
    return f"{100 * share:,.{int(0 < share < 0.01)}f} %"
