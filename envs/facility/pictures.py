"""Pictures of a machine now, and of an episode's time series."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.facility.view import FacilityView
from rackgym.envs.pictures import BLUE, GREEN, GREY, ORANGE, RED, SKY, new_figure
from rackgym.sim.core.durations import DAY_S, HOUR_S, MINUTE_S, format_duration

_BAND = "#c4def0"  # Opaque, because EPS has no transparency.
_MOST_QUEUED_SHOWN = 60
_TEMPERATURES = {
    "rack_return_c": ("rack return", RED),
    "facility_return_c": ("facility return", ORANGE),
    "rack_supply_c": ("rack supply", BLUE),
    "facility_supply_c": ("facility supply", SKY),
    "wet_bulb_c": ("wet-bulb", GREY),
}


def draw_series(series: pd.DataFrame, cap_mw: float | None, *, bands: bool) -> dict[str, Figure]:
    """Power, loss, PUE, temperature and utilisation, by file name."""
    span_s = series["time_s"].iloc[-1]
    units = (("Days", DAY_S), ("Hours", HOUR_S))
    unit, unit_s = next(((u, s) for u, s in units if span_s > 2 * s), ("Minutes", MINUTE_S))
    time, figures = series["time_s"] / unit_s, {}

    def panels_for(name: str, *labels: str) -> list[Any]:
        figures[name], panels = new_figure(len(labels), 1.2 + 2 * len(labels))
        for panel, label in zip(panels, labels, strict=True):
            panel.set_ylabel(label)
            panel.ticklabel_format(useOffset=False)
            panel.margins(x=0)
        panels[-1].set_xlabel(f"{unit} since {series['clock'].iloc[0]:%Y-%m-%d %H:%M}")
        return panels

    def plot(panel: Any, values: pd.Series, sigmas: pd.Series | None = None, **style: Any) -> None:
        if bands and sigmas is not None:
            band = {"color": _BAND, "linewidth": 0, "step": "post", "label": "± 1 sigma"}
            panel.fill_between(time, values - sigmas, values + sigmas, **band)
        panel.step(time, values, where="post", linewidth=1, **style)

    (panel,) = panels_for("power", "Power (MW)")
    it_mw = series["power_kw"] / 1000
    plot(panel, it_mw + series["plant_kw"] / 1000, label="with cooling", color=ORANGE)
    plot(panel, it_mw, series["power_sigma_kw"] / 1000, label="IT", color=BLUE)
    if cap_mw:
        panel.axhline(cap_mw, color=RED, linestyle="--", linewidth=1, label="IT cap")
    panel.set_ylim(0, 1.05 * panel.dataLim.ymax)
    _legend(panel)
    top, bottom = panels_for("loss", "Conversion loss (kW)", "Share of IT power (%)")
    plot(top, series["loss_kw"], series["loss_sigma_kw"], color=BLUE)
    plot(bottom, series["loss_pct"])
    plot(panels_for("pue", "PUE")[0], series["pue"])
    (panel,) = panels_for("temperature", "Temperature (°C)")
    for column, (label, colour) in _TEMPERATURES.items():
        if series[column].notna().any():
            plot(panel, series[column], label=label, color=colour)
    _legend(panel)
    top, bottom = panels_for("utilization", "Busy nodes (%)", "Queued jobs")
    plot(top, series["utilization_pct"])
    top.set_ylim(0, 103)
    plot(bottom, series["queued_jobs"], color=ORANGE)
    bottom.set_ylim(0, max(1, 1.05 * series["queued_jobs"].max()))
    return figures


def draw_machine(view: FacilityView) -> Figure:
    """The running jobs up to their time limits, and the front of the queue."""
    figure, (running, queue) = new_figure(2, 5.5, sharex=False)
    nodes = np.array([job.nodes for job in view.running[::-1]])
    hours = [job.remaining_s / HOUR_S for job in view.running[::-1]]
    running.barh(nodes.cumsum() - nodes, hours, nodes, align="edge", color=BLUE, edgecolor="white")
    running.set(ylim=(0, view.num_nodes), xlabel="Hours to the time limit", ylabel="Busy nodes")
    running.set_title(
        f"{format_duration(view.time_s)}: {view.power_w / 1e6:.3g} MW at {view.usd_per_kwh:.3g} "
        f"USD/kWh, {len(view.running):,} running, {len(view.queue):,} queued",
        loc="left",
    )
    shown = view.queue[:_MOST_QUEUED_SHOWN]
    colours = [GREEN if job.can_start else GREY for job in shown]
    queue.bar(range(len(shown)), [job.nodes for job in shown], color=colours)
    queue.axhline(view.free_nodes, color=RED, linestyle="--", linewidth=1)
    queue.set(xlim=(-1, _MOST_QUEUED_SHOWN), ylim=(0, view.num_nodes), ylabel="Nodes asked for")
    queue.set_xlabel("Queue, oldest first (green: can start; dashed: free nodes)")
    return figure


def _legend(panel: Any) -> None:
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, columnspacing=1)
