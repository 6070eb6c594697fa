"""A schedule timed on some work: when each op runs, what it holds, and how good that is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.kernel import kernel
from rackgym.sim.pipeline.ops import INPUT_GRAD, MEMORY_SIGN, PART_NAMES, PART_OF, WEIGHT_GRAD
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.workload import Work


@dataclass(frozen=True, eq=False)
class Timeline:
    """Arrays have one entry for each of `schedule.ops`."""

    schedule: Schedule
    work: Work
    starts: Array
    durations: Array

    @cached_property
    def ends(self) -> Array:
        """When each op ends."""
        return np.asarray(self.starts + self.durations)

    @property
    def makespan(self) -> float:
        """When the last op ends."""
        return float(self.ends.max(initial=0))

    @property
    def waits(self) -> Array:
        """How long each op's rank was idle just before it."""
        ranks = self.schedule.ops["rank"]
        follows = np.diff(ranks, prepend=NONE) == 0
        return np.asarray(self.starts - np.roll(self.ends, 1) * follows)

    @property
    def bubble(self) -> float:
        """The idle share of all ranks' time."""
        available = self.schedule.num_ranks * self.makespan
        return max(1 - float(self.durations.sum()) / available, 0.0) if available else 0.0

    @property
    def peak_memory(self) -> float:
        """The most that any rank holds."""
        return peak_memory(self.schedule.ops, self.work.sizes(self.schedule.num_stages))

    @property
    def lower_bound(self) -> float:
        """No order of these ops, with the stages where they are, ends sooner."""
        schedule, stages = self.schedule, self.schedule.num_stages
        put_off = self.work.costs.weight_grad_share * schedule.has(WEIGHT_GRAD)
        stage_ranks, scratch = np.array(schedule.stage_ranks), np.zeros((3, stages))
        return lower_bound(self.work.cut(stages), stage_ranks, schedule.num_ranks, put_off, scratch)

    def by_rank(self, values: Array) -> Array:
        """The sum of a value of each op, for each rank."""
        return np.bincount(self.schedule.ops["rank"], values, self.schedule.num_ranks)

    def peak_live(self) -> dict[str, list[int]]:
        """For each part and rank, the most forwards that await their backward."""
        kinds = self.schedule.ops["kind"]
        return {
            name: [
                int(changes.cumsum().max(initial=0))
                for changes in self._each_rank(MEMORY_SIGN[kinds] * (PART_OF[kinds] == part))
            ]
            for part, name in enumerate(PART_NAMES)
        }

    def memory(self) -> Iterator[tuple[Array, Array]]:
        """For each rank, the times at which its memory changes, and what it holds from then."""
        ops, sizes = self.schedule.ops, self.work.sizes(self.schedule.num_stages)
        changes = MEMORY_SIGN[ops["kind"]] * sizes[ops["microbatch"], PART_OF[ops["kind"]]]
        times = np.where(changes > 0, self.starts, self.ends)
        for time, change in zip(self._each_rank(times), self._each_rank(changes), strict=True):
            yield time[change != 0], np.abs(change.cumsum()[change != 0].round(9))

    def _each_rank(self, values: Array) -> list[Array]:
        return np.split(values, self.schedule.rank_starts[1:-1])


def run(schedule: Schedule, work: Work) -> Timeline:
    """Start every op as early as its rank's list and its input allow."""
    ops, share = schedule.ops, work.costs.weight_grad_share
    shares = np.ones(len(PART_OF))
    shares[INPUT_GRAD], shares[WEIGHT_GRAD] = 1 - share, share
    times = work.cut(schedule.num_stages)
    durations = times[ops["microbatch"], schedule.links] * shares[ops["kind"]]
    starts = np.zeros(len(ops))
    _start_early(ops, schedule.inputs, schedule.sequence, durations, work.costs.latency, starts)
    return Timeline(schedule, work, starts, durations)


@kernel
def _start_early(
    ops: Array, inputs: Array, sequence: Array, durations: Array, latency: float, starts: Array
) -> None:
    for op in sequence:
        rank, needed = ops[op]["rank"], inputs[op]
        if op > 0 and ops[op - 1]["rank"] == rank:
            starts[op] = starts[op - 1] + durations[op - 1]
        if needed != NONE:
            transfer = latency if ops[needed]["rank"] != rank else 0.0
            starts[op] = max(starts[op], starts[needed] + durations[needed] + transfer)


@kernel
def peak_memory(ops: Array, sizes: Array) -> float:
    """The most that any rank holds, given [microbatch, part] sizes. The lists alone decide it."""
    peak, held, rank = 0.0, 0.0, NONE
    for op in ops:
        if op["rank"] != rank:
            held, rank = 0.0, op["rank"]
        held += MEMORY_SIGN[op["kind"]] * sizes[op["microbatch"], PART_OF[op["kind"]]]
        peak = max(peak, held)
    return peak


@kernel
def lower_bound(
    times: Array, stage_ranks: Array, num_ranks: int, put_off: float, scratch: Array
) -> float:
    """The largest of the longest chain, the work per rank, and the bound of each rank.

    A rank must wait for its first LLM op, do all of them, and let the last one's chain run out.
    `put_off` is the share of a B that may leave the chain as a W; then nothing need run out.
    """
    work, before, after = scratch[0], scratch[1], scratch[2]
    num_stages, last = len(stage_ranks), times.shape[1] - 1
    for stage in range(num_stages):
        work[stage], before[stage], after[stage] = 0.0, np.inf, np.inf
    bound, total = 0.0, 0.0
    for row in times:
        up, down = row[0], row[last]
        for stage in range(num_stages):
            before[stage], after[stage] = min(before[stage], up), min(after[stage], down)
            work[stage] += row[1 + stage] + row[last - 1 - stage]
            up, down = up + row[1 + stage], down + row[last - 1 - stage]
        length = up + row[num_stages + 1] + row[num_stages + 2] + down
        bound, total = max(bound, length - put_off * (down - row[last])), total + length
    for rank in range(num_ranks):
        busy, margins = 0.0, 0.0
        for stage in range(num_stages - 1, -1, -1):
            if stage_ranks[stage] == rank:
                busy, margins = busy + work[stage], before[stage] + after[stage] * (put_off == 0)
        bound = max(bound, busy + margins)
    return max(bound, total / num_ranks)
