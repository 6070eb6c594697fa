"""Pictures of an allocation, and of the frontier over budgets."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter, MaxNLocator

from rackgym.envs.pictures import BLUE, COLOURS, GREY, literal, new_figure
from rackgym.sim.provision.workload import Problem

_MOST_DIVIDERS = 64


def draw_allocation(problem: Problem, groups: pd.DataFrame, figures: Mapping[str, float]) -> Figure:
    """Each stage's GPUs, with a box for each replica, beside the time that the stage takes."""
    # The size depends on no episode, so that rendered frames make a video.
    figure, (gpu_panel, time_panel) = new_figure(
        1, 4.5, ncols=2, sharex=False, sharey=True, width_ratios=(5, 2)
    )
    colours = {gpu: COLOURS[i % len(COLOURS)] for i, gpu in enumerate(problem.layout.gpus)}
    stages = groups.groupby("stage", sort=False)
    for row, (_, own) in enumerate(stages):
        left = 0
        for group in own.itertuples():
            gpu_panel.barh(row, group.gpus, 0.45, left, color=colours[group.gpu], ec="white")
            if group.replicas <= _MOST_DIVIDERS:
                edges = range(left, left + group.gpus, group.devices)
                gpu_panel.vlines(edges, row - 0.225, row + 0.225, color="white", linewidth=0.8)
            left += group.gpus
        words = " + ".join(f"{g.replicas} \u00d7 {g.devices} {g.gpu}" for g in own.itertuples())
        gpu_panel.text(0, row - 0.25, " " + literal(words), fontsize=8, va="bottom", clip_on=True)
    times_s = stages["busy_s"].max()
    bars = time_panel.barh(range(len(times_s)), times_s, 0.45, color=GREY)
    time_panel.bar_label(bars, map(_short, times_s), padding=2, fontsize=8)
    time_panel.set(xlabel="stage time, s", xlim=(0, 1.3 * times_s.max()))
    gpu_panel.set_yticks(range(len(times_s)), map(literal, times_s.index))
    gpu_panel.set(xlabel="GPUs (replicas \u00d7 GPUs each)", ylim=(len(times_s) - 0.5, -0.7))
    gpu_panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel in (gpu_panel, time_panel):
        panel.grid(visible=False, axis="y")
    used = groups.groupby("gpu")["gpus"].sum()
    keys = [
        Patch(color=colours[gpu], label=literal(f"{gpu}: {used.get(gpu, 0)} of {count}"))
        for gpu, count in problem.budget.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    outcome = (
        f"time {_short(figures['time_s'])} s, TTFF {_short(figures['ttff_s'])} s, "
        f"cost ${figures['cost_usd']:,.2f}, energy {_short(figures['energy_j'] / 3.6e6)} kWh"
    )
    figure.suptitle(literal(f"{problem}\n{outcome}"), fontsize=11)
    return figure


def draw_frontier(problem: Problem, table: pd.DataFrame) -> Figure:
    """Cost against TTFF, with a point for each budget."""
    figure, (panel,) = new_figure(1, 4.5)
    best, rest = table[table["on_frontier"]].sort_values("ttff_s"), table[~table["on_frontier"]]
    panel.plot(best["ttff_s"], best["cost_usd"], "o-", color=BLUE, label="frontier")
    if len(rest):
        panel.plot(rest["ttff_s"], rest["cost_usd"], "o", color=GREY, label="beaten on both")
    labels, by = table["budget"], "budget"
    kinds = labels.str.replace(r"=\d+", "", regex=True).unique()
    if len(kinds) == 1:
        labels = labels.str.findall(r"=(\d+)").str.join("+")
        by = f"budget of {kinds[0].replace(',', '+')}"
    for index, point in table.drop_duplicates(["ttff_s", "cost_usd"]).iterrows():
        offset, colour = ((4, -12), BLUE) if point["on_frontier"] else ((5, 3), GREY)
        place, label = (point["ttff_s"], point["cost_usd"]), literal(labels[index])
        panel.annotate(label, place, offset, textcoords="offset points", size=8, color=colour)
    panel.set(xscale="log", xlabel="time to first frame, s", ylabel="cost, US dollars")
    panel.xaxis.set_major_formatter("{x:,g}")
    panel.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    panel.margins(0.15)
    title = f"{problem.layout.name}, objective {problem.objective}, by {by}"
    panel.set_title(literal(title), loc="left")
    panel.legend(frameon=False)
    return figure


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
