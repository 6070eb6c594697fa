"""`--live`: a finished episode played back in the terminal."""

import time

import numpy as np
import pandas as pd
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from rackgym.sim.core.durations import format_duration
from rackgym.sim.facility.timeline import Timeline

_FRAMES_PER_S = 5
_JOBS_SHOWN = 8
_BARS = "▁▂▃▄▅▆▇█"
_HISTORY_WIDTH = 60


def play_back(timeline: Timeline, seconds: float) -> None:
    """Animate the episode. Where the output is no terminal, print its busiest moment."""
    console = Console()
    if not console.is_terminal:
        console.print(frame(timeline, int(timeline.series["power_kw"].argmax())))
        return
    last, began_s = len(timeline.time_s) - 1, time.monotonic()
    with Live(console=console, auto_refresh=False) as live:
        while (elapsed_s := time.monotonic() - began_s) < seconds:
            live.update(frame(timeline, int(last * elapsed_s / seconds)), refresh=True)
            time.sleep(1 / _FRAMES_PER_S)
        live.update(frame(timeline, last), refresh=True)


def frame(timeline: Timeline, step: int) -> Group:
    """Jobs, power and cooling at one step of the series."""
    row = timeline.series.iloc[step]
    power = {
        "IT": f"{row['power_kw']:,.0f} ± {row['power_sigma_kw']:,.0f} kW",
        "Loss": f"{row['loss_kw']:,.0f} kW ({row['loss_pct']:.1f} %)",
        "Compute": f"{row['pflops']:,.1f} PFLOP/s",
        "Busy nodes": f"{row['utilization_pct']:.1f} %",
        "Price": f"{row['usd_per_kwh']:.3f} $/kWh",
    }
    cooling = {
        "Plant": f"{row['plant_kw']:,.0f} kW",
        "PUE": f"{row['pue']:.3f}",
        "Racks": f"{row['rack_supply_c']:.1f} to {row['rack_return_c']:.1f} °C",
        "Facility": f"{row['facility_supply_c']:.1f} to {row['facility_return_c']:.1f} °C",
        "Wet-bulb": f"{row['wet_bulb_c']:.1f} °C",
    }
    gauges = Table.grid(expand=True)
    gauges.add_row(_gauge("Power", power), _gauge("Cooling", cooling))
    heading = Text(f"{_printable(timeline.system.name)}  {row['clock']}", style="bold")
    history = Text(f"IT power  {_history(timeline.series['power_kw'], step)}", style="cyan")
    return Group(heading, history, gauges, _jobs(timeline.jobs, int(row["time_s"])))


def _gauge(title: str, values: dict[str, str]) -> Panel:
    grid = Table.grid(padding=(0, 2))
    for name, value in values.items():
        grid.add_row(name, value)
    return Panel(grid, title=title, title_align="left")


def _history(power_kw: pd.Series, step: int) -> str:
    steps = np.linspace(0, len(power_kw) - 1, _HISTORY_WIDTH).astype(int)
    shares = power_kw.to_numpy()[steps[steps <= step]] / power_kw.max()
    return "".join(_BARS[round(share * (len(_BARS) - 1))] for share in shares)


def _jobs(jobs: pd.DataFrame, now_s: int) -> Panel:
    has_started = jobs["start_s"] <= now_s
    running = jobs[has_started & ~(jobs["end_s"] <= now_s)]
    queued = jobs[(jobs["submit_s"] <= now_s) & ~has_started]
    table = Table("id", "name", "user", "state", "nodes", "for", "limit", box=None, expand=True)
    queued_shown = queued.head(max(_JOBS_SHOWN // 2, _JOBS_SHOWN - len(running)))
    running_shown = running.nlargest(_JOBS_SHOWN - len(queued_shown), "nodes")
    for state, shown, since in (
        ("running", running_shown, "start_s"),
        ("queued", queued_shown, "submit_s"),
    ):
        for job in shown.to_dict("records"):
            labels = (Text(_printable(job[name])[:12]) for name in ("id", "name", "user"))
            times = format_duration(now_s - job[since]), format_duration(job["limit_s"])
            table.add_row(*labels, state, f"{job['nodes']:,}", *times)
    title = f"Jobs: {len(running):,} running, {len(queued):,} queued"
    return Panel(table, title=title, title_align="left", height=_JOBS_SHOWN + 3)


def _printable(text: str) -> str:
    """A user's text without the characters that would command the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
