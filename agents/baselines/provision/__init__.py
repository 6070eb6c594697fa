"""Allocators: each plans a whole allocation, which it can then replay as the env's moves.

`greedy`, `hexgen` and `naive` follow StreamWise. `marginal` and `anneal` are our own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from rackgym.agents.baselines.provision import search
from rackgym.agents.baselines.provision.anneal import anneal
from rackgym.agents.baselines.provision.naive import naive_replicas
from rackgym.agents.baselines.provision.refine import new_scratch, refine
from rackgym.agents.policy import Baseline, Benchmark, Policy
from rackgym.envs.provision.task import ProvisionTask
from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.sim.provision.objectives import Objective, terms_of
from rackgym.sim.provision.routes import next_move
from rackgym.sim.provision.simulator import ProvisionSimulator
from rackgym.sim.provision.workload import Problem

_RANKINGS = {"fifo": search.BY_PRIORITY, "random": search.BY_CHANCE}
_OPENING, _NAIVE = 0, -1
_ROUNDS = (
    (_OPENING, 0.2, 0.05, 0.001),
    (_NAIVE, 0.2, 0.015, 0.001),
    (None, 0.25, 0.015, 0.0005),
    (None, 0.25, 0.015, 0.0003),
    (None, 0.1, 0.002, 0.00005),
)
"""Of `+search`: where each begins if not at the best so far, its share of the budget, and its first
and last temperature. The best answer may have the wrong mix of types, so two begin elsewhere."""


class MarginalSettings(Options):
    """What `marginal(...)` may set."""

    look_ahead: int = Field(3, ge=1, le=1000)
    """The most replicas that one move adds to a group."""


class HexGenSettings(MarginalSettings):
    """What `hexgen(...)` may set."""

    objective: Objective | None = None
    """What to pick moves by. Default: the episode's objective, which still gives the score."""


class GreedySettings(HexGenSettings):
    """What `greedy(...)` may set."""

    allow_removal: bool = False
    """Also try moves that remove replicas."""
    allow_merging: bool = False
    """Also try moves that merge a stage's GPUs of one type into wider replicas."""


class AnnealSettings(Options):
    """What `anneal(...)` may set."""

    moves: int = Field(25_000, ge=1, le=10**9)
    """Proposals in each round."""
    rounds: int = Field(4, ge=1, le=10_000)
    """Each round starts hot again, from the best allocation so far."""


class Allocator(Policy, ABC):
    """A policy that plans first."""

    task: ProvisionTask

    def __init__(self, task: ProvisionTask, settings: object = None) -> None:
        super().__init__(task)
        self._targets: dict[int, tuple[tuple[Episode, Problem], Array]] = {}

    @abstractmethod
    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        """Take a slot from its starting allocation to this allocator's answer."""

    def play(self, slots: Array) -> None:
        for slot in slots.tolist():
            self.allocate(self.task.simulator, slot, self.task.episodes[slot])
            self.task.conclude(slot)

    def choose(self, slots: Array, observation: Observation) -> Array:
        simulator = self.task.simulator
        moves = np.zeros(len(slots), np.int64)
        for row, slot in enumerate(slots.tolist()):
            if not simulator.finished()[slot]:
                moves[row] = next_move(simulator.plan(slot), self._target(slot))
        return moves

    def _target(self, slot: int) -> Array:
        simulator, episode = self.task.simulator, self.task.episodes[slot]
        problem = simulator.problem(slot)  # Forks of different problems may share an episode.
        if slot not in self._targets or self._targets[slot][0] != (episode, problem):
            sandbox = simulator.sandbox(problem)
            self.allocate(sandbox, 0, episode)
            self._targets[slot] = (episode, problem), sandbox.plan(0).replicas.copy()
        return self._targets[slot][1]


class Greedy(Allocator):
    """Makes the move with the best outcome, even where that is worse than the present."""

    def __init__(self, task: ProvisionTask, settings: MarginalSettings) -> None:
        super().__init__(task)
        self.settings = GreedySettings(**settings.model_dump())
        self._search = np.zeros(1, search.SEARCH)
        self._chosen = np.zeros_like(task.simulator.state.draft[0])

    @property
    def moves_scored(self) -> int:
        """In the last episode."""
        return int(self._search[0]["num_scored"])

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        problem = simulator.problem(slot)
        then_time = self.begin(problem, episode) == "ttff_then_time"
        stall = search.SWITCH_TO_TIME if then_time else search.GO_ON
        self.climb(simulator, slot, range(len(problem.layout.stages)), _move_limit(problem), stall)

    def begin(self, problem: Problem, episode: Episode) -> Objective:
        """Set up an episode's search, and return the objective that it follows."""
        settings, record = self.settings, self._search[0]
        objective = settings.objective or problem.objective
        record["ranking"] = _RANKINGS.get(objective, search.BY_SCORE)
        record["terms"], record["look_ahead"] = terms_of(objective), settings.look_ahead
        record["removes"], record["merges"] = settings.allow_removal, settings.allow_merging
        record["num_scored"] = 0
        if objective == "random":
            record["key"] = episode.key("random moves")
        return objective

    def climb(
        self,
        simulator: ProvisionSimulator,
        slot: int,
        stages: Sequence[int],
        limit: int,
        stall: int = search.GO_ON,
    ) -> None:
        """See `search.climb`."""
        indices = np.array(stages, np.int64)
        search.climb(simulator.state, slot, self._search[0], self._chosen, indices, limit, stall)


