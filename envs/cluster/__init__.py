"""Placing jobs on a cluster of shared GPUs."""

TASKS = {"cluster-v0": "QueueTask", "cluster-fill-v0": "FillTask"}
OPTIONS = {"cluster-v0": "QueueOptions", "cluster-fill-v0": "FillOptions"}
