"""A fixed ranking of the kinds of op, tuned on training episodes of the workload at hand.

An admission is *urgent* while fewer than a window of admitted microbatches await their first LLM
op. Otherwise it can only fill idle time. Generator ops always go first. `leave_room`
gives the rule what the learners' feature `crowds_llm` tells them.
"""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import permutations, product
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from rackgym.agents.baselines.tuning import knock_out
from rackgym.agents.policy import Baseline, CompiledPolicy
from rackgym.envs.pipeline.features import spare_memory
from rackgym.envs.pipeline.task import PipelineTask
from rackgym.sim.core.arrays import NONE, Array, Record, record_type
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.core.rollout import roll_out
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline.dynamics import chosen, decide
from rackgym.sim.pipeline.ops import ENCODER, KIND_NAMES, VF
from rackgym.sim.pipeline.simulator import PipelineSimulator, begin
from rackgym.sim.pipeline.state import (
    FIRST_LLM_LANE,
    HEAVIEST,
    LIGHTEST,
    NEXT_IN_LINE,
    VB_LANE,
    WAIT,
    Pipeline,
    State,
    pipeline_at,
)

RULE = record_type(
    merit=(np.int64, len(KIND_NAMES)),  # by kind, with VF standing for an urgent admission
    window=np.int64,
    urgent_lane=np.int64,
    filling_lane=np.int64,
    leaves_room=np.bool_,
)
_RANKED = ("VF", "B", "F", "VB")
_LANES = {"next": NEXT_IN_LINE, "lightest": LIGHTEST, "heaviest": HEAVIEST, "none": WAIT}
_ROUNDS = ((4, 2_400_000), (128, 2_400_000))
"""Tuning is a knock-out. For each round: the most episodes, and about how many ops it may run."""
_FEWEST_RULES = (48, 4)
_ONE_SEARCH_AT_A_TIME = threading.Lock()
_TUNED: dict[str, Array] = {}


class GreedySettings(Options):
    """Whatever is left out is tuned."""

    ranking: str | None = None
    """The order in which it prefers ops, such as VF>B>F>VB. VF is an urgent admission of a new
    microbatch. Default: tuned."""
    window: int | None = Field(None, ge=1, le=1_000_000)
    """An admission is urgent while fewer admitted microbatches than this await their first F.
    Default: tuned."""
    urgent: Literal["next", "lightest", "heaviest"] | None = None
    """Which microbatch an urgent admission takes. Default: tuned."""
    filling: Literal["next", "lightest", "heaviest", "none"] | None = None
    """Which microbatch it admits to fill idle time. Default: tuned."""
    leave_room: bool | None = None
    """Admit nothing whose encoder memory would keep the rank from filling the pipeline. Default:
    tuned."""

    @field_validator("ranking")
    @classmethod
    def _ranks_each_kind(cls, ranking: str | None) -> str | None:
        if ranking is not None and sorted(ranking.split(">")) != sorted(_RANKED):
            raise ValueError(f"it must be an order such as {'>'.join(_RANKED)}")
        return ranking


class Greedy(CompiledPolicy):
    """Takes the legal op of highest merit, and the oldest microbatch's on ties."""

    task: PipelineTask

    def __init__(self, task: PipelineTask, settings: GreedySettings) -> None:
        super().__init__(task)
        measured = task.workload.measured
        key = f"{task.options!r} {settings!r} {measured is None or hash(measured.tobytes())}"
        with _ONE_SEARCH_AT_A_TIME:
            if key not in _TUNED:
                _TUNED[key] = _tuned(task, _grid(task, settings))
        self.rule = _TUNED[key]

    def kernel(self) -> partial[None]:
        return partial(_run, self.task.simulator.state, self.rule)


