"""pipeline-v0: choose a free rank's next op, or wait."""

from functools import partial
from typing import Any

import numpy as np

from rackgym.envs.compiled import CompiledTask, StepKernels
from rackgym.envs.pipeline import features
from rackgym.envs.pipeline.options import PipelineOptions
from rackgym.envs.pipeline.view import PipelineView, checked_action, next_op
from rackgym.envs.pipeline.workloads import pipeline_workload
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.pipeline.dynamics import TOLERANCE, decide, take_decisions
from rackgym.sim.pipeline.simulator import PipelineSimulator
from rackgym.sim.pipeline.state import NEXT_IN_LINE, WAIT, pipeline_at
from rackgym.sim.pipeline.workload import PipelineWorkload


class PipelineTask(CompiledTask):
    """pipeline-v0: order the ops of a training step, to end soonest within the memory cap.

    Candidate i is what lane i of the deciding rank offers.
    """

    options: PipelineOptions
    report_module = "rackgym.envs.pipeline.report"
    options_type = PipelineOptions
    make_workload = staticmethod(pipeline_workload)
    workload: PipelineWorkload
    simulator: PipelineSimulator
    candidate_features = features.CANDIDATE_FEATURES
    context_features = features.CONTEXT_FEATURES
    domain_metrics = (
        Metric("makespan", "When the step's last op ends", "lower"),
        Metric("bubble_pct", "Idle share of the ranks' time", "lower"),
        Metric("peak_memory", "The most that any rank holds", "lower"),
        Metric("excess_memory", "How far that is above the cap", "lower", flags="over the cap"),
    )
    trade_off = ("peak_memory", "makespan")

    def set_up(self, num_slots: int) -> None:
        self.simulator = PipelineSimulator(self.workload, num_slots)
        self.choice_shape = self.simulator.state.offers.shape[1:]

    def step_kernels(self) -> StepKernels:
        state = self.simulator.state
        return StepKernels(partial(features.observe, state), partial(take_decisions, state))

    def returns(self) -> Array:
        """The first step pays for the work itself, and later ones for idle time as it occurs."""
        heads = self.simulator.state.heads
        return np.asarray(-heads["outlook"] / np.maximum(heads["lower_bound"], TOLERANCE))

    def measure(self, slot: int) -> dict[str, float]:
        head = self.simulator.state.heads[slot]
        makespan, peak, cap = head["now"], head["peak_memory"], head["cap"]
        busy = head["compute"] / (self.options.pp_size * makespan) if makespan else 1.0
        return {
            "makespan": makespan,
            "bubble_pct": 100 * max(1 - busy, 0),
            "peak_memory": peak,
            "excess_memory": excess_memory(peak, cap),
        }

    def view(self, slot: int) -> PipelineView:
        return PipelineView(self.simulator.state, slot)

    def act(self, slot: int, action: Any) -> None:
        decide(self.simulator.state, slot, checked_action(self.simulator.state, slot, action))
        self.steps[slot] += 1

    def candidate_for(self, slot: int, action: Any) -> int:
        microbatch = checked_action(self.simulator.state, slot, action)
        if microbatch == NONE:
            return WAIT
        offers = self.simulator.state.offers[slot].tolist()
        if microbatch not in offers[NEXT_IN_LINE:]:
            raise UserError("only the next, lightest or heaviest new microbatch is a candidate")
        return int(offers.index(microbatch, NEXT_IN_LINE))

    def describe_action(self, slot: int, action: Array) -> str:
        pipe = pipeline_at(self.simulator.state, slot)
        verdict = "waits"
        if action != WAIT:
            op = next_op(pipe, int(pipe.offers[action]))
            verdict = f"starts {op.kind}{op.microbatch}"
            verdict += f" of stage {op.stage}" * (op.kind in ("F", "B"))
        return f"time {pipe.head['now']:.6g}: rank {pipe.head['rank']} {verdict}"


def excess_memory(peak: float, cap: float) -> float:
    """How far `peak` is above `cap`, rounding aside."""
    return peak - cap if peak > cap * (1 + 2 * TOLERANCE) else 0.0
