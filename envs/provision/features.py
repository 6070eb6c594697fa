"""What a learner sees: each move's effects, scaled to be alike for all workflows and objectives."""

import math

from rackgym.envs.provision import blocks
from rackgym.envs.provision.blocks import Scratch, score_to_beat
from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.lanes import LANES
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import present, refresh
from rackgym.sim.provision.objectives import COST, ENERGY, TIME, TTFF
from rackgym.sim.provision.prospects import prefetch_plan, update_prospects
from rackgym.sim.provision.state import Plan, State, plan_at

CANDIDATE_FEATURES = {
    "gain": "ln(score before / score after): the move's reward",
    "soft_gain": "`gain`, squashed at 0.02",
    "merit": "The move's gain per GPU beside the best move's: 2 g / (abs(g) + max(the best g, "
    "0.001)). g is `gain` with cost counted by the GPU; it is divided by the GPUs taken if "
    "positive, and otherwise by the GPUs freed",
    "net_merit": "As `merit`, with the move's whole gain in place of its g, less what the GPUs "
    "that it takes would gain in the best added replica of their type",
    "time_merit": "As `merit`, with the relative fall in total time in place of the gain",
    "gpus_saved": "Its relative fall in total time over the best fall per GPU, less the GPUs that "
    "it takes; squashed at 2",
    "first_merit": "As `merit`, with the relative fall in the first chunk's time in place of the "
    "gain, and minus the GPUs of `gpus_saved` as those taken",
    "price_change": "Relative change in the price of the GPUs in use, squashed at 0.1",
    "gpu_change": "Change in the number of GPUs, squashed at 4",
    "pool_free": "Share of its GPU type that is free afterwards",
    "server_slack": "Share of a server of that type that is then paid for and unused",
    "advantage": "Whether the move gives the stage a type that suits it better than it suits the "
    "others: the change in the sum of a over the stage's GPUs, squashed at 0.1. a is ln(the "
    "workflow's least GPU time on that type over the stage's), less its mean over the types",
    "width": "1 - 1 / GPUs per replica",
    "efficiency": "Work per GPU at this width, over the stage's best width on this type",
    "speed": "The stage's speed on this type, over that on the fastest",
    "thrift": "Work per dollar, over the stage's best type and width",
    "stage_time": "The stage's share of the total time",
    "stage_first": "The stage's share of the first chunk's time",
    "is_new_group": "1 if the stage has no such replica yet",
    "is_remove": "1 if it removes a replica",
    "is_regroup": "1 if it replaces all of the stage's groups",
    "is_recut": "1 if it recuts the stage as one wide replica and narrow ones",
    "is_stop": "1 if it ends the episode",
    "is_revisit": "1 if the episode has been at the resulting allocation before",
    "beats_best": "1 if the result scores below every allocation so far",
    "loses_best": "1 if it stops although an earlier allocation was better",
}
CONTEXT_FEATURES = {
    "has_time": "1 if the total time is a factor of the score",
    "has_ttff": "1 if the time to first frame (TTFF) is a factor of the score",
    "has_cost": "1 if the cost is a factor of the score",
    "has_energy": "1 if the energy is a factor of the score",
    "ttff_balance": "Above 0 if total time sets TTFF, below 0 if the first chunk does",
    "free": "Share of the budget that is free",
    "is_mixed": "1 if the budget has several GPU types",
    "progress": "Moves so far, over the limit",
    "gap_to_best": "Log score above the best so far, squashed at 0.05",
    "moves_since_best": "Moves since the best allocation so far, squashed at 8",
    "best_gain": "The best gain per GPU, squashed at 0.02",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)
_NOISE = 1e-12


@kernel
def observe(
    state: State, scratch: Scratch, slots: Array, candidates: Array, context: Array, mask: Array
) -> None:
    """Fill in the zeroed observations."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    for row, slot in enumerate(slots):
        plan, best_gain = plan_at(state, slot), blocks.LEAST_GAIN
        _describe_stops(plan.head, rows[row], mask[row])
        if not plan.head["finished"]:
            count = _enter_moves(plan, scratch, rows[row])
            if row + 1 < len(slots):
                prefetch(plan.visited)
                prefetch_plan(state, slots[row + 1])
            best_gain = blocks.work_out_features(plan, scratch, count)
            _describe_moves(plan, scratch, count, rows[row], mask[row])
        _describe_context(plan.head, best_gain, contexts[row])


@kernel
def observe_with_trades(
    state: State, scratch: Scratch, slots: Array, candidates: Array, context: Array, mask: Array
) -> None:
    """Also the moves of gridlocked slots. They change two stages, so each is made and undone."""
    observe(state, scratch, slots, candidates, context, mask)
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
                    _describe_gain(before, head["score"], features)
                    features["beats_best"] = head["score"] < score_to_beat(head)
                    features["is_revisit"] = moves.was_visited(plan, head["fingerprint"])
            features["merit"] = features["soft_gain"]
            _describe_cell(plan, cell, moves.REGROUP, features)
            mask[row, number] = 1


@subkernel
def _describe_gain(before: float, after: float, features: Record) -> None:
    gain = math.log(before / after)
    features["gain"] = clip(gain, FEATURE_LIMIT)
    features["soft_gain"] = squash(gain, blocks.HALF_SOFT_GAIN)


@subkernel
def _describe_stops(head: Record, candidates: Array, mask: Array) -> None:
    mask[moves.STOP] = candidates[moves.STOP]["is_stop"] = 1
    if head["best_score"] < head["score"] * (1 - _NOISE) and not head["finished"]:
        candidates[moves.STOP]["loses_best"] = 1
        mask[moves.STOP_AT_BEST] = candidates[moves.STOP_AT_BEST]["is_stop"] = 1
        _describe_gain(head["score"], head["best_score"], candidates[moves.STOP_AT_BEST])


@subkernel
def _enter_moves(plan: Plan, scratch: Scratch, candidates: Array) -> int:
    """Put the legal moves and the probes into the blocks, and return how many there are."""
    count = 0
    for stage in plan.stages:
        for index in scratch.wanted[: update_prospects(plan, stage, scratch.wanted)]:
            blocks.enter_move(plan, stage, index, scratch.blocks[count // LANES], count % LANES)
            number = moves.move_number(plan.prospects[index]["cell"], plan.prospects[index]["kind"])
            prefetch(candidates[number : number + 1])
            count += 1
    return count


@subkernel
def _describe_moves(
    plan: Plan, scratch: Scratch, count: int, candidates: Array, mask: Array
) -> None:
    for index in range(count):
        block, lane = scratch.blocks[index // LANES], index % LANES
        if block["is_legal"][lane]:
            move = plan.prospects[block["prospect"][lane]]
            number = moves.move_number(move["cell"], move["kind"])
            mask[number], features = 1, candidates[number]
            blocks.copy_features(block, lane, features)
            _describe_cell(plan, move["cell"], move["kind"], features)
            fingerprint = plan.head["fingerprint"] + move["fingerprint"]
            features["is_revisit"] = moves.was_visited(plan, fingerprint)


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
