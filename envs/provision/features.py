"""What a learner sees: each move's effects, scaled to be alike for all workflows and objectives."""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import (
    Outcome,
    billed_gpus,
    billed_price,
    fingerprint,
    present,
    preview,
    refresh,
    score,
)
from rackgym.sim.provision.objectives import COST, ENERGY, TIME, TTFF
from rackgym.sim.provision.state import Plan, State, gpus_in, plan_at, span_of

CANDIDATE_FEATURES = {
    "gain": "The fall in log score: the move's reward",
    "soft_gain": "That gain, squashed at 0.02",
    "merit": "Gain per GPU, with cost counted by the GPU, against the best move's",
    "net_merit": "The like, less what the GPUs that it takes could gain elsewhere",
    "time_merit": "The fall in total time per GPU, against the best move's",
    "gpus_saved": "GPUs that its fall in time is worth, less those it takes, squashed at 2",
    "first_merit": "The fall in the first chunk's time per GPU so lost, against the best move's",
    "price_change": "Relative change in the price of the GPUs in use, squashed at 0.1",
    "gpu_change": "Change in the number of GPUs, squashed at 4",
    "pool_free": "Share of its GPU type that is free afterwards",
    "server_slack": "Share of a server of that type that is then paid for and unused",
    "advantage": "How far it puts the stage on the types that suit it more than the others",
    "width": "1 - 1 / GPUs per replica",
    "efficiency": "Work per GPU at this width, over the stage's best width on this type",
    "speed": "The stage's speed on this type, over that on the fastest",
    "thrift": "Work per dollar, over the stage's best type and width",
    "stage_time": "The stage's share of the total time",
    "stage_first": "The stage's share of the first chunk's time",
    "is_new_group": "The stage has no such replica yet",
    "is_remove": "It removes a replica",
    "is_regroup": "It replaces all of the stage's groups",
    "is_recut": "It recuts the stage as one wide replica and narrow ones",
    "is_stop": "It ends the episode",
    "is_revisit": "The episode has been at the resulting allocation before",
    "beats_best": "The result scores below every allocation so far",
    "loses_best": "It stops although an earlier allocation was better",
}
CONTEXT_FEATURES = {
    "has_time": "The score has the total time as a factor",
    "has_ttff": "It has TTFF",
    "has_cost": "It has the cost",
    "has_energy": "It has the energy",
    "ttff_balance": "Above 0 if total time sets TTFF, below 0 if the first chunk does",
    "free": "Share of the budget that is free",
    "is_mixed": "The budget has several GPU types",
    "progress": "Moves so far, over the limit",
    "gap_to_best": "Log score above the best so far, squashed at 0.05",
    "moves_since_best": "Moves since that best, squashed at 8",
    "best_gain": "The best gain per GPU, squashed at 0.02",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)

_LEAST_GAIN = 1e-3
_NOISE = 1e-12
_EFFECT = record_type(  # A legal move's figures, kept until the best of each is known.
    cell=np.int32,
    kind=np.int32,
    added_gpus=np.int64,
    gain=np.float64,
    time_gain=np.float64,
    first_gain=np.float64,
    gain_per_gpu=np.float64,
    time_per_gpu=np.float64,
    first_per_gpu=np.float64,
)


class Scratch(NamedTuple):
    """Working space for `observe`."""

    effects: Array
    best: Array  # one effect, with the best of each figure
    gpu_values: Array  # by pool: the best gain from one more GPU, free or not


def new_scratch(num_candidates: int, num_pools: int) -> Scratch:
    """Enough working space for a task."""
    return Scratch(np.zeros(num_candidates, _EFFECT), np.zeros(1, _EFFECT), np.zeros(num_pools))


