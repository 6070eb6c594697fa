"""cluster-queue-v0: choose which job runs, where, and what to pre-empt."""

from functools import partial
from typing import Any, Self

import numpy as np

from rackgym.envs.cluster_queue import actions, features
from rackgym.envs.cluster_queue.metrics import METRICS, WEIGHTED_WAIT, measure, to_pool
from rackgym.envs.cluster_queue.options import SchedulingOptions
from rackgym.envs.cluster_queue.view import Moment, QueueView
from rackgym.envs.cluster_queue.workloads import queue_workload, rules_of
from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.sim.cluster.state import WHOLE
from rackgym.sim.cluster_queue.decisions import take_offers
from rackgym.sim.cluster_queue.simulator import QueueSimulator
from rackgym.sim.cluster_queue.state import Cluster, cluster_at
from rackgym.sim.cluster_queue.workload import QueueWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.loans import Loans
from rackgym.sim.core.streams import Episode


class SchedulingTask(CompiledTask):
    """cluster-queue-v0: choose which GPU job runs next, where, and what to pre-empt.

    Candidates 2i and 2i + 1 are the plans of the i-th job on offer, and the last waits.
    """

    options: SchedulingOptions
    workload: QueueWorkload
    simulator: QueueSimulator
    options_type = SchedulingOptions
    make_workload = staticmethod(queue_workload)
    report_module = "rackgym.envs.cluster_queue.report"
    trade_off = ("long_job_mean_wait_s", "mean_wait_s")

    def set_up(self, num_slots: int) -> None:
        options, workload = self.options, self.workload
        num_offers, rules = 2 * options.queue_window, rules_of(options, workload)
        self.simulator = QueueSimulator(workload, rules, num_slots, num_offers, record=self.record)
        self.choice_shape = (num_offers + 1,)
        self._loans = Loans()
        has_priorities = options.priority_weight > 1
        self._extras = (has_priorities, bool(options.quotas), options.cross_rack_slowdown > 1)
        optional = zip(features.OPTIONAL_FEATURES.items(), self._extras, strict=True)
        self.candidate_features = features.CANDIDATE_FEATURES | dict(
            feature for feature, is_on in optional if is_on
        )
        failures = features.FAILURE_FEATURES if options.failures_per_1000_node_days else {}
        self.context_features = features.CONTEXT_FEATURES | failures
        self.domain_metrics = (WEIGHTED_WAIT,) * has_priorities + METRICS

    def cluster(self, slot: int) -> Cluster:
        """One slot of the simulator's state, which the caller may change."""
        self._loans.settle()
        return cluster_at(self.simulator.state, slot)

    def reset(self, slot: int, episode: Episode) -> None:
        self._loans.settle()
        super().reset(slot, episode)

    def copy_slot(self, slot: int, target: int, into: Self | None = None) -> None:
        (into or self)._loans.settle()
        super().copy_slot(slot, target, into)

    def step_kernels(self) -> StepKernels:
        self._loans.settle()
        leading = self.simulator.state, self.simulator.planner
        observe = partial(features.observe, *leading, self._extras)
        return StepKernels(observe, partial(take_offers, *leading))

    def returns(self) -> Array:
        return np.asarray(-self.simulator.state.heads["wait_s"] / HOUR_S)

    def elapsed(self) -> Array:
        heads = self.simulator.state.heads
        return np.asarray(2 * heads["next_job"] - heads["num_waiting"] - heads["num_running"])

    def measure(self, slot: int) -> dict[str, float]:
        return measure(self.cluster(slot))

    def to_pool(self, slot: int) -> dict[str, Array]:
        return to_pool(self.cluster(slot))

    def view(self, slot: int) -> QueueView:
        moment = Moment(self.cluster(slot), self.workload)
        self._loans.add(moment)
        return QueueView(moment)

    def act(self, slot: int, action: Any) -> None:
        actions.act(self.cluster(slot), action, self.simulator.planner.spare)
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        if action is None:
            return self.choice_shape[0] - 1
        offers = self.simulator.state.offers[slot]
        if isinstance(action, int | np.integer):
            is_plain = self.action_mask[slot, :-1].astype(bool) & (offers["num_victims"] == 0)
            for candidate in np.flatnonzero(is_plain & (offers["job"] == action)):
                return int(candidate)
        raise UserError(f"{action!r:.60} is not a candidate: only None or a job on offer can be")

    def describe_action(self, slot: int, action: Array) -> str:
        state, cluster = self.simulator.state, self.cluster(slot)
        if action == self.choice_shape[0] - 1:
            return f"at {cluster.head['now_s']:,.0f} s: wait"
        offer = state.offers[slot, action]
        kind = cluster.kinds[cluster.jobs[offer["job"]]["kind"]]
        items, count = state.plan_items[slot, offer["first_item"] :], kind["shape"]["num_nodes"]
        victims = items[count : count + offer["num_victims"]].tolist()
        return (
            f"at {cluster.head['now_s']:,.0f} s: job {offer['job']} ({kind['gpu'] / WHOLE:g} GPUs) "
            f"on nodes {items[:count].tolist()}{f', pre-empting {victims}' * bool(victims)}"
        )
