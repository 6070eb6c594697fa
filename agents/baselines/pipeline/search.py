"""`+search` in pipeline-v0: anneal the best schedule that the policy or a heuristic finds."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np

from rackgym.agents.baselines.pipeline.anneal import ENTRY, RULES, Draft, anneal, new_scratch
from rackgym.agents.baselines.pipeline.greedy import GREEDY
from rackgym.agents.baselines.pipeline.schedules import BEST_NAMED, IMPORTED
from rackgym.agents.policy import Policy
from rackgym.envs.pipeline.task import PipelineTask, excess_memory
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Key
from rackgym.sim.pipeline.dynamics import TOLERANCE
from rackgym.sim.pipeline.ops import INPUT_GRAD, LLM, MEMORY_SIGN, OP, PART_OF, WEIGHT_GRAD, F
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.timeline import Timeline, run
from rackgym.sim.pipeline.workload import Work
from rackgym.sim.simd import WIDTH

_LEVELS, _TRIAL_LEVELS = 48, 4
"""Temperatures that the search passes through, and how many more it spends on each start."""
_HOTTEST, _COLDEST = 0.05, 0.003
"""In units of one rank's F plus B."""
_MOST_FUTURES, _FINAL_FUTURES = 32, 16
_MOVES_PER_FUTURE = 100


