"""`+search` in pipeline-v0: valid schedules, never behind a start, and blind to the noise."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from rackgym.agents.baselines.pipeline import greedy
from rackgym.agents.contender import resolve
from rackgym.sim.pipeline.ops import LLM, OP, PART_OF, F
from tests.agents.test_search import NOISY, twins
from tests.support import played

SEARCH = "random+search(budget=300000)"
SMALL = {"pp_size": 3, "num_microbatches": 6}


@pytest.fixture(autouse=True)
def quick_tuning(monkeypatch):
    monkeypatch.setattr(greedy, "_ROUNDS", ((1, 10_000), (4, 10_000)))
    monkeypatch.setattr(greedy, "_TUNED", {})


def makespans(task):
    return task.simulator.state.heads["now"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reorder": False, "latency": 0.2},
        {"vpp_size": 2, "include_generator": True, "llm_spread": 0.3},
        {"num_microbatches": 7, "memory_cap": 3.5, "encoder_spread": 0.3},
        {"include_encoder": False, "llm_spread": 0.5, "latency": 0.1},
        {"include_encoder": False, "llm_spread": 0.5, "vpp_size": 2},
        {"encoder_memory": 0, "durations": "VF=0,VB=6"},
        {"pp_size": 1, "num_microbatches": 1},
    ],
    ids=str,
)
def test_search_finds_a_whole_schedule_within_the_cap_and_no_slower_than_a_baseline(options):
    options = SMALL | options
    task = played("pipeline-v0", SEARCH, 3, **options)
    rivals = [played("pipeline-v0", name, 3, **options) for name in ("greedy", "best-named")]
    for slot in range(3):
        assert task.results(slot)["excess_memory"] == 0
        for rival in rivals:
            is_fair = not rival.results(slot)["excess_memory"]
            assert makespans(task)[slot] <= makespans(rival)[slot] * (1 + 1e-9) or not is_fair
        ops = task.simulator.timeline(slot).schedule.ops
        _, counts = np.unique(ops[["kind", "stage"]], return_counts=True)
        assert len(np.unique(ops[list(OP.names[1:])])) == len(ops)
        assert set(counts) == {options["num_microbatches"]}
        for microbatch in range(options["num_microbatches"]):
            outer = (ops["microbatch"] == microbatch) & (PART_OF[ops["kind"]] != LLM)
            assert (
                len(set(ops["rank"][outer])) <= 1
                or not task.simulator.timeline(slot).schedule.spreads_a_part()
            )
        if options.get("reorder") is False:
            assert_equal(ops["microbatch"][ops["kind"] == F], [*range(6)] * 3)


def test_search_gains_on_its_starts():
    found, start = (
        makespans(played("pipeline-v0", name, 3, **SMALL)) for name in (SEARCH, "greedy")
    )
    assert (found < start).all()


def test_search_does_not_depend_on_the_true_noise():
    task = twins("pipeline-v0", NOISY | SMALL)
    policy = resolve("pipeline-v0", SEARCH).build(task)
    assert_equal(policy.best_for(0).ops, policy.best_for(1).ops)
    policy.play(task.all_slots)
    assert len(set(makespans(task))) == 2
