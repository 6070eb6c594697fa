"""Whenever an op ends, each free rank in turn starts an op or waits.

A microbatch's ops form a chain, so naming the microbatch names the op. Its first op *admits* it,
and every stage serves microbatches in the order of admission.
"""

import numpy as np

from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.pipeline.ops import ENCODER, GENERATOR, LLM, VB
from rackgym.sim.pipeline.state import (
    FIRST_LLM_LANE,
    LIGHTEST,
    NEXT_IN_LINE,
    VB_LANE,
    WAIT,
    Pipeline,
    State,
    pipeline_at,
)

TOLERANCE = 1e-9
"""Times or amounts of memory that differ by less than this share are equal."""


@kernel
def decide(state: State, slot: int, microbatch: int) -> None:
    """Start the microbatch's next op, or wait if it is NONE; then run to the next decision."""
    pipe = pipeline_at(state, slot)
    head = pipe.head
    if microbatch != NONE:
        _start(pipe, microbatch)
    while not head["finished"]:
        head["rank"] += 1
        if head["rank"] == len(pipe.ranks):
            _pass_time(pipe)
        elif pipe.ranks[head["rank"]]["microbatch"] == NONE and _list_offers(pipe, head["rank"]):
            can_wait = head["num_events"] > 0 or _later_rank_can_act(state, slot)
            state.offers[slot, WAIT] = 0 if can_wait else NONE
            return
    for lane in range(len(pipe.offers)):
        state.offers[slot, lane] = 0 if lane == WAIT else NONE


@kernel
def take_decisions(state: State, slots: Array, lanes: Array) -> None:
    """In each unfinished slot, take what a lane offers."""
    for row, slot in enumerate(slots):
        if not state.heads[slot]["finished"]:
            decide(state, slot, chosen(state.offers[slot], lanes[row]))


@subkernel
def chosen(offers: Array, lane: int) -> int:
    """What `decide` takes for a lane."""
    return NONE if lane == WAIT else int(offers[lane])


@subkernel
def is_safe(pipe: Pipeline, rank: int, microbatch: int) -> bool:
    """Whether every older microbatch could still finish if this one's next op allocated on `rank`.

    One can if all that it will need there fits beside what younger ones hold. The oldest then
    always can, so nothing deadlocks; asking only whether the op fits now would not ensure that.
    """
    head, each = pipe.head, pipe.microbatches[microbatch]
    link = pipe.links[each["link"]]
    size = link["memory"] * pipe.weights[microbatch, link["part"]]
    room = head["cap"] * (1 + TOLERANCE) - pipe.ranks[rank]["memory"] - size
    if size <= 0 or room >= head["largest_claim"]:
        return True
    younger = head["num_admitted"] if each["place"] == NONE else each["place"]
    for place in range(head["oldest"], younger):
        share = pipe.shares[rank, place]
        room += share["held"]
        if share["claim"] > room:
            return False
    return True


@subkernel
def admits(pipe: Pipeline, rank: int) -> bool:
    """Whether `rank` may take a new microbatch: any if there is an encoder, else the first."""
    is_entrance = rank == 0 or pipe.links[pipe.head["first_link"]]["rank"] == NONE
    return bool(is_entrance and pipe.head["num_admitted"] < len(pipe.microbatches))


@subkernel
def first_in_lane(pipe: Pipeline, rank: int, lane: int) -> int:
    """The admitted microbatch that a lane must serve next, ready or not; or NONE."""
    count = pipe.served[rank, lane]
    if lane >= FIRST_LLM_LANE:
        return int(pipe.admitted[count]) if count < pipe.head["num_admitted"] else NONE
    return int(pipe.housed[rank, count]) if count < pipe.served[rank, NEXT_IN_LINE] else NONE


@subkernel
def _list_offers(pipe: Pipeline, rank: int) -> bool:
    """Fill `offers` for a free rank, and say whether it has any op."""
    has_any = False
    for lane in range(NEXT_IN_LINE, len(pipe.offers)):
        microbatch = _offer(pipe, rank, lane)
        pipe.offers[lane] = microbatch
        has_any |= microbatch != NONE
    return has_any


