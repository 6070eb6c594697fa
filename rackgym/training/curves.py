"""A run's TensorBoard events. The best baseline is a sub-run, so it shows as a flat line."""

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
# TensorBoard sorts groups by name and opens the first two, which so are those with a baseline.
_GROUPS = ("score", "validation", "episode", "train", "time")
_POINTS_OF_A_LINE = 11  # TensorBoard's scale would leave out a line of two as outliers.

Baselines = Mapping[str, Mapping[str, float]]
"""Each one's mean metrics, the best first."""


class Curves:
    """A run's charts, tagged as in `2_validation/cluster-v0/p99_wait_s`."""

    def __init__(self, folder: Path, env_id: str, ranking: str, steps: int) -> None:
        """It hides what an interrupted run logged after `steps`."""
        self._folder, self._env_id, self._ranking = folder, env_id, ranking
        self._writer = SummaryWriter(
            str(folder), flush_secs=FLUSH_INTERVAL_S, purge_step=steps + 1 if steps else None
        )

    def add(self, values: Mapping[str, float], steps: int) -> None:
        """One point on each curve, named as in `train/value_loss`."""
        _add_points(self._writer, {self._tag(name): values[name] for name in values}, steps)

    def add_baseline(self, baselines: Baselines, steps: int) -> None:
        """The best one, beside the validation curves."""
        name, means = next(iter(baselines.items()))
        tagged = {self._tag(f"validation/{metric}"): means[metric] for metric in means}
        add_flat_line(self._folder, name, tagged, steps)

    def close(self) -> None:
        """Write what is left."""
        self._writer.close()

    def _tag(self, name: str) -> str:
        group, _, metric = name.partition("/")
        group = "score" if (group, metric) == ("validation", self._ranking) else group
        number = f"{_GROUPS.index(group) + 1}_" if group in _GROUPS else ""
        return f"{number}{group}/{self._env_id}/{metric}"


def play_baselines(setup: EnvSetup, split: Split, seed: int, count: int) -> Evaluation:
    """Every fitting baseline, each with its own method, on a split's first episodes."""
    setup = setup.without_method()
    return compare_policies(setup, fitting_baselines(setup), Workers(), count, seed, split)


def means_of(baselines: Evaluation) -> Baselines:
    """An oracle, or one that breaks a rule, is marked and is never the first."""
    rows = sorted(baselines.rows, key=lambda row: row is not baselines.best_baseline)
    return {row.label: averages(row.played[0].results, baselines.metrics) for row in rows}


def add_flat_line(folder: Path, baseline: str, values: Mapping[str, float], steps: int) -> None:
    """Draw a baseline's values, by tag, from step 0 to `steps`."""
    with SummaryWriter(str(folder / "baselines" / baseline)) as writer:
        for point in range(_POINTS_OF_A_LINE):
            _add_points(writer, values, point * steps // (_POINTS_OF_A_LINE - 1))


def under(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    """The values, named as members of a group."""
    return {f"{prefix}/{name}": value for name, value in values.items()}


def _add_points(writer: SummaryWriter, values: Mapping[str, float], steps: int) -> None:
    for tag, value in values.items():
        if math.isfinite(value):
            writer.add_scalar(tag, value, steps)
