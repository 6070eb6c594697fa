"""What the queue's workloads share: the kinds of job, and scaling a window to a load."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.state import ARRIVAL, KIND, PART
from rackgym.sim.core.arrays import NONE, Array, Record
from rackgym.sim.core.errors import unknown
from rackgym.sim.core.streams import Episode
from rackgym.sim.core.workload import Workload

HISTORY_JOBS = 2000
_SIZE_EXPONENT = 0.75
_LEAST_SIZE = 0.125  # A job without GPUs still needs a key.
_VARIED_NODES, _VARIED_LOAD = (0.5, 4.0), (0.75, 1.5)
_VARIED_SHARE = 1 / 3


class Draw(NamedTuple):
    """One episode's supply and demand."""

    nodes: Array  # empty NODE records
    arrivals: Array
    counted: range
    history: Array  # ARRIVAL records of the jobs that had ended, in that order
    unrunnable_jobs: int = 0  # that would have been counted
    log: int = 0
    start_s: Array = np.zeros(0)  # of the first jobs, which are carried over; infinite if waiting
    parts: Array = np.zeros(0, PART)  # theirs


@dataclass(frozen=True)
class Demand:
    """The options that shape the jobs."""

    max_duration_s: float
    load: float | None = None
    """None keeps a log's times."""
    num_jobs: int | None = None
    first_job: int | None = None
    variety: bool = False
    priority_weight: float = 1.0
    quotas: Mapping[str, float] = field(default_factory=dict)
    """GPUs by group."""


class QueueWorkload(Workload[Draw]):
    """Its `pool` has every job that an episode can hold. One that can never run has no kind."""

    def __init__(
        self, inventory: Inventory, shapes: Array, jobs: pd.DataFrame, demand: Demand
    ) -> None:
        """`jobs` has submit_s, duration_s, row, shape, user, group and a whole priority."""
        self.inventory, self.demand, self.max_duration_s = inventory, demand, demand.max_duration_s
        self.pool = np.zeros(len(jobs), ARRIVAL)
        for name in ("submit_s", "row", "priority"):
            self.pool[name] = jobs[name]
        self.pool["duration_s"] = np.minimum(jobs["duration_s"], demand.max_duration_s)
        self.pool["user"], self.users = _numbered(jobs["user"])
        self.pool["group"], self.groups = _numbered(jobs["group"])
        for name in demand.quotas.keys() - set(self.groups):
            raise unknown("group in quotas", name, filter(None, self.groups))
        # The groups that have no quota share the first, which is unlimited if none has one.
        self.quotas = WHOLE * np.array([0 if demand.quotas else np.inf, *demand.quotas.values()])
        traits = {
            "shape": jobs["shape"],
            "priority": jobs["priority"] * (demand.priority_weight > 1),
            "group": pd.Index(list(demand.quotas), dtype=str).get_indexer(jobs["group"]) + 1,
        }
        can_run = np.asarray(jobs["shape"] != NONE)
        by_kind = pd.DataFrame(traits)[can_run].groupby(list(traits))
        self.pool["kind"] = NONE
        self.pool["kind"][can_run] = by_kind.ngroup()
        self.kinds = _kinds(by_kind.size().reset_index(), shapes, demand.priority_weight)
        self.most_parts_per_node = _most_parts_per_node(shapes, inventory.nodes)

    @abstractmethod
    def like_training(self, log: int, count: int, generator: np.random.Generator) -> Array:
        """So many arrivals that can run, as training might see them before any scaling."""

    def future(self, past: Record, episode: Episode) -> Array:
        """The arrivals that are yet to come in a fork."""
        come, count = past["next_job"], past["num_arrivals"]
        arrivals = self.like_training(past["log"], count, episode.generator("jobs"))
        arrivals = np.resize(self._that_fit(arrivals, past["num_nodes"]), count)
        arrivals["submit_s"] = np.diff(arrivals["submit_s"], prepend=np.inf).clip(0).cumsum()
        if self.demand.load:
            self._scale(arrivals, self.demand.load * past["gpu"] / WHOLE)
        arrivals["submit_s"] += past["now_s"] - arrivals["submit_s"][come - 1 : come].sum()
        return arrivals[come:]

    def starting_empty(self, before: Array, window: Array, episode: Episode, log: int = 0) -> Draw:
        """An episode of the `window`'s jobs, with those `before` it as history."""
        nodes, load, hides_users = self.inventory.nodes, self.demand.load, False
        if self.demand.variety and episode.split == "train":
            nodes, load, hides_users = self._varied(episode.generator("variety"))
        history = ended_by(before, before["submit_s"], window["submit_s"][0])
        arrivals = self._that_fit(window, len(nodes))
        arrivals["submit_s"] -= arrivals["submit_s"][:1].sum()
        if load:
            self._scale(arrivals, load * nodes["devices"].sum())
        if hides_users:
            arrivals["user"] = history["user"] = 0
        dropped = len(window) - len(arrivals)
        return Draw(nodes, arrivals, range(len(arrivals)), history, dropped, log)

    def describe_rules(self) -> list[str]:
        """Sentences on what is not usual."""
        quotas, weight = self.demand.quotas, self.demand.priority_weight
        unlisted = len(self.groups) - len(quotas)
        sentences = {
            f"Quotas hold {sum(quotas.values()):g} GPUs; {unlisted:,} of the {len(self.groups):,} "
            "groups have none, and only borrow.": quotas,
            f"Each step of priority multiplies a job's wait by {weight:g}.": weight > 1,
            "Training episodes vary in size, load and known users.": self.demand.variety,
        }
        return [sentence for sentence, applies in sentences.items() if applies]

    def _that_fit(self, arrivals: Array, num_nodes: int) -> Array:
        fits = np.append(self.kinds["shape"]["num_nodes"] <= num_nodes, False)
        return arrivals.compress(fits[arrivals["kind"]])

    def _scale(self, arrivals: Array, busy_gpus: float) -> None:
        """Stretch times that begin at 0 so that the work up to the last keeps `busy_gpus` busy."""
        if len(arrivals) and (last_s := arrivals["submit_s"][-1]) > 0:
            shares, gpus = (
                arrivals["submit_s"] / last_s,
                self.kinds["gpu"][arrivals["kind"]] / WHOLE,
            )
            span_s = span_for_load_s(shares, arrivals["duration_s"], gpus, busy_gpus)
            arrivals["submit_s"] = np.round(shares * span_s)

    def _varied(self, generator: np.random.Generator) -> tuple[Array, float | None, bool]:
        nodes, load = self.inventory.nodes, self.demand.load
        resizes, reloads, hides_users = generator.random(3) < _VARIED_SHARE
        sizes, loads = np.exp(generator.uniform(*np.log([_VARIED_NODES, _VARIED_LOAD]).T))
        count = max(round(len(nodes) * sizes), 1) if resizes else len(nodes)
        return np.resize(nodes, count), load and load * (loads if reloads else 1), hides_users


