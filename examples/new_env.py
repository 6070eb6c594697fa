"""A whole env in one file: route each request to one of a few servers of different speeds.

python examples/new_env.py train --env routing-v0 --agent es --steps 300000
python examples/new_env.py evaluate --env routing-v0
"""

import sys

import numpy as np
import pandas as pd
from pydantic import Field

import rackgym
from rackgym import Baseline, Metric, Options, Policy, Simulator, Task
from rackgym.cli import main
from rackgym.envs.pictures import new_figure


class RoutingOptions(Options):
    num_servers: int = Field(4, ge=2, le=100)
    """Servers. The first is the fastest."""
    num_requests: int = Field(100, ge=1, le=100_000)
    """Requests in an episode; one arrives each second."""


class Servers(Simulator):
    def __init__(self, options, num_slots):
        super().__init__(num_slots)
        shares = 1 / np.arange(1, options.num_servers + 1)
        self.speeds = 1.25 * shares / shares.sum()
        self.work = np.zeros((num_slots, options.num_requests + 1))
        self.backlog_s = np.zeros((num_slots, options.num_servers))
        self.routed = np.zeros(num_slots, int)
        self.latency_s = np.zeros(num_slots)

    @property
    def arrays(self):
        return self.work, self.backlog_s, self.routed, self.latency_s

    def start(self, slot, episode):
        self.work[slot] = episode.generator("work").uniform(0, 2, self.work.shape[1])
        self.backlog_s[slot] = self.routed[slot] = self.latency_s[slot] = 0

    def redraw(self, slot, episode):
        unseen = self.work[slot, self.routed[slot] + 1 :]
        unseen[:] = episode.generator("work").uniform(0, 2, len(unseen))

    def finished(self):
        return self.routed == self.work.shape[1] - 1

    def service_s(self, slots):
        return self.work[slots, self.routed[slots], None] / self.speeds

    def route(self, slots, servers):
        self.backlog_s[slots, servers] += self.service_s(slots)[np.arange(len(slots)), servers]
        self.latency_s[slots] += self.backlog_s[slots, servers]
        self.backlog_s[slots] = np.maximum(self.backlog_s[slots] - 1, 0)
        self.routed[slots] += 1


class RoutingTask(Task):
    """Send each request to a server."""

    options_type = RoutingOptions
    candidate_features = {"backlog": "tanh(backlog / 10 s)", "service": "tanh(run time / 10 s)"}
    context_features = {"progress": "Share of the requests routed"}
    domain_metrics = (Metric("mean_latency_s", "From arrival to completion", "lower"),)

    def set_up(self, num_slots):
        self.simulator = Servers(self.options, num_slots)
        self.choice_shape = (self.options.num_servers,)

    def fill_observation(self, slots, candidates, context, mask):
        candidates, context = self.by_name(candidates, context)
        candidates["backlog"] = np.tanh(self.simulator.backlog_s[slots] / 10)
        candidates["service"] = np.tanh(self.simulator.service_s(slots) / 10)
        context["progress"] = self.simulator.routed[slots] / self.options.num_requests
        mask[:] = 1

    def advance(self, slots, actions):
        running = ~self.simulator.finished()[slots]
        self.simulator.route(slots[running], actions[running])

    def returns(self):
        return -self.simulator.latency_s / self.options.num_requests

    def measure(self, slot):
        return {"mean_latency_s": -self.returns()[slot]}

    def describe(self):
        return [f"{self.options.num_servers} servers at 80 % load."]

    def view(self, slot):
        return self.simulator.backlog_s[slot].copy()

    # The rest is optional.

    def draw(self, slot):
        figure, (panel,) = new_figure()
        panel.bar(range(self.options.num_servers), self.view(slot))
        panel.set(xlabel="server", ylabel="backlog, s")
        return figure

    def figures(self, slot, outputs):
        return {"backlog": self.draw(slot)}

    def tables(self, slot, outputs):
        return {"servers": pd.DataFrame({"backlog_s": self.view(slot)})}


class LeastBacklog(Policy):
    def choose(self, slots, observation):
        return self.task.simulator.backlog_s[slots].argmin(axis=1)


BASELINES = (Baseline("least-backlog", "The shortest queue", lambda task, _: LeastBacklog(task)),)
rackgym.register("routing-v0", task=f"{__name__}:RoutingTask", baselines=__name__)

if __name__ == "__main__":
    sys.exit(main())
