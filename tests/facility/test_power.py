"""Power, its uncertainty, the signals and the built-in cooling plant."""

import math

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power, signals
from rackgym.sim.facility.snapshot import save_snapshot
from rackgym.sim.facility.system import FRONTIER, SYSTEMS, load_system
from rackgym.sim.facility.trace import Log, cleaned, job_table, new_samples
from rackgym.sim.physics import cooling
from tests.facility.rig import ENV, summary, whole, write_swf
from tests.support import played, reference, shared_file

HOUR, DAY = 3600, 86_400


def close(value):
    return pytest.approx(value, rel=1e-6, abs=1e-6)


def running(folder, system, groups, **options):
    """The task after groups of nodes have run side by side for a minute."""
    column = {name: np.array([group[name] for group in groups]) for name in groups[0]}
    jobs = {"submit_s": 0, "run_s": 60, "nodes": column["nodes"], "num_samples": 1}
    jobs = job_table(jobs | {"first_sample": np.arange(len(groups))})
    samples = new_samples(column["cpu_util"], column["gpu_util"])
    path = folder / "groups.parquet"
    save_snapshot(cleaned(Log("", "", SYSTEMS[system], jobs, samples, 15)), path)
    return whole(path, **options)


def test_reference_power_loss_and_flops(tmp_path):
    for case in reference("facility")["power"]["cases"]:
        task = running(tmp_path, case["system"], case["groups"])
        found, timeline = summary(task), task.timeline(0)
        assert 1000 * found["peak_mw"] == close(case["total_kw"])
        assert 1000 * found["mean_loss_mw"] == close(case["loss_kw"])
        assert found["mean_pflops"] == close(case["pflops"])
        assert found["gflops_per_w"] == close(case["gflops_per_w"])
        assert timeline.series["power_kw"].tolist() == close([case["total_kw"]] * 4)
        assert timeline.series["loss_kw"][0] == close(case["loss_kw"])
        node_input_w = timeline.jobs["energy_kwh"] * 60_000 / timeline.jobs["nodes"]
        assert node_input_w.tolist() == close(case["node_input_w"])
        if "cdu_kw" in case:
            assert timeline.cdu_w[0] / 1000 == close(case["cdu_kw"])


def test_reference_uncertainty():
    expected = reference("facility")["uncertainty"]
    for case in expected["cases"]:
        at_wall_w = power.sigma_w(FRONTIER, 1, case["cpu_util"], case["gpu_util"])
        assert at_wall_w * FRONTIER.rectifier_efficiency == close(case["node_sigma_w"])
    for workload, system_kw in expected["frontier_system_kw"].items():
        task = played(ENV, "fcfs", workload=workload)
        assert task.timeline(0).series["power_sigma_kw"][0] == close(system_kw["sigma"])
        assert 1000 * summary(task)["energy_sigma_mwh"] == close(3 * system_kw["sigma"])


def test_reference_run_statistics():
    flat = {"price": 0.094, "carbon": 852.3 / 2204.6}
    for case in reference("facility")["run_stats"]["cases"]:
        found = summary(played(ENV, "fcfs", workload=case["workload"], duration="20m", **flat))
        for name in ("mean_power_mw", "energy_mwh", "efficiency_pct"):
            assert found[name] == pytest.approx(case[name], rel=2e-4)
        assert found["it_cost_usd"] == close(case["cost_usd"])
        as_raps_counts = 100 * found["it_co2_t"] / found["efficiency_pct"]
        assert as_raps_counts == pytest.approx(case["emissions_t_raps"], rel=2e-4)
        assert found["cost_usd"] == close(found["it_cost_usd"] * found["pue"])
        assert (found["jobs_running"], found["jobs_completed"]) == (1, 0)


def test_reference_cooling(tmp_path):
    for case in reference("facility")["cooling"]["cases"]:
        group = {"nodes": 9472, "cpu_util": case["cpu_util"], "gpu_util": case["gpu_util"]}
        task = running(tmp_path, "frontier", [group], weather=case["wet_bulb_c"])
        row = task.timeline(0).series.iloc[-1]
        assert row["plant_kw"] == close(case["aux_kw"])
        assert row["pue"] == close(case["pue"])
        assert task.results(0)["pue"] == close(case["pue"])
        for side in ("supply", "return"):
            assert row[f"facility_{side}_c"] == close(case[f"facility_{side}_c"])
            assert row[f"rack_{side}_c"] == close(case[f"rack_{side}_max_c"])


