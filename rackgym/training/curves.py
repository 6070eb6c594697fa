"""A run's TensorBoard events. Each baseline is a sub-run, so it shows as a flat line."""

import math
from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.compare import compare_policies
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.statistics import averages
from rackgym.sim.core.streams import Split
from rackgym.workers import Workers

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


def play_baselines(setup: EnvSetup, split: Split, seed: int, count: int) -> Evaluation:
    """Every fitting baseline, each with its own method, on a split's first episodes."""
    setup = setup.without_method()
    return compare_policies(setup, fitting_baselines(setup), Workers(), count, seed, split)


def add_baselines(folder: Path, baselines: Evaluation, steps: int, prefix: str) -> None:
    """Draw each one's means from step 0 to `steps`."""
    for row in baselines.rows:
        means = averages(row.played[0].results, baselines.metrics)
        with SummaryWriter(str(folder / "baselines" / row.name)) as writer:
            for step in (0, steps):
                add_values(writer, under(prefix, means), step)


def under(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    """The values with their TensorBoard tags."""
    return {f"{prefix}/{name}": value for name, value in values.items()}
