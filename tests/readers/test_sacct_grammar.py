"""What sacct really prints, and the advice for what it should not have."""

import pandas as pd
import pytest

from rackgym import UserError
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.facility.readers import read_log
from rackgym.sim.io.sacct import parse_sacct
from tests.readers.rig import INPUTS, assert_column, saved
from tests.support import ROOT, shared_file


@pytest.mark.parametrize(
    ("file", "count", "name"),
    [
        ("two_quotes", 10, '"small'),
        ("one_quote", 10, '"big run'),
        ("bar", 10, "gzip|sort"),
        ("line_break", 10, "make\nmake check"),
        ("latin1", 3, "mar\ufffde"),
        ("joined", 6, "job"),
        ("steps_no_id", 2, ""),
    ],
)
def test_every_job_is_read_once(file, count, name):
    jobs = read_log(INPUTS / f"{file}.txt").jobs
    assert (len(jobs), name in set(jobs["name"]), set(jobs["run_s"])) == (count, True, {3600})
    assert jobs["submit_s"].tolist() == [60 * number for number in range(count)]


def test_requeued_runs_count_and_unfinished_copies_do_not(tmp_path):
    rows = [
        "JobID|Submit|Start|Elapsed|NNodes|State",
        "1|2024-03-01T08:00:00|2024-03-01T08:00:00|01:00|1|REQUEUED",
        "1|2024-03-01T08:01:00|2024-03-01T08:05:00|03:00|1|COMPLETED",
        "JobID|Submit|Start|Elapsed|NNodes|State",
        "1|2024-03-01T08:01:00|2024-03-01T08:05:00|02:00|1|RUNNING",
        "1|2024-03-01T08:01:00|Unknown|00:00|1|PENDING",
    ]
    log = read_log(saved(tmp_path, "\n".join(rows)))
    assert_column(log, "run_s", [60, 180])
    assert log.dropped == {"they repeat a job that another row has": 2}


def test_a_damaged_line_is_named_and_takes_no_other_along(tmp_path):
    lines = (INPUTS / "two_quotes.txt").read_text().splitlines()
    lines[2], lines[5] = lines[2][:50], lines[5].replace("|1|COMP", "|many|COMP")
    log = read_log(saved(tmp_path, "\n".join(lines)))
    assert_column(log, "id", ["100", "102", "103", "105", "106", "107", "108", "109"])
    assert "Dropped 1 lines: they are no whole record (first line 3)." in log.notes
    assert log.dropped == {"they have no node count": 1}


@pytest.mark.parametrize("read", [read_trace, read_log])
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ((INPUTS / "fixed_width.txt").read_text(), "add -P"),
        ((INPUTS / "time_relative.txt").read_text(), "line 3.*no year.*SLURM_TIME_FORMAT"),
        ("JobID|JobName|AllocCPUS|State\n1|a|4|FAILED\n", "no column NNodes or AllocTRES.*-S"),
        ("JobName|Elapsed|NNodes\na|01:00|1\nbatch|01:00|1\n", "line 3.*add -X"),
        ("JobID|Elapsed|NNodes\n1|01:00|1\nJobID|NNodes|Elapsed\n", "line 3.*other columns"),
        ("JobID|Elapsed|NNodes" + "|Comment" * 9000 + "\n1|01:00|1\n", "more than sacct knows"),
    ],
    ids=range(6),
)
def test_the_advice_names_the_cause(tmp_path, read, text, advice):
    with pytest.raises(UserError, match=advice):
        read(saved(tmp_path, text))


def test_a_log_without_gpus_names_the_setting():
    with pytest.raises(UserError, match="AccountingStorageTRES"):
        read_trace(INPUTS / "no_gpu_tres.txt")


def test_utf_16_is_named(tmp_path):
    (log := tmp_path / "log").write_text((INPUTS / "bar.txt").read_text(), encoding="utf-16")
    with pytest.raises(UserError, match="not UTF-8"):
        read_log(log)


@pytest.mark.parametrize("page", ["own-log.md", "facility-v0.md"])
def test_the_manual_s_commands_reach_back_and_keep_requeued_runs(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    commands = [set(line.split()) for line in text.splitlines() if "sacct -a" in line]
    assert commands
    assert all(words >= {"-S", "-D", "-X", "-P"} for words in commands)


def test_a_real_log_has_the_jobs_that_a_plain_reading_finds():
    path = shared_file("faults", "data", "sonar_fox.sacct")
    rows = pd.read_csv(path, sep="|", dtype={"JobIDRaw": str})
    ended = rows[~rows["JobIDRaw"].str.contains(".", regex=False) & (rows["State"] != "RUNNING")]
    ended = ended[ended["ElapsedRaw"] > 0]
    assert sorted(read_log(path).column("id")) == sorted(ended["JobIDRaw"])
    models = ended["AllocTRES"].str.extract(r"gres/gpu:(\w+)=")[0].fillna("")
    assert_column(read_trace(path), "models", models.tolist())


def test_a_spreadsheet_s_headings_and_rounded_ids_lose_no_job(tmp_path):
    row = "1.23E+07,2024-03-01 08:00,01:00,1,60000\n"
    log = read_log(saved(tmp_path, "Job ID,Submit,Elapsed,NNodes,Consumed Energy Raw\n" + row * 2))
    assert log.samples["is_meter_only"].tolist() == [True, True]


def test_an_elapsed_that_outlasts_the_end_is_not_believed_and_energy_has_units(tmp_path):
    text = (
        "JobID|Start|End|Elapsed|NNodes|ConsumedEnergy\n"
        "1|2024-03-01T08:00:00|2024-03-01T09:00:00|3000-00:00:00|1|900K\n"
        "2|2024-10-27T02:30:00|2024-10-27T02:40:00|01:10:00|1|1.05M\n"
    )
    jobs, _, notes, _ = parse_sacct(tmp_path, text)
    assert jobs[["run_s", "energy_j"]].to_numpy().tolist() == [[3600, 9e5], [4200, 1.05e6]]
    assert notes[0].startswith("1 jobs' Elapsed is longer")


def test_quotes_that_join_records_under_another_delimiter_are_refused(tmp_path):
    rows = (f"{row};{name};10:00;1\n" for row, name in enumerate(["a", '"b', "c;c", 'd"']))
    with pytest.raises(UserError, match="without --delimiter"):
        parse_sacct(tmp_path, "JobID;JobName;Elapsed;NNodes\n" + "".join(rows))
