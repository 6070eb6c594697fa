"""Training steps per CPU-second: `python benchmarks/training_speed.py [CHECKOUT]`.

Each agent has its default recipe and one thread. With another checkout, the two take turns, and
each figure is followed by its ratio to the other's.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from rackgym.envs.registry import REGISTRY
from rackgym.training.config import plan_run
from rackgym.training.session import Session

AGENTS = ("es", "ppo", "drr")
ROUNDS, ROUND_S = 3, 1.0


class EnoughError(Exception):
    """Ends a training run."""


def new_learner(env_id, agent, threads=1):
    return Session(plan_run(env_id, agent, 0, {}, {"threads": threads})).learner


def train_a_while(learner, clock=time.process_time):
    """Steps and seconds, from the end of the first update on, and with no validation."""
    marks = []

    def report(values):
        marks.append((learner.steps, clock()))
        if marks[-1][1] - marks[0][1] > ROUND_S:
            raise EnoughError

    with contextlib.suppress(EnoughError):
        learner.learn(report)
    return np.subtract(marks[-1], marks[0])


def steps_per_s(sides):
    """Each side is a function that trains a while. They take turns."""
    steps, seconds = np.sum([[side() for side in sides] for _ in range(ROUNDS)], axis=0).T
    return steps / seconds


@contextlib.contextmanager
def trainer_in(checkout, env_id, agent):
    """A side that runs this file on the checkout's code, or None if that cannot train so."""
    command = [sys.executable, __file__, "--serve", env_id, agent]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:

        def side():
            print(file=process.stdin, flush=True)
            return np.array(process.stdout.readline().split(), float)

        yield side if process.stdout.readline() else None


def serve(env_id, agent):
    learner = new_learner(env_id, agent)
    print("ready", flush=True)
    for _ in sys.stdin:
        print(*train_a_while(learner), flush=True)


def cell(checkouts, env_id, agent):
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(trainer_in(each, env_id, agent)) for each in checkouts]
        if sides[0] is None:
            return ""
        here, *there = steps_per_s(list(filter(None, sides)))
    return f"{round(here, -3):,.0f}" + "".join(f" ({here / each:.2f})" for each in there)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
        sys.exit()
    checkouts = [Path(each).resolve() for each in (Path(__file__).parent.parent, *sys.argv[1:2])]
    print(f"| Env | {' | '.join(f'`{agent}`' for agent in AGENTS)} |\n{'|---' * 4}|")
    for env_id in REGISTRY:
        cells = (cell(checkouts, env_id, agent) for agent in AGENTS)
        print(f"| `{env_id}` | {' | '.join(cells)} |", flush=True)
