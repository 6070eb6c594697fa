"""The arithmetic of the moves' features, on blocks of eight moves that stand side by side.

That matters here: each move takes twenty divisions.
"""

from typing import NamedTuple

import numpy as np

from rackgym.envs.provision.logarithm import take_logarithms
from rackgym.envs.scaling import squash
from rackgym.envs.task import FEATURE_LIMIT
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.references import by_reference
from rackgym.sim.core.transpose import SIDE, write_tile
from rackgym.sim.provision.dynamics import ADD_ONE, REGROUP
from rackgym.sim.provision.model import Outcome, present, score
from rackgym.sim.provision.objectives import TTFF
from rackgym.sim.provision.prospects import Lists
from rackgym.sim.provision.state import PROSPECT, Plan
from rackgym.sim.provision.workflow import MAX_STAGES
from rackgym.sim.simd import (
    WIDTH,
    Floats,
    ceiling,
    gather,
    greater,
    if_less,
    least,
    lesser,
    load,
    spread,
    store,
    take,
)

LEAST_GAIN = 1e-3
HALF_SOFT_GAIN = 0.02
NOISE = 1e-12
_FEATURES = (  # The first columns of a candidate.
    "gain soft_gain merit net_merit time_merit gpus_saved first_merit price_change gpu_change "
    "pool_free server_slack advantage"
)
_ROWS = record_type(**dict.fromkeys(_FEATURES.split(), (np.float32, WIDTH)))
_NUM_FEATURES = len(_FEATURES.split())
_EFFECTS = "pool kind added_gpus gain time_gain first_gain gain_per_gpu time_per_gpu first_per_gpu"
_BLOCK = record_type(**dict.fromkeys(_EFFECTS.split(), (np.float64, WIDTH)))
_LANES = np.arange(WIDTH, dtype=float)


@by_reference
class Scratch(NamedTuple):
    """Working space. The i-th wanted move stands in lane i % WIDTH of block i // WIDTH."""

    lists: Lists
    blocks: Array
    rows: Array  # the blocks' features
    added: Array  # [block, pool, lane]: GPUs taken
    gpu_values: Array  # by pool: the best gain from one more GPU, free or not
    stage_shares: Array  # [stage, of the total time or the first chunk's]
    trade: Array  # one prospect
    # By wanted move.
    stages: Array
    numbers: Array  # among the candidates
    scores: Array
    gains: Array  # first the ratio of the scores, then its logarithm


def new_scratch(num_candidates: int, num_pools: int) -> Scratch:
    """Enough working space for a task."""
    count = num_candidates // WIDTH + 1
    wanted, probes, stale, stages, numbers = np.zeros((5, count * WIDTH), np.uint32)
    return Scratch(
        lists=Lists(wanted, probes, stale, *np.zeros((2, num_pools), np.int32)),
        blocks=np.zeros(count, _BLOCK),
        rows=np.zeros(count, _ROWS),
        added=np.zeros((count, num_pools, WIDTH)),
        gpu_values=np.zeros(num_pools),
        stage_shares=np.zeros((MAX_STAGES, 2), np.float32),
        trade=np.zeros(1, PROSPECT),
        stages=stages,
        numbers=numbers,
        scores=np.zeros(count * WIDTH),
        gains=np.zeros(count * WIDTH),
    )


