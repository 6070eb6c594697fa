"""Pictures of a cluster."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.pictures import BLUE, GREEN, ORANGE, new_figure
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.core.arrays import Array


def draw_nodes(nodes: Array, num_waiting: int) -> Figure:
    """How full each device and each node's CPU is."""
    figure, (gpu_panel, cpu_panel) = new_figure(2, height_ratios=(3, 1))
    most = max(nodes["devices"].max(), 1)
    used = 1 - nodes["share_free"][:, :most].T / WHOLE
    absent = np.arange(most)[:, None] >= nodes["devices"]
    image = gpu_panel.imshow(
        np.ma.masked_array(100 * used, absent),
        aspect="auto",
        origin="lower",
        interpolation="nearest",
        cmap="Blues",
        vmin=0,
        vmax=100,
    )
    gpu_panel.set(ylabel="GPU", facecolor="0.75")
    gpu_panel.set_title(f"Nodes, with {num_waiting:,} jobs waiting", loc="left")
    gpu_panel.grid(visible=False)
    figure.colorbar(image, ax=gpu_panel, label="allocated, %")
    edges = np.arange(len(nodes) + 1) - 0.5
    cpu_panel.stairs(100 * (1 - nodes["cpu_free"] / nodes["cpu"]), edges, fill=True, color=GREEN)
    cpu_panel.set(xlabel="node, in tie-breaking order", ylabel="CPU, %", ylim=(0, 100))
    return figure


def draw_timeline(series: pd.DataFrame) -> Figure:
    """Allocation, fragmentation and the queue over an episode."""
    figure, (gpu_panel, queue_panel) = new_figure(2, height_ratios=(2, 1))
    hours = series["time_s"] / 3600
    gpu_panel.plot(hours, series["allocation_pct"], color=BLUE, label="allocated")
    gpu_panel.plot(hours, series["fragmented_pct"], color=ORANGE, label="fragmented")
    gpu_panel.set(ylabel="% of GPUs", ylim=(0, 100))
    gpu_panel.legend(loc="center left", frameon=False)
    queue_panel.fill_between(hours, series["waiting_jobs"], color=GREEN, step="post")
    queue_panel.set(
        xlabel="hours since the first counted job", ylabel="waiting jobs", ylim=(0, None)
    )
    return figure


def draw_filling(series: pd.DataFrame) -> Figure:
    """Unallocated and fragmented GPU as demand arrives, as in the FGD paper."""
    figure, (panel,) = new_figure()
    demand = series["arrived_pct"]
    panel.plot(demand, 100 - series["allocation_pct"], color=BLUE, label="unallocated")
    panel.plot(demand, series["fragmented_pct"], color=ORANGE, label="fragmented")
    panel.set(xlabel="arrived demand, % of GPUs", ylabel="% of GPUs", ylim=(0, 30))
    panel.legend(frameon=False)
    return figure
