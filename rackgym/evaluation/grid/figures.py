"""Pictures of a grid's evaluation."""

import itertools
import math

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rackgym.envs.pictures import literal, new_figure
from rackgym.evaluation.figures import add_legend, line_style, plot_estimates
from rackgym.evaluation.grid.results import GridEvaluation
from rackgym.evaluation.grid.settings import spelled, spelled_value
from rackgym.evaluation.layout import wrapped
from rackgym.sim.core.metrics import Metric

_MOST_COLUMNS, _MOST_LABELLED = 3, 12
_WIDE_RANGE = 30


def against_option(result: GridEvaluation, metric: Metric) -> Figure:
    """The metric against the option with the most values, in a panel for each of the others'."""
    axes = result.settings.axes
    option = max(axes, key=lambda name: len(axes[name]))
    others = {name: values for name, values in axes.items() if name != option}
    rests = [dict(zip(others, each, strict=True)) for each in itertools.product(*others.values())]
    is_numeric = all(type(value) in (int, float) for value in axes[option])
    values = sorted(axes[option]) if is_numeric else list(axes[option])
    places = values if is_numeric else list(range(len(values)))

    columns = min(len(rests), _MOST_COLUMNS)
    rows = math.ceil(len(rests) / columns)
    figure, panels = new_figure(rows, 0.6 + 2.4 * rows, ncols=columns, sharex=False, sharey=True)
    means = []
    for rest, panel in zip(rests, panels, strict=False):
        settings = [rest | {option: value} for value in values]
        for index, policy in enumerate(result.policies):
            estimates = [result.at(**each).estimate(policy, metric.name) for each in settings]
            plot_estimates(panel, places, estimates, line_style(index))
            means += [estimate.mean for estimate in estimates if math.isfinite(estimate.mean)]
        for place, setting in zip(places, settings, strict=True):
            if result.dropped_jobs(setting):
                panel.axvline(place, color="0.85", linewidth=12, zorder=0)
                where = panel.get_xaxis_transform()
                panel.text(
                    place, 0.02, "drops jobs", transform=where, rotation=90, ha="center", size=7
                )
        if len(values) <= _MOST_LABELLED or not is_numeric:
            labels = [literal(wrapped(spelled_value(value))) for value in values]
            is_long = sum(map(len, labels)) * columns > 50
            panel.set_xticks(
                places, labels, rotation=30 * is_long, ha="right" if is_long else "center"
            )
        panel.set_xlabel(option)
        panel.set_title(literal(wrapped(spelled(rest), 60 // columns)), fontsize=10)
    for panel in panels[::columns]:
        panel.set_ylabel(metric.name)
    for panel in panels[len(rests) :]:
        panel.set_visible(False)
    if means and 0 < _WIDE_RANGE * min(means) < max(means):
        panels[0].set_yscale("log")
    keys = [Line2D([], [], **line_style(index)) for index in range(len(result.policies))]
    add_legend(figure, keys, result.policies)
    return figure
