"""From measured watts to a log's samples. What no node could draw is not believed."""

from dataclasses import replace

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility import power
from rackgym.sim.facility.system import System
from rackgym.sim.facility.trace import Log, new_samples

LEAST_NODE_W = 10
ANY_NODE_MOST_W = 25_000
"""Well above a server with eight of the largest GPUs."""
_MOST_OF_PEAK = 2


def most_node_w(system: System) -> float:
    """The highest reading that a node of this system could give."""
    return float(_MOST_OF_PEAK * power.node_w(system, 1.0, 1.0))


def refuse_other_units(name: str, readings_w: Array, system: System) -> None:
    """A few absurd readings are a meter's faults. If most are, they are not watts."""
    known_w = readings_w[readings_w > 0]
    if known_w.size and not LEAST_NODE_W <= (usual_w := np.median(known_w)) <= most_node_w(system):
        raise UserError(
            f"{name} has a usual reading of {usual_w:,.4g} W a node, and a node of {system.name} "
            f"draws {power.node_w(system, 0, 0):,.0f} to {power.node_w(system, 1, 1):,.0f} W; "
            "give power in watts, not energy, or describe the nodes with system"
        )


def with_readings(
    log: Log, counts: Array, most_w: float, node_w: Array, cpu_w: Array, gpu_w: Array
) -> Log:
    """The log with `counts` samples for each job, from what one of its nodes drew; NaN if unread.

    CPU and GPU readings give utilisations. Without them the node's reading is taken as it is.
    """
    system = log.system
    has_node = (node_w >= LEAST_NODE_W) & (node_w <= most_w)
    parts_w = cpu_w + gpu_w
    has_parts = (cpu_w >= 0) & (gpu_w >= 0) & (parts_w >= LEAST_NODE_W) & (parts_w <= most_w)
    is_absurd = (~has_node & ~np.isnan(node_w)) | (~has_parts & ~np.isnan(parts_w))
    idle_w, full_w = power.node_w(system, 0, 0), power.node_w(system, 1, 1)
    overall = power.share_of_range(node_w, idle_w, full_w)
    utils = (
        np.where(has_parts, each, overall) for each in power.utilisations(system, cpu_w, gpu_w)
    )
    samples = new_samples(next(utils), next(utils), np.where(has_node, node_w, np.nan), ~has_parts)
    sources, is_kept = _stand_ins(has_node | has_parts, counts)
    modelled = samples[has_parts]
    is_clipped = (modelled["cpu_util"] % 1 == 0) | (modelled["gpu_util"] % 1 == 0)
    notes = {
        f"Ignored {{}} power readings outside {LEAST_NODE_W} to {most_w:,.0f} W a node.": is_absurd,
        "{} power samples have no usable reading, and repeat their neighbour.": (
            ~has_node & ~has_parts & np.repeat(is_kept, counts)
        ),
        "{} power samples reach the limits of the model's CPUs or GPUs, and are held there.": (
            is_clipped
        ),
        "{} power samples have only the node's reading, which is taken as measured.": (
            has_node & ~has_parts
        ),
        f"{{}} of those lie outside the {idle_w:,.0f} to {full_w:,.0f} W of a {system.name} node, "
        "which idle nodes follow; describe yours with system.": (
            has_node & ~has_parts & ((node_w < idle_w) | (node_w > full_w))
        ),
    }
    counts = counts * is_kept
    jobs = log.jobs.assign(first_sample=np.cumsum(counts) - counts, num_samples=counts)
    return replace(log, jobs=jobs, samples=samples[sources]).noting(notes)


def _stand_ins(is_usable: Array, counts: Array) -> tuple[Array, Array]:
    """For each sample of the jobs that have a usable one: itself, or a usable one of its job."""
    usable, ends = np.flatnonzero(is_usable), np.cumsum(counts)
    firsts = np.searchsorted(usable, ends - counts)
    is_kept = firsts < np.searchsorted(usable, ends)
    latest = np.maximum(np.cumsum(is_usable) - 1, np.repeat(firsts, counts))
    return usable[latest[np.repeat(is_kept, counts)]], is_kept
