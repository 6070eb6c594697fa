"""Pictures of an evaluation."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.pictures import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, literal, new_figure
from rackgym.envs.planning import TIME_EDGES_S
from rackgym.envs.registry import task_type
from rackgym.envs.report import Report
from rackgym.evaluation.layout import NAME_CHARACTERS, wrapped
from rackgym.evaluation.learning_curves import learning_curves
from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.sentences import figure as rounded
from rackgym.evaluation.statistics import Estimate
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

_WIDTH_IN, _LINE_IN, _LINE_CHARACTERS = 6.4, 0.19, 60
"""Narrow enough for its text to stay legible on a phone, and in half a printed page."""
_MOST_IN_ONE_COLUMN = 6
_ALWAYS_IN_VIEW = 3
_REACH = 3
"""Other rows widen an axis by at most this many times the span of those that matter."""
_KIND_COLOURS = {"baseline": GREY, "learned": BLUE, "user": ORANGE}
_VERDICT_COLOURS = {"better": GREEN, "worse": RED}
_MARKERS = "os^Dv<>P"
_LINES = ("-", "--", ":", "-.")
_TIME_NAMES = {"wait_s": "wait", "jct_s": "completion time (wait plus run)"}
_TIME_TICKS_S = {"1 s": 1, "1 min": 60, "1 h": 3600, "1 day": 86_400, "30 days": 2_592_000}


def comparison_figures(evaluation: Evaluation) -> dict[str, Figure]:
    """Every picture across policies that this evaluation allows, by name."""
    figures = {
        "differences": _differences(evaluation),
        "distributions": _distributions(evaluation),
        "job-times": job_time_figure({row.label: row for row in evaluation.rows}),
        "trade-off": _trade_off(evaluation),
        "learning-curves": _learning_curves(evaluation),
    }
    return {name: figure for name, figure in figures.items() if figure}


def episode_figures(evaluation: Evaluation, spec: PolicySpec) -> dict[str, Figure]:
    """The domain's own pictures of a policy's first episode."""
    task = spec.task(evaluation.setup, record=True)
    task.reset(0, Episode("evaluate", evaluation.seed, 0))
    spec.build(task).play(task.all_slots)
    return Report(task).figures()


def job_time_figure(rows: Mapping[str, Row]) -> Figure | None:
    """For each labelled row, the share of its jobs that wait, or take, longer than each time."""
    counted = {label: row.job_counts() for label, row in rows.items()}
    names = list(next(iter(counted.values()), ()))
    if not names:
        return None
    figure, panels = new_figure(len(names), 2.4 * len(names), sharex=False)
    for name, panel in zip(names, panels, strict=True):
        counts = np.array([each[name] for each in counted.values()])
        totals = counts.sum(axis=1, keepdims=True).clip(1)
        longer_pct = 100 * (counts.sum(axis=1, keepdims=True) - counts.cumsum(axis=1)) / totals
        panel.set(xscale="log", yscale="log", ylim=(min(50 / totals.max(), 1), 150))
        for index, shares in enumerate(longer_pct[:, :-1]):
            panel.plot(TIME_EDGES_S, shares, **line_style(index) | {"marker": ""})
        panel.set_xticks(list(_TIME_TICKS_S.values()), list(_TIME_TICKS_S))
        panel.minorticks_off()
        panel.set_xlim(1, 2 * TIME_EDGES_S[longer_pct[:, :-1].any(axis=0)].max(initial=30))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.set(xlabel=_TIME_NAMES.get(name, name), ylabel="% of jobs above it")
        if not longer_pct.any():
            panel.text(0.5, 0.5, "none over a second", ha="center", transform=panel.transAxes)
    add_legend(figure, panels[0].lines, list(rows))
    return figure


def add_legend(figure: Figure, keys: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the panels. The figure grows, so that no name is too long and no list too large."""
    width = _LINE_CHARACTERS if len(labels) <= _MOST_IN_ONE_COLUMN else NAME_CHARACTERS
    texts = [wrapped(label, width) for label in labels]
    columns = max(min(_LINE_CHARACTERS // (max(map(len, texts)) + 4), 3), 1)
    lines = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns)
    figure.set_size_inches(_WIDTH_IN, figure.get_figheight() + 1.1 * _LINE_IN * lines)
    names = [literal(text) for text in texts]
    figure.legend(keys, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def line_style(index: int) -> dict[str, Any]:
    """A colour, line and marker that tell a series from the others."""
    rounds, colour = divmod(index, len(COLOURS))
    line, marker = _LINES[rounds % len(_LINES)], _MARKERS[index % len(_MARKERS)]
    return {"color": COLOURS[colour], "linestyle": line, "marker": marker, "markersize": 4}


def plot_estimates(
    panel: Any, places: Sequence[float], estimates: Sequence[Estimate], style: Mapping[str, Any]
) -> None:
    """A line through the means, with a bar for each interval."""
    if estimates:
        margins = np.hstack([_margins(each) for each in estimates])
        panel.errorbar(places, [each.mean for each in estimates], margins, elinewidth=0.8, **style)


def _margins(estimate: Estimate) -> Array:
    return np.nan_to_num([[estimate.mean - estimate.low], [estimate.high - estimate.mean]]).clip(0)


def _differences(evaluation: Evaluation) -> Figure | None:
    compared = [(row, found) for row in evaluation.rows if (found := evaluation.against_rival(row))]
    if not compared:
        return None
    metric, rows = evaluation.ranking, [row for row, _ in compared]
    usual = statistics.mode(comparison.against for _, comparison in compared)
    labels = [row.label + f" vs {each.against}" * (each.against != usual) for row, each in compared]
    figure, panel = _line_for_each(labels, metric.geometric)
    estimates = [
        each.ratio if metric.geometric and each.ratio else each.difference for _, each in compared
    ]
    colours = [_VERDICT_COLOURS.get(comparison.verdict, GREY) for _, comparison in compared]
    for place, (estimate, colour) in enumerate(zip(estimates, colours, strict=True)):
        panel.errorbar(estimate.mean, place, xerr=_margins(estimate), fmt="o", color=colour)
    equal = float(metric.geometric)
    panel.axvline(equal, color="black", linewidth=1)
    spans = [Estimate(e.mean, np.fmin(e.low, equal), np.fmax(e.high, equal)) for e in estimates]
    _point_at_the_rest(panel, _focus(panel, "x", evaluation, rows, spans), colours)
    kind = "ratio to" if metric.geometric else "difference from"
    _label_below(figure, f"{metric.name} ({metric.better} is better): {kind} {usual}")
    return figure


def _distributions(evaluation: Evaluation) -> Figure:
    metric, rows, spans = evaluation.ranking, evaluation.rows, []
    figure, panel = _line_for_each([row.label for row in rows], metric.geometric)
    colours = [_KIND_COLOURS[row.kind] for row in rows]
    for place, (row, colour) in enumerate(zip(rows, colours, strict=True)):
        values = row.values(metric.name).ravel()
        values = values[np.isfinite(values)]
        spread = np.linspace(-0.2, 0.2, len(values))
        panel.plot(values, place + spread, ".", color=colour, alpha=0.5, markersize=4)
        spans.append(Estimate(*np.quantile(values if len(values) else np.nan, [0.5, 0, 1])))
        panel.plot(spans[-1].mean, place, "|", color="black", markersize=14)
    _point_at_the_rest(panel, _focus(panel, "x", evaluation, rows, spans), colours)
    _label_below(figure, f"{metric.name} of each episode, and the median")
    return figure


def _trade_off(evaluation: Evaluation) -> Figure | None:
    names, rows = task_type(evaluation.env).trade_off, evaluation.rows
    if names is None:
        return None
    figure, (panel,) = new_figure()
    xs, ys = ([evaluation.estimate(row.name, name) for row in rows] for name in names)
    keys = []
    for index, (row, x, y) in enumerate(zip(rows, xs, ys, strict=True)):
        colour = COLOURS[index % (len(COLOURS) - 1)]
        style = {"marker": _MARKERS[index % len(_MARKERS)], "color": colour, "markersize": 7}
        style["markerfacecolor"] = "white" if row.kind == "baseline" else colour
        panel.errorbar(x.mean, y.mean, _margins(y), _margins(x), elinewidth=0.6, **style)
        keys.append(Line2D([], [], linestyle="", **style))  # type: ignore[arg-type]
    scales = ["log" if evaluation.metric(name).geometric else "linear" for name in names]
    panel.set(xlabel=names[0], ylabel=names[1], xscale=scales[0], yscale=scales[1])
    if any(row.kind == "baseline" for row in rows):
        panel.set_title("hollow: baselines", fontsize=9, loc="right")
    labels = [row.label for row in rows]
    for at in _focus(panel, "x", evaluation, rows, xs) | _focus(panel, "y", evaluation, rows, ys):
        labels[at] += f" (outside, at {rounded(xs[at].mean)}; {rounded(ys[at].mean)})"
    add_legend(figure, keys, labels)
    return figure


def _learning_curves(evaluation: Evaluation) -> Figure | None:
    if figure := learning_curves(evaluation):
        lines = (line for panel in figure.axes for line in panel.lines)
        keys = {str(line.get_label()): line for line in lines}
        add_legend(figure, list(keys.values()), list(keys))
    return figure


def _line_for_each(labels: Sequence[str], is_logarithmic: bool) -> tuple[Figure, Any]:
    """A panel with the labels down its side."""
    texts = [wrapped(label) for label in labels]
    lines = [text.count("\n") + 1 for text in texts]
    pitch_in = 0.1 + _LINE_IN * np.convolve(lines, [0.5, 0.5]).max(initial=1)
    figure, (panel,) = new_figure(height_in=0.9 + pitch_in * len(texts))
    figure.set_figwidth(_WIDTH_IN)
    panel.set_yticks(range(len(texts)), [literal(text) for text in texts])
    panel.set_ylim(len(texts) - 0.5, -0.5)
    if is_logarithmic:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
    else:
        panel.locator_params(axis="x", nbins=5)
    return figure, panel


def _label_below(figure: Figure, text: str) -> None:
    """Under the whole figure, since long names leave the panel too narrow for it."""
    lines = wrapped(text, _LINE_CHARACTERS)
    figure.set_figheight(figure.get_figheight() + _LINE_IN * lines.count("\n"))
    figure.supxlabel(literal(lines), fontsize=10)


def _focus(
    panel: Any, axis: str, evaluation: Evaluation, rows: Sequence[Row], spans: Sequence[Estimate]
) -> dict[int, float]:
    """Keep baselines that are far behind from squashing the rest. Returns those left outside."""
    scale = getattr(panel, f"{axis}axis").get_transform()
    points = scale.transform(np.array(spans, float).reshape(-1, 1)).reshape(-1, 3)
    leaders = {row.name for row in (*evaluation.rows[:_ALWAYS_IN_VIEW], evaluation.best_baseline)}
    matter = [row.kind != "baseline" or row.name in leaders for row in rows]
    known = points[matter][np.isfinite(points[matter])]
    if not known.size or not (span := np.ptp(known)):
        return {}
    low, high = known.min() - _REACH * span, known.max() + _REACH * span
    is_outside = (points[:, 0] < low) | (points[:, 0] > high)
    if is_outside.any():
        shown = points[~is_outside].clip(low, high)
        ends = np.array([np.nanmin(shown), np.nanmax(shown)])
        ends += 0.05 * np.ptp(ends) * np.array([-1, 1])
        getattr(panel, f"set_{axis}lim")(scale.inverted().transform(ends))
    return {at: each.mean for at, each in enumerate(spans) if is_outside[at]}


def _point_at_the_rest(panel: Any, outside: Mapping[int, float], colours: Sequence[str]) -> None:
    """An arrow at the edge, with its value, for each line that lies beyond it."""
    for place, value in outside.items():
        is_right = value > panel.get_xlim()[1]
        text = f"{rounded(value)} →" if is_right else f"← {rounded(value)}"
        style = {"ha": "right" if is_right else "left", "va": "center", "color": colours[place]}
        style["backgroundcolor"] = "white"
        panel.text(float(is_right), place, text, transform=panel.get_yaxis_transform(), **style)
