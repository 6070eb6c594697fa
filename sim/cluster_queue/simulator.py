"""The batched simulator: it loads episodes into slots, and keeps their arrays large enough."""

from collections.abc import Mapping

import numpy as np

from rackgym.sim.cluster.state import NODE
from rackgym.sim.cluster_queue.beginnings import begin, redraw_hidden
from rackgym.sim.cluster_queue.plans import Planner
from rackgym.sim.cluster_queue.state import (
    ARRIVAL,
    COHORT,
    GROUP,
    HEAD,
    JOB,
    NUM_CLASSES,
    OFFER,
    PART,
    PROFILE,
    STINT,
    USER,
    State,
)
from rackgym.sim.cluster_queue.workload import HISTORY_JOBS, Draw, QueueWorkload
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.heap import EVENT
from rackgym.sim.core.simulator import Simulator, SlotRows
from rackgym.sim.core.streams import Episode

_STINTS_PER_PART = 16


class QueueSimulator(Simulator):
    """Clusters that each stand at a decision: which job should start, where, and in whose place?"""

    state: State
    shared_fields = ("kinds",)
    live_lengths = {
        "nodes": "num_nodes",
        "arrivals": "num_arrivals",
        "jobs": "next_job",
        "parts": "num_parts",
        "running": "num_running",
        "cohorts": "num_cohorts",
        "events": "num_events",
        "profiles": "num_profiles",
        "plan_items": "num_plan_items",
        "stints": "num_stints",
    }

    def __init__(
        self,
        workload: QueueWorkload,
        rules: Array,
        num_slots: int,
        num_offers: int = 0,
        *,
        record: bool = False,
    ) -> None:
        """`rules` is a RULES record. With `record`, it keeps stints, up to a generous limit."""
        super().__init__(num_slots)
        self.workload, self.rules, self._record = workload, rules, record

        def rows(dtype: type | np.dtype[np.void], length: int = 0) -> Array:
            return np.zeros((num_slots, length), dtype)

        self.state = State(
            heads=np.zeros(num_slots, HEAD),
            nodes=rows(NODE),
            arrivals=rows(ARRIVAL),
            jobs=rows(JOB),
            parts=rows(PART),
            running=rows(np.int64),
            cohorts=rows(COHORT),
            events=rows(EVENT),
            users=rows(USER, len(workload.users)),
            profiles=rows(PROFILE),
            groups=rows(GROUP, len(workload.quotas)),
            offers=rows(OFFER, num_offers),
            plan_items=rows(np.int64),
            stints=rows(STINT),
            kinds=workload.kinds,
        )
        self.state.heads["finished"] = True
        self.planner = Planner.of_size(len(workload.kinds), 0, 0)
        self._room = (0, 0, 0)

    def start(self, slot: int, episode: Episode) -> None:
        self.load(slot, self.workload.draw(episode), episode.key("failures"))

    def load(self, slot: int, draw: Draw, key: np.uint64) -> None:
        """Begin a drawn episode. Its failures come from `key`."""
        count, most_parts = len(draw.arrivals), self._count_parts(draw.arrivals)
        self._make_room(len(draw.nodes), count, most_parts)
        state = self.state
        for rows in (state.heads[slot : slot + 1], state.users[slot], state.groups[slot]):
            rows.view(np.uint8)[:] = 0
        state.nodes[slot, : len(draw.nodes)].view(np.uint8)[:] = draw.nodes.view(np.uint8)
        state.arrivals[slot, :count].view(np.uint8)[:] = draw.arrivals.view(np.uint8)
        state.groups[slot]["quota"] = self.workload.quotas
        head = state.heads[slot]
        head["rules"], head["key"], head["log"] = self.rules, key, draw.log
        head["num_nodes"], head["num_arrivals"] = len(draw.nodes), count
        head["first_counted"], head["end_counted"] = draw.counted.start, draw.counted.stop
        head["counted_left"], head["unrunnable_jobs"] = len(draw.counted), draw.unrunnable_jobs
        head["most_parts"] = most_parts
        begin(state, int(slot), draw.history, draw.start_s, draw.parts)

    def write_slot(self, slot: int, source: SlotRows) -> None:
        super().write_slot(slot, source)
        head = self.state.heads[slot]
        self._make_room(head["num_nodes"], head["num_arrivals"], head["most_parts"])

    def redraw(self, slot: int, episode: Episode) -> None:
        head = self.state.heads[slot]
        future = self.workload.future(head, episode)
        head["key"] = episode.key("failures")
        head["most_parts"] = head["num_parts"] + self._count_parts(future)
        self._make_room(head["num_nodes"], head["num_arrivals"], head["most_parts"])
        self.state.arrivals[slot, head["next_job"] : head["num_arrivals"]] = future
        redraw_hidden(self.state, int(slot), episode.key("durations"), self.workload.max_duration_s)

    def _count_parts(self, arrivals: Array) -> int:
        return int(self.workload.kinds["shape"]["num_nodes"][arrivals["kind"]].sum())

    def _make_room(self, num_nodes: int, num_jobs: int, num_parts: int) -> None:
        room = np.maximum(self._room, (num_nodes, num_jobs, num_parts)).tolist()
        if tuple(room) != self._room:
            self._room = tuple(room)
            num_nodes, num_jobs, num_parts = room
            at_once = min(num_parts, num_nodes * self.workload.most_parts_per_node)
            self.make_room(**self._lengths(num_nodes, num_jobs, num_parts, at_once))
            self.planner = Planner.of_size(len(self.workload.kinds), num_nodes, at_once)

    def _lengths(self, nodes: int, jobs: int, parts: int, at_once: int) -> Mapping[str, int]:
        profiles = min(NUM_CLASSES * len(self.workload.users), jobs + HISTORY_JOBS)
        plans = min(self.state.offers.shape[1], 2 * len(self.workload.kinds)) + 2
        return {
            "nodes": nodes,
            "arrivals": jobs,
            "jobs": jobs,
            "parts": parts,
            "running": at_once,
            "cohorts": jobs + 1,  # Sorting needs a spare one.
            "events": at_once + nodes,
            "profiles": NUM_CLASSES + profiles,
            "plan_items": plans * (nodes + at_once),
            "stints": _STINTS_PER_PART * max(parts, 1000) * self._record,
        }
