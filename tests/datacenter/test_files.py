"""A user's own scenario, log and series."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rackgym import Episode, UserError
from rackgym.envs.report import Report
from rackgym.envs.setup import EnvSetup
from tests.datacenter.rig import ENV, MODEL, POOL, begun, play, series
from tests.support import shared_file

WEEK_OF_LIMITS = "time,limit_kw\n2025-07-01 00:00,3000\n2025-07-01 01:00,3100\n2025-07-07,3500\n"


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_series_take_the_place_of_what_is_drawn(tmp_path):
    table = written(
        tmp_path,
        "day.csv",
        "hour;Limit MW;demand_pct;wet_bulb_c;usd_per_mwh;g_per_kwh\n"
        "0;5;25;10;50;100\n16;3,5;100;20;200;400\n18;5;50;15;100;200\n",
    )
    task = begun(
        tick_s=1800, **dict.fromkeys(("limit", "demand", "weather", "price", "carbon"), table)
    )
    ticks, hours = series(play(task, "none")), (6 + np.arange(48) / 2) % 24
    row = np.searchsorted([16, 18], hours, "right")
    expected = {
        "limit_kw": [4000, 3500, 4000],
        "wet_bulb_c": [10, 20, 15],
        "usd_per_kwh": [0.05, 0.2, 0.1],
        "t_per_mwh": [0.1, 0.4, 0.2],
    }
    for name, values in expected.items():
        assert_allclose(ticks[name], np.take(values, row), err_msg=name)
    wanted = Report(task).tables()["models"].groupby("time_s")["wanted_gpus"].sum()
    assert_allclose(wanted, np.take([600, 2400, 1200], row), atol=20)
    told, conditions = (hours >= 15) & (hours < 18), task.simulator.state.conditions[0]
    assert_allclose(conditions["announced_kw"], 4000 - 500 * told)
    assert_allclose(conditions["event_left_s"], 3600 * (18 - hours) * told)


def test_episodes_take_each_day_of_a_long_series_once(tmp_path):
    times = pd.date_range("2025-07-01", periods=7 * 24, freq="h")
    pd.DataFrame({"time": times, "limit_kw": 3000 + times.day}).to_csv(tmp_path / "limit.csv")
    year = pd.date_range("2025-01-01", "2025-12-31")
    pd.DataFrame({"date": year, "wet_bulb_c": year.day + year.month}).to_csv(tmp_path / "air.csv")
    files = {"limit": tmp_path / "limit.csv", "weather": tmp_path / "air.csv"}
    task, days = begun(tmp_path, MODEL, tick_s=3600, **files), []
    for number in range(7):
        task.reset(0, Episode("evaluate", 0, number))
        first = task.simulator.state.conditions[0, 0]
        days.append(first["limit_kw"] - 3000)
        assert first["wet_bulb_c"] == days[-1] + 7
    assert days != sorted(days) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("limits", ["hour,limit_kw\n0,3000\n167,3500\n", WEEK_OF_LIMITS])
def test_short_series_does_not_hide_the_days_of_a_longer_one(tmp_path, limits):
    year = pd.date_range("2025-01-01", "2025-12-31")
    pd.DataFrame({"date": year, "demand_share": year.month / 12}).to_csv(tmp_path / "year.csv")
    files = {"limit": written(tmp_path, "week.csv", limits), "demand": tmp_path / "year.csv"}
    task, shares = begun(tmp_path, MODEL, tick_s=3600, **files), set()
    for number in range(60):
        task.reset(0, Episode("evaluate", 0, number))
        shares.add(task.simulator.state.conditions[0, 0]["demand_share"])
    assert len(shares) == (1 if limits is WEEK_OF_LIMITS else 12)  # Dates say which week is meant.
    assert "Training and evaluation share" in " ".join(task.describe())


def test_cut_below_a_standing_limit_ends_when_that_returns(tmp_path):
    limits = written(tmp_path, "day.csv", "hour,limit_kw\n0,3500\n16,3000\n18,3500\n")
    ticks = begun(tmp_path, MODEL, tick_s=3600, limit=limits).simulator.state.conditions[0]
    assert ticks["event_left_s"].tolist() == [0] * 9 + [10_800, 7200, 3600] + [0] * 12


def test_tables_in_different_zones_need_the_sites(tmp_path):
    rows = "time,{0}\n2025-07-01T00:00{1},1\n2025-07-01T16:00{1},2\n"
    files = {
        "limit": written(tmp_path, "limit.csv", rows.format("limit_mw", "-07:00")),
        "price": written(tmp_path, "price.csv", rows.format("usd_per_kwh", "Z")),
    }
    with pytest.raises(UserError, match="different time zones; give time_zone"):
        begun(tmp_path, MODEL, **files)
    begun(tmp_path, MODEL, **files, time_zone="America/Phoenix")
    written(tmp_path, "price.csv", rows.format("usd_per_kwh", "-07:00"))
    begun(tmp_path, MODEL, **files)


def test_zoned_series_is_moved_to_the_sites_clock(tmp_path):
    text = "time,limit_kw\n2025-07-01T07:00Z,4000\n2025-07-01T23:00Z,3000\n2025-07-02T01:00Z,4000\n"
    options = {"limit": written(tmp_path, "utc.csv", text), "time_zone": "America/Phoenix"}
    limits_kw = begun(tmp_path, MODEL, tick_s=3600, **options).simulator.state.conditions[
        "limit_kw"
    ]
    assert (6 + np.flatnonzero(limits_kw[0] == 3000)).tolist() == [16, 17]


def test_real_log_is_split_and_fills_the_pools():
    trace = shared_file("cluster", "data", "openb_pod_list_default.csv")
    task = play(begun(trace=trace, site_scale=0.25, tick_s=600), "none")
    pools, workload = Report(task).tables()["pools"], task.workload
    assert pools["busy_gpus"].mean() / 256 == pytest.approx(0.8, abs=0.1)
    assert len(workload.job_keys("evaluate")) > 1000
    assert not np.isin(workload.job_keys("evaluate"), workload.job_keys("train")).any()


def test_site_scale_leaves_the_neighbours_alone():
    small, large = (EnvSetup.load(ENV, {"site_scale": scale}).workload for scale in (1, 2))
    assert (small.num_gpus, large.num_gpus) == (4448, 8896)
    assert (
        small.draw(Episode("train", 0, 0)).peaks_kw == large.draw(Episode("train", 0, 0)).peaks_kw
    )
    gaps_s = [each.pools.mixes[0].mean_gap_s("train") for each in (small, large)]
    assert gaps_s[0] == pytest.approx(2 * gaps_s[1])


def test_plan_finds_the_largest_site(rackgym_command, tmp_path):
    """A server at its best draws 8.03 kW, so twelve fit."""
    written(tmp_path, "site.toml", "noise = false\nconnection_kw = 100\nduration_s = 120\n" + MODEL)
    status, _, errors = rackgym_command(
        *f"plan --env {ENV} --scenario site.toml --feeder none --no-cooling --policy none".split(),
        *(
            "--find",
            "site_scale",
            "--target",
            "breach_time_pct<=1",
            "tokens_pct>=98",
            "--episodes",
            1,
            "--out",
            "plan",
        ),
    )
    assert status == 0, errors
    assert json.loads((tmp_path / "plan" / "plan.json").read_text())["answers"] == {"none": 1.2}


CURVE = 'pools = [{{ name = "p", nodes = 1, curve = {} }}]'


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("", {}, "needs models or pools"),
        (MODEL + "screen = true", {}, "screen is for"),
        (MODEL.replace("80", "80, initial_batch = 96"), {}, "initial_batch must be among"),
        (
            MODEL + "curtailment = { start_h = 1, duration_h = 1, depth = 25 }",
            {},
            "depth at most 1",
        ),
        (CURVE.format('"pretrian"'), {}, "did you mean 'pretrain'"),
        (CURVE.format("{ cap_w = [2, 1], power_w = [2, 1], speed = [1, 1] }"), {}, "must rise"),
        (MODEL, {"tick_s": 7}, "tick_s must divide"),
        (MODEL, {"days": 100, "tick_s": 1}, "1,000,000 ticks"),
        (MODEL, {"trace": "jobs.csv"}, "trace has no effect"),
        (MODEL, {"demand": 70}, "demand must be from 0 to 1"),
        (MODEL, {"time_zone": "UTC"}, "no table names a zone"),
        (POOL + "gpu_rating_w = 300", {}, "pool p draws 76.2 W .* lower idle_w_per_gpu"),
        (POOL, {"first_job": 0}, "first_job needs a trace"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, scenario, options, message):
    with pytest.raises(UserError, match=message):
        begun(tmp_path, scenario, **options)


@pytest.mark.parametrize(
    ("scenario", "labels"),
    [(MODEL, ["kW", "tokens served, %"]), (POOL, ["kW", "GPU cap, W", "waiting GPUs"])],
)
def test_picture_has_no_panel_for_what_the_site_lacks(tmp_path, scenario, labels):
    task = play(begun(tmp_path, scenario, tick_s=3600), "none")
    assert [panel.get_ylabel() for panel in Report(task).figures()["day"].axes] == labels
