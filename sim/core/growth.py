"""State arrays that grow with the largest episode so far."""

from typing import NamedTuple, TypeVar

import numpy as np

from rackgym.sim.core.errors import UserError

State = TypeVar("State", bound=NamedTuple)
_MOST_GIB = 16


def with_room(state: State, **sizes: int) -> State:
    """`state`, with at least this many entries for each slot in the named arrays.

    An array grows by a quarter or more, so that few episodes pay for a copy.
    """
    for name, size in sizes.items():
        old = getattr(state, name)
        num_slots, length = old.shape
        if length < size:
            if num_slots * size * old.itemsize > _MOST_GIB * 2**30:
                raise UserError(
                    f"{num_slots:,} episodes of this size at once would pass the limit of "
                    f"{_MOST_GIB} GiB for their {name}; use fewer envs, or shorter episodes"
                )
            new = np.zeros((num_slots, max(size, length * 5 // 4)), old.dtype)
            new[:, :length] = old
            state = state._replace(**{name: new})
    return state