@subkernel
def _offer(pipe: Pipeline, rank: int, lane: int) -> int:
    head = pipe.head
    if lane >= VB_LANE:
        microbatch = first_in_lane(pipe, rank, lane)
        if microbatch == NONE:
            return NONE
        each = pipe.microbatches[microbatch]
        if not (each["is_ready"] and each["rank"] == rank):
            return NONE
        if pipe.links[each["link"]]["lane"] != lane:
            return NONE
    elif not admits(pipe, rank):
        return NONE
    elif lane == NEXT_IN_LINE:
        microbatch = head["next_in_line"]
    elif head["reorders"]:
        microbatch = pipe.by_weight[head["lightest"] if lane == LIGHTEST else head["heaviest"]]
    else:
        return NONE
    return microbatch if is_safe(pipe, rank, microbatch) else NONE


@kernel
def _later_rank_can_act(state: State, slot: int) -> bool:
    pipe = pipeline_at(state, slot)
    for rank in range(pipe.head["rank"] + 1, len(pipe.ranks)):
        for lane in range(NEXT_IN_LINE, len(pipe.offers)):
            if _offer(pipe, rank, lane) != NONE:
                return True
    return False


@subkernel
def _start(pipe: Pipeline, microbatch: int) -> None:
    head, each = pipe.head, pipe.microbatches[microbatch]
    number, now = head["rank"], head["now"]
    rank, link = pipe.ranks[number], pipe.links[each["link"]]
    if each["place"] == NONE:
        _admit(pipe, microbatch)
    else:
        _add_ready_work(rank, link, -each["expected"])
    size = max(link["memory"], 0.0) * pipe.weights[microbatch, link["part"]]
    pipe.shares[number, each["place"]]["held"] += size
    _add_memory(rank, link, size)
    head["peak_memory"] = max(head["peak_memory"], rank["memory"])

    entry = pipe.log[head["num_started"]]
    entry["start"], entry["microbatch"] = now, microbatch
    entry["kind"], entry["stage"], entry["rank"] = link["kind"], link["stage"], number
    end = now + pipe.times[microbatch, each["link"]]
    head["num_events"] = heap.push(pipe.events, head["num_events"], end, number)
    head["num_started"] += 1
    head["num_running"] += 1
    pipe.served[number, link["lane"]] += 1
    rank["microbatch"], rank["link"] = microbatch, each["link"]
    rank["work_left"] -= each["expected"]
    rank["expected_free"] = each["expected_ready"] = now + each["expected"]

    each["link"], each["is_ready"] = link["next"], False
    if link["next"] != NONE:
        following = pipe.links[link["next"]]
        each["rank"] = each["home"] if following["rank"] == NONE else following["rank"]
        each["expected"] = following["mean"] * pipe.weights[microbatch, following["part"]]
        each["expected_ready"] += head["latency"] * (each["rank"] != number)


@subkernel
def _admit(pipe: Pipeline, microbatch: int) -> None:
    head, each, weights = pipe.head, pipe.microbatches[microbatch], pipe.weights[microbatch]
    home, place = head["rank"], head["num_admitted"]
    each["home"], each["place"] = home, place
    pipe.admitted[place] = microbatch
    pipe.housed[home, pipe.served[home, NEXT_IN_LINE]] = microbatch
    pipe.ranks[home]["work_left"] += home_work(pipe.links, weights)
    for rank in range(len(pipe.ranks)):
        pipe.shares[rank, place]["held"], pipe.shares[rank, place]["claim"] = 0.0, weights[LLM]
    pipe.shares[home, place]["claim"] += home_memory(pipe.links, weights)
    head["num_admitted"] += 1
    if head["num_admitted"] < len(pipe.microbatches):
        while pipe.microbatches[head["next_in_line"]]["place"] != NONE:
            head["next_in_line"] += 1
        while pipe.microbatches[pipe.by_weight[head["lightest"]]]["place"] != NONE:
            head["lightest"] += 1
        while pipe.microbatches[pipe.by_weight[head["heaviest"]]]["place"] != NONE:
            head["heaviest"] -= 1


