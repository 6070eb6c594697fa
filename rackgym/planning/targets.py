"""What a plan must achieve."""

import math
import re
from typing import TYPE_CHECKING, NamedTuple

from rackgym.sim.core.errors import UserError

if TYPE_CHECKING:
    from rackgym.evaluation.statistics import Estimate

_TARGET = re.compile(r"\s*(\w+)\s*(<=|>=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_FAR = 10


class Target(NamedTuple):
    """A limit on a metric."""

    metric: str
    is_ceiling: bool
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Target":
        """From `mean_wait_s<=600`."""
        match = _TARGET.fullmatch(text[:200])
        if not match or not math.isfinite(float(match[3])):
            raise UserError(
                "a target is 'METRIC<=NUMBER' or 'METRIC>=NUMBER', in quotes and in the metric's "
                f"own unit, as in 'mean_wait_s<=600', not {text!r:.80}"
            )
        return cls(match[1], match[2] == "<=", float(match[3]))

    def __str__(self) -> str:
        return f"{self.metric}{'<=' if self.is_ceiling else '>='}{self.limit:.12g}"

    def allows(self, value: float) -> bool:
        """An undefined value meets no target."""
        return value <= self.limit if self.is_ceiling else value >= self.limit

    def bad_end(self, estimate: "Estimate") -> float:
        """The end of the interval that must meet it."""
        return estimate.high if self.is_ceiling else estimate.low

    def is_out_of_reach(self, estimate: "Estimate") -> bool:
        """Whether even an interval of twice the width lies wholly on the wrong side."""
        hope = 2 * (estimate.low if self.is_ceiling else estimate.high) - estimate.mean
        return not (math.isnan(hope) or self.allows(hope))

    def is_far_from(self, value: float) -> bool:
        """Whether it is missed tenfold."""
        is_far = value > _FAR * self.limit if self.is_ceiling else _FAR * value < self.limit
        return self.limit > 0 and is_far
