"""One look for every picture. Figures are plain objects, so nothing here needs a screen."""

import io
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from rackgym.sim.core.arrays import Array

# The Okabe-Ito palette, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, YELLOW, GREY = "#cc79a7", "#56b4e9", "#f0e442", "#7f7f7f"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY)


def new_figure(rows: int = 1, height_in: float = 4.0, **layout: Any) -> tuple[Figure, list[Any]]:
    """A figure with `rows` stacked panels that share their x axis."""
    figure = Figure(figsize=(8, height_in), dpi=100, layout="constrained")
    layout.setdefault("sharex", True)
    panels = list(figure.subplots(rows, squeeze=False, **layout).flat)
    for panel in panels:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
    return figure, panels


def literal(text: str) -> str:
    """A user's text, safe from being read as a formula."""
    return text.replace("$", r"\$")


def figure_bytes(figure: Figure, file_format: str) -> bytes:
    """A figure as a file's contents."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=130)
    return buffer.getvalue()


def pixels(figure: Figure) -> Array:
    """A figure as a (height, width, 3) array of bytes."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
