"""The Gantt chart, with each rank's memory below it."""

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rackgym.envs import pictures
from rackgym.sim.pipeline.ops import KIND_NAMES
from rackgym.sim.pipeline.timeline import Timeline

_FILLS = {
    "F": pictures.SKY,
    "B": pictures.BLUE,
    "VF": pictures.ORANGE,
    "VB": pictures.RED,
    "GF": pictures.YELLOW,
    "GB": pictures.PURPLE,
    "I": pictures.BLUE,
    "W": pictures.GREEN,
}
_DARK = ("B", "VB", "I", "W")
_DIGITS_ACROSS = 165
_MOST_LABELLED_RANKS = 16
_MOST_OUTLINED_OPS = 4000


def draw_gantt(timeline: Timeline, title: str, cap: float, least_time: float) -> Figure:
    """Ops by rank, numbered by microbatch where there is room. Later chunks are drawn slimmer."""
    num_ranks = timeline.schedule.num_ranks
    height_in = min(max(0.45 * num_ranks, 1.8), 7)
    figure, (op_panel, memory_panel) = pictures.new_figure(
        2, height_in + 2.8, height_ratios=(height_in, 1.6)
    )
    figure.set_figwidth(12)
    span = max(timeline.makespan, least_time) or 1.0
    _draw_ops(op_panel, timeline, span)
    op_panel.set(ylabel="rank", xlim=(0, 1.005 * span), ylim=(num_ranks - 0.5, -0.5))
    op_panel.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    op_panel.grid(visible=False)
    op_panel.set_title(pictures.literal(title), loc="left")
    for rank, (times, held) in enumerate(timeline.memory()):
        label = f"rank {rank}" if num_ranks <= len(pictures.COLOURS) else None
        lasts = np.diff(times, append=np.inf) > 1e-9 * span
        steps = [0, *times[lasts]], [0, *held[lasts]]
        memory_panel.step(*steps, where="post", linewidth=1.2, label=label)
    memory_panel.axhline(cap, color="black", linestyle="--", linewidth=1, label="cap")
    memory_panel.set(xlabel="time", ylabel="activation memory", ylim=(0, None))
    for panel in (op_panel, memory_panel):
        if panel.get_legend_handles_labels()[0]:
            panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return figure


def _draw_ops(panel: Any, timeline: Timeline, span: float) -> None:
    schedule, ops = timeline.schedule, timeline.schedule.ops
    half = 0.42 - 0.16 * schedule.chunks / max(schedule.chunks.max(initial=0), 1)
    left, right, low, high = timeline.starts, timeline.ends, ops["rank"] - half, ops["rank"] + half
    boxes = np.transpose([[left, low], [right, low], [right, high], [left, high]], (2, 0, 1))
    outline = 0.5 * (len(ops) <= _MOST_OUTLINED_OPS)
    for kind in np.unique(ops["kind"]):
        name, shown = KIND_NAMES[kind], list(boxes[ops["kind"] == kind])
        panel.add_collection(
            PolyCollection(shown, facecolor=_FILLS[name], edgecolor="white", lw=outline, label=name)
        )
    if schedule.num_ranks > _MOST_LABELLED_RANKS:
        return
    for op, start, duration in zip(ops, timeline.starts, timeline.durations, strict=True):
        text = str(op["microbatch"])
        if duration / span * _DIGITS_ACROSS >= len(text):
            colour = "white" if KIND_NAMES[op["kind"]] in _DARK else "black"
            centre = start + duration / 2, op["rank"]
            panel.text(*centre, text, color=colour, fontsize=6, ha="center", va="center")
