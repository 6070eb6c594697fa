"""Whole episodes against OpenG2G's, with the noise off."""

import numpy as np
import pytest

from rackgym.agents.contender import resolve
from rackgym.envs.grid.options import GridOptions
from rackgym.envs.grid.task import GridTask
from rackgym.envs.report import Report
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.scenario import Scenario
from tests.support import reference

SETTING_NAMES = {
    "rho_x": "step_size",
    "w_T": "throughput_weight",
    "w_S": "switching_weight",
    "k_v": "voltage_gain",
    "rho_v": "voltage_step",
    "rho_l": "latency_step",
    "refresh_steps": "refresh_s",
    "delta_kw": "probe_kw",
    "gain": "gain",
    "deadband": "deadband_pu",
}


def begun(name):
    """The case's controller at the start of its episode, and what is expected."""
    case = next(each for each in reference("grid")["trajectories"] if each["input"]["name"] == name)
    given = case["input"]

    def period(event):
        return {"start_s": event["t0"], "duration_s": event["t1"] - event["t0"]}

    def taps(steps):
        return dict(zip(("reg1a", "reg1b", "reg1c"), steps, strict=True))

    fleet = reference("grid")["models"], given["replicas"], given["initial_batch"]
    training = given["training"]
    scenario = Scenario(
        duration_s=given["ticks"],
        noise=False,
        base_kw_per_phase=given["base_kw_per_phase"],
        taps=taps(given["taps"]),
        tap_changes=[{"time_s": c["t"], "taps": taps(c["taps"])} for c in given["tap_changes"]],
        models=[
            {"name": model, "replicas": replicas, "initial_batch": batch}
            | {"ramp": period(given["ramp"]) | {"to_share": target / replicas}}
            for model, replicas, batch, target in zip(*fleet, given["ramp"]["to"], strict=True)
        ],
        training=period(training) | {key: training[key] for key in ("gpus", "constant_w_per_gpu")},
        pv=[{"bus": 675, "peak_kw_per_phase": given["pv_peak_kw_per_phase"]}],
        loads=[{"bus": 680, "peak_kw_per_phase": given["load_peak_kw_per_phase"]}],
    )
    task = GridTask(GridOptions(), record=True, scenario=scenario)
    task.reset(0, Episode("evaluate", 0, 0))
    controller = dict(given["controller"])
    kind = controller.pop("kind")
    settings = ",".join(f"{SETTING_NAMES[key]}={value}" for key, value in controller.items())
    return resolve("grid-v0", f"{kind}({settings})").build(task), case["expected"]


def as_openg2g_measures(task):
    """Its metrics, with its own measure of throughput and its own reward."""
    results, tables, view = task.results(0), Report(task).tables(), task.view(0)
    batch, replicas, latency_s = (
        tables["models"][column].to_numpy().reshape(-1, 5)
        for column in ("batch", "replicas", "latency_s")
    )
    voltages = tables["voltages"][view.nodes].to_numpy()
    tokens = [
        model.tokens_per_s[size] / model.tokens_per_s[512]
        for model, sizes in zip(view.models, batch.T, strict=True)
        for size in sizes
    ]
    reward = (
        -5000 * np.sum((voltages - voltages.clip(0.95, 1.05)) ** 2)
        + 0.05 * np.sum(tokens)
        - 0.01 * np.maximum(latency_s / [model.deadline_s for model in view.models] - 1, 0).sum()
        - 0.5 * np.abs(np.diff(np.log2(batch), axis=0)).sum()
    )
    return {
        "violation_time_s": results["violation_time_s"],
        "integral_violation_pu_s": results["violation_pu_s"],
        "worst_vmin": results["min_voltage_pu"],
        "worst_vmax": results["max_voltage_pu"],
        "batch_over_itl_tps": (replicas * batch / latency_s).sum(axis=1).mean(),
        "slo_miss_fraction": results["slo_miss_pct"] / 100,
        "batch_changes": results["batch_changes"],
        "reward_sum": reward,
    }


@pytest.mark.parametrize("name", ["short-ofo", "short-rule"])
def test_short_trajectories_match_tick_by_tick(name):
    policy, expected = begun(name)
    task, slots, targets = policy.task, policy.task.all_slots, []
    while not task.simulator.finished()[0]:
        task.step(slots, policy.choose(slots, task.observe(slots)))
        targets.append(policy.memory.targets["log2_batch"][0].copy())
    tables, ticks = Report(task).tables(), expected["per_tick"]
    series = tables["series"]
    assert tables["models"]["batch"].to_numpy().reshape(-1, 5).tolist() == ticks["batch"]
    np.testing.assert_allclose(targets, ticks["x"], rtol=0, atol=2e-3)
    np.testing.assert_allclose(series["min_voltage_pu"], ticks["v_min"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(series["max_voltage_pu"], ticks["v_max"], rtol=0, atol=1e-5)
    phases_kw = series[["power_a_kw", "power_b_kw", "power_c_kw"]]
    np.testing.assert_allclose(phases_kw, ticks["dc_kw"], rtol=0, atol=1e-3)
    assert as_openg2g_measures(task) == pytest.approx(expected["metrics"], rel=1e-3)


def test_ofo_measures_the_reference_sensitivities():
    policy, expected = begun("short-ofo")
    policy.play(policy.task.all_slots)
    nodes = policy.task.view(0).nodes
    rows = [nodes.index(node) for node in reference("grid")["monitored_nodes"]]
    found = policy.memory.sensitivities[0, rows]
    np.testing.assert_allclose(found, expected["H_at_tick_0_pu_per_kw"], rtol=0, atol=2e-8)


@pytest.mark.parametrize("name", ["hour-none", "hour-rule"])
def test_hours_match(name):
    policy, expected = begun(name)
    policy.play(policy.task.all_slots)
    assert as_openg2g_measures(policy.task) == pytest.approx(expected["metrics"], rel=1e-3)


def test_ofo_hour_matches_as_far_as_its_chatter_allows():
    policy, expected = begun("hour-ofo")
    policy.play(policy.task.all_slots)
    found = as_openg2g_measures(policy.task)
    tolerances = {"integral_violation_pu_s": 0.1, "violation_time_s": 0.1}
    for name, share in (tolerances | {"reward_sum": 0.01, "batch_over_itl_tps": 0.01}).items():
        assert found[name] == pytest.approx(expected["metrics"][name], rel=share), name
