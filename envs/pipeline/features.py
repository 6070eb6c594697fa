"""What a learner sees. Times are expected ones, in units of one rank's F plus B."""

from rackgym.envs.scaling import clip
from rackgym.envs.task import FEATURE_LIMIT, feature_record
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.pipeline.dynamics import TOLERANCE, first_in_lane, home_work
from rackgym.sim.pipeline.ops import ENCODER, GENERATOR, LLM, VB, B, F
from rackgym.sim.pipeline.state import (
    FIRST_LLM_LANE,
    HEAVIEST,
    LIGHTEST,
    NEXT_IN_LINE,
    WAIT,
    Pipeline,
    State,
    pipeline_at,
)

CANDIDATE_FEATURES = {
    "is_wait": "1 if it starts nothing until another op ends",
    "is_admission": "1 if it admits a new microbatch, by starting its first op",
    "is_lightest": "1 if it admits the lightest microbatch that is left",
    "is_heaviest": "1 if it admits the heaviest microbatch that is left",
    "is_forward": "1 for an LLM forward",
    "is_backward": "1 for an LLM backward",
    "is_encoder_backward": "1 for an encoder backward",
    "is_generator": "1 for a generator op",
    "duration": "The op's expected time, in units of one rank's F plus B",
    "memory_change": "The memory that it allocates, or minus what it frees",
    "overrun": "How long it would keep the rank's next other LLM op waiting, in the units of "
    "`duration`. That op is taken to be ready within 2 such units",
    "receiver_backlog": "Running and ready work on the rank that takes its result, in the units "
    "of `duration`",
    "overload": "For an admission, `rank_overload` with the new microbatch's work, in the units "
    "of `duration`; else 0",
    "age": "Microbatches admitted after this one, per rank",
    "crowds_llm": "1 for an encoder forward that would leave `spare_memory` negative; -1 for an "
    "encoder backward while it is negative",
}
CONTEXT_FEATURES = {
    "position": "The deciding rank's place in the pipeline, from 0 to 1",
    "is_first": "1 for the first rank",
    "is_last": "1 for the last rank",
    "memory_free": "The memory that the rank has left under the cap, up to 8",
    "live": "Its LLM forwards that await their backward, per stage",
    "forwards_done": "Its LLM forwards so far, per stage, up to 2",
    "backwards_left": "Its LLM backwards to come, per stage, up to 4",
    "to_admit": "Microbatches not yet admitted, per rank, up to 4",
    "awaiting_llm": "Admitted microbatches before their first LLM op, per rank",
    "next_forward_in": "Time until the rank's next LLM forward can be ready, up to 2",
    "next_backward_in": "Time until the rank's next LLM backward can be ready, up to 2",
    "can_forward": "1 if an LLM forward is legal now",
    "ready_work": "Its ready work that other ops wait for",
    "ready_encoder_work": "Its ready encoder backwards",
    "rank_overload": "How much later than the average rank its committed work ends",
    "upstream_backlog": "Running and ready work on the rank before",
    "downstream_backlog": "Running and ready work on the rank after",
    "lightest_work": "Encoder and generator time of the lightest microbatch left",
    "heaviest_work": "Encoder and generator time of the heaviest microbatch left",
    "spare_memory": "The cap, less the rank's encoder memory and what a full pipeline needs on it",
}
_CANDIDATE, _CONTEXT = feature_record(CANDIDATE_FEATURES), feature_record(CONTEXT_FEATURES)
_HORIZON = 2.0


@kernel
def observe(state: State, slots: Array, candidates: Array, context: Array, masks: Array) -> None:
    """Write each slot's observation into the zeroed arrays."""
    rows, contexts = candidates.view(_CANDIDATE)[..., 0], context.view(_CONTEXT)[..., 0]
    for row, slot in enumerate(slots):
        pipe = pipeline_at(state, slot)
        masks[row, WAIT] = pipe.head["finished"] or pipe.offers[WAIT] != NONE
        rows[row, WAIT]["is_wait"] = 1.0
        if pipe.head["finished"]:
            continue
        forward_in, backward_in = _next_op_in(pipe, F), _next_op_in(pipe, B)
        can_forward = False
        for lane in range(NEXT_IN_LINE, len(pipe.offers)):
            if pipe.offers[lane] != NONE:
                masks[row, lane] = 1
                _describe_op(pipe, lane, forward_in, backward_in, rows[row, lane])
                can_forward |= pipe.links[pipe.microbatches[pipe.offers[lane]]["link"]]["kind"] == F
        _describe_rank(pipe, forward_in, backward_in, can_forward, contexts[row])


