"""Timelines and comparisons as JSON documents: plain descriptions, and Chrome trace events."""

import math
from string import ascii_lowercase
from typing import Any

import numpy as np

from rackgym.sim.core.arrays import NONE
from rackgym.sim.pipeline.named import SCHEDULERS
from rackgym.sim.pipeline.ops import GF, KIND_NAMES, VF
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.study import Comparison
from rackgym.sim.pipeline.timeline import Timeline

Document = dict[str, Any]

MICROSECONDS_PER_UNIT = 1000


def describe_schedulers() -> list[Document]:
    """What each named schedule is, and which sizes it uses."""
    return [
        {
            "name": each.name,
            "description": each.description,
            "uses_vpp": each.uses_vpp,
            "uses_ve_forward_limit": each.uses_ve_forward_limit,
            "vpp_mode": "vpp" if each.uses_vpp else "no_vpp",
            "include_encoder": each.include_encoder,
            "include_generator": each.include_generator,
            "op_types": [
                *(("F", "I", "W") if each.splits_backward else ("F", "B")),
                *("VF", "VB") * each.include_encoder,
                *("GF", "GB") * each.include_generator,
            ],
        }
        for each in SCHEDULERS.values()
    ]


def describe_timeline(timeline: Timeline, seed: int | None = None) -> Document:
    """`metadata`, `summary`, every op, and each rank's `memory` as [time, held] steps."""
    return {
        "metadata": _metadata(timeline.schedule, seed),
        "summary": _summary(timeline),
        "ops": _ops(timeline),
        "memory": _keyed([np.column_stack(steps).tolist() for steps in timeline.memory()]),
    }


def describe_comparison(comparison: Comparison, seed: int | None = None) -> Document:
    """Both timelines, and how they differ."""
    a, b = comparison.a, comparison.b
    outer_ops = 2 * (a.schedule.has(VF) + a.schedule.has(GF))
    return {
        "result_a": describe_timeline(a, seed),
        "result_b": describe_timeline(b, seed),
        "comparison": {
            "makespan_a": a.makespan,
            "makespan_b": b.makespan,
            "makespan_delta": comparison.makespan_delta,
            "speedup_a_over_b": comparison.speedup_a_over_b,
            "shared_duration_count": len(a.work.times) * (2 * a.work.num_slices + outer_ops),
        },
    }


def trace(description: Document, *, perfetto: bool = False) -> Document:
    """A `describe_timeline` as Chrome trace events, with a thread and a memory counter per rank.

    Perfetto colours slices by name, so its variant has longer names that begin with rank and kind.
    """
    metadata = description["metadata"]
    events = [_about("process_name", 0, name=metadata["scheduler"])]
    for rank in range(metadata["pp_size"]):
        events.append(_about("thread_name", rank + 1, name=f"PP Rank {rank}"))
        events.append(_about("thread_sort_index", rank + 1, sort_index=rank))
    decimals = _decimals(description["ops"])
    slices = [_slice(op, perfetto, decimals) for op in description["ops"]]
    events += sorted(slices, key=lambda event: (event["ts"], event["tid"], event["name"]))
    for rank, steps in description["memory"].items():
        counter = {"ph": "C", "pid": 1, "name": f"Memory of rank {rank}"}
        events += [
            counter | {"ts": _us(at, decimals), "args": {"held": held}} for at, held in steps
        ]
    return {
        "traceEvents": events,
        "displayTimeUnit": "ms",
        "metadata": metadata,
        "summary": description["summary"],
    }


def _metadata(schedule: Schedule, seed: int | None) -> Document:
    layout = None
    if schedule.num_llm_ranks < schedule.num_ranks:
        layout = {
            "encoder_stage": 0,
            "llm_stage_offset": 1,
            "llm_pp_size": schedule.num_llm_ranks,
            "has_generator": schedule.has(GF),
        }
        if schedule.has(GF):
            layout["generator_stage"] = schedule.num_ranks - 1
    return {
        "scheduler": schedule.name,
        "pp_size": schedule.num_ranks,
        "vpp_size": int(schedule.chunks.max()) + 1,
        "num_microbatches": schedule.num_microbatches,
        "seed": seed,
        "op_count": len(schedule.ops),
        "pipeline_layout": layout,
    }


