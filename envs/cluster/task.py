"""The two cluster tasks: one with arrivals, departures and a queue, and one that only fills."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from rackgym.envs.cluster import feature_names as names
from rackgym.envs.cluster import features
from rackgym.envs.cluster.context import Known
from rackgym.envs.cluster.options import FillOptions, QueueOptions
from rackgym.envs.cluster.view import ClusterView, checked_action
from rackgym.envs.cluster.workloads import inflated_workload, timed_workload
from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.sim.cluster.dynamics import fragmented_gpus
from rackgym.sim.cluster.simulator import ClusterSimulator, Rules, counted_jobs, take_decisions
from rackgym.sim.cluster.state import LARGE_JOB_GPUS, WHOLE, Cluster, cluster_at
from rackgym.sim.cluster.waiting import offer
from rackgym.sim.cluster.workload import ClusterWorkload, TimedWorkload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.metrics import (
    LATE_STARTS,
    RETURN,
    UNRUNNABLE_JOBS,
    Metric,
    largest,
    percentile_99,
    weighted_mean,
)

_WAIT_METRICS = (
    Metric("mean_wait_s", "Mean wait of a job, the rescheduler's pauses included", "lower"),
    Metric("p99_wait_s", "99th percentile of the waits", "lower", pool=percentile_99),
    Metric("max_wait_s", "Longest wait of a job", "lower", pool=largest),
    Metric(
        "large_job_mean_wait_s", "Mean wait of jobs of 4 GPUs or more", "lower", pool=weighted_mean
    ),
    Metric("mean_jct_s", "Mean job completion time: wait plus run time", "lower"),
)
_REJECTION_METRICS = (
    Metric("rejected_gpu_pct", "Rejected share of the GPUs asked for", "lower"),
    Metric("rejected_jobs_pct", "Rejected share of the jobs", "lower"),
)
_USE_METRICS = (
    Metric(
        "allocation_pct",
        "Allocated share of the GPUs, averaged over time",
        "higher",
        pool=weighted_mean,
    ),
    Metric(
        "fragmented_pct",
        "Fragmented share of the GPUs, averaged over time",
        "lower",
        pool=weighted_mean,
    ),
    Metric("migrations", "Jobs moved by the rescheduler"),
    LATE_STARTS,
    UNRUNNABLE_JOBS,
)


class ClusterTask(CompiledTask):
    """What both tasks share. Candidate i is node i."""

    default_episodes = 20
    report_module = "rackgym.envs.cluster.report"
    simulator: ClusterSimulator
    workload: ClusterWorkload

    def cluster(self, slot: int) -> Cluster:
        """One slot of the simulator's state."""
        return cluster_at(self.simulator.state, slot)

    @cached_property
    def _for_observing(self) -> tuple[Known, features.Scratch]:
        return Known.of(self.workload), features.Scratch.of(self.workload.num_nodes)

    def step_kernels(self) -> StepKernels:
        state = self.simulator.state_to_change()
        observe = partial(features.observe, state, *self._for_observing)
        advance = partial(take_decisions, state, NONE)
        return StepKernels(partial(observe, False), advance, partial(observe, True))

    def elapsed(self) -> Array:
        return self.simulator.state.heads["next_job"]

    def view(self, slot: int) -> ClusterView:
        return ClusterView(self.simulator, slot, self.workload.models)

    def act(self, slot: int, action: Any) -> None:
        node, device = checked_action(self.cluster(slot), action)
        take_decisions(self.simulator.state_to_change(), device, np.array([slot]), np.array([node]))
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        return checked_action(self.cluster(slot), action)[0]

    def describe_action(self, slot: int, action: Array) -> str:
        cluster = self.cluster(slot)
        job, shape = offer(cluster)
        verdict = "hold"
        if action < len(cluster.nodes):
            node = cluster.nodes[action]
            gpus = f"{node['gpu_free'] / WHOLE:g} of {node['devices']} GPUs"
            cores = f"{node['cpu_free'] / 1000:g} of {node['cpu'] / 1000:g} cores"
            verdict = f"node {action}, which has {gpus} and {cores} free"
        request = f"{shape['gpu'] / WHOLE:g} GPUs, {shape['cpu'] / 1000:g} cores"
        return f"job {job - cluster.head['first_job']} ({request}): {verdict}"


