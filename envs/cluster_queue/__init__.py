"""Ordering, placing and pre-empting the jobs of a GPU cluster."""

TASKS = {"cluster-queue-v0": "SchedulingTask"}
OPTIONS = {"cluster-queue-v0": "SchedulingOptions"}
