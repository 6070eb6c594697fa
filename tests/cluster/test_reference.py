"""Against the FGD simulator's own outputs and its published results."""

from types import SimpleNamespace

import numpy as np
import pytest

import rackgym
from rackgym.agents.baselines import baselines_of
from rackgym.agents.baselines.cluster.placers import dot_prod_score, gpu_packing_score
from rackgym.sim.cluster.best_fit import best_fit_score
from rackgym.sim.cluster.fragmentation import fgd_score, fragments, placement_gain, tabulate
from rackgym.sim.cluster.nodes import device_bits, device_by_rule, fgd_device, fits, is_sharing
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.cluster.simulator import Rules
from rackgym.sim.cluster.state import Typical
from rackgym.sim.cluster.trace import to_shapes, typical_counts
from tests.cluster.plain import Job, Node
from tests.cluster.rig import SLOT, Rig, inventory_of, trace_of
from tests.support import reference, shared_file

NAMES = {
    "FGD": "fgd",
    "BestFit": "best-fit",
    "DotProd": "dot-prod",
    "GpuPacking": "gpu-packing",
    "GpuClustering": "gpu-clustering",
    "Random": "random",
}
TRACES = ["default", "cpu250", "gpushare100", "gpuspec33", "multigpu50"]


def shapes_of(jobs, models):
    return to_shapes(trace_of(jobs).jobs, models)


def test_node_scores():
    case = reference("cluster")["node_scores"]
    for given in case["nodes"]:
        inventory = inventory_of([Node(given["cpu_free"], 1, given["gpu_free"], given["model"])])
        node, free = inventory.nodes[0], given["gpu_free"]
        node["share_free"][: len(free)], node["gpu_free"] = free, sum(free)
        node["idle_devices"], node["largest_share"] = free.count(1000), max(free)
        usual = shapes_of(
            [Job(c, 0, k, d, m) for c, k, d, m, _ in case["typical"]], inventory.models
        )
        counts = np.array([round(10 * row[-1]) for row in case["typical"]])
        steps, fitting = tabulate(usual, [counts], 1)
        typical = Typical(steps, fitting[0].astype(np.int64), 10)
        node["fragments"] = fragments(typical, node)
        assert node["fragments"] / 10 == pytest.approx(given["frag"], abs=1e-6)

        shapes = shapes_of([Job(c, 0, k, d) for c, k, d in case["jobs"]], inventory.models)
        for shape, expected in zip(shapes, given["scores"], strict=True):
            assert fits(node, shape) == expected["feasible"]
            if expected["feasible"]:
                assert fgd_score(placement_gain(typical, node, shape, -1)) == expected["FGD"]
                assert best_fit_score(node, shape) == expected["BestFit"]
                assert dot_prod_score(node, shape) == expected["DotProd"]
                assert gpu_packing_score(node, shape) == expected["GpuPacking"]
                if is_sharing(shape):
                    assert [fgd_device(typical, node, shape)] == expected["fgd_devices"]


@pytest.mark.parametrize("policy", list(NAMES)[:5])
@pytest.mark.parametrize("number", range(4))
def test_small_runs_decision_by_decision(number, policy):
    run = reference("cluster")["small_runs"][number]
    expected, order = run["policies"][policy], np.argsort(run["rank"])
    nodes = [Node(c, m, [1000] * g, model) for c, m, g, model in (run["nodes"][i] for i in order)]
    jobs = [Job(*row[:5], arrival=index) for index, row in enumerate(run["jobs"])]
    events = [(index, index) for index in range(len(jobs))]
    if len(run["jobs"][0]) > 5:
        for job, (*_, arrival, departure) in zip(jobs, run["jobs"], strict=True):
            job.arrival, job.duration = arrival, departure - arrival
        events = sorted((time, i) for i, row in enumerate(run["jobs"]) for time in row[5:])
    baseline = baselines_of("cluster-v0")[NAMES[policy]]
    rig = Rig(nodes, jobs, Rules(rejects=True, **baseline.method))
    placer = baseline.build(SimpleNamespace(choice_shape=(0,), simulator=rig.simulator), None)
    cluster = rig.cluster
    while not rig.head["finished"]:
        job = rig.offered
        if before := events.index((jobs[job].arrival, job)):
            allocated = rig.head["gpu"] - rig.head["gpu_free"]
            assert allocated == expected["allocated_after_event"][before - 1]
            fragmented = rig.head["fragments"] / cluster.typical.total
            assert fragmented == pytest.approx(expected["frag_after_event"][before - 1], abs=0.006)
        node = placer.choose(SLOT, None)[0]
        assert order[node] == expected["node"][job], f"job {job}"
        shape = cluster.shapes[cluster.jobs[job]["shape"]]
        typical = cluster.typical._replace(fitting=cluster.typical.fitting.astype(np.int64))
        device = device_by_rule(rig.head, typical, cluster.nodes[node], shape)
        bits = device_bits(cluster.nodes[node], shape, device)
        if "devices" in expected:  # The runs with departures do not list them.
            assert bits == sum(1 << device for device in expected["devices"][job]), f"job {job}"
        rig.decide(node)
    placed = cluster.jobs["node"][: len(jobs)]
    assert np.where(placed < 0, -1, order[placed]).tolist() == expected["node"]


@pytest.mark.parametrize("name", TRACES)
def test_typical_jobs(name):
    trace = read_trace(shared_file("cluster", "data", f"openb_pod_list_{name}.csv"))
    counts = typical_counts(trace.requests, trace.counts)
    kinds = trace.requests[counts > 0][["cpu", "share", "devices", "models"]].drop_duplicates()
    found = {"jobs": len(trace), "groups_kept": len(kinds), "jobs_kept": counts.sum()}
    assert found == reference("cluster")["typical_counts"][name]


@pytest.mark.parametrize("name", TRACES)
@pytest.mark.slow
def test_published_allocation_on_1213_nodes(name):
    evaluation = rackgym.evaluate(
        "cluster-fill-v0",
        list(NAMES.values()),
        episodes=10,
        trace=shared_file("cluster", "data", f"openb_pod_list_{name}.csv"),
        nodes=shared_file("cluster", "data", "openb_node_list_gpu_node.csv"),
    )
    for policy, published in reference("cluster")["published"][name].items():
        tolerance = max(0.2, 1.5 * published["allocation_sd_at_130"])
        expected = pytest.approx(published["allocation_mean"]["130"], abs=tolerance)
        assert evaluation.estimate(NAMES[policy]).mean == expected, policy
