"""What each of the env's moves would make of its stage, kept until that stage changes.

A step changes one stage, so most of a step's moves need no new evaluation.
"""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import stage_load
from rackgym.sim.provision.state import Plan, State, copy_items, plan_at, span_of


class Lists(NamedTuple):
    """Room for indices of `Plan.prospects`."""

    wanted: Array  # the legal moves, then the probes
    probes: Array
    stale: Array
    free_gpus: Array  # by pool
    held_gpus: Array  # by one stage


@subkernel
def prospects_of(stage: Record) -> slice:
    """Where a stage's moves stand in `Plan.prospects`."""
    first = moves.NUM_KINDS * stage["first_cell"]
    return slice(first, first + max(stage["num_prospects"], 0))


@subkernel
def prefetch_prospects(state: State, slot: int) -> None:
    """Ask for what the slot's prospects are about to need."""
    plan = plan_at(state, slot)
    prefetch(plan.visited_marks)
    for stage in plan.stages:
        span, first, end = prospects_of(stage), stage["first_cell"], stage["end_cell"]
        if stage["num_prospects"] == NONE:  # They will be written anew.
            span = slice(span.start, moves.NUM_KINDS * end)
            prefetch(plan.cells[first:end])
            prefetch(plan.replicas[first:end])
        prefetch(plan.groups[span_of(stage)])
        prefetch(plan.prospects[span])
        prefetch(plan.added_gpus[span])


@subkernel
def update_prospects(plan: Plan, lists: Lists) -> tuple[int, int]:
    """Update and list the wanted moves. Count the legal ones, and all."""
    for number, pool in enumerate(plan.pools):
        lists.free_gpus[number] = pool["budget"] - pool["used"]
    legal, probes = 0, 0
    for stage in plan.stages:
        if stage["num_prospects"] == NONE:
            _list_moves(plan, stage, lists.held_gpus)
        first, stale = prospects_of(stage).start, 0
        # With no branch, which the processor could not guess.
        for offset, prospect in enumerate(plan.prospects[prospects_of(stage)]):
            is_legal = prospect["needed"] <= lists.free_gpus[np.uint16(prospect["pool"])]
            is_wanted, spare = is_legal | prospect["is_probe"], _spare_for(prospect, lists)
            is_stale = (spare < prospect["least_spare"]) | (spare > prospect["most_spare"])
            lists.wanted[np.uint64(legal)] = lists.probes[np.uint64(probes)] = first + offset
            lists.stale[np.uint64(stale)] = first + offset
            legal, probes = legal + is_legal, probes + (is_wanted ^ is_legal)
            stale += is_wanted & is_stale
        if stale:
            before = _tally(plan.cells, plan.groups[span_of(stage)], lists.held_gpus)
            for index in lists.stale[:stale]:
                _work_out(plan, stage, index, before, lists)
    return legal, legal + copy_items(lists.probes[:probes], lists.wanted[legal:])


@subkernel
def note_move(plan: Plan, index: int, kind: int, prospect: Record) -> None:
    """What a move is, so that describing it takes no look at its cell."""
    cell = plan.cells[index]
    prospect["cell"], prospect["kind"] = index, kind
    prospect["stage"], prospect["pool"] = cell["stage"], cell["pool"]
    prospect["is_probe"] = (kind == moves.ADD_ONE) & cell["is_narrowest"]
    prospect["is_recut"] = (kind == moves.RECUT) & (not cell["is_narrowest"])
    prospect["is_new_group"] = plan.replicas[index] == 0
    prospect["width"], prospect["efficiency"] = cell["width"], cell["efficiency"]
    prospect["speed"], prospect["thrift"] = cell["speed"], cell["thrift"]


@subkernel
def _spare_for(prospect: Record, lists: Lists) -> int:
    """A probe is given what it needs."""
    return int(max(lists.free_gpus[np.uint16(prospect["pool"])], prospect["needed"]))


@subkernel
def _list_moves(plan: Plan, stage: Record, held_gpus: Array) -> None:
    """Those that enough spare GPUs would make legal."""
    count, first = 0, moves.NUM_KINDS * stage["first_cell"]
    _tally(plan.cells, plan.groups[span_of(stage)], held_gpus)
    for cell in range(stage["first_cell"], stage["end_cell"]):
        held = int(held_gpus[plan.cells[cell]["pool"]])
        for kind in range(moves.NUM_KINDS):
            needed = moves.spare_needed(plan, stage, cell, kind, held)
            if needed != moves.UNLIMITED:
                prospect = plan.prospects[first + count]
                note_move(plan, cell, kind, prospect)
                prospect["needed"], prospect["most_spare"] = needed, NONE
                count += 1
    stage["num_prospects"] = count


@subkernel
def _work_out(
    plan: Plan, stage: Record, index: int, before: tuple[np.uint64, float], lists: Lists
) -> None:
    """`before` and `lists.held_gpus` are the `_tally` of the stage as it is."""
    prospect, cells, added = plan.prospects[index], plan.cells, plan.added_gpus[index]
    cell, kind = int(prospect["cell"]), int(prospect["kind"])
    groups = plan.draft[: moves.draft_move(plan, cell, kind, _spare_for(prospect, lists))]
    load, after = stage_load(stage, cells, groups), _tally(cells, groups, added)
    prospect["added_gpus"] = load.gpus - stage["gpus"]
    prospect["time_s"], prospect["first_s"] = load.time_s, load.first_s
    prospect["work_j"], prospect["idle_w"], prospect["price"] = load.work_j, load.idle_w, load.price
    prospect["fingerprint"], prospect["advantage"] = after[0] - before[0], after[1] - before[1]
    for pool in range(len(plan.pools)):
        added[pool] -= lists.held_gpus[pool]
    prospect["least_spare"], prospect["most_spare"] = added[prospect["pool"]], moves.UNLIMITED
    devices = cells[prospect["cell"]]["devices"]
    if prospect["kind"] == moves.REGROUP and load.gpus + devices <= stage["gpus"]:
        prospect["most_spare"] = prospect["least_spare"] + devices - 1  # Then one more could fit.


@subkernel
def _tally(cells: Array, groups: Array, gpus: Array) -> tuple[np.uint64, float]:
    """The groups' fingerprint and advantage. Writes their `gpus` by pool."""
    key, advantage = np.uint64(0), 0.0
    gpus.fill(0)
    for index in range(len(groups)):
        group, cell = groups[index], cells[groups[index]["cell"]]
        key += cell["key"] * np.uint64(group["replicas"])
        advantage += group["gpus"] * cell["advantage"]
        gpus[group["pool"]] += group["gpus"]
    return key, advantage
