"""What the kernels leave out changes nothing."""

import numpy as np
import pytest

from rackgym.envs.grid import features, shortlists
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid import screen
from tests.support import ROOT

WORKLOADS = ROOT / "agents" / "recipes" / "workloads"


def begun(name, count, *, record=False, **options):
    options |= {"scenario": WORKLOADS / f"grid_{name}.toml"}
    task = make_task("grid-v0", options, count, record=record)
    for slot in task.all_slots:
        task.reset(slot, Episode("train", 0, int(slot)))
    return task


def play(task, steps):
    shape = (steps, len(task.all_slots), task.choice_shape[0])
    for actions in np.random.default_rng(0).integers(7, size=shape):
        task.step(task.all_slots, actions)


@pytest.mark.parametrize("name", ["uneven_fleet", "own_models"])
def test_features_are_those_of_all_nodes(name, monkeypatch):
    task = begun(name, 6, control_period_s=60)
    play(task, 10)
    found = task.observe(task.all_slots)
    plain = [np.full_like(part, -7) for part in found.values()]
    monkeypatch.setattr(shortlists, "_leaves", lambda band, voltages_pu: True)
    observe = getattr(features.observe, "py_func", features.observe)
    observe(*task.step_kernels().observe.args, task.all_slots, *plain)
    np.testing.assert_equal(list(found.values()), plain)


def test_latencies_that_no_one_sees_count_all_the_same():
    tasks = [begun("uneven_fleet", 1, record=each, control_period_s=30) for each in (False, True)]
    for task in tasks:
        play(task, 40)
    assert tasks[0].results(0) == tasks[1].results(0)
    assert 0 < tasks[0].results(0)["slo_miss_pct"] < 100


@pytest.fixture
def sags(monkeypatch):
    """Of each draw that is screened: with skipped power flows, and without."""
    sag_pu_s, found = screen.sag_pu_s, []

    def both_ways(shared, state, *arguments):
        twin = state._make(array.copy() for array in state)
        plain = sag_pu_s(shared, twin, *arguments[:-1], False)
        found.append((sag_pu_s(shared, state, *arguments), plain))
        return found[-1][0]

    monkeypatch.setattr(screen, "sag_pu_s", both_ways)
    return found


def test_screen_skips_no_tick_that_sags(sags):
    begun("uneven_fleet", 12, load_scale=1.15)
    assert np.count_nonzero(sags) > 10
    np.testing.assert_allclose(*np.transpose(sags), atol=1e-4)


def test_screen_skips_no_collapse_of_an_unmonitored_bus(sags, tmp_path):
    (path := tmp_path / "weak.toml").write_text("""
        duration_s = 160
        screen = true
        band_pu = [0.9, 1.1]
        unmonitored = ["634"]
        base_kw_per_phase = 10
        models = [{ name = "Llama-3.1-8B", replicas = 24 }]
        [[loads]]
        bus = "634"
        peak_kw_per_phase = [1500, 2000]
        shape = [0.8, 1, 0.8]
        min_pu = 0.51
    """)
    task = make_task("grid-v0", {"scenario": path, "source_pu": 1.05})
    for number in range(10):
        task.reset(0, Episode("train", 0, number))
    assert np.isinf(sags).any()
    np.testing.assert_allclose(*np.transpose(sags), atol=1e-4)
