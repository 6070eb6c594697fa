"""An evaluation for each setting, and the paired differences between them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rackgym.envs.planning import same_jobs, unrunnable_jobs
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.grid.settings import Settings, spelled, spelled_value
from rackgym.evaluation.results import Evaluation
from rackgym.evaluation.statistics import Comparison, compare
from rackgym.folders import new_folder
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.streams import Episode

Setting = Mapping[str, Any]


class _Jobs(NamedTuple):
    """What must be equal for two settings to count the same jobs."""

    num_windows: int
    log_hash: int
    unrunnable: int


@dataclass
class GridEvaluation:
    """What `rackgym.evaluate` returns for a `grid`. Print it for the tables.

    Iterating gives each setting with its `Evaluation`.

    >>> sizes = {"num_node": [8, 16]}
    >>> result = rackgym.evaluate("cluster-fill-v0", ["fgd"], episodes=5, grid=sizes)
    >>> [setting for setting, evaluation in result]
    [{'num_node': 8}, {'num_node': 16}]
    >>> result.at(num_node=16).row("fgd").values("allocation_pct").shape
    (1, 5)
    """

    settings: Settings
    evaluations: Mapping[tuple[Any, ...], Evaluation]
    """By each setting's values."""
    policies: Sequence[str]
    """The rows' names."""
    _stand_ins: dict[tuple[int, int], Evaluation] = field(default_factory=dict)
    """By the `id`s of two evaluations: the first again, without the jobs that the second drops."""
    _known_jobs: dict[int, _Jobs] = field(default_factory=dict)

    def __str__(self) -> str:
        from rackgym.evaluation.grid.tables import as_text

        return as_text(self)

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Evaluation]]:
        for values, evaluation in self.evaluations.items():
            yield dict(zip(self.settings.axes, values, strict=True)), evaluation

    @property
    def first(self) -> Evaluation:
        """That of the first setting."""
        return next(iter(self.evaluations.values()))

    @property
    def metrics(self) -> list[Metric]:
        """Those that every setting has, less those but the first that are always zero."""
        everyone = self.evaluations.values()

        def is_ever_seen(metric: Metric) -> bool:
            return any(row.values(metric.name).any() for each in everyone for row in each.rows)

        return [
            metric
            for metric in self.first.metrics
            if all(metric in each.metrics for each in everyone)
            and (metric == self.first.ranking or is_ever_seen(metric))
        ]

    def at(self, **setting: Any) -> Evaluation:
        """The evaluation in one setting."""
        values = tuple(setting.get(name) for name in self.settings.axes)
        if setting.keys() != self.settings.axes.keys() or values not in self.evaluations:
            axes = (f"{n}={','.join(map(spelled_value, v))}" for n, v in self.settings.axes.items())
            raise UserError(f"{setting} is no setting of the grid {' '.join(axes)}")
        return self.evaluations[values]

    def save(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """As `Evaluation.save`, with a figure of each metric against the first option."""
        from rackgym.evaluation.grid.report import write_grid

        label = f"{self.first.env}-grid"
        made = new_folder(None if folder is None else Path(folder), Path("results"), label)
        write_grid(made, self, self.first.command)
        return made

    def pairs(self) -> Iterator[tuple[str, Setting, Setting]]:
        """(option, setting, against): each setting against that with the option's first value."""
        for option, values in self.settings.axes.items():
            for setting, _ in self:
                if setting[option] != values[0]:
                    yield option, setting, setting | {option: values[0]}

    def level_jobs(self, evaluate: Callable[[EnvSetup], Evaluation]) -> None:
        """Where one of two compared settings drops jobs, evaluate the other without them too."""
        for _, *pair in self.pairs():
            both = (self.at(**each) for each in pair)
            looser, stricter = sorted(both, key=lambda each: self._jobs(each).unrunnable)
            drops = self._jobs(looser).unrunnable < self._jobs(stricter).unrunnable
            if drops and (changes := same_jobs(looser.setup, stricter.setup)):
                self._stand_ins[id(looser), id(stricter)] = evaluate(looser.setup.varied(changes))

    def difference(
        self, policy: str, setting: Setting, against: Setting, metric: str | None = None
    ) -> Comparison:
        """One policy in two settings. There is no verdict unless both count the same jobs."""
        both, name = self._compared(setting, against), spelled(against)
        declared = both[1].metric(both[0].metric(metric).name)
        rows = [each.row(policy) for each in both]
        values, others = (row.values(declared.name) for row in rows)
        if values.shape != others.shape:  # Only their means can be compared.
            values, others = (np.array([[e.estimate(policy, declared.name).mean]]) for e in both)
            return compare(values, others, declared, name)
        comparison = compare(values, others, declared, name, _common_samples(*both))
        is_fair = self.have_same_jobs(setting, against) and not any(r.jobs_trained_on for r in rows)
        return comparison if is_fair else comparison.without_verdict()

    def have_same_jobs(self, setting: Setting, other: Setting) -> bool:
        """False if one drops jobs that the other runs, or if they play other parts of a log."""
        one, another = self._compared(setting, other)
        return self._jobs(one) == self._jobs(another)

    def num_samples(self, setting: Setting, other: Setting) -> int:
        """How many independent samples a difference between two settings rests on."""
        one, another = self._compared(setting, other)
        if one.num_episodes != another.num_episodes:
            return 1
        samples = _common_samples(one, another)
        return one.num_episodes if samples is None else len(np.unique(samples))

    def dropped_jobs(self, setting: Setting) -> int:
        """How many more jobs can never run in it than in a setting that it is compared with."""
        others = [b if a == setting else a for _, a, b in self.pairs() if setting in (a, b)]
        own, *theirs = (self._jobs(self.at(**each)) for each in (setting, *others))
        return own.unrunnable - min(each.unrunnable for each in (own, *theirs))

    def _compared(self, setting: Setting, other: Setting) -> tuple[Evaluation, Evaluation]:
        one, another = self.at(**setting), self.at(**other)
        return (
            self._stand_ins.get((id(one), id(another)), one),
            self._stand_ins.get((id(another), id(one)), another),
        )

    def _jobs(self, evaluation: Evaluation) -> _Jobs:
        if id(evaluation) not in self._known_jobs:
            self._known_jobs[id(evaluation)] = _jobs_of(evaluation)
        return self._known_jobs[id(evaluation)]


def _jobs_of(evaluation: Evaluation) -> _Jobs:
    setup, windows = evaluation.setup, evaluation.windows
    episodes = [Episode("evaluate", evaluation.seed, n) for n in range(evaluation.num_episodes)]
    identity = hash(setup.job_keys(["evaluate"]).tobytes())
    return _Jobs(0 if windows is None else len(windows), identity, unrunnable_jobs(setup, episodes))


def _common_samples(one: Evaluation, another: Evaluation) -> Array | None:
    """Windows that a backlog ties together in either setting are one sample."""
    samples = [each.samples for each in (one, another) if each.samples is not None]
    if not samples:
        return None
    return np.concatenate([[0], (np.diff(samples) > 0).all(axis=0).cumsum()])
