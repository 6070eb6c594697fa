"""How time and memory grow with the size of a step: `python benchmarks/pipeline_scaling.py`."""

import time

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode

SHAPES = ((4, 16), (4, 160), (4, 1600), (40, 160))
GREEDY = "greedy(ranking=VF>F>B>VB,window=8,urgent=heaviest,filling=heaviest,leave_room=true)"
NUM_SLOTS = 16


def cpu_s_per_episode(policy):
    task, episodes, started_s = policy.task, 0, time.process_time()
    while time.process_time() - started_s < 0.3:
        for slot in range(NUM_SLOTS):
            task.reset(slot, Episode("train", 0, episodes + slot))
        policy.play(task.all_slots)
        episodes += NUM_SLOTS
    return (time.process_time() - started_s) / episodes


print("ranks  microbatches     ops  bytes/op  BigMac ns/op  greedy ns/op  es ns/op  decisions/op")
for ranks, microbatches in SHAPES:
    task = make_task("pipeline-v0", {"pp_size": ranks, "num_microbatches": microbatches}, NUM_SLOTS)
    ops = 2 * microbatches * (ranks + 1)
    size = sum(array.nbytes for array in task.simulator.arrays) / NUM_SLOTS / ops
    times = []
    for name in ("BigMac(reorder=false)", GREEDY, "es"):
        policy = resolve("pipeline-v0", name).build(task)
        if (ranks, microbatches) == SHAPES[0]:
            cpu_s_per_episode(policy)  # Loads the kernels.
        times.append(1e9 * cpu_s_per_episode(policy) / ops)
    print(
        f"{ranks:5}  {microbatches:12}  {ops:6}  {size:8.0f}  {times[0]:12.0f}  {times[1]:12.0f}"
        f"  {times[2]:8.0f}  {task.steps.mean() / ops:12.2f}"
    )
