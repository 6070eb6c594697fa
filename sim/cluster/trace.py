"""A list of jobs, whatever its source, and what can be read off it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rackgym.sim.cluster.state import ANY_MODEL, SHAPE, WHOLE
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.logs import hashed, split_rows, timed_job_keys
from rackgym.sim.core.streams import Split
from rackgym.sim.io.notes import count_notes

REQUEST_COLUMNS = ["cpu", "share", "devices", "models", "memory", "num_nodes"]
LABELS = ("user", "group", "priority")
_TYPICAL_KEY = REQUEST_COLUMNS[:4]
_TYPICAL_SHARE_PCT = 95
_FEWEST_TO_SHUFFLE = 100


@dataclass(frozen=True)
class Trace:
    """Jobs, one row each.

    The columns are `REQUEST_COLUMNS` (per node; `models` is like `T4|V100`, or empty for any),
    `submit_s`, `duration_s` and `estimate_s`, which are NaN where unknown, and those of `LABELS`
    that the log has. Labels are text as it was written, and empty where unknown.
    """

    name: str
    jobs: pd.DataFrame
    notes: tuple[str, ...] = ()
    """What happened to its rows on the way here."""
    format: str = ""
    """The kind of file that it came from, and that file's units."""
    can_span: bool = False
    """Whether a job that is larger than a node may be spread over several."""
    may_pack: bool = False
    """Whether a job's parts are workers, which may share a node where there are too few."""
    is_log: bool = True
    """False for a mix that stands for no particular jobs, and so needs no split."""

    @classmethod
    def of(cls, name: str, **columns: object) -> "Trace":
        """From columns, of which `cpu`, `devices` and `share` are required."""
        unknown = dict.fromkeys(("submit_s", "duration_s", "estimate_s"), np.nan)
        defaults = {"memory": 0, "models": "", "num_nodes": 1, **unknown}
        return cls(name, pd.DataFrame(defaults | columns))

    def __len__(self) -> int:
        return len(self.jobs)

    def column(self, name: str) -> Array:
        """One column as an array."""
        return np.asarray(self.jobs[name])

    def without(self, drop: Array, reason: str) -> "Trace":
        """The other rows, with a note of how many were dropped and why."""
        if not drop.any():
            return self
        note = f"Dropped {drop.sum():,} of {len(self):,} jobs: {reason}."
        return replace(self, jobs=self.jobs[~drop], notes=(*self.notes, note))

    def noting(self, cases: Mapping[str, Any]) -> "Trace":
        """With the `count_notes` of these cases."""
        return replace(self, notes=(*self.notes, *count_notes(cases)))

    def for_any_of(self, models: Sequence[str]) -> "Trace":
        """A job that names none of these GPU models takes any."""
        named = self.jobs["models"]
        is_foreign = named.map({text: not _model_bits(text, models) for text in set(named)})
        note = "{} jobs name GPU models that the nodes lack, and take any; give nodes to keep them."
        jobs = self.jobs.assign(models=named.mask(is_foreign, ""))
        return replace(self, jobs=jobs).noting({note: is_foreign})

    @property
    def has_times(self) -> bool:
        """Whether its jobs were submitted at known, different times."""
        return bool(self.jobs["submit_s"].max() > self.jobs["submit_s"].min())

    def in_split_order(self) -> "Trace":
        """The jobs as every env and timing splits them, each with its `row` in the log.

        That is by time, with untimed jobs last. Without times the file's order may mean
        anything, such as size, so it is one fixed shuffle.
        """
        jobs = self.jobs.sort_values("submit_s", kind="stable").assign(row=np.arange(len(self)))
        if self.is_split_at_random:
            jobs = jobs.iloc[np.argsort(hashed(np.arange(1, len(self) + 1)))]
        return replace(self, jobs=jobs)

    def by_row(self) -> "Trace":
        """The jobs in the order in which `first_job` counts them."""
        return replace(self, jobs=self.jobs.sort_values("row"))

    @property
    def is_split_at_random(self) -> bool:
        """A short list without times describes a mix, of which a fifth would be another mix."""
        return self.is_log and not self.has_times and len(self) >= _FEWEST_TO_SHUFFLE

    def split(self) -> dict[Split, range]:
        """Each split's positions, once it is `in_split_order`."""
        if self.has_times:
            return split_rows(int(self.jobs["submit_s"].count()))
        return split_rows(len(self), None if self.is_split_at_random else 0)

    def job_keys(self) -> Array:
        """Each job's identity, once it is `in_split_order`."""
        if self.has_times:
            return timed_job_keys(self.column("submit_s"), self.column("duration_s"))
        # Only its place tells such a job from its like, and only the opening tells the file.
        opening = self.jobs[self.jobs["row"] < _FEWEST_TO_SHUFFLE]
        sizes = (np.asarray(opening[name]) for name in ("row", "cpu", "share", "devices"))
        return hashed(self.column("row"), np.full(len(self), hashed(*sizes).sum()))

    def spread_over(
        self, cpu: int, memory: int, devices: int, most_nodes: float = np.inf
    ) -> "Trace":
        """Jobs that exceed a node of this size, on the fewest that hold them and divide their GPUs.

        A job's GPUs are rounded up only if that would take over `most_nodes` and fewer would do.
        """
        if not self.can_span:
            return self
        sizes, asked = {"cpu": cpu, "memory": memory, "devices": devices}, self.column("num_nodes")
        totals = {name: self.column(name) * asked for name in sizes}
        gpus, is_sharing = totals["devices"], self.column("share") % WHOLE > 0
        packs = self.may_pack & (asked > most_nodes) & ~is_sharing
        needs = [-(-totals[name] // max(int(size), 1)) for name, size in sizes.items()]
        fewest = np.max([np.where(packs, 1, asked), *needs], axis=0)
        even = nearest_divisors(gpus, fewest)
        rounds_up = (even > most_nodes) & (fewest <= most_nodes)
        nodes = np.where(rounds_up, fewest, np.where((even == 0) | is_sharing, asked, even))
        parts = {name: -(-total // nodes) for name, total in totals.items()}
        notes = {
            "Spread {} jobs that are larger than a node over several.": nodes > asked,
            "Packed the workers of {} jobs, as there are fewer nodes than workers.": nodes < asked,
            "{} jobs' GPUs are rounded up, as too few nodes are there to divide them.": rounds_up,
        }
        return replace(self, jobs=self.jobs.assign(**parts, num_nodes=nodes)).noting(notes)

    @cached_property
    def shape_index(self) -> Array:
        """For each job, its row in `requests`."""
        return np.asarray(self.jobs.groupby(REQUEST_COLUMNS).ngroup())

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The distinct requests."""
        first_rows = np.unique(self.shape_index, return_index=True)[1]
        return self.jobs[REQUEST_COLUMNS].iloc[first_rows].reset_index(drop=True)

    @property
    def counts(self) -> Array:
        """How many jobs make each of the `requests`."""
        return np.bincount(self.shape_index)


def nearest_divisors(totals: Array, counts: Array, *, below: bool = False) -> Array:
    """The nearest number from each count up, or down, that divides its total; 0 if none does."""
    nearest = counts.copy()
    uneven = np.flatnonzero(totals % counts)
    pairs, places = np.unique(np.c_[totals[uneven], counts[uneven]], axis=0, return_inverse=True)
    found = []
    for total, count in pairs.tolist():
        small = np.arange(1, math.isqrt(total) + 1)
        small = small[total % small == 0]
        divisors = np.r_[small, total // small]
        above = min(divisors[divisors > count], default=0)
        found.append(divisors[divisors < count].max() if below else above)
    nearest[uneven] = np.array(found, int)[places.ravel()]
    return nearest


def to_shapes(requests: pd.DataFrame, models: Sequence[str]) -> Array:
    """SHAPE records for a cluster whose GPU models are `models`."""
    shapes = np.zeros(len(requests), SHAPE)
    for name in ("cpu", "memory", "devices", "share", "num_nodes"):
        shapes[name] = requests[name]
    shapes["gpu"] = shapes["devices"] * shapes["share"]
    shapes["whole_devices"] = shapes["devices"] * (shapes["share"] == WHOLE)
    bits = {text: _model_bits(text, models) for text in set(requests["models"])}
    shapes["models"] = np.where(shapes["devices"] > 0, requests["models"].map(bits), ANY_MODEL)
    return shapes


def _model_bits(text: str, models: Sequence[str]) -> int:
    wanted = {name.strip() for name in text.upper().split("|")} | {""}
    if wanted == {""}:
        return ANY_MODEL
    return sum(1 << index for index, model in enumerate(models) if model in wanted)


def typical_counts(requests: pd.DataFrame, counts: Array) -> Array:
    """`counts`, kept only for FGD's typical jobs: the commonest kinds that cover 95 % of all."""
    by_kind = requests.assign(count=counts).groupby(_TYPICAL_KEY)
    kinds = by_kind["count"].sum().reset_index()
    ranked = kinds.sort_values(["count", *_TYPICAL_KEY], ascending=False)["count"]
    is_typical = 100 * (ranked.cumsum() - ranked) < _TYPICAL_SHARE_PCT * counts.sum()
    return np.asarray(counts * np.asarray(is_typical.sort_index())[by_kind.ngroup()])
