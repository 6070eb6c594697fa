"""What pipeline-v0 shows of a step: a Gantt chart, tables, traces and PyTorch's CSV."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackgym.envs.pipeline.pictures import draw_gantt
from rackgym.envs.pipeline.task import PipelineTask
from rackgym.envs.report import Outputs
from rackgym.envs.task import Task
from rackgym.sim.io.stored import write_atomically
from rackgym.sim.pipeline.documents import describe_timeline, trace
from rackgym.sim.pipeline.ops import KIND_NAMES, PART_OF
from rackgym.sim.pipeline.torch_csv import torch_csv


def draw(task: PipelineTask, slot: int) -> Figure:
    """The ops that have started."""
    head, timeline = task.simulator.state.heads[slot], task.simulator.timeline(slot)
    title = f"{'Makespan' if head['finished'] else 'Time'} {head['now']:.5g}"
    title += f", lower bound {timeline.lower_bound:.5g}"
    if head["follows_schedule"]:
        title += f" ({timeline.schedule.name})"
    return draw_gantt(timeline, title, head["cap"], timeline.lower_bound)


def figures(task: PipelineTask, slot: int, outputs: Outputs) -> dict[str, Figure]:
    """The whole step."""
    return {"gantt": draw(task, slot)}


def tables(task: PipelineTask, slot: int, outputs: Outputs) -> dict[str, pd.DataFrame]:
    """A row for each change of a rank's memory in `series`, and for each op in `ops`."""
    timeline = task.simulator.timeline(slot)
    ops = timeline.schedule.ops
    series = [
        pd.DataFrame({"rank": rank, "time": times, "memory": held})
        for rank, (times, held) in enumerate(timeline.memory())
    ]
    table = pd.DataFrame(ops).assign(
        kind=np.array(KIND_NAMES)[ops["kind"]],
        weight=timeline.work.weights[ops["microbatch"], PART_OF[ops["kind"]]],
        start=timeline.starts,
        end=timeline.ends,
        wait=timeline.waits,
    )
    return {"series": pd.concat(series, ignore_index=True), "ops": table}


def export(
    task: PipelineTask, slot: int, outputs: Outputs, folder: Path, rerun: Callable[..., Task]
) -> list[str]:
    """Write the traces and the schedule, and return any notice about them."""
    timeline = task.simulator.timeline(slot)
    description = describe_timeline(timeline, task.episodes[slot].seed)
    for viewer in ("chrome", "perfetto"):
        events = trace(description, perfetto=viewer == "perfetto")
        write_atomically(folder / f"{viewer}_trace.json", json.dumps(events))
    llm_only = timeline.schedule.spreads_a_part()
    name = "llm_schedule.csv" if llm_only else "schedule.csv"
    write_atomically(folder / name, torch_csv(timeline.schedule, llm_only=llm_only))
    notice = f"{name} has the LLM ops alone: PyTorch cannot spread an encoder over ranks."
    return [notice] * llm_only