class ScheduleSearch(Policy):
    """Without noise it follows what it found, which is no slower than any start within the cap.

    With noise it anneals on forks. A policy that decides as ops end may then still be the better,
    so fresh forks choose between the schedule and the policies that gave the starts.
    """

    task: PipelineTask
    default_budget = 15_000_000

    def __init__(
        self, task: PipelineTask, build: Callable[[PipelineTask], Policy], budget: int
    ) -> None:
        super().__init__(task)
        self.budget, self._trial = budget, task.new_batch(1)
        self._future = task.new_batch(1)
        rivals = [each for each in (GREEDY, BEST_NAMED, IMPORTED) if not each.unfit(task)]
        self._policies, self._starters = (
            [build(on), *(each.build(on, each.settings_type()) for each in rivals)]
            for on in (task, self._trial)
        )

    def play(self, slots: Array) -> None:
        simulator = self.task.simulator
        for row, slot in enumerate(slots.tolist()):
            found = self.best_for(slot)
            if isinstance(found, Policy):
                found.play(slots[row : row + 1])
            else:
                simulator.follow(slot, run(found, simulator.work(slot)))

    def best_for(self, slot: int) -> Schedule | Policy:
        """For an episode that has just begun."""
        generator = self.task.episodes[slot].generator("search")
        seeds = count(int(generator.integers(2**62)))
        head = self.task.simulator.state.heads[slot]
        starts = [self._expected_run(slot, starter) for starter in self._starters]
        fitting = [each for each in starts if not excess_memory(each.peak_memory, head["cap"])]
        num_moves = self.budget // len(fitting[0].schedule.ops)
        futures = [fitting[0].work] * WIDTH
        if self.task.simulator.hides_future:
            blocks = np.clip(num_moves // (_MOVES_PER_FUTURE * WIDTH), 1, _MOST_FUTURES // WIDTH)
            futures = [self._fork(slot, next(seeds)) for _ in range(blocks * WIDTH)]

        rules = np.zeros(1, RULES)
        rules["cap"], rules["latency"] = head["cap"] * (1 + 2 * TOLERANCE), head["latency"]
        rules["reorders"] = head["reorders"]
        distinct = {each.schedule.ops.tobytes(): each for each in fitting}.values()
        drafts = [_Annealing(each, futures, rules.copy()) for each in distinct]
        moves = num_moves // (_LEVELS + _TRIAL_LEVELS * len(drafts))
        temperatures = head["time_unit"] * np.geomspace(_HOTTEST, _COLDEST, _LEVELS)
        for draft in drafts:
            draft.cool(temperatures[-_LEVELS // 3 :][:_TRIAL_LEVELS], moves, generator)
        best = min(drafts, key=lambda each: each.least)
        best.cool(temperatures, moves, generator)
        if not self.task.simulator.hides_future:
            return best.schedule()
        allowed = [index for index, start in enumerate(starts) if start in fitting]
        return self._final(
            slot, best.schedule(), {at: starts[at].schedule for at in allowed}, seeds
        )

    def _fork(self, slot: int, seed: int) -> Work:
        self.task.fork_slot(slot, 0, seed, into=self._trial)
        return self._trial.simulator.work(0)

    def _expected_run(self, slot: int, starter: Policy) -> Timeline:
        """What it does if every op takes its expected time."""
        trial, simulator = self._trial, self._trial.simulator
        work = self._fork(slot, 0)
        trial.episodes[0] = self.task.episodes[slot]  # It seeds a policy's own draws.
        if simulator.hides_future:
            simulator.state.times[0] = work.without_noise(trial.options.pp_size).times
        starter.play(trial.all_slots)
        return run(simulator.timeline(0).schedule, simulator.work(0))

    def _final(
        self, slot: int, found: Schedule, starts: dict[int, Schedule], seeds: Iterator[int]
    ) -> Schedule | Policy:
        trial, totals = self._trial, np.zeros(1 + len(starts))
        for _ in range(_FINAL_FUTURES):
            work = self._fork(slot, next(seeds))
            totals[0] += run(found, work).makespan
            trial.copy_slot(0, 0, into=self._future)
            for column, (index, schedule) in enumerate(starts.items(), start=1):
                if self._starters[index].has_candidate_route:
                    self._future.copy_slot(0, 0, into=trial)
                    self._starters[index].play(trial.all_slots)
                    totals[column] += trial.simulator.state.heads["now"][0]
                else:
                    totals[column] += run(schedule, work).makespan
        choices: list[Schedule | Policy] = [found, *(self._policies[index] for index in starts)]
        return choices[int(totals.argmin())]


class _Annealing:
    """One start, and the best that has become of it."""

    def __init__(self, start: Timeline, futures: Sequence[Work], rules: Array) -> None:
        self._start = schedule = start.schedule
        rules["moves_homes"] = moves_homes = schedule.spreads_a_part()
        in_order = schedule.sequence[np.argsort(start.ends[schedule.sequence], kind="stable")]
        ops, num_ranks = schedule.ops[in_order], schedule.num_ranks
        order = ops["microbatch"][(ops["kind"] == F) & (ops["stage"] == 0)]
        places, parts = np.argsort(order)[ops["microbatch"]], PART_OF[ops["kind"]]
        kinds = ops["kind"] * schedule.num_stages + ops["stage"]
        _, examples, columns = np.unique(kinds, return_index=True, return_inverse=True)

        sequence = np.zeros(len(ops), ENTRY)
        sequence["place"], sequence["column"], sequence["part"] = places, columns, parts
        sequence["kind"], sequence["stage"] = ops["kind"], ops["stage"]
        sequence["owner"] = np.where(moves_homes & (parts != LLM), num_ranks + places, ops["rank"])
        sequence["chain"] = np.where(ops["kind"] == WEIGHT_GRAD, len(order) + ops["rank"], places)
        ranks = np.zeros(num_ranks + len(order), np.uint32)
        ranks[sequence["owner"]] = ops["rank"]
        ranks[:num_ranks] = range(num_ranks)
        self._draft = self._best = Draft(sequence, order.astype(np.uint32), ranks)

        kinds, links = ops["kind"][examples], schedule.links[in_order][examples]
        times = np.stack([each.cut(schedule.num_stages) for each in futures], axis=-1)[:, links]
        share = start.work.costs.weight_grad_share
        times *= np.select([kinds == INPUT_GRAD, kinds == WEIGHT_GRAD], [1 - share, share], 1)[
            :, None
        ]
        self._blocks = [each.ravel() for each in np.split(times, len(futures) // WIDTH, axis=-1)]
        sizes = start.work.sizes(schedule.num_stages)
        self._memory = np.ascontiguousarray(MEMORY_SIGN[kinds] * sizes[:, PART_OF[kinds]])
        self._rules, self._scratch = rules, new_scratch(self._draft, num_ranks)
        self.least = np.inf
        """The best one's mean makespan."""
        self._keep_if_best()

    def cool(self, temperatures: Array, num_moves: int, generator: np.random.Generator) -> None:
        """From the best so far. Each temperature meets other futures, so that it fits none."""
        self._draft = _copy(self._best)
        for level, key in enumerate(generator.integers(2**63, size=len(temperatures))):
            self._anneal(level % len(self._blocks), Key(key), num_moves, temperatures[level])
            # A home changes best where the sequence is in order of time.
            sequence = self._draft.sequence
            sequence[:] = sequence.take(self._scratch.ends.argsort(kind="stable"))
            self._keep_if_best()

    def schedule(self) -> Schedule:
        """The best so far."""
        sequence, order, ranks = self._best
        ops = np.zeros(len(sequence), OP)
        ops["rank"], ops["microbatch"] = ranks[sequence["owner"]], order[sequence["place"]]
        ops["kind"], ops["stage"] = sequence["kind"], sequence["stage"]
        ops, start = ops[np.argsort(ops["rank"], kind="stable")], self._start
        return Schedule.from_ops("searched", ops, start.num_ranks, is_chunked=start.is_chunked)

    def _anneal(self, block: int, key: Key, num_moves: int, temperature: float) -> float:
        draft, tables = self._draft, (self._blocks[block], self._memory, self._rules[0])
        kept = _copy(draft) if num_moves else draft
        return anneal(draft, kept, *tables, self._scratch, key, num_moves, temperature)

    def _keep_if_best(self) -> None:
        mean = np.mean([self._anneal(block, Key(0), 0, 0.0) for block in range(len(self._blocks))])
        if mean < self.least:
            self.least, self._best = float(mean), _copy(self._draft)


def _copy(draft: Draft) -> Draft:
    return Draft._make(each.copy() for each in draft)
