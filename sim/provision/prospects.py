"""What each of the env's moves would make of its stage, kept until that stage changes.

A step changes one stage, so most of a step's moves need no new evaluation.
"""

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import Load, fingerprint, stage_load
from rackgym.sim.provision.state import Plan, State, gpus_in, plan_at, prefetch_allocation, span_of


@subkernel
def prospects_of(stage: Record) -> slice:
    """Where a stage's moves stand in `Plan.prospects`."""
    first = moves.NUM_KINDS * stage["first_cell"]
    return slice(first, first + max(stage["num_prospects"], 0))


@subkernel
def load_of(prospect: Record) -> Load:
    """The stage's, after the move."""
    return Load(
        prospect["gpus"],
        prospect["time_s"],
        prospect["first_s"],
        prospect["work_j"],
        prospect["idle_w"],
        prospect["price"],
    )


@subkernel
def prefetch_plan(state: State, slot: int) -> None:
    """Ask for what the slot's prospects are about to need."""
    plan = plan_at(state, slot)
    prefetch_allocation(state, slot)
    for stage in plan.stages:
        span = prospects_of(stage)
        if stage["num_prospects"] == NONE:  # They will be written anew.
            span = slice(span.start, moves.NUM_KINDS * stage["end_cell"])
        prefetch(plan.prospects[span])
        prefetch(plan.added_gpus[span])


@subkernel
def update_prospects(plan: Plan, stage: Record, wanted: Array) -> int:
    """Update the stage's legal moves and probes, list them in `wanted`, and count them."""
    if stage["num_prospects"] == NONE:
        _list_moves(plan, stage)
    span, count = prospects_of(stage), 0
    for offset, prospect in enumerate(plan.prospects[span]):
        pool = plan.pools[prospect["pool"]]
        spare = max(pool["budget"] - pool["used"], prospect["is_probe"] * prospect["needed"])
        is_wanted = prospect["needed"] <= spare
        is_stale = (spare < prospect["least_spare"]) | (spare > prospect["most_spare"])
        if is_wanted & is_stale:  # Each alone is hard to predict; both together are rare.
            _work_out(plan, stage, span.start + offset, spare)
        wanted[count] = span.start + offset
        count += is_wanted
    return count


@subkernel
def _list_moves(plan: Plan, stage: Record) -> None:
    """Those that enough spare GPUs would make legal."""
    count, first = 0, moves.NUM_KINDS * stage["first_cell"]
    for cell in range(stage["first_cell"], stage["end_cell"]):
        held = gpus_in(plan.groups[span_of(stage)], plan.cells[cell]["pool"])
        for kind in range(moves.NUM_KINDS):
            needed = moves.spare_needed(plan, stage, cell, kind, held)
            if needed != moves.UNLIMITED:
                prospect = plan.prospects[first + count]
                prospect["cell"], prospect["kind"], prospect["needed"] = cell, kind, needed
                prospect["pool"], prospect["most_spare"] = plan.cells[cell]["pool"], NONE
                prospect["is_probe"] = kind == moves.ADD_ONE and plan.cells[cell]["is_narrowest"]
                count += 1
    stage["num_prospects"] = count


@subkernel
def _work_out(plan: Plan, stage: Record, index: int, spare: int) -> None:
    prospect, cells = plan.prospects[index], plan.cells
    size = moves.draft_move(plan, int(prospect["cell"]), int(prospect["kind"]), spare)
    old, new, added = plan.groups[span_of(stage)], plan.draft[:size], plan.added_gpus[index]
    load = stage_load(stage, cells, new)
    prospect["gpus"], prospect["time_s"], prospect["first_s"] = load.gpus, load.time_s, load.first_s
    prospect["work_j"], prospect["idle_w"], prospect["price"] = load.work_j, load.idle_w, load.price
    prospect["fingerprint"] = fingerprint(cells, new) - fingerprint(cells, old)
    prospect["advantage"] = _advantage(cells, new) - _advantage(cells, old)
    for pool in range(len(plan.pools)):
        added[pool] = gpus_in(new, pool) - gpus_in(old, pool)
    prospect["least_spare"], prospect["most_spare"] = added[prospect["pool"]], moves.UNLIMITED
    devices = cells[prospect["cell"]]["devices"]
    if prospect["kind"] == moves.REGROUP and load.gpus + devices <= stage["gpus"]:
        prospect["most_spare"] = prospect["least_spare"] + devices - 1  # Then one more could fit.


@subkernel
def _advantage(cells: Array, groups: Array) -> float:
    total = 0.0
    for index in range(len(groups)):
        total += groups[index]["gpus"] * cells[groups[index]["cell"]]["advantage"]
    return total
