"""CPU time until a mistake or a question is answered: `python benchmarks/start_up.py [CHECKOUT]`.

Each command runs in a fresh process, in turn here and in the other checkout. The least time counts.
"""

import os
import subprocess
import sys
from pathlib import Path

COMMANDS = (
    "train.py --env cluster-v0 --num-nodez 3",
    "evaluate.py --env cluster-v0 --num-nodez 3",
    "train.py --env clutser-v0",
    "train.py --env facility-v0 --help",
    "-m rackgym trian",
    "-m rackgym --help",
    "-m rackgym list",
)
REPEATS = 3


def cpu_s(checkout, command):
    before, environment = os.times(), os.environ | {"PYTHONPATH": str(checkout)}
    arguments = [sys.executable, *command.split()]
    done = subprocess.run(arguments, cwd=checkout, env=environment, capture_output=True, text=True)
    if done.returncode and not done.stderr.startswith("error: unknown"):
        sys.exit(f"{command} failed in {checkout}:\n{done.stderr}")
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # The children's user and system time.


if __name__ == "__main__":
    others = [Path(each).resolve() for each in sys.argv[1:2]]
    checkouts = [Path(__file__).resolve().parent.parent, *others]
    headings = ["Command", "CPU-seconds", *["In the other checkout", "Ratio"] * len(others)]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for command in COMMANDS:
        runs = [[cpu_s(checkout, command) for checkout in checkouts] for _ in range(REPEATS)]
        here, *there = map(min, zip(*runs, strict=True))
        cells = [f"{figure:.2f}" for figure in (here, *there, *(here / each for each in there))]
        print(f"| `python {command}` | {' | '.join(cells)} |", flush=True)
