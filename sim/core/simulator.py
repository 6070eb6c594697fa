"""What every domain's simulator has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode

_REMEMBERED_BYTES = 256 * 2**20


class Simulator(ABC):
    """A batch of independent episodes. Each occupies one *slot*: a row of every state array."""

    def __init__(self, num_slots: int) -> None:
        self.num_slots = num_slots
        self.remembers_starts = False
        """Set this where episodes are replayed, so that each start is computed only once."""
        self._starts: dict[Episode, list[Array]] = {}

    @property
    @abstractmethod
    def arrays(self) -> Sequence[Array]:
        """Every array that holds episode state, each with the slot as its first axis."""

    @abstractmethod
    def start(self, slot: int, episode: Episode) -> None:
        """Draw `episode` into `slot` and run it to its first decision."""

    @abstractmethod
    def finished(self) -> Array:
        """For each slot, whether its episode has ended."""

    def reset(self, slot: int, episode: Episode) -> None:
        """Like `start`, but copies a remembered start where there is one."""
        rows = self._starts.get(episode)
        if rows and all(r.shape == a.shape[1:] for r, a in zip(rows, self.arrays, strict=True)):
            for row, array in zip(rows, self.arrays, strict=True):
                array[slot] = row
            return
        self.start(slot, episode)
        if self.remembers_starts:
            self._remember(slot, episode)

    def _remember(self, slot: int, episode: Episode) -> None:
        rows = [array[slot : slot + 1].copy()[0] for array in self.arrays]
        if len(self._starts) * sum(row.nbytes for row in rows) > _REMEMBERED_BYTES:
            del self._starts[next(iter(self._starts))]
        self._starts[episode] = rows