@subkernel
def work_out_features(
    plan: Plan, scratch: Scratch, legal: int, wanted: int, candidates: Array
) -> float:
    """For the `legal` moves, which lead the `wanted` ones. Returns the best gain per GPU."""
    wanted_blocks, legal_blocks = (wanted + WIDTH - 1) // WIDTH, (legal + WIDTH - 1) // WIDTH
    moves = scratch.lists.wanted
    for place in range(wanted, WIDTH * wanted_blocks):  # A repeated move changes no maximum.
        moves[place], scratch.stages[place] = moves[wanted - 1], scratch.stages[wanted - 1]
    for index in range(wanted_blocks):
        _measure(plan, scratch, index)
    best_gain, best_time = _find_the_best(
        scratch.blocks[:wanted_blocks], scratch.gpu_values[: len(plan.pools)]
    )
    take_logarithms(scratch.gains[: WIDTH * legal_blocks])
    for index in range(legal_blocks):
        _compare(scratch, index, len(plan.pools), best_gain, best_time)
    if plan.head["terms"] & TTFF:
        _compare_first_chunks(scratch.blocks[:legal_blocks], legal, best_time, scratch.rows)
    for index in range(legal_blocks):
        numbers = scratch.numbers[WIDTH * index : legal]
        columns = scratch.rows[index : index + 1].view(np.float32)
        write_tile(columns, 0, numbers, candidates)
        write_tile(columns, _NUM_FEATURES - SIDE, numbers, candidates)
    return best_gain


@subkernel
def _measure(plan: Plan, scratch: Scratch, index: int) -> None:
    """`gain` counts costs by the GPU, since billing by the server hides a single move's worth."""
    head, block, out, first = plan.head, scratch.blocks[index], scratch.rows[index], WIDTH * index
    moves, stages = scratch.lists.wanted[first:], scratch.stages[first:]
    terms, now, one = head["terms"], present(head), spread(1.0)
    after = _outcomes(plan, moves, stages)
    pool, kind = take(plan.prospects["pool"], moves), take(plan.prospects["kind"], moves)
    suited, added = take(plan.prospects["advantage"], moves), after.gpus
    billed = score(terms, after, _bill(plan, moves, pool, scratch.added[index], out), one)
    old, new = score(terms, now, now.price), score(terms, after, after.price, one)
    gain = 2 * (old - new) / (old + new)  # Near the logarithm.
    time_gain = (now.time_s - after.time_s) / now.time_s
    block["pool"], block["kind"], block["added_gpus"] = pool, kind, added
    block["gain"], block["gain_per_gpu"] = gain, _per_gpu(gain, added)
    block["time_gain"], block["time_per_gpu"] = time_gain, _per_gpu(time_gain, added)
    if terms & TTFF:
        block["first_gain"] = (now.first_s - after.first_s) / now.first_s
    store(scratch.scores, first, billed)
    store(scratch.gains, first, head["score"] / billed)
    out["price_change"] = squash(after.price - now.price, 0.1 * now.price)
    out["gpu_change"], out["advantage"] = squash(added, 4.0), squash(suited, 0.1)


@subkernel
def _outcomes(plan: Plan, moves: Array, stages: Array) -> Outcome:
    """`with_load`, lane by lane, but with the change in GPUs."""
    head, old, new = plan.head, plan.stages, plan.prospects
    time_s = head["time_s"] - take(old["time_s"], stages) + take(new["time_s"], moves)
    first_s = head["first_s"] - take(old["first_s"], stages) + take(new["first_s"], moves)
    work_j = head["work_j"] - take(old["work_j"], stages) + take(new["work_j"], moves)
    idle_w = head["idle_w"] - take(old["idle_w"], stages) + take(new["idle_w"], moves)
    price = head["price"] - take(old["price"], stages) + take(new["price"], moves)
    ttff_s, added = greater(first_s, time_s - head["playback_s"]), take(new["added_gpus"], moves)
    return Outcome(time_s, first_s, ttff_s, work_j + idle_w * time_s, price, added)


@subkernel
def _bill(plan: Plan, moves: Array, own_pool: Floats, added: Array, out: Record) -> Floats:
    """The price of whole servers. Also fills `added`, and the features of a move's own pool."""
    price, own_used, own_billed = spread(0.0), spread(0.0), spread(0.0)
    budget, server_size = spread(1.0), spread(1.0)
    for number, pool in enumerate(plan.pools):
        taken = take(plan.added_gpus[:, number], moves)
        store(added[number], 0, taken)
        used = pool["used"] + taken
        billed = ceiling(used / pool["server_size"]) * pool["server_size"]
        price = price + pool["price"] * billed
        own_used = if_less(own_pool, number, own_used, used)
        own_billed = if_less(own_pool, number, own_billed, billed)
        budget = if_less(own_pool, number, budget, pool["budget"])
        server_size = if_less(own_pool, number, server_size, pool["server_size"])
    out["pool_free"] = 1 - own_used / budget
    out["server_slack"] = (own_billed - own_used) / server_size
    return price


