"""A scheduler in plain Python. It makes the choices of `saf(backfill=greedy)` under the age limit.

rackgym evaluate --env facility-v0 --policy easy examples/facility_policy.py:SmallestFirst
"""


class SmallestFirst:
    """Of the jobs that can start, take the one that asks for the fewest node-seconds."""

    def decide(self, view):
        ready = [job for job in view.queue if job.can_start]
        return min(ready, key=lambda job: job.nodes * job.estimate_s).position