@kernel
def observe(
    state: State, slots: Array, scratch: Scratch, candidates: Array, context: Array, mask: Array
) -> None:
    """Fill in the zeroed observations."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    best = scratch.best[0]
    for row, slot in enumerate(slots):
        plan = plan_at(state, slot)
        best["gain_per_gpu"] = best["time_per_gpu"] = best["first_per_gpu"] = _LEAST_GAIN
        _describe_stops(plan.head, rows[row], mask[row])
        if not plan.head["finished"]:
            count = _try_moves(plan, scratch, rows[row], mask[row])
            _rank_moves(plan, scratch, count, rows[row])
        _describe_context(plan.head, best["gain_per_gpu"], contexts[row])


@kernel
def observe_trades(state: State, slots: Array, candidates: Array, mask: Array) -> None:
    """Add the moves of gridlocked slots. They change two stages, so each is made and undone."""
    rows = candidates.view(_CANDIDATE)[..., 0]
    for row, slot in enumerate(slots):
        plan = plan_at(state, slot)
        head = plan.head
        if head["finished"] or not moves.is_gridlocked(head):
            continue
        for cell in range(len(plan.cells)):
            if moves.trading_cell(plan, cell) == NONE:
                continue
            number, before = moves.move_number(cell, moves.REGROUP), head["score"]
            features, stage = rows[row, number], plan.stages[plan.cells[cell]["stage"]]
            home = plan.groups[stage["first_cell"]]["cell"]
            for is_undoing in (False, True):
                moves.trade(plan, home if is_undoing else cell)
                refresh(plan)
                if not is_undoing:
                    _describe_result(plan, before, head["score"], head["fingerprint"], features)
            features["merit"] = features["soft_gain"]
            _describe_cell(plan, cell, moves.REGROUP, features)
            mask[row, number] = 1


@subkernel
def _describe_gain(before: float, after: float, features: Record) -> None:
    gain = math.log(before / after)
    features["gain"] = clip(gain, FEATURE_LIMIT)
    features["soft_gain"] = squash(gain, 0.02)


@subkernel
def _describe_stops(head: Record, candidates: Array, mask: Array) -> None:
    mask[moves.STOP] = candidates[moves.STOP]["is_stop"] = 1
    if head["best_score"] < head["score"] * (1 - _NOISE) and not head["finished"]:
        candidates[moves.STOP]["loses_best"] = 1
        mask[moves.STOP_AT_BEST] = candidates[moves.STOP_AT_BEST]["is_stop"] = 1
        _describe_gain(head["score"], head["best_score"], candidates[moves.STOP_AT_BEST])


@subkernel
def _try_moves(plan: Plan, scratch: Scratch, candidates: Array, mask: Array) -> int:
    """Evaluate every legal move, write its own features, and return how many there are."""
    head, cells, now = plan.head, plan.cells, present(plan.head)
    scratch.gpu_values[:] = 0.0
    count = 0
    for cell in range(len(cells)):
        stage, pool = plan.stages[cells[cell]["stage"]], cells[cell]["pool"]
        free = plan.pools[pool]["budget"] - plan.pools[pool]["used"]
        for kind in range(moves.NUM_KINDS):
            # What one more GPU would gain is worth knowing even where there is none.
            is_probe = kind == moves.ADD_ONE and cells[cell]["is_narrowest"]
            size = moves.draft_move(plan, cell, kind, cells[cell]["devices"] if is_probe else free)
            if size == 0:
                continue
            draft, effect = plan.draft[:size], scratch.effects[count]
            after = preview(head, stage, cells, draft)
            _measure(head["terms"], now, after, effect, scratch.best[0])
            if kind == moves.ADD_ONE:
                scratch.gpu_values[pool] = max(scratch.gpu_values[pool], effect["gain_per_gpu"])
            if is_probe and cells[cell]["devices"] > free:
                continue
            number = moves.move_number(cell, kind)
            effect["cell"], effect["kind"], mask[number] = cell, kind, 1
            count += 1
            _describe_change(plan, stage, pool, draft, after, candidates[number])
            _describe_cell(plan, cell, kind, candidates[number])
    return count


@subkernel
def _measure(terms: int, now: Outcome, after: Outcome, effect: Record, best: Record) -> None:
    """Costs count by the GPU here, since billing by the server hides a single move's worth."""
    added = after.gpus - now.gpus
    old, new = score(terms, now, now.price), score(terms, after, after.price)
    gain = 2 * (old - new) / (old + new)  # Near the logarithm, and cheaper.
    time_gain = (now.time_s - after.time_s) / now.time_s
    effect["added_gpus"], effect["gain"], effect["time_gain"] = added, gain, time_gain
    effect["first_gain"] = (now.first_s - after.first_s) / now.first_s if terms & TTFF else 0.0
    effect["gain_per_gpu"] = _per_gpu(gain, float(added))
    effect["time_per_gpu"] = _per_gpu(time_gain, float(added))
    best["gain_per_gpu"] = max(best["gain_per_gpu"], effect["gain_per_gpu"])
    best["time_per_gpu"] = max(best["time_per_gpu"], effect["time_per_gpu"])


@subkernel
def _per_gpu(gain: float, added: float) -> float:
    """A gain for each GPU taken, or a loss for each GPU freed."""
    return gain / max(1.0, added if gain > 0 else -added)


