"""The generated jobs, a log's windows and their starts, and what a fork draws."""

import numpy as np
import pytest

import rackgym
from rackgym import Episode, UserError
from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from tests.cluster_queue.rig import ENV, begun, job_table, log_file, played


def busy_log(folder, name="jobs.csv", seed=0, count=500, **more):
    generator = np.random.default_rng(seed)
    jobs = {
        "submit": generator.integers(0, 120, count).cumsum(),
        "duration": generator.integers(1, 500, count),
        "gpus": generator.choice([1, 2, 4, 8, 16, 24], count, p=[0.5, 0.2, 0.1, 0.1, 0.07, 0.03]),
        "user": generator.choice(list("uvw"), count),
    }
    return log_file(folder, name, **jobs | more)


def workload_of(**options):
    return EnvSetup.load(ENV, options).workload


def test_generated_jobs_have_the_measured_figures():
    workload = workload_of()
    jobs = workload.generate(200_000, np.random.default_rng(0))
    gpus, gaps_s = workload.kinds["gpu"][jobs["kind"]] // 1000, np.diff(jobs["submit_s"])
    shares = [100 * (gpus == size).mean() for size in (1, 2, 4, 8, 16, 32, 64)]
    assert shares == pytest.approx([57.1, 3.2, 10.6, 16.6, 4.8, 6.8, 0.9], abs=0.8)
    weights = 1 / np.arange(1, 17)
    assert np.bincount(jobs["user"]) / len(jobs) == pytest.approx(weights / weights.sum(), abs=0.01)
    repeats = 0.065 / (1 - 0.61 + 0.065)
    assert (gaps_s == 2).mean() == pytest.approx(repeats, abs=0.02)
    assert (np.diff(jobs["user"]) == 0).mean() > repeats + (1 - repeats) * 0.62
    assert np.median(gaps_s[gaps_s != 2]) == pytest.approx(155, rel=0.06)
    for size, quartiles_s in ((1, (96, 235, 1816)), (8, (112, 190, 724)), (32, (45, 206, 736))):
        below = [(jobs["duration_s"][gpus == size] <= each).mean() for each in quartiles_s]
        assert below == pytest.approx([0.25, 0.5, 0.75], abs=0.025)


@pytest.mark.parametrize("is_logged", [False, True])
def test_the_work_within_a_window_is_its_load(tmp_path, is_logged):
    log = {"trace": busy_log(tmp_path), "num_jobs": 100} if is_logged else {}
    jobs = job_table(played("fifo", load=0.7, num_node=2, **log))
    span_s = jobs["submit_s"].max()
    work = jobs["gpus"] @ np.minimum(jobs["duration_s"], span_s - jobs["submit_s"])
    assert work / (16 * span_s) == pytest.approx(0.7, rel=1e-3)
    assert (jobs["submit_s"] % 1 == 0).all()


def test_too_few_jobs_for_a_load_is_said(tmp_path):
    described = workload_of(trace=busy_log(tmp_path), load=0.9, num_node=500).describe()
    assert "5 evaluation windows have too few jobs" in described[-1]


@pytest.mark.parametrize("options", [{"load": 0.9}, {}])
def test_each_evaluated_job_of_each_log_counts_once(tmp_path, options):
    logs = [busy_log(tmp_path, "a.csv"), busy_log(tmp_path, "b.csv", 1, 300)]
    workload, rows, dropped = workload_of(trace=logs, num_node=2, **options), [], 0
    for number in range(len(workload.samples("evaluate"))):
        draw = workload.draw(Episode("evaluate", 0, number))
        rows += [(draw.log, row) for row in draw.arrivals["row"][draw.counted]]
        dropped += draw.unrunnable_jobs
    expected = {(0, row) for row in range(400, 500)} | {(1, row) for row in range(240, 300)}
    assert len(set(rows)) == len(rows) == len(expected) - dropped < len(expected)
    assert set(rows) <= expected
    for split, ends in (("train", (300, 180)), ("validate", (400, 240))):
        draws = [workload.draw(Episode(split, 0, number)) for number in range(20)]
        assert {draw.log for draw in draws} == {0, 1}
        assert all(draw.arrivals["row"].max() < ends[draw.log] for draw in draws)
    assert len(workload.job_keys("evaluate")) == 160


def test_history_is_what_had_ended(tmp_path):
    trace = log_file(tmp_path, submit=[0, 10, 20, 100, 110], duration=[90, 91, 5, 1, 1], gpus=1)
    assert workload_of(trace=trace, first_job=3).draw(Episode("train", 0, 0)).history[
        "row"
    ].tolist() == [2, 0]


def test_a_window_starts_as_the_whole_log_would_and_later_jobs_keep_coming(tmp_path):
    options = {"trace": busy_log(tmp_path), "num_node": 2}
    whole = job_table(played("first-fit", first_job=0, **options)).set_index("log_row")
    first = begun(**options).view(0)
    assert len(first.running) > 0
    assert first.waiting.age_s.max() > 0
    for number in range(5):
        window = job_table(played("first-fit", number, **options)).set_index("log_row")
        assert window["end_s"].equals(whole["end_s"][window.index])


