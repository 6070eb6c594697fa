"""The picture of how an evaluation's run folders learned."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rackgym.envs.pictures import COLOURS, GREY, new_figure
from rackgym.evaluation.layout import wrapped
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.validations import Validations, training_of
from rackgym.sim.core.arrays import Array

_LINE_CHARACTERS = 60


class _Run(NamedTuple):
    row: str
    colour: str
    stored: Validations
    is_finished: bool

    @property
    def baselines(self) -> Array:
        """Their values of the ranking metric, the best first."""
        stored = self.stored
        return np.array([each.get(stored.ranking) for each in stored.baselines.values()], float)

    def curve(self, is_relative: bool) -> tuple[Array, Array]:
        rows, name = self.stored.validations, self.stored.ranking
        steps, values = np.array([(each["steps"], each.get(name)) for each in rows], float).T
        return steps, values - (self.baselines[0] if is_relative else 0)


def learning_curves(evaluation: Evaluation) -> Figure | None:
    """Runs share a panel if one metric ranks them, and all or none of them stored baselines."""
    groups, colours = defaultdict(list), dict[str, str]()
    for row in evaluation.rows:
        for stored, is_finished in filter(None, map(training_of, row.specs)):
            colour = colours.setdefault(row.label, COLOURS[len(colours) % (len(COLOURS) - 1)])
            run = _Run(row.label, colour, stored, is_finished)
            groups[stored.ranking, bool(stored.baselines)].append(run)
    if not groups:
        return None
    figure, panels = new_figure(len(groups), 3.2 * len(groups), sharex=False)
    for runs, panel in zip(groups.values(), panels, strict=True):
        _draw(panel, runs)
    return figure


def _draw(panel: Any, runs: Sequence[_Run]) -> None:
    """Each seed validates on episodes of its own, so where those differ only gaps compare."""
    is_relative = len({run.baselines[:1].tobytes() for run in runs}) > 1
    for row in dict.fromkeys(run.row for run in runs):
        _draw_row(panel, [run for run in runs if run.row == row], is_relative)
    best = dict.fromkeys(name for run in runs for name in list(run.stored.baselines)[:1])
    if best:
        label = f"best baseline: {' or '.join(best)}"
        level = 0 if is_relative else runs[0].baselines[0]
        panel.axhline(level, color="black", linestyle="--", linewidth=1, label=label)
    low, high = panel.get_ylim()
    for value in [] if is_relative else runs[0].baselines[1:]:
        if low < value < high:
            panel.axhline(value, color=GREY, linestyle=":", linewidth=1, label="other baselines")
    name, metrics = runs[0].stored.ranking, runs[0].stored.metrics
    better = f" ({metrics[name].better} is better)" if name in metrics else ""
    what = f"{name}{' minus that of the best baseline' * is_relative}, on validation{better}"
    panel.set_title(wrapped(what, _LINE_CHARACTERS), fontsize=10, loc="left")
    panel.set_xlabel("training steps")
    panel.xaxis.set_major_formatter(EngFormatter())
    panel.ticklabel_format(axis="y", useOffset=False)


def _draw_row(panel: Any, runs: Sequence[_Run], is_relative: bool) -> None:
    """A line for each run, and their mean as far as every one of them came."""
    curves, colour = [run.curve(is_relative) for run in runs], runs[0].colour
    for run, (steps, values) in zip(runs, curves, strict=True):
        if len(runs) > 1:
            panel.plot(steps, values, color=colour, linewidth=0.8, alpha=0.7, label="single seeds")
        if not run.is_finished:
            panel.plot(steps[-1], values[-1], "x", color="black", zorder=3, label="did not finish")
    shared = min((steps for steps, _ in curves), key=max)
    mean = np.mean([np.interp(shared, *curve) for curve in curves], axis=0)
    label = runs[0].row + f", mean of {len(runs)} seeds" * (len(runs) > 1)
    panel.plot(shared, mean, color=colour, linewidth=2, marker=".", label=label)
