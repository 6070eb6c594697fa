"""No policy can stall an episode, lose a job or exceed a node, whatever the jobs and the rules."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackgym.agents.baselines import baselines_of
from rackgym.agents.contender import resolve
from rackgym.envs.report import Report
from rackgym.sim.core.streams import Episode
from tests.cluster_queue.rig import ENV, begun, log_file

NODES = "cpu_milli,memory_mib,gpu,model\n" + "16000,65536,4,A\n" * 3 + "8000,32768,2,B\n" * 2
MOST_STEPS = 20_000


def mixed_log(folder, seed, count=30):
    """Shares of a GPU, gangs, jobs without GPUs or run time, and jobs that can never run."""
    draw = np.random.default_rng(seed).choice
    gpus = np.append([1, 1], draw([0, 0.25, 0.5, 0.7, 1, 1, 2, 3, 4, 8, 11, 40], count - 2))
    (folder / "nodes.csv").write_text(NODES)
    return log_file(
        folder,
        submit=draw([0, 0, 0.3, 7, 90], count).cumsum() + (np.arange(count) > 0),
        duration=draw([0, 0.5, 20, 64, 300, 1500], count),
        gpus=gpus,
        cpus=draw([0, 1, 3, 7], count),
        memory_gib=draw([0, 4, 30], count),
        models=np.where(gpus < 2, draw(["", "A", "B"], count), ""),
        user=draw(list("uvw"), count),
        group=np.resize(list("abc"), count),
        priority=np.resize([0, 0, 1, 2], count),
    )


def most_victims(features, generator):
    return features["victims"] - features["is_wait"]


ADVERSARIES = {
    "random": lambda features, generator: generator.random(len(features)),
    "always waits": lambda features, generator: features["is_wait"],
    "always pre-empts": most_victims,
}


def play_adversary(task, rate, generator):
    slots = task.all_slots
    while not task.simulator.finished()[0]:
        assert task.steps[0] < MOST_STEPS
        observation = task.observe(slots)
        mask, rows = observation["action_mask"][0], observation["candidates"][0]
        assert mask[:-1].any(), "it was asked although it had no move"
        assert np.abs(rows).max() <= 100
        ratings = rate(task.by_name(rows, observation["context"])[0], generator)
        task.step(slots, [np.where(mask, ratings, -np.inf).argmax()])


def assert_sound(task, protects):
    """From the record of runs alone."""
    cluster, options, tables = task.cluster(0), task.options, Report(task).tables()
    runs, jobs, results = tables["runs"], tables["jobs"], task.results(0)
    shapes = cluster.kinds["shape"][cluster.arrivals["kind"][runs["job"]]]
    assert len(jobs) + results["unrunnable_jobs"] == 30
    assert len(runs) < len(cluster.stints)

    # Nodes, at the start of each run.
    start_s, end_s, node = (runs[name].to_numpy() for name in ("start_s", "end_s", "node"))
    beside = (node == node[:, None]) & (start_s <= start_s[:, None]) & (start_s[:, None] < end_s)
    hosts, devices = (
        cluster.nodes[node],
        runs["device_bits"].to_numpy()[:, None] >> np.arange(16) & 1,
    )
    assert (beside @ shapes["cpu"] <= hosts["cpu"]).all()
    assert (beside @ shapes["memory"] <= hosts["memory"]).all()
    supply = 1000 * (np.arange(16) < hosts["devices"][:, None])
    assert (beside @ (devices * shapes["share"][:, None]) <= supply).all()
    assert (devices.sum(axis=1) == shapes["devices"]).all()
    assert (shapes["models"] >> hosts["model"] & 1).all()

    # Jobs. Each ends once, on all of its nodes together.
    runs = runs.assign(share=1 / shapes["num_nodes"], run_s=end_s - start_s)
    last = runs[~runs["is_cut_short"]].groupby("job")
    assert list(last["share"].sum()) == pytest.approx([1] * len(jobs))
    assert (last["node"].nunique() == last.size()).all()
    assert list(last["end_s"].min()) == list(jobs["end_s"])
    assert (runs.groupby("job")["start_s"].min().to_numpy() >= jobs["submit_s"]).all()
    held_s = (runs["run_s"] * runs["share"]).groupby(runs["job"]).sum().to_numpy()
    least_s = jobs["duration_s"] + options.restart_s * jobs["preemptions"]
    if options.failures_per_1000_node_days or options.cross_rack_slowdown > 1:
        assert (held_s >= least_s - 1e-6).all()
    else:
        assert list(held_s) == pytest.approx(list(least_s), abs=1e-6)
        assert (
            not protects or (runs["run_s"][runs["is_cut_short"]] > options.min_run_s - 1e-6).all()
        )
    assert options.preemption or not jobs["preemptions"].any()
    weights = options.priority_weight ** jobs["priority"]
    assert results["return"] == pytest.approx(-(jobs["wait_s"] @ weights) / 3600, abs=1e-6)


RULES = st.fixed_dictionaries(
    {"restart_s": st.sampled_from([0, 45]), "min_run_s": st.sampled_from([30, 200])},
    optional={
        "preemption": st.booleans(),
        "queue_window": st.integers(1, 5),
        "priority_weight": st.just(2),
        "quotas": st.just({"a": 4, "b": 6}),
        "cross_rack_slowdown": st.just(1.3),
        "failures_per_1000_node_days": st.just(40_000),
    },
)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), rules=RULES)
def test_no_policy_stalls_loses_a_job_or_exceeds_a_node(tmp_path_factory, seed, rules):
    folder, generator = tmp_path_factory.mktemp("log"), np.random.default_rng(seed)
    rules |= {"nodes_per_rack": 2} if "cross_rack_slowdown" in rules else {}
    rules |= {"repair_s": 60, "checkpoint_s": 100} if "failures_per_1000_node_days" in rules else {}
    task = begun(trace=mixed_log(folder, seed), nodes=folder / "nodes.csv", first_job=0, **rules)
    fitting = [name for name, each in baselines_of(ENV).items() if not each.unfit(task)]
    for name in (*ADVERSARIES, *generator.choice(fitting, 5, replace=False)):
        task.reset(0, Episode("evaluate", seed, 0))
        if name in ADVERSARIES:
            play_adversary(task, ADVERSARIES[name], generator)
        else:
            resolve(ENV, str(name)).build(task).play(task.all_slots)
        assert_sound(task, protects=not name.startswith(("tiresias", "srtf")))
