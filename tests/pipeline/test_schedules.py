"""Properties of the named schedules, their timing, and comparisons."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rackgym.sim.core.errors import UserError
from rackgym.sim.pipeline.documents import describe_schedulers, describe_timeline, trace
from rackgym.sim.pipeline.named import SCHEDULERS
from rackgym.sim.pipeline.ops import B, F
from rackgym.sim.pipeline.schedule import DeadlockError, Schedule
from rackgym.sim.pipeline.study import Setup, compare, monte_carlo, monte_carlo_comparison, simulate
from tests.pipeline import plain

NO_NOISE = {kind: {"variance": 0} for kind in ("VF", "VB", "GF", "GB")}
NOISY = {kind: {"variance": 0.3} for kind in ("F", "B", "VF", "VB", "GF", "GB")}


def exact(p, v, m, limit=3, **more):
    sizes = {"pp_size": p, "vpp_size": v, "num_microbatches": m, "ve_forward_limit": limit}
    return Setup(**sizes, **{"duration_specs": NO_NOISE} | more)


@st.composite
def noisy_setups(draw, least_ranks=1):
    p, v, groups, limit = (draw(st.integers(low, 4)) for low in (least_ranks, 1, 1, 1))
    seed = draw(st.integers(0, 2**32))
    weights = np.random.default_rng(seed).lognormal(0, 0.7, (3, groups * p)).tolist()
    return exact(
        *(p, v, groups * p, limit),
        seed=seed,
        duration_specs=NOISY,
        weights=dict(zip(("llm", "encoder", "generator"), weights, strict=True)),
        latency=draw(st.sampled_from([0, 0.3])),
        weight_grad_share=draw(st.sampled_from([0, 0.4, 1])),
    )


def llm_ops(timeline):
    return [op for op in plain.listed(timeline.schedule) if op[1] in ("F", "B")]


@pytest.mark.parametrize("p", [1, 2, 3, 4, 6])
def test_closed_forms_over_a_grid_of_shapes(p):
    for v, n in itertools.product((1, 2, 3), (1, 2, 4)):
        m, ranks = n * p, range(p)
        plain_depth = [min(m, p - r) for r in ranks]
        deep = [min(m * v, p * (v - 1) + 2 * (p - 1 - r) + 1) for r in ranks]
        families = (
            ("Schedule1F1B", "Sandwich", "BigMac", 1, plain_depth),
            ("VPP1F1BSchedule", "SandwichVPP", "BigMacVPP", v, deep),
        )
        for bare, sandwich, nested, chunks, depth in families:
            length = (m * chunks + p - 1) * 3
            llm = simulate(bare, exact(p, v, m))
            assert llm.makespan == llm.lower_bound == length
            assert llm.bubble == pytest.approx((p - 1) / (m * chunks + p - 1))
            assert llm.peak_live()["llm"] == depth
            around = simulate(sandwich, exact(p, v, m))
            assert around.makespan == pytest.approx(length + 1.7 * n)
            assert around.peak_live() == {"llm": depth, "encoder": [n] * p, "generator": [0] * p}
            for limit in (1, 2, 3, 4):
                within = simulate(nested, exact(p, v, m, limit))
                assert max(within.peak_live()["encoder"]) <= limit
                assert np.less_equal(within.peak_live()["llm"], depth).all()
                assert within.makespan >= around.makespan - 1e-9
                if limit >= 3:
                    assert within.makespan == pytest.approx(around.makespan)
                    assert llm_ops(within) == llm_ops(llm)
        for limit in (1, 2, 3, 4):
            live = simulate("UnifiedBigMacVPP", exact(p, v, m, limit)).peak_live()
            assert all(live["llm"][r] <= min(m * v, p * v + 2 * (p - 1 - r) + 1) for r in ranks)
            assert (max(live["encoder"]) <= limit, live["generator"]) == (True, [1] * p)
        gpipe = simulate("GPipe", exact(p, v, m))
        assert (gpipe.makespan, gpipe.peak_live()["llm"]) == ((m + p - 1) * 3, [m] * p)
        for name, total in (("DistTrainEncoder1F1B", p + 1), ("DistTrain1F1B", p + 2)):
            live = simulate(name, exact(p, v, m)).peak_live()
            assert live["llm"][1 : p + 1] == [min(m, total - 1 - r) for r in ranks]
            assert live["encoder"][0] == min(m, total)


@pytest.mark.parametrize(
    ("name", "makespans"),
    [
        ("BigMac", (181.6, 118.6, 118.6)),
        ("BigMacVPP", (277.6, 227.6, 214.6)),
        ("UnifiedBigMacVPP", (288, 243, 225)),
    ],
)
def test_a_low_encoder_limit_costs_time(name, makespans):
    found = [simulate(name, exact(4, 2, 32, limit)).makespan for limit in (1, 2, 3)]
    assert found == pytest.approx(makespans)


@given(st.integers(1, 8), st.integers(0, 9))
def test_zero_bubble_formulas(p, extra):
    m = 2 * p + extra
    equal = compare("ZB-H1", "ZB-V", exact(p, 2, m))
    assert equal.b.makespan == pytest.approx(3 * m + (p - 1) / 2)
    assert equal.a.peak_memory == equal.b.peak_memory == p
    uneven = simulate("ZB-H1", exact(p, 2, m, weight_grad_share=0.4))
    assert uneven.makespan == pytest.approx(3 * m + (p - 1) * (1 + 1.2 - 0.8))


@given(noisy_setups())
def test_every_op_starts_as_early_as_it_can_and_no_makespan_is_below_the_bound(setup):
    for name, scheduler in SCHEDULERS.items():
        if not scheduler.refusal(setup):
            timeline = simulate(name, setup)
            assert timeline.starts == pytest.approx(plain.earliest_starts(timeline)), name
            assert timeline.makespan >= timeline.lower_bound - 1e-9, name
            assert timeline.peak_memory == pytest.approx(plain.peak_memory(timeline, setup.pp_size))


@given(noisy_setups(least_ranks=3), st.sampled_from(list(SCHEDULERS.values())))
def test_swapping_only_swaps_the_results_and_both_sides_do_equal_work(setup, a):
    parts = {"include_encoder": a.include_encoder, "include_generator": a.include_generator}
    for b in SCHEDULERS.values():
        if all(getattr(b, n) == parts[n] for n in parts) and not (
            a.refusal(setup) or b.refusal(setup)
        ):
            there, back = (compare(x.name, y.name, setup, **parts) for x, y in ((a, b), (b, a)))
            np.testing.assert_array_equal(there.a.ends, back.b.ends)
            np.testing.assert_array_equal(there.b.ends, back.a.ends)
            assert there.a.schedule.num_ranks == there.b.schedule.num_ranks == setup.pp_size
            work = [
                np.bincount(side.schedule.ops["microbatch"], side.durations)
                for side in (there.a, there.b)
            ]
            assert work[0] == pytest.approx(work[1])


def test_a_stage_costs_its_slices_pro_rata():
    setup = exact(4, 1, 4, duration_specs=NOISY)
    both = compare("Sandwich", "DistTrainEncoder1F1B", setup, include_encoder=True)
    slices, stages = (
        side.durations[(side.schedule.ops["kind"] == F) & (side.schedule.ops["microbatch"] == 2)]
        for side in (both.a, both.b)
    )
    assert stages == pytest.approx(np.repeat(slices / 3, 3).reshape(3, 4).sum(axis=1))


def test_durations_are_clipped_normals_of_the_given_variance():
    specs = {"F": {"mean": 1, "variance": 0.25, "min_value": 0.5}, "B": {"variance": 0.04}}
    timeline = simulate("GPipe", exact(4, 1, 2000, duration_specs=specs))
    forwards, backwards = (timeline.durations[timeline.schedule.ops["kind"] == k] for k in (F, B))
    assert stats.kstest(backwards, stats.norm(2, 0.2).cdf).pvalue > 0.01
    assert (forwards == 0.5).mean() == pytest.approx(stats.norm.cdf(-1), abs=0.015)
    assert forwards.min() == 0.5
    assert abs(np.corrcoef(forwards[:2000], forwards[2000:4000])[0, 1]) < 0.08


def test_monte_carlo_runs_consecutive_seeds():
    setup = exact(1, 1, 4, seed=5, duration_specs={"B": {"variance": 0.04}})
    summary = monte_carlo("GPipe", setup, 4000)
    total = stats.norm(12, 0.4)
    expected = {"mean": 12, "std": 0.4} | {f"p{q}": total.ppf(q / 100) for q in (50, 90, 95, 99)}
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=0.1)
    low, high = sorted(simulate("GPipe", setup.replace(seed=seed)).makespan for seed in (5, 6))
    two = monte_carlo("GPipe", setup, 2)
    assert (two["count"], two["min"], two["max"]) == (2, low, high)
    assert two["std"] == pytest.approx((high - low) / 2)
    paired = monte_carlo_comparison("GPipe", "Schedule1F1B", setup, 20)
    assert paired["makespan_a"]["std"] > 0.1
    assert paired["makespan_delta"]["std"] == pytest.approx(0)


def test_no_seed_draws_anew():
    assert len({simulate("BigMac", Setup(seed=None)).makespan for _ in range(3)}) == 3


def test_deadlock_names_the_blocked_ops():
    first = [(F, 0, 0), (B, 0, 0), (F, 1, 0), (B, 1, 0)]
    second = [(F, 0, 1), (F, 1, 1), (B, 0, 1), (B, 1, 1)]
    message = "B0 on rank 0 waits for B0 on rank 1; F1 on rank 1 waits for F1 on rank 0"
    with pytest.raises(DeadlockError, match=message) as caught:
        simulate(Schedule.from_orders("mine", [first, second]), Setup())
    assert caught.value.blocked == [1, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate("BigMac", exact(4, 1, 10)), "multiple of pp_size, such as 8 or 12"),
        (lambda: simulate("ZB-V", exact(4, 3, 8)), "vpp_size of 2, not 3"),
        (lambda: simulate("bigmac", Setup()), "unknown scheduler"),
        (lambda: compare("GPipe", "BigMac", Setup()), "BigMac is for a model with an encoder"),
        (lambda: compare("DistTrain1F1B", "GPipe", exact(2, 1, 2)), "pp_size of 3 or more"),
        (lambda: Setup.parse({"pp_size": 2.9}), "pp_size"),
        (lambda: Setup.parse({"duration_specs": {"F": {"mean": "nan"}}}), "F.mean"),
        (lambda: Setup.parse({"duration_specs": {"B": {"variance": -1}}}), "B.variance"),
        (lambda: Setup.parse({"duration_specs": {"X": {}}}), "unknown op type 'X'"),
        (lambda: Setup.parse({"weights": {"llm": [1]}}), "1 llm weights for 8 microbatches"),
        (lambda: Setup.parse({"pp_size": 64, "num_microbatches": 4096}), "limit is 262,144"),
        (lambda: monte_carlo("GPipe", Setup(), 0), "trials"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_descriptions_list_each_ops_needs_and_the_kinds_that_occur():
    for scheduler in describe_schedulers():
        timeline = simulate(scheduler["name"], Setup())
        ops = describe_timeline(timeline)["ops"]
        assert {op["op_type"] for op in ops} == set(scheduler["op_types"])
        for number, needed in enumerate(plain.needs(plain.listed(timeline.schedule))):
            previous = [number - 1] if ops[number]["index"] else []
            assert set(ops[number]["deps"]) == {ops[other]["id"] for other in needed + previous}


def test_description_of_a_small_step():
    found = describe_timeline(simulate("DistTrain1F1B", exact(1, 2, 1)), seed=7)
    assert [op["id"] for op in found["ops"][2:4]] == ["r1:i0:F:mb0:cnone", "r1:i1:B:mb0:cnone"]
    assert found["summary"]["rank_wait_time"] == pytest.approx({"0": 4.3, "1": 2.1, "2": 1.8})
    assert found["metadata"]["pipeline_layout"]["generator_stage"] == 2
    assert found["memory"]["1"] == [[0.8, 1], [pytest.approx(5.1), 0]]
    chunked = describe_timeline(simulate("UnifiedBigMacVPP", exact(1, 2, 1)))["ops"]
    labels = "VF0-C0 F0-C0 F0-C1 GF0-C1 GB0-C0 B0-C1 B0-C0 VB0-C0"
    assert [op["label"] for op in chunked] == labels.split()


def test_trace_has_a_slice_for_each_op_without_overlap_and_a_memory_counter():
    timeline = simulate("BigMacVPP", Setup(duration_specs=NOISY))
    description = describe_timeline(timeline)
    events, perfetto = (trace(description, perfetto=each)["traceEvents"] for each in (False, True))
    assert [event["ph"] for event in events[:9]] == ["M"] * 9
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == len(timeline.starts)
    assert [event["ts"] for event in slices] == sorted(event["ts"] for event in slices)
    assert max(e["ts"] + e["dur"] for e in slices) == round(1000 * timeline.makespan)
    for thread in range(1, 5):
        own = sorted((e["ts"], e["dur"]) for e in slices if e["tid"] == thread)
        assert all(a + length <= b for (a, length), (b, _) in itertools.pairwise(own))
    held = [event["args"]["held"] for event in events if event["ph"] == "C"]
    assert (max(held), held[-1]) == (pytest.approx(timeline.peak_memory), 0)
    assert "rank0/F/chunk_b/mb3" in {event["name"] for event in perfetto}


@pytest.mark.parametrize("forward", [0.0004, 3e-7])
def test_a_trace_keeps_the_length_of_short_ops(forward):
    timeline = simulate("Schedule1F1B", Setup(duration_specs={"F": {"mean": forward}}))
    slices = [e for e in trace(describe_timeline(timeline))["traceEvents"] if e["ph"] == "X"]
    lengths_us = sorted(event["dur"] for event in slices)
    assert lengths_us == pytest.approx([1000 * forward] * 32 + [2000] * 32, rel=0.05)
