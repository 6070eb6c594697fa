from pathlib import Path

import numpy as np
import pytest

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.sacct import is_sacct, parse_sacct

LOG = """\
JobIDRaw|JobName|User|Submit|Start|End|Elapsed|Timelimit|NNodes|State|ConsumedEnergyRaw
1|a, b|ann|1970-01-02T00:00:00|1970-01-02T00:01:00|1970-01-02T00:31:00|30:00|1-12:00:00|2K|COMPLETED|9
1.batch|batch||1970-01-02T00:01:00|1970-01-02T00:01:00|1970-01-02T00:31:00|30:00||1|COMPLETED|
2|c|bo|1970-01-02T01:00:00|1970-01-02T01:00:00|1970-01-02T03:00:00|02:00:00|UNLIMITED|3|CANCELLED by 7|0
3|d|bo|1970-01-02T01:00:00|None|1970-01-02T01:05:00|00:00:00|Partition_Limit|1|CANCELLED by 7|
4|e|bo|1970-01-02T01:00:00|1970-01-02T02:00:00|Unknown|05:00|10:00|1|RUNNING|
5|f|bo|1970-01-02T01:00:00|1970-01-02T02:00:00|1970-01-02T02:00:09|00:09|10:00|many|FAILED|
"""  # noqa: E501


def parsed(text):
    return parse_sacct(Path("log"), text)


@pytest.mark.parametrize("ending", ["\n", "|\n"])
def test_jobs_and_the_reasons_for_dropping_rows(ending):
    jobs, dropped, *_ = parsed(LOG.replace("\n", ending))
    assert list(jobs["name"]) == ["a, b", "c"]
    assert list(jobs["state"]) == ["COMPLETED", "CANCELLED"]
    np.testing.assert_equal(
        jobs[["submit_s", "start_s", "run_s", "limit_s", "nodes", "energy_j"]].to_numpy(),
        [[86_400, 86_460, 1800, 129_600, 2048, 9], [90_000, 90_000, 7200, np.nan, 3, np.nan]],
    )
    assert dropped == {
        "they are steps of a job": 1,
        "they never started": 1,
        "they had not ended": 1,
        "they have no node count": 1,
    }


def test_two_columns_are_enough_and_resources_come_from_alloctres():
    jobs, *_ = parsed(
        "ElapsedRaw|AllocTRES\n"
        "5|billing=8,cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G,mem=1.5G,node=2\n"
        "6|cpu=2,gres/gpu:a100=1,gres/gpu:v100=2,mem=500M,node=1\n"
        "7|cpu=1,mem=300,node=1\n"
    )
    assert jobs[["run_s", "nodes", "cpus", "memory_mib", "gpus"]].to_numpy().tolist() == [
        [5, 2, 8, 1536, 4],
        [6, 1, 2, 500, 3],
        [7, 1, 1, 300, 0],
    ]
    assert list(jobs["gpu_model"]) == ["a100", "a100|v100", ""]


def test_run_time_falls_back_on_start_and_end_and_a_raw_limit_is_minutes():
    text = "Start|End|NNodes|TimelimitRaw\n2024-03-01T10:00:00|2024-03-01T10:02:00|1|3\n"
    assert parsed(text).jobs[["run_s", "limit_s"]].to_numpy().tolist() == [[120, 180]]


def test_missing_columns_are_named():
    assert not is_sacct("submit,nodes\n1,2\n")
    with pytest.raises(UserError, match="Elapsed"):
        parsed("JobID|NNodes\n1|2\n")


@pytest.mark.parametrize("row", ["45372.33|05:00|2", "2024-03-01T10:00:00|05:00|1.200"])
def test_what_a_spreadsheet_has_mangled_is_refused(row):
    with pytest.raises(UserError, match=r"line 2.*save it"):
        parsed(f"Submit|Elapsed|NNodes\n{row}\n")
