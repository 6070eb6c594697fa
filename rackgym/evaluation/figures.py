"""Pictures of an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rackgym.agents.learned.policy_file import VALIDATION_FILE
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.pictures import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, literal, new_figure
from rackgym.envs.planning import TIME_EDGES_S
from rackgym.envs.registry import task_type
from rackgym.envs.report import Report
from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.statistics import Estimate, summarise
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode
from rackgym.sim.io.stored import read_json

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
    figure, panels = new_figure(len(names), max(2.6 * len(names), 0.25 * len(rows)), sharex=False)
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
    labels = [literal(label) for label in rows]
    figure.legend(panels[0].lines, labels, loc="outside right upper", frameon=False)
    return figure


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
    metric = evaluation.ranking
    figure, (panel,) = new_figure(height_in=1.0 + 0.3 * len(compared))
    for place, (_, comparison) in enumerate(compared):
        estimate = (
            comparison.ratio if metric.geometric and comparison.ratio else comparison.difference
        )
        colour = _VERDICT_COLOURS.get(comparison.verdict, GREY)
        panel.errorbar(estimate.mean, place, xerr=_margins(estimate), fmt="o", color=colour)
    labels = [literal(f"{row.label} vs {comparison.against}") for row, comparison in compared]
    panel.set_yticks(range(len(compared)), labels)
    panel.set_ylim(len(compared) - 0.5, -0.5)
    panel.axvline(1 if metric.geometric else 0, color="black", linewidth=1)
    panel.set_xscale("log" if metric.geometric else "linear")
    kind = "ratio" if metric.geometric else "difference"
    panel.set_xlabel(f"paired {kind} in {metric.name} ({metric.better} is better)")
    return figure


def _distributions(evaluation: Evaluation) -> Figure:
    metric, rows = evaluation.ranking, evaluation.rows
    figure, (panel,) = new_figure(height_in=1.0 + 0.3 * len(rows))
    for place, row in enumerate(rows):
        values, colour = row.values(metric.name).ravel(), _KIND_COLOURS[row.kind]
        values = values[np.isfinite(values)]
        spread = np.linspace(-0.2, 0.2, len(values))
        panel.plot(values, place + spread, ".", color=colour, alpha=0.5, markersize=4)
        if len(values):
            panel.plot(np.median(values), place, "|", color="black", markersize=14)
    panel.set_yticks(range(len(rows)), [literal(row.label) for row in rows])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.set_xscale("log" if metric.geometric else "linear")
    panel.set_xlabel(f"{metric.name} of each episode, and the median")
    return figure


def _trade_off(evaluation: Evaluation) -> Figure | None:
    names = task_type(evaluation.env).trade_off
    if names is None:
        return None
    figure, (panel,) = new_figure(height_in=5)
    handles = []
    for index, row in enumerate(evaluation.rows):
        x, y = (evaluation.estimate(row.name, name) for name in names)
        colour = COLOURS[index % (len(COLOURS) - 1)]
        style = {"marker": _MARKERS[index % len(_MARKERS)], "color": colour, "markersize": 7}
        style["markerfacecolor"] = "white" if row.kind == "baseline" else colour
        panel.errorbar(x.mean, y.mean, _margins(y), _margins(x), elinewidth=0.6, **style)
        handles.append(Line2D([], [], linestyle="", **style))  # type: ignore[arg-type]
    panel.set(xlabel=names[0], ylabel=names[1])
    labels = [literal(row.label) for row in evaluation.rows]
    title = "hollow: baselines"
    figure.legend(handles, labels, loc="outside right upper", frameon=False, title=title)
    return figure


def _learning_curves(evaluation: Evaluation) -> Figure | None:
    metric = evaluation.ranking
    curves = [(row, runs) for row in evaluation.rows if (runs := _validations(row, metric.name))]
    if not curves:
        return None
    figure, (panel,) = new_figure()
    lines = []
    for _, runs in curves:
        steps = runs[0][0]
        values = np.array([np.interp(steps, *run) for run in runs])
        mean, low, high = np.array([summarise(column[None], metric) for column in values.T]).T
        lines += panel.plot(steps, mean, marker=".")
        panel.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2)
    panel.set(xlabel="training steps", ylabel=f"{metric.name} on validation episodes")
    panel.legend(lines, [literal(row.label) for row, _ in curves], frameon=False)
    return figure


def _validations(row: Row, metric: str) -> list[Array]:
    """For each of the row's run folders, [steps, values]."""
    paths = [each.source / VALIDATION_FILE for each in row.specs if each.source]
    histories = [read_json(path)["validations"] for path in paths if path.is_file()]
    return [
        np.array([(each["steps"], each.get(metric)) for each in history], float).T
        for history in histories
    ]
