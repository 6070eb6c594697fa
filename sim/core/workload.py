"""Where episodes come from."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Self, TypeVar

from rackgym.sim.core.streams import Episode

Draw = TypeVar("Draw")


class Workload(ABC, Generic[Draw]):
    """All that an env's options and files say about its episodes, read once.

    It never changes and it pickles, so any number of tasks, threads and workers can share one.
    It does not depend on the options of a method or an add-on.
    """

    @abstractmethod
    def draw(self, episode: Episode) -> Draw:
        """What the simulator needs to begin `episode`."""

    def future(self, past: Any, episode: Episode) -> Any:
        """For a simulator's `redraw`: how an episode goes on, given the `past` that was seen."""
        raise NotImplementedError

    @abstractmethod
    def describe(self) -> list[str]:
        """Sentences about the episodes."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
