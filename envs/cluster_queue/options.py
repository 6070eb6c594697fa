"""The options of cluster-queue-v0."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rackgym.envs.cluster.options import NODE_SIZE_OPTIONS
from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE, MAX_JOBS, MAX_NODES
from rackgym.sim.core.durations import DAY_S, MAX_RUN_S
from rackgym.sim.core.options import Options, Pairs


class SchedulingOptions(Options):
    """The options of cluster-queue-v0."""

    trace: list[Path] = Field([], max_length=256)
    """One or more job logs: Helios, Philly, Alibaba's, Acme or sacct. Default: generated jobs."""
    columns: Pairs[str] = {}
    """Read `trace` as any table, as in gpus=ngpu,submit=ts. The fields are those of cluster-v0,
    and user, group and priority; those three, submit and duration need no naming."""
    shards_per_gpu: int | None = Field(None, ge=1, le=1000)
    """How many of Slurm's gres/shard make a GPU, for a sacct log that has them."""
    nodes: Path | None = None
    """A node list, in the format of Alibaba's 2023 (openb) or 2026 trace."""
    num_node: int | None = Field(None, ge=1, le=MAX_NODES)
    """Nodes. Default: enough for the peak of a log at its recorded times, else 8. With `nodes`, a
    sample of that size."""
    num_gpus_per_node: int | None = Field(None, ge=1, le=MAX_GPUS_PER_NODE)
    """GPUs on each node, without `nodes`. Default: 8."""
    num_cpus_per_node: int | None = Field(None, ge=1, le=100_000)
    """Cores on each node, without `nodes`. Default: 96."""
    memory_gib_per_node: int | None = Field(None, ge=1, le=1_000_000)
    """Memory on each node, without `nodes`. Default: 768."""
    num_jobs: int | None = Field(None, ge=1, le=MAX_JOBS)
    """Jobs that an episode counts. Default: 1,000 generated ones, a twentieth of a log's
    evaluation range, or all from `first_job`."""
    first_job: int | None = Field(None, ge=0)
    """Use the log from this job (counting from 0), on empty nodes and with no split."""
    timing: Literal["scaled", "recorded"] | None = None
    """Keep a log's recorded times, or scale each window's to `load`. Default: recorded, unless it
    has none or `load` is given."""
    load: float | None = Field(None, ge=0.001, le=100)
    """Start each window of a log empty, and scale the gaps between its arrivals so that its work
    would keep this share of the GPUs busy. Default: 0.9 where times are scaled."""
    max_duration_s: float = Field(2 * DAY_S, ge=1, le=MAX_RUN_S)
    """The cap on a job's run time."""
    variety: bool = False
    """Vary the training episodes, so that a policy also works on other clusters: 0.5 to 4 times the
    nodes, 0.75 to 1.5 times the load, or no users. Each applies to a third of them."""
    preemption: bool = True
    """Whether running jobs may be stopped."""
    restart_s: float = Field(600.0, ge=0, le=DAY_S)
    """What a pre-emption or a failure adds to a job's remaining time."""
    min_run_s: float = Field(64.0, ge=1, le=MAX_RUN_S)
    """No candidate pre-empts a job before it has made this much progress since its start."""
    queue_window: int = Field(16, ge=1, le=1024)
    """How many waiting jobs are offered, each with up to two plans."""
    priority_weight: float = Field(1.0, ge=1, le=100)
    """Each step of a job's priority multiplies its wait by this. Above 1, no job pre-empts one of
    higher priority."""
    quotas: Pairs[Annotated[float, Field(ge=0)]] = {}
    """GPUs by group, as in a=16,b=32. A group may borrow more, but not by pre-empting a group that
    is within its quota. A group that is not named has a quota of 0."""
    cross_rack_slowdown: float = Field(1.0, ge=1, le=100)
    """How many times slower a job runs if its nodes lie in several racks."""
    nodes_per_rack: int = Field(8, ge=1, le=MAX_NODES)
    """Consecutive nodes in a rack."""
    failures_per_1000_node_days: float = Field(0.0, ge=0, le=100_000)
    """How often nodes fail."""
    repair_s: float = Field(3600.0, ge=1, le=365 * DAY_S)
    """How long a failed node is down."""
    checkpoint_s: float = Field(3600.0, ge=1, le=MAX_RUN_S)
    """A failure sets a job back to the last multiple of this progress, or its last pre-emption."""

    @field_validator("trace", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | PathLike) else [] if value is None else value

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        clashes = {
            "together with nodes": (self.nodes, (*NODE_SIZE_OPTIONS, "variety")),
            "together with recorded timing": (self.timing == "recorded", ("load",)),
            "without a trace": (not self.trace, ("first_job", "columns", "shards_per_gpu")),
            "without cross_rack_slowdown": (self.cross_rack_slowdown == 1, ("nodes_per_rack",)),
            "without failures_per_1000_node_days": (
                not self.failures_per_1000_node_days,
                ("repair_s", "checkpoint_s"),
            ),
        }
        for cause, (applies, names) in clashes.items():
            for name in names:
                if applies and getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"{name} has no effect {cause}")
        if self.timing == "recorded" and not self.trace:
            raise ValueError("recorded timing needs a trace")
        return self

    def portable(self) -> dict[str, Any]:
        return super().portable() | {"trace": [str(path.resolve()) for path in self.trace]}
