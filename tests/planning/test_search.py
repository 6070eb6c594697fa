"""Which values a plan tries, on invented outcomes."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackgym import UserError
from rackgym.envs.planning import node_counts, steps
from rackgym.evaluation.statistics import Estimate
from rackgym.planning.search import cheapest_that_meets, first_that_meets
from rackgym.planning.targets import Target
from rackgym.planning.trials import Trial

TARGET = Target.parse("wait<=100")


def search(waits, may_skip=True):
    def attempt(value):
        outcome = "met" if waits[value] <= 100 else "missed"
        return Trial(value, outcome, {"wait": Estimate(waits[value], math.nan, math.nan)})

    chosen, trials = first_that_meets(range(len(waits)), attempt, [TARGET], may_skip)
    return chosen and chosen.value, [trial.value for trial in trials]


@given(st.lists(st.integers(90, 1000), min_size=1, max_size=300))
def test_misses_in_any_order_hide_no_answer(waits):
    assert search(waits)[0] == next((at for at, wait in enumerate(waits) if wait <= 100), None)


@pytest.mark.parametrize("edge", [5, 20, 21, 333, 999])
def test_only_stretches_that_miss_tenfold_at_both_ends_are_skipped(edge):
    waits = [10**6] * edge + [100] + [101] * (999 - edge)
    answer, tried = search(waits)
    assert answer == edge
    assert set(range(min(edge, 20))) <= set(tried)
    assert len(tried) < 160
    assert search(waits, may_skip=False)[1][: edge + 1] == list(range(edge + 1))


def test_the_cheapest_is_followed_downhill_past_the_listed_values():
    def attempt(value):
        cost = Estimate(abs(value - 37), math.nan, math.nan)
        return Trial(value, "met" if value >= 40 else "missed", {"cost": cost})

    chosen, _ = cheapest_that_meets([1, 32, 64], attempt, "cost", lambda at: [at - 1, at + 1])
    assert chosen.value == 40


def test_targets():
    assert Target.parse(" a_s >= -1.5e2 ") == ("a_s", False, -150)
    assert not TARGET.allows(math.nan)
    assert Target.parse("a>=1").bad_end(Estimate(2, 1, 3)) == 1
    assert TARGET.is_out_of_reach(Estimate(121, 111, 131))
    assert not TARGET.is_out_of_reach(Estimate(119, 109, 129))
    for text in ("wait", "wait<100", "wait<=nan", "wait<=1e999", "wait<=10m", "<=1", "a<=1,000"):
        with pytest.raises(UserError, match="METRIC<=NUMBER"):
            Target.parse(text)


def test_ranges_of_values():
    assert steps(0.3, 0.1, 0.1) == [0.3, 0.2, 0.1]
    assert node_counts(998, 1025) == [998, 999, 1000, 1010, 1020, 1025]
