"""The picture of a schedule."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rackgym.envs.pictures import GREEN, GREY, ORANGE, PURPLE, SKY, new_figure
from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE
from rackgym.sim.cluster_queue.state import ENDED, Cluster
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import HOUR_S

_CLASSES = {"up to 1 GPU": SKY, "2 to 7": GREEN, "8": ORANGE, "more": PURPLE}
_MOST_BARS = 60_000
_GOLDEN_RATIO = 0.618


def draw_timeline(cluster: Cluster) -> Figure:
    """Each job on its GPUs and each pre-emption, above the number of jobs in the cluster."""
    figure, (panel, jobs_panel) = new_figure(2, height_in=6, height_ratios=(4, 1))
    head, jobs = cluster.head, cluster.jobs[: cluster.head["next_job"]]
    if head["first_counted"] >= len(jobs):
        return figure
    first_s = jobs["submit_s"][head["first_counted"]]
    stints = cluster.stints[: head["num_stints"]]
    stints = stints[stints["end_s"] > first_s]
    which, device = np.nonzero(stints["device_bits"][:, None] >> np.arange(MAX_GPUS_PER_NODE) & 1)
    bars, edges = stints[which[:_MOST_BARS]], np.append(0, cluster.nodes["devices"].cumsum())
    row = edges[bars["node"]] + device[:_MOST_BARS]
    left, right = ((bars[name] - first_s) / HOUR_S for name in ("start_s", "end_s"))
    classes = cluster.kinds["size_class"][jobs["kind"][bars["job"]]]
    shades = 0.7 + 0.3 * (bars["job"] * _GOLDEN_RATIO % 1)  # So that neighbours differ.
    colours = to_rgba_array(list(_CLASSES.values()))[classes, :3] * shades[:, None]
    panel.add_collection(
        PolyCollection(_boxes(left, right, row), facecolors=colours, linewidths=0, rasterized=True)
    )
    cut = bars["is_cut_short"]
    panel.vlines(right[cut], row[cut], row[cut] + 1, color="black", linewidth=0.5, rasterized=True)
    is_whole = len(which) <= _MOST_BARS and head["num_stints"] < len(cluster.stints)
    last_h = max(right.max(initial=0), 1 / HOUR_S)
    panel.set(xlim=(0, last_h), ylim=(0, edges[-1]), ylabel="GPU")
    panel.set_yticks(edges[:: -(-len(edges) // 12)])
    panel.grid(visible=False)
    handles = [Patch(color=colour, label=name) for name, colour in _CLASSES.items()]
    handles += panel.plot([], [], "|", color="black", label="pre-empted or failed")
    figure.legend(handles=handles, loc="outside upper center", ncols=5, frameon=False)

    ends_s = jobs["since_s"][jobs["status"] == ENDED]
    times_s = np.linspace(0, last_h * HOUR_S, 1000) + first_s
    present = jobs["submit_s"].searchsorted(times_s) - np.sort(ends_s).searchsorted(times_s)
    jobs_panel.fill_between((times_s - first_s) / HOUR_S, present, color=GREY, linewidth=0)
    label = "hours since the first counted job" + " (later runs are left out)" * (not is_whole)
    jobs_panel.set(xlabel=label, ylabel="jobs present", ylim=(0, None))
    return figure


def _boxes(left: Array, right: Array, row: Array) -> list[Array]:
    xs, ys = np.stack([left, left, right, right], 1), row[:, None] + [0.08, 0.92, 0.92, 0.08]
    return list(np.stack([xs, ys], axis=-1))
