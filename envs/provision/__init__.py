"""Giving each model of a workflow its GPU types, parallelism and replicas."""

TASKS = {"provision-v0": "ProvisionTask"}
OPTIONS = {"provision-v0": "ProvisionOptions"}
