"""Users, groups and priorities, from each format that has them."""

import json

import pytest

from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.cluster.trace import LABELS
from tests.readers.rig import INPUTS, saved

ATTEMPT = {"start_time": "2017-10-07 01:00:00", "end_time": "2017-10-07 02:00:00"}
PHILLY = {"submitted_time": "2017-10-07 00:00:00", "user": "u1", "vc": "v1"}
PHILLY["attempts"] = [ATTEMPT | {"detail": [{"gpus": ["gpu0"]}]}]


def labels_of(trace):
    return {label: trace.jobs[label].tolist() for label in LABELS if label in trace.jobs}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Submit;Duration;GPUs;User;Group;Priority\n0;5;1;007;a;2\n1;5;1;NULL;;high\n",
            {"user": ["007", ""], "group": ["a", ""], "priority": ["2", "high"]},
        ),
        (
            "job_id,user,vc,gpu_num,cpu_num,node_num,submit_time,duration\n1,u1,v1,1,4,1,0,9\n",
            {"user": ["u1"], "group": ["v1"]},
        ),
        ("num_gpu,submit_time,duration,vc\n1,0,9,v1\n", {"group": ["v1"]}),
        (json.dumps([PHILLY]), {"user": ["u1"], "group": ["v1"]}),
        ((INPUTS / "kalos_like.csv").read_text(), {"user": ["u1", "u1"]}),
        (
            "cpu_milli,memory_mib,num_gpu,gpu_milli,qos\n1,1,1,1000,LS\n1,1,1,1000,Burstable\n",
            {"priority": ["1", "0"]},
        ),
        (
            (INPUTS / "spot2026_like.csv").read_text(),
            {"group": ["4", "4"], "priority": ["0", "1"]},
        ),
        (
            "JobID|User|Account|Priority|Elapsed|AllocTRES\n1|u1|lab|4100|00:01:00|gres/gpu=1,node=1\n",
            {"user": ["u1"], "group": ["lab"], "priority": ["4100.0"]},
        ),
    ],
    ids=["own", "helios", "philly table", "philly", "acme", "openb", "spot", "sacct"],
)
def test_format(tmp_path, text, expected):
    assert labels_of(read_trace(saved(tmp_path, text))) == expected


def test_a_name_may_begin_with_a_hash(tmp_path):
    assert labels_of(read_trace(saved(tmp_path, "user,gpus\nann,1\n#bo,2\n"))) == {
        "user": ["ann", "#bo"]
    }


def test_columns_name_them(tmp_path):
    trace = read_trace(saved(tmp_path, "n,who\n1,ann\n"), {"gpus": "n", "user": "Who"})
    assert labels_of(trace) == {"user": ["ann"]}


def test_a_label_s_own_heading_needs_no_naming(tmp_path):
    own = saved(tmp_path, "n,User,group\n1,ann,a\n")
    assert labels_of(read_trace(own, {"gpus": "n"})) == {"user": ["ann"], "group": ["a"]}
    assert labels_of(read_trace(own, {"gpus": "n", "user": "group"})) == {"user": ["a"]}
    philly = saved(tmp_path, "num_gpu,submit_time,duration,priority\n1,0,9,2\n")
    assert labels_of(read_trace(philly)) == {"priority": ["2"]}


def test_pai_s_users_are_in_its_job_table(tmp_path):
    tasks = saved(tmp_path, (INPUTS / "pai_task_table.csv").read_text(), "pai_task_table.csv")
    saved(tmp_path, "jc,i,u3,Terminated,9.0,\nja,i,u1,Terminated,5.0,\n", "pai_job_table.csv")
    assert labels_of(read_trace(tasks)) == {"user": ["u1", "", "u3"]}


def test_times_under_their_own_headings_are_read_beside_named_columns(tmp_path):
    path = saved(tmp_path, "n,Submit,duration,cpus,ts\n1,0,70,many,0\n1,50,80,few,9\n")
    jobs = read_trace(path, {"gpus": "n"}).jobs
    assert (list(jobs["submit_s"]), list(jobs["duration_s"])) == ([0, 50], [70, 80])
    assert list(read_trace(path, {"gpus": "n", "submit": "ts"}).jobs["submit_s"]) == [0, 9]
