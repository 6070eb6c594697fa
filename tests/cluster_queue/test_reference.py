"""Job for job against the simulators of Helios and Tiresias."""

import pytest

from tests.cluster_queue.rig import job_table, played
from tests.support import reference, shared_file

OPTIONS = ("num_jobs", "max_duration_s", "num_node", "num_gpus_per_node", "restart_s")


@pytest.mark.parametrize(
    "case", reference("cluster_queue")["cases"], ids=lambda c: f"{c['policy']} {c['trace']}"
)
def test_published_simulator_ends_each_job_at_the_same_time(case):
    trace = shared_file("cluster-queue", "data", case["trace"])
    options = {name: case[name] for name in OPTIONS}
    task = played(case["policy"], trace=trace, first_job=case["first_row"], **options)
    table, results = job_table(task), task.results(0)
    assert table["end_s"].tolist() == case["end_s"]
    assert table["preemptions"].sum() == case["preemptions"]
    for name in ("mean_wait_s", "mean_jct_s", "p99_wait_s"):
        assert results[name] == pytest.approx(case[name], abs=1e-3)
