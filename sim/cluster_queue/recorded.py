"""Windows of a log at its own times, each starting as the whole log's play left it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackgym.sim.cluster.inventory import Inventory
from rackgym.sim.cluster_queue.decisions import play_first_fit
from rackgym.sim.cluster_queue.logs import Log, LogWorkload
from rackgym.sim.cluster_queue.simulator import QueueSimulator
from rackgym.sim.cluster_queue.state import RULES, cluster_at
from rackgym.sim.cluster_queue.workload import HISTORY_JOBS, Demand, Draw, ended_by
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.backlogs import independent_samples
from rackgym.sim.core.streams import Episode, Split


class WholePlay(NamedTuple):
    """What `first-fit` did with the jobs of a log that can run."""

    rows: Array  # theirs in the log
    jobs: Array
    start_s: Array
    first_part: Array
    parts: Array


class RecordedWorkload(LogWorkload):
    """Later jobs keep arriving until the window's own have ended."""

    def __init__(self, logs: Sequence[Log], inventory: Inventory, demand: Demand) -> None:
        super().__init__(logs, inventory, demand)
        self._plays = [self._play(self.pool[source.rows]) for source in self.sources]

    def draw(self, episode: Episode) -> Draw:
        log, (lead_in, counted, later) = self.window(episode)
        play, nodes = self._plays[log], self.inventory.nodes
        edges = (lead_in.start, counted.start, counted.stop, counted.stop + len(later))
        takeover, first, end, last = play.rows.searchsorted(edges)
        dropped = len(counted) - (end - first)
        if first == end:
            return Draw(nodes, play.jobs[:0], range(0), play.jobs[:0], dropped, log)
        now_s, start_s = play.jobs["submit_s"][takeover], play.start_s[:takeover]
        carried = np.flatnonzero(start_s + play.jobs["duration_s"][:takeover] > now_s)
        recent = slice(max(takeover - HISTORY_JOBS, 0), takeover)
        widths = self.kinds["shape"]["num_nodes"][play.jobs["kind"][carried]]
        offsets = np.repeat(play.first_part[carried] - (widths.cumsum() - widths), widths)
        return Draw(
            nodes,
            play.jobs.take(np.r_[carried, takeover:last]),
            range(len(carried) + first - takeover, len(carried) + end - takeover),
            ended_by(play.jobs[recent], start_s[recent], now_s),
            dropped,
            log,
            np.where(start_s[carried] < now_s, start_s[carried], np.inf),
            play.parts[offsets + np.arange(len(offsets))],
        )

    def samples(self, split: Split) -> Array:
        samples: list[int] = []
        for source, play in zip(self.sources, self._plays, strict=True):
            submit_s = self.pool["submit_s"][source.rows]
            start_s = np.full(len(submit_s), np.nan)
            start_s[play.rows] = play.start_s
            own = independent_samples(source.windows.edges(split), submit_s, start_s)
            samples += list(own + max(samples, default=-1) + 1)
        return np.array(samples)

    def describe_timing(self) -> str:
        timing = (
            "Timing: as recorded. Policies take over what first-fit leaves running and waiting."
        )
        for source, play in zip(self.sources, self._plays, strict=True):
            is_evaluated = play.rows >= source.windows.ranges["evaluate"].start
            if (play.start_s > play.jobs["submit_s"])[is_evaluated].any():
                return timing
        return f"{timing} Under it no evaluated job waits; to compare policies, give load."

    def _play(self, jobs: Array) -> WholePlay:
        rows = np.flatnonzero(jobs["kind"] != NONE)
        jobs, start_s = jobs.take(rows), np.zeros(len(rows))
        rules = np.zeros((), RULES)
        rules["cross_rack_slowdown"], rules["nodes_per_rack"], rules["mean_uptime_s"] = 1, 1, np.inf
        simulator = QueueSimulator(self, rules, 1)
        draw = Draw(self.inventory.nodes, jobs, range(len(jobs)), jobs[:0])
        simulator.load(0, draw, np.uint64(0))
        cluster = cluster_at(simulator.state, 0)
        play_first_fit(cluster, simulator.planner.spare, start_s)
        return WholePlay(rows, jobs, start_s, cluster.jobs["first_part"].copy(), cluster.parts)
