"""How time and memory grow with the stages and with the budget.

python benchmarks/provision_scaling.py
"""

import tempfile
from pathlib import Path

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.stopwatch import running_cpu_s

STAGE = '[[stages]]\nname = "stage {}"\nparts = [{{ profile = "ft", units = {} }}]\n'
POLICIES = ("es", "greedy", "marginal")


def measure(workflow: Path, num_gpus: int) -> str:
    """One row: the state's size, and each policy's CPU time for an episode and its moves."""
    options = {"workflow": workflow, "budget": {"H100": num_gpus}, "objective": "time"}
    task = make_task("provision-v0", options)
    state_kb = sum(array.nbytes for array in task.simulator.arrays) / 1000
    cells = [f"{task.choice_shape[0]:>10,}", f"{state_kb:>8,.0f}"]
    for name in POLICIES:
        policy, times_ms = resolve("provision-v0", name).build(task), []
        for _ in range(3):
            task.reset(0, Episode("train", 0, 0))
            started_s = running_cpu_s()
            policy.play(task.all_slots)
            times_ms.append(1000 * (running_cpu_s() - started_s))
        moves = task.simulator.state.heads["moves"][0]
        cells.append(f"{f'{min(times_ms):,.1f} / {moves:,}':>20}")
    return " ".join(cells)


def main() -> None:
    print("stages   GPUs candidates state kB", *(f"{f'{n} ms / moves':>20}" for n in POLICIES))
    with tempfile.TemporaryDirectory() as folder:
        for num_stages, num_gpus in ((8, 128), (80, 200), (8, 1280)):
            workflow = Path(folder, "chain.toml")
            workflow.write_text("".join(STAGE.format(n, 5000 + n) for n in range(num_stages)))
            print(f"{num_stages:>6} {num_gpus:>6,}", measure(workflow, num_gpus))


if __name__ == "__main__":
    main()
