"""The outcome of one env's comparison, ranked and with its intervals."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rackgym.agents.learned.scorer_policy import AGREEMENT
from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation.episodes import Played
from rackgym.evaluation.leaks import changes_for_a_verdict
from rackgym.evaluation.sentences import sentence
from rackgym.evaluation.statistics import FEWEST_SAMPLES, Comparison, Estimate, compare, summarise
from rackgym.folders import new_folder
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import unknown
from rackgym.sim.core.metrics import Metric

Named = TypeVar("Named", "Row", Metric)


@dataclass
class Row:
    """A policy, or several runs that differ only in their training seed."""

    name: str
    specs: Sequence[PolicySpec]
    played: Sequence[Played]
    untrained: Sequence[Played]
    add_ons: Mapping[str, Any]
    """Its add-on options that are not the defaults."""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    jobs_trained_on: int = 0
    """How many of the evaluated jobs it met in training. With any, it gets no verdict."""

    @property
    def kind(self) -> str:
        """baseline, learned or user."""
        return self.specs[0].kind

    @property
    def label(self) -> str:
        """Its name, with anything that a reader must not miss."""
        return self.name + "".join(f" ({flag})" for flag in self.flags)

    @property
    def decision_ms(self) -> float:
        """CPU time to decide and simulate one episode."""
        episodes = sum(len(played.results) for played in self.played)
        return 1000 * sum(played.cpu_s for played in self.played) / episodes

    def values(self, metric: str) -> Array:
        """A metric's values, of shape (runs, episodes)."""
        return _values(self.played, metric)

    def job_counts(self) -> dict[str, Array]:
        """The jobs of all runs and episodes, by their times."""
        episodes = [counts for played in self.played for counts in played.job_counts]
        return {name: np.sum([each[name] for each in episodes], axis=0) for name in episodes[0]}


