"""Stored options of format version 1 whose meaning depends on what the file holds."""

import pytest

from rackgym.envs.migrations import options_from_version_1, splits_seen_in_version_1
from rackgym.envs.setup import make_task

SACCT = "Submit|Elapsed|NNodes\n" + "".join(f"2024-03-01T0{n}:00:00|10:00|3\n" for n in range(9))


@pytest.mark.parametrize(
    ("table", "gap_s", "splits"),
    [("gpus,duration\n1,5\n2,9\n", 8, 3), ("gpus,duration,submit\n1,5,0\n2,9,7\n", None, 2)],
)
def test_first_job_meant_recorded_times_only_for_a_trace_with_times(tmp_path, table, gap_s, splits):
    (trace := tmp_path / "jobs.csv").write_text(table)
    options = options_from_version_1("cluster-v0", {"trace": str(trace), "first_job": 0})
    assert options.get("interarrival_time") == gap_s
    assert len(splits_seen_in_version_1("cluster-v0", options)) == splits


def test_a_facility_log_without_a_size_ran_on_frontier(tmp_path):
    (trace := tmp_path / "jobs.txt").write_text(SACCT)
    today = {"trace": str(trace)}
    stored = options_from_version_1("facility-v0", today)
    assert [make_task("facility-v0", each).system.num_nodes for each in (today, stored)] == [
        3,
        9472,
    ]
