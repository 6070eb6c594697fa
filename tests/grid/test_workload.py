"""The datacenter, the draws of an episode, and scenario files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.task import GridTask
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.scenario import Scenario, read_scenario
from rackgym.sim.grid.shapes import load_shape, pv_shape
from rackgym.sim.grid.workload import NEVER, draw_events
from rackgym.sim.physics.profiles import LADDER, measured_profiles, nearest_rung
from tests.support import ROOT, played, shared_file

SMALL = {"name": "Llama-3.1-8B", "replicas": 1}


def uncontrolled(models=(SMALL,), **values):
    """The tables of an episode in which no batch size changes."""
    scenario = Scenario(models=models, **{"base_kw_per_phase": 0} | values)
    task = GridTask(GridOptions(control_period_s=86_400), record=True, scenario=scenario)
    task.reset(0, Episode("evaluate", 0, 0))
    task.act(0, None)
    return Report(task).tables() | {"results": task.results(0), "task": task}


@pytest.mark.parametrize(("replicas", "servers"), [(1, [1, 0, 0]), (9, [1, 1, 0]), (32, [2, 1, 1])])
def test_whole_servers_are_dealt_to_the_phases(replicas, servers):
    found = uncontrolled([SMALL | {"replicas": replicas}], noise=False, duration_s=1)
    phases_kw = found["series"].loc[0, ["power_a_kw", "power_b_kw", "power_c_kw"]]
    assert list(phases_kw) == pytest.approx([8 * 0.6674 * count for count in servers])
    per_replica = 771.252 + 9383.47 / (1 + np.exp(-0.924915 * (7 - 6.15385)))
    assert found["results"]["tokens_per_s"] == pytest.approx(8 * sum(servers) * per_replica)


def test_noise_has_the_measured_spread():
    found = uncontrolled([SMALL | {"replicas": 96}])
    power_kw, latency_s = found["series"]["power_a_kw"], found["models"]["latency_s"]
    assert power_kw.mean() == pytest.approx(32 * 0.6674, rel=0.005)
    assert power_kw.std() == pytest.approx(2 * 8 * 0.045, rel=0.05)
    assert latency_s.mean() == pytest.approx(0.0172, rel=0.005)
    assert latency_s.std() == pytest.approx(0.006 / 96**0.5, rel=0.05)
    assert abs(power_kw.corr(found["series"]["power_b_kw"])) < 0.06


def test_training_draws_253_w_a_gpu_while_it_runs():
    job = {"gpus": 1000, "start_s": 100, "duration_s": 3000}
    extra_kw = (uncontrolled(training=job)["series"] - uncontrolled()["series"])["power_kw"]
    assert np.flatnonzero(extra_kw).tolist() == list(range(100, 3101))
    assert extra_kw[100:3101].mean() == pytest.approx(253, rel=0.01)
    assert extra_kw[100] == pytest.approx(50 * 400 / 334.45)


def test_model_without_replicas_neither_serves_nor_misses_deadlines():
    late = {"name": "Llama-3.1-405B", "replicas": 3, "initial_batch": 512}
    ramp = {"start_s": 10, "duration_s": 0, "to_share": 0}
    found = uncontrolled([late], ramp=ramp, noise=False, duration_s=20)
    assert found["models"]["replicas"].tolist() == [3] * 10 + [0] * 10
    assert found["series"].loc[10:, ["power_kw", "tokens_per_s"]].eq(0).all(axis=None)
    assert found["results"]["slo_miss_pct"] == 100
    observation = found["task"].observe(np.array([0]))
    assert all(np.isfinite(part).all() for part in observation.values())


@pytest.mark.parametrize("name", measured_profiles())
def test_sizes_off_the_ladder_lie_between_their_neighbours(name):
    low, middle, high = (measured_profiles()[name].at(batch) for batch in (64, 96, 128))
    for field in ("gpu_power_w", "latency_s", "tokens_per_s"):
        assert getattr(low, field) < getattr(middle, field) < getattr(high, field)


@given(st.integers(1, 4096))
def test_nearest_rung_is_nearest_in_batch_size(batch):
    for size in (batch, 12, 96, 384):
        assert nearest_rung(np.log2(size)) == np.abs(np.subtract(LADDER, size)).argmin()


def test_built_in_shapes_are_never_negative():
    times_s = np.arange(3600)
    shapes = [pv_shape(n, times_s) for n in range(3)] + [load_shape(n, times_s) for n in range(5)]
    assert all(0 < shape.min() < shape.max() < 1.4 for shape in shapes)


def test_own_shape_is_spread_over_the_scenario():
    def voltage(time_s, **load):
        tables = uncontrolled(loads=[{"bus": 680} | load], noise=False, duration_s=10)
        return tables["voltages"]["680.1"][time_s]

    rising = voltage(5, peak_kw_per_phase=400, shape=[0, 1])
    assert rising == pytest.approx(voltage(0, peak_kw_per_phase=200, shape=[1]), abs=1e-5)
    assert rising < voltage(0, peak_kw_per_phase=400, shape=[0, 1]) - 0.005


@given(st.integers(0, 10**6))
def test_random_hours_stay_within_their_ranges(seed):
    events = draw_events(read_scenario("random-hour"), np.random.default_rng(seed))
    start_s, end_s = events.training
    assert 0 <= start_s <= start_s + 500 <= end_s <= min(start_s + 1200, 3600)
    assert 2040 <= events.training_gpus <= 2400
    assert set(events.initial_batches) <= {32, 64, 128}
    assert all(150 <= peak <= 600 for peak in events.peaks_kw)
    ((ramp, share),) = set(events.ramps)
    if ramp != NEVER:
        assert 0.5 <= share <= 0.85
        assert 500 <= ramp.start_s <= ramp.end_s - 300 <= 2700 + 1e-9
        assert ramp.end_s <= start_s - 800 + 1e-9 or ramp.start_s >= end_s


def sags_at_batch_8(scenario):
    task = GridTask(GridOptions(control_period_s=3600), 24, scenario=scenario)
    for slot in task.all_slots:
        task.reset(slot, Episode("train", 0, int(slot)))
    task.step(task.all_slots, np.zeros((24, 5), int))
    return task.simulator.state.heads["under_pu_s"]


def test_screen_keeps_exactly_the_hours_that_batch_8_can_hold():
    scenario = read_scenario("random-hour")
    scenario = scenario.replace(models=[m.replace(initial_batch=8) for m in scenario.models])
    screened, unscreened = map(sags_at_batch_8, (scenario, scenario.replace(screen=False)))
    assert screened.max() < 1 < unscreened.max()
    np.testing.assert_equal(screened[unscreened < 1], unscreened[unscreened < 1])


def test_screen_gives_up_with_advice():
    with pytest.raises(UserError, match=r"in 100 draws.*lower load_scale"):
        played("grid-v0", "none", source_pu=0.9)


@pytest.mark.parametrize("policy", ["none", "ofo", "random"])
def test_power_flow_that_diverges_is_reported(policy, tmp_path):
    path = tmp_path / "surge.toml"
    path.write_text(
        "datacenter_bus = 634\nbase_kw_per_phase = 10\n"
        "training = { gpus = 60000, start_s = 7, duration_s = 9, constant_w_per_gpu = 300 }\n"
        "models = [{ name = 'Llama-3.1-8B', replicas = 1 }]"
    )
    with pytest.raises(UserError, match="did not converge at 7 s"):
        played("grid-v0", policy, scenario=path)


def test_own_profile_is_fitted_and_noise_can_be_off():
    path = ROOT / "examples" / "grid_own_models.toml"
    task = played("grid-v0", "ofo", 2, scenario=path)
    assert task.results(0) == task.results(1)
    assert task.results(0)["batch_changes"] > 0
    measured, fitted = read_scenario(path).models[0].profile, task.view(0).models[0]
    assert list(fitted.tokens_per_s.values()) == pytest.approx(measured.tokens_per_s, rel=0.05)
    replica_w = measured.gpus_per_replica * np.array(measured.gpu_power_w)
    assert list(fitted.fitted_power_w.values()) == pytest.approx(replica_w, rel=0.05)


@pytest.mark.parametrize("nodes", [34, 123])
def test_example_scenarios_need_control_and_answer_to_it(nodes):
    pytest.importorskip("opendssdirect")
    options = {
        "feeder": shared_file("grid", f"data/feeders/datacenter/ieee{nodes}/IEEE{nodes}Bus.dss"),
        "scenario": ROOT / "examples" / f"grid_ieee{nodes}.toml",
    }
    none, ofo = (played("grid-v0", name, **options).results(0) for name in ("none", "ofo-tuned"))
    assert ofo["violation_pu_s"] < none["violation_pu_s"] / 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noize = false", "did you mean 'noise'"),
        ("duration_s = 1e9", "duration_s"),
        ("datacenter_bus = 611", "bus 611 of ieee13 lacks a phase"),
        ("datacenter_bus = 'x'", "ieee13 has no bus 'x'"),
        ("pv = [{ bus = 675, peak_kw_per_phse = 1 }]", "pv.0.peak_kw_per_phse"),
        ("unmonitored = [999]", "no bus '999'"),
        ("taps = { reg9 = 1 }", "unknown transformer 'reg9'"),
        ("taps = { reg1a = 1.05 }", "taps.reg1a"),
        ("ramp = { duration_s = [9, 3], to_share = 1 }", r"ramp.duration_s.*\[low, high\]"),
        ("pv = [{ bus = 675, peak_kw_per_phase = 1, shape = 3 }]", "shapes of pv are 0 to 2"),
        ("pv = [{ bus = 675, peak_kw = 1 }]", "pv.0.peak_kw"),
        ("[[models]]\nname = 'Llama-3.1-8b'\nreplicas = 1", "did you mean 'Llama-3.1-8B'"),
        ("[[models]]\nname = 'Llama-3.1-70B'\nreplicas = 1", "same name"),
        ("= 3", "line 1"),
    ],
)
def test_mistakes_in_a_scenario_are_named(tmp_path, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(f"{text}\n[[models]]\nname = 'Llama-3.1-70B'\nreplicas = 1")
    with pytest.raises(UserError, match=message):
        make_task("grid-v0", {"scenario": path})


@pytest.mark.parametrize(
    ("option", "value", "meant"),
    [("scenario", "fixed_hour", "fixed-hour"), ("feeder", "ieee-13", "ieee13")],
)
def test_misspelt_names_get_a_suggestion(option, value, meant):
    with pytest.raises(UserError, match=f"did you mean '{meant}'"):
        make_task("grid-v0", {option: value})
