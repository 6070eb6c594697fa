import numpy as np
import pytest

from rackgym import UserError
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import SPLITS, Episode
from tests.support import played, shared_file


def openb(name):
    return shared_file("cluster", "data", f"openb_{name}.csv")


def test_default_workload_offers_its_stated_load():
    workload = make_task("cluster-v0", {"num_jobs": 1_000_000}).workload
    assert workload.offered_load(8) == pytest.approx((0.837, 0.907), abs=0.001)
    jobs = workload.draw(Episode("train", 0, 0)).jobs
    gpus = workload.shapes["gpu"][jobs["shape"]] / 1000
    assert (gpus * jobs["duration_s"]).mean() == pytest.approx(3427, rel=0.02)
    assert np.diff(jobs["arrival_s"]).mean() == pytest.approx(8, rel=0.01)
    assert np.median(jobs["duration_s"][gpus == 1]) == pytest.approx(748, rel=0.02)


def test_alibaba_trace_is_capped_and_its_oversized_jobs_are_reported():
    options = {"trace": openb("pod_list_default")}
    task = make_task("cluster-v0", options)
    assert "Dropped 5 of 8,152 jobs: they fit no node." in task.describe()
    assert task.workload.draw(Episode("train", 0, 0)).jobs["duration_s"].max() == 86_400
    assert (
        task.workload.offered_load(8)[0] < 1 < 5.5 < task.workload.offered_load(8, capped=False)[0]
    )


def test_node_sample_keeps_the_mix_of_types():
    task = make_task("cluster-v0", {"nodes": openb("node_list_gpu_node"), "num_node": 100})
    devices = task.workload.inventory.nodes["devices"]
    assert len(devices) == 100
    assert devices.mean() == pytest.approx(6212 / 1213, rel=0.03)


def test_fill_stops_just_short_of_its_demand():
    task = played("cluster-fill-v0", "fgd", 5)
    for slot in range(5):
        head = task.cluster(slot).head
        assert 0 <= 1.3 * head["gpu"] - head["arrived_gpu"] < 8000
        assert head["arrived_gpu"] - head["rejected_gpu"] == head["gpu"] - head["gpu_free"]


@pytest.fixture
def log(tmp_path):
    """100 one-GPU jobs whose durations name their row, in bursts of two."""
    path = tmp_path / "log.csv"
    rows = [f"1,{row // 2 * 100_000 + row % 2},{row + 1000}" for row in reversed(range(100))]
    path.write_text("num_gpu,submit_time,duration\n" + "\n".join(rows))
    return path


def rows_of(task, split, number=0):
    draw = task.workload.draw(Episode(split, 0, number))
    return (draw.jobs["duration_s"][draw.warm_up_jobs :] - 1000).tolist()


def test_a_timed_log_is_split_in_time_order(log):
    task = make_task("cluster-v0", {"trace": log, "timing": "recorded", "num_jobs": 15})
    for split, rows in zip(SPLITS, (range(60), range(60, 80), range(80, 100)), strict=True):
        windows = [rows_of(task, split, number) for number in range(300)]
        assert {row for window in windows for row in window} == set(rows)
        assert all(np.diff(window).tolist() == [1] * 14 for window in windows)
    assert "evaluate on jobs 80 to 99" in " ".join(task.describe())


def test_first_job_picks_an_exact_window(log):
    task = make_task("cluster-v0", {"trace": log, "first_job": 7, "num_jobs": 3})
    assert rows_of(task, "train") == rows_of(task, "evaluate", 5) == [7, 8, 9]


def test_load_rescales_recorded_times_and_keeps_bursts(log):
    options = {"trace": log, "load": 0.9, "first_job": 0, "num_node": 1}
    jobs = make_task("cluster-v0", options).workload.draw(Episode("train", 0, 0)).jobs
    assert jobs["duration_s"].sum() / (8 * jobs["arrival_s"][-1]) == pytest.approx(0.9)
    assert jobs["arrival_s"][2] / jobs["arrival_s"][1] == pytest.approx(100_000)


def test_noisy_estimates_have_the_stated_error_and_only_then_are_observed():
    task = make_task("cluster-v0", {"estimates": "noisy", "estimate_error": 0.5})
    jobs = task.workload.draw(Episode("train", 0, 0)).jobs
    assert np.log(jobs["estimate_s"] / jobs["duration_s"]).std() == pytest.approx(0.5, rel=0.02)
    task.reset(0, Episode("train", 0, 0))
    estimate_s = task.view(0).job.estimate_s
    assert task.observe(task.all_slots)["context"][0, -1] == pytest.approx(
        estimate_s / (estimate_s + 3600)
    )
    assert "job_estimate" not in make_task("cluster-v0", {}).context_features


def test_an_option_that_would_be_ignored_is_refused(log):
    with pytest.raises(UserError, match="interarrival_time has no effect"):
        make_task("cluster-v0", {"trace": log, "timing": "recorded", "interarrival_time": 3})
