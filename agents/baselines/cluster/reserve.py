"""`reserve`: BestFit, but it keeps nearly empty nodes for large jobs, if need be by holding.

The rule is our own. It takes the candidate with the highest sum of a few of the env's features,
and so has the learners' powers and information.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackgym.agents.baselines.cluster.placers import Placer, take_choice
from rackgym.agents.baselines.tuning import knock_out, losses_on
from rackgym.agents.threads import threads_for
from rackgym.envs.cluster.context import backlog, fourth_power
from rackgym.envs.cluster.task import QueueTask
from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE, best_fit_node
from rackgym.sim.cluster.dynamics import can_hold
from rackgym.sim.cluster.state import State, cluster_at
from rackgym.sim.cluster.waiting import is_large, offer
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.core.rollout import roll_out
from rackgym.sim.core.streams import Episode

FREE_WEIGHT = 20.0
BEST_FIT_BONUS = 0.5
"""More than BestFit's rounding can hide, so that with no other term the rule is BestFit."""


class ReserveSettings(Options):
    """What a candidate loses for each unit of the feature of that name."""

    spoils: float = Field(4.0, ge=0)
    """The penalty for putting a small job on a nearly empty node."""
    spoils_for_waiting: float = Field(8.0, ge=0)
    """A further penalty for spoiling such a node, which grows with the large jobs that wait."""
    is_hold: float = Field(2.4, ge=0)
    """The penalty for holding a job."""
    hold_backlog: float = Field(8.0, ge=0)
    """A further penalty for holding, which grows with the queue."""


BEST_FIT, *FAMILY = (
    ReserveSettings.parse(dict(zip(ReserveSettings.model_fields, weights, strict=True)))
    for weights in (
        (0, 0, 2.4, 8),
        (4, 8, 2.4, 8),
        (2, 8, 1, 8),
        (0, 16, 1, 8),
        (0, 8, 2.4, 8),
        (4, 16, 2.4, 4),
        (8, 16, 2.4, 8),
        (4, 8, 20, 8),  # It steers jobs away from nearly empty nodes, but never holds one.
    )
)
ROUNDS = ((None, 8), (3, 16), (None, 48))
"""For episodes of the default workload's cost."""
_PILOT_EPISODES, _USUAL_WORK = 4, 5e6


class _Weights(NamedTuple):
    spoils: float
    spoils_for_waiting: float
    is_hold: float
    hold_backlog: float


class Reserve(Placer):
    """The rule as a policy."""

    def __init__(self, task: QueueTask, settings: ReserveSettings) -> None:
        super().__init__(task, _Weights(**dict(settings)), _run)
        losses = {"free_cpu": FREE_WEIGHT, "free_gpu": FREE_WEIGHT, **dict(settings)}
        self.prior = {name: -loss for name, loss in losses.items()}


@kernel
def _run(state: State, weights: _Weights, slots: Array, horizon: int, choices: Array) -> None:
    roll_out(_choose, take_choice, state, weights, slots, horizon, choices)


@subkernel
def _choose(state: State, slot: int, weights: _Weights, choice: Array) -> None:
    cluster = cluster_at(state, slot)
    nodes = cluster.nodes
    _, shape = offer(cluster)
    queue_length, large_waiting = backlog(cluster, shape)
    spoiling = (weights.spoils + weights.spoils_for_waiting * large_waiting) * (not is_large(shape))
    tightest = best_fit_node(cluster)
    best, best_score = tightest, -np.inf
    for index in cluster.takers[: cluster.head["num_takers"]]:
        score = _tightness(nodes[index]) - spoiling * _nearly_empty_share(nodes[index])
        score += BEST_FIT_BONUS * (index == tightest)
        best, best_score = index if score > best_score else best, max(score, best_score)
    holding = _tightness(nodes[tightest]) - weights.is_hold - weights.hold_backlog * queue_length
    choice[0] = len(nodes) if holding > best_score and can_hold(cluster) else best


@subkernel
def _tightness(node: Record) -> float:
    return float(-FREE_WEIGHT * (node["cpu_free"] / CPU_SCALE + node["gpu_free"] / GPU_SCALE))


@subkernel
def _nearly_empty_share(node: Record) -> float:
    return float(fourth_power(min(node["gpu_free"] * (1 / GPU_SCALE), 1.0)))


def best_settings(task: QueueTask) -> ReserveSettings:
    """The best of `FAMILY`, unless BestFit then does as well on fresh training episodes."""
    effort = _effort(task.new_batch(1))
    *rounds, final = [(kept, max(1, round(effort * episodes))) for kept, episodes in ROUNDS]
    best_of = partial(knock_out, losses=losses_on(task, Reserve), threads=threads_for(task))
    challenger = best_of(FAMILY, rounds)
    return best_of([BEST_FIT, challenger], [final], first=sum(count for _, count in rounds))


def _effort(task: QueueTask) -> float:
    """Cheap episodes are noisier, so more are played; an overloaded queue makes them dear."""
    work = 1.0
    for number in range(_PILOT_EPISODES * task.workload.varies):
        task.reset(0, Episode("train", 0, number))
        Reserve(task, BEST_FIT).play(task.all_slots)
        cluster = task.cluster(0)
        queue = cluster.series["waiting_jobs"][: cluster.head["num_samples"]].max()
        work += (cluster.head["decisions"] + 1) * (len(cluster.nodes) + queue) / _PILOT_EPISODES
    return float(np.clip(_USUAL_WORK / work, 1 / 8, 8)) * task.workload.varies
