"""A policy of your own for pipeline-v0.

python evaluate.py --env pipeline-v0 --policy examples/pipeline_policy.py:LongestFirst BigMac
"""

URGENCY = ("GB", "GF", "VF", "F", "B", "VB")


class LongestFirst:
    """Never waits: takes the most urgent kind of op that is ready, and of those the longest."""

    def decide(self, view):
        return min(view.ready, key=lambda op: (URGENCY.index(op.kind), -op.duration))
