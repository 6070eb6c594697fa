"""What a view reads lazily from a simulator must be copied out before the simulator moves on."""

from typing import Any, Protocol
from weakref import WeakSet


class Loan(Protocol):
    """It reads a simulator's live state until it is settled."""

    def settle(self) -> None:
        """Copy all that it could still be asked for."""


class Loans(WeakSet[Loan]):
    """Those that someone still holds. Most views are dropped at once, and so cost no copy."""

    def settle(self) -> None:
        """Call it before the state changes."""
        while self:
            self.pop().settle()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # A copy of the lender has lent nothing.
