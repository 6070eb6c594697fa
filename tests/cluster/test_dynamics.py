"""The event loop, against the plain simulator and against its own invariants."""

import copy
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackgym.envs.cluster.view import ClusterView
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.simulator import Rules, counted_jobs
from rackgym.sim.core.streams import Episode
from tests.cluster import plain
from tests.cluster.plain import Job, Node
from tests.cluster.rig import Rig
from tests.support import played

seeds = st.integers(0, 2**32)


def random_case(seed, num_jobs=120):
    """Mixed nodes, and jobs of every kind. Whole-second times make events coincide."""
    draw = np.random.default_rng(seed)
    kinds = [(32_000, 64, 4, "A"), (16_000, 128, 2, "B"), (64_000, 128, 8, "A")]
    nodes = [Node(c, m, [1000] * g, model) for c, m, g, model in (kinds * 3)[: draw.integers(3, 9)]]
    requests = [(0, 0), (1, 250), (1, 400), (1, 700), (1, 1000), (2, 1000), (4, 1000)]
    jobs, now = [], 0
    for _ in range(num_jobs):
        now += int(draw.integers(1, 7))
        devices, share = requests[draw.integers(len(requests))]
        size = int(draw.choice([1000, 4000, 12_000])), int(draw.choice([0, 8, 40]))
        models = str(draw.choice(["", "", "A", "A|B"]))
        num_nodes = int(draw.choice([1, 1, 1, 1, 2, 3]))
        jobs.append(Job(*size, devices, share, models, now, int(draw.integers(120)), num_nodes))
    return nodes, [job for job in jobs if sum(node.fits(job) for node in nodes) >= job.num_nodes]


def fickle(job, nodes, options):
    """Holds now and then, and otherwise picks by a rule that needs no state."""
    mood = job.arrival + job.holds
    return None if mood % 4 == 0 else options[mood % len(options)]


def drive(rig, nodes, jobs, choose, check=lambda: None):
    while not rig.head["finished"]:
        view, job = ClusterView(rig.simulator, 0, []), copy.copy(jobs[rig.offered])
        job.holds = int(rig.cluster.jobs[rig.offered]["holds"])
        free = zip(view.cpu_milli_free, view.gpu_milli_free.tolist(), strict=True)
        options = np.flatnonzero(view.fits).tolist()
        node = choose(job, [Node(cpu, 0, shares) for cpu, shares in free], options)
        rig.decide((len(nodes) if view.can_hold else options[0]) if node is None else node)
        check()


def assert_same_outcome(rig, jobs):
    expected = [np.nan if job.wait is None else job.wait for job in jobs]
    np.testing.assert_equal(counted_jobs(rig.cluster)["wait_s"], expected)
    assert rig.head["wait_s"] == np.nansum(expected)


@given(seeds, st.sampled_from([plain.best_fit, fickle]), st.booleans())
def test_agrees_with_the_plain_simulator(seed, choose, rejects):
    nodes, jobs = random_case(seed)
    rig = Rig(nodes, jobs, Rules(rejects=rejects, max_holds=2))
    drive(rig, nodes, jobs, choose)
    gpu_s = plain.simulate(nodes, jobs, choose, max_holds=2, rejects=rejects)
    assert_same_outcome(rig, jobs)
    first_nodes = [job.places[0][0] if job.places else -1 for job in jobs]
    assert rig.cluster.jobs["node"].tolist() == first_nodes
    assert rig.head["allocated_gpu_s"] == pytest.approx(gpu_s)


def test_rescheduler_agrees_with_the_plain_one():
    moves = joint_moves = 0
    for seed in range(12):
        nodes, jobs = random_case(seed, 80)
        if seed % 2:  # Among whole GPUs, a move gains nothing until the node is empty.
            nodes, jobs = [Node(64_000, 128, [1000] * 8) for _ in range(4)], jobs[:60]
            for number, job in enumerate(jobs):
                job.cpu, job.memory, job.share, job.models, job.num_nodes = 1, 0, 1000, "", 1
                job.devices = 8 if number % 15 == 14 else 1
        rules = Rules(re_time_s=15, re_num=2, util_threshold=0.5, pause_s=7)
        rig = Rig(nodes, jobs, rules, all_typical=True)
        drive(rig, nodes, jobs, fickle)
        one_round = plain.rescheduler([(job, 1) for job in jobs], 0.5, 2, 7)
        plain.simulate(nodes, jobs, fickle, rounds=(15, one_round))
        assert rig.head["migrations"] == one_round.moves
        assert_same_outcome(rig, jobs)
        moves, joint_moves = moves + one_round.moves, joint_moves + one_round.joint_moves
    assert (moves > 20, joint_moves > 3) == (True, True)


