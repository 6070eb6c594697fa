"""Pictures of the feeder and the datacenter."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.grid.view import GridView
from rackgym.envs.pictures import BLUE, GREEN, GREY, ORANGE, RED, literal, new_figure
from rackgym.sim.core.arrays import Array
from rackgym.sim.physics.feeder import bus_of, phases_of
from rackgym.sim.physics.profiles import LADDER

_PHASE_COLOURS = {"A": BLUE, "B": ORANGE, "C": GREEN}
_PHASE_LABELS = ("A", "B", "C", "AB", "BC", "CA")
_MOST_LABELS = 16
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}


def draw_present(view: GridView) -> Figure:
    """The voltage at each monitored bus, and each model's batch size."""
    figure, (voltage_panel, batch_panel) = new_figure(2, 5, height_ratios=(2, 1), sharex=False)
    buses = {bus: place for place, bus in enumerate(dict.fromkeys(map(bus_of, view.nodes)))}
    places = np.array([buses[bus_of(node)] for node in view.nodes])
    for label, on_phase, colour in _phases(view):
        voltages, marker = view.voltages_pu[on_phase], "o" if len(label) == 1 else "^"
        voltage_panel.plot(places[on_phase], voltages, marker, color=colour, label=f"phase {label}")
    every = -(-len(buses) // _MOST_LABELS)
    voltage_panel.set_xticks(range(0, len(buses), every), map(literal, list(buses)[::every]))
    voltage_panel.set_title(f"{view.power_kw.sum():,.0f} kW at {view.time_s:,} s", loc="left")
    _finish_voltages(voltage_panel, view)
    batch_panel.bar([literal(m.name) for m in view.models], [m.batch for m in view.models])
    batch_panel.tick_params("x", labelsize="small")
    _finish_batches(batch_panel, view)
    return figure


def draw_timeline(tables: Mapping[str, pd.DataFrame], view: GridView) -> Figure:
    """Voltages with their band, power, batch sizes and latency over an episode."""
    figure, panels = new_figure(4, 8, height_ratios=(3, 2, 2, 2))
    voltage_panel, power_panel, batch_panel, latency_panel = panels
    minutes = tables["series"]["time_s"] / 60
    for label, on_phase, colour in _phases(view):
        voltages = tables["voltages"][np.array(view.nodes)[on_phase]]
        lowest, highest = voltages.min(axis=1), voltages.max(axis=1)
        voltage_panel.fill_between(minutes, lowest, highest, color=colour, alpha=0.12, lw=0)
        style = {"color": colour, "lw": 0.8, "ls": "-" if len(label) == 1 else "-."}
        voltage_panel.plot(minutes, lowest, label=f"phase {label}, lowest", **style)
    _finish_voltages(voltage_panel, view)
    power_panel.plot(minutes, tables["series"]["power_kw"], color=GREY, lw=0.8)
    power_panel.set(ylabel="datacenter, kW")
    by_model = tables["models"].groupby("model")
    for index, model in enumerate(view.models):
        rows = by_model.get_group(model.name)
        # A small shift keeps models at the same batch size apart.
        shift = 2 ** (0.4 * ((index + 0.5) / len(view.models) - 0.5))
        batch_panel.step(minutes, shift * rows["batch"], where="post", label=literal(model.name))
        latency_panel.plot(minutes, rows["latency_s"] / model.deadline_s, lw=0.6)
    _finish_batches(batch_panel, view)
    if len(view.models) <= _MOST_LABELS // 2:
        batch_panel.legend(**_BESIDE)
    latency_panel.axhline(1, color=RED, ls="--", lw=1)
    latency_panel.set(xlabel="minutes", ylabel="latency / deadline", ylim=(0, None))
    return figure


def _phases(view: GridView) -> Iterator[tuple[str, Array, str]]:
    """Each phase or pair of phases that is monitored: its label, its nodes and its colour."""
    labels = np.array([phases_of(node) for node in view.nodes])
    for label in _PHASE_LABELS:
        if label in labels:
            yield label, labels == label, _PHASE_COLOURS[label[0]]


def _finish_voltages(panel: Any, view: GridView) -> None:
    for limit, label in zip(view.band_pu, ("band", None), strict=True):
        panel.axhline(limit, color=RED, ls="--", lw=1, label=label)
    panel.set(ylabel="voltage, pu")
    panel.legend(**_BESIDE)


def _finish_batches(panel: Any, view: GridView) -> None:
    largest = max(max(model.tokens_per_s) for model in view.models)
    panel.set_yscale("log", base=2)
    panel.set_yticks(LADDER, map(str, LADDER))
    panel.set(ylabel="batch size", ylim=(LADDER[0] / 1.5, 1.5 * largest))