def span_for_load_s(shares: Array, durations_s: Array, gpus: Array, busy_gpus: float) -> float:
    """The T at which jobs that arrive at `shares` of it do `busy_gpus` x T of work before it.

    A job adds the lesser of its whole work and of what fits before T. Summed over jobs, that is
    the lowest of the lines on which the first k to fit whole do so. It is 0 if they are too few.
    """
    order = np.argsort(durations_s / (1 - shares + 1e-12))
    whole = np.append(0, (gpus * durations_s)[order].cumsum())
    cut = np.append(0, (gpus * (1 - shares))[order].cumsum())
    spare = busy_gpus - (cut[-1] - cut)
    return float((whole[spare > 0] / spare[spare > 0]).min())


def ended_by(jobs: Array, start_s: Array, now_s: float) -> Array:
    """Those that had ended by `now_s` if they started at `start_s`, in that order."""
    end_s = start_s + jobs["duration_s"]
    ended = np.flatnonzero((end_s <= now_s) & (jobs["kind"] != NONE))
    return jobs.take(ended[np.argsort(end_s[ended], kind="stable")])


def _numbered(names: pd.Series) -> tuple[Array, Array]:
    numbers, distinct = pd.factorize(names)
    return numbers, np.asarray(distinct, object)


def _kinds(traits: pd.DataFrame, shapes: Array, priority_weight: float) -> Array:
    kinds = np.zeros(len(traits), KIND)
    kinds["shape"] = shapes[traits["shape"]]
    kinds["priority"], kinds["group"] = traits["priority"], traits["group"]
    kinds["gpu"] = kinds["shape"]["gpu"].astype(int) * kinds["shape"]["num_nodes"]
    kinds["size"] = size = np.maximum(kinds["gpu"] / WHOLE, _LEAST_SIZE)
    kinds["weight"] = float(priority_weight) ** kinds["priority"]
    kinds["key_scale"] = size**_SIZE_EXPONENT / kinds["weight"]
    kinds["size_class"] = np.sum([size > 1, size >= 8, size > 8], axis=0)
    return kinds


def _most_parts_per_node(shapes: Array, nodes: Array) -> int:
    """An upper bound on the jobs that can run on one node at once."""
    by_gpu = nodes["gpu_free"].max() // shapes["gpu"][shapes["gpu"] > 0].min()
    cpus = shapes["cpu"][shapes["gpu"] == 0]
    if not cpus.all():
        return 2**31
    return int(by_gpu + (nodes["cpu"].max() // cpus.min() if len(cpus) else 0))
