"""Reading logs, and choosing what to play of them."""

import gzip
import hmac
import json

import numpy as np
import pandas as pd
import pytest

from rackgym.envs.facility.options import OutputOptions
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility.readers import read_log
from tests.facility.rig import ENV, records, starts, summary, whole, write_swf
from tests.support import played, shared_file

NOON = pd.Timestamp("2020-05-06 12:00", tz="UTC")
MARCONI_IDLE_W, MARCONI_NODE_IDLE_W = 605_894.8, 555.76
SACCT = """\
JobIDRaw|JobName|User|Account|Submit|Start|Elapsed|Timelimit|NNodes|State|ConsumedEnergyRaw
11|[red]se\x1bcret|ann|lab|2024-03-01T08:00:00|2024-03-01T08:00:30|01:40|10:00|2|COMPLETED|300000
12|other|bo|lab|2024-03-01T08:01:00|2024-03-01T08:05:00|00:50|UNLIMITED|1|FAILED|0
"""


def at(*seconds):
    return [NOON + pd.Timedelta(seconds=each) for each in seconds]


@pytest.fixture
def pm100(tmp_path):
    """Per node, job 7 is idle for 20 s and then at full use; its memory draws 40 W."""
    idle_w, full_w = 94.5 + 300 + 40 + 87, 504 + 1200 + 40 + 87
    table = {
        "job_id": [7, 8, 9],
        "user_id": [1, 2, 2],
        "priority": [5, 6, 6],
        "job_state": ["COMPLETED"] * 3,
        "submit_time": at(0, 0, 0),
        "start_time": at(0, 100, 100),
        "run_time": [70, 20, 20],
        "time_limit": [2, 1, 1],
        "num_nodes_alloc": [2, 1, 1],
        "nodes": [[19, 40], [979], [3]],
        "node_power_consumption": [[2 * idle_w, 2 * full_w, 1], [idle_w], [None]],
        "cpu_power_consumption": [[189, 1008], [94.5], [94.5]],
        "mem_power_consumption": [[80, 80, 80, 80], [40], [40]],
    }
    pd.DataFrame(table).to_parquet(path := tmp_path / "job_table.parquet")
    return path


def test_the_kth_log_is_cleaned_as_published():
    log = read_log(shared_file("facility", "data", "KTH-SP2.swf"))
    assert (len(log.jobs), sum(log.dropped.values()), log.system.num_nodes) == (28_481, 8, 100)
    assert any(line.startswith("475 of its jobs ran past") for line in log.describe())
    assert str(np.datetime64(log.origin_s, "s")) == "1996-09-23T14:00:31"


def test_unusable_rows_are_dropped_and_counted(tmp_path):
    jobs = [[9, 5.5, 2, -1], [0, 9, 1, 4], [1, 0, 1, 1], [1, 1, -1, 1], [-1, 1, 1, 1], [1, 1, 5, 1]]
    trace = write_swf(tmp_path / "log", jobs, 4, header="7 1 oops\n\n8 1 -1 5")
    task = whole(trace)
    assert records(task)[["submit_s", "run_s", "estimate_s"]].tolist() == [(0, 4, 4), (9, 6, 6)]
    assert [line for line in task.describe() if "Dropped" in line] == [
        "Dropped 2 of its rows because they are not 18 numbers.",
        "Dropped 1 of its rows because they have no submission time.",
        "Dropped 1 of its rows because they have no run time.",
        "Dropped 1 of its rows because they have no node count.",
    ]
    assert "1 of its jobs can never run: they need over 4 nodes." in task.describe()


def test_processors_are_divided_into_nodes_and_gzip_is_read(tmp_path):
    plain = write_swf(tmp_path / "log", [[0, 1, 5, 1]], 32, header="; MaxNodes: 8")
    packed = tmp_path / "log.swf.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes().replace(b"\n", b"\r\n")))
    for procs, expected in ((None, (8, 2)), (16, (2, 1))):
        task = whole(packed, procs_per_node=procs)
        assert (task.system.num_nodes, records(task)["nodes"][0]) == expected


def test_a_job_that_alone_breaks_the_cap_is_counted_apart(pm100):
    task = whole(pm100, power_cap_mw=(MARCONI_IDLE_W + 2000) / 1e6)
    assert "1 of its jobs can never run: they alone break the power cap." in task.describe()
    assert task.results(0)["unrunnable_jobs"] == 1
    assert task.timeline(0).jobs["id"].tolist() == ["8"]


