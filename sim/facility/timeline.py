"""A played episode in detail: power by CDU, cooling, FLOP/s and uncertainty over time.

Scheduling needs none of this, so it is worked out afterwards from the jobs' starts.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from rackgym.sim.core import heap
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.durations import HOUR_S, format_duration
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.kernel import kernel
from rackgym.sim.facility import power
from rackgym.sim.facility.signals import Signal
from rackgym.sim.facility.state import NEVER, SLOWDOWN_FLOOR_S, Facility
from rackgym.sim.facility.trace import LABELS, Log, drawn_w, is_metered, ragged
from rackgym.sim.physics.cooling import COOLING, LIQUID_SHARE, Plant

USUAL_STEPS = 20_000
MAX_CELLS = 50_000_000
"""The most steps times CDUs."""


class Spans(NamedTuple):
    """Stretches of constant power, one for each sample of each started job."""

    job: Array
    from_s: Array
    to_s: Array
    samples: Array
    drawn_w: Array  # by one node


class Timeline:
    """Every value of a step is its exact mean over that step; temperatures are at its end."""

    def __init__(
        self,
        facility: Facility,
        log: Log,
        signals: Sequence[Signal],
        plant: Plant,
        *,
        step_s: int | None = None,
        use_meters: bool = False,
    ) -> None:
        """By default a step is the sample period, or the multiple that keeps the series short."""
        self.head = head = facility.head.copy()
        self.records = facility.jobs[: head["next_job"]].copy()
        self.log, self.system, self.signals, self.plant = log, log.system, signals, plant
        self.use_meters = use_meters
        self.duration_s = int(head["now_s"] - head["begin_s"])
        most_steps = MAX_CELLS // len(self.system.cdu_nodes)
        periods = self.duration_s / (log.sample_period_s * min(USUAL_STEPS, most_steps))
        self.step_s = step_s or log.sample_period_s * max(1, math.ceil(periods))
        if self.duration_s > self.step_s * most_steps:
            raise UserError(
                f"{format_duration(self.duration_s)} in steps of {self.step_s} s is over the "
                f"limit of {most_steps:,} steps; give a longer series_step"
            )
        self.time_s = np.arange(0, self.duration_s, self.step_s)
        self.lengths_s = np.diff(self.time_s, append=self.duration_s).astype(float)

    @cached_property
    def series(self) -> pd.DataFrame:
        """One row for each step."""
        system, use = self.system, self.use
        it_w = self.cdu_w.sum(axis=1) + power.pumps_w(system)
        loss_w = power.loss_w(system, it_w)
        sigma_w = self.sigma_w(use)
        begin_s = int(self.head["origin_s"] + self.head["begin_s"])
        middles_s = begin_s + self.time_s + self.lengths_s // 2
        price, carbon, wet_bulb_c = (signal.at(middles_s, begin_s) for signal in self.signals)
        cooling = self.plant.run(LIQUID_SHARE / 1000 * self.cdu_w, wet_bulb_c, self.lengths_s)
        return pd.DataFrame(
            {
                "time_s": self.time_s,
                "clock": (begin_s + self.time_s).astype("datetime64[s]"),
                "power_kw": it_w / 1000,
                "power_sigma_kw": sigma_w / 1000,
                "loss_kw": loss_w / 1000,
                "loss_sigma_kw": sigma_w * (1 - power.efficiency(system)) / 1000,
                "loss_pct": 100 * loss_w / it_w,
                "utilization_pct": 100 * use["nodes"] / system.num_nodes,
                "pflops": power.flops(system, use["cpu"], use["gpu"]) / 1e15,
                "queued_jobs": self._queued_jobs(),
                "pue": 1 + 1000 * cooling["plant_kw"] / it_w,
                **{name: cooling[name] for name in COOLING.names or ()},
                "wet_bulb_c": wet_bulb_c,
                "usd_per_kwh": price,
                "t_per_mwh": carbon,
            }
        )

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """One row for each job that arrived. Times count from the episode's beginning."""
        jobs, spans, head = self.records, self.spans, self.head
        start_s = np.where(jobs["start_s"] == NONE, np.nan, jobs["start_s"] - head["begin_s"])
        end_s = start_s + jobs["run_s"]
        node_j = power.node_input_w(self.system, spans.drawn_w) * (spans.to_s - spans.from_s)
        energy_kwh = jobs["nodes"] * np.bincount(spans.job, node_j, len(jobs)) / (1000 * HOUR_S)
        wait_s = waits_s(jobs, int(head["now_s"]))
        labels = self.log.jobs[list(LABELS)].iloc[jobs["row"]].reset_index(drop=True)
        return labels.assign(
            nodes=jobs["nodes"],
            priority=jobs["priority"],
            submit_s=jobs["submit_s"] - head["begin_s"],
            start_s=start_s,
            end_s=np.where(end_s <= self.duration_s, end_s, np.nan),
            run_s=jobs["run_s"],
            limit_s=jobs["estimate_s"],
            wait_s=wait_s,
            turnaround_s=wait_s + jobs["run_s"],
            bsld=bounded_slowdowns(wait_s, jobs["run_s"]),
            energy_kwh=energy_kwh,
            edp_kwh_s=energy_kwh * jobs["run_s"],
            log_row=jobs["row"],
        )

    @property
    def own_jobs(self) -> pd.DataFrame:
        """`jobs`, less those that a window only meets."""
        head = self.head
        is_window = head["window_end_s"] != NEVER
        return (
            self.jobs.iloc[head["first_counted"] : head["end_counted"]] if is_window else self.jobs
        )

    def charged_shares(self) -> Array:
        """For each step, the share of the IT power that the episode is charged for."""
        head, spans = self.head, self.spans
        if head["window_end_s"] == NEVER:
            return np.ones(len(self.time_s))
        added_w = self.records["nodes"][spans.job] * power.added_w(self.system, spans.drawn_w)
        added_w *= (head["first_counted"] <= spans.job) & (spans.job < head["end_counted"])
        inside_s = np.clip(head["window_end_s"] - head["begin_s"] - self.time_s, 0, self.lengths_s)
        idle_w = head["idle_w"] * inside_s / self.lengths_s
        charged_w = idle_w + self._means(spans.from_s, spans.to_s, added_w)
        return np.asarray(charged_w / (1000 * self.series["power_kw"]))

    @cached_property
    def cdu_w(self) -> Array:
        """What each CDU's racks draw, as [step, CDU]."""
        spans, idle_w = self.spans, power.cdu_idle_w(self.system)
        added_w = power.added_w(self.system, spans.drawn_w)
        cdu_w = np.empty((len(self.time_s), len(idle_w)))
        for cdu, job_nodes in enumerate(self._nodes_by_cdu()):
            nodes = job_nodes[spans.job]
            here = np.flatnonzero(nodes)
            busy_w = self._means(spans.from_s[here], spans.to_s[here], nodes[here] * added_w[here])
            cdu_w[:, cdu] = idle_w[cdu] + busy_w
        return cdu_w

    @cached_property
    def use(self) -> pd.DataFrame:
        """Sums over the busy nodes at each step: of all of them, and of the metered ones."""
        spans = self.spans
        nodes = self.records["nodes"][spans.job].astype(float)
        metered = nodes * is_metered(spans.samples, self.use_meters)
        parts = {"nodes": 1, "cpu": spans.samples["cpu_util"], "gpu": spans.samples["gpu_util"]}
        amounts = {name: nodes * part for name, part in parts.items()}
        amounts |= {f"metered_{name}": metered * part for name, part in parts.items()}
        amounts["metered_w"] = metered * spans.drawn_w
        means = {
            name: self._means(spans.from_s, spans.to_s, each) for name, each in amounts.items()
        }
        return pd.DataFrame(means).clip(lower=0)

    def sigma_w(self, use: pd.DataFrame | pd.Series) -> power.Values:
        """One sigma of the IT power, for rows of `use` or for their mean."""
        nodes = self.system.num_nodes - use["metered_nodes"]
        cpu, gpu = use["cpu"] - use["metered_cpu"], use["gpu"] - use["metered_gpu"]
        return power.sigma_w(self.system, nodes, cpu, gpu, use["metered_w"])

    @cached_property
    def spans(self) -> Spans:
        """The started jobs' samples, cut to the episode."""
        jobs, period_s = self.records, self.log.sample_period_s
        counts = np.minimum(jobs["num_samples"], -(-jobs["run_s"] // period_s))
        counts = counts * (jobs["start_s"] != NONE)
        owners, places, indices = ragged(self.log.column("first_sample")[jobs["row"]], counts)
        start_s = (jobs["start_s"] - self.head["begin_s"])[owners]
        is_last = places == counts[owners] - 1
        to_s = start_s + np.where(is_last, jobs["run_s"][owners], (places + 1) * period_s)
        from_s, to_s = np.clip([start_s + places * period_s, to_s], 0, self.duration_s)
        samples = self.log.samples[indices]
        return Spans(owners, from_s, to_s, samples, drawn_w(self.system, samples, self.use_meters))

    def _queued_jobs(self) -> Array:
        from_s = self.records["submit_s"] - self.head["begin_s"]
        to_s = from_s + waits_s(self.records, int(self.head["now_s"]))
        from_s, to_s = np.clip([from_s, to_s], 0, self.duration_s)
        return self._means(from_s, to_s, np.ones(len(from_s)))

    def _means(self, from_s: Array, to_s: Array, amounts: Array) -> Array:
        """Each step's mean of a sum of amounts, each present from one time to another."""
        count = len(self.time_s)
        times_s, changes = np.concatenate([from_s, to_s]), np.concatenate([amounts, -amounts])
        steps = np.minimum(times_s // self.step_s, count - 1)
        missed = changes * (times_s - self.time_s[steps]) / self.lengths_s[steps]
        levels: Array = np.bincount(steps, changes, count).cumsum()
        return levels - np.bincount(steps, missed, count)

    def _nodes_by_cdu(self) -> Iterator[Array]:
        """For one CDU after another, how many of its nodes each job has."""
        jobs, log, sizes = self.records, self.log, self.system.cdu_nodes
        started = np.flatnonzero(jobs["start_s"] != NONE)
        counts = log.column("num_node_ids")[jobs["row"]] * (jobs["start_s"] != NONE)
        owners, _, indices = ragged(log.column("first_node_id")[jobs["row"]], counts)
        cdus = self.system.cdu_of(log.node_ids[indices])
        is_replay = (jobs["start_s"] == jobs["recorded_start_s"]) & (counts == jobs["nodes"])
        if is_replay[started].all() and (cdus != NONE).all():
            yield from (
                np.bincount(owners[cdus == cdu], None, len(jobs)) for cdu in range(len(sizes))
            )
            return
        order = started[np.argsort(jobs["start_s"][started], kind="stable")]
        unplaced, ends = jobs["nodes"].astype(np.int64), np.zeros(sizes.max(), heap.EVENT)
        for size in sizes:
            taken = np.zeros(len(jobs), np.int64)
            _fill_cdu(jobs, order, unplaced, int(size), ends, taken)
            unplaced -= taken
            yield taken


def waits_s(jobs: Array, now_s: int) -> Array:
    """Each job's wait; for one that has not started, its wait so far."""
    return np.asarray(np.where(jobs["start_s"] == NONE, now_s, jobs["start_s"]) - jobs["submit_s"])


def bounded_slowdowns(wait_s: Array, run_s: Array) -> Array:
    """Turnaround over run time, where no run counts as under 10 s and no result is under 1."""
    return np.asarray(np.maximum(1, (wait_s + run_s) / np.maximum(run_s, SLOWDOWN_FLOOR_S)))


@kernel
def _fill_cdu(
    jobs: Array, order: Array, unplaced: Array, free: int, ends: Array, taken: Array
) -> None:
    """Jobs take the lowest-numbered free nodes, so a CDU gets what those before it left over."""
    num_ends = 0
    for number in order:
        job = jobs[number]
        while heap.next_time(ends, num_ends) <= job["start_s"]:
            ended, num_ends = heap.pop(ends, num_ends)
            free += taken[ended]
        taken[number] = min(free, unplaced[number])
        if taken[number]:
            free -= taken[number]
            num_ends = heap.push(ends, num_ends, float(job["start_s"] + job["run_s"]), number)
