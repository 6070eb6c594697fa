"""Small pictures, which a phone can show whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rackgym.envs.pictures import BLUE, GREY, ORANGE, literal, new_figure
from rackgym.evaluation.statistics import Estimate
from rackgym.explanation.findings import Explanation, Loss

_WIDTH_IN, _HEIGHT_IN, _MOST_BARS, _LONGEST_NAME = 5.0, 3.0, 10, 24
_DEPTH = 3  # Times the room that the policy and the chosen rule need. Worse rules are cut off.


def draw_rules(explanation: Explanation) -> Figure:
    """Each length's gain over the rival, beside the policy's."""
    figure, panel = _small_figure()
    own, chosen = explanation.gain(explanation.policy), explanation.gain(explanation.chosen)
    panel.axhspan(own.low, own.high, color=ORANGE, alpha=0.2, linewidth=0)
    lines = [panel.axhline(own.mean, color=ORANGE), panel.axhline(0, color=GREY)]
    names = [literal(name[:_LONGEST_NAME]) for name in (explanation.policy, explanation.rival)]
    ends = [0, *own, *chosen]
    floor = np.nanmin(ends) - _DEPTH * (np.nanmax(ends) - np.nanmin(ends))
    for name, rule in explanation.rules.items():
        gain, fill = explanation.gain(name), BLUE if name == explanation.chosen else "white"
        if gain.mean < floor:
            below = {"transform": panel.get_xaxis_transform(), "clip_on": False}
            panel.plot(len(rule), 0.03, "v", color=BLUE, markerfacecolor=fill, **below)
        else:
            panel.errorbar(len(rule), gain.mean, _margins([gain]), fmt="o", color=BLUE, mfc=fill)
    lengths = [len(rule) for rule in explanation.rules.values()]
    panel.set(xticks=lengths, xlim=(0.5, max(lengths) + 0.5), xlabel="Terms in the rule")
    ranking = explanation.evaluation.ranking
    panel.set_ylabel(f"Gain in {'log ' * ranking.geometric}{literal(ranking.name)}")
    figure.legend(lines, names, loc="outside upper center", ncols=2, frameon=False)
    return figure


def draw_losses(losses: Sequence[Loss]) -> Figure:
    """The first few, grey where the interval includes zero."""
    figure, panel = _small_figure()
    shown = losses[:_MOST_BARS]
    panel.barh(
        range(len(shown)),
        [each.lost.mean for each in shown],
        xerr=_margins([each.lost for each in shown]),
        color=[BLUE if each.verdict == "worse" else "0.75" for each in shown],
        tick_label=[literal(each.hidden.name) for each in shown],
    )
    panel.invert_yaxis()
    panel.locator_params(axis="x", nbins=5)
    panel.set_xlabel("Return lost without it")
    return figure


def _small_figure() -> tuple[Figure, Any]:
    figure, (panel,) = new_figure(height_in=_HEIGHT_IN)
    figure.set_figwidth(_WIDTH_IN)
    return figure, panel


def _margins(estimates: Sequence[Estimate]) -> Any:
    mean, low, high = np.array(estimates).T
    return np.nan_to_num([mean - low, high - mean]).clip(min=0)