def test_a_recorded_day_of_frontier_gives_the_expected_pue():
    path = shared_file("facility", "data", "input_04-07-24.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    cdu_kw, weather = table[:, 1:26] / 1000, signals.WEATHER.load(path)
    wet_bulb_c = weather.at(table[:, 0] + 5 * DAY, 5 * DAY)
    assert wet_bulb_c[:-1] == close(table[:-1, 26])
    plant = cooling.ReducedPlant(power.design_heat_kw(FRONTIER))
    plant_kw = plant.run(0.945 * cdu_kw, wet_bulb_c, np.full(len(table), 15.0))["plant_kw"]
    it_kw = cdu_kw.sum(axis=1) + 25 * 8.47347
    assert 1 + plant_kw.sum() / it_kw.sum() == pytest.approx(1.0365, abs=2e-4)


def test_heat_and_supply_follow_their_lags():
    plant, steps_s = cooling.ReducedPlant(1000.0), np.array([1.0, 70.0, 1e6])
    warmed = plant.run(np.array([[0.0], [200], [200]]), np.zeros(3), steps_s)
    rise_k = warmed["facility_return_c"] - warmed["facility_supply_c"]
    assert rise_k == close(np.array([0, 1 - 1 / math.e, 1]) * 200 / (0.5 * 1000 / 16.8))
    assert warmed["rack_return_c"][0] == 30
    humid = plant.run(np.zeros((3, 1)), np.array([25.0, 35, 35]), np.array([1.0, 300, 1e6]))
    assert humid["facility_supply_c"] == close([25, 35 - 10 / math.e, 35])


def test_the_benchmark_runs_its_four_phases():
    series = played(ENV, "fcfs", workload="benchmark").timeline(0).series
    expected_kw = [28_227.88] * 3 + [26_314.96, 22_954.45, 7306.52]
    assert series["power_kw"][:: HOUR // 15].tolist() == pytest.approx(expected_kw, abs=0.01)


def test_the_series_adds_up_to_the_metrics():
    task = played(ENV, "easy", num_jobs=200)
    timeline, found = task.timeline(0), task.results(0)
    series, hours = timeline.series, timeline.lengths_s / HOUR
    assert series["power_kw"] @ hours / 1000 == close(found["energy_mwh"])
    assert series["utilization_pct"] @ hours / hours.sum() == close(found["utilization_pct"])
    assert series["queued_jobs"] @ hours * HOUR / 200 == close(found["mean_wait_s"])
    site_kwh = series["power_kw"] * series["pue"] * hours
    assert site_kwh @ series["usd_per_kwh"] == pytest.approx(found["cost_usd"], rel=1e-3)
    assert site_kwh @ series["t_per_mwh"] / 1000 == pytest.approx(found["co2_t"], rel=1e-3)


def test_jobs_take_the_lowest_numbered_free_nodes():
    task = played(ENV, "easy", num_jobs=60, system="lassen", load=2)
    timeline, ends_s = task.timeline(0), np.zeros(792)
    jobs, spans = timeline.jobs, timeline.spans
    added_j = np.zeros(44)
    for number in np.argsort(jobs["start_s"], kind="stable"):
        job = jobs.iloc[number]
        taken = np.flatnonzero(ends_s <= job["start_s"])[: job["nodes"]]
        ends_s[taken] = job["end_s"]
        np.add.at(added_j, taken // 18, (spans.drawn_w[number] - 533.76) * job["run_s"])
    assert timeline.lengths_s @ (timeline.cdu_w - 10_857.68) == pytest.approx(added_j, abs=1)


def test_default_signals_follow_their_formulas():
    noon_s = int(np.datetime64("2024-07-21T12:30", "s").astype(int))
    hours = np.array([8, 9, 20, 21])
    clock_s = noon_s + (hours - 12) * HOUR
    assert signals.PRICE.load(None).at(clock_s, 0) == close([0.047, 0.141, 0.141, 0.047])
    swing = 0.25 * np.cos(2 * np.pi * (hours + 0.5 - 19) / 24)
    assert signals.CARBON.load(None).at(clock_s, 0) == close(852.3 / 2204.6 * (1 + swing))
    assert signals.WEATHER.load(None).at(np.array(noon_s), 0) == pytest.approx(22.765, abs=0.01)


def test_a_price_series_is_charged_by_the_calendar_and_repeats(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("Prices\nTime;USD per MWh\n2024-03-01 02:00;-20,5\n\n2024-03-01 00:00;100\n")
    for start in ("2024-03-01T00:30", "2031-01-09T00:30"):
        found = summary(played(ENV, "fcfs", workload="idle", price=prices, start=start))
        assert found["it_cost_usd"] == close(7.3065238 * (1.5 * 100 - 1.5 * 20.5))


@pytest.mark.parametrize(
    "text",
    [
        "date,hour,usd_per_kwh\n2024-03-13,0,1\n2024-03-13,6,2\n2024-03-14,0,3\n2024-03-14,6,4\n",
        "Date;Time;USD per kWh\n13.3.24;0:00;1\n13.3.24;6:00;2\n14.3.24;0:00;3\n14.3.24;6:00;4\n",
    ],
)
def test_a_series_may_have_its_days_and_hours_in_two_columns(tmp_path, text):
    (path := tmp_path / "prices.csv").write_text(text)
    signal = signals.PRICE.load(path)
    assert signal.zero_s == np.datetime64("2024-03-13", "s").astype(int)
    assert (signal.times_s / HOUR).tolist() == [0, 6, 24, 30]
    assert signal.values.tolist() == [1, 2, 3, 4]


def test_the_later_value_holds_in_the_hour_that_the_clocks_repeat(tmp_path):
    (path := tmp_path / "prices.csv").write_text("hour,usd_per_kwh\n0,1\n1,2\n1,3\n2,4\n")
    assert signals.PRICE.load(path).values.tolist() == [1, 3, 4]


def test_wet_bulb_from_dry_bulb_and_humidity(tmp_path):
    (path := tmp_path / "weather.csv").write_text("hour,dry_bulb_c,humidity_pct\n0,20,50\n")
    assert signals.WEATHER.load(path).values == pytest.approx([13.70], abs=0.005)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,price\n0,1\n", "usd_per_kwh"),
        ("time,usd_per_kwh\n0,1\n9,94\n", "line 3"),
        ("time,usd_per_kwh\n45372.25,1\n", "spreadsheet's day number"),
        ("time,usd_per_kwh\n3600,1\n", "neither a date"),
        ("date,hour,usd_per_kwh\n2024-03-01,1,1\n2024-03-01,24,2\n", "starts or ends"),
        ("hour,zone,usd_per_kwh\n0,a,1\n0,b,2\n1,a,3\n1,b,4\n", "line 3: hour '0' comes again"),
    ],
)
def test_a_series_in_an_unknown_or_wrong_unit_is_refused(tmp_path, text, message):
    (path := tmp_path / "prices.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        signals.PRICE.load(path)


def test_a_system_from_a_file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        "num_cdus = 2\nracks_per_cdu = 1\nnodes_per_rack = 5\ncpus_per_node = 1\n"
        "gpus_per_node = 8\ncpu_idle_w = 100\ncpu_max_w = 300\ngpu_idle_w = 50\ngpu_max_w = 700\n"
    )
    assert played(ENV, "fcfs", system=path, workload="peak").results(0)["peak_mw"] == close(0.059)
    path.write_text('base = "marconi100"\ngpu_max_w = 400\n')
    assert power.peak_w(load_system(path)) == close(1_889_204.8 + 980 * 4 * 100)
    path.write_text('base = "frontier"\ngpu_max_w = 4\n')
    with pytest.raises(UserError, match="gpu_max_w is below"):
        load_system(path)


def test_resizing_keeps_the_hardware_and_a_log_brings_its_size(tmp_path):
    one_cdu = played(ENV, "fcfs", workload="idle", num_nodes=384)
    assert 1000 * one_cdu.results(0)["peak_mw"] == close(287.622449 + 8.47347)
    trace = write_swf(tmp_path / "log", [[0, 1, 1, 1]], 77)
    assert [whole(trace, num_nodes=size).system.num_nodes for size in (None, 9)] == [77, 9]


def test_generated_jobs_have_their_stated_distributions():
    def drawn(workload):
        task = make_task(ENV, {"workload": workload, "num_jobs": 200_000})
        return task.workload.draw(Episode("train", 0, 0))

    jobs, origin_s, *_ = drawn("default")
    assert jobs["nodes"] @ jobs["run_s"] / (9472 * jobs["submit_s"][-1]) == pytest.approx(
        0.686, 0.04
    )
    assert np.median(jobs["run_s"][jobs["nodes"] == 94]) == pytest.approx(2692, rel=0.05)
    assert np.mean(jobs["nodes"] > 9472 / 2) == pytest.approx(0.023, rel=0.05)
    assert np.median((jobs["estimate_s"] / jobs["run_s"])[jobs["run_s"] <= 60]) == pytest.approx(
        20, 0.05
    )
    blocks = np.bincount((origin_s + jobs["submit_s"]) % DAY // (3 * HOUR)) / 25_000
    assert blocks == pytest.approx([0.38, 0.13, 0.27, 1.63, 1.88, 2.04, 1.07, 0.59], abs=0.03)
    assert ((jobs["run_s"] <= jobs["estimate_s"]) & (jobs["estimate_s"] <= 216_000)).all()
    jobs = drawn("random").jobs
    assert (jobs["nodes"].min(), jobs["nodes"].max()) == (1, 3000)
    assert jobs["run_s"].mean() == pytest.approx(21_630 - HOUR / 2, rel=0.01)
    assert (jobs["run_s"] <= jobs["estimate_s"]).all()
    assert np.diff(jobs["submit_s"]).mean() == pytest.approx(100, rel=0.01)
