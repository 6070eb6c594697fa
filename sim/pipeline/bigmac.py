"""The BigMac schedules (arXiv 2605.25451), which nest the encoder inside the LLM's pipeline.

Their order comes from a planning run on an integer clock, where a B takes two ticks and any other
op one. A *group* is one microbatch for each rank, and a *column* runs an encoder or generator op
of one group on all ranks at once.
"""

from abc import ABC, abstractmethod
from collections import defaultdict

from rackgym.sim.core.errors import UserError
from rackgym.sim.pipeline.ops import GB, GF, VB, VF, B, F, Shape
from rackgym.sim.pipeline.schedule import Order


class Planner(ABC):
    """The planning run. Every stage takes microbatches in order, so counts describe its state."""

    has_generator = False

    def __init__(self, shape: Shape) -> None:
        self.p, self.v, self.limit = shape.pp_size, shape.vpp_size, shape.ve_forward_limit
        self.num_groups = shape.num_microbatches // self.p
        self.last_stage = self.p * self.v - 1
        self.orders: list[Order] = [[] for _ in range(self.p)]
        self.columns = dict.fromkeys((VF, VB, GF, GB), 0)
        self.started = {kind: [0] * (self.last_stage + 1) for kind in (F, B)}
        self.done = {kind: [0] * (self.last_stage + 1) for kind in (F, B)}
        self.live = [0] * self.p
        self.busy: set[int] = set()

    @abstractmethod
    def wanted_column(self) -> int | None:
        """The kind of column to issue as soon as no rank is busy."""

    @abstractmethod
    def most_live(self, rank: int) -> int:
        """The most forwards that may await their backward on a rank."""

    def holds_backwards(self) -> bool:
        """Whether a wanted column keeps backwards from starting."""
        return self.p - 1 in self.busy

    def allows_forward(self, stage: int) -> bool:
        """A further condition on a ready forward."""
        return True

    def pick_backward(self, stages: list[int]) -> int:
        """Which of a rank's ready backwards goes first."""
        return max(stages)

    def plan(self) -> list[Order]:
        """Each rank's list."""
        ending: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        tick = 0
        while self.columns[VB] < self.num_groups:
            for kind, stage in ending.pop(tick, ()):
                self.done[kind][stage] += 1
                self.busy.remove(stage % self.p)
            column = self.wanted_column()
            if column is not None and not self.busy:
                self._issue(column)
            else:
                is_held = column is not None and self.holds_backwards()
                for rank in range(self.p):
                    if rank not in self.busy and (op := self._best_op(rank, is_held)):
                        self._start(rank, *op)
                        ending[tick + (2 if op[0] == B else 1)].append(op)
                if not self.busy:
                    raise UserError("the planning run stalls; raise ve_forward_limit")
            tick += 1
        return self.orders

    @property
    def drained(self) -> int:
        """Groups whose backward has left the first stage."""
        return self.done[B][0] // self.p

    def can_encode(self, released_groups: int) -> bool:
        """Whether a VF column may go now, given how many groups no longer count to the limit."""
        encoded = self.columns[VF]
        return not self.busy and encoded < min(self.num_groups, released_groups + self.limit)

    def is_ready(self, kind: int, stage: int) -> bool:
        """Whether the stage's next op of this kind has all that it needs."""
        if kind == F:
            supplied = self.done[F][stage - 1] if stage else self.columns[VF] * self.p
        elif stage < self.last_stage:
            supplied = self.done[B][stage + 1]
        else:
            supplied = self.columns[GB] * self.p if self.has_generator else self.done[F][stage]
        return self.started[kind][stage] < supplied

    def _best_op(self, rank: int, is_held: bool) -> tuple[int, int] | None:
        stages = range(rank, self.last_stage + 1, self.p)
        if self.live[rank] < self.most_live(rank) and (
            ready := [s for s in stages if self.is_ready(F, s) and self.allows_forward(s)]
        ):
            return F, self._oldest(F, ready)
        if not is_held and (ready := [s for s in stages if self.is_ready(B, s)]):
            return B, self.pick_backward(ready)
        return None

    def _oldest(self, kind: int, stages: list[int]) -> int:
        return min(stages, key=lambda stage: (self.started[kind][stage], -stage))

    def _start(self, rank: int, kind: int, stage: int) -> None:
        self.orders[rank].append((kind, self.started[kind][stage], stage))
        self.started[kind][stage] += 1
        self.live[rank] += 1 if kind == F else -1
        self.busy.add(rank)

    def _issue(self, kind: int) -> None:
        stage = self.last_stage if kind in (GF, GB) else 0
        for rank, order in enumerate(self.orders):
            order.append((kind, self.columns[kind] * self.p + rank, stage))
        self.columns[kind] += 1


class BigMac(Planner):
    """Inside 1F1B."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        if self.p == 1:
            self.limit = 1

    def wanted_column(self) -> int | None:
        encoded, released = self.columns[VF], self.columns[VB]
        if self.can_encode(released):
            return VF
        if self.drained <= released:
            return None
        if encoded == self.num_groups:
            is_due = not any(self.is_ready(kind, s) for kind in (F, B) for s in range(self.p))
        else:
            newest = released + self.limit - 1
            is_due = encoded > newest and self.done[B][0] > newest * self.p
        return VB if is_due else None

    def most_live(self, rank: int) -> int:
        return self.p - rank

    def holds_backwards(self) -> bool:
        return True


class BigMacVPP(Planner):
    """Inside the interleaved schedule."""

    def wanted_column(self) -> int | None:
        released, total = self.columns[VB], self.num_groups
        if self.drained > released and (total - released > self.limit or self.drained == total):
            return VB
        return VF if self.can_encode(self.drained) else None

    def most_live(self, rank: int) -> int:
        top_stage = (self.v - 1) * self.p + rank
        is_steady = rank == self.p - 1 or self.done[B][top_stage + 1] > 0
        return self.p * (self.v - 1) + 2 * (self.p - 1 - rank) + is_steady


class UnifiedBigMacVPP(BigMacVPP):
    """With a generator as well."""

    has_generator = True

    def wanted_column(self) -> int | None:
        if self.drained > self.columns[VB]:
            return VB
        if self.done[F][self.last_stage] // self.p > self.columns[GF]:
            return GF
        if self.columns[GF] > self.columns[GB]:
            return GB
        return VF if self.can_encode(self.drained) else None

    def most_live(self, rank: int) -> int:
        return super().most_live(rank) + self.p

    def allows_forward(self, stage: int) -> bool:
        """Rank 0 takes one group through all its chunks before it begins the next."""
        current_group = self.done[F][(self.v - 1) * self.p] // self.p
        return stage % self.p > 0 or self.started[F][stage] // self.p == current_group

    def pick_backward(self, stages: list[int]) -> int:
        return self._oldest(B, stages)
