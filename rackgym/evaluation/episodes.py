"""Playing given episodes with a policy."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from rackgym.agents.policy import Policy
from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.threads import begin_episodes
from rackgym.envs.planning import job_counts
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Task
from rackgym.evaluation import MAX_EPISODES
from rackgym.evaluation.tally import Tally
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.streams import Episode, Split
from rackgym.stopwatch import running_cpu_s

_MOST_SLOTS, _MOST_BYTES = 50, 2**30


class Played(NamedTuple):
    """Each episode's metrics, and the CPU time that deciding and simulating them all took."""

    results: list[dict[str, float]]
    cpu_s: float
    to_pool: list[dict[str, Array]]
    """Each episode's `Task.to_pool`, if they are windows of a log."""
    job_counts: list[dict[str, Array]] = []
    """Each episode's jobs by their times, for the report."""


def play(policy: Policy, episodes: Sequence[Episode]) -> list[dict[str, float]]:
    """Each episode's metrics."""
    return _play_timed(policy, episodes).results


def _play_timed(
    policy: Policy,
    episodes: Sequence[Episode],
    pools: bool = False,
    counts_jobs: bool = False,
    watching: Callable[[Task, Array], AbstractContextManager[None]] | None = None,
) -> Played:
    task, results, cpu_s, to_pool, counts = policy.task, [], 0.0, [], []
    for first in range(0, len(episodes), len(task.all_slots)):
        slots = begin_episodes(task, episodes[first : first + len(task.all_slots)])
        with watching(task, slots) if watching else nullcontext():
            started_s = running_cpu_s()
            policy.play(slots)
            cpu_s += running_cpu_s() - started_s
        results += [policy.results(slot) for slot in slots]
        to_pool += [task.to_pool(slot) for slot in slots if pools]
        counts += [job_counts(task, slot) for slot in slots if counts_jobs]
    return Played(results, cpu_s, to_pool, counts)


def share_out(setup: EnvSetup, episodes: Sequence[Episode], threads: int) -> tuple[int, int]:
    """How many to play side by side in each thread, and in how many threads, within our memory.

    The episodes then make an equal number of batches for each thread.
    """
    simulator = setup.task().simulator
    simulator.reset(0, episodes[0])
    room = max(_MOST_BYTES // max(sum(array.nbytes for array in simulator.arrays), 1), 1)
    threads = min(threads, room)
    each = math.ceil(len(episodes) / threads)
    return math.ceil(each / math.ceil(each / min(_MOST_SLOTS, room // threads))), threads


def episodes_of(
    setup: EnvSetup, split: Split, seed: int, count: int | None
) -> tuple[list[Episode], Array | None]:
    """The episodes, and on a log its windows' samples. A log has one episode for each window.

    Without a `count`, they are all of those, or else the env's own number.
    """
    windows = setup.samples(split)
    if windows is None:
        count = count or setup.task_type.default_episodes
    else:
        count = min(count or MAX_EPISODES, len(windows))
    return [Episode(split, seed, number) for number in range(count)], windows


class Player:
    """Plays many policies on one env. Those with equal options share their episodes' starts."""

    def __init__(
        self, setup: EnvSetup, num_slots: int, pools: bool = False, tally: Tally | None = None
    ) -> None:
        self.setup, self.num_slots, self.pools, self.tally = setup, num_slots, pools, tally
        self._task: Task | None = None
        self._kept_for: object = None

    def play(self, spec: PolicySpec, episodes: Sequence[Episode], batch: int = 0) -> Played:
        """Play under the user's options and the policy's own, and count as the tally's `batch`."""
        wanted = spec.options_in(self.setup).portable(), episodes
        if self._task is None or self._kept_for != wanted:
            self._task = spec.task(self.setup, min(self.num_slots, len(episodes)))
            self._kept_for = wanted
            self._task.simulator.remembers_starts = True
        watching = partial(self.tally.watching, batch) if self.tally else None
        return _play_timed(spec.build(self._task), episodes, self.pools, True, watching)
