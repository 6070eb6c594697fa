"""The site against the envs that it is made of, against closed forms, and against measurements."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

from rackgym import Episode, UserError
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.simulator import ClusterSimulator, Rules
from rackgym.sim.cluster.state import cluster_at
from rackgym.sim.cluster.workload import Draw, new_jobs
from rackgym.sim.datacenter.conditions import CONDITIONS, DAY
from rackgym.sim.datacenter.pools import run_pool, unhindered_gpus
from rackgym.sim.datacenter.scenario import MEASURED_CURVES
from rackgym.sim.physics.profiles import LADDER
from tests.datacenter.rig import MODEL, POOL, begun, play, series
from tests.support import shared_file

FOR_BOTH_ENVS = """
duration_s = 90
base_kw_per_phase = 500
source_pu = 1.0
taps = { reg1a = 14, reg1b = 6, reg1c = 15 }
tap_changes = [{ time_s = 50, taps = { reg1a = 12 } }]
models = [
    { name = "Llama-3.1-8B", replicas = 721, initial_batch = [32, 64, 128] },
    { name = "Llama-3.1-70B", replicas = 181, initial_batch = 64 },
]
ramp = { start_s = [20, 40], duration_s = 30, to_share = [0.5, 0.8] }
training = { gpus = [2000, 2400], start_s = 10, duration_s = 60 }
pv = [{ bus = "675", peak_kw_per_phase = [150, 600], min_pu = 0.85 }]
loads = [{ bus = "680", peak_kw_per_phase = [150, 600], shape = [0.2, 1, 0.5] }]
"""


def test_without_its_own_parts_it_is_the_env_of_batch_sizes(tmp_path):
    (tmp_path / "hour.toml").write_text(FOR_BOTH_ENVS)
    grid = make_task("grid-v0", {"scenario": tmp_path / "hour.toml"})
    grid.reset(0, Episode("evaluate", 0, 0))
    bare = "host_w_per_gpu = 0\nidle_w_per_gpu = 0\n" + FOR_BOTH_ENVS
    site = begun(tmp_path, bare, feeder="ieee13", tick_s=1, parking=False, cooling=False)
    ours, theirs = site.simulator.state, grid.simulator.state
    for rungs in np.random.default_rng(0).integers(7, size=(90, 2)).tolist():
        assert ours.heads["time_s"] == theirs.heads["time_s"]
        assert_allclose(ours.attached_kw[0, :3], theirs.attached_kw[0, :3], rtol=1e-12)
        assert_allclose(ours.readings["tokens_per_s"], theirs.heads["tokens_per_s"], rtol=1e-12)
        assert_allclose(ours.voltages, theirs.voltages, atol=1e-9)
        site.act(0, rungs)
        grid.act(0, [LADDER[rung] for rung in rungs])
    for metric in ("tokens_per_s", "violation_pu_s"):
        assert site.results(0)[metric] == pytest.approx(grid.results(0)[metric]) != 0


@pytest.mark.parametrize("speed", [1.0, 0.5])
def test_pool_at_a_constant_speed_is_best_fit_with_shorter_gaps(tmp_path, speed):
    pools = begun(tmp_path, POOL, days=6, tick_s=3600).workload.pools
    ours, theirs = (ClusterSimulator(pools, Rules(), 1) for _ in range(2))
    ours.load(0, draw := pools.draw(Episode("train", 0, 0)))
    for hour in range(7 * 24):
        run_pool(ours.state, 0, 3600.0 * hour, 3600.0 * (hour + 1), speed)
    jobs = ours.state.jobs[0, : ours.state.heads[0]["next_job"]]
    sooner = new_jobs(jobs["shape"], speed * jobs["arrival_s"], jobs["duration_s"], 0)
    theirs.record_best_fit(Draw(draw.nodes, sooner, range(len(jobs)), len(jobs)))
    has_begun = jobs["node"] >= 0
    jobs, expected = jobs[has_begun], theirs.state.jobs[0, : len(jobs)][has_begun]
    assert (expected["wait_s"] > 60).sum() > 50
    assert_equal(jobs["node"], expected["node"])
    # Its start is on the work clock, and its arrival on the wall clock.
    waits_s = (jobs["arrival_s"] + jobs["wait_s"]) / speed - jobs["arrival_s"]
    assert_allclose(waits_s, expected["wait_s"] / speed, atol=0.1)


def with_a_lone_job(folder, duration_s, **options):
    """Its 8 GPUs are all that the pool holds, from 70 s on."""
    task = begun(folder, "noise = false\n" + POOL.replace("0.85", "1e-9"), **options)
    cluster = cluster_at(task.simulator.pools.state, 0)
    job = cluster.jobs[0]
    job["shape"] = np.flatnonzero(cluster.shapes["devices"] == 8)[0]
    job["arrival_s"], job["duration_s"] = 86_400 + 70, duration_s
    return task


@pytest.mark.parametrize(("point", "speed"), [(6, 1.0), (2, 0.629), (1, 0.186)])
def test_lone_job_is_delayed_by_its_slowdown(tmp_path, point, speed):
    task = with_a_lone_job(tmp_path, 1000)
    for _ in range(100):
        task.act(0, [point])
    delay_s = 1000 * (1 / speed - 1)
    assert task.results(0)["mean_delay_s"] == pytest.approx(delay_s)
    assert task.returns()[0] == pytest.approx(-8 * delay_s / 64 / 60 - 0.002 * (point != 6))
    edges_s = 86_400 + np.array([0.0, 100, 1000, 1100])
    unhindered = unhindered_gpus(cluster_at(task.simulator.pools.state, 0), edges_s)
    assert_allclose(unhindered, [8 * 0.3, 8, 8 * 0.7])


def test_pause_costs_its_length_and_a_restart(tmp_path):
    task = with_a_lone_job(tmp_path, 2000, tick_s=40)
    for point in [6] * 3 + [0] * 5 + [6] * 70:
        task.act(0, [point])
    assert task.results(0)["mean_delay_s"] == pytest.approx(5 * 40 + 300)
    assert_allclose(series(task)["training_kw"][[3, 4, 9]], 8e-3 * np.array([668.5, 110, 668.5]))


def test_pretraining_server_draws_what_was_measured(tmp_path):
    """Newkirk et al. measured 76 % of a rating of 10.2 kW."""
    task = with_a_lone_job(tmp_path, 1000, cooling=False)
    for _ in range(2):
        task.act(0, None)
    seven_idle_kw = 7 * 8 * (312.5 + 110) / 1000
    assert (task.view(0).power_kw - seven_idle_kw) / 10.2 == pytest.approx(0.76, abs=0.015)


def test_curves_are_the_means_of_emeralds_sweep_which_predicts_its_trial():
    sweep = pd.read_csv(shared_file("datacenter", "data", "emerald", "dvfs_sweep.csv"))
    for name, prefix in (("pretrain", "pt_"), ("finetune", "ft_")):
        rows = sweep[sweep["Workload"].str.startswith(prefix)].groupby("GPU power cap")
        means = rows["power per GPU"].mean() / 400, rows["normalized throughput"].mean()
        assert_allclose(MEASURED_CURVES[name], means, atol=6e-4)
    trial = pd.read_csv(shared_file("datacenter", "data", "emerald", "SRP_total_power.csv"))
    uncapped_w = sweep[sweep["GPU power cap"] == 400].set_index("Workload")["total GPU power"]
    jobs = ["ft_llama_8b_p3", "infer_llama_8b_32g", "pt_mpt_13b_sm", "pt_mpt_7b_fast"]
    predicted_w = uncapped_w[jobs].sum() + 2 * uncapped_w["infer_llama_8b_48g"]
    measured_w = trial["total"][trial["timestamp"] < "2025-05-04 16"].mean()
    assert predicted_w == pytest.approx(measured_w, rel=0.02)


def test_zeus_speed_at_half_power_lies_between_the_curves():
    runs = pd.read_csv(shared_file("datacenter", "data", "zeus", "summary_power_v100.csv"))
    keys = ["dataset", "network", "batch_size", "optimizer"]
    full, half = (runs[runs["power_limit"] == watts].set_index(keys) for watts in (250, 125))
    speeds = (full["time_per_epoch"] / half["time_per_epoch"])[full["average_power"] > 200]
    assert MEASURED_CURVES["pretrain"][1][1] < speeds.median() < MEASURED_CURVES["finetune"][1][1]


@pytest.mark.parametrize(
    ("point", "servers", "watts", "served"),
    [(6, 10, 690.9, 1), (4, 10, 667.4, 7210.6 / 9525.3), (8, 7, 690.9, 0.7), (11, 3, 690.9, 0.3)],
)
def test_model_draws_and_serves_by_its_point(tmp_path, point, servers, watts, served):
    task = begun(tmp_path, "noise = false\n" + MODEL, weather=25)
    task.act(0, [point])
    it_kw = (80 * 312.5 + 8 * servers * watts + 8 * (10 - servers) * 110) / 1000
    flow = min(1.4 * it_kw / 81, 1)  # On such a day the fans run flat out.
    cooling_kw = 0.945 * 81 * (0.017 + 0.0095 * flow**3 + 0.0105)
    assert task.view(0).power_kw == pytest.approx(it_kw + cooling_kw)
    assert task.results(0)["tokens_pct"] == pytest.approx(50 + 50 * served, abs=0.01)


def test_late_tokens_are_lost(tmp_path):
    task = begun(tmp_path, MODEL.replace("8B", "405B"))
    assert task.view(0).models[0].best_point == LADDER.index(256)
    task.act(0, [LADDER.index(512)])
    assert task.results(0)["tokens_pct"] == 50


def test_metrics_and_return_are_sums_over_the_ticks():
    task = play(begun(tick_s=300, connection_kw=3500), "separate")
    tables, results = Report(task).tables(), task.results(0)
    ticks, models, pools = tables["series"], tables["models"], tables["pools"]
    it_kw = ticks[["inference_kw", "training_kw", "base_kw"]].sum(axis=1)
    kwh = (it_kw + ticks["cooling_kw"]) / 12
    excess_kw = (ticks["power_kw"] - ticks["limit_kw"]).clip(0)
    lost_gpus = models["lost_gpus"].sum() + pools["delayed_gpus"].sum()
    points = np.c_[
        models["point"].to_numpy().reshape(288, 5), pools["point"].to_numpy().reshape(288, 2)
    ]
    changes = np.count_nonzero(np.diff(points, axis=0))
    penalty = 1000 * results["violation_pu_s"] / 60 + 5 * 100 * excess_kw.sum() / 3500
    expected = {
        "energy_mwh": kwh.sum() / 1000,
        "pue": 12 * kwh.sum() / it_kw.sum(),
        "cost_usd": kwh @ ticks["usd_per_kwh"],
        "co2_t": kwh @ ticks["t_per_mwh"] / 1000,
        "excess_kwh": excess_kw.sum() / 12,
        "breach_time_pct": 100 * ((excess_kw > 0) | (ticks["min_voltage_pu"] < 0.95)).mean(),
        "service_pct": 100 * (1 - lost_gpus / (models["wanted_gpus"].sum() + 288 * 0.8 * 2048)),
        "point_changes": changes,
        "return": -5 * lost_gpus / 4448 - penalty - 0.002 * changes,
    }
    assert all(expected.values())
    assert {name: results[name] for name in expected} == pytest.approx(expected)


def test_noise_has_its_stated_size(tmp_path):
    scenario = MODEL.replace("80", "80000") + POOL.replace("8,", "200,")
    task = play(
        begun(tmp_path, scenario + "demand = { mean = 0.5, noise = 0.03 }", days=14, tick_s=600),
        "none",
    )
    tables = Report(task).tables()
    noise = tables["models"]["wanted_gpus"] / 40_000 - 1
    assert noise.std() == pytest.approx(0.03, rel=0.1)
    assert noise.autocorr(3) == pytest.approx(np.exp(-1), abs=0.08)
    ticks = tables["series"]
    busy = (81_600 * 422.5 - 1000 * ticks["base_kw"]) / 110 - tables["models"]["wanted_gpus"]
    per_server = (ticks["training_kw"] / (0.6685 * busy) - 1) * np.sqrt(busy / 8)
    assert per_server.std() == pytest.approx(0.12, rel=0.1)


EVENTS = """
curtailment = { start_h = 15, duration_h = 2, depth = 0.25 }
sag = { bus = "680", start_h = 3, duration_s = 600, kw_per_phase = 200 }
"""


def test_events_come_each_day_with_their_notice_and_ramps(tmp_path):
    task = begun(tmp_path, MODEL + EVENTS, feeder="ieee13", days=2)
    ticks = task.simulator.state.conditions[0]
    minutes = (6 * 60 + np.arange(2880)) % 1440
    cut = np.interp(minutes, [885, 900, 1020, 1035], [0, 1000, 1000, 0])
    assert_allclose(ticks["limit_kw"], 4000 - cut)
    assert_allclose(ticks["announced_kw"], 4000 - 1000 * ((minutes >= 840) & (minutes < 1035)))
    assert_allclose(ticks["sag_kw"], np.interp(minutes, [180, 185, 190, 195], [0, 200, 200, 0]))


@pytest.mark.parametrize("start_h", ["[0, 24]", "[4, 8]", "5"])
def test_events_around_six_in_the_morning_take_their_full_time(tmp_path, start_h):
    events = f"""
    curtailment = {{ start_h = {start_h}, duration_h = 4, depth = 0.25 }}
    sag = {{ bus = "680", start_h = {start_h}, duration_s = 14400, kw_per_phase = 200 }}
    """
    task = begun(tmp_path, MODEL + events, feeder="ieee13", tick_s=300)
    calendar = task.workload.calendar
    days = np.zeros((200, len(task.simulator.state.days[0])), DAY)
    ticks = np.zeros((200, 288), CONDITIONS)
    for number in range(200):
        calendar.begin(Episode("train", 0, number), days[number], ticks[number])
    for is_on in (ticks["limit_kw"] == 3000, ticks["sag_kw"] == 200):
        assert 24 * is_on.mean() == pytest.approx(4, abs=0.4)
    for number in range(50):  # A fork at 09:00 rewrites nothing before it.
        seen = ticks[number, :37].copy()
        calendar.redraw(Episode("train", 1, number), days[number], ticks[number], 3 * 3600)
        assert_equal(ticks[number, :37][["limit_kw", "sag_kw"]], seen[["limit_kw", "sag_kw"]])


def test_voltage_budget_is_the_power_at_which_the_band_is_reached():
    sites = (begun(tick_s=600, site_scale=scale, sags=False) for scale in (0.9, 1.1))
    small, large = (series(play(site, "none")) for site in sites)
    is_under = large["min_voltage_pu"] < 0.95
    assert 0 < is_under.mean() < 1
    assert is_under.equals(large["power_kw"] > large["voltage_budget_kw"])
    budgets_kw = [ticks["voltage_budget_kw"].mean() for ticks in (small, large)]
    assert budgets_kw[0] == pytest.approx(budgets_kw[1], rel=0.02)  # The powers differ by a fifth.


@pytest.mark.parametrize("hour", [8, 12.25, 15, 17, 23])
def test_fork_keeps_what_was_seen_or_announced_and_redraws_the_rest(tmp_path, hour):
    events = """
    curtailment = { start_h = [15.5, 15.9], duration_h = [2, 4], depth = [0.1, 0.3] }
    sag = { bus = "680", start_h = [12, 12.1], duration_s = [1200, 1800], kw_per_phase = [10, 30] }
    """
    task = begun(tmp_path, MODEL + POOL + events, feeder="ieee13", slots=2, tick_s=300)
    for _ in range(now := round(12 * (hour - 6))):
        task.act(0, [6, 2])
    state, jobs = task.simulator.state, task.simulator.pools.state.jobs
    arrived = task.simulator.pools.state.heads["next_job"][0]
    task.fork_slot(0, 1, 0)
    assert_equal(state.conditions[1, : now + 1], state.conditions[0, : now + 1])
    assert (state.days["curtailment"][0] == state.days["curtailment"][1]) == (hour >= 15)
    assert (state.days["sag"]["size"][0] == state.days["sag"]["size"][1]) == (hour > 12.1)
    assert (state.days["sag"]["end_s"][0] == state.days["sag"]["end_s"][1]) == (hour > 13)
    play(play(task, "none", 0), "none", 1)
    assert jobs[0, arrived]["arrival_s"] != jobs[1, arrived]["arrival_s"] > 86_400 + 300 * (now + 1)


def test_pools_of_other_sizes_and_logs_keep_to_their_own(tmp_path):
    (tmp_path / "jobs.csv").write_text("gpus,duration\n16,3000\n0,50\n64,100\n")
    pools = """pools = [
        { name = "a", nodes = 9 },
        { name = "b", nodes = 4, load = 2, trace = "jobs.csv" },
    ]"""
    task = play(begun(tmp_path, pools, tick_s=600), "none")
    busy = Report(task).tables()["pools"].groupby("pool")["busy_gpus"].agg(set)
    assert busy["b"] == {32}
    assert 32 < max(busy["a"]) <= 72
    assert any(gpus % 16 for gpus in busy["a"])
    assert "they are larger than the cluster" in " ".join(task.describe())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([6], "expected 2 points"),
        ([12, 6], "Llama-3.1-8B has the points 0 to 11"),
        ([6, 1.0], "p has"),
    ],
)
def test_wrong_answer_of_a_policy_is_refused(tmp_path, action, message):
    with pytest.raises(UserError, match=message):
        begun(tmp_path, MODEL + POOL).act(0, action)
