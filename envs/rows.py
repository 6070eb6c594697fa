"""The long lists of a view, whose rows are only made when a policy reads them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

from rackgym.sim.core.arrays import Array

Row = TypeVar("Row")
_FIRST_CHUNK, _CHUNK_GROWTH = 16, 8


class Rows(Sequence[Row]):
    """Reads like a list of `kind`. `rows.nodes` is that field of every row, as an array."""

    def __init__(
        self, kind: Callable[..., Row], length: int, /, **columns: Callable[[slice], Array]
    ):
        """A column gives its field for a slice of the rows. They come in `kind`'s order."""
        self._kind, self._length, self._columns = kind, int(length), columns

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            columns = [column(index).tolist() for column in self._columns.values()]
            return list(map(self._kind, *columns))
        first = range(self._length)[index]
        return self[first : first + 1][0]

    def __iter__(self) -> Iterator[Row]:
        first, size = 0, _FIRST_CHUNK  # A search that ends early pays for few rows.
        while first < self._length:
            yield from self[first : first + size]
            first, size = first + size, size * _CHUNK_GROWTH

    def __reversed__(self) -> Iterator[Row]:
        return reversed(self[:])

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("_columns", ()):
            raise AttributeError(f"these rows have no {name!r}; list(rows) makes a list of them")
        return self._columns[name](slice(None)).copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rows | list) and self[:] == other[:]

    def __add__(self, other: Sequence[Row]) -> list[Row]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Row]) -> list[Row]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)

    def __repr__(self) -> str:
        return repr(self[:])