@dataclass
class Evaluation:
    """What `rackgym.evaluate` returns. Print it for the table.

    >>> result = rackgym.evaluate("cluster-fill-v0", ["fgd", "random"], episodes=10, num_node=8)
    >>> [row.name for row in result.rows]
    ['fgd', 'random']
    >>> result.compare("random", against="fgd").verdict
    'worse'
    >>> (result.save("paper") / "table.tex").exists()
    True
    """

    setup: EnvSetup
    options: Mapping[str, Any]
    """The env's, where they are not the defaults."""
    seed: int
    """It picked the episodes."""
    workload: Sequence[str]
    """Sentences about the episodes."""
    metrics: Sequence[Metric]
    """Each one that an episode has. The first ranks."""
    rows: list[Row]
    """Best first. Each has a `name`, and `values(metric)` of shape (runs, episodes)."""
    windows: Array | None = None
    """On a log: for each of its disjoint windows, the independent sample that it belongs to."""
    command: str = ""
    """The call that made it, which its files show."""

    def __post_init__(self) -> None:
        for row in self.rows:
            row.flags += [m.flags for m in self.metrics if m.flags and row.values(m.name).max() > 0]
        self.rows.sort(key=self._rank)

    def __str__(self) -> str:
        from rackgym.evaluation.tables import as_text

        return as_text(self)

    @property
    def env(self) -> str:
        """The env's id."""
        return self.setup.env_id

    @property
    def samples(self) -> Array | None:
        """`windows`, as far as they were played."""
        return None if self.windows is None else self.windows[: self.num_episodes]

    @property
    def num_samples(self) -> int:
        """How many independent samples the episodes make."""
        return self.num_episodes if self.samples is None else len(np.unique(self.samples))

    @property
    def is_short_of_windows(self) -> bool:
        """Whether even all of the log's windows are too few for an interval."""
        return self.windows is not None and len(np.unique(self.windows)) < FEWEST_SAMPLES

    @cached_property
    def for_a_verdict(self) -> dict[str, Any]:
        """Changes of options that would give the verdicts that are missing, if any would."""
        leaked = [spec for row in self.rows if row.jobs_trained_on for spec in row.specs]
        if not (self.is_short_of_windows or leaked):
            return {}
        return changes_for_a_verdict(self.setup, "evaluate", leaked)

    @property
    def ranking(self) -> Metric:
        """The metric that orders the rows."""
        return self.metrics[0]

    @property
    def pooled(self) -> list[Metric]:
        """The metrics that are given for all of a log's windows together."""
        has_several = self.windows is not None and self.num_episodes > 1
        return [metric for metric in self.metrics if metric.pool and has_several]

    @property
    def num_episodes(self) -> int:
        """How many episodes every policy played."""
        return len(self.rows[0].played[0].results)

    @property
    def best_baseline(self) -> Row:
        """Among those that break no rule."""
        return self._baselines[0]

    def row(self, policy: str) -> Row:
        """A row by name."""
        return _named("policy", policy, self.rows)

    def metric(self, name: str | None) -> Metric:
        """A metric by name; by default the ranking one."""
        return _named("metric", name or self.ranking.name, self.metrics)

    def estimate(self, policy: str, metric: str | None = None) -> Estimate:
        """A policy's mean and interval; by default of the ranking metric.

        A metric that is `pooled` has its figure for all windows together, with no interval.
        """
        declared = self.metric(metric)
        if declared in self.pooled:
            figures = [_pooled(played, declared) for played in self.row(policy).played]
            return Estimate(float(np.mean(figures)), np.nan, np.nan)
        return summarise(self.row(policy).values(declared.name), declared, self.samples)

    def compare(self, policy: str, against: str, metric: str | None = None) -> Comparison:
        """The paired comparison of any two rows."""
        declared, rows = self.metric(metric), (self.row(policy), self.row(against))
        values, others = (row.values(declared.name) for row in rows)
        return _unless_leaked(compare(values, others, declared, against, self.samples), *rows)

    def save(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Write all that `rackgym evaluate` writes, and return the folder.

        It must be new or empty. The default is a dated one under `results/`.
        """
        from rackgym.evaluation.report import write_results

        made = new_folder(None if folder is None else Path(folder), Path("results"), self.env)
        write_results(made, [self], self.command)
        return made

    def sentence(self, policy: str) -> str:
        """A policy's result in words."""
        return sentence(self, self.row(policy))

    def against_rival(self, row: Row, metric: str | None = None) -> Comparison | None:
        """Against the best baseline; None for that baseline itself.

        A learned or user's policy meets a baseline with the same suffixes, such as `+search`,
        where there is one, so that their gain is not credited to it.
        """
        baselines = self._baselines
        same = [each for each in baselines if each.add_ons == row.add_ons]
        fewest = min(len(each.add_ons) for each in baselines)
        plain = [each for each in baselines if len(each.add_ons) == fewest]
        rival = (same if same and row.kind != "baseline" else plain)[0]
        return None if rival is row else self.compare(row.name, rival.name, metric)

    def against_untrained(self, row: Row) -> Comparison | None:
        """What training gained; None if the row is not a learned policy."""
        if not row.untrained:
            return None
        values, start = row.values(self.ranking.name), _values(row.untrained, self.ranking.name)
        return _unless_leaked(compare(values, start, self.ranking, "untrained", self.samples), row)

    def agreement(self, row: Row) -> Estimate | None:
        """How often a policy chose as its teacher would, in percent."""
        if any(AGREEMENT.name not in played.results[0] for played in row.played):
            return None
        return summarise(row.values(AGREEMENT.name), AGREEMENT, self.samples)

    def records(self) -> Iterator[tuple[str, str, int, str, float]]:
        """(env, policy, episode, metric, value), as in episodes.csv."""
        for row in self.rows:
            for spec, played in zip(row.specs, row.played, strict=True):
                for episode, results in enumerate(played.results):
                    for metric, value in results.items():
                        yield self.env, spec.name, episode, metric, value

    def summary(self) -> dict[str, Any]:
        """Everything but the single episodes, as in summary.json."""
        return {
            "options": dict(self.options),
            "episodes": self.num_episodes,
            "independent_samples": self.num_samples,
            "seed": self.seed,
            "workload": list(self.workload),
            "ranked_by": self.ranking.name,
            "policies": {row.name: self._summarise(row) for row in self.rows},
        }

    @cached_property
    def _baselines(self) -> list[Row]:
        """Best first. Without a baseline, the best row that is no oracle stands in."""
        unmarked = [row for row in self.rows if row.kind == "baseline" and not row.flags]
        return unmarked or [row for row in self.rows if not row.specs[0].is_oracle] or self.rows

    def _rank(self, row: Row) -> float:
        mean = summarise(row.values(self.ranking.name), self.ranking).mean
        return np.inf if np.isnan(mean) else -self.ranking.sign * mean

    def _summarise(self, row: Row) -> dict[str, Any]:
        names = [metric.name for metric in self.metrics]
        return {
            "sentence": self.sentence(row.name),
            "kind": row.kind,
            "runs": len(row.specs),
            "flags": row.flags,
            "notes": row.notes,
            "decision_ms": row.decision_ms,
            "metrics": {name: plain(self.estimate(row.name, name)) for name in names},
            "against_best_baseline": {name: plain(self.against_rival(row, name)) for name in names},
            "against_untrained": plain(self.against_untrained(row)),
            "teacher_agreement_pct": plain(self.agreement(row)),
        }


def _named(kind: str, name: str, choices: Sequence[Named]) -> Named:
    by_name = {each.name: each for each in choices}
    if name not in by_name:
        raise unknown(kind, name, by_name)
    return by_name[name]


def _unless_leaked(comparison: Comparison, *rows: Row) -> Comparison:
    return comparison.without_verdict() if any(row.jobs_trained_on for row in rows) else comparison


def _pooled(played: Played, metric: Metric) -> float:
    assert metric.pool is not None
    pairs = zip(played.results, played.to_pool, strict=True)
    parts = [more.get(metric.name, [results[metric.name]]) for results, more in pairs]
    return float(metric.pool(np.concatenate(parts)))


def _values(played: Sequence[Played], metric: str) -> Array:
    return np.array([[results[metric] for results in run.results] for run in played])


def plain(value: Any) -> Any:
    """An estimate or a comparison, for JSON."""
    if isinstance(value, Estimate | Comparison):
        return {name: plain(part) for name, part in value._asdict().items()}
    return value
