"""The simulator against the BigMac simulator, the zero-bubble schedulers, PyTorch and CP-SAT."""

import hashlib

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline.documents import describe_comparison, describe_timeline
from rackgym.sim.pipeline.study import Setup, compare, simulate
from tests.support import reference

NO_NOISE = {kind: {"variance": 0} for kind in ("VF", "VB", "GF", "GB")}
SIZES = ("pp_size", "vpp_size", "num_microbatches", "ve_forward_limit")


def described(request):
    fields = {name: value for name, value in request.items() if name != "scheduler"}
    timeline = simulate(request.get("scheduler", "UnifiedBigMacVPP"), Setup.parse(fields))
    return timeline, describe_timeline(timeline)


def order_of(description):
    ranks = [[] for _ in range(description["metadata"]["pp_size"])]
    for op in description["ops"]:
        chunk = f".{op['chunk_id'] or 0}" * (op["op_type"] in ("F", "B"))
        ranks[op["rank"]].append(f"{op['op_type']}{op['microbatch_id']}{chunk}")
    return [" ".join(ops) for ops in ranks]


def test_orders_and_peaks_match_in_every_case_and_times_in_those_without_noise():
    timed = 0
    for case in reference("pipeline")["simulate"]:
        (timeline, found), expected = described(case["request"]), case["expect"]
        summary, order = found["summary"], order_of(found)
        assert order == expected.get("order", order), case["request"]
        digest = hashlib.sha256("\n".join(order).encode()).hexdigest()[:16]
        assert digest == expected["order_sha256_16"], case["request"]
        assert summary["peak_live"] == expected["peak_live"]
        assert found["metadata"]["op_count"] == expected["op_count"]
        if not any(timeline.work.costs.specs[kind].variance for kind in summary["op_type_time"]):
            timed += 1
            for name in ("makespan", "total_wait_time"):
                assert summary[name] == pytest.approx(expected[name], abs=1e-6)
            compute = list(summary["rank_compute_time"].values())
            assert compute == pytest.approx(expected["rank_compute_time"], abs=1e-6)
    assert timed > 40


def test_weighted_cases():
    for case in reference("pipeline")["weighted"]:
        request = {name: case[name] for name in ("scheduler", "weights", *SIZES)}
        summary = described(request | {"duration_specs": NO_NOISE})[1]["summary"]
        found = {name: summary[name] for name in case["expect"]}
        assert found == pytest.approx(case["expect"], abs=1e-6), case["scheduler"]


def test_comparisons_without_noise():
    cases = [case for case in reference("pipeline")["compare"] if case["zero_variance"]]
    assert len(cases) == 7
    for case in cases:
        request, workload = case["request"], case["request"]["workload"]
        setup = Setup(duration_specs=request["duration_specs"], **{n: workload[n] for n in SIZES})
        parts = {name: workload[name] for name in ("include_encoder", "include_generator")}
        comparison = compare(request["scheduler_a"], request["scheduler_b"], setup, **parts)
        found = describe_comparison(comparison)["comparison"]
        for name in ("makespan_a", "makespan_b", "makespan_delta", "speedup_a_over_b"):
            assert found[name] == pytest.approx(case["expect"][name], abs=1e-6), request


def test_zero_bubble_cases():
    for case in reference("pipeline")["zero_bubble"]:
        backward = case["i"] + case["w"]
        setup = Setup(
            pp_size=case["p"],
            num_microbatches=case["m"],
            duration_specs={"F": {"mean": case["f"]}, "B": {"mean": backward}},
            weight_grad_share=case["w"] / backward,
        )
        both = compare("ZB-H1", "ZB-V", setup)
        assert both.b.makespan == pytest.approx(case["results"]["ZB-V"]["makespan"])
        for timeline, name in ((both.a, "ZB-H1"), (both.b, "torch ZBVZeroBubble")):
            expected, edges = case["results"][name], timeline.schedule.rank_starts
            spans = timeline.ends[edges[1:] - 1] - timeline.starts[edges[:-1]]
            assert timeline.makespan == pytest.approx(expected["makespan"])
            assert spans.max() == pytest.approx(expected["longest_rank_span"])
            peaks = [held.max() for _, held in timeline.memory()]
            assert peaks == expected["peak_stage_activations"]


def test_cap_bound_and_bigmac_on_the_solved_instances():
    for case in reference("pipeline")["optimum"]:
        specs = {kind: {"mean": case[kind.lower()], "variance": 0} for kind in ("VF", "VB")}
        setup = Setup(duration_specs=specs, weights={"encoder": case["weights"]})
        timeline = simulate("BigMac", setup)
        found = timeline.makespan, timeline.peak_memory, timeline.lower_bound
        assert found == pytest.approx((case["bigmac"], case["cap"], case["lower_bound"]))


def test_env_instances_have_the_published_mean_bound():
    """71.3 over 100 instances, whose standard error is about 0.35."""
    task, bounds = make_task("pipeline-v0", {}), []
    for number in range(2000):
        task.reset(0, Episode("train", 0, number))
        bounds.append(task.simulator.state.heads[0]["lower_bound"])
    assert np.mean(bounds) == pytest.approx(71.3, abs=1.0)
