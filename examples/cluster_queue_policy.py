"""python evaluate.py --env cluster-queue-v0 --policy examples/cluster_queue_policy.py:Tiresias"""

import math


class Tiresias:
    """Three queues by attained GPU-seconds (Gu et al., NSDI 2019)."""

    def __init__(self):
        self.ends, self.level, self.order = (3250, 7200, math.inf), {}, []

    def decide(self, cluster):
        jobs, running = {job.id: job for job in cluster.jobs}, set(cluster.running.id)
        self.order = [i for i in self.order if i in jobs]
        self.order.sort(key=lambda i: i not in running)
        for i, job in jobs.items():  # New and demoted jobs join at the back.
            level = sum(job.progress_s * job.gpus >= end for end in self.ends)
            if level != self.level.get(i):
                self.level[i], self.order = level, [*(j for j in self.order if j != i), i]
        self.order.sort(key=self.level.get)
        admitted, free, wake_in_s = set(), cluster.num_gpus, math.inf
        for job in (jobs[i] for i in self.order):
            if job.gpus <= free:
                admitted, free = admitted | {job.id}, free - job.gpus
                left_s = self.ends[self.level[job.id]] / max(job.gpus, 1e-9) - job.progress_s
                wake_in_s = min(wake_in_s, job.restart_left_s + left_s)
        start = [i for i in self.order if i in admitted - running]
        return {"preempt": running - admitted, "start": start, "wake_in_s": wake_in_s}