@settings(max_examples=8)
@given(seeds, st.booleans())
def test_resources_are_conserved_and_no_job_is_lost(seed, rejects):
    nodes, jobs = random_case(seed, 60)
    rules = Rules(rejects=rejects, max_holds=2, re_time_s=20, re_num=2, util_threshold=0.5)
    rig = Rig(nodes, jobs, rules, all_typical=True)
    cluster, head = rig.cluster, rig.head

    def check():
        expected, homes = copy.deepcopy(nodes), Counter()
        running = cluster.parts[cluster.departures["item"][: head["num_running"]]]
        for part in running:
            devices = [device for device in range(8) if part["device_bits"] >> device & 1]
            assert len(devices) == jobs[part["job"]].devices
            assert expected[part["node"]].allows(jobs[part["job"]])
            expected[part["node"]].change(jobs[part["job"]], devices, -1)
            homes[int(part["job"]), int(part["node"])] += 1
        for node, state in zip(expected, cluster.nodes, strict=True):
            assert min(node.cpu, node.memory, *node.free) >= 0
            assert (node.cpu, node.memory) == (state["cpu_free"], state["memory_free"])
            assert node.free == state["share_free"][: len(node.free)].tolist()
        fragmented = sum(node.fragmentation([(job, 1) for job in jobs]) for node in expected)
        assert head["fragments"] / len(jobs) == pytest.approx(fragmented)
        if head["nodes_taken"] == 0:
            assert set(homes.values()) <= {1}
            widths = Counter(job for job, _ in homes)
            assert all(width == jobs[job].num_nodes for job, width in widths.items())
            started = (cluster.jobs["node"] >= 0).sum()
            assert started + head["num_waiting"] + head["rejected_jobs"] == head["next_job"]

    drive(rig, nodes, jobs, fickle, check)
    assert head["next_job"] == len(jobs)


def test_a_policy_that_always_holds_still_ends_and_pays_for_it():
    options = {"num_node": 8, "interarrival_time": 70, "num_jobs": 200, "max_holds": 5}
    task = make_task("cluster-v0", options)
    task.reset(0, Episode("evaluate", 0, 0))
    while not task.simulator.finished()[0]:
        mask = task.observe(task.all_slots)["action_mask"][0]
        task.step(task.all_slots, [8 if mask[8] else mask.argmax()])
    assert 200 < task.steps[0] <= 6 * task.cluster(0).head["next_job"]
    eager = played("cluster-v0", "best-fit", **options)
    assert task.results(0)["mean_wait_s"] > eager.results(0)["mean_wait_s"]


def test_every_policy_starts_from_the_same_warm_cluster():
    starts = []
    for method in ({}, {"device_rule": "fgd", "use_rescheduling": True, "estimates": "noisy"}):
        task = make_task("cluster-v0", method | {"num_jobs": 100})
        task.reset(0, Episode("evaluate", 0, 3))
        starts.append(task.view(0))
    np.testing.assert_equal(starts[0].gpu_milli_free, starts[1].gpu_milli_free)
    assert 0.6 < 1 - starts[0].gpu_milli_free.sum() / 512_000 < 0.98


def test_return_and_metrics_follow_from_the_job_table():
    task = played("cluster-v0", "fgd", num_jobs=5000, interarrival_time=7, fragmentation_weight=0.5)
    results, jobs = task.results(0), Report(task).tables()["jobs"]
    assert (len(jobs), (jobs["node"] >= 0).all()) == (5000, True)
    assert (jobs["arrival_s"] + jobs["wait_s"]).max() > jobs["arrival_s"].max() + 3600
    assert results["max_wait_s"] == jobs["wait_s"].max()
    assert results["mean_wait_s"] == pytest.approx(jobs["wait_s"].mean())
    assert results["p99_wait_s"] == pytest.approx(jobs["wait_s"].quantile(0.99))
    large = jobs[jobs["gpus"] >= 4]
    assert results["large_job_mean_wait_s"] == pytest.approx(large["wait_s"].mean())
    assert results["mean_jct_s"] == pytest.approx((jobs["wait_s"] + jobs["duration_s"]).mean())
    fragmented_gpu_s = results["fragmented_pct"] / 100 * 512 * jobs["arrival_s"].max()
    assert results["return"] == pytest.approx(-(jobs["wait_s"].sum() + fragmented_gpu_s / 2) / 3600)


def test_rejecting_charges_the_gpus_that_were_turned_away():
    task = played("cluster-v0", "best-fit", num_jobs=3000, interarrival_time=6, when_full="reject")
    results, jobs = task.results(0), Report(task).tables()["jobs"]
    lost = jobs[jobs["node"] == -1]["gpus"].sum()
    assert results["return"] == pytest.approx(-lost)
    assert results["rejected_gpu_pct"] == pytest.approx(100 * lost / jobs["gpus"].sum())
    assert (task.metrics[0].name, lost > 0) == ("rejected_gpu_pct", True)


@pytest.mark.parametrize(
    ("policy", "key"),
    [
        ("elasticflow", lambda view, i, free: ((free == 1000).sum(), free.sum())),
        ("rp", lambda view, i, free: ((i >= 6) != (view.job.num_gpu > 1), free.sum())),
        ("hops", lambda view, i, free: (hops_key(view.job, free), free.sum())),
    ],
)
def test_adapted_baselines_take_the_node_with_the_least_key(policy, key):
    class ByKey:
        def decide(self, view):
            nodes = np.flatnonzero(view.fits)
            return min(nodes, key=lambda i: key(view, i, view.gpu_milli_free[i]))

    options = {"num_node": 8, "interarrival_time": 70, "num_jobs": 400}
    compiled, spelled_out = (played("cluster-v0", each, **options) for each in (policy, ByKey))
    assert Report(compiled).tables()["jobs"].equals(Report(spelled_out).tables()["jobs"])


def hops_key(job, free):
    if 0 < job.gpu_milli < 1000:
        return free[free >= job.gpu_milli].min()
    return (free == 1000).sum() if job.num_gpu else 0
