"""Where episodes come from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode, Split

Draw = TypeVar("Draw")


class Workload(ABC, Generic[Draw]):
    """All that an env's options and files say about its episodes, read once.

    It never changes and it pickles, so any number of tasks, threads and workers can share one.
    It does not depend on options that may differ between policies, such as `device_rule`.

    >>> class Requests(rackgym.Workload):
    ...     def draw(self, episode):
    ...         return episode.generator("work").exponential(size=100)
    ...     def describe(self):
    ...         return ["100 requests of exponential size."]
    >>> Requests().draw(rackgym.Episode("train", 0, 0)).shape
    (100,)
    """

    files: Mapping[str, str] = {}
    """The SHA-256 of each file that it was read from, by absolute path."""
    varies = True
    """Whether one training episode differs from another."""

    @abstractmethod
    def draw(self, episode: Episode) -> Draw:
        """What the simulator needs to begin `episode`."""

    def future(self, past: Any, episode: Episode) -> Any:
        """For a simulator's `redraw`: how an episode goes on, given the `past` that was seen."""
        raise NotImplementedError

    @abstractmethod
    def describe(self) -> list[str]:
        """Sentences about the episodes."""

    def samples(self, split: Split) -> Array | None:
        """For each of a log's disjoint windows, the independent sample that it belongs to.

        Episode i plays window i. None where every episode is an independent draw.
        """
        return None

    def job_keys(self, split: Split) -> Array:
        """The identities of the logged jobs that the split's episodes count."""
        return np.zeros(0, np.uint64)

    @property
    def for_a_verdict(self) -> Sequence[Mapping[str, Any]]:
        """Changes of options that may give independent episodes of unseen jobs, mildest first."""
        return []

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
