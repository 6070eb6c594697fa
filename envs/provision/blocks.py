"""The arithmetic of the moves' features, on blocks of moves that stand side by side.

A loop over a block's lanes compiles to vector instructions, as long as it has no call or inner
loop and touches only float64 columns. That matters here: each move takes twenty divisions.
"""

import math
from typing import NamedTuple

import numpy as np

from rackgym.envs.scaling import clip, squash
from rackgym.envs.task import FEATURE_LIMIT
from rackgym.sim.core.arrays import Array, Record, record_type
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.lanes import LANES
from rackgym.sim.provision.dynamics import ADD_ONE, REGROUP
from rackgym.sim.provision.model import Outcome, billed_gpus, present, score, with_load
from rackgym.sim.provision.objectives import COST, TTFF
from rackgym.sim.provision.prospects import load_of
from rackgym.sim.provision.state import Plan, span_of

LEAST_GAIN = 1e-3
HALF_SOFT_GAIN = 0.02
_NOISE = 1e-12
_AFTERWARDS = "time_s first_s ttff_s energy_j price billed_price used budget server_size"
_EFFECTS = "added_gpus suited ratio gain time_gain first_gain worth"
_PER_GPU = "gain_per_gpu time_per_gpu first_per_gpu"
_FEATURES = (
    "log_gain soft_gain merit net_merit time_merit first_merit gpus_saved price_change "
    "gpu_change pool_free server_slack advantage beats_best"
)
_BLOCK = record_type(
    prospect=(np.uint32, LANES),
    is_legal=(np.float64, LANES),
    **dict.fromkeys(
        f"{_AFTERWARDS} {_EFFECTS} {_PER_GPU} {_FEATURES}".split(), (np.float64, LANES)
    ),
)


class Scratch(NamedTuple):
    """Working space. Move i stands in lane i % LANES of block i // LANES."""

    blocks: Array
    wanted: Array  # for `update_prospects`
    gpu_values: Array  # by pool: the best gain from one more GPU, free or not


