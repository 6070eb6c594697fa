"""Repeats, units and measured power in the logs of supercomputers."""

import numpy as np
import pandas as pd
import pytest

from rackgym import UserError
from rackgym.sim.core.logs import timed_job_keys
from rackgym.sim.facility.readers import read_log
from rackgym.sim.facility.snapshot import save_snapshot
from rackgym.sim.facility.trace import drawn_w
from tests.facility.rig import whole, write_swf
from tests.readers.rig import INPUTS, assert_column, saved
from tests.support import shared_file

PROFILE = INPUTS / "frontier_profile_half_reporting.parquet"


def rewritten(folder, name, **columns):
    pd.read_parquet(INPUTS / name).assign(**columns).to_parquet(folder / name)
    return folder / name


def energies_kwh(trace, **options):
    return whole(trace, "replay", **options).timeline(0).jobs["energy_kwh"].tolist()


@pytest.mark.parametrize(
    ("name", "run_s"), [("swf_text_field", 600), ("swf_text_field_slow", 3600)]
)
def test_swf_fields_after_the_18th_may_be_text(name, run_s):
    assert_column(read_log(INPUTS / f"{name}.swf"), "run_s", [run_s] * 3)


def test_a_public_swf_log_with_text_loads():
    path = shared_file("faults", "data", "metacentrum_wagap_head.swf")
    runs_s = {line.split()[0]: int(line.split()[3]) for line in path.read_text().splitlines()}
    assert set(read_log(path).column("id")) == {job for job, run_s in runs_s.items() if run_s > 0}


def test_swf_logs_with_two_clocks_or_limits_in_minutes_are_refused(tmp_path):
    text = (INPUTS / "pacific.swf").read_text()
    with pytest.raises(UserError, match="line 9: a log with another UnixStartTime"):
        read_log(saved(tmp_path, text + text.replace("1704916800", "1705916800")))
    with pytest.raises(UserError, match="limits are not in the unit of SWF"):
        read_log(write_swf(tmp_path / "log", [[0, 5400, 1, 120]] * 3, 1))


def test_frontier_s_snapshots_are_two_jobs_in_a_file_or_a_folder(tmp_path):
    rows = pd.read_parquet(INPUTS / "frontier_snapshots.parquet")
    planned = rows["time_end"].fillna(rows["time_start"] + pd.Timedelta(hours=2))
    for day, part in rows.assign(time_end=planned).groupby(rows.index // 35):
        (folder := tmp_path / f"date={9 - day}").mkdir()
        part.to_parquet(folder / "part.parquet")
    for path in (INPUTS / "frontier_snapshots.parquet", tmp_path):
        log = read_log(path)
        assert log.jobs[["id", "run_s"]].to_numpy().tolist() == [["700", 600], ["701", 600]]
        assert log.dropped == {"they repeat a job that another row has": 48}


def test_frontier_s_limits_are_minutes():
    log = read_log(INPUTS / "frontier_limit_minutes.parquet")
    assert log.jobs[["run_s", "limit_s"]].to_numpy().tolist() == [[5400, 7200]] * 3


def test_sums_are_over_the_nodes_that_report():
    log = read_log(INPUTS / "frontier_one.parquet", profile=PROFILE)
    assert log.samples["gpu_util"] == pytest.approx((100_000 / 50 / 4 - 88) / (560 - 88))
    assert log.samples["cpu_util"] == pytest.approx((12_500 / 50 - 90) / (280 - 90))


def test_an_absurd_reading_gives_way_to_its_neighbour(tmp_path):
    gpu_w = np.where(np.isin(np.arange(42), [0, 9]), 4e12, 100_000)
    profile = rewritten(tmp_path, PROFILE.name, sum_gpu_power=gpu_w, mean_node_power=np.nan)
    log = read_log(INPUTS / "frontier_one.parquet", profile=profile)
    assert log.samples["gpu_util"] == pytest.approx([(500 - 88) / (560 - 88)] * 40)
    assert any(note.startswith("Ignored 2 power readings") for note in log.notes)


@pytest.mark.parametrize("metered", [False, True])
def test_sacct_energy_is_kept_even_below_the_model_s_idle_power(metered):
    found = energies_kwh(INPUTS / "energy_250w.txt", metered_power=metered)
    assert found == pytest.approx([0.25, 0.5, 0.75])


def test_an_overflowed_meter_is_ignored_and_counted():
    task = whole(INPUTS / "overflowed_meter.txt", "replay", metered_power=True)
    energies = task.timeline(0).jobs["energy_kwh"]
    assert energies.drop(1).tolist() == pytest.approx([1.5] * 5)
    assert 0.6 < energies[1] < 2.8
    assert any(line.startswith("Ignored 1 power readings") for line in task.describe())


def test_pm100_keeps_a_node_trace_that_stands_alone():
    log = read_log(INPUTS / "pm100_node_trace_only.parquet")
    assert_column(log, "num_samples", [3, 3])
    assert drawn_w(log.system, log.samples[:3], use_meters=False) == pytest.approx(610)


def test_joules_are_not_taken_for_watts(tmp_path):
    with pytest.raises(UserError, match="in watts, not energy"):
        read_log(INPUTS / "pm100_schema_joules.parquet")
    profile = rewritten(tmp_path, PROFILE.name, sum_gpu_power=1.5e6 * 15)
    with pytest.raises(UserError, match="in watts, not energy"):
        read_log(INPUTS / "frontier_one.parquet", profile=profile)


def test_pm100_rows_count_once(tmp_path):
    rows = pd.read_parquet(INPUTS / "pm100_node_trace_only.parquet")
    pd.concat([rows, rows]).to_parquet(path := tmp_path / "twice.parquet", index=False)
    assert_column(read_log(path), "id", ["0", "1"])


def test_a_snapshot_keeps_measured_power(tmp_path):
    save_snapshot(read_log(INPUTS / "energy_250w.txt"), path := tmp_path / "snapshot.parquet")
    assert energies_kwh(path) == pytest.approx([0.25, 0.5, 0.75])


def test_a_zoned_log_keeps_its_wall_clock_and_its_jobs_keys(tmp_path):
    name = "frontier_limit_minutes.parquet"
    submitted = pd.read_parquet(INPUTS / name)["time_submission"]
    log = read_log(rewritten(tmp_path, name, time_submission=submitted.dt.tz_convert("Etc/GMT+5")))
    save_snapshot(log, path := tmp_path / "snapshot.parquet")
    keys = timed_job_keys(submitted.map(pd.Timestamp.timestamp).to_numpy(), np.full(3, 5400))
    for each in (log, read_log(path)):
        assert str(np.datetime64(each.origin_s, "s")) == "2025-03-04T03:00:00"
        assert (each.utc_offset_s, each.job_keys().tolist()) == (-5 * 3600, keys.tolist())
