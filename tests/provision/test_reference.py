"""Against the results of the StreamWise simulator."""

import pytest

from rackgym.sim.provision.embedded import embedded_catalog, embedded_workflows
from tests.provision.rig import ENV, begun, rows
from tests.support import played, reference

PEER_NAMES = {
    **{name: name for name in ("time_s", "first_s", "ttff_s", "tbf_s")},
    **{"used_cost_usd": "cost_used", "cost_usd": "cost_billed"},
}


def cases(*allocators):
    found = [c for c in reference("provision")["allocators"] if c["allocator"] in allocators]
    assert found
    return found


def solved(policy, case):
    return played(ENV, policy, **{key: case[key] for key in ("workflow", "budget", "objective")})


def test_podcast_start_has_the_published_figures():
    figures = begun(workflow="podcast", budget="A100=16").measure(0)
    expected = {"time_s": 11389.740261, "first_s": 116.674649, "cost_usd": 54.164543}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_embedded_figures_are_the_published_ones():
    published, catalog = reference("provision"), embedded_catalog()
    assert {name: gpu.model_dump() for name, gpu in catalog.gpus.items()} == published["gpus"]
    for name, entries in published["profiles"].items():
        for gpu, columns in entries.items():
            for column, values in columns.items():
                assert getattr(catalog.profile(name, gpu), column) == pytest.approx(values, 1e-10)
    assert list(embedded_workflows()) == list(published["workflows"])
    for name, workflow in published["workflows"].items():
        own = embedded_workflows()[name]
        assert own.playback_s == workflow["playback_s"]
        assert own.frames_after_first == workflow["frames_after_first"]
        for stage, expected in zip(own.stages, workflow["stages"], strict=True):
            fixed = stage.model_dump(exclude={"parts"})
            assert fixed == {key: expected[key] for key in fixed}
            for part, values in zip(stage.parts, expected["parts"], strict=True):
                assert part.model_dump(exclude_none=True) == pytest.approx(values)


def test_evaluations():
    published = reference("provision")
    for case in published["evaluations"] + published["allocators"]:
        task = begun(workflow=case["workflow"], budget=case["budget"])
        task.act(0, case["allocation"])
        figures, close = task.measure(0), {"rel": case.get("rel_tol", 1e-6)}
        for name, peer_name in PEER_NAMES.items():
            assert figures[name] == pytest.approx(case["peer"][peer_name], **close)
        stages = [stage.name for stage in task.view(0).workflow.stages]
        times_s = dict(zip(stages, task.simulator.plan(0).stages["time_s"], strict=True))
        assert times_s == pytest.approx(case["peer"]["stage_time_s"], **close)
        if "allocator" not in case:
            assert figures["energy_j"] == pytest.approx(case["own"]["energy_corrected_j"], **close)


def test_greedy_gives_the_published_allocations():
    for case in cases("greedy"):
        task = solved(f"greedy(allow_removal={case['remove']},allow_merging={case['merge']})", case)
        assert rows(task.simulator.allocation(0)) == rows(case["allocation"]), case["budget"]
        if "energy" not in case["objective"]:
            assert task.simulator.state.heads["moves"][0] == case["moves"]


@pytest.mark.parametrize("name", ["naive", "hexgen"])
def test_other_allocators_give_the_published_allocations(name):
    for case in cases(name):
        assert rows(solved(name, case).simulator.allocation(0)) == rows(case["allocation"])


def test_marginal_and_anneal_reach_the_known_scores():
    known = [c for c in cases("greedy") if c.get("own") and "energy" not in c["objective"]]
    assert len(known) > 10
    for case in known:
        marginal, anneal = (solved(p, case).measure(0)["score"] for p in ("marginal", "anneal"))
        assert marginal == pytest.approx(case["own"]["marginal_score"])
        assert anneal == pytest.approx(case["own"]["best_known_score"], rel=0.03)
