import numpy as np
import pytest
from scipy import stats

from rackgym.evaluation.statistics import compare, summarise
from rackgym.sim.core.metrics import Metric

WAIT = Metric("wait", "", "lower")
LOAD = np.random.default_rng(0).lognormal(4, 1, (1, 20))


def test_paired_interval_is_students():
    ours = LOAD + np.random.default_rng(1).normal(-1, 1, LOAD.shape)
    comparison = compare(ours, LOAD, WAIT, "other")
    expected = stats.ttest_rel(ours[0], LOAD[0]).confidence_interval()
    assert comparison.difference[1:] == pytest.approx(expected)
    assert comparison.ratio.mean == pytest.approx(ours.mean() / LOAD.mean())
    assert (comparison.verdict, compare(LOAD, ours, WAIT, "").verdict) == ("better", "worse")


def test_equal_policies_are_told_apart_one_time_in_twenty():
    draw = np.random.default_rng(1)
    pairs = [LOAD + draw.normal(0, 1, (2, 1, 20)) for _ in range(1000)]
    assert 30 <= sum(compare(*pair, WAIT, "").verdict != "unclear" for pair in pairs) <= 70


def test_no_verdict_without_evidence():
    assert compare(LOAD * (1 - 1e-14), LOAD, WAIT, "").verdict == "same"
    assert compare(LOAD[:, :1] / 2, LOAD[:, :1], WAIT, "").verdict == "unclear"


def test_geometric_metrics_compare_as_ratios():
    score = Metric("score", "", "lower", geometric=True)
    assert summarise(LOAD, score).mean == pytest.approx(stats.gmean(LOAD[0]))
    assert compare(LOAD / 4, LOAD, score, "").ratio == pytest.approx((0.25, 0.25, 0.25))


def test_training_seeds_widen_the_interval():
    gains = np.array([[-3.0], [-2.0], [0.5]])
    expected = stats.ttest_1samp(gains[:, 0], 0).confidence_interval()
    assert compare(LOAD + gains, LOAD, WAIT, "").difference[1:] == pytest.approx(expected)


def test_the_rivals_training_seeds_count_too():
    ours, theirs = np.array([[-3.0], [-2.0]]), np.array([[-3.0], [-2.0], [0.5]])
    alone = stats.ttest_1samp(-theirs[:, 0], 0).confidence_interval()
    assert compare(LOAD, LOAD + theirs, WAIT, "").difference[1:] == pytest.approx(alone)
    welch = stats.ttest_ind(ours[:, 0], theirs[:, 0], equal_var=False).confidence_interval()
    assert compare(LOAD + ours, LOAD + theirs, WAIT, "").difference[1:] == pytest.approx(welch)


def test_undefined_episodes_are_left_out():
    assert summarise(np.array([[1.0, np.nan, 3.0]]), WAIT).mean == 2
