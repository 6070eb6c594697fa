"""Each baseline as a plain statement. A step starts one job and says so, or waits."""

import math
from functools import partial

from tests.cluster_queue.plain import EDGES, bin_of


def in_order(cluster, key, overtakes):
    for job in sorted(cluster.waiting, key=partial(key, cluster))[: None if overtakes else 1]:
        if nodes := cluster.best_fit(job, cluster.free()):
            return cluster.start(job, nodes)
    return cluster.wait()


def easy(cluster):
    def left(job):
        return max(cluster.predictor.estimate(job) - job.progress, job.progress)

    def free_in(seconds):
        return cluster.free([job for job in cluster.running if left(job) <= seconds])

    for job in cluster.waiting:
        first, nodes = cluster.waiting[0], cluster.best_fit(job, cluster.free())
        if nodes and job is not first:
            ends = map(left, cluster.running)
            turn = min((s for s in ends if cluster.best_fit(first, free_in(s))), default=math.inf)
            then = {n: free - cluster.part(job) * (n in nodes) for n, free in free_in(turn).items()}
            if left(job) > turn and not cluster.best_fit(first, then):
                continue
        if nodes:
            return cluster.start(job, nodes)
    return cluster.wait()


def by_index(cluster, key, margin, moves=False):
    def value(job):
        return job.gpus / key(cluster, job)

    def worth(job, plan):
        return cluster.assess(job, *plan)[-1] if moves else value(job) / sum(map(value, plan[1]))

    for job in sorted(cluster.waiting, key=partial(key, cluster)):
        plans = cluster.plans(job, value)[: 1 + moves]
        if plans and not plans[0][1]:
            return cluster.start(job, *plans[0])
        if plans and worth(job, best := max(plans, key=partial(worth, job))) > margin:
            return cluster.start(job, *best)
    return cluster.wait(cluster.wake())


def gittins_key(cluster, job):
    return cluster.key(job)


def attained_key(cluster, job):
    return (EDGES[bin_of(job.progress)] + 256) * job.gpus / cluster.weight(job)


def remaining_key(cluster, job):
    return (job.duration - job.progress + job.debt + 600) * (job.gpus**0.75 / cluster.weight(job))


STEPS = {
    "fifo": partial(in_order, key=lambda cluster, job: 0, overtakes=False),
    "first-fit": partial(in_order, key=lambda cluster, job: 0, overtakes=True),
    "sjf": partial(in_order, key=lambda c, job: c.predictor.estimate(job), overtakes=True),
    "qssf": partial(in_order, key=lambda c, j: c.predictor.estimate(j) * j.gpus, overtakes=True),
    "sjf-oracle": partial(in_order, key=lambda cluster, job: job.duration, overtakes=False),
    "easy": easy,
    "las": partial(by_index, key=attained_key, margin=4),
    "gittins": partial(by_index, key=gittins_key, margin=12),
    "gittins-move": partial(by_index, key=gittins_key, margin=24, moves=True),
    "oracle": partial(by_index, key=remaining_key, margin=3),
}
