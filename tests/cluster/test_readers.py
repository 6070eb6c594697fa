import gzip
import json

import numpy as np
import pytest

from rackgym import UserError
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.inventory import read_nodes
from rackgym.sim.cluster.readers import read_trace

OPENB = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
a,4000,1024,1,250,T4|V100,0,70,10
b,8000,2048,2,1000,,30,90,
c,500,0,0,0,,45,50,45
"""
NAN = np.nan


@pytest.fixture
def write(tmp_path):
    def write(text, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def assert_jobs(trace, **columns):
    np.testing.assert_equal({name: trace.column(name).tolist() for name in columns}, columns)


@pytest.mark.parametrize(
    "saved",
    [
        OPENB,
        OPENB.replace(",", ";"),
        OPENB.replace(",", "\t"),
        OPENB.replace(",", " , "),
        OPENB.replace("\n", "\r\n\r\n"),
        OPENB.replace("\n", ",\n"),
        OPENB.replace("cpu_milli", "CPU Milli"),
        OPENB.replace("4000", "4000.0"),
        "\ufeffJobs of May, by team,,\n\n" + OPENB + ",,,,,,,,\n",
        OPENB + "Total,12500,3072,3,1250,,75,210,55\n",
        OPENB.replace("a,4000", "# a comment\n#1024,4000").replace("b,8", "total,8"),
        gzip.compress(OPENB.encode(), mtime=0),
    ],
    ids=range(12),
)
def test_openb_however_it_was_saved(write, saved):
    trace = read_trace(write(saved, "log.csv.gz" if isinstance(saved, bytes) else "log.csv"))
    assert_jobs(trace, cpu=[4000, 8000, 500], devices=[1, 2, 0], share=[250, 1000, 0])
    assert_jobs(trace, models=["T4|V100", "", ""], submit_s=[0, 30, 45], duration_s=[60, NAN, 5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory_mib", "mem", "no column memory_mib"),
        ("8000", "-8000", "line 3: cpu_milli '-8000' is negative"),
        ("8000", "many", "line 3: cpu_milli 'many' is no number"),
        ("8000", '"8,000"', "line 3: .* thousands or decimals"),
        ("8000,2048", "8000,2.048", "line 3: memory_mib '2.048' (has a point|is not a whole)"),
        ("2,1000", "2,500", "line 3: gpu_milli '500' must be 1000"),
        ("0,70,10", "0,7,10", "line 2: deletion_time '7' is before"),
        ("45,50,45", "45,50,45,1,2", "line 4: more cells"),
    ],
)
def test_bad_rows_are_named(write, old, new, message):
    with pytest.raises(UserError, match=message):
        read_trace(write(OPENB.replace(old, new)))


def test_nodes(write):
    inventory = read_nodes(
        write("sn;cpu_milli;memory_mib;gpu;model\na;8000;64;2;t4\nb;4000;32;0;\n")
    )
    assert inventory.nodes[["cpu", "memory", "devices"]].tolist() == [(8000, 64, 2), (4000, 32, 0)]
    assert [inventory.models[model] for model in inventory.nodes["model"]] == ["T4", ""]


def test_pai_task_table_without_a_header(write):
    write("j1,i1,u,Terminated,900.0,1100.0\n", "pai_job_table.csv")
    tasks = (
        "j1,worker,2.0,Terminated,1000.0,1038.0,600.0,29.296875,50.0,MISC\n"
        "j2,ps,1.0,Running,2000.0,,400.0,2.0,,\n"
        "j3,worker,1.0,Failed,2100.0,2200.0,100.0,1.0,200.0,V100\n"
        "j4,worker,1.0,Waiting,,,,,,\n"
    )
    trace = read_trace(write(tasks, "pai_task_table.csv"))
    assert_jobs(trace, cpu=[6000, 6000, 4000, 1000], memory=[30_000, 30_000, 2048, 1024])
    assert_jobs(trace, devices=[1, 1, 0, 2], share=[500, 500, 0, 1000])
    assert_jobs(trace, submit_s=[900, 900, 2000, 2100], duration_s=[38, 38, NAN, 100])
    assert "Dropped 1 of 5 jobs" in trace.notes[-1]


def test_pai_extract(write):
    text = "job_id,num_inst,submit_time,num_cpu,num_gpu,gpu_type,duration\n7,2,5,6.0,0.25,T4,80\n"
    assert_jobs(read_trace(write(text)), cpu=[6000] * 2, share=[250] * 2, duration_s=[80] * 2)


def test_philly_json(write):
    def attempt(start, end, *servers):
        detail = [{"ip": "m1", "gpus": [f"gpu{i}" for i in range(count)]} for count in servers]
        return {"start_time": f"1970-01-01 {start}", "end_time": end, "detail": detail}

    attempts = [
        attempt("00:02:00", "1970-01-01 00:03:00", 8),
        attempt("00:05:00", "1970-01-01 00:05:30", 8, 8),
    ]
    jobs = [
        {"submitted_time": "1970-01-01 00:01:00", "attempts": attempts},
        {"submitted_time": "1970-01-01 00:02:00", "attempts": [attempt("00:02:00", "None", 1)]},
        {"submitted_time": "1970-01-01 00:03:00", "attempts": []},
    ]
    trace = read_trace(write(json.dumps(jobs), "cluster_job_log"))
    assert_jobs(trace, devices=[8, 1], num_nodes=[2, 1], submit_s=[60, 120], duration_s=[90, NAN])


def test_helios(write):
    text = (
        "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue\n"
        "1,u,v,16,64,2,FAILED,1970-01-02 00:00:00,1970-01-02 00:00:00,1970-01-02 00:04:09,249,0\n"
    )
    trace = read_trace(write(text))
    assert_jobs(
        trace, devices=[8], cpu=[32_000], num_nodes=[2], submit_s=[86_400], duration_s=[249]
    )


def test_sacct(write):
    text = (
        "JobID|Submit|Start|Elapsed|Timelimit|AllocTRES|State\n"
        "1|1970-01-01T00:01:00|1970-01-01T00:02:00|01:00:00|02:00:00|"
        "cpu=16,gres/gpu=8,mem=64G,node=2|COMPLETED\n"
        "1.batch|1970-01-01T00:02:00|1970-01-01T00:02:00|01:00:00||cpu=8,node=1|COMPLETED\n"
    )
    trace = read_trace(write(text))
    assert_jobs(trace, devices=[4], cpu=[8000], memory=[32_768], num_nodes=[2])
    assert_jobs(trace, submit_s=[60], duration_s=[3600], estimate_s=[7200])


@pytest.mark.parametrize(
    "dates",
    [
        ("1970-01-13 00:00", "1970-02-01 00:00"),
        ("13/01/1970 00:00", "01/02/1970 00:00"),
        ("1/13/1970 00:00", "2/1/1970 00:00"),
        ("13 Jan 1970", "1 Feb 1970"),
    ],
)
def test_any_table_by_its_columns(write, dates):
    path = write(f"TS;NGPU;secs\n{dates[0]};0,5;60\n{dates[1]};12;\n")
    trace = read_trace(path, {"gpus": "ngpu", "submit": "TS", "duration": "secs"})
    assert_jobs(trace, devices=[1, 12], share=[500, 1000], duration_s=[60, NAN])
    assert_jobs(trace, submit_s=[12 * 86_400, 31 * 86_400])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("01/02/2024", "day or month first"),
        ("45372,33", "day number"),
        ("20240321", "date or seconds"),
        ("1711000000000", "too large for seconds"),
        ("1.200", "thousands or decimals"),
    ],
)
def test_ambiguous_times_are_refused(write, cell, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read_trace(write(f"ts;g\n{cell};1\n"), {"gpus": "g", "submit": "ts"})


def test_a_job_larger_than_a_node_is_spread_unless_it_is_a_pod(write):
    log = write("num_gpu,submit_time,duration\n" + "20,0,10\n1,5,10\n999,9,10\n")
    task = make_task("cluster-v0", {"trace": log, "num_node": 64})
    assert sorted(task.workload.shapes[["devices", "num_nodes"]].tolist()) == [(1, 1), (5, 4)]
    assert "1 of 3 jobs can never run: they are larger than the cluster." in task.describe()
    pods = make_task("cluster-v0", {"trace": write(OPENB), "num_gpus_per_node": 1})
    assert "1 of 3 jobs can never run: they fit no node." in pods.describe()
