"""PyTorch's schedule CSV: written, read, and really run."""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.pipeline.named import SCHEDULERS
from rackgym.sim.pipeline.ops import Shape
from rackgym.sim.pipeline.study import Setup, compare
from rackgym.sim.pipeline.torch_csv import read_schedule, read_schedule_with_notes, torch_csv
from tests.support import played

CLEAN = "0F0,0F1,0B0,0B1\n1F0,1I0,1F1,1W0,1B1\n"


def named(name, p=2, m=4):
    return SCHEDULERS[name].schedule(Shape(pp_size=p, num_microbatches=m), is_budget=True)


def read(tmp_path, text):
    (tmp_path / "mine.csv").write_bytes(text.encode())
    return read_schedule(tmp_path / "mine.csv")


@pytest.mark.slow
def test_exported_schedules_give_the_single_process_gradients_on_two_processes(tmp_path):
    names = ("GPipe", "Schedule1F1B", "VPP1F1BSchedule", "ZB-H1", "ZB-V", "DistTrainEncoder1F1B")
    texts = [torch_csv(named(name)) for name in names]
    task = played("pipeline-v0", "random", pp_size=2, vpp_size=2, num_microbatches=6)
    assert task.view(0).admitted != sorted(task.view(0).admitted)
    texts.append(torch_csv(task.simulator.timeline(0).schedule, llm_only=True))
    files = [tmp_path / f"{number}.csv" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    script = Path(__file__).with_name("torch_rank.py")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, script, rank, tmp_path / "store", *files],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        outputs = [rank.communicate(timeout=240)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    errors = [float(error) for error in re.findall(r"^error (\S+)", "".join(outputs), re.M)]
    assert len(errors) == 2 * len(files)
    assert np.max(errors) < 1e-12


@pytest.mark.parametrize(
    ("ours", "theirs"), [("ZB-V", "ZBVZeroBubble"), ("VPP1F1BSchedule", "Interleaved1F1B")]
)
def test_orders_equal_pytorchs_own(ours, theirs, tmp_path):
    from torch.distributed.pipelining._schedule_visualizer import get_schedule_ops

    for p, m in ((2, 2), (2, 6), (3, 3), (4, 4), (4, 12)):
        rows = get_schedule_ops(theirs, p, m, 2)
        text = "\n".join(",".join(str(op or "") for op in row) for row in rows)
        np.testing.assert_array_equal(read(tmp_path, text).ops, named(ours, p, m).ops)


def test_dual_pipe_v_is_timed_with_its_overlaps_in_turn():
    path = Path(__file__).with_name("dual_pipe_v.csv")
    sizes = {"pp_size": 4, "vpp_size": 2, "num_microbatches": 8}
    task = played("pipeline-v0", "csv", include_encoder=False, schedule_file=path, **sizes)
    assert task.results(0)["makespan"] == pytest.approx(25.5)
    assert "in turn in 25 OVERLAP_F_B cells (0F7+7B3, " in task.workload.describe()[-1]


def test_every_kind_of_cell_is_read_as_pytorch_reads_it(tmp_path):
    from torch.distributed.pipelining.schedules import _Action, _ComputationType

    cells = [
        *("0UNSHARD", " 00F0 ", "0SEND_F0", "", "1RECV_F0", "( 1F0 ;; 0F1; )OVERLAP_F_B"),
        *("(1F1;1I0;1SEND_B0;1W0)OVERLAP_F_B", "0RECV_B0", "(0B0)OVERLAP_F_B", "1B1", "0B1"),
        *("0REDUCE_GRAD", "0RESHARD"),
    ]
    actions = list(filter(None, map(_Action.from_str, cells)))
    flat = [each for action in actions for each in action.sub_actions or [action]]
    assert {each.computation_type for each in actions + flat} == set(_ComputationType)
    expected = ",".join(str(each) for each in flat if each.is_compute_op) + "\n"
    for separator in ",;\t":
        (tmp_path / "mine.csv").write_text("Mine\n" + separator.join(cells))
        schedule, notes = read_schedule_with_notes(tmp_path / "mine.csv")
        assert torch_csv(schedule) == expected
    assert "skipped 1 line (1)" in notes[0]
    assert "7 communication cells (0UNSHARD, 0SEND_F0, " in notes[1]


@pytest.mark.parametrize("name", ["GPipe", "VPP1F1BSchedule", "ZB-H1", "ZB-V"])
def test_round_trip_keeps_the_timing(name, tmp_path):
    imported = read(tmp_path, torch_csv(named(name, 4, 8)))
    both = compare(name, imported, Setup(duration_specs={"B": {"variance": 0.2}}))
    np.testing.assert_array_equal(both.a.ends, both.b.ends)


def test_an_encoder_is_a_stage_only_on_a_rank_of_its_own():
    assert torch_csv(named("DistTrain1F1B", 3, 1)) == "0F0,0B0\n1F0,1B0\n2F0,2B0\n"
    with pytest.raises(UserError, match="only its LLM ops"):
        torch_csv(named("BigMac"))
    assert torch_csv(named("BigMac"), llm_only=True) == torch_csv(named("Schedule1F1B"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("\n", ";;\r\n"),
        "\ufeff" + CLEAN.replace(",", "\t").lower(),
        "My schedule\n\n" + CLEAN.replace(",", " , ").replace("\n", "\n,,,\n") + "# the end",
        CLEAN.replace("0F1", '"0F1",,0SEND_F1').replace("1B1", "1B1,1REDUCE_GRAD"),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, text).ops, read(tmp_path, CLEAN).ops)


def test_gzipped_file_and_its_sizes(tmp_path):
    path = tmp_path / "mine.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    with pytest.raises(UserError, match="is for --pp-size 2 --num-microbatches 2"):
        make_task("pipeline-v0", {"include_encoder": False, "schedule_file": path})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rank,op\n", "no cells such as 0F0"),
        (CLEAN.replace("1F1", "1X1"), "line 2: '1X1' is not an op"),
        (CLEAN.replace(",1W0", ""), "stage 1 has F and I for microbatch 0"),
        (CLEAN.replace("0B1", "0B1,0B1"), "0B1 is there twice"),
        (CLEAN.replace("1B1", "0F2"), "stage 0 is on ranks 0 and 1"),
        ("0F0,0B0,0F999999999", "stage 0 has no op for microbatch 1"),
        ("0B0,0F0", "deadlocks: B0 on rank 0 waits for F0 on rank 0"),
        ("0F0,(0F1;0B0", r"'\(0F1' is not an op"),
        ("0F0,(0F1;0B0)F", r"'\(0F1;0B0\)F' is not an op"),
        ("0F0,(0F1;0X0)OVERLAP_F_B", "'0X0' is not an op"),
        ("0F0,()OVERLAP_F_B", r"'\(\)OVERLAP_F_B' is not an op"),
        pytest.param("0F0," + "(," * 200_000, r"'\(' is not an op", id="open brackets"),
        ("0F0\n" * 300, "over the limit of 256 ranks"),
    ],
)
def test_bad_files_are_named(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
