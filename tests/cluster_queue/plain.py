"""cluster-queue-v0 in plain Python, for jobs of whole GPUs."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from rackgym.sim.core.streams import uniform

EDGES = [0] + [2**k for k in range(4, 23)]
BINS = range(19)
SOON = 1e-6


@dataclass(eq=False)
class Job:
    id: int
    submit: float
    duration: float
    gpus: int
    user: str = ""
    group: str = ""
    priority: int = 0
    progress: float = 0
    debt: float = 0
    saved: float = 0
    stint: float = 0
    speed: float = 1
    since: float = 0
    preemptions: int = 0
    nodes: tuple = ()
    end: float | None = None

    @property
    def profile(self):
        return self.user, (self.gpus > 1) + (self.gpus >= 8) + (self.gpus > 8)


def bin_of(seconds):
    return min(bisect(EDGES, seconds + SOON) - 1, 18)


class Predictor:
    def __init__(self, history, options):
        self.options, self.prior, self.mean = options, {}, {}
        for size_class in range(4):
            past = [job.duration for job in history if job.profile[1] == size_class]
            counts = Counter(map(bin_of, past))
            self.prior[size_class] = [(counts[b] + 1) / (len(past) + 19) for b in BINS]
            self.mean[size_class] = sum(map(math.log, past or [600])) / max(len(past), 1)
        self.counts, self.logs, self.last = defaultdict(lambda: [0] * 19), {}, defaultdict(int)
        self.ranks = {}
        for job in history:
            self.learn(job)

    def learn(self, job):
        key, ended = job.profile, bin_of(job.duration)
        self.logs[key] = 0.7 * math.log(self.estimate(job)) + 0.3 * math.log(job.duration)
        self.counts[key] = [0.97 * n + (b == ended) for b, n in enumerate(self.counts[key])]
        self.last[key], self.ranks = job.duration, {}

    def estimate(self, job):
        return math.exp(self.logs.get(job.profile, self.mean[job.profile[1]]))

    def rank(self, job, knows_user=True):
        (user, size_class), i = job.profile, bin_of(job.progress)
        key = (user if knows_user else None, size_class)
        if (key, i) not in self.ranks:
            p = [n + 3 * q for n, q in zip(self.counts[key], self.prior[size_class], strict=True)]

            def ratio(m):
                done = sum(
                    p[b] * ((EDGES[b] + EDGES[b + 1]) / 2 - EDGES[i]) for b in BINS[i : m + 1]
                )
                cut = sum(p[m + 1 :]) * (EDGES[m + 1] - EDGES[i] + self.options.restart_s)
                return (done + cut) / sum(p[i : m + 1])

            self.ranks[key, i] = min(
                map(ratio, BINS[max(i, 2) if self.options.preemption else 18 :])
            )
        return self.ranks[key, i]


class Cluster:
    def __init__(self, jobs, history, options, failure_key):
        self.jobs, self.options, self.failure_key = jobs, options, failure_key
        self.predictor, self.size = Predictor(history, options), options.num_gpus_per_node or 8
        self.all_nodes, self.now = range(options.num_node), 0
        self.coming, self.waiting, self.running = list(jobs), [], []
        self.failures, self.down, self.lost = Counter(), set(), 0
        self.change = {node: self.uptime(node) for node in self.all_nodes}
        self.wait(0)

    def uptime(self, node):
        rate = self.options.failures_per_1000_node_days / 1000 / 86400
        draw = uniform(self.failure_key, node + len(self.all_nodes) * self.failures[node])
        return -math.log(1 - draw) / rate if rate else math.inf

    # Jobs and nodes.

    def width(self, job):
        return math.ceil(job.gpus / self.size)

    def part(self, job):
        return job.gpus // self.width(job)

    def weight(self, job):
        return self.options.priority_weight**job.priority

    def key(self, job):
        return self.predictor.rank(job) * job.gpus**0.75 / self.weight(job)

    def value(self, job):
        return job.gpus / self.key(job)

    def free(self, without=()):
        free = {node: self.size for node in self.all_nodes if node not in self.down}
        for job in self.running:
            for node in job.nodes * (job not in without):
                free[node] -= self.part(job)
        return free

    def best_fit(self, job, free):
        nodes = sorted((n for n in free if free[n] >= self.part(job)), key=free.get)
        return nodes[: self.width(job)] if len(nodes) >= self.width(job) else None

    def racks(self, nodes):
        return len({node // self.options.nodes_per_rack for node in nodes})

    def is_over_quota(self, job, more):
        held = sum(other.gpus for other in self.running if other.group == job.group)
        return bool(self.options.quotas) and held + more > self.options.quotas.get(job.group, 0)

    def may_preempt(self, job, victim):
        if self.options.priority_weight > 1 and victim.priority > job.priority:
            return False
        return self.is_over_quota(victim, 0) or not self.is_over_quota(job, job.gpus)

    # Dynamics.

    def start(self, job, nodes, victims=()):
        for victim in victims:
            self.stop(victim)
        job.nodes, job.stint, job.since = tuple(nodes), 0, self.now
        job.speed = 1 / self.options.cross_rack_slowdown if self.racks(nodes) > 1 else 1
        self.waiting.remove(job)
        self.running.append(job)

    def stop(self, job, has_failed=False):
        if has_failed:
            kept = max(job.progress - job.progress % self.options.checkpoint_s, job.saved)
            self.lost += self.weight(job) * (job.progress - kept)
            job.progress = kept
        job.saved, job.nodes, job.since = job.progress, (), self.now
        job.debt += self.options.restart_s
        job.preemptions += not has_failed
        self.running.remove(job)
        self.waiting = sorted([*self.waiting, job], key=lambda each: each.id)

    def when(self, job, progress):
        return self.now + job.debt + (progress - job.progress) / job.speed

    def wake(self):
        marks = [(job, EDGES[bin_of(job.progress) + 1]) for job in self.running]
        protected = filter(self.is_protected, self.running)
        marks += [(job, job.progress + self.options.min_run_s - job.stint) for job in protected]
        return min((self.when(*mark) for mark in marks if self.waiting), default=math.inf)

    def is_protected(self, job):
        return job.stint + SOON < self.options.min_run_s

    def wait(self, until=math.inf):
        ends = [self.when(job, job.duration) for job in self.running]
        then = min([until, *ends, *self.change.values(), *(job.submit for job in self.coming[:1])])
        elapsed, self.now = then - self.now, then
        self.lost += elapsed * sum(map(self.weight, self.waiting))
        for job in sorted(self.running, key=lambda each: each.id):
            made = max(elapsed - job.debt, 0) * job.speed
            job.debt, job.progress = max(job.debt - elapsed, 0), job.progress + made
            job.stint += made
            self.lost += self.weight(job) * (elapsed - made)
            if job.progress + SOON >= job.duration:
                job.end = then
                self.running.remove(job)
                self.predictor.learn(job)
        for node in [node for node in self.all_nodes if self.change[node] == then]:
            self.down ^= {node}
            self.failures[node] += node not in self.down
            self.change[node] += self.options.repair_s if node in self.down else self.uptime(node)
            for job in [job for job in self.running if node in job.nodes]:
                self.stop(job, has_failed=True)
        while self.coming and self.coming[0].submit == then:
            self.coming[0].since = then
            self.waiting.append(self.coming.pop(0))

    @property
    def is_over(self):
        return not (self.coming or self.waiting or self.running)

    # Plans, each as (nodes, victims).

    def make_way(self, job, value, by_size):
        nodes, victims = [], []

        def size(other):
            return other.gpus * by_size

        def bid(node):
            room, taken = self.free(victims)[node] - self.part(job), []
            there = [
                other for other in self.running if node in other.nodes and other not in victims
            ]
            for other in sorted(there, key=lambda o: (size(o), value(o) / o.gpus, -o.id)):
                if room < 0 and not self.is_protected(other) and self.may_preempt(job, other):
                    room, taken = room + self.part(other), [other, *taken]
            for other in list(taken):
                if room >= self.part(other):
                    room -= self.part(other)
                    taken.remove(other)
            cost = sum(map(value, taken))
            return (sum(map(size, taken)), cost, room, node, taken) if room >= 0 else None

        for _ in range(self.width(job)):
            bids = list(filter(None, (bid(node) for node in self.free() if node not in nodes)))
            if not (bids and self.options.preemption):
                return None
            *_, node, taken = min(bids)
            nodes, victims = [*nodes, node], victims + sorted(taken, key=lambda other: other.id)
        return nodes, victims

    def fewest_racks(self, job):
        racks, nodes = defaultdict(list), []
        for node, free in self.free().items():
            racks[node // self.options.nodes_per_rack] += [node] * (free >= self.part(job))
        while missing := self.width(job) - len(nodes):
            rack = min(racks, key=lambda r: (-min(len(racks[r]), missing), len(racks[r])))
            nodes += sorted(racks.pop(rack), key=self.free().get)[:missing]
        return nodes

    def plans(self, job, value=None):
        free, value = self.free(), value or self.value
        if nodes := self.best_fit(job, free):
            hosts = [
                (-self.predictor.rank(other), node)
                for other in self.running
                for node in other.nodes
                if free[node] >= job.gpus
            ]
            other = [min(hosts)[1]] if hosts else nodes
            if len(nodes) > 1 and self.options.cross_rack_slowdown > 1:
                other = min(nodes, self.fewest_racks(job), key=self.racks)
            return [(nodes, [])] + [(other, [])] * (other != nodes)
        if not (first := self.make_way(job, value, by_size=False)):
            return []
        other = self.make_way(job, value, by_size=True)
        return [first] + [other] * (any(free.values()) and set(other[1]) != set(first[1]))

    def assess(self, job, nodes, victims):
        """Cost, movable, surplus, fill and worth."""
        cost, moved, free = sum(map(self.value, victims)), 0, self.free(victims)
        for node in nodes:
            free[node] -= self.part(job)
        for victim in victims:
            if refuge := self.best_fit(victim, free):
                moved += self.value(victim)
                free |= {node: free[node] - self.part(victim) for node in refuge}
        surplus = sum(victim.gpus for victim in victims) - job.gpus
        small = sum(each.gpus for each in self.waiting if each is not job and each.gpus <= surplus)
        fill = max(min(surplus, small), 0) / job.gpus
        return (
            cost,
            moved / cost,
            surplus,
            fill,
            self.value(job) * (1 + fill) / (cost - 0.9 * moved),
        )

    def offers(self):
        """Jobs, each with its plans."""
        oldest = {}
        for job in self.waiting:
            oldest.setdefault((job.user, job.gpus, bin_of(job.progress)), job)
        planned = {job: plans for job in oldest.values() if (plans := self.plans(job))}
        window = self.options.queue_window
        jobs = sorted(planned, key=self.key)[: math.ceil(0.75 * window)]
        jobs += [job for job in planned if job not in jobs]
        return [(job, planned[job]) for job in jobs[:window]]