@subkernel
def _describe_change(
    plan: Plan, stage: Record, pool_index: int, draft: Array, after: Outcome, features: Record
) -> None:
    head, old, pool = plan.head, plan.groups[span_of(stage)], plan.pools[pool_index]
    price = billed_price(plan.pools, old, draft) if head["terms"] & COST else 0.0
    key = head["fingerprint"] - fingerprint(plan.cells, old) + fingerprint(plan.cells, draft)
    _describe_result(plan, head["score"], score(head["terms"], after, price), key, features)
    used = pool["used"] - gpus_in(old, pool_index) + gpus_in(draft, pool_index)
    features["price_change"] = squash(after.price - head["price"], 0.1 * head["price"])
    features["gpu_change"] = squash(float(after.gpus - head["gpus"]), 4.0)
    features["pool_free"] = 1 - used / pool["budget"]
    features["server_slack"] = (billed_gpus(pool, used) - used) / pool["server_size"]
    features["advantage"] = squash(_advantage(plan.cells, draft) - _advantage(plan.cells, old), 0.1)


@subkernel
def _advantage(cells: Array, groups: Array) -> float:
    total = 0.0
    for index in range(len(groups)):
        total += groups[index]["gpus"] * cells[groups[index]["cell"]]["advantage"]
    return total


@subkernel
def _describe_result(
    plan: Plan, before: float, after: float, key: np.uint64, features: Record
) -> None:
    _describe_gain(before, after, features)
    features["is_revisit"] = plan.visited[moves.visited_place(plan.visited, key)] != 0
    features["beats_best"] = after < plan.head["best_score"] * (1 - _NOISE)


@subkernel
def _describe_cell(plan: Plan, index: int, kind: int, features: Record) -> None:
    cell = plan.cells[index]
    stage = plan.stages[cell["stage"]]
    features["width"] = 1 - 1 / cell["devices"]
    features["efficiency"] = cell["efficiency"]
    features["speed"] = cell["speed"]
    features["thrift"] = cell["thrift"]
    features["stage_time"] = stage["time_s"] / plan.head["time_s"]
    features["stage_first"] = stage["first_s"] / plan.head["first_s"]
    features["is_new_group"] = plan.replicas[index] == 0
    features["is_remove"] = kind == moves.REMOVE_ONE
    features["is_regroup"] = kind == moves.REGROUP
    features["is_recut"] = kind == moves.RECUT and not cell["is_narrowest"]


@subkernel
def _rank_moves(plan: Plan, scratch: Scratch, count: int, candidates: Array) -> None:
    """Write the features that compare a move with the others."""
    best, values = scratch.best[0], scratch.gpu_values
    for effect in scratch.effects[:count]:
        cell = plan.cells[effect["cell"]]
        taken = values[cell["pool"]] * effect["added_gpus"]
        if effect["kind"] == moves.REGROUP:
            for group in plan.groups[span_of(plan.stages[cell["stage"]])]:
                taken += (values[cell["pool"]] - values[group["pool"]]) * group["gpus"]
        features = candidates[moves.move_number(effect["cell"], effect["kind"])]
        features["merit"] = 2 * squash(effect["gain_per_gpu"], best["gain_per_gpu"])
        features["net_merit"] = 2 * squash(effect["gain"] - taken, best["gain_per_gpu"])
        features["time_merit"] = 2 * squash(effect["time_per_gpu"], best["time_per_gpu"])
        saved = effect["time_gain"] / best["time_per_gpu"] - effect["added_gpus"]
        features["gpus_saved"] = squash(saved, 2.0)
        effect["first_per_gpu"] = _per_gpu(effect["first_gain"], -saved)
        best["first_per_gpu"] = max(best["first_per_gpu"], effect["first_per_gpu"])
    for effect in scratch.effects[: count if plan.head["terms"] & TTFF else 0]:
        merit = 2 * squash(effect["first_per_gpu"], best["first_per_gpu"])
        candidates[moves.move_number(effect["cell"], effect["kind"])]["first_merit"] = merit


@subkernel
def _describe_context(head: Record, best_gain: float, context: Record) -> None:
    terms, now = head["terms"], present(head)
    lead_s = now.time_s - head["playback_s"] - now.first_s
    context["has_time"] = 1.0 if terms & TIME else 0.0
    context["has_ttff"] = 1.0 if terms & TTFF else 0.0
    context["has_cost"] = 1.0 if terms & COST else 0.0
    context["has_energy"] = 1.0 if terms & ENERGY else 0.0
    context["ttff_balance"] = squash(lead_s, now.first_s) if terms & TTFF else 0.0
    context["free"] = 1 - head["gpus"] / head["budget"]
    context["is_mixed"] = 1.0 if head["num_pools"] > 1 else 0.0
    context["progress"] = head["moves"] / head["max_moves"]
    context["gap_to_best"] = squash(math.log(head["score"] / head["best_score"]), 0.05)
    context["moves_since_best"] = squash(float(head["moves"] - head["best_move"]), 8.0)
    context["best_gain"] = squash(best_gain, 0.02)
