"""What whole facility runs cost, in yardstick steps, and how that grows with the work.

    python benchmarks/facility_speed.py [KTH-SP2.swf]

A run is everything from the options to the time series with cooling, a log's parsing included.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from rackgym.agents.contender import resolve
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.speed import against_yardstick, peak_memory_mb
from rackgym.stopwatch import running_cpu_s

ENV = "facility-v0"
SECONDS = 0.5


def report(label, policy="easy", **options):
    def run():
        started_s = running_cpu_s()
        spec = resolve(ENV, policy)
        task = make_task(ENV, spec.env_options(options))
        task.reset(0, Episode("evaluate", 0, 0))
        spec.build(task).play(task.all_slots)
        task.results(0)
        Report(task).tables()
        return 1, running_cpu_s() - started_s

    speed = against_yardstick(run, SECONDS)
    peak_mb = peak_memory_mb()
    cost = f"{1 / speed.ratio:>10,.0f} yardstick steps {1 / speed.per_s:8.3f} CPU-s"
    print(f"{label:<34}{cost} {peak_mb:6,.0f} MB at most so far", flush=True)


def write_log(path, num_jobs):
    """The default workload on 100 nodes, as SWF."""
    task = make_task(ENV, {"num_jobs": num_jobs, "num_nodes": 100})
    jobs = task.workload.draw(Episode("train", 0, 0)).jobs
    rows = np.full((num_jobs, 18), -1, np.int32)
    rows[:, 0] = np.arange(num_jobs)
    for field, name in {1: "submit_s", 3: "run_s", 7: "nodes", 8: "estimate_s"}.items():
        rows[:, field] = jobs[name]
    np.savetxt(path, rows, "%d", header="MaxProcs: 100", comments="; ")
    return path


def main():
    with tempfile.TemporaryDirectory() as folder:
        report("A Frontier day, workload random", "fcfs", workload="random", duration="1d")
        for trace in sys.argv[1:]:
            report(f"All of {Path(trace).name}", trace=trace, first_job=0)
        for num_jobs in (1000, 10_000):
            report(f"{num_jobs:,} jobs on Frontier", num_jobs=num_jobs)
        report("1,000 jobs on 94,720 nodes", num_nodes=94_720)
        for num_jobs in (100_000, 1_000_000):
            trace = write_log(Path(folder) / "log.swf", num_jobs)
            report(f"A log of {num_jobs:,} jobs", trace=trace, first_job=0)


if __name__ == "__main__":
    main()
