"""The env: its closed loop, reward, features, view and tick-by-tick readings."""

import gymnasium as gym
import numpy as np
import pytest

import rackgym
from rackgym.agents.contender import resolve
from rackgym.envs.grid.features import CANDIDATE_FEATURES
from rackgym.envs.grid.live import readings
from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.task import GridTask
from rackgym.envs.report import Report
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.scenario import Scenario
from rackgym.sim.physics.profiles import measured_profiles
from tests.support import ROOT, played, shared_file


def by_model(task, column):
    return Report(task).tables()["models"][column].to_numpy().reshape(-1, 5)


@pytest.mark.parametrize("policy", ["ofo", "ppo"])
def test_loop_is_closed(policy):
    """On the same noise, power differs by what the batch sizes explain, and voltage follows."""
    idle, active = (played("grid-v0", name, scenario="fixed-hour") for name in ("none", policy))
    batches = by_model(active, "batch")
    assert (by_model(idle, "batch") == 128).all()
    assert (batches != 128).any(axis=1).mean() > 0.5
    expected_kw = 0
    for index, profile in enumerate(measured_profiles().values()):
        extra_w = np.take(profile.gpu_power_w, np.log2(batches[:, index]).astype(int) - 3)
        extra_w -= profile.gpu_power_w[4]
        gpus = by_model(active, "replicas")[:, index] * profile.gpus_per_replica
        expected_kw += gpus * extra_w / 1000
    change = Report(active).tables()["series"] - Report(idle).tables()["series"]
    assert change.loc[0].eq(0).all()
    assert change["power_kw"].std() > 100
    assert (change["power_kw"] - expected_kw).std() < 4  # A size's noise has a spread of its own.
    assert change["power_kw"].corr(change["min_voltage_pu"]) < -0.99
    assert active.results(0)["violation_pu_s"] < idle.results(0)["violation_pu_s"] / 50


def test_pretrained_policy_serves_more_than_ofo_and_beats_tuned_ofo():
    ppo, ofo, tuned = (
        [task.results(slot) for slot in range(12)]
        for task in (played("grid-v0", name, 12) for name in ("ppo", "ofo", "ofo-tuned"))
    )

    def total(rows, metric):
        return sum(row[metric] for row in rows)

    assert total(ppo, "tokens_per_s") > 1.05 * total(ofo, "tokens_per_s")
    assert total(ppo, "slo_miss_pct") < total(ofo, "slo_miss_pct")
    assert total(ppo, "return") > total(tuned, "return") > total(ofo, "return")


def test_general_beats_the_rule_that_it_started_from_and_that_beats_tuned_ofo():
    table = rackgym.evaluate(
        "grid-v0", ["general", "predictive", "ofo-tuned"], episodes=4, scenario="fixed-hour"
    )
    assert table.compare("general", "predictive").verdict == "better"
    assert table.compare("predictive", "ofo-tuned").verdict == "better"
    assert table.against_untrained(table.row("general")).difference == pytest.approx(
        table.compare("general", "predictive").difference
    )


@pytest.mark.parametrize("size", [34, 123])
def test_general_beats_tuned_ofo_on_feeders_that_it_never_saw(size):
    feeder = shared_file(
        "grid", "data", "feeders", "datacenter", f"ieee{size}", f"IEEE{size}Bus.dss"
    )
    options = {"feeder": feeder, "scenario": ROOT / "examples" / f"grid_ieee{size}.toml"}
    table = rackgym.evaluate("grid-v0", ["general", "ofo-tuned"], episodes=3, **options)
    assert table.compare("general", "ofo-tuned").verdict == "better"