def new_scratch(num_candidates: int, num_pools: int) -> Scratch:
    """Enough working space for a task."""
    blocks = np.zeros(num_candidates // LANES + 1, _BLOCK)
    return Scratch(blocks, np.zeros(num_candidates, np.uint32), np.zeros(num_pools))


@subkernel
def score_to_beat(head: Record) -> float:
    """Anything lower is a new best."""
    return float(head["best_score"] * (1 - _NOISE))


@subkernel
def enter_move(plan: Plan, stage: Record, index: int, block: Record, lane: int) -> None:
    """Put a prospect, and what it would lead to, into a lane."""
    head, move, added_gpus = plan.head, plan.prospects[index], plan.added_gpus[index]
    pool, after, billed_price = plan.pools[move["pool"]], with_load(head, stage, load_of(move)), 0.0
    for number in range(len(plan.pools) if head["terms"] & COST else 0):
        each = plan.pools[number]
        billed_price += each["price"] * billed_gpus(each, each["used"] + added_gpus[number])
    block["prospect"][lane], block["suited"][lane] = index, move["advantage"]
    block["is_legal"][lane] = move["needed"] <= pool["budget"] - pool["used"]
    block["time_s"][lane], block["first_s"][lane] = after.time_s, after.first_s
    block["ttff_s"][lane], block["energy_j"][lane] = after.ttff_s, after.energy_j
    block["price"][lane], block["billed_price"][lane] = after.price, billed_price
    block["added_gpus"][lane] = after.gpus - head["gpus"]
    block["used"][lane] = pool["used"] + added_gpus[move["pool"]]
    block["budget"][lane], block["server_size"][lane] = pool["budget"], pool["server_size"]


@subkernel
def work_out_features(plan: Plan, scratch: Scratch, count: int) -> float:
    """For the `count` moves that were entered. Returns the best gain per GPU."""
    blocks = scratch.blocks[: (count + LANES - 1) // LANES]
    for block in blocks:
        _measure(plan.head, block)
    best_gain, best_time = _find_the_best(plan, blocks, count, scratch.gpu_values)
    for index in range(count):
        block, lane = blocks[index // LANES], index % LANES
        block["worth"][lane] = _worth_elsewhere(plan, scratch.gpu_values, block, lane)
        block["log_gain"][lane] = math.log(block["ratio"][lane])
    for block in blocks:
        _compare(block, best_gain, best_time)
    _compare_first_chunks(blocks, count)
    return best_gain


@subkernel
def _measure(head: Record, block: Record) -> None:
    """`gain` counts costs by the GPU, since billing by the server hides a single move's worth."""
    terms, now, to_beat = head["terms"], present(head), score_to_beat(head)
    old, old_billed = score(terms, now, now.price), head["score"]
    for lane in range(LANES):
        time_s, first_s, price = block["time_s"][lane], block["first_s"][lane], block["price"][lane]
        after = Outcome(time_s, first_s, block["ttff_s"][lane], block["energy_j"][lane], price, 0)
        new, added = score(terms, after, price), block["added_gpus"][lane]
        gain = block["gain"][lane] = 2 * (old - new) / (old + new)  # Near the logarithm.
        time_gain = block["time_gain"][lane] = (now.time_s - time_s) / now.time_s
        block["first_gain"][lane] = (now.first_s - first_s) / now.first_s if terms & TTFF else 0.0
        block["gain_per_gpu"][lane] = _per_gpu(gain, added)
        block["time_per_gpu"][lane] = _per_gpu(time_gain, added)

        billed = score(terms, after, block["billed_price"][lane])
        block["ratio"][lane], block["beats_best"][lane] = old_billed / billed, billed < to_beat
        used, size = block["used"][lane], block["server_size"][lane]
        block["price_change"][lane] = squash(price - now.price, 0.1 * now.price)
        block["gpu_change"][lane] = squash(added, 4.0)
        block["pool_free"][lane] = 1 - used / block["budget"][lane]
        block["server_slack"][lane] = (np.ceil(used / size) * size - used) / size
        block["advantage"][lane] = squash(block["suited"][lane], 0.1)


@subkernel
def _per_gpu(gain: float, added: float) -> float:
    """A gain for each GPU taken, or a loss for each GPU freed."""
    return gain / max(1.0, added if gain > 0 else -added)


@subkernel
def _find_the_best(plan: Plan, blocks: Array, count: int, values: Array) -> tuple[float, float]:
    """Each pool's value, and the best gain and fall in time per GPU."""
    best_gain = best_time = LEAST_GAIN
    values[:] = 0.0
    for index in range(count):
        block, lane = blocks[index // LANES], index % LANES
        move, gain = plan.prospects[block["prospect"][lane]], block["gain_per_gpu"][lane]
        best_gain, best_time = max(best_gain, gain), max(best_time, block["time_per_gpu"][lane])
        if gain * (move["kind"] == ADD_ONE) > values[move["pool"]]:
            values[move["pool"]] = gain
    return best_gain, best_time


@subkernel
def _worth_elsewhere(plan: Plan, values: Array, block: Record, lane: int) -> float:
    """What the GPUs that a move takes could gain, less what those that it frees could."""
    move = plan.prospects[block["prospect"][lane]]
    worth = values[move["pool"]] * block["added_gpus"][lane]
    if len(plan.pools) > 1 and move["kind"] == REGROUP:
        for group in plan.groups[span_of(plan.stages[plan.cells[move["cell"]]["stage"]])]:
            worth += (values[move["pool"]] - values[group["pool"]]) * group["gpus"]
    return float(worth)


@subkernel
def _compare(block: Record, best_gain: float, best_time: float) -> None:
    for lane in range(LANES):
        saved = block["time_gain"][lane] / best_time - block["added_gpus"][lane]
        net_gain, log_gain = block["gain"][lane] - block["worth"][lane], block["log_gain"][lane]
        block["first_per_gpu"][lane] = _per_gpu(block["first_gain"][lane], -saved)
        block["log_gain"][lane] = clip(log_gain, FEATURE_LIMIT)
        block["soft_gain"][lane] = squash(log_gain, HALF_SOFT_GAIN)
        block["merit"][lane] = 2 * squash(block["gain_per_gpu"][lane], best_gain)
        block["net_merit"][lane] = 2 * squash(net_gain, best_gain)
        block["time_merit"][lane] = 2 * squash(block["time_per_gpu"][lane], best_time)
        block["gpus_saved"][lane] = squash(saved, 2.0)


@subkernel
def _compare_first_chunks(blocks: Array, count: int) -> None:
    best = LEAST_GAIN
    for index in range(count):
        block, lane = blocks[index // LANES], index % LANES
        best = max(best, block["first_per_gpu"][lane] * block["is_legal"][lane])
    for block in blocks:
        for lane in range(LANES):
            block["first_merit"][lane] = 2 * squash(block["first_per_gpu"][lane], best)


@subkernel
def copy_features(block: Record, lane: int, features: Record) -> None:
    """From a lane to the move's row of the observation."""
    features["gain"] = block["log_gain"][lane]
    features["soft_gain"] = block["soft_gain"][lane]
    features["merit"] = block["merit"][lane]
    features["net_merit"] = block["net_merit"][lane]
    features["time_merit"] = block["time_merit"][lane]
    features["gpus_saved"] = block["gpus_saved"][lane]
    features["first_merit"] = block["first_merit"][lane]
    features["price_change"] = block["price_change"][lane]
    features["gpu_change"] = block["gpu_change"][lane]
    features["pool_free"] = block["pool_free"][lane]
    features["server_slack"] = block["server_slack"][lane]
    features["advantage"] = block["advantage"][lane]
    features["beats_best"] = block["beats_best"][lane]
