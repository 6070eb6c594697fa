"""GPU requests, units and "missing" marks, as the logs' own sources have them."""

import json

import numpy as np
import pandas as pd
import pytest

from rackgym import UserError
from rackgym.envs.setup import make_task
from rackgym.sim.cluster.inventory import read_nodes
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.cluster.trace import Trace
from tests.logs.rig import windows_of
from tests.readers.rig import INPUTS, assert_column, described, gpus, saved
from tests.support import shared_file

ENV, NAN = "cluster-v0", np.nan
COLUMNS = "gpus=ngpu,submit=ts,duration=secs"


def test_shards_mps_and_mig_are_shares():
    log = INPUTS / "shard_mps_mig.txt"
    with pytest.raises(UserError, match=r"line 3.*shards_per_gpu"):
        read_trace(log)
    trace = make_task(ENV, {"trace": log, "shards_per_gpu": 8}).workload.trace
    assert gpus(trace) == [1, 2 / 8, 0.5, 1000 // 7 / 1000]
    assert_column(trace, "models", [""] * 4)
    with pytest.raises(UserError, match="shards_per_gpu goes with a sacct log"):
        read_trace(INPUTS / "kalos_like.csv", shards_per_gpu=8)


@pytest.mark.parametrize(
    ("tres", "total", "models"),
    [
        ("gres/gpu:a100_3g.20gb=2,gres/gpu=2", 0.857, "a100"),
        ("gres/gpu:2g.12gb=1", 0.5, ""),
        ("gres/shard:l40=1,gres/shard=1", 0.333, "l40"),
        ("gres/gpu=2,gres/gpumem=80G,gres/gpuutil=90", 2, ""),
    ],
)
def test_typed_resources(tmp_path, tres, total, models):
    log = saved(tmp_path, f"JobID|Elapsed|AllocTRES\n1|10:00|{tres},node=1\n")
    trace = read_trace(log, shards_per_gpu=3)
    assert (gpus(trace), trace.column("models").tolist()) == ([total], [models])


def test_typed_jobs_wait_for_their_one_node():
    options = {"trace": INPUTS / "typed.txt", "nodes": INPUTS / "nodes_mixed.csv", "first_job": 0}
    ((_, jobs),) = windows_of(ENV, "best-fit", **options)
    assert jobs["wait_s"].tolist() == [(3600 - 60) * place for place in range(20)]


def test_a_model_that_no_node_has_is_named():
    with pytest.raises(UserError, match=r"no node has their 1 GPU model \(h100\)"):
        make_task(ENV, {"trace": INPUTS / "typed.txt", "nodes": INPUTS / "nodes_a100.csv"})
    assert "20 jobs name GPU models" in described("cluster-fill-v0", trace=INPUTS / "typed.txt")


def test_marks_for_no_model_mean_any(tmp_path):
    log, nodes = INPUTS / "model_null.csv", INPUTS / "nodes_a100.csv"
    task = make_task(ENV, {"trace": log, "columns": f"{COLUMNS},models=model", "nodes": nodes})
    assert sorted(task.workload.trace.column("models")) == [""] * 11 + ["A100"]
    assert "never run" not in " ".join(task.describe())
    unnamed = saved(tmp_path, nodes.read_text().replace("A100", "NULL"))
    assert read_nodes(unnamed).models == ("",)


def test_philly_keeps_totals_and_an_open_attempt_is_unknown():
    trace = read_trace(INPUTS / "philly_uneven.json")
    assert gpus(trace) == [8, 2, 16]
    assert_column(trace, "duration_s", [3600, NAN, 3600])


def test_spreading_keeps_every_total_that_the_nodes_allow():
    sizes = np.arange(1, 65)
    trace = Trace.of("log", cpu=0, devices=sizes, share=1000)
    trace = Trace("log", trace.jobs, can_span=True)
    spread = trace.spread_over(96_000, 1024, 8)
    assert gpus(spread) == sizes.tolist()
    fewest = [next(n for n in range(1, 65) if g % n == 0 and g <= 8 * n) for g in sizes]
    assert_column(spread, "num_nodes", fewest)
    tight = trace.spread_over(96_000, 1024, 8, most_nodes=2)
    assert gpus(tight)[8:16] == [10, 10, 12, 12, 14, 14, 16, 16]
    assert "4 jobs' GPUs are rounded up" in tight.notes[-1]


@pytest.mark.parametrize("size", [{}, {"num_node": 128}])
def test_memory_never_multiplies_gpus(size):
    columns = f"{COLUMNS},cpus=cores,memory_gib=mem"
    task = make_task(ENV, {"trace": INPUTS / "big_memory.csv", "columns": columns, **size})
    assert (gpus(task.workload.trace), task.workload.num_nodes) == (
        [1] * 7,
        size.get("num_node", 1),
    )
    assert "6 of 7 jobs can never run: they ask for up to 65,536 GiB" in " ".join(task.describe())


def test_default_nodes_hold_a_gpu_with_its_cores(tmp_path):
    log = saved(tmp_path, "gpus,cpus,submit,duration\n1,128,0,9\n2,8,60,9\n")
    assert described(ENV, trace=log).startswith("1 nodes with 8 GPUs and 128 cores")


def test_pai_s_time_0_is_unknown():
    trace = read_trace(INPUTS / "pai_task_table.csv")
    assert_column(trace, "duration_s", [600, NAN, 600])
    assert_column(trace, "submit_s", [2_000_000, NAN, 2_000_100])


def test_impossible_values_are_not_believed(tmp_path):
    trace = read_trace(saved(tmp_path, "gpus,duration\n1,1700000000\n1,60\n"))
    assert_column(trace, "duration_s", [NAN, 60])
    rows = "JobID|Elapsed|AllocTRES\n1|10:00|gres/gpu=1,mem=16P,node=1\n2|10:00|gres/gpu=2,node=1\n"
    assert gpus(read_trace(saved(tmp_path, rows))) == [2]


def test_acme_runs_from_start_to_end():
    trace = read_trace(INPUTS / "kalos_like.csv")
    assert "Acme" in trace.format
    assert_column(trace, "duration_s", [100, NAN])
    assert_column(trace, "memory", [900 * 1024, 100 * 1024])


def test_spot_requests_are_per_worker():
    log = INPUTS / "spot2026_like.csv"
    requests = read_trace(log).jobs[["cpu", "devices", "share", "num_nodes", "models"]]
    assert requests.to_numpy().tolist() == [[15_000, 1, 1000, 16, "A10"], [8000, 1, 1000, 1, "A10"]]
    packed = make_task(ENV, {"trace": log, "num_node": 4}).workload.trace
    assert packed.jobs[["cpu", "devices", "num_nodes"]].iloc[0].tolist() == [60_000, 4, 4]


def test_dlrm_instances_run_from_scheduling_to_deletion(tmp_path):
    header = "instance_sn,cpu_request,gpu_request,memory_request,creation_time,scheduled_time"
    text = f"{header},deletion_time\na,12,1,120.0,,,90\nb,64,0,320.0,5,8,20\n"
    trace = read_trace(saved(tmp_path, text))
    assert_column(trace, "duration_s", [NAN, 12])
    assert_column(trace, "memory", [120 * 1024, 320 * 1024])


@pytest.mark.parametrize(("name", "runs_s"), [("kalos", [8, 70]), ("seren", [117, 2693])])
def test_acme_s_published_rows(name, runs_s):
    trace = read_trace(shared_file("faults", "data", f"acme_{name}_readme_rows.csv"))
    assert ("Acme" in trace.format, trace.column("duration_s").tolist()) == (True, runs_s)


def test_alibaba_s_published_files():
    log = shared_file("faults", "data", "alibaba2025_dlrm_head.csv")
    assert gpus(read_trace(log)) == pd.read_csv(log)["gpu_request"].tolist()
    nodes = shared_file("faults", "data", "alibaba2026_node_info_df.csv")
    inventory, table = read_nodes(nodes), pd.read_csv(nodes)
    assert inventory.nodes["devices"].tolist() == table["gpu_capacity_num"].tolist()
    assert (inventory.nodes["cpu"] / 1000).tolist() == table["cpu_num"].tolist()
    assert "gives no memory" in described(ENV, trace=INPUTS / "spot2026_like.csv", nodes=nodes)


def test_overlapping_exports_count_each_job_once(tmp_path):
    header, done, _ = (INPUTS / "kalos_like.csv").read_text().splitlines(keepends=True)
    running = done.replace("2024-02-01 11:01:40+00:00", "")
    trace = read_trace(saved(tmp_path, header + done + header + running))
    assert_column(trace, "duration_s", [100])
    assert "Skipped 1 repeats of the header." in trace.notes
    jobs = json.loads((INPUTS / "philly_uneven.json").read_text())
    named = [job | {"jobid": f"j{number}"} for number, job in enumerate(jobs)]
    assert len(read_trace(saved(tmp_path, json.dumps(named * 2)))) == 3
    nodes = "sn,cpu_milli,memory_mib,gpu\n" + "a,1,1,1\nb,1,1,1\n" * 2
    assert len(read_nodes(saved(tmp_path, nodes)).nodes) == 2


def test_equal_rows_without_an_id_stay_and_are_counted(tmp_path):
    trace = read_trace(saved(tmp_path, "gpus,submit\n1,0\n1,0\n1,5\n"))
    assert (len(trace), trace.notes[0][:25]) == (3, "1 rows equal an earlier o")


def test_a_lone_quote_takes_no_rows_along(tmp_path):
    rows = ['"big,1', "a,2", 'small",3', "#b,4", "total,5"]
    assert gpus(read_trace(saved(tmp_path, "\n".join(["name,gpus", *rows])))) == [1, 2, 3, 4, 5]
    with pytest.raises(UserError, match="line 3: a quote opens"):
        read_trace(saved(tmp_path, 'name,gpus\n"a,b",1\n"big,2\n"small,3\n'))
    spanning = read_trace(saved(tmp_path, 'name,gpus\n"a\nb\nc",1\n'))
    assert spanning.notes[0] == "2 lines go on with a quoted cell of the line before."
    with pytest.raises(UserError, match="line 4: gpus 'x'"):
        read_trace(saved(tmp_path, 'name,gpus\n"a\nb",1\nc,x\n'))


def test_a_spreadsheet_s_error_is_no_comment(tmp_path):
    with pytest.raises(UserError, match="line 2: gpus '#DIV/0!' is no number"):
        read_trace(saved(tmp_path, "gpus,duration\n#DIV/0!,5\n1,5\n"))


def test_a_small_file_cannot_grow_into_a_huge_table(tmp_path):
    with pytest.raises(UserError, match="header's 2,001 columns"):
        read_trace(saved(tmp_path, "gpus" + ",x" * 2000 + "\n1" * 2000))


def test_a_duration_that_includes_the_wait_is_found_without_acme_s_type(tmp_path):
    pd.read_csv(INPUTS / "kalos_like.csv").drop(columns="type").to_csv(tmp_path / "a.csv")
    trace = read_trace(tmp_path / "a.csv")
    assert (trace.column("duration_s")[0], trace.column("memory")[0]) == (100, 900 * 1024)
    assert "1 durations include the wait, which is taken off." in trace.notes


@pytest.mark.parametrize(
    "header",
    [
        "cpus,memory_gib,gpus,other,submit,start,end",
        "cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time",
    ],
)
def test_a_start_of_zero_is_unknown(tmp_path, header):
    rows = "\n8,8,1,1000,2000000,2000005,2000065\n8,8,1,1000,2000010,0,2500000\n"
    trace = read_trace(saved(tmp_path, header + rows))
    assert_column(trace, "duration_s", [60, NAN])
    assert "1 jobs start before they are submitted" in " ".join(trace.notes)


def test_columns_that_are_nearly_fields_are_named_as_unread(tmp_path):
    trace = read_trace(saved(tmp_path, "gpus,duration,memory_gb,cpu\n1,5,64,8\n"))
    assert "Not read: 2 columns (memory_gb, cpu)" in " ".join(trace.notes)


@pytest.mark.parametrize("kind", ["h100_1g_10gb", "a100-1g5gb", "1g.10gb"])
def test_a_mig_type_is_a_share_however_it_is_spelled(tmp_path, kind):
    text = f"JobID|Elapsed|AllocTRES\n1|10:00|cpu=1,gres/gpu:{kind}=1,node=1\n"
    assert gpus(read_trace(saved(tmp_path, text))) == [0.142]
