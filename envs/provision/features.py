"""What a learner sees: each move's effects, scaled to be alike for all workflows and objectives."""

import math

import numpy as np

from rackgym.envs.provision import blocks
from rackgym.envs.provision.blocks import NOISE, Scratch
from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.prefetch import prefetch
from rackgym.sim.core.zeroing import zero
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.model import present, refresh
from rackgym.sim.provision.objectives import COST, ENERGY, TIME, TTFF
from rackgym.sim.provision.prospects import note_move, prefetch_prospects, update_prospects
from rackgym.sim.provision.state import Plan, State, plan_at, prefetch_totals
from rackgym.sim.provision.visits import was_visited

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


@kernel
def observe(
    state: State,
    scratch: Scratch,
    legal_only: bool,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Fill in the zeroed masks and contexts. Unless `legal_only`, masked rows are zeroed too.

    A large batch outgrows the cache, so the next slot's memory is asked for, a little at a time.
    """
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    for row, slot in enumerate(slots):
        plan, best_gain = plan_at(state, slot), blocks.LEAST_GAIN
        following = slots[row + 1 : row + 2]
        for other in following:
            prefetch_totals(state, other)
        zero(rows[row][: moves.NUM_STOPS if legal_only else rows.shape[1]].view(np.float32))
        _describe_stops(plan.head, rows[row], mask[row])
        if not plan.head["finished"]:
            legal, wanted = update_prospects(plan, scratch.lists)
            _enter_moves(plan, scratch, wanted)
            for other in following:
                prefetch_prospects(state, other)
            best_gain = blocks.work_out_features(plan, scratch, legal, wanted, candidates[row])
            upcoming = rows[row + len(following)][: 0 if legal_only else rows.shape[1]]
            _describe_moves(plan, scratch, legal, rows[row], mask[row], upcoming)
        _describe_context(plan.head, best_gain, contexts[row])


@kernel
def observe_with_trades(
    state: State,
    scratch: Scratch,
    legal_only: bool,
    slots: Array,
    candidates: Array,
    context: Array,
    mask: Array,
) -> None:
    """Also the moves of gridlocked slots. They change two stages, so each is made and undone."""
    observe(state, scratch, legal_only, slots, candidates, context, mask)
    rows = candidates.view(_CANDIDATE)[..., 0]
    for row, slot in enumerate(slots):
        plan = plan_at(state, slot)
        head = plan.head
        if head["finished"] or not moves.is_gridlocked(head):
            continue
        _share_out(plan, scratch.stage_shares)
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
                    features["beats_best"] = head["score"] < _score_to_beat(head)
                    features["is_revisit"] = was_visited(plan, head["fingerprint"])
            features["merit"] = features["soft_gain"]
            note_move(plan, cell, moves.REGROUP, scratch.trade[0])
            _describe_move(scratch.trade[0], scratch.stage_shares, features)
            mask[row, number] = 1


@subkernel
def _describe_gain(before: float, after: float, features: Record) -> None:
    gain = math.log(before / after)
    features["gain"] = clip(gain, FEATURE_LIMIT)
    features["soft_gain"] = squash(gain, blocks.HALF_SOFT_GAIN)


@subkernel
def _describe_stops(head: Record, candidates: Array, mask: Array) -> None:
    mask[moves.STOP] = candidates[moves.STOP]["is_stop"] = 1
    if head["best_score"] < head["score"] * (1 - NOISE) and not head["finished"]:
        candidates[moves.STOP]["loses_best"] = 1
        mask[moves.STOP_AT_BEST] = candidates[moves.STOP_AT_BEST]["is_stop"] = 1
        _describe_gain(head["score"], head["best_score"], candidates[moves.STOP_AT_BEST])


@subkernel
def _score_to_beat(head: Record) -> float:
    """Anything lower is a new best."""
    return float(head["best_score"] * (1 - NOISE))


@subkernel
def _enter_moves(plan: Plan, scratch: Scratch, count: int) -> None:
    for place in range(count):
        move = plan.prospects[scratch.lists.wanted[place]]
        number = moves.move_number(move["cell"], move["kind"])
        scratch.stages[place], scratch.numbers[place] = move["stage"], number


@subkernel
def _describe_moves(
    plan: Plan, scratch: Scratch, count: int, candidates: Array, mask: Array, upcoming: Array
) -> None:
    """The features that take no arithmetic. Meanwhile, ask for the `upcoming` rows."""
    _share_out(plan, scratch.stage_shares)
    to_beat, present_fingerprint = _score_to_beat(plan.head), plan.head["fingerprint"]
    each = len(upcoming) // max(count, 1)
    for place in range(count):
        prefetch(upcoming[each * place : each * (place + 1)])
        move, number = plan.prospects[scratch.lists.wanted[place]], scratch.numbers[place]
        mask[number], features = 1, candidates[number]
        _describe_move(move, scratch.stage_shares, features)
        features["is_revisit"] = was_visited(plan, present_fingerprint + move["fingerprint"])
        features["beats_best"] = scratch.scores[place] < to_beat
        features["is_stop"] = features["loses_best"] = 0


@subkernel
def _share_out(plan: Plan, shares: Array) -> None:
    for index, stage in enumerate(plan.stages):
        shares[index, 0] = stage["time_s"] / plan.head["time_s"]
        shares[index, 1] = stage["first_s"] / plan.head["first_s"]


@subkernel
def _describe_move(move: Record, stage_shares: Array, features: Record) -> None:
    features["width"], features["efficiency"] = move["width"], move["efficiency"]
    features["speed"], features["thrift"] = move["speed"], move["thrift"]
    features["stage_time"] = stage_shares[move["stage"], 0]
    features["stage_first"] = stage_shares[move["stage"], 1]
    features["is_new_group"], features["is_recut"] = move["is_new_group"], move["is_recut"]
    features["is_remove"] = move["kind"] == moves.REMOVE_ONE
    features["is_regroup"] = move["kind"] == moves.REGROUP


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
