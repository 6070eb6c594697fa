"""A pipeline's ranks and microbatches as tables, in the workload's units and without noise."""

import numpy as np

from rackgym.envs.columns import SIGNED, Column, Columns, leading, marked
from rackgym.envs.observers import Table, scalars
from rackgym.envs.pipeline.task import PipelineTask
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.pipeline.ops import PART_NAMES, TIMED_KINDS
from rackgym.sim.pipeline.state import WAIT, State


def raw_tables(task: PipelineTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """Every rank and microbatch has a row."""
    state, legal = task.simulator.state, marked(slots, task.action_mask[slots])
    heads, is_wait = state.heads.take(slots), legal.places == WAIT
    chosen = np.where(is_wait, NONE, legal.of(state.offers))
    links = np.where(is_wait, NONE, state.microbatches["link"][legal.slots, chosen])
    actions = {
        "microbatch": Column("The microbatch whose next op it starts, or -1", chosen, NONE),
        **op_columns(state, legal.slots, chosen, links),
        "is_wait": Column("1 for the first action, which starts no op", is_wait),
    }
    columns = {
        "time": Column("The time", heads["now"]),
        "rank": Column("The row of `ranks` that decides; -1 at the end", heads["rank"], NONE),
        "memory_cap": Column("The most that a rank may hold", heads["cap"]),
        "latency": Column("The time of a transfer between ranks", heads["latency"]),
        "admitted": Column("Microbatches that have begun", heads["num_admitted"]),
    }
    return {
        "actions": Table(legal.mask, actions),
        "scalars": scalars(slots, columns),
        "ranks": _ranks(state, slots),
        "microbatches": _microbatches(state, slots),
    }


def op_columns(state: State, slots: Array, microbatches: Array, places: Array) -> Columns:
    """The ops at these places of the microbatches' chains. All is 0 where a place is NONE."""
    links, is_op = state.links.take(places), places != NONE
    weights = state.weights[slots, microbatches, links["part"]] * is_op
    return {
        **{
            f"is_{name.lower()}": Column(
                "1 if the op is of that kind", is_op & (links["kind"] == kind)
            )
            for kind, name in enumerate(TIMED_KINDS)
        },
        "stage": Column("Its stage", links["stage"] * is_op),
        "duration": Column("Its expected time", links["mean"] * weights),
        "memory": Column(
            "What it allocates; negative if it frees", links["memory"] * weights, SIGNED
        ),
    }


def _ranks(state: State, slots: Array) -> Table:
    count = state.ranks.shape[1]
    every = leading(slots, count, count)
    ranks, heads = every.of(state.ranks), state.heads
    running = ranks["microbatch"]
    left = (ranks["expected_free"] - heads["now"][every.slots]).clip(0)
    columns = {
        "decides": Column(
            "1 for the rank that decides", every.places == heads["rank"][every.slots]
        ),
        "held": Column("The memory that it holds", ranks["memory"]),
        "held_for_encoder": Column("The encoder's part of that", ranks["encoder_memory"]),
        "microbatch": Column("The microbatch of its running op, or -1", running, NONE),
        **op_columns(state, every.slots, running, np.where(running == NONE, NONE, ranks["link"])),
        "time_left": Column("The time until that op should end", left),
    }
    return Table(every.mask, columns)


def _microbatches(state: State, slots: Array) -> Table:
    count = state.microbatches.shape[1]
    every = leading(slots, count, count)
    each = every.of(state.microbatches)
    has_begun = each["place"] != NONE
    weights = zip(PART_NAMES, every.of(state.weights).T, strict=True)
    next_rank = np.where(has_begun & (each["link"] != NONE), each["rank"], NONE)
    columns = {
        **{f"{part}_weight": Column("Its size for that part", size) for part, size in weights},
        "place": Column("Its place in the order of admission, or -1", each["place"], NONE),
        "home": Column(
            "The rank that admitted it, or -1", np.where(has_begun, each["home"], NONE), NONE
        ),
        "is_finished": Column("1 once its last op has ended", each["is_finished"]),
        "is_ready": Column(
            "1 if it has begun and its next op can start", has_begun & each["is_ready"]
        ),
        "rank": Column("Where that op runs, or -1", next_rank, NONE),
        **op_columns(state, every.slots, every.places, each["link"]),
    }
    return Table(every.mask, columns)
