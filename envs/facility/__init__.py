"""Scheduling a supercomputer for wait, power, cost and cooling."""

TASKS = {"facility-v0": "FacilityTask"}
