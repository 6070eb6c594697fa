"""The best that a stage could do anywhere in a range of replicas, so that a search can skip it."""

import numpy as np

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.provision.model import Load, serial_s, units_of


@subkernel
def least_load(stage: Record, cells: Array, groups: Array, varied: int, fewer: int) -> Load:
    """No figure of `stage_load` is lower if cell `varied` loses up to `fewer` replicas."""
    most_rate = least_rate = 0.0
    for group in groups:
        rate = cells[group["cell"]]["rate"]
        most_rate += group["replicas"] * rate
        least_rate += (group["replicas"] - fewer * (group["cell"] == varied)) * rate
    gpus, time_s, first_s, work_j, idle_w, price = 0, 0.0, np.inf, 0.0, 0.0, 0.0
    for group in groups:
        cell, most = cells[group["cell"]], group["replicas"]
        fewest = most - fewer * (group["cell"] == varied)
        shares = fewest * cell["rate"] / least_rate, most * cell["rate"] / most_rate
        group_s, replica_s = _least_times_s(stage, cell, fewest, most, min(shares), max(shares))
        time_s, first_s = max(time_s, group_s), min(first_s, cell["first_s"])
        gpus += fewest * cell["devices"]
        work_j += _least_work_j(cell, most, replica_s)
        idle_w += fewest * cell["idle_w"]
        price += fewest * cell["price"]
    return Load(gpus, time_s, first_s, work_j, idle_w, price)


@subkernel
def _least_times_s(
    stage: Record, cell: Record, fewest: int, most: int, least_share: float, most_share: float
) -> tuple[float, float]:
    """The least `busy_s` of a group, and the least that it comes to for all its replicas."""
    group_s = replica_s = 0.0
    for part in range(stage["num_parts"]):
        units = units_of(stage, part, least_share)
        work_s = serial_s(cell, part, units)
        part_s = work_s / min(units_of(stage, part, most_share), most)
        part_s = max(part_s, min(cell["first_latency_s"][part], cell["latency_s"][part]))
        group_s += part_s
        replica_s += max(work_s, fewest * part_s)
    return group_s, replica_s


@subkernel
def _least_work_j(cell: Record, most: int, replica_s: float) -> float:
    if cell["power_w"] < cell["idle_w"]:
        return -np.inf
    opening_j = min(cell["first_power_w"] - cell["power_w"], 0.0) * most * cell["first_s"]
    return float((cell["power_w"] - cell["idle_w"]) * replica_s + opening_j)
