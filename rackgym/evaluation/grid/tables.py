"""A grid's evaluation as rows of text."""

import math

from rich.console import Console

from rackgym.evaluation import tables
from rackgym.evaluation.grid.results import GridEvaluation, Setting
from rackgym.evaluation.grid.settings import spelled, spelled_value
from rackgym.evaluation.layout import Cell, Grid
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.statistics import FEWEST_SAMPLES
from rackgym.evaluation.tables import interval
from rackgym.sim.core.metrics import Metric


def heading(result: GridEvaluation) -> str:
    """One line that says what was compared."""
    counts = sorted({each.num_episodes for _, each in result})
    unit = "paired episode" if result.first.windows is None or counts == [1] else "disjoint window"
    played = f"{' or '.join(map(str, counts))} {unit}{'s' * (counts[-1] > 1)}"
    settings = f"{len(result.evaluations)} setting{'s' * (len(result.evaluations) > 1)}"
    return f"{result.first.env}: {settings} of {' and '.join(result.settings.axes)}, {played} each"


def label(result: GridEvaluation, setting: Setting) -> str:
    """A setting, and the jobs that it drops."""
    dropped = result.dropped_jobs(setting)
    return spelled(setting) + f" (drops {dropped:,} job{'s' * (dropped > 1)})" * bool(dropped)


def grids(result: GridEvaluation) -> list[Grid]:
    """Each policy in each setting, and then what each option changes."""
    metrics = result.metrics
    names = [metric.name for metric in metrics]
    # Such as the rejected share, which explains why a setting's waits are short.
    declared = {metric: None for _, each in result for metric in each.metrics}
    partial = [m for m in declared if not all(m in each.metrics for _, each in result)]
    headings = ["policy and setting", *names, *(metric.name for metric in partial)]
    labels = [label(result, setting) for setting, _ in result]
    means = [
        [
            Cell(f"{evaluation.row(policy).label}, {setting}"),
            *(_mean(evaluation, policy, each) for each in (*metrics, *partial)),
        ]
        for policy in result.policies
        for setting, (_, evaluation) in zip(labels, result, strict=True)
    ]
    shown = [Grid("Every policy in every setting", headings, means)]
    pairs = [(*pair, label(result, pair[1])) for pair in result.pairs()]
    for axis, values in result.settings.axes.items():
        rows = [
            [Cell(f"{policy}, {text}"), *(_change(result, policy, a, b, each) for each in metrics)]
            for policy in result.policies
            for option, a, b, text in pairs
            if option == axis
        ]
        title = f"Paired differences from {axis}={spelled_value(values[0])}"
        shown += [Grid(title, ["policy and setting", *names], rows)] * bool(rows)
    return shown


def footnotes(result: GridEvaluation) -> list[str]:
    """What a reader should know about the settings, and the notes that all of them share."""
    lines, pairs = list(result.settings.notes), [pair[1:] for pair in result.pairs()]
    is_fair = [result.have_same_jobs(*pair) for pair in pairs]
    if any(result.dropped_jobs(setting) for setting, _ in result):
        lines.append(
            "A job that can never run is in no figure, which flatters the setting that drops it."
            + " Each difference leaves such jobs out of both settings." * all(is_fair)
        )
    if not all(is_fair):
        lines.append("Settings that do not count the same jobs get no interval and no verdict.")
    samples = [result.num_samples(*pair) for pair in pairs if result.at(**pair[0]).num_episodes > 1]
    if result.first.windows is not None and min(samples, default=FEWEST_SAMPLES) < FEWEST_SAMPLES:
        lines.append(
            f"A difference needs {FEWEST_SAMPLES} windows that no backlog ties together in either "
            f"setting, and {sum(count < FEWEST_SAMPLES for count in samples)} of these "
            f"{len(samples)} have fewer, so they get no interval."
        )
    if any(metric.geometric for metric in result.metrics):
        lines.append("Metrics that are averaged as logarithms differ by a factor, as in x 1.2.")
    each_setting = [tables.footnotes(evaluation) for _, evaluation in result]
    return lines + [n for n in each_setting[0] if all(n in notes for notes in each_setting)]


def show(result: GridEvaluation, console: Console) -> None:
    """Print the tables."""
    console.print(heading(result), style="bold")
    tables.show_grids(grids(result), footnotes(result), console)


def as_text(result: GridEvaluation) -> str:
    """The tables as plain text."""
    return tables.plain_text(lambda console: show(result, console))


def _mean(evaluation: Evaluation, policy: str, metric: Metric) -> Cell:
    if metric not in evaluation.metrics:
        return Cell("-")
    return Cell(interval(evaluation.estimate(policy, metric.name), metric))


def _change(
    result: GridEvaluation, policy: str, setting: Setting, against: Setting, metric: Metric
) -> Cell:
    comparison = result.difference(policy, setting, against, metric.name)
    verdict = comparison.verdict if metric.better else ""
    if metric.geometric and comparison.ratio and not math.isnan(comparison.ratio.mean):
        return Cell(f"x {interval(comparison.ratio, metric)}", verdict)
    return Cell(interval(comparison.difference, sign="+"), verdict)
