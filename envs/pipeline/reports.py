"""A played step as tables, traces and PyTorch's CSV."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from rackgym.sim.core.files import write_atomically
from rackgym.sim.pipeline.documents import describe_timeline, trace
from rackgym.sim.pipeline.ops import KIND_NAMES, PART_OF
from rackgym.sim.pipeline.timeline import Timeline
from rackgym.sim.pipeline.torch_csv import torch_csv


def tables(timeline: Timeline) -> dict[str, pd.DataFrame]:
    """A row for each change of a rank's memory in `series`, and for each op in `ops`."""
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


def export(timeline: Timeline, seed: int, folder: Path) -> list[str]:
    """Write the traces and the schedule, and return any notice about them."""
    description = describe_timeline(timeline, seed)
    for viewer in ("chrome", "perfetto"):
        events = trace(description, perfetto=viewer == "perfetto")
        write_atomically(folder / f"{viewer}_trace.json", json.dumps(events))
    llm_only = timeline.schedule.spreads_a_part()
    name = "llm_schedule.csv" if llm_only else "schedule.csv"
    write_atomically(folder / name, torch_csv(timeline.schedule, llm_only=llm_only))
    notice = f"{name} has the LLM ops alone: PyTorch cannot spread an encoder over ranks."
    return [notice] * llm_only
