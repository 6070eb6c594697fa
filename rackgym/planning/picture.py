"""The picture of a plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator

from rackgym.envs.pictures import GREY, literal, new_figure
from rackgym.evaluation.figures import line_style, plot_estimates
from rackgym.planning.plan import Plan
from rackgym.planning.targets import Target
from rackgym.planning.trials import Trial
from rackgym.planning.words import heading

_STAR = {"marker": "*", "markeredgecolor": "black", "linestyle": "", "zorder": 5}
_DROPS: dict[str, Any] = {"color": GREY, "linestyle": ":"}
_WIDE_RANGE = 50


def draw_plan(plan: Plan) -> Figure:
    """Each target's metric against the option, or the cost against it, with a star on answers."""
    question, cost = plan.question, plan.question.search.cost
    names = list(dict.fromkeys(target.metric for target in question.targets))
    figure, panels = new_figure(len(names), 1.6 + 2.8 * len(names), sharex=not cost)
    for name, panel in zip(names, panels, strict=True):
        targets = [target for target in question.targets if target.metric == name]
        if cost:
            _draw_costs(panel, plan, targets, cost)
        else:
            _draw_curves(panel, plan, targets)
    keys = [
        Line2D([], [], **line_style(index), label=literal(_with_value(each.label, each.chosen)))
        for index, each in enumerate(plan.answers)
    ]
    keys.append(Line2D([], [], color="black", linestyle="--", linewidth=1, label="target"))
    if any(trial.outcome == "drops jobs" for each in plan.answers for trial in each.trials):
        keys.append(Line2D([], [], **_DROPS, label="jobs are dropped"))
    figure.legend(handles=keys, loc="outside lower center", ncols=2 if cost else 3, frameon=False)
    figure.suptitle(literal(heading(question)), fontsize=11, wrap=True)
    return figure


def _star(index: int) -> dict[str, Any]:
    """Each is smaller than the last, so that equal answers all show."""
    return line_style(index) | _STAR | {"markersize": max(22 - 6 * index, 10)}


def _with_value(label: str, chosen: Trial | None) -> str:
    return f"{label}: {chosen.value if chosen else 'none'}"


def _draw_curves(panel: Any, plan: Plan, targets: Sequence[Target]) -> None:
    name, values, means = targets[0].metric, plan.question.search.values, []
    is_numeric = all(type(value) in (int, float) for value in values)
    places = {value: value if is_numeric else place for place, value in enumerate(values)}
    for index, answer in enumerate(plan.answers):
        style = line_style(index)
        whole = [trial for trial in answer.trials if trial.estimates]
        xs = [places[trial.value] for trial in whole]
        plot_estimates(panel, xs, [trial.estimates[name] for trial in whole], style)
        means += [trial.estimates[name].mean for trial in whole]
        for trial in [each for each in answer.trials if each.outcome == "drops jobs"][-1:]:
            panel.axvline(places[trial.value], **_DROPS)
        if chosen := answer.chosen:
            panel.plot(places[chosen.value], chosen.estimates[name].mean, **_star(index))
    for target in targets:
        panel.axhline(target.limit, color="black", linestyle="--", linewidth=1)
    # Overload makes waits so long that the target would lie on the axis.
    scale = abs(targets[0].limit) or 1
    if max(np.abs(np.nan_to_num(means)), default=0) > _WIDE_RANGE * scale:
        panel.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(scale) - 1), linscale=0.5)
        least, most = np.nanmin([*means, targets[0].limit]), np.nanmax([*means, targets[0].limit])
        panel.set_ylim(min(least / 2, 2 * least), max(most / 2, 2 * most))
    if not is_numeric:
        panel.set_xticks(range(len(values)), [literal(str(value)) for value in values])
    elif isinstance(values[0], int):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel=plan.question.option, ylabel=name)
    panel.label_outer()


def _draw_costs(panel: Any, plan: Plan, targets: Sequence[Target], cost: str) -> None:
    name = targets[0].metric
    for index, answer in enumerate(plan.answers):
        style = line_style(index)
        played = [trial for trial in answer.trials if trial.estimates]
        xs, ys = ([trial.estimates[each].mean for trial in played] for each in (name, cost))
        opacity = [0.6 if trial.outcome == "met" else 0.15 for trial in played]
        panel.scatter(xs, ys, 10, style["color"], alpha=opacity, linewidths=0)
        if chosen := answer.chosen:
            panel.plot(chosen.estimates[name].mean, chosen.estimates[cost].mean, **_star(index))
    for target in targets:
        panel.axvline(target.limit, color="black", linestyle="--", linewidth=1)
    scales = ["log" if plan.question.metrics[each].geometric else "linear" for each in (name, cost)]
    panel.set(xlabel=name, ylabel=cost, xscale=scales[0], yscale=scales[1])
    for axis in (panel.xaxis, panel.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
