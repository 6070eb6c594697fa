"""`reserve`: BestFit, but it keeps nearly empty nodes for large jobs, if need be by holding.

The rule is our own. It takes the candidate with the highest sum of a few of the env's features,
and so has the learners' powers and information.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackgym.agents.baselines.tuning import knock_out
from rackgym.agents.policy import Policy
from rackgym.envs.cluster.features import backlog, nearly_empty_share
from rackgym.envs.cluster.task import QueueTask
from rackgym.envs.task import Observation
from rackgym.sim.cluster.best_fit import CPU_SCALE, GPU_SCALE, best_fit_node
from rackgym.sim.cluster.dynamics import can_hold, decide, is_large, offer
from rackgym.sim.cluster.nodes import can_take
from rackgym.sim.cluster.state import Cluster, State, cluster_at
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode

FREE_WEIGHT = 20.0
BEST_FIT_BONUS = 0.5
"""More than BestFit's rounding can hide, so that with no other term the rule is BestFit."""


class ReserveSettings(Options):
    """What a candidate loses for each unit of the feature of that name."""

    spoils: float = Field(4.0, ge=0)
    spoils_for_waiting: float = Field(8.0, ge=0)
    is_hold: float = Field(2.4, ge=0)
    hold_backlog: float = Field(8.0, ge=0)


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
ROUNDS = ((None, 8), (3, 24), (None, 48))
"""For episodes of the default workload's cost."""
_PILOT_EPISODES, _USUAL_WORK = 4, 5e6


class _Weights(NamedTuple):
    spoils: float
    spoils_for_waiting: float
    is_hold: float
    hold_backlog: float


class Reserve(Policy):
    """The rule as a policy."""

    task: QueueTask

    def __init__(self, task: QueueTask, settings: ReserveSettings) -> None:
        super().__init__(task)
        self._weights = _Weights(**dict(settings))
        losses = {"free_cpu": FREE_WEIGHT, "free_gpu": FREE_WEIGHT, **dict(settings)}
        self.prior = {name: -loss for name, loss in losses.items()}

    def choose(self, slots: Array, observation: Observation) -> Array:
        choices = np.zeros(len(slots), np.int64)
        _run(self.task.simulator.state, slots, self._weights, False, choices)
        return choices

    def play(self, slots: Array) -> None:
        _run(self.task.simulator.state, slots, self._weights, True, np.zeros(len(slots), np.int64))


@kernel
def _run(state: State, slots: Array, weights: _Weights, to_end: bool, choices: Array) -> None:
    for row, slot in enumerate(slots):
        cluster = cluster_at(state, slot)
        while not cluster.head["finished"]:
            choices[row] = _choose(cluster, weights)
            if not to_end:
                break
            decide(cluster, choices[row] if choices[row] < len(cluster.nodes) else NONE, NONE)


@subkernel
def _choose(cluster: Cluster, weights: _Weights) -> int:
    """A node, or the index after the last to hold the job."""
    nodes = cluster.nodes
    job, shape = offer(cluster)
    queue_length, large_waiting = backlog(cluster, shape)
    spoiling = (weights.spoils + weights.spoils_for_waiting * large_waiting) * (not is_large(shape))
    tightest = best_fit_node(nodes, shape, job)
    best, best_score = tightest, -np.inf
    for index, node in enumerate(nodes):
        if can_take(node, shape, job):
            score = _tightness(node) - float(spoiling) * nearly_empty_share(node)
            score += BEST_FIT_BONUS * (index == tightest)
            if score > best_score:
                best, best_score = index, score
    holding = _tightness(nodes[tightest]) - weights.is_hold - weights.hold_backlog * queue_length
    return len(nodes) if holding > best_score and can_hold(cluster) else best


@subkernel
def _tightness(node: Record) -> float:
    return float(-FREE_WEIGHT * (node["cpu_free"] / CPU_SCALE + node["gpu_free"] / GPU_SCALE))


def best_settings(task: QueueTask) -> ReserveSettings:
    """The best of `FAMILY`, unless BestFit then does as well on fresh training episodes."""
    trial = QueueTask(task.options, workload=task.workload)
    build, effort = partial(Reserve, trial), _effort(trial)
    rounds = [(kept, max(1, round(effort * episodes))) for kept, episodes in ROUNDS]
    challenger = knock_out(trial, FAMILY, build, rounds[:-1])
    return knock_out(trial, (BEST_FIT, challenger), build, rounds[-1:], first=rounds[-2][1])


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