def test_pm100_traces_drive_the_model_on_the_recorded_nodes(pm100):
    task = whole(pm100, "replay")
    timeline, found = task.timeline(0), task.results(0)
    added_w = 2 * (1865.26 - MARCONI_NODE_IDLE_W)
    expected_w = MARCONI_IDLE_W + added_w * np.array([0, 1, 1, 0.5, 0, 0])
    assert task.system.name == "marconi100"
    assert records(task)["estimate_s"].tolist() == [120, 60]
    assert "Dropped 1 of its rows because their power traces have gaps." in task.describe()
    assert 1000 * timeline.series["power_kw"].to_numpy() == pytest.approx(expected_w)
    assert found["energy_mwh"] * 3.6e9 == pytest.approx(20 * expected_w.sum())
    assert found["peak_mw"] * 1e6 == pytest.approx(expected_w.max())
    assert np.flatnonzero(timeline.cdu_w[1] > 13_000).tolist() == [0, 2]


def test_metered_power_is_the_reading_with_the_meter_s_error(pm100):
    row = whole(pm100, "replay", metered_power=True).timeline(0).series.iloc[1]
    assert 1000 * row["power_kw"] == pytest.approx(
        MARCONI_IDLE_W + 2 * (1831 - MARCONI_NODE_IDLE_W)
    )
    modelled_w = 0.05 * 978 * np.linalg.norm([94.5, 300, 74.26, 42, 45])
    assert 1000 * row["power_sigma_kw"] == pytest.approx(np.hypot(modelled_w, 0.002 * 2 * 1831))


def test_fast_forward_joins_running_jobs_part_way_through(pm100):
    task = played(ENV, "replay", trace=pm100, fast_forward=30, duration="1m")
    found = summary(task)
    expected_j = 60 * MARCONI_IDLE_W + 40 * 2 * (1865.26 - MARCONI_NODE_IDLE_W)
    assert found["energy_mwh"] * 3.6e9 == pytest.approx(expected_j)
    assert task.timeline(0).series["power_kw"].sum() * 20_000 == pytest.approx(expected_j)
    assert (found["jobs_completed"], found["jobs_queued"], found["mean_wait_s"]) == (1, 1, 90)
    drained = played(ENV, "fcfs", trace=pm100, start="2020-05-06T12:00:30", duration=1, drain=True)
    assert starts(drained) == [0, 30]


def test_one_job_by_its_id(pm100):
    assert summary(played(ENV, "replay", trace=pm100, job_id=8))["duration_s"] == 20


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_frontier_s_two_tables(tmp_path, suffix):
    jobs = {"job_id": [1, 2], "allocation_id": [50, 51], "node_count": [10, 1], "time_limit": 60}
    jobs |= {"time_submission": at(0, 0), "time_start": at(0, 45), "time_end": at(45, 60)}
    profile = {"allocation_id": [50, 50, 99], "timestamp": at(17, 2, 2)}
    profile |= {"sum_cpu0_power": [2800, 900, 1], "sum_gpu_power": [22_400, 3520, 1]}
    paths = {name: tmp_path / f"{name}{suffix}" for name in ("jobs", "profile")}
    for path, table in zip(paths.values(), (jobs, profile), strict=True):
        getattr(pd.DataFrame(table), f"to_{suffix[1:]}")(path, index=False)
    task = whole(paths["jobs"], "replay", profile=paths["profile"])
    full_kw = 7306.5238 + 10 * (190 + 4 * 472) / (0.98 * 0.96) / 1000
    power_kw = task.timeline(0).series["power_kw"]
    assert power_kw[:3].tolist() == pytest.approx([7306.5238, full_kw, full_kw])
    assert "1 of its jobs have no power data, so their utilisation is drawn." in task.describe()


@pytest.mark.parametrize("metered", [False, True])
def test_sacct_energy_sets_a_job_s_power(tmp_path, metered):
    (trace := tmp_path / "sacct.txt").write_text(SACCT)
    timeline = whole(trace, "replay", system="lassen", metered_power=metered).timeline(0)
    assert timeline.jobs["start_s"].tolist() == [30, 300]
    assert timeline.jobs["energy_kwh"][0] * 3.6e6 == pytest.approx(300_000)
    assert str(timeline.series["clock"][0]) == "2024-03-01 08:00:00"


def test_splits_use_their_own_jobs_and_poisson_keeps_the_jobs(tmp_path):
    trace = write_swf(tmp_path / "log", [[100 * n, 50, 1, 50] for n in range(1000)], 2)
    windows = make_task(ENV, {"trace": trace, "num_jobs": 150}).workload
    for split, (low, high) in {"train": (0, 600), "evaluate": (800, 1000)}.items():
        rows = np.concatenate([windows.draw(Episode(split, 0, n)).jobs["row"] for n in range(9)])
        assert low <= rows.min() < rows.max() < high
    gaps_s = np.diff(records(whole(trace, poisson_arrivals=True, load=0.5))["submit_s"])
    assert (len(gaps_s), gaps_s.mean(), gaps_s.std()) == pytest.approx((999, 50, 50), rel=0.15)


