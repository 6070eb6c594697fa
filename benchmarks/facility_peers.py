"""Speed beside AccaSim, from an SWF file to its schedule's mean wait.

In an environment of its own, with rackgym and accasim==1.1.3:

    python benchmarks/facility_peers.py [KTH-SP2.swf]

Both sides read one file, in one process: the first jobs of the log, or generated ones on 100 nodes.
AccaSim also gives each job its nodes, and rackgym also counts power and cost.
"""

import collections.abc
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode

collections.Mapping = collections.abc.Mapping  # Where AccaSim looks for it.

from accasim.base import allocator_class, scheduler_class, simulator_class  # noqa: E402

ENV, NUM_JOBS, EPISODE = "facility-v0", 5000, Episode("evaluate", 0, 0)
PEERS = {"fcfs": scheduler_class.FirstInFirstOut, "easy": scheduler_class.EASYBackfilling}


def write_inputs(folder, options):
    workload = make_task(ENV, options | {"num_jobs": NUM_JOBS}).workload
    jobs, nodes = workload.draw(EPISODE).jobs, workload.system.num_nodes
    rows = np.ones((len(jobs), 18), np.int64)
    rows[:, 0] += np.arange(len(jobs))
    for field, name in {1: "submit_s", 3: "run_s", 4: "nodes", 7: "nodes", 8: "estimate_s"}.items():
        rows[:, field] = jobs[name]
    np.savetxt(folder / "log.swf", rows, "%d", header=f"MaxProcs: {nodes}", comments="; ")
    system = {
        "groups": {"node": {"core": 1, "mem": 1000}},
        "resources": {"node": nodes},
        "equivalence": {"processor": {"core": 1}},
        "start_time": 0,
    }
    (folder / "system.json").write_text(json.dumps(system))


def ours(folder, name):
    spec = resolve(ENV, name)
    task = make_task(ENV, spec.env_options({"trace": folder / "log.swf", "first_job": 0}))
    task.reset(0, EPISODE)
    spec.build(task).play(task.all_slots)
    return task.results(0)["mean_wait_s"]


def theirs(folder, name):
    simulator = simulator_class.Simulator(
        str(folder / "log.swf"),
        str(folder / "system.json"),
        PEERS[name](allocator_class.FirstFit()),
        scheduling_output=False,
        statistics_output=False,
        show_statistics=False,
        RESULTS_FOLDER_PATH=str(folder),
    )
    simulator.start_simulation()
    return np.mean(simulator.mapper.wtimes)


def timed(play, folder, name):
    started_s = time.process_time()
    return play(folder, name), time.process_time() - started_s


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    source = {"trace": sys.argv[1], "first_job": 0} if sys.argv[1:] else {"num_nodes": 100}
    print("| Policy | rackgym, CPU-ms | AccaSim, CPU-ms | Ratio | Mean waits, s |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        write_inputs(folder := Path(temporary), source)
        for name in PEERS:
            ours(folder, name)  # Loads the kernels.
            (wait_s, cpu_s), (peer_wait_s, peer_s) = (
                timed(f, folder, name) for f in (ours, theirs)
            )
            times = f"{1000 * cpu_s:,.0f} | {1000 * peer_s:,.0f} | {peer_s / cpu_s:,.0f}"
            print(f"| `{name}` | {times} | {wait_s:,.1f} and {peer_wait_s:,.1f} |", flush=True)