def test_a_log_at_its_own_times_sizes_the_cluster(tmp_path):
    trace = log_file(tmp_path, submit=[0, 5, 9, 50], duration=[10, 10, 10, 1], gpus=[8, 8, 4, 1])
    assert len(workload_of(trace=trace).inventory.nodes) == 3
    assert len(workload_of(trace=trace, load=0.5).inventory.nodes) == 8


def test_a_gang_takes_the_fewest_nodes(tmp_path):
    trace = log_file(tmp_path, submit=[0, 0, 1], duration=5, gpus=[12, 20, 25])
    task = begun(trace=trace, num_node=3, first_job=0)
    assert [job[1:3] for job in task.view(0).waiting] == [(12, 2), (21, 3)]
    assert "1 jobs' GPUs are rounded up" in " ".join(task.describe())


def test_large_priorities_become_four_levels_and_words_are_refused(tmp_path):
    priority = np.resize([10, 4_000_000_000, 500, 70], 500)
    workload = workload_of(trace=busy_log(tmp_path, priority=priority), priority_weight=2)
    assert workload.pool["priority"][:4].tolist() == [0, 3, 2, 1]
    worded = busy_log(tmp_path, priority="high")
    assert not workload_of(trace=worded).pool["priority"].any()
    with pytest.raises(UserError, match="'high', which is not a number"):
        workload_of(trace=worded, priority_weight=2)
    with pytest.raises(UserError, match="has no priorities"):
        workload_of(trace=busy_log(tmp_path), priority_weight=2)


def test_a_log_without_times_or_durations_runs(tmp_path):
    task = played("qssf", trace=log_file(tmp_path, gpus=[1, 8] * 100), num_node=1)
    assert task.results(0)["mean_jct_s"] > 0
    assert "arrive at random" in " ".join(task.describe())


def test_variety_changes_only_training():
    varied, usual = (workload_of(variety=variety, num_jobs=50) for variety in (True, False))
    draws = [varied.draw(Episode("train", 0, number)) for number in range(60)]
    sizes = [len(draw.nodes) for draw in draws]
    assert 4 <= min(sizes) < 8 == np.median(sizes) < 16 < max(sizes) <= 32
    assert 10 < sum(not draw.history["user"].any() for draw in draws) < 30
    for number in range(10):
        np.testing.assert_equal(*(w.draw(Episode("validate", 0, number)) for w in (varied, usual)))


@pytest.mark.parametrize("is_logged", [False, True])
def test_it_conforms_with_every_rule_on(tmp_path, is_logged):
    options = {"priority_weight": 2, "quotas": "a=8", "cross_rack_slowdown": 1.3}
    options |= {"nodes_per_rack": 1, "failures_per_1000_node_days": 10_000, "num_node": 2}
    options |= {"num_jobs": 12, "max_duration_s": 400, "restart_s": 20}
    if is_logged:
        options["trace"] = busy_log(tmp_path, count=80, group="a", priority=[0, 1] * 40)
    rackgym.check_env(ENV, **options)


def test_a_fork_draws_durations_from_what_the_user_s_jobs_took(tmp_path):
    """Ann's jobs took 600 s and Bo's 40 s. The two that are present take far longer."""
    users, durations_s = ["ann", "bo"] * 101, [600, 40] * 100 + [50_000, 50_000]
    submit_s = [*range(200), 5000, 5010]
    trace = log_file(tmp_path, submit=submit_s, duration=durations_s, gpus=8, user=users)
    task, drawn_s = begun(trace=trace, first_job=200, num_node=1), []
    task.act(0, 0)
    batch = task.new_batch(1)
    for seed in range(60):
        task.fork_slot(0, 0, seed, into=batch)
        resolve(ENV, "fifo").build(batch).play(batch.all_slots)
        drawn_s.append(np.diff(job_table(batch)["end_s"], prepend=0))
    ann_s, bo_s = np.transpose(drawn_s)
    assert ((ann_s >= 512) & (ann_s < 1024)).mean() > 0.85 < ((bo_s >= 32) & (bo_s < 64)).mean()
    assert ann_s.min() >= 10


def test_the_highest_priority_stands_out_although_most_jobs_have_it(tmp_path):
    trace = busy_log(tmp_path, priority=np.resize([10, *[1000] * 9], 500))
    assert workload_of(trace=trace, priority_weight=2).pool["priority"][:2].tolist() == [0, 1]
    with pytest.raises(UserError, match="has no priorities that differ"):
        workload_of(trace=busy_log(tmp_path, "b.csv", priority=["0", ""] * 250), priority_weight=2)


def test_a_cluster_that_is_sized_for_several_logs_holds_each(tmp_path):
    """One needs larger nodes, and the other more of them."""
    hungry = log_file(tmp_path, "a.csv", submit=[0, 9], duration=5, gpus=1, cpus=120)
    wide = log_file(tmp_path, "b.csv", submit=[0, 1, 2], duration=5, gpus=8, cpus=1)
    assert workload_of(trace=[hungry, wide]).inventory.nodes["cpu"].tolist() == [120_000] * 3
