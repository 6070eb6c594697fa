"""Time and memory at ten times the size: `python benchmarks/scaling.py [--large]`.

Time is the CPU time of an episode under a policy, reset included, with the two sizes in turn.
Memory is one episode's state. `--large` instead loads and plays logs of a million jobs.
"""

import sys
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

OVERLOAD, CAP = {"load": 1.5}, {"power_cap_mw": 16}
MOVIE = {"workflow": "movie", "objective": "time"}
# Env, policy, the options that stay, and those that are also taken ten times.
CASES = [
    ("cluster-v0", "best-fit", {}, {"num_jobs": 30_000}),
    ("cluster-v0", "best-fit", OVERLOAD, {"num_jobs": 30_000}),
    ("cluster-v0", "best-fit", {"load": 0.837}, {"num_node": 64, "num_jobs": 30_000}),
    ("cluster-fill-v0", "fgd", {}, {"num_node": 320}),
    ("facility-v0", "easy", {}, {"num_jobs": 1000}),
    ("facility-v0", "easy", {}, {"num_nodes": 9472}),
    ("facility-v0", "easy", OVERLOAD, {"num_jobs": 1000}),
    ("facility-v0", "easy", OVERLOAD, {"num_jobs": 10_000}),
    ("facility-v0", "easy", OVERLOAD | CAP, {"num_jobs": 1000}),
    ("facility-v0", "sjf", OVERLOAD, {"num_jobs": 1000}),
    ("facility-v0", "wfp3", OVERLOAD, {"num_jobs": 1000}),
    ("facility-v0", "es", OVERLOAD, {"num_jobs": 1000}),
    ("grid-v0", "ofo", {"scenario": "fixed-hour"}, {"duration_s": 3600}),
    ("pipeline-v0", "BigMac", {}, {"num_microbatches": 16}),
    ("pipeline-v0", "es", {}, {"num_microbatches": 160}),
    ("pipeline-v0", "BigMac", {}, {"pp_size": 4, "num_microbatches": 16}),
    ("provision-v0", "marginal", MOVIE, {"budget": 128}),
    ("provision-v0", "marginal", MOVIE, {"budget": 1280}),
]
FEWEST_EPISODES, LEAST_CPU_S = 3, 0.5


def player(env_id, policy, options):
    if "budget" in options:
        options = options | {"budget": {"H100": options["budget"]}}
    spec = resolve(env_id, policy)
    return spec.build(make_task(env_id, spec.env_options(options)))


def episode_cpu_s(policy, number):
    started_s = running_cpu_s()
    policy.task.reset(0, Episode("train", 0, number))
    policy.play(policy.task.all_slots)
    return running_cpu_s() - started_s


def row(env_id, name, fixed, sizes):
    larger = {option: 10 * size for option, size in sizes.items()}
    policies = [player(env_id, name, fixed | each) for each in (sizes, larger)]
    times_s = []  # The first pair loads the kernels.
    while len(times_s) <= FEWEST_EPISODES or np.sum(times_s[1:]) < LEAST_CPU_S:
        times_s.append([episode_cpu_s(policy, len(times_s)) for policy in policies])
    usual_s, larger_s = np.mean(times_s[1:], axis=0)
    memory = [sum(array.nbytes for array in each.task.simulator.arrays) for each in policies]
    given = ", ".join(f"{option}={value}" for option, value in fixed.items())
    grown = ", ".join(f"{option}={size:,}" for option, size in sizes.items())
    figures = f"{1000 * usual_s:.3g} | {larger_s / usual_s:.1f} | {memory[1] / memory[0]:.1f}"
    return f"| `{env_id}` | `{name}` | {given} | {grown} | {figures} |"


def write_cluster_log(path, count):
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


def write_facility_log(path, count):
    """The default workload on 100 nodes, as SWF."""
    task = make_task("facility-v0", {"num_jobs": count, "num_nodes": 100})
    jobs = task.workload.draw(Episode("train", 0, 0)).jobs
    rows = np.full((count, 18), -1, np.int32)
    rows[:, 0] = np.arange(count)
    for field, name in {1: "submit_s", 3: "run_s", 7: "nodes", 8: "estimate_s"}.items():
        rows[:, field] = jobs[name]
    np.savetxt(path, rows, "%d", header="MaxProcs: 100", comments="; ")


def load_and_play(path, env_id, name, count):
    started_s = running_cpu_s()
    episode_cpu_s(player(env_id, name, {"trace": path, "first_job": 0, "num_jobs": count}), 0)
    return running_cpu_s() - started_s, peak_memory_mb()


def print_large_logs(count=1_000_000):
    print("| Env | Policy | Jobs | CPU-seconds | Peak MB |\n|---|---|---|---|---|")
    for env_id, name, write in (
        ("cluster-v0", "best-fit", write_cluster_log),
        ("facility-v0", "easy", write_facility_log),
    ):
        with tempfile.TemporaryDirectory() as folder, Workers(2) as fresh_process:
            write(path := Path(folder) / "log", count)
            ((_, (cpu_s, mb)),) = fresh_process.run(load_and_play, path, [(env_id, name, count)])
        print(f"| `{env_id}` | `{name}` | {count:,} | {cpu_s:.1f} | {mb:,.0f} |", flush=True)


if __name__ == "__main__":
    if "--large" in sys.argv:
        print_large_logs()
    else:
        print("| Env | Policy | With | Ten times | Milliseconds before | Time | Memory |")
        print("|---" * 7 + "|")
        for case in CASES:
            print(row(*case), flush=True)