@subkernel
def home_work(links: Array, weights: Array) -> float:
    """The expected time of a microbatch's encoder and generator ops."""
    turn = len(links) // 2
    encoder = links[0]["mean"] + links[-1]["mean"]
    generator = links[turn - 1]["mean"] + links[turn]["mean"]
    return float(encoder * weights[ENCODER] + generator * weights[GENERATOR])


@subkernel
def home_memory(links: Array, weights: Array) -> float:
    """What a microbatch's encoder and generator hold."""
    generator = links[len(links) // 2 - 1]["memory"] * weights[GENERATOR]
    return float(links[0]["memory"] * weights[ENCODER] + generator)


@subkernel
def _pass_time(pipe: Pipeline) -> None:
    """Go to the next instant at which an op ends or a transfer arrives."""
    head, num_ranks = pipe.head, len(pipe.ranks)
    instant = heap.next_time(pipe.events, head["num_events"]) * (1 + TOLERANCE)
    while head["num_events"] > 0 and pipe.events[0]["time"] <= instant:
        time = pipe.events[0]["time"]
        head["outlook"] += (time - head["now"]) * (1 - head["num_running"] / num_ranks)
        head["now"] = time
        item, head["num_events"] = heap.pop(pipe.events, head["num_events"])
        arrived = _end(pipe, item) if item < num_ranks else item - num_ranks
        if arrived != NONE:
            each = pipe.microbatches[arrived]
            each["is_ready"], each["expected_ready"] = True, time
            _add_ready_work(pipe.ranks[each["rank"]], pipe.links[each["link"]], each["expected"])
    head["rank"] = NONE
    if head["oldest"] == len(pipe.microbatches):
        head["finished"], head["outlook"] = True, head["now"]
    elif instant == np.inf:
        raise RuntimeError("the pipeline is deadlocked")


@subkernel
def _end(pipe: Pipeline, number: int) -> int:
    """End a rank's op. Returns its microbatch if that is ready for its next op at once."""
    head, rank = pipe.head, pipe.ranks[number]
    microbatch, link = int(rank["microbatch"]), pipe.links[rank["link"]]
    each, weight = pipe.microbatches[microbatch], pipe.weights[microbatch, link["part"]]
    freed, share = max(-link["memory"], 0.0) * weight, pipe.shares[number, each["place"]]
    share["held"] -= freed
    share["claim"] -= freed
    _add_memory(rank, link, -freed)
    duration = pipe.times[microbatch, rank["link"]]
    head["compute"] += duration
    head["outlook"] += (duration - link["mean"] * weight) / len(pipe.ranks)
    head["num_running"] -= 1
    rank["microbatch"], rank["expected_free"] = NONE, head["now"]
    if each["link"] == NONE:
        each["is_finished"] = True
        while head["oldest"] < head["num_admitted"]:
            if not pipe.microbatches[pipe.admitted[head["oldest"]]]["is_finished"]:
                break
            head["oldest"] += 1
        return NONE
    if head["latency"] == 0 or each["rank"] == number:
        return microbatch
    arrival, item = head["now"] + head["latency"], len(pipe.ranks) + microbatch
    head["num_events"] = heap.push(pipe.events, head["num_events"], arrival, item)
    return NONE


@subkernel
def _add_memory(rank: Record, link: Record, size: float) -> None:
    rank["memory"] += size
    if link["part"] == ENCODER:
        rank["encoder_memory"] += size


@subkernel
def _add_ready_work(rank: Record, link: Record, time: float) -> None:
    if link["kind"] == VB:
        rank["ready_vb_work"] += time
    else:
        rank["ready_work"] += time
