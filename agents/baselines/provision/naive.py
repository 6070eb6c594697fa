"""StreamWise's fixed split, which ignores the objective. Its weights are the podcast's."""

import math

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.provision.workflow import Stage
from rackgym.sim.provision.workload import Problem

_WEIGHTS = {
    **{"hf": 40, "ft": 40, "flux": 16, "gemma": 8},
    **{"hf_vae": 1, "ft_vae": 1, "upscaler": 0, "others": 0},
}
_DEFAULT_WEIGHT = 40
_CHUNKS_PER_SCENE = 4


def naive_replicas(problem: Problem) -> Array:
    """Split each GPU type among the stages by their models' weights."""
    layout = problem.layout
    stages, start = layout.workflow.stages, layout.start(problem.counts)
    replicas = np.zeros_like(start)
    for pool, budget in enumerate(problem.counts):
        counts = _base_counts(problem, pool, start)
        spare = budget - sum(counts.values())
        total = sum(_weight(part.profile) for index in counts for part in stages[index].parts)
        weights = {index: _weight(stages[index].parts[0].profile) for index in counts}
        for index, weight in weights.items():
            counts[index] += min(spare * weight // max(total, 1), weight)
            if stages[index].max_replicas == 1:
                counts[index] = max(d for d in layout.widths[index][pool] if d <= counts[index])
        takers = [index for index in counts if weights[index] and stages[index].max_replicas > 1]
        spare = budget - sum(counts.values())
        for turn, index in enumerate(sorted(takers, key=lambda index: -counts[index])):
            counts[index] += len(range(turn, spare, len(takers)))
        for index, count in counts.items():
            shapes = [(d, min(_cap(stages[index]), count // d)) for d in layout.widths[index][pool]]
            devices, number = max(shapes, key=math.prod)
            replicas[layout.cell_at[index, pool, devices]] = number
    return replicas


def _base_counts(problem: Problem, pool: int, start: Array) -> dict[int, int]:
    """Each stage's first GPUs of one type: as many as it starts with, on every type with room."""
    layout, cells = problem.layout, problem.layout.cells
    held = np.bincount(cells["stage"], start * cells["devices"] * (cells["pool"] == pool))
    started = {index: int(count) for index, count in enumerate(held) if count}
    spread = {
        index: max((stage.start.devices or 1) * stage.start.replicas, layout.widths[index][pool][0])
        for index, stage in enumerate(layout.workflow.stages)
        if stage.max_replicas > 1 and stage.start.pool == "last"
    }
    counts = dict(sorted((started | spread).items()))
    return counts if sum(counts.values()) <= problem.counts[pool] else started


def _weight(profile: str) -> int:
    return _WEIGHTS.get(profile, _DEFAULT_WEIGHT)


def _cap(stage: Stage) -> int:
    """The most replicas on one type. The video model gets at most one for each scene."""
    if stage.parts[0].profile == "hf":
        return math.ceil(stage.max_replicas / _CHUNKS_PER_SCENE)
    return stage.max_replicas
