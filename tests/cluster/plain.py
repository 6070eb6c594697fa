"""An independent, slow statement of the cluster model in plain Python, to test the kernels by."""

import math
from dataclasses import dataclass, field


@dataclass
class Job:
    cpu: int
    memory: int
    devices: int
    share: int
    models: str = ""
    arrival: float = 0.0
    duration: float = math.inf
    num_nodes: int = 1
    wait: float | None = None
    end: float = math.inf
    holds: int = 0
    places: list = field(default_factory=list)  # (node, devices)


@dataclass
class Node:
    cpu: int
    memory: int
    free: list
    model: str = ""

    def fits(self, job):
        enough = sum(free >= job.share for free in self.free) >= job.devices
        return job.cpu <= self.cpu and job.memory <= self.memory and self.allows(job) and enough

    def allows(self, job):
        return not job.devices or not job.models or self.model in job.models.split("|")

    def change(self, job, devices, sign):
        self.cpu += sign * job.cpu
        self.memory += sign * job.memory
        for device in devices:
            self.free[device] += sign * job.share

    def tightest(self, job):
        fitting = [device for device, free in enumerate(self.free) if free >= job.share]
        return sorted(fitting, key=lambda device: self.free[device])[: job.devices]

    def fragmentation(self, typical):
        """`typical` is a list of (job, weight)."""
        total = 0
        for job, weight in typical:
            enough = sum(free >= job.share for free in self.free) >= job.devices
            usable = job.devices and job.cpu <= self.cpu and self.allows(job) and enough
            total += weight * sum(free for free in self.free if not usable or free < job.share)
        return total / sum(weight for _, weight in typical)


def best_fit(job, nodes, options):
    def score(index):
        node = nodes[index]
        cpu, gpu = node.cpu - job.cpu, sum(node.free) - job.devices * job.share
        return math.floor((1 - (cpu / 128000 * 0.5 + gpu / 8000 * 0.5)) * 100)

    return max(options, key=score)


def simulate(nodes, jobs, choose, max_holds=0, rejects=False, rounds=None):
    """Run until every job has started; return the GPU-seconds allocated while they arrive.

    `choose(job, nodes, fitting nodes)` may return None, to hold the job if that is allowed.
    `rounds` is (interval, function of the nodes and running jobs that says if it moved any).
    """
    now, arrivals, queue, running, gpu_s = jobs[0].arrival, list(jobs), [], [], 0.0
    next_round = now + rounds[0] if rounds else math.inf
    while arrivals or queue:
        departure = min((job.end for job in running), default=math.inf)
        arrival = arrivals[0].arrival if arrivals else math.inf
        then = min(departure, arrival, next_round)
        if arrivals:
            gpu_s += (then - now) * sum(j.devices * j.share * j.num_nodes for j in running) / 1000
        now = then
        if departure == now:
            for job in [job for job in running if job.end == now]:
                running[:] = [other for other in running if other is not job]
                for node, devices in job.places:
                    nodes[node].change(job, devices, +1)
            offered = list(queue)
        elif arrival == now:
            queue.append(arrivals.pop(0))
            offered = queue[-1:]
        else:
            next_round += rounds[0]
            offered = list(queue) if rounds[1](nodes, running) else []
        for job in offered:
            can_hold = not rejects and bool(running) and job.holds < max_holds
            if _start(job, nodes, choose, can_hold):
                job.wait, job.end = now - job.arrival, now + job.duration
                running.append(job)
            if job.places or rejects:
                queue[:] = [other for other in queue if other is not job]
    return gpu_s


def _start(job, nodes, choose, can_hold):
    fitting = [index for index, node in enumerate(nodes) if node.fits(job)]
    if len(fitting) < job.num_nodes:
        return False
    while len(job.places) < job.num_nodes:
        node = choose(job, nodes, fitting)
        if node is None and can_hold and not job.places:
            job.holds += 1
            return False
        node = fitting[0] if node is None else node
        fitting.remove(node)
        job.places.append((node, nodes[node].tightest(job)))
        nodes[node].change(job, job.places[-1][1], -1)
    return True


def rescheduler(typical, threshold, count, pause):
    """A function for `simulate`'s rounds. It keeps its number of moves in `.moves`."""

    def allocation(node):
        return 1 - sum(node.free) / (1000 * len(node.free))

    def gain(node, job, devices, sign):
        before = node.fragmentation(typical)
        node.change(job, devices, sign)
        after = node.fragmentation(typical)
        node.change(job, devices, -sign)
        return before - after

    def placements(node, job):
        if not 0 < job.share < 1000:
            return [node.tightest(job)]
        return [[device] for device, free in enumerate(node.free) if free >= job.share]

    def move(job, nodes, targets):
        """To the best target, if there is one; return the fall in F and the earlier place."""
        options = [
            (round(gain(nodes[target], job, devices, -1), 9), target, devices)
            for target in targets
            if nodes[target].fits(job) and job.num_nodes == 1
            for devices in placements(nodes[target], job)
        ]
        if not options:
            return -math.inf, job.places[0]
        best, home = max(options, key=lambda option: option[0]), job.places[0]
        fall = best[0] + gain(nodes[home[0]], job, home[1], +1)
        put(job, nodes, best[1:])
        return fall, home

    def put(job, nodes, place):
        nodes[job.places[0][0]].change(job, job.places[0][1], +1)
        nodes[place[0]].change(job, place[1], -1)
        job.places[0] = place

    def try_together(jobs, nodes, targets):
        moved = [move(job, nodes, targets) for job in jobs]
        for job, (_, home) in zip(jobs, moved, strict=True):
            if sum(fall for fall, _ in moved) > 1e-6:
                job.end, job.wait = job.end + pause, job.wait + pause
                one_round.moves += 1
                one_round.joint_moves += len(jobs) > 1
            else:
                put(job, nodes, home)

    def jobs_on(source, running):
        here = [job for job in running if source in [node for node, _ in job.places]]
        return sorted(here, key=lambda job: (-job.devices * job.share, job.arrival))

    def one_round(nodes, running):
        moves = one_round.moves
        targets = [i for i, node in enumerate(nodes) if allocation(node) >= threshold]
        sources = [i for i, node in enumerate(nodes) if 0 < allocation(node) < threshold]
        for source in sorted(sources, key=lambda i: allocation(nodes[i]))[:count]:
            for job in jobs_on(source, running):
                try_together([job], nodes, targets)
            try_together(jobs_on(source, running), nodes, targets)
        return one_round.moves > moves

    one_round.moves = one_round.joint_moves = 0
    return one_round