class HexGen(Greedy):
    """Grows one stage after another while that helps, then hands out the rest in rounds."""

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        problem, head = simulator.problem(slot), simulator.state.heads[slot]
        objective, limit = self.begin(problem, episode), _move_limit(problem)
        by_priority = np.argsort(problem.layout.stages["priority"], kind="stable")
        for stage in by_priority:
            self.climb(simulator, slot, [stage], limit, search.GIVE_UP)
        if objective == "ttff_then_time":
            self._search["terms"] = terms_of("time")
        moves_before = -1
        while head["moves"] > moves_before:
            moves_before = head["moves"]
            for stage in by_priority:
                self.climb(simulator, slot, [stage], min(head["moves"] + 1, limit))


class Marginal(Greedy):
    """Takes the most gain per GPU while there is any, and answers with the best on its way."""

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        problem = simulator.problem(slot)
        self.begin(problem, episode)
        self._search["ranking"] = search.BY_GAIN_PER_GPU
        self.climb(simulator, slot, range(len(problem.layout.stages)), sum(problem.counts))
        simulator.jump_to(slot, simulator.state.best_replicas[slot])


class Naive(Allocator):
    """Splits the GPUs by fixed weights."""

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        simulator.jump_to(slot, naive_replicas(simulator.problem(slot)))


class Annealer(Allocator):
    """Anneals, in several rounds."""

    def __init__(self, task: ProvisionTask, settings: AnnealSettings) -> None:
        super().__init__(task)
        self.settings = settings

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        state = simulator.state
        kept = np.zeros_like(state.replicas[slot])
        for number in range(self.settings.rounds):
            anneal(state, slot, episode.key(f"annealing {number}"), self.settings.moves, kept)
            simulator.jump_to(slot, state.best_replicas[slot])


class AllocationSearch(Allocator):
    """`+search`: refines the best of the policy's answer and the quick allocators'."""

    default_budget = 50_000

    def __init__(
        self, task: ProvisionTask, build: Callable[[ProvisionTask], Policy], budget: int
    ) -> None:
        super().__init__(task)
        self.budget, self._trial = budget, task.new_batch(1)
        self._starters = [
            build(self._trial),
            Marginal(self._trial, MarginalSettings()),
            Greedy(self._trial, GreedySettings()),
            HexGen(self._trial, HexGenSettings()),
            Naive(self._trial),
        ]
        self._scratch = new_scratch(task.simulator.state)

    def allocate(self, simulator: ProvisionSimulator, slot: int, episode: Episode) -> None:
        trial, state = self._trial, simulator.state
        answers = [simulator.plan(slot).replicas.copy()]
        for starter in self._starters:
            trial.reset(0, episode)
            trial.simulator.load(0, simulator.problem(slot))  # A fork's is not its episode's.
            starter.play(trial.all_slots)
            answers.append(trial.simulator.plan(0).replicas.copy())
            simulator.jump_to(slot, answers[-1])
        for number, (start, share, hottest, coldest) in enumerate(_ROUNDS):
            simulator.jump_to(slot, state.best_replicas[slot] if start is None else answers[start])
            key, num_moves = episode.key(f"search {number}"), int(share * self.budget)
            refine(state, slot, self._scratch, key, num_moves, hottest, coldest)
        simulator.jump_to(slot, state.best_replicas[slot])


def _move_limit(problem: Problem) -> int:
    """StreamWise's."""
    return 101 if len(problem.counts) == 1 else 100


BASELINES = (
    Baseline("marginal", "The most gain per GPU, while there is any", Marginal, MarginalSettings),
    Baseline("greedy", "The best next move, until the GPUs run out", Greedy, GreedySettings),
    Baseline("hexgen", "One stage after another, by priority", HexGen, HexGenSettings),
    Baseline("naive", "A fixed split by the models' weights", Naive),
    Baseline("anneal", "Simulated annealing: slow but thorough", Annealer, AnnealSettings),
)
SEARCH = AllocationSearch
BENCHMARKS = (
    Benchmark(
        "provision-v0", "moves scored by greedy", "greedy", {}, lambda greedy: greedy.moves_scored
    ),
)
