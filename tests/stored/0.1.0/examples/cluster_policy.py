"""python evaluate.py --env cluster-v0 --policy best-fit examples/cluster_policy.py:BestFit"""

import math


class BestFit:
    """Takes the node that would have the least CPU and GPU left, as the FGD paper scores it."""

    def decide(self, cluster):
        job = cluster.job
        best_node, best_score = None, -math.inf
        for node in cluster.fits.nonzero()[0]:
            cpu_left = cluster.cpu_milli_free[node] - job.cpu_milli
            gpu_left = cluster.gpu_milli_free[node].sum() - job.num_gpu * job.gpu_milli
            score = math.floor((1 - (cpu_left / 128_000 * 0.5 + gpu_left / 8_000 * 0.5)) * 100)
            if score > best_score:
                best_node, best_score = node, score
        shares = cluster.gpu_milli_free[best_node].tolist()
        tightest = min(free for free in shares if free >= job.gpu_milli)
        return best_node, shares.index(tightest)
