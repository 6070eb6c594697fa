"""The time, cost and energy of an allocation, in closed form.

A move changes one stage. It is written into the plan's draft, which `preview` evaluates without
touching the other stages and `commit` makes real.
"""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.provision.objectives import COST, ENERGY, TIME, TTFF
from rackgym.sim.provision.state import Plan, copy_items, set_group, span_of

_CEILING_GUARD = 1e-9
"""Keeps a share that is a whole number of units from being rounded up by float noise."""
HOURS_PER_S = 1 / 3600


class Load(NamedTuple):
    """What one stage adds to the workflow's totals."""

    gpus: int
    time_s: float
    first_s: float
    work_j: float
    idle_w: float
    price: float


class Outcome(NamedTuple):
    """A whole workflow's figures."""

    time_s: float
    first_s: float
    ttff_s: float
    energy_j: float
    price: float
    """Of the GPUs in use, not of whole servers."""
    gpus: int


@subkernel
def score(terms: int, outcome: Outcome, price: float, one: float = 1.0) -> float:
    """The product of the objective's terms, with cost at the given hourly price.

    For an outcome of `Floats`, `one` must be such too.
    """
    value = outcome.time_s if terms & TIME else one
    value = value * (outcome.ttff_s if terms & TTFF else one)
    value = value * (outcome.time_s * HOURS_PER_S * price if terms & COST else one)
    return value * (outcome.energy_j if terms & ENERGY else one)


@subkernel
def units_of(stage: Record, part: int, share: float) -> float:
    """The whole units that a share of a part's work comes to."""
    return float(max(1.0, np.ceil(share * stage["units"][part] - _CEILING_GUARD)))


@subkernel
def serial_s(cell: Record, part: int, units: float) -> float:
    """How long one replica would take over them."""
    return float(cell["first_latency_s"][part] + (units - 1.0) * cell["latency_s"][part])


@subkernel
def busy_s(stage: Record, cell: Record, replicas: int, share: float) -> float:
    """How long a group takes over its share of the stage's work."""
    total_s = 0.0
    for part in range(stage["num_parts"]):
        units = units_of(stage, part, share)
        total_s += serial_s(cell, part, units) / min(units, replicas)
    return total_s


@subkernel
def stage_load(stage: Record, cells: Array, groups: Array) -> Load:
    """A stage lasts as long as its slowest group; its first chunk comes from the quickest."""
    rate = 0.0
    for index in range(len(groups)):
        rate += groups[index]["replicas"] * cells[groups[index]["cell"]]["rate"]
    gpus, time_s, first_s, work_j, idle_w, price = 0, 0.0, np.inf, 0.0, 0.0, 0.0
    for index in range(len(groups)):
        cell, replicas = cells[groups[index]["cell"]], groups[index]["replicas"]
        if replicas == 0:
            continue
        group_s = busy_s(stage, cell, replicas, replicas * cell["rate"] / rate)
        opening_s = min(cell["first_s"], group_s)
        active_j = cell["first_power_w"] * opening_s + cell["power_w"] * (group_s - opening_s)
        time_s, first_s = max(time_s, group_s), min(first_s, cell["first_s"])
        gpus += groups[index]["gpus"]
        work_j += replicas * (active_j - cell["idle_w"] * group_s)
        idle_w += replicas * cell["idle_w"]
        price += replicas * cell["price"]
    return Load(gpus, time_s, first_s, work_j, idle_w, price)


@subkernel
def present(head: Record) -> Outcome:
    """The figures of the present allocation."""
    time_s, first_s = head["time_s"], head["first_s"]
    ttff_s = max(first_s, time_s - head["playback_s"])
    energy_j = head["work_j"] + head["idle_w"] * time_s
    return Outcome(time_s, first_s, ttff_s, energy_j, head["price"], head["gpus"])


@subkernel
def preview(head: Record, stage: Record, cells: Array, draft: Array) -> Outcome:
    """The figures if `stage` had the groups in `draft`."""
    return with_load(head, stage, stage_load(stage, cells, draft))


@subkernel
def with_load(head: Record, stage: Record, load: Load) -> Outcome:
    """The figures if `stage` had this load."""
    time_s = head["time_s"] - stage["time_s"] + load.time_s
    first_s = head["first_s"] - stage["first_s"] + load.first_s
    idle_w = head["idle_w"] - stage["idle_w"] + load.idle_w
    return Outcome(
        time_s,
        first_s,
        max(first_s, time_s - head["playback_s"]),
        head["work_j"] - stage["work_j"] + load.work_j + idle_w * time_s,
        head["price"] - stage["price"] + load.price,
        head["gpus"] - stage["gpus"] + load.gpus,
    )


