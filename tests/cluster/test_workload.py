import numpy as np
import pytest

from rackgym import UserError
from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.simulator import counted_jobs
from rackgym.sim.core.streams import Episode
from tests.support import played, shared_file


def openb(name):
    return shared_file("cluster", "data", f"openb_{name}.csv")


def drawn_jobs(**options):
    """Those that a roomy cluster counts in a training episode."""
    task = make_task("cluster-v0", {"when_full": "reject"} | options)
    task.reset(0, Episode("train", 0, 0))
    resolve("cluster-v0", "best-fit").build(task).play(task.all_slots)
    return task, counted_jobs(task.cluster(0))


def test_default_workload_offers_its_stated_load():
    task, jobs = drawn_jobs(num_jobs=1_000_000)
    assert "83.7 % of GPUs and 90.7 % of CPUs, with arrivals 8 s apart" in task.describe()[-1]
    gpus = task.workload.shapes["gpu"][jobs["shape"]] / 1000
    assert (gpus * jobs["duration_s"]).mean() == pytest.approx(3427, rel=0.02)
    gaps_s = np.diff(jobs["arrival_s"])
    assert (gaps_s.mean(), gaps_s.std()) == pytest.approx((8, 8), rel=0.01)
    assert np.median(jobs["duration_s"][gpus == 1]) == pytest.approx(748, rel=0.02)


@pytest.mark.parametrize("cluster", [{"num_node": 16}, {"num_node": 200, "num_gpus_per_node": 16}])
def test_a_mix_with_no_rate_runs_at_the_default_load_of_its_scarcer_resource(cluster):
    task, jobs = drawn_jobs(num_jobs=300_000, **cluster)
    shapes, head = task.workload.shapes[jobs["shape"]], task.cluster(0).head
    share_s = jobs["duration_s"].astype(float) / np.ptp(jobs["arrival_s"])
    loads = (
        share_s @ shapes["gpu"] / head["gpu"] / 0.837,
        share_s @ shapes["cpu"] / head["cpu"] / 0.907,
    )
    assert max(loads) == pytest.approx(1, abs=0.03)


def test_alibaba_mix_is_capped_and_its_oversized_jobs_are_reported():
    task, jobs = drawn_jobs(trace=openb("pod_list_default"), timing="mix")
    assert "5 of 8,152 jobs can never run: they fit no node." in task.describe()
    assert jobs["duration_s"].max() == 86_400
    assert " ".join(task.describe()).count("83.7 % of GPUs") == 4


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
    return (draw.jobs["duration_s"][draw.counted.start : draw.counted.stop] - 1000).tolist()


def test_a_timed_log_is_split_in_time_order(log):
    task = make_task("cluster-v0", {"trace": log, "num_jobs": 6})
    windows = [rows_of(task, "train", number) for number in range(600)]
    assert {row for window in windows for row in window} == set(range(60))
    assert all(np.diff(window).tolist() == [1] * 5 for window in windows)
    for split, first in (("validate", 60), ("evaluate", 80)):
        firsts = [first, first + 6, first + 12, first]
        assert [rows_of(task, split, n) for n in range(4)] == [[*range(f, f + 6)] for f in firsts]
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
    task, jobs = drawn_jobs(estimates="noisy", estimate_error=0.5)
    errors = np.log(jobs["estimate_s"] / jobs["duration_s"])
    assert errors.std() == pytest.approx(0.5, rel=0.02)
    assert abs(np.corrcoef(errors, np.log(jobs["duration_s"]))[0, 1]) < 0.02
    task.reset(0, Episode("train", 0, 0))
    estimate_s = task.view(0).job.estimate_s
    assert task.observe(task.all_slots)["context"][0, -1] == pytest.approx(
        estimate_s / (estimate_s + 3600)
    )
    assert "job_estimate" not in make_task("cluster-v0", {}).context_features


def test_an_option_that_would_be_ignored_is_refused(log):
    with pytest.raises(UserError, match="interarrival_time has no effect"):
        make_task("cluster-v0", {"trace": log, "timing": "recorded", "interarrival_time": 3})