def test_a_snapshot_plays_like_its_source(tmp_path, pm100):
    sources = ({"trace": pm100, "first_job": 0}, {"num_jobs": 30, "system": "lassen"})
    for number, options in enumerate(sources):
        task = played(ENV, "easy", **options)
        (folder := tmp_path / str(number)).mkdir()
        Report(task, 0, OutputOptions(save_snapshot=True)).export(folder, None)
        again = whole(folder / "snapshot.parquet", "easy")
        assert summary(again) == pytest.approx(summary(task))


def test_simulate_shows_and_hides_names(rackgym_command, tmp_path):
    (tmp_path / "sacct.txt").write_text(SACCT)
    (tmp_path / "key").write_text("sesame\n")
    flags = ["--env", ENV, "--trace", "sacct.txt", "--first-job", 0, "--live", "--uncertainty"]
    hidden = ["--key-file", "key", "--save-snapshot", "--picture-format", "eps", "--out", "hidden"]
    status, shown, errors = rackgym_command("simulate", *flags, *hidden)
    assert status == 0, errors
    digest = hmac.new(b"sesame", b"ann", "sha256").hexdigest()
    assert digest[:8] in shown
    assert "cret" not in shown + errors
    for name in ("jobs", "snapshot"):
        table = pd.read_parquet(tmp_path / "hidden" / f"{name}.parquet")
        assert table["user"][0] == digest
        assert all(
            table[column].str.fullmatch("[0-9a-f]{64}").all() for column in ("name", "account")
        )
    pictures = {path.stem for path in (tmp_path / "hidden").glob("*.eps")}
    assert pictures == {"power", "loss", "pue", "temperature", "utilization"}
    assert json.loads((tmp_path / "hidden" / "summary.json").read_text())["jobs_completed"] == 2


def test_the_dashboard_animates_on_a_terminal_and_keeps_names_as_text(
    tmp_path, monkeypatch, capsys
):
    (trace := tmp_path / "sacct.txt").write_text(SACCT)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    task = whole(trace)
    Report(task, 0, OutputOptions(live=True, live_seconds=0.5)).export(tmp_path, None)
    shown = capsys.readouterr().out
    assert "[red]se?cret" in shown
    assert "08:00:00" in shown
    assert "08:02:15" in shown  # The last step of 100 s and 50 s, one after the other.


def test_random_keys_differ_and_bands_come_on_request():
    task = played(ENV, "fcfs", workload="peak")
    outputs = OutputOptions
    names = {task.timeline(0, outputs(anonymize=True)).jobs["name"][0] for _ in range(2)}
    assert len(names - {"peak"}) == 2
    figures = [
        Report(task, 0, outputs(uncertainty=wanted)).figures()["power"] for wanted in (False, True)
    ]
    assert [len(figure.axes[0].collections) for figure in figures] == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trace": "missing.swf"}, "cannot read"),
        ({"trace": "missing.parquet"}, "cannot read"),
        ({"trace": "junk.parquet"}, "cannot read"),
        ({"trace": "junk"}, "is not SWF"),
        ({"trace": "log", "job_id": "9"}, "no usable job with the id"),
        ({"trace": "log", "fast_forward": "9d"}, "it covers"),
        ({"trace": "log", "first_job": 0, "metered_power": True}, "no metered"),
        ({"trace": "log", "first_job": 0, "start": "2020-01-01"}, "only one of"),
        ({"trace": "log", "num_nodes": 1}, "no usable job.*over 1 nodes"),
        ({"first_job": 0}, "needs trace"),
        ({"duration": "30:00"}, "minutes or hours"),
        ({"power_cap_mw": 5}, "below the idle power"),
        ({"workload": "peak", "power_cap_mw": 20}, "breaks the power cap"),
        ({"system": "fronteir"}, "did you mean 'frontier'"),
        ({"weather": "290"}, "weather must be from"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_swf(tmp_path / "log", [[0, 1, 2, 1]], 2)
    for name in ("junk", "junk.parquet"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(UserError, match=message):
        played(ENV, "fcfs", **options)


def test_a_job_that_was_swapped_out_counts_once(tmp_path):
    runs = [(0, 30, 1), (0, 10, 2), (-1, 20, 3)]
    rows = [f"1 {submit} 0 {run} 1 -1 -1 1 60 -1 {status}" for submit, run, status in runs]
    (path := tmp_path / "log.swf").write_text("".join(row + " -1" * 7 + "\n" for row in rows))
    log = read_log(path)
    assert log.column("run_s").tolist() == [30]
    assert log.dropped["they are parts of a job"] == 2