def _summary(timeline: Timeline) -> Document:
    kinds, compute = timeline.schedule.ops["kind"], timeline.by_rank(timeline.durations)
    kind_times = np.bincount(kinds, timeline.durations)
    return {
        "makespan": timeline.makespan,
        "lower_bound": timeline.lower_bound,
        "bubble": timeline.bubble,
        "total_wait_time": float(timeline.waits.sum()),
        "op_type_time": {KIND_NAMES[kind]: float(kind_times[kind]) for kind in np.unique(kinds)},
        "rank_compute_time": _keyed(compute.tolist()),
        "rank_wait_time": _keyed(timeline.by_rank(timeline.waits).tolist()),
        "rank_utilization": _keyed((compute / (timeline.makespan or 1)).tolist()),
        "rank_peak_memory": _keyed([float(held.max(initial=0)) for _, held in timeline.memory()]),
        "peak_live": timeline.peak_live(),
    }


def _ops(timeline: Timeline) -> list[Document]:
    schedule, ops = timeline.schedule, timeline.schedule.ops
    columns = {
        "rank": ops["rank"],
        "index": np.arange(len(ops)) - schedule.rank_starts[ops["rank"]],
        "op_type": np.array(KIND_NAMES)[ops["kind"]],
        "microbatch_id": ops["microbatch"],
        "chunk_id": schedule.chunks if schedule.is_chunked else np.full(len(ops), None),
        "duration": timeline.durations,
        "start_time": timeline.starts,
        "end_time": timeline.ends,
        "wait_time": timeline.waits,
    }
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in values]
    for op, row in enumerate(rows):
        row["id"] = "r{rank}:i{index}:{op_type}:mb{microbatch_id}:c".format_map(row)
        row["id"] += str(row["chunk_id"]).lower()
        row["label"] = schedule.label(op)
    previous = np.where(columns["index"] > 0, np.arange(len(ops)) - 1, NONE)
    needs = np.column_stack([previous, schedule.inputs, schedule.forwards]).tolist()
    for row, needed in zip(rows, needs, strict=True):
        reasons: dict[str, list[str]] = {}
        for reason, other in zip(("rank_order", "input", "activation"), needed, strict=True):
            if other != NONE:
                reasons.setdefault(rows[other]["id"], []).append(reason)
        row |= {"deps": list(reasons), "dep_reasons": reasons}
    return rows


def _slice(op: Document, perfetto: bool, decimals: int) -> Document:
    start_us, end_us = _us(op["start_time"], decimals), _us(op["end_time"], decimals)
    category = f"{op['op_type']}/chunk_{_letters(op['chunk_id'])}"
    return {
        "ph": "X",
        "pid": 1,
        "tid": op["rank"] + 1,
        "name": f"rank{op['rank']}/{category}/mb{op['microbatch_id']}" if perfetto else op["label"],
        "cat": category,
        "ts": start_us,
        "dur": end_us - start_us,  # Rounded ends never overlap.
        "args": op,
    }


def _letters(chunk: int | None) -> str:
    return "none" if chunk is None else ascii_lowercase[chunk % 26] * (chunk // 26 + 1)


def _about(event_name: str, thread: int, **args: Any) -> Document:
    return {"ph": "M", "pid": 1, "tid": thread, "name": event_name, "args": args}


def _decimals(ops: list[Document]) -> int:
    """Those of a microsecond that leave the shortest op two digits."""
    shortest = min((op["duration"] for op in ops if op["duration"] > 0), default=1)
    return max(1 - math.floor(math.log10(shortest * MICROSECONDS_PER_UNIT)), 0)


def _us(time: float, decimals: int) -> float:
    return round(time * MICROSECONDS_PER_UNIT, decimals or None)


def _keyed(by_rank: list[Any]) -> Document:
    return {str(rank): value for rank, value in enumerate(by_rank)}