class QueueTask(ClusterTask):
    """cluster-v0: place the job on offer, or hold it (the last candidate)."""

    options: QueueOptions
    workload: TimedWorkload
    options_type = QueueOptions
    make_workload = staticmethod(timed_workload)
    method_options = ("device_rule", "max_holds")
    add_on_options = ("use_rescheduling", "util_threshold", "re_time", "re_num")
    add_ons = {"reschedule": {"use_rescheduling": True}}
    ends_by_truncation = True
    trade_off = ("fragmented_pct", "mean_wait_s")

    def set_up(self, num_slots: int) -> None:
        options = self.options
        rules = Rules(
            rejects=options.when_full == "reject",
            device_rule=options.device_rule,
            max_holds=options.max_holds,
            re_time_s=options.re_time if options.use_rescheduling else np.inf,
            re_num=options.re_num,
            util_threshold=options.util_threshold,
            pause_s=options.move_pause_s,
        )
        self.simulator = ClusterSimulator(self.workload, rules, num_slots)
        self.choice_shape = (self.workload.num_nodes + 1,)
        node_features = names.NODE_FEATURES | names.QUEUE_NODE_FEATURES
        context_features = names.CONTEXT_FEATURES | names.QUEUE_CONTEXT_FEATURES
        if options.estimates != "none":
            node_features |= names.ESTIMATE_NODE_FEATURES
            context_features |= names.ESTIMATE_CONTEXT_FEATURES
        self.candidate_features, self.context_features = node_features, context_features
        outcomes = _REJECTION_METRICS + _WAIT_METRICS if rules.rejects else _WAIT_METRICS
        # Only the return weighs fragmentation against waiting, so then it must rank.
        ranking = (RETURN,) if options.fragmentation_weight else ()
        self.domain_metrics = ranking + outcomes + _USE_METRICS

    def returns(self) -> Array:
        heads, options = self.simulator.state.heads, self.options
        return np.asarray(
            -options.wait_weight / 3600 * heads["wait_s"]
            - options.fragmentation_weight / 3600 * heads["fragmented_gpu_s"]
            - options.rejection_weight / WHOLE * heads["rejected_gpu"]
        )

    def measure(self, slot: int) -> dict[str, float]:
        cluster = self.cluster(slot)
        head, jobs = cluster.head, counted_jobs(cluster)
        started, is_large = _started_jobs(cluster)
        waits = started["wait_s"].astype(float)
        mean_wait_s = _ratio(head["wait_s"], len(waits))
        mean_run_s = _ratio(started["duration_s"].sum(dtype=float), len(waits))
        gpu_s = head["arriving_s"] * head["gpu"] / WHOLE
        return {
            "rejected_gpu_pct": 100 * _ratio(head["rejected_gpu"], head["arrived_gpu"]),
            "rejected_jobs_pct": 100 * _ratio(head["rejected_jobs"], len(jobs)),
            "mean_wait_s": mean_wait_s,
            "p99_wait_s": percentile_99(waits),
            "max_wait_s": largest(waits),
            "large_job_mean_wait_s": _ratio(waits[is_large].sum(), is_large.sum()),
            "mean_jct_s": mean_wait_s + mean_run_s,
            "allocation_pct": 100 * _ratio(head["allocated_gpu_s"], gpu_s),
            "fragmented_pct": 100 * _ratio(head["fragmented_gpu_s"], gpu_s),
            **{name: head[name] for name in ("migrations", "late_starts", "unrunnable_jobs")},
        }

    def to_pool(self, slot: int) -> dict[str, Array]:
        cluster, values = self.cluster(slot), self.measure(slot)
        started, is_large = _started_jobs(cluster)
        weights = dict.fromkeys(("allocation_pct", "fragmented_pct"), cluster.head["arriving_s"])
        weights["large_job_mean_wait_s"] = is_large.sum()
        means = {name: np.array([[values[name], weight]]) for name, weight in weights.items()}
        return means | {"p99_wait_s": started["wait_s"].astype(float)}


class FillTask(ClusterTask):
    """cluster-fill-v0: place jobs that never leave; those that fit nowhere are lost."""

    options: FillOptions
    options_type = FillOptions
    make_workload = staticmethod(inflated_workload)
    method_options = ("device_rule",)
    candidate_features = names.NODE_FEATURES
    context_features = names.CONTEXT_FEATURES | names.FILL_CONTEXT_FEATURES
    domain_metrics = (
        Metric("allocation_pct", "Allocated share of the GPUs at the end", "higher"),
        Metric("fragmented_pct", "Fragmented share of the GPUs at the end", "lower"),
    )

    def set_up(self, num_slots: int) -> None:
        rules = Rules(rejects=True, device_rule=self.options.device_rule)
        self.simulator = ClusterSimulator(self.workload, rules, num_slots)
        self.simulator.starts_quickly = True  # It starts empty.
        self.choice_shape = (self.workload.num_nodes,)

    def returns(self) -> Array:
        """The fall in F so far, in GPUs. At the end all free GPU counts as fragments."""
        state = self.simulator.state
        heads = state.heads
        counts = state.typical_counts[heads["typical"]]
        lost = np.where(heads["finished"], heads["gpu_free"], heads["fragments"] / counts)
        return np.asarray((heads["start_fragments"] / counts - lost) / WHOLE)

    def measure(self, slot: int) -> dict[str, float]:
        cluster = self.cluster(slot)
        gpu = cluster.head["gpu"]
        return {
            "allocation_pct": 100 * (1 - _ratio(cluster.head["gpu_free"], gpu)),
            "fragmented_pct": 100 * _ratio(WHOLE * fragmented_gpus(cluster), gpu),
        }


def _started_jobs(cluster: Cluster) -> tuple[Array, Array]:
    """The counted jobs that ran, and which of them are large."""
    jobs, shapes = counted_jobs(cluster), cluster.shapes
    started = jobs[jobs["node"] != NONE]
    gpus = (shapes["gpu"] * shapes["num_nodes"])[started["shape"]] / WHOLE
    return started, gpus >= LARGE_JOB_GPUS


def _ratio(total: float, count: float) -> float:
    return total / count if count else np.nan