@subkernel
def _describe_op(
    pipe: Pipeline, lane: int, forward_in: float, backward_in: float, out: Record
) -> None:
    head, microbatch = pipe.head, pipe.offers[lane]
    each, weights = pipe.microbatches[microbatch], pipe.weights[microbatch]
    link, scale = pipe.links[each["link"]], 1 / head["time_unit"]
    kind, is_new, duration = link["kind"], each["place"] == NONE, scale * each["expected"]
    size = link["memory"] * weights[link["part"]]
    gap = min(_HORIZON if kind == F else forward_in, _HORIZON if kind == B else backward_in)
    out["is_admission"] = is_new
    out["is_lightest"] = lane == LIGHTEST
    out["is_heaviest"] = lane == HEAVIEST
    out["is_forward"] = kind == F
    out["is_backward"] = kind == B
    out["is_encoder_backward"] = kind == VB
    out["is_generator"] = link["part"] == GENERATOR
    out["duration"] = _bounded(duration)
    out["memory_change"] = _bounded(size)
    out["overrun"] = _bounded(max(duration - gap, 0.0))
    if link["next"] != NONE:
        receiver = pipe.links[link["next"]]["rank"]
        out["receiver_backlog"] = _backlog(pipe, each["home"] if receiver == NONE else receiver)
    if is_new:
        out["overload"] = _bounded(scale * (_overload(pipe) + home_work(pipe.links, weights)))
    else:
        out["age"] = _bounded((head["num_admitted"] - 1 - each["place"]) / len(pipe.ranks))
    if link["part"] == ENCODER:
        is_crowded = spare_memory(pipe) < max(size, 0.0)
        out["crowds_llm"] = is_crowded * (-1 if kind == VB else 1)


@subkernel
def _describe_rank(
    pipe: Pipeline, forward_in: float, backward_in: float, can_forward: bool, out: Record
) -> None:
    head, num_ranks, count = pipe.head, len(pipe.ranks), len(pipe.microbatches)
    number, scale = head["rank"], 1 / head["time_unit"]
    rank, per_rank = pipe.ranks[number], 1 / num_ranks
    forwards, backwards, num_chunks = 0, 0, 0
    for lane in range(FIRST_LLM_LANE, len(pipe.offers), 2):
        forwards += pipe.served[number, lane]
        backwards += pipe.served[number, lane + 1]
        num_chunks += 1
    per_stage = per_rank / num_chunks
    out["position"] = number / max(num_ranks - 1, 1)
    out["is_first"] = number == 0
    out["is_last"] = number == num_ranks - 1
    out["memory_free"] = min(head["cap"] - rank["memory"], 8.0)
    out["live"] = _bounded((forwards - backwards) * per_stage)
    out["forwards_done"] = min(forwards * per_stage, 2.0)
    out["backwards_left"] = min((count * num_chunks - backwards) * per_stage, 4.0)
    out["to_admit"] = min((count - head["num_admitted"]) * per_rank, 4.0)
    out["awaiting_llm"] = _bounded(
        (head["num_admitted"] - pipe.served[0, FIRST_LLM_LANE]) * per_rank
    )
    out["next_forward_in"] = forward_in
    out["next_backward_in"] = backward_in
    out["can_forward"] = can_forward
    out["ready_work"] = _bounded(scale * rank["ready_work"])
    out["ready_encoder_work"] = _bounded(scale * rank["ready_vb_work"])
    out["rank_overload"] = _bounded(scale * _overload(pipe))
    out["upstream_backlog"] = _backlog(pipe, number - 1 if number > 0 else num_ranks - 1)
    out["downstream_backlog"] = _backlog(pipe, number + 1 if number < num_ranks - 1 else 0)
    if head["num_admitted"] < count:
        lightest, heaviest = pipe.by_weight[head["lightest"]], pipe.by_weight[head["heaviest"]]
        out["lightest_work"] = _bounded(scale * home_work(pipe.links, pipe.weights[lightest]))
        out["heaviest_work"] = _bounded(scale * home_work(pipe.links, pipe.weights[heaviest]))
    out["spare_memory"] = min(_bounded(spare_memory(pipe)), 8.0)


@subkernel
def _next_op_in(pipe: Pipeline, kind: int) -> float:
    """The soonest that the deciding rank's next F or B can be ready, if nothing else is ahead."""
    head, number = pipe.head, pipe.head["rank"]
    soonest, stage = _HORIZON * head["time_unit"], number
    for lane in range(FIRST_LLM_LANE + kind, len(pipe.offers), 2):
        microbatch = first_in_lane(pipe, number, lane)
        if microbatch != NONE:
            each = pipe.microbatches[microbatch]
            target = pipe.links[1 + stage if kind == F else len(pipe.links) - 2 - stage]
            between = target["llm_before"] - pipe.links[each["link"]]["llm_before"]
            goes_on = max(each["expected_ready"], pipe.ranks[each["rank"]]["expected_free"])
            delay = max(goes_on - head["now"], 0.0) + between * pipe.weights[microbatch, LLM]
            soonest = min(soonest, delay)
        stage += len(pipe.ranks)
    return float(soonest / head["time_unit"])


@subkernel
def _backlog(pipe: Pipeline, number: int) -> float:
    rank = pipe.ranks[number]
    running = max(rank["expected_free"] - pipe.head["now"], 0.0)
    return _bounded((running + rank["ready_work"]) / pipe.head["time_unit"])


@subkernel
def spare_memory(pipe: Pipeline) -> float:
    """What the deciding rank could still give to its encoder and keep the pipeline full.

    For that it must hold as many LLM forwards as there are stages from its first one on.
    """
    head, num_ranks = pipe.head, len(pipe.ranks)
    num_chunks = (len(pipe.offers) - FIRST_LLM_LANE) // 2
    needed = num_ranks - head["rank"] / num_chunks
    room = head["cap"] * (1 + TOLERANCE) - pipe.ranks[head["rank"]]["encoder_memory"]
    return float(room - needed)


@subkernel
def _overload(pipe: Pipeline) -> float:
    head = pipe.head
    return float(head["now"] + pipe.ranks[head["rank"]]["work_left"] - head["outlook"])


@subkernel
def _bounded(value: float) -> float:
    return clip(value, FEATURE_LIMIT)
