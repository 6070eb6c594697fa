"""Time and memory at the usual size and at ten times that, and a trace of a million jobs.

Time is the CPU time of an episode under a baseline, reset included. Memory is one episode's state.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.synthetic import embedded_trace
from rackgym.sim.core.streams import Episode
from rackgym.speed import peak_memory_mb
from rackgym.stopwatch import running_cpu_s
from rackgym.workers import Workers

# Env, policy, usual options, larger options, and how many times the work that is.
CASES = [
    ("cluster-v0", "best-fit", {}, {"num_jobs": 300_000}, 10),
    # Ten times the jobs, each offered to ten times the nodes.
    ("cluster-v0", "best-fit", {}, {"num_node": 640, "load": 0.837, "num_jobs": 300_000}, 100),
    ("cluster-fill-v0", "fgd", {"num_node": 320}, {"num_node": 3200}, 100),
    ("grid-v0", "ofo", {"scenario": "fixed-hour"}, {"duration_s": 36_000}, 10),
    ("facility-v0", "easy", {"num_jobs": 1000}, {"num_jobs": 10_000}, 10),
    ("facility-v0", "easy", {"num_nodes": 9472}, {"num_nodes": 94_720}, 1),
    ("pipeline-v0", "BigMac", {}, {"num_microbatches": 160}, 10),
    # Ten times the stages, with ten times the microbatches to fill them.
    ("pipeline-v0", "BigMac", {}, {"pp_size": 40, "num_microbatches": 160}, 100),
]


def measure(env_id, policy, options, episodes=3):
    """Mean CPU seconds of an episode, and its bytes of state."""
    spec = resolve(env_id, policy)
    task = make_task(env_id, spec.env_options(options))
    player, times_s = spec.build(task), []
    for number in range(episodes + 1):
        started_s = running_cpu_s()
        task.reset(0, Episode("train", 0, number))
        player.play(task.all_slots)
        times_s.append(running_cpu_s() - started_s)
    return np.array([np.mean(times_s[1:]), sum(array.nbytes for array in task.simulator.arrays)])


def write_large_trace(path, count=1_000_000):
    draw = np.random.default_rng(0)
    jobs = embedded_trace().jobs.sample(count, replace=True, random_state=0)
    created_s = np.cumsum(draw.exponential(8, count)).round()
    columns = {
        "cpu": "cpu_milli",
        "memory": "memory_mib",
        "devices": "num_gpu",
        "share": "gpu_milli",
    }
    table = pd.DataFrame({name: jobs[ours].to_numpy() for ours, name in columns.items()})
    table["creation_time"] = table["scheduled_time"] = created_s
    table["deletion_time"] = created_s + draw.lognormal(7, 1.4, count).round()
    table.to_csv(path, index_label="name")


def run_large_trace(path):
    started_s = running_cpu_s()
    measure("cluster-v0", "best-fit", {"trace": path, "first_job": 0, "num_jobs": 1_000_000}, 1)
    return running_cpu_s() - started_s, peak_memory_mb()


if __name__ == "__main__":
    print(f"{'env':<17}{'larger':<52}{'work':>6}{'time':>8}{'memory':>8}")
    for env_id, policy, usual, larger, work in CASES:
        time, memory = measure(env_id, policy, usual | larger) / measure(env_id, policy, usual)
        change = " ".join(f"{name}={value}" for name, value in larger.items())
        print(f"{env_id:<17}{change:<52}{work:>5}x{time:>7.1f}x{memory:>7.1f}x", flush=True)
    with tempfile.TemporaryDirectory() as folder, Workers(2) as fresh_process:
        write_large_trace(trace := Path(folder) / "large.csv")
        ((_, (cpu_s, peak_mb)),) = fresh_process.run(run_large_trace, trace, [()])
    print(f"1,000,000 jobs, loaded and played twice: {cpu_s:.0f} CPU-seconds, {peak_mb:,.0f} MB")