@subkernel
def billed_gpus(pool: Record, used: int) -> float:
    """`used` GPUs, rounded up to whole servers."""
    return float(np.ceil(used / pool["server_size"]) * pool["server_size"])


@subkernel
def fingerprint(cells: Array, groups: Array) -> np.uint64:
    """What these groups add to an allocation's fingerprint."""
    total = np.uint64(0)
    for index in range(len(groups)):
        total += cells[groups[index]["cell"]]["key"] * np.uint64(groups[index]["replicas"])
    return total


@subkernel
def combine(cells: Array, groups: Array) -> int:
    """Join groups of one cell at the older one's place, drop empty ones, and count the rest."""
    count = 0
    for index in range(len(groups)):
        cell, replicas = groups[index]["cell"], groups[index]["replicas"]
        place = 0
        while place < count and groups[place]["cell"] != cell:
            place += 1
        if place < count:
            set_group(groups[place], cells, cell, groups[place]["replicas"] + replicas)
        elif replicas > 0:
            set_group(groups[count], cells, cell, replicas)
            count += 1
    return count


@subkernel
def commit(plan: Plan, stage: Record, draft: Array) -> None:
    """Give `stage` the groups in `draft`. Call `evaluate` or `refresh` next."""
    for group in plan.groups[span_of(stage)]:
        plan.replicas[group["cell"]] = 0
    stage["num_prospects"] = NONE
    kept = draft[: combine(plan.cells, draft)]
    stage["num_groups"] = copy_items(kept, plan.groups[stage["first_cell"] :])
    for group in kept:
        plan.replicas[group["cell"]] = group["replicas"]


@subkernel
def list_groups(plan: Plan) -> None:
    """Make the groups match `plan.replicas`. Call `refresh` next."""
    for stage in plan.stages:
        place = stage["first_cell"]
        for cell in range(stage["first_cell"], stage["end_cell"]):
            if plan.replicas[cell] > 0:
                set_group(plan.groups[place], plan.cells, cell, plan.replicas[cell])
                place += 1
        stage["num_groups"], stage["num_prospects"] = place - stage["first_cell"], NONE


@subkernel
def refresh(plan: Plan) -> None:
    """Evaluate the present groups from scratch."""
    for stage in plan.stages:
        evaluate(plan, stage)
    add_up(plan)


@subkernel
def evaluate(plan: Plan, stage: Record) -> None:
    """One stage's present groups. Call `add_up` next."""
    groups = plan.groups[span_of(stage)]
    load = stage_load(stage, plan.cells, groups)
    stage["fingerprint"] = fingerprint(plan.cells, groups)
    stage["gpus"], stage["time_s"], stage["first_s"] = load.gpus, load.time_s, load.first_s
    stage["work_j"], stage["idle_w"], stage["price"] = load.work_j, load.idle_w, load.price


@subkernel
def add_up(plan: Plan) -> None:
    """Sum all the stages anew, so that no rounding error builds up."""
    head = plan.head
    head["time_s"] = head["first_s"] = head["work_j"] = head["idle_w"] = head["price"] = 0.0
    head["gpus"] = head["fingerprint"] = 0
    for pool in plan.pools:
        pool["used"] = 0
    for stage in plan.stages:
        _add_stage(head, stage)
        for group in plan.groups[span_of(stage)]:
            plan.pools[group["pool"]]["used"] += group["gpus"]
    head["billed_price"] = 0.0
    for pool in plan.pools:
        head["billed_price"] += pool["price"] * billed_gpus(pool, pool["used"])
    head["score"] = score(head["terms"], present(head), head["billed_price"])


@subkernel
def _add_stage(head: Record, stage: Record) -> None:
    head["gpus"] += stage["gpus"]
    head["time_s"] += stage["time_s"]
    head["first_s"] += stage["first_s"]
    head["work_j"] += stage["work_j"]
    head["idle_w"] += stage["idle_w"]
    head["price"] += stage["price"]
    head["fingerprint"] += stage["fingerprint"]


@subkernel
def keep_if_best(plan: Plan) -> None:
    """Remember the present allocation if none so far scored as low."""
    head = plan.head
    if head["score"] < head["best_score"]:
        head["best_score"], head["best_move"] = head["score"], head["moves"]
        copy_items(plan.replicas, plan.best_replicas)
