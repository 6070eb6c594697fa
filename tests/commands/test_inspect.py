"""`rackgym data inspect` tells each kind of file, and shows what its reader did."""

import pytest

from tests.readers.rig import INPUTS
from tests.support import shared_file


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("joined.txt", ["facility-v0", "6 jobs", "Dropped 2 of its rows because they repeat"]),
        ("latin1.txt", ["1 characters are not UTF-8"]),
        ("typed.txt", ["cluster-v0", "No job is dropped."]),
        ("typed.txt --num-nodes 4", ["facility-v0", "4 nodes"]),
        ("no_gpu_tres.txt --env facility-v0", ["2 jobs"]),
        ("frontier_snapshots.parquet", ["Dropped 48 of its rows"]),
        ("swf_text_field.swf", ["3 of its rows have fields after the 18th"]),
        ("pai_task_table.csv", ["1 times are 0", "Dropped 1 of 3 jobs"]),
        ("tariff_three_rows.csv", ["every 1 d", "3 values from 0.05 to 0.2 $/kWh"]),
        ("nodes_mixed.csv", ["8 H100, 152 T4"]),
    ],
)
def test_files_are_told_apart(rackgym_command, arguments, expected):
    name, *flags = arguments.split()
    status, output, errors = rackgym_command("data", "inspect", INPUTS / name, *flags)
    assert status == 0, errors
    assert [text for text in expected if text not in output] == []


def test_a_feeder_is_described(rackgym_command):
    pytest.importorskip("opendssdirect")
    feeder = shared_file("grid", "data", "feeders", "standard", "13Bus", "IEEE13Nodeckt.dss")
    assert "which total 3,466 kW" in rackgym_command("data", "inspect", feeder)[1]


@pytest.mark.parametrize("arguments", ["price_local.csv --load 0.9", "pacific.swf --num-node 4"])
def test_an_option_that_does_not_apply_is_refused(rackgym_command, arguments):
    name, *flags = arguments.split()
    status, _, errors = rackgym_command("data", "inspect", INPUTS / name, *flags)
    assert (status, flags[0][2:].replace("-", "_") in errors) == (2, True)
