"""What a decision costs a Python policy that reads one field of the view, in yardstick steps.

Each env's example policy plays on from the middle of an episode. Its answers are then given again
by a policy that only reads one field: of a list, its length and first entry. The step is included.
"""

import contextlib
import inspect
import runpy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rackgym.agents.baselines.uniform import UniformPolicy
from rackgym.agents.user import user_policy
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.speed import against_yardstick
from rackgym.stopwatch import running_cpu_s

EXAMPLES = Path(__file__).parent.parent / "examples"
LONG = {
    "cluster-v0": {"load": 5, "num_jobs": 100_000},
    "cluster-queue-v0": {"load": 20, "num_jobs": 20_000},
    "facility-v0": {"load": 100, "num_jobs": 100_000},
    "pipeline-v0": {"num_microbatches": 4000},
}
"""Options under which the lists grow long."""
MOST_STEPS_BEFORE, DECISIONS, SECONDS = 10_000, 50, 0.4


class Enough(BaseException):
    """Ends an episode early."""


class Recorder:
    def __init__(self, policy, answers):
        self.policy, self.answers = policy, answers

    def decide(self, view):
        if len(self.answers) == DECISIONS:
            raise Enough
        self.answers.append(self.policy.decide(view))
        return self.answers[-1]


class Reader:
    def __init__(self, field, answers):
        self.field, self.answers = field, answers[::-1]

    def decide(self, view):
        if not self.answers:
            raise Enough
        value = getattr(view, self.field)
        if isinstance(value, Sequence) and len(value):
            value[0]
        return self.answers.pop()


def example_policy(env_id):
    domain = REGISTRY[env_id].task.split(".")[2]
    found = runpy.run_path(str(EXAMPLES / f"{domain}_policy.py")).values()
    return next(each for each in found if hasattr(each, "decide"))()


def in_mid_episode(env_id, options):
    """A task whose slot 1 got there by random choices."""
    task = make_task(env_id, options, 2)
    policy, slots = UniformPolicy(task), task.all_slots[1:]
    count = MOST_STEPS_BEFORE
    while True:
        task.reset(1, Episode("train", 0, 0))
        while task.steps[1] < count and not task.simulator.finished()[1]:
            task.step(slots, policy.choose(slots, task.observe(slots)))
        if not task.simulator.finished()[1]:
            return task
        count = task.steps[1] // 2


def cpu_s_to_play_on(task, env_id, source, **settings):
    task.copy_slot(1, 0)
    task.view(0)  # What a view prepares once in an episode is no part of a decision.
    policy, started_s = user_policy(task, env_id, "reader", source, settings), running_cpu_s()
    with contextlib.suppress(Enough):
        policy.play(task.all_slots[:1])
    return running_cpu_s() - started_s


def row(env_id, options):
    task, answers, cpu_s = in_mid_episode(env_id, options), [], Counter()
    members = inspect.getmembers(task.view(1), lambda value: not callable(value))
    fields = {name: value for name, value in members if not name.startswith("_")}
    cpu_s_to_play_on(task, env_id, Recorder, policy=example_policy(env_id), answers=answers)
    rounds = []

    def read_each_field():
        rounds.append(
            {f: cpu_s_to_play_on(task, env_id, Reader, field=f, answers=answers) for f in fields}
        )
        return 1, sum(rounds[-1].values())

    yardstick_per_s = against_yardstick(read_each_field, SECONDS).yardstick_per_s
    for times_s in rounds[1:]:
        cpu_s.update(times_s)
    scale = yardstick_per_s / (len(rounds) - 1) / len(answers)
    (dearest, most_s), *_, (_, least_s) = cpu_s.most_common()
    longest = max(len(each) for each in fields.values() if isinstance(each, Sequence))
    cells = f"{longest:,}", f"{least_s * scale:.1f}", f"{most_s * scale:.1f} (`{dearest}`)"
    return f"| `{env_id}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Env | Longest list | Cheapest field | Dearest field |\n|---|---|---|---|")
    for env_id in REGISTRY:
        for options in [{}, LONG[env_id]] if env_id in LONG else [{}]:
            print(row(env_id, options), flush=True)