@pytest.mark.parametrize("period_s", [1, 7])
def test_return_and_metrics_follow_from_the_ticks(period_s):
    weights = {"token_weight": 2, "violation_weight": 30, "slo_weight": 5, "switching_weight": 0.7}
    options = {"scenario": "fixed-hour", "duration_s": 1200, "control_period_s": period_s}
    task = played("grid-v0", "random", **options, **weights)
    tables, view, batches = Report(task).tables(), task.view(0), by_model(task, "batch")
    voltages = tables["voltages"][view.nodes].to_numpy()
    outside = np.abs(voltages - voltages.clip(0.95, 1.05))
    late = by_model(task, "latency_s") > [0.08, 0.10, 0.12, 0.06, 0.14]
    moves = np.abs(np.diff(np.log2(batches), axis=0))
    each = [[m.tokens_per_s[b] for m, b in zip(view.models, row, strict=True)] for row in batches]
    tokens = (by_model(task, "replicas") * each).sum()
    full = sum(model.replicas * model.tokens_per_s[512] for model in view.models)
    assert outside.any()
    assert late.any()
    assert task.results(0) == pytest.approx(
        {
            "return": 2 * tokens / full - 30 * outside.sum() - 5 * late.sum() - 0.7 * moves.sum(),
            "tokens_per_s": tokens / 1200,
            "violation_pu_s": outside.sum(),
            "violation_time_s": outside.any(axis=1).sum(),
            "slo_miss_pct": 100 * late.mean(),
            "batch_changes": np.count_nonzero(moves),
            "min_voltage_pu": voltages.min(),
            "max_voltage_pu": voltages.max(),
            "illegal_actions": 0,
        }
    )
    assert (np.flatnonzero(moves.any(axis=1)) % period_s == 0).all()
    assert task.steps[0] == -(-1200 // period_s)


def test_control_period_changes_neither_workload_nor_metrics():
    often, seldom = (played("grid-v0", "none", control_period_s=period) for period in (1, 13))
    assert often.results(0) == seldom.results(0)


@pytest.mark.parametrize(("model", "rung"), [(0, 0), (1, 6), (2, 1), (4, 0)])
def test_predicted_voltage_change_is_near_the_true_one(model, rung):
    fleet = [{"name": name, "replicas": 150} for name in measured_profiles()]
    task = GridTask(GridOptions(), scenario=Scenario(models=fleet, noise=False))
    task.reset(0, Episode("train", 0, 0))
    column = list(CANDIDATE_FEATURES).index("voltage_change")
    squashed = task.observe(task.all_slots)["candidates"][0, model, rung, column]
    before = task.view(0).voltages_pu.min()
    task.step(task.all_slots, [[rung if index == model else 4 for index in range(5)]])
    change = task.view(0).voltages_pu.min() - before
    assert 0.003 * squashed / (1 - abs(squashed)) == pytest.approx(change, rel=0.2)


def test_controller_can_take_over_in_mid_episode():
    env = gym.make("grid-v0", scenario="fixed-hour")
    env.reset(seed=0)
    observation, *_ = env.step([1, 2, 3, 2, 1])
    assert rackgym.make_policy("rule", env)(observation).tolist() == [1, 2, 3, 2, 1]


def test_example_policy_beats_no_control():
    example = f"{ROOT / 'examples' / 'grid_policy.py'}:Thermostat"
    own, none = (played("grid-v0", name, scenario="fixed-hour") for name in (example, "none"))
    assert own.results(0)["violation_pu_s"] < none.results(0)["violation_pu_s"] / 20
    assert own.results(0)["return"] > 0 > none.results(0)["return"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [(128, "expected 5 batch sizes"), ([8] * 4, "expected 5"), ([8, 8, 8, 8, 100], "100 is not")],
)
def test_view_policy_with_a_wrong_answer_is_told_so(answer, message):
    class Wrong:
        def decide(self, view):
            return answer

    with pytest.raises(UserError, match=f"episode 0, step 0: .*{message}"):
        played("grid-v0", Wrong, duration_s=5)


def one_server(policy, name="Llama-3.1-8B", batch=128, **values):
    """A minute of one replica, on a feeder whose voltages are all above the band."""
    scenario = Scenario(
        models=[{"name": name, "replicas": 1, "initial_batch": batch}],
        **{"datacenter_bus": 634, "base_kw_per_phase": 5, "source_pu": 1.05, "duration_s": 60},
        **values,
    )
    spec = resolve("grid-v0", policy)
    task = GridTask(GridOptions.parse(spec.method), record=True, scenario=scenario)
    task.reset(0, Episode("evaluate", 0, 0))
    return list(readings(task, None if policy == "none" else spec.build(task).choose))


def test_one_server_under_openg2g_s_library_gains_does_as_there():
    ticks = one_server(
        "ofo(step_size=0.05,throughput_weight=0.1,switching_weight=0,voltage_step=0.5)"
    )
    assert [tick.time_s for tick in ticks] == list(range(60))
    assert ticks[0].power_kw == pytest.approx(20.3, abs=1)
    assert (ticks[0].min_voltage_pu, ticks[0].max_voltage_pu) == pytest.approx(
        (1.067, 1.125), abs=1e-3
    )
    assert [tick.batch_sizes["Llama-3.1-8B"] for tick in ticks[:7]] == [128] * 3 + [256] * 3 + [512]


@pytest.mark.parametrize("name", measured_profiles())
@pytest.mark.parametrize("batch", [8, 96])
def test_pretrained_policy_grows_one_server_s_batch_when_voltage_is_high(name, batch):
    idle, active = one_server("none", name, batch), one_server("ppo", name, batch)
    assert {tick.batch_sizes[name] for tick in idle} == {batch}
    assert idle[0] == active[0]
    assert np.median([tick.batch_sizes[name] for tick in active]) > batch
    assert sum(tick.power_kw for tick in active) > sum(tick.power_kw for tick in idle)


def test_readings_show_a_tap_change_in_the_next_tick():
    ticks = one_server("none", batch=1024, tap_changes=[{"time_s": 20, "taps": {"reg1b": 0}}])
    lowest = np.array([tick.bus_voltages_pu["rg60"] for tick in ticks])
    assert lowest[:21] == pytest.approx(1.05 * (1 + 6 * 0.00625), abs=1e-3)
    assert lowest[21:] == pytest.approx(1.05, abs=1e-3)
