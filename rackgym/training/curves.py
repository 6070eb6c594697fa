"""A run's TensorBoard events. Each baseline is a sub-run, so it shows as a flat line."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from rackgym.envs.task import Task
from rackgym.evaluation.episodes import Player
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.evaluation.statistics import averages
from rackgym.sim.core.streams import Episode
from rackgym.terminal import progress

FLUSH_INTERVAL_S = 5


def open_curves(folder: Path, steps: int) -> SummaryWriter:
    """A writer that also hides what an interrupted run logged after `steps`."""
    purge_step = steps + 1 if steps else None
    return SummaryWriter(str(folder), flush_secs=FLUSH_INTERVAL_S, purge_step=purge_step)


def add_values(writer: SummaryWriter, values: Mapping[str, float], steps: int) -> None:
    """One point on each curve."""
    for tag, value in values.items():
        if math.isfinite(value):
            writer.add_scalar(tag, value, steps)


def add_baselines(
    folder: Path, env_id: str, task: Task, episodes: Sequence[Episode], steps: int, prefix: str
) -> None:
    """Play each baseline on the task's workload, and draw its means from step 0 to `steps`."""
    given = task.options.changed()
    workload = {name: given[name] for name in given if name not in task.method_options}
    player, baselines = Player(env_id, len(episodes)), fitting_baselines(env_id, workload)
    with progress("Baselines", len(baselines)) as show:
        for done, baseline in enumerate(baselines, start=1):
            means = averages(player.play(baseline, workload, episodes).results, task.metrics)
            with SummaryWriter(str(folder / "baselines" / baseline.name)) as writer:
                for step in (0, steps):
                    add_values(writer, under(prefix, means), step)
            show(done)


def under(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    """The values with their TensorBoard tags."""
    return {f"{prefix}/{name}": value for name, value in values.items()}
