"""Pictures of the site."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from rackgym.envs.datacenter.view import SiteView
from rackgym.envs.pictures import BLUE, GREEN, ORANGE, PURPLE, RED, SKY, literal, new_figure
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.datacenter.scenario import START_H

_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
_PARTS = {
    "base_kw": ("hosts, idle GPUs", "0.8"),
    "cooling_kw": ("cooling", GREEN),
    "training_kw": ("training", ORANGE),
    "inference_kw": ("inference", SKY),
}
_MOST_LABELS = 8


def draw_present(view: SiteView) -> Figure:
    """The meter against both limits, and how much of its work each load's point does."""
    figure, (power_panel, load_panel) = new_figure(2, 5, height_ratios=(1, 2), sharex=False)
    powers_kw = [view.voltage_budget_kw, view.limit_kw, view.power_kw]
    power_panel.barh(["voltage budget", "limit", "meter"], powers_kw, color=[PURPLE, RED, BLUE])
    power_panel.set(xlabel="kW", xlim=(0, 1.25 * max(view.connection_kw, view.power_kw)))
    power_panel.set_title(_clock(view.hour), loc="left")
    for model in view.models:
        share = model.tokens_per_s[model.point] / model.tokens_per_s[model.best_point]
        load_panel.barh(literal(model.name), 100 * share * model.kept_share[model.point], color=SKY)
    for pool in view.pools:
        load_panel.barh(literal(pool.name), 100 * pool.speed[pool.point], color=ORANGE)
    load_panel.set(xlabel="tokens or speed, % of the best point's")
    return figure


def draw_day(tables: Mapping[str, pd.DataFrame], view: SiteView) -> Figure:
    """Power under its two limits, and what that took from models and pools."""
    series = tables["series"]
    has_feeder = bool(series["min_voltage_pu"].notna().any())
    heights = [4, *[1.6] * has_feeder, *[2] * bool(view.models), *[1.6, 1.6] * bool(view.pools)]
    figure, panels = new_figure(len(heights), sum(heights) / 1.2, height_ratios=heights)
    hours, (power_panel, *others) = START_H + series["time_s"] / HOUR_S, panels
    labels, colours = zip(*_PARTS.values(), strict=True)
    power_panel.stackplot(hours, series[list(_PARTS)].T, labels=labels, colors=colours, lw=0)
    power_panel.plot(hours, series["limit_kw"], color=RED, lw=1.2, label="limit")
    if has_feeder:
        power_panel.plot(
            hours, series["voltage_budget_kw"], color="0.2", lw=0.7, label="voltage budget"
        )
        voltage_panel = others.pop(0)
        voltage_panel.plot(hours, series["min_voltage_pu"], color=BLUE, lw=0.8, label="lowest")
        voltage_panel.axhline(view.band_pu[0], color=RED, ls="--", lw=1, label="band's bottom")
        _finish(voltage_panel, "voltage, pu")
    top_kw = 1.2 * max(view.connection_kw, series["power_kw"].max())
    _finish(power_panel, "kW", ylim=(0, top_kw))
    if view.models:
        _draw_models(tables["models"], hours, others.pop(0))
    if view.pools:
        _draw_pools(tables["pools"], hours, *others)
    panels[-1].set(xlabel="time of day", xlim=(hours.min(), hours.max()))
    if (span_h := hours.max() - hours.min()) > 6:
        panels[-1].xaxis.set_major_locator(MultipleLocator(3 * (1 + span_h // 24)))
    panels[-1].xaxis.set_major_formatter(lambda hour, _: _clock(hour))
    return figure


def _draw_models(models: pd.DataFrame, hours: Any, panel: Any) -> None:
    for name, rows in models.groupby("model", sort=False):
        served_pct = 100 * (1 - rows["lost_gpus"] / rows["wanted_gpus"])
        panel.plot(hours, served_pct, lw=0.8, label=literal(name))
    _finish(panel, "tokens served, %", ylim=(0, 105))


def _draw_pools(pools: pd.DataFrame, hours: Any, cap_panel: Any, queue_panel: Any) -> None:
    for name, rows in pools.groupby("pool", sort=False):
        cap_panel.step(hours, rows["cap_w"], where="post", lw=0.8, label=literal(name))
        queue_panel.plot(hours, rows["waiting_gpus"], lw=0.8, label=literal(name))
    _finish(cap_panel, "GPU cap, W", ylim=(0, None))
    _finish(queue_panel, "waiting GPUs")


def _finish(panel: Any, ylabel: str, **more: Any) -> None:
    panel.set(ylabel=ylabel, **more)
    if 0 < len(panel.get_legend_handles_labels()[1]) <= _MOST_LABELS:
        panel.legend(**_BESIDE)


def _clock(hour: float) -> str:
    return "{:02}:{:02}".format(*divmod(round(60 * hour) % (24 * 60), 60))