@subkernel
def _per_gpu(gain: Floats, added: Floats) -> Floats:
    """A gain for each GPU taken, or a loss for each GPU freed."""
    return gain / greater(1.0, if_less(0.0, gain, added, 0.0 - added))


@subkernel
def _find_the_best(blocks: Array, values: Array) -> tuple[float, float]:
    """Each pool's value, and the best gain and fall in time per GPU."""
    for pool in range(len(values)):
        best = spread(0.0)
        for block in blocks:
            offers = _where(gather(block["kind"]), ADD_ONE, gather(block["gain_per_gpu"]))
            best = greater(best, _where(gather(block["pool"]), pool, offers))
        values[pool] = _most(best)
    best_gain = best_time = spread(LEAST_GAIN)
    for block in blocks:
        best_gain = greater(best_gain, gather(block["gain_per_gpu"]))
        best_time = greater(best_time, gather(block["time_per_gpu"]))
    return _most(best_gain), _most(best_time)


@subkernel
def _worth_elsewhere(block: Record, added: Array, values: Array) -> Floats:
    """What the GPUs that a move takes could gain, less what those that it frees could."""
    own = spread(0.0)
    for pool, value in enumerate(values):
        own = if_less(gather(block["pool"]), pool, own, value)
    worth = own * gather(block["added_gpus"])
    for pool, value in enumerate(values):
        worth = worth - _where(gather(block["kind"]), REGROUP, (own - value) * load(added[pool], 0))
    return worth


@subkernel
def _compare(
    scratch: Scratch, index: int, num_pools: int, best_gain: float, best_time: float
) -> None:
    block, out = scratch.blocks[index], scratch.rows[index]
    log_gain = load(scratch.gains, WIDTH * index)
    worth = _worth_elsewhere(block, scratch.added[index], scratch.gpu_values[:num_pools])
    out["gain"] = lesser(greater(log_gain, -FEATURE_LIMIT), FEATURE_LIMIT)
    out["soft_gain"] = squash(log_gain, HALF_SOFT_GAIN)
    out["merit"] = 2 * squash(gather(block["gain_per_gpu"]), best_gain)
    out["net_merit"] = 2 * squash(gather(block["gain"]) - worth, best_gain)
    out["time_merit"] = 2 * squash(gather(block["time_per_gpu"]), best_time)
    out["gpus_saved"] = squash(_gpus_saved(block, best_time), 2.0)
    out["first_merit"] = spread(0.0)


@subkernel
def _compare_first_chunks(blocks: Array, legal: int, best_time: float, rows: Array) -> None:
    best = spread(LEAST_GAIN)
    for index, block in enumerate(blocks):
        per_gpu = _per_gpu(gather(block["first_gain"]), 0.0 - _gpus_saved(block, best_time))
        block["first_per_gpu"] = per_gpu
        best = greater(best, if_less(gather(_LANES), legal - WIDTH * index, per_gpu, 0.0))
    for index, block in enumerate(blocks):
        rows[index]["first_merit"] = 2 * squash(gather(block["first_per_gpu"]), _most(best))


@subkernel
def _gpus_saved(block: Record, best_time: float) -> Floats:
    return gather(block["time_gain"]) / best_time - gather(block["added_gpus"])


@subkernel
def _where(indices: Floats, wanted: int, values: Floats) -> Floats:
    """0 in the other lanes."""
    return if_less(abs(indices - wanted), 0.5, values, 0.0)


@subkernel
def _most(values: Floats) -> float:
    return -least(0.0 - values)
