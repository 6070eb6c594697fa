"""Logs with any text in their free fields, repeated rows and any order give the same jobs."""

import csv
import io
import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.facility.readers import read_log
from tests.readers.rig import gpus

TEXT = st.lists(
    st.sampled_from([*"|||\n\n\"',;# \t\r\\7", "batch", "Total"]) | st.characters(codec="utf-8"),
    max_size=6,
).map("".join)
SACCT_LAYOUTS = [
    "JobIDRaw|JobName|User|Account|Submit|Start|Elapsed|NNodes|AllocTRES|State",
    "JobID|Submit|Start|Elapsed|AllocTRES|Comment|State|JobName",
    "JobName|JobID|Submit|WorkDir|Elapsed|AllocTRES|",
]
TABLES = {
    "helios": "job_id,user,vc,gpu_num,cpu_num,node_num,submit_time,start_time,end_time,duration",
    "acme": "user,job_id,node_num,gpu_num,cpu_num,type,submit_time,start_time,end_time",
    "spot": "job_name,organization,cpu_request,gpu_request,worker_num,submit_time,duration",
    "openb": "name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,creation_time,scheduled_time,"
    "deletion_time",
    "own": "user,job_id,gpus,submit,duration,comment",
}
quick = settings(max_examples=10, phases=[Phase.generate])  # Shrinking a failure takes minutes.


@st.composite
def logs(draw):
    """Distinct jobs as (submit, run, size), and their rows with texts: some twice, shuffled."""
    job = st.tuples(st.integers(0, 9999), st.integers(1, 3599), st.integers(1, 8))
    jobs = draw(st.lists(job, min_size=1, max_size=5))
    texts = st.lists(TEXT, min_size=3, max_size=3)
    rows = [(100 + number, *each, draw(texts)) for number, each in enumerate(jobs)]
    return sorted(jobs), draw(st.permutations(rows + draw(st.lists(st.sampled_from(rows)))))


def date(seconds):
    return (pd.Timestamp("2024-03-01") + pd.Timedelta(seconds=seconds)).isoformat()


def cells(names, number, submit_s, run_s, size, texts):
    """One job under any format's column names. Those that no reader needs get free text."""
    values = {
        "jobid jobidraw job_id job_name name allocation_id": number,
        "submit submit_time creation_time time_submission": date(submit_s),
        "start start_time scheduled_time time_start": date(submit_s + 5),
        "end_time deletion_time time_end": date(submit_s + 5 + run_s),
        "duration": run_s,
        "elapsed": f"{run_s // 60:02}:{run_s % 60:02}",
        "gpus gpu_num num_gpu gpu_request nnodes node_count": size,
        "cpu_num node_num cpu_request worker_num cpu_milli memory_mib": 1,
        "gpu_milli": 1000,
        "alloctres": f"cpu=4,gres/gpu={size},node={size}",
        "state": "COMPLETED",
    }
    known = {name: str(value) for group, value in values.items() for name in group.split()}
    known[""] = ""
    return [known.get(name.lower(), texts[at % 3]) for at, name in enumerate(names)]


def as_csv(header, rows):
    names, text = header.split(","), io.StringIO()
    csv.writer(text).writerows([names, *(cells(names, *row) for row in rows)])
    return text.getvalue()


def read_back(read, text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log")).write_bytes(text.encode())
        return read(path)


def cluster_jobs(text):
    trace = read_back(read_trace, text)
    submit_s = trace.column("submit_s") - pd.Timestamp(date(0)).timestamp()
    return sorted(zip(submit_s, trace.column("duration_s"), gpus(trace), strict=True))


def facility_jobs(text):
    log = read_back(read_log, text)
    submit_s = (log.origin_s + log.column("submit_s")) % 86_400
    return sorted(zip(submit_s, log.column("run_s"), log.column("nodes"), strict=True))


@pytest.mark.parametrize("header", SACCT_LAYOUTS, ids=range(3))
@quick
@given(logs())
def test_sacct(header, log):
    jobs, rows = log
    text = "\n".join([header, *("|".join(cells(header.split("|"), *row)) for row in rows), ""])
    assert facility_jobs(text) == jobs
    assert cluster_jobs(text) == jobs


@pytest.mark.parametrize("kind", TABLES)
@quick
@given(logs())
def test_cluster_tables(kind, log):
    assert cluster_jobs(as_csv(TABLES[kind], log[1])) == log[0]


@quick
@given(logs())
def test_philly(log):
    jobs = [
        {
            "jobid": f"{number}{texts[0]}",
            "user": texts[1],
            "submitted_time": date(submit_s),
            "attempts": [
                {
                    "start_time": date(submit_s),
                    "end_time": date(submit_s + run_s),
                    "detail": [{"ip": texts[2], "gpus": ["gpu0"] * size}],
                }
            ],
        }
        for number, submit_s, run_s, size, texts in log[1]
    ]
    assert cluster_jobs(json.dumps(jobs)) == log[0]


@quick
@given(logs())
def test_frontier(log):
    header = "account,job_id,allocation_id,node_count,time_submission,time_start,time_end,comment"
    assert facility_jobs(as_csv(header, log[1])) == log[0]


@quick
@given(logs())
def test_swf(log):
    lines = [
        f"{number} {submit_s} 5 {run_s} {size}{' -1' * 13} {' '.join(texts)}\n; Note: {texts[0]}\n"
        for number, submit_s, run_s, size, texts in log[1]
    ]
    assert facility_jobs("".join(lines)) == log[0]
