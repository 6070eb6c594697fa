"""The options of the two cluster envs."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from rackgym.sim.cluster.limits import MAX_GPUS_PER_NODE, MAX_JOBS, MAX_NODES
from rackgym.sim.core.options import Options, Pairs

NODE_SIZE_OPTIONS = ("num_gpus_per_node", "num_cpus_per_node", "memory_gib_per_node")


class ClusterOptions(Options):
    """What both envs take."""

    trace: Path | None = None
    """A log of jobs: Alibaba's, Philly, Helios, Acme or sacct. Default: jobs that are drawn from a
    mix like Alibaba's."""
    mix_seed: int | None = Field(None, ge=0, lt=2**63)
    """Without a trace: make up another job mix from this seed, with its own sizes and run times."""
    columns: Pairs[str] = {}
    """Read `trace` as any table, as in gpus=ngpu,submit=ts. The fields are gpus, cpus, memory_gib,
    nodes, models, submit, duration (or start and end), estimate and id; headings that equal them
    need no naming."""
    shards_per_gpu: int | None = Field(None, ge=1, le=1000)
    """How many of Slurm's gres/shard make a GPU, for a sacct log that has them."""
    nodes: Path | None = None
    """A node list, in the format of Alibaba's 2023 (openb) or 2026 trace."""
    num_node: int | None = Field(None, ge=1, le=MAX_NODES)
    """Nodes. Default: enough for the peak of a log at its recorded times, else 64 in cluster-v0
    and 32 in cluster-fill-v0. With `nodes`, a sample of that size."""
    device_rule: Literal["tightest", "fgd", "random"] = "tightest"
    """Which GPU of the chosen node a job takes if it needs part of one: the fullest that fits, the
    one that FGD would take, or any that fits."""


class QueueOptions(ClusterOptions):
    """The options of cluster-v0."""

    num_gpus_per_node: int | None = Field(None, ge=1, le=MAX_GPUS_PER_NODE)
    """GPUs on each node, without `nodes`. Default: 8."""
    num_cpus_per_node: int | None = Field(None, ge=1, le=100_000)
    """Cores on each node, without `nodes`. Default: 96."""
    memory_gib_per_node: int | None = Field(None, ge=1, le=1_000_000)
    """Memory on each node, without `nodes`. Default: 768."""
    num_jobs: int | None = Field(None, ge=1, le=MAX_JOBS)
    """Jobs that an episode counts. Default: 30,000 of a mix, a twentieth of a log's evaluation
    range, or all from `first_job`."""
    first_job: int | None = Field(None, ge=0)
    """Use the trace from this job (counting from 0), with no split. 0 plays all of it."""
    timing: Literal["mix", "recorded"] | None = None
    """Keep the trace's recorded times, or draw its jobs as a mix and re-time them. Default:
    recorded, unless it has no times or `interarrival_time` or `max_duration_s` is given."""
    interarrival_time: float | None = Field(None, gt=0, le=1e7)
    """Mean seconds between arrivals of a mix. Default: what gives the default workload's load."""
    load: float | None = Field(None, gt=0, le=100)
    """Scale the gaps between arrivals so that jobs ask for this share of the GPUs."""
    max_duration_s: float | None = Field(None, gt=0)
    """The cap on a job's run time in a mix. Default: a day."""
    when_full: Literal["queue", "reject"] = "queue"
    """Whether a job that fits nowhere waits or is lost."""
    max_holds: int = Field(64, ge=0, le=10_000)
    """How often a policy may hold one job."""
    estimates: Literal["none", "trace", "noisy"] = "none"
    """Run-time estimates as features: the trace's own, or the true time with an error."""
    estimate_error: float | None = Field(None, ge=0, le=10)
    """Sigma of the log-normal error of noisy estimates. Default: 1."""
    wait_weight: float = Field(1.0, ge=0)
    """Reward lost for each hour that a job waits."""
    rejection_weight: float = Field(1.0, ge=0)
    """Reward lost for each GPU that a rejected job asked for."""
    fragmentation_weight: float = Field(0.0, ge=0)
    """Reward lost for each fragmented GPU-hour."""
    use_rescheduling: bool = False
    """Run the rescheduler, which moves running jobs at intervals to lower fragmentation."""
    util_threshold: float = Field(0.5, ge=0, le=1)
    """Nodes with at least this share of their GPUs allocated receive moved jobs."""
    re_time: float = Field(3600.0, ge=1)
    """Seconds between rescheduling rounds."""
    re_num: int = Field(5, ge=0, le=MAX_NODES)
    """The most nodes that a round moves jobs from."""
    move_pause_s: float = Field(60.0, ge=0, le=86_400)
    """How long a move pauses the job. It counts as waiting."""

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        clashes = {
            "nodes": (self.nodes is not None, NODE_SIZE_OPTIONS),
            "load": (self.load is not None, ("interarrival_time",)),
            "recorded timing": (self.timing == "recorded", ("interarrival_time", "max_duration_s")),
            f"estimates={self.estimates}": (self.estimates != "noisy", ("estimate_error",)),
        }
        for cause, (applies, names) in clashes.items():
            for name in names:
                if applies and getattr(self, name) is not None:
                    raise ValueError(f"{name} has no effect together with {cause}")
        if self.trace is None and (self.first_job is not None or self.columns):
            raise ValueError("first_job and columns need a trace")
        return self


class FillOptions(ClusterOptions):
    """The options of cluster-fill-v0."""

    demand: float = Field(1.3, gt=0, le=10)
    """GPUs that the jobs ask for, over the cluster's GPUs."""
    mix_variations: int = Field(1, ge=1, le=256)
    """Draw each episode from one of this many variations of the job mix, in which the kinds of job
    have other frequencies."""
    held_out: bool = False
    """Evaluate on the fifth of the trace that training never sees, instead of all of it."""
