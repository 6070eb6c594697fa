"""Playing given episodes with a policy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rackgym.agents.contender import Contender
from rackgym.agents.policy import Policy
from rackgym.envs.registry import task_type
from rackgym.envs.setup import make_task
from rackgym.envs.task import Task
from rackgym.sim.core.stopwatch import running_cpu_s
from rackgym.sim.core.streams import Episode

MOST_SLOTS = 50
"""Episodes that are played side by side; more would cost memory and gain little."""


class Played(NamedTuple):
    """Each episode's metrics, and the CPU time that deciding and simulating them all took."""

    results: list[dict[str, float]]
    cpu_s: float


def play(policy: Policy, episodes: Sequence[Episode]) -> list[dict[str, float]]:
    """Each episode's metrics."""
    return _play_timed(policy, episodes).results


def _play_timed(policy: Policy, episodes: Sequence[Episode]) -> Played:
    task, results, cpu_s = policy.task, [], 0.0
    for first in range(0, len(episodes), len(task.all_slots)):
        slots = task.all_slots[: len(episodes) - first]
        for slot in slots:
            task.reset(slot, episodes[first + slot])
        started_s = running_cpu_s()
        policy.play(slots)
        cpu_s += running_cpu_s() - started_s
        results += [policy.results(slot) for slot in slots]
    return Played(results, cpu_s)


class Player:
    """Plays many policies on one env. Those with equal options share their episodes' starts."""

    def __init__(self, env_id: str, num_episodes: int) -> None:
        self.env_id, self.num_slots = env_id, min(num_episodes, MOST_SLOTS)
        self._task: Task | None = None

    def play(
        self, contender: Contender, options: Mapping[str, Any], episodes: Sequence[Episode]
    ) -> Played:
        """Play under the user's `options` and the contender's own."""
        values = contender.env_options(options)
        wanted = task_type(self.env_id).options_type.parse(values, self.env_id)
        if self._task is None or self._task.options.portable() != wanted.portable():
            self._task = make_task(self.env_id, values, self.num_slots)
            self._task.simulator.remembers_starts = True
        return _play_timed(contender.build(self._task), episodes)