def _grid(task: PipelineTask, settings: GreedySettings) -> Array:
    p = task.options.pp_size
    picks = ["next", "lightest", "heaviest"] if task.options.reorder else ["next"]
    axes = product(
        [settings.ranking.split(">")] if settings.ranking else permutations(_RANKED),
        [settings.window] if settings.window else sorted({1, 2, 3, p, p + p // 2, 2 * p}),
        [settings.urgent] if settings.urgent else picks,
        [settings.filling] if settings.filling else [*picks, "none"],
        [False, True] if settings.leave_room is None else [settings.leave_room],
    )
    return np.array(
        [
            (_merits(list(ranking)), window, _LANES[urgent], _LANES[filling], leaves_room)
            for ranking, window, urgent, filling, leaves_room in axes
        ],
        RULE,
    )


def _merits(ranking: list[str]) -> list[int]:
    return [4 - ranking.index(name) if name in ranking else 5 for name in KIND_NAMES]


def _tuned(task: PipelineTask, rules: Array) -> Array:
    """The best rule, as an array of one. On a large step only a sample of the grid is tried."""
    simulator = PipelineSimulator(task.workload, 1)
    num_ops, rounds = simulator.state.log.shape[1], []
    for (most_episodes, budget), fewest in zip(_ROUNDS, _FEWEST_RULES, strict=True):
        num_episodes = min(max(budget // (num_ops * fewest), 1), most_episodes)
        rounds.append((max(budget // (num_ops * num_episodes), fewest), num_episodes))

    def makespans(indices: Sequence[int], episode: Episode) -> Array:
        found = np.zeros(len(indices))
        simulator.start(0, episode)
        _add_makespans(simulator.state, simulator.blank, rules[indices], found)
        return found

    shuffled = np.random.default_rng(0).permutation(len(rules)).tolist()
    return rules[[knock_out(shuffled, rounds, makespans)]]


@kernel
def _add_makespans(state: State, blank: Array, rules: Array, totals: Array) -> None:
    """Play slot 0's work by each rule."""
    head = state.heads[0]
    for index in range(len(rules)):
        begin(state, 0, blank, head["cap"], head["lower_bound"])
        while not head["finished"]:
            lane = _best_lane(pipeline_at(state, 0), rules[index])
            decide(state, 0, chosen(state.offers[0], lane))
        totals[index] += head["now"]


@kernel
def _run(state: State, rule: Array, slots: Array, horizon: int, lanes: Array) -> None:
    roll_out(_choose, _take, state, rule, slots, horizon, lanes)


@subkernel
def _choose(state: State, slot: int, rule: Array, lane: Array) -> None:
    lane[0] = _best_lane(pipeline_at(state, slot), rule[0])


@subkernel
def _take(state: State, slot: int, rule: Array, lane: Array) -> None:
    decide(state, slot, chosen(state.offers[slot], lane[0]))


@subkernel
def _best_lane(pipe: Pipeline, rule: Record) -> int:
    is_urgent = pipe.head["num_admitted"] - pipe.served[0, FIRST_LLM_LANE] < rule["window"]
    wanted = rule["urgent_lane"] if is_urgent else rule["filling_lane"]
    best = _admission(pipe, wanted, rule["leaves_room"])
    best_merit, best_place = rule["merit"][VF] * (is_urgent and best != WAIT), 0
    for lane in range(VB_LANE, len(pipe.offers)):
        if pipe.offers[lane] != NONE:
            each = pipe.microbatches[pipe.offers[lane]]
            merit = rule["merit"][pipe.links[each["link"]]["kind"]]
            if merit > best_merit or (merit == best_merit and each["place"] < best_place):
                best, best_merit, best_place = lane, merit, each["place"]
    while pipe.offers[best] == NONE:  # It may not wait, so it admits what it can.
        best += 1
    return best


@subkernel
def _admission(pipe: Pipeline, lane: int, leaves_room: bool) -> int:
    """The lane to admit from, or WAIT. With `leaves_room`, others stand in for one too heavy."""
    if lane == WAIT:
        return WAIT
    lane = lane if pipe.head["reorders"] else NEXT_IN_LINE
    if not leaves_room:
        return lane if pipe.offers[lane] != NONE else WAIT
    room, size = spare_memory(pipe), pipe.links[0]["memory"]
    for each in (lane, NEXT_IN_LINE, LIGHTEST):
        microbatch = pipe.offers[each]
        if microbatch != NONE and size * pipe.weights[microbatch, ENCODER] <= room:
            return each
    return WAIT


GREEDY = Baseline("greedy", "A ranking of ops, tuned to the workload", Greedy, GreedySettings)
