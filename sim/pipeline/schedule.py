"""A schedule: one ordered list of ops for each rank, and what each op waits for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.pipeline.ops import GB, GF, KIND_NAMES, OP, VB, VF, WEIGHT_GRAD, F, links_of

Order: TypeAlias = list[tuple[int, int, int]]
"""One rank's ops, each as (kind, microbatch, stage)."""

_MOST_NAMED_OPS = 8


class DeadlockError(UserError):
    """The lists cannot all finish."""

    def __init__(self, message: str, blocked: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.blocked = list(blocked)
        """The op at which each unfinished rank stops, as an index into `Schedule.ops`."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """Who runs what, in which order. It knows no durations."""

    name: str
    ops: Array
    """`OP` records, rank by rank."""
    num_ranks: int
    num_microbatches: int
    stage_ranks: tuple[int, ...]
    """The rank of each LLM stage."""
    is_chunked: bool = False
    """Whether labels name the chunk."""

    @classmethod
    def from_orders(
        cls, name: str, orders: Sequence[Order], *, is_chunked: bool = False
    ) -> "Schedule":
        """From complete lists: every microbatch has each of its ops exactly once."""
        ops = np.array([(rank, *op) for rank, order in enumerate(orders) for op in order], OP)
        return cls.from_ops(name, ops, len(orders), is_chunked=is_chunked)

    @classmethod
    def from_ops(cls, name: str, ops: Array, num_ranks: int, *, is_chunked: bool) -> "Schedule":
        """The same, from `OP` records."""
        ops.flags.writeable = False
        forwards = np.sort(ops[(ops["kind"] == F) & (ops["microbatch"] == 0)], order="stage")
        count, stage_ranks = int(ops["microbatch"].max()) + 1, tuple(forwards["rank"].tolist())
        return cls(name, ops, num_ranks, count, stage_ranks, is_chunked)

    @property
    def num_stages(self) -> int:
        """LLM stages."""
        return len(self.stage_ranks)

    @property
    def num_llm_ranks(self) -> int:
        """Ranks that hold LLM stages."""
        return len(set(self.stage_ranks))

    def has(self, kind: int) -> bool:
        """Whether any op is of this kind."""
        return bool((self.ops["kind"] == kind).any())

    def renumbered(self, numbers: Array) -> "Schedule":
        """The same lists, with microbatch `numbers[i]` in the place of microbatch i."""
        ops = self.ops.copy()
        ops["microbatch"] = numbers[ops["microbatch"]]
        return replace(self, ops=ops)

    @cached_property
    def rank_starts(self) -> Array:
        """Rank r's ops are `ops[rank_starts[r]:rank_starts[r + 1]]`."""
        return np.searchsorted(self.ops["rank"], np.arange(self.num_ranks + 1))

    @cached_property
    def links(self) -> Array:
        """Each op's place in its microbatch's chain."""
        return links_of(self.ops, self.num_stages)

    @cached_property
    def chunks(self) -> Array:
        """Which of its rank's stages each op belongs to."""
        seen: Counter[int] = Counter()
        by_stage = []
        for rank in self.stage_ranks:
            by_stage.append(seen[rank])
            seen[rank] += 1
        return np.where(self.ops["kind"] == GB, 0, np.array(by_stage)[self.ops["stage"]])

    @cached_property
    def inputs(self) -> Array:
        """The op whose result each op takes, or NONE. Its other needs come earlier in the chain."""
        links = self.links - (self.ops["kind"] != WEIGHT_GRAD)
        if not self.has(GF):
            links[links == self.num_stages + 2] = self.num_stages
        return np.where(self.ops["kind"] == VF, NONE, self._chains[self.ops["microbatch"], links])

    @cached_property
    def forwards(self) -> Array:
        """The forward op whose activations each backward op reads, or NONE."""
        mirrored = 2 * self.num_stages + 3 - self.links
        is_backward = (mirrored < self.links) & (self.ops["kind"] != WEIGHT_GRAD)
        return np.where(is_backward, self._chains[self.ops["microbatch"], mirrored], NONE)

    @cached_property
    def sequence(self) -> Array:
        """Every op, each after all that it waits for. Raises `DeadlockError` if there is none."""
        sequence, cursors = np.zeros(len(self.ops), np.int64), self.rank_starts[:-1].copy()
        ranks = self.ops["rank"]
        if _walk(ranks, self.inputs, self.rank_starts, cursors, sequence) == len(self.ops):
            return sequence
        blocked = cursors[cursors < self.rank_starts[1:]].tolist()
        reasons = [
            f"{self.label(op)} on rank {ranks[op]} waits for "
            f"{self.label(self.inputs[op])} on rank {ranks[self.inputs[op]]}"
            for op in blocked[:_MOST_NAMED_OPS]
        ]
        if len(blocked) > len(reasons):
            reasons.append(f"and {len(blocked) - len(reasons)} more ranks wait")
        raise DeadlockError(f"{self.name} deadlocks: {'; '.join(reasons)}", blocked)

    def label(self, op: int) -> str:
        """`F1`, or `F1-C0` in a chunked schedule."""
        _, kind, microbatch, _ = self.ops[op]
        return f"{KIND_NAMES[kind]}{microbatch}" + f"-C{self.chunks[op]}" * self.is_chunked

    def spreads_a_part(self) -> bool:
        """Whether encoder or generator ops run on the LLM's ranks."""
        is_outer = np.isin(self.ops["kind"], (VF, VB, GF, GB))
        return bool(np.isin(self.ops["rank"][is_outer], self.stage_ranks).any())

    @cached_property
    def _chains(self) -> Array:
        """[microbatch, link]: the op there, or NONE."""
        chains = np.full((self.num_microbatches, 2 * self.num_stages + 4), NONE)
        on_chain = np.flatnonzero(self.ops["kind"] != WEIGHT_GRAD)
        chains[self.ops["microbatch"][on_chain], self.links[on_chain]] = on_chain
        return chains


@kernel
def _walk(ranks: Array, inputs: Array, rank_starts: Array, cursors: Array, sequence: Array) -> int:
    """Move each rank's cursor as far as inputs allow, and return how many ops were passed."""
    count, before = 0, -1
    while count > before:
        before = count
        for rank in range(len(cursors)):
            while cursors[rank] < rank_starts[rank + 1]:
                needed = inputs[cursors[rank]]
                if needed != NONE and needed >= cursors[ranks[needed]]:
                    break
                sequence[count] = cursors[rank]
                cursors[rank] += 1
                count += 1
    return count
