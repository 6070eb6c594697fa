"""What every domain's simulator has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.growth import with_room
from rackgym.sim.core.streams import Episode

_REMEMBERED_BYTES = 256 * 2**20
Drawn = TypeVar("Drawn", bound=tuple[Any, ...])


class SlotRows(NamedTuple):
    """The live part of one slot."""

    rows: list[Array]  # one for each of `Simulator.arrays`
    live: Mapping[str, slice]


class Simulator(ABC):
    """A batch of independent episodes. Each occupies one *slot*: a row of every state array.

    Those rows are all that there is to an episode, so copying them copies it.

    >>> class Dice(rackgym.Simulator):
    ...     def __init__(self, num_slots):
    ...         super().__init__(num_slots)
    ...         self.rolls = np.zeros((num_slots, 10))
    ...     @property
    ...     def arrays(self):
    ...         return [self.rolls]
    ...     def start(self, slot, episode):
    ...         self.rolls[slot] = episode.generator("rolls").integers(1, 7, 10)
    >>> dice = Dice(num_slots=2)
    >>> dice.reset(0, rackgym.Episode("train", 0, 0))
    >>> dice.write_slot(1, dice.read_slot(0))
    >>> np.array_equal(*dice.rolls)
    True
    """

    state: Any
    """A named tuple of arrays, of which `heads` has a record for each slot.

    A simulator without one provides `arrays` and `finished` itself.
    """
    shared_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of `state` that all slots share. They never change."""
    live_lengths: ClassVar[Mapping[str, str]] = {}
    """For fields of `state` whose rows are only partly in use: the head's field that counts it."""
    hides_future = True
    """False if an operator can know the whole state, so that a fork needs no `redraw`."""
    starts_quickly = False
    """True if `start` is mostly Python, with no long kernel."""

    def __init__(self, num_slots: int) -> None:
        self.num_slots = num_slots
        self.remembers_starts = False
        """Set this where episodes are replayed, so that each start is computed only once."""
        self._starts: dict[Episode, Any] = {}

    @property
    def arrays(self) -> Sequence[Array]:
        """Every array that holds episode state, each with the slot as its first axis."""
        fields = self.state._asdict()
        return [array for name, array in fields.items() if name not in self.shared_fields]

    @abstractmethod
    def start(self, slot: int, episode: Episode) -> None:
        """Draw `episode` into `slot` and run it to its first decision."""

    def finished(self) -> Array:
        """For each slot, whether its episode has ended."""
        finished: Array = self.state.heads["finished"]
        return finished

    def redraw(self, slot: int, episode: Episode) -> None:
        """Replace all that an operator could not know with draws from `episode`, given the rest.

        It may be lazy, and only store a key from which later steps draw.
        """
        raise UserError(f"this env cannot be forked: {type(self).__name__} has no redraw method")

    def live(self, slot: int) -> Mapping[str, slice]:
        """For fields of `state` whose rows are only partly in use: the part that a copy needs."""
        lengths = self.live_lengths.items()
        return {name: slice(self.state.heads[length][slot]) for name, length in lengths}

    def make_room(self, **lengths: int) -> None:
        """Let the rows of these fields of `state` hold so many entries."""
        self.state = with_room(self.state, **lengths)

    def read_slot(self, slot: int) -> SlotRows:
        """A view, which the slot's next step changes."""
        live = self.live(slot)
        return SlotRows(self._rows(slot, live), live)

    def write_slot(self, slot: int, source: SlotRows) -> None:
        """Continue in `slot` what this simulator, or one made like it, has read."""
        if source.live:
            self.make_room(**{name: span.stop for name, span in source.live.items()})
        for row, values in zip(self._rows(slot, source.live), source.rows, strict=True):
            if row.size:  # A log that this simulator does not keep is empty.
                row[...] = values

    def reset(self, slot: int, episode: Episode) -> None:
        """Like `start`, but copies a remembered start where there is one."""
        if start := self._starts.get(episode):
            self.write_slot(slot, start)
            return
        self.start(slot, episode)
        if self.remembers_starts:
            rows, live = self.read_slot(slot)
            self._remember(episode, SlotRows([row.copy() for row in rows], live), rows)

    def forget_starts(self) -> None:
        """Free the memory of episodes that will not be played again."""
        self._starts.clear()

    def _rows(self, slot: int, live: Mapping[str, slice]) -> list[Array]:
        own = slice(slot, slot + 1)
        spans = {id(getattr(self.state, name)): (own, span) for name, span in live.items()}
        rows = [array[spans.get(id(array), own)] for array in self.arrays]
        # NumPy copies records field by field, which is far slower than copying their bytes.
        return [row.view(np.uint8) if row.dtype.names else row for row in rows]

    def _remember(self, episode: Episode, start: Any, parts: Iterable[Any]) -> None:
        size = sum([getattr(part, "nbytes", 0) for part in parts])
        if len(self._starts) * size > _REMEMBERED_BYTES:
            del self._starts[next(iter(self._starts))]
        self._starts[episode] = start


class LoadingSimulator(Simulator, Generic[Drawn]):
    """One that remembers draws, since loading one costs it less than copying a start."""

    starts_quickly = True

    @abstractmethod
    def draw(self, episode: Episode) -> Drawn:
        """All that `load` needs of the episode."""

    @abstractmethod
    def load(self, slot: int, draw: Drawn) -> None:
        """Put `draw`, which stays as it is, into `slot` and run it to its first decision."""

    def start(self, slot: int, episode: Episode) -> None:
        self.load(slot, self.draw(episode))

    def reset(self, slot: int, episode: Episode) -> None:
        if (draw := self._starts.get(episode)) is None:
            draw = self.draw(episode)
            if self.remembers_starts:
                self._remember(episode, draw, draw)
        self.load(slot, draw)
