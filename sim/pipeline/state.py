"""The records of a step that is being scheduled, one decision at a time."""

from typing import NamedTuple

import numpy as np

from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import inlined
from rackgym.sim.core.references import by_reference
from rackgym.sim.pipeline.ops import OP

# A rank's *lanes*, each offering at most one op. After these come each chunk's F and B in turn.
WAIT, NEXT_IN_LINE, LIGHTEST, HEAVIEST, VB_LANE, GF_LANE, GB_LANE, FIRST_LLM_LANE = range(8)

LINK = record_type(  # One op of every microbatch's chain.
    kind=np.int32,
    part=np.int32,
    stage=np.int32,
    rank=np.int32,  # NONE: the microbatch's home
    lane=np.int32,
    next=np.int32,  # NONE at the chain's end
    mean=np.float64,  # its expected time at weight 1
    llm_before=np.float64,  # the same for all the LLM ops before it
    memory=np.float64,  # what it allocates at weight 1; negative if it frees
)
MICROBATCH = record_type(
    place=np.int32,  # in the order of admission; NONE before that
    home=np.int32,  # the rank of its encoder and generator
    link=np.int32,  # of its next unstarted op, or NONE
    rank=np.int32,  # where that op runs
    is_ready=np.bool_,
    is_finished=np.bool_,
    expected=np.float64,  # the time that op should take
    expected_ready=np.float64,
)
RANK = record_type(
    microbatch=np.int32,  # of the running op, or NONE
    link=np.int32,
    memory=np.float64,
    encoder_memory=np.float64,  # a part of `memory`
    expected_free=np.float64,
    # Expected times of unstarted ops.
    work_left=np.float64,
    ready_work=np.float64,  # that other ops wait for
    ready_vb_work=np.float64,
)
SHARE = record_type(  # One microbatch's memory on one rank.
    held=np.float64,
    claim=np.float64,  # held, plus what it has yet to allocate
)
STARTED = record_type(start=np.float64, **dict.fromkeys(OP.names or (), np.int16))
HEAD = record_type(  # An episode's scalars.
    # Rules.
    reorders=np.bool_,
    latency=np.float64,
    first_link=np.int64,
    time_unit=np.float64,  # one rank's F plus B at weight 1
    # The instance.
    cap=np.float64,
    largest_claim=np.float64,
    lower_bound=np.float64,
    # Progress.
    now=np.float64,
    rank=np.int64,  # whose turn it is
    num_events=np.int64,
    num_running=np.int64,
    num_started=np.int64,
    num_admitted=np.int64,
    oldest=np.int64,  # the first unfinished place
    next_in_line=np.int64,
    lightest=np.int64,  # indices into `by_weight`
    heaviest=np.int64,
    finished=np.bool_,
    follows_schedule=np.bool_,  # Then the log holds that whole schedule, rank by rank.
    schedule_name="S255",
    schedule_is_chunked=np.bool_,
    # Outcome.
    outlook=np.float64,  # (all work + idle time so far) / ranks, which ends as the makespan
    compute=np.float64,
    peak_memory=np.float64,
)


@by_reference
class State(NamedTuple):
    """A batch of steps. Every array but `links` has the slot as its first axis."""

    heads: Array
    ranks: Array
    microbatches: Array
    weights: Array
    times: Array
    by_weight: Array
    admitted: Array
    housed: Array
    served: Array
    shares: Array
    offers: Array
    events: Array
    log: Array
    links: Array


class Pipeline(NamedTuple):
    """One slot of a `State`."""

    head: Record
    ranks: Array
    microbatches: Array
    weights: Array  # [microbatch, part]
    times: Array  # [microbatch, link]: true durations, which no policy reads
    by_weight: Array  # microbatches by expected time, lightest first
    admitted: Array  # [place]: microbatch
    housed: Array  # [rank, n]: the n-th microbatch whose home it is
    served: Array  # [rank, lane]: ops started; every encoder forward counts as NEXT_IN_LINE
    shares: Array  # [rank, place]
    offers: Array  # [lane]: the microbatch whose next op may start, or NONE
    events: Array  # a heap: rank r's op ends, or microbatch (item - ranks) arrives
    log: Array
    links: Array


@inlined
def pipeline_at(state: State, slot: int) -> Pipeline:
    """A view of one slot."""
    return Pipeline(
        state.heads[slot],
        state.ranks[slot],
        state.microbatches[slot],
        state.weights[slot],
        state.times[slot],
        state.by_weight[slot],
        state.admitted[slot],
        state.housed[slot],
        state.served[slot],
        state.shares[slot],
        state.offers[slot],
        state.events[slot],
        state.log[slot],
        state.links,
    )
